"""The folder of an export. Its `layout.json` lists the files that are ours, with checksums."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..model.errors import ArgumentError
from ..targets.shaders.dialects import TARGETS
from .export import DATA, LAYOUT, PAGE, SPIRV, checksum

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
    for name, content in files.items():
        if (
            (folder / name).exists()
            and name not in ours
            and not _holds(folder / name, checksum(content))
        ):
            raise ArgumentError(
                f"export() would overwrite {folder / name}, which it did not write, or which was "
                "changed since. Remove that file, or choose another folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    # So that a full disk leaves the earlier export whole.
    with tempfile.TemporaryDirectory(prefix=".slang2drjit-", dir=folder) as partial:
        for name, content in files.items():
            Path(partial, name).write_bytes(content)
        for name in ours - files.keys():
            (folder / name).unlink()
        for name in files:
            Path(partial, name).replace(folder / name)


def _written_earlier(folder: Path) -> set[str]:
    if not isinstance(listed := (read_layout(folder) or {}).get("files"), dict):
        return set()
    return {LAYOUT, *(name for name in _NAMES if _holds(folder / name, listed.get(name)))}


def _holds(path: Path, expected: object) -> bool:
    """Git may have changed the line ends."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return expected in (checksum(content), checksum(content.replace(b"\r\n", b"\n")))
