"""Find the Slang compiler's library."""

import os
import re
import shutil
from pathlib import Path

from ...model.errors import CompileError
from ...model.platforms import find_library, package_folder
from ...model.version import OLDEST_SLANG, SLANGPY


def find_slang() -> Path:
    """The library that `SLANGC_PATH` names, else the pinned one, else the one on `PATH`."""
    if override := os.environ.get("SLANGC_PATH"):
        if library := _beside(Path(os.path.expanduser(override))):
            return library
        raise CompileError(
            f"SLANGC_PATH is '{override}', but Slang's library is not there. Point it at a "
            "slangc or its folder, or unset it to use the pinned compiler."
        )
    for candidate in (package_folder("slangpy"), shutil.which("slangc")):
        if candidate and (library := _beside(Path(candidate))):
            return library
    raise CompileError(
        f"The Slang compiler is missing. Install it with: pip install {SLANGPY}, "
        "or set SLANGC_PATH to a slangc."
    )


def check_version(library: str, tag: str) -> None:
    """We read the code that Slang writes for derivatives, and older releases write it otherwise."""
    found = re.match(r"v?(20\d\d)\.(\d+)", tag)  # a build from source may have no number
    if found and (int(found[1]), int(found[2])) < OLDEST_SLANG:
        raise CompileError(
            f"{library} is Slang {tag}, with which derivatives can be wrong. Use "
            f"{'.'.join(map(str, OLDEST_SLANG))} or later: unset SLANGC_PATH if it is set, and "
            f"run: pip install {SLANGPY}"
        )


def _beside(path: Path) -> Path | None:
    if not path.exists():
        return None
    path = path.resolve()
    folder = path if path.is_dir() else path.parent
    found = find_library("slang", folder, folder / "lib", folder / "bin", folder.parent / "lib")
    # Slang's standard modules lie beside the real file, not beside a link to it.
    return found.resolve() if found and found.is_file() else None
