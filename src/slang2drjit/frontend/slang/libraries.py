"""The source of the modules that users import but do not write: ours, and slang.neural.

Slang would take them with their attributes, or precompiled. To be differentiated by us, they have
to be marked like the user's own.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import shipped
from ..expansion import EXPANDED
from ..sources import Snapshot, Unit

Expand = Callable[[Unit, Snapshot], Snapshot]
_IMPORT = re.compile(r"import\s+\"?(slang2drjit|slang)[./](\w+)")
# These are macros for the user's source only.
_OWN_NAMES = "#undef WaveTangledVector\n#line 1\n"
# slang.neural's rule for a bare pointer. A probe cannot call a method of one, and nor can users.
_UNREACHED = re.compile(r"\[ForwardDerivative\(fwd_getOffset\)\](?=\s*internal)")


def imported(files: Snapshot, install: str) -> Iterator[tuple[str, ...]]:
    """For each module, its main file and then any others."""
    textures = shipped.STOCK_TEXTURES not in files
    texts = (text + shipped.implied_imports(text, textures) for text in files.values() if text)
    names = {found for text in texts for found in _IMPORT.findall(text)}
    names |= {(package, "texels") for package, name in names if name == "textures"}
    for package, name in sorted(names):
        path = os.path.join(shipped.FOLDER, package, f"{name}.slang")
        if name != "wave_vectors" and os.path.isfile(path):
            yield (path,)
    if any(name == "neural" for _, name in names):
        for main in Path(install).glob("slang-standard-module*/slang/neural.slang"):
            yield str(main), *map(str, sorted(set(main.parent.glob("*.slang")) - {main}))


def source(paths: tuple[str, ...], expand: Expand) -> dict[str, str]:
    files: Snapshot = {p: _UNREACHED.sub("", Path(p).read_text(encoding="utf-8")) for p in paths}
    expanded = expand(Unit(paths[0]), files).items()
    return {_shown_at(path): f"{_OWN_NAMES}{text}{EXPANDED}" for path, text in expanded if text}


def _shown_at(path: str) -> str:
    """Slang looks for the source of a module only along the search paths, where ours are."""
    return os.path.join(shipped.FOLDER, *Path(path).parts[-2:])
