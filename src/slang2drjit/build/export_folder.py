"""The folder of an export. Its `layout.json` lists the files that are ours, with checksums."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..model.errors import ArgumentError
from ..targets.shaders.dialects import TARGETS
from .export import DATA, LAYOUT, PAGE, SPIRV, checksum, layout_checksum

_NAMES = (*(dialect.file for dialect in TARGETS.values()), DATA, PAGE, SPIRV)


def read_layout(folder: Path) -> dict[str, Any] | None:
    """None unless an export wrote it."""
    try:
        found = json.loads((folder / LAYOUT).read_bytes()) if (folder / LAYOUT).is_file() else None
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict) or not isinstance(found.get("format"), int):
        return None
    return found if str(found.get("function")).startswith("s2d") else None


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces an earlier export whole, since its shaders may not match the new data."""
    if blocking := next((x for x in (folder, *folder.parents) if x.is_file()), None):
        raise ArgumentError(f"export(): {blocking} is a file, where a folder is needed.")
    ours = _written_earlier(folder)
    taken = [name for name in files.keys() - ours if os.path.lexists(folder / name)]
    if theirs := sorted(x for x in taken if not _holds(folder / x, checksum(files[x]))):
        raise ArgumentError(
            f"export() would overwrite what it did not write, or what was changed since, in "
            f"{folder}: {', '.join(theirs)}. Move that away, or choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    # So that a full disk leaves the earlier export whole.
    with tempfile.TemporaryDirectory(prefix=".slang2drjit-", dir=folder) as partial:
        for name, content in files.items():
            Path(partial, name).write_bytes(content)
        moves = [(folder / name, Path(partial, f"old {name}")) for name in sorted({*ours, *taken})]
        _move_all_or_none([*moves, *((Path(partial, name), folder / name) for name in files)])


def _move_all_or_none(moves: Sequence[tuple[Path, Path]]) -> None:
    """Ctrl-C may come between them, and Windows refuses to move a file that a program has open."""
    with ExitStack() as undoing:
        for source, target in moves:
            undoing.callback(_move_back, source, target)
            source.replace(target)
        undoing.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)


def _written_earlier(folder: Path) -> set[str]:
    layout = read_layout(folder) or {}
    if not isinstance(listed := layout.get("files"), dict):
        return set()
    found = {name for name in _NAMES if _holds(folder / name, listed.get(name))}
    return found | {LAYOUT} if layout.get("checksum") == layout_checksum(layout) else found


def _holds(path: Path, expected: object) -> bool:
    """Git may have changed the line ends."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return expected in (checksum(content), checksum(content.replace(b"\r\n", b"\n")))
