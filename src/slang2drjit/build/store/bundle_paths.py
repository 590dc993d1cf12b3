"""Build from a made-up folder, so that a bundle is the same wherever its source was."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ...frontend.slang.install import find_slang
from ...frontend.sources import Snapshot, Unit
from .source import SourceStore

_ROOT = os.path.abspath("/slang2drjit-source")
_CLIMB = re.compile(r'["<]((?:\.{1,2}[/\\]+)+)([^"<>\n\\]+)')


def with_folders(unit: Unit, change: Callable[[str], str]) -> Unit:
    """`unit`, with `change` applied to each folder that its options name."""

    def joined(flag: str) -> str:
        return "-I" + change(flag[2:]) if flag.startswith("-I") else flag

    return replace(
        unit,
        include_paths=tuple(map(change, unit.include_paths)),
        slang_flags=tuple(map(joined, unit.slang_flags)),
        cuda_flags=tuple(map(joined, unit.cuda_flags)),
    )


class Relocation:
    """`store` is a copy of a module under the made-up folder. `strip` takes that folder away."""

    def __init__(self, source: SourceStore, verbose: bool) -> None:
        files = {path: text for path, text in source.files.items() if text is not None}
        folders = [os.path.dirname(source.path)]

        def note(folder: str) -> str:
            folders.append(folder)
            return folder

        with_folders(source.unit, note)
        folders += list(_climbed_to(folders, files))
        # Folders within another move with it, so that relative paths between them still hold.
        outermost = (min((f for f in folders if _within(g, f)), key=len) for g in folders)
        self._roots = list(dict.fromkeys(outermost))
        snapshot: Snapshot = {self._moved(path): text for path, text in files.items()}
        for path, text in files.items():  # the source may name a file by its absolute path
            if any(os.path.splitext(path)[0] in other for other in files.values()):
                snapshot[path] = text
        unit = replace(with_folders(source.unit, self._moved), path=self._moved(source.path))
        self.store = SourceStore(unit, verbose, snapshot)
        unmoved = {os.path.dirname(path) for path in snapshot if not _within(path, _ROOT)}
        installs = find_slang().parent, Path(__file__).parents[3], Path(sys.prefix)
        prefixes = [os.path.join(_ROOT, "main"), _ROOT, *unmoved, *map(str, installs)]
        # As they are written in plain text, in JSON and in Python source.
        spellings = {
            spelling
            for prefix in {os.path.join(p, "") for p in prefixes} - {os.sep}
            for spelling in (prefix, json.dumps(prefix)[1:-1], ascii(prefix)[1:-1])
        }
        longest_first = sorted(spellings, key=len, reverse=True)
        # Each at the start of a path, which in JSON may follow an escaped line break.
        self._prefix = re.compile(
            rf"(?:(?<![\w.])|(?<=\\n))(?:{'|'.join(map(re.escape, longest_first))})"
        )

    def _moved(self, path: str) -> str:
        for number, root in enumerate(self._roots):
            if _within(path, root):
                name = f"include{number}" if number else "main"
                return os.path.normpath(os.path.join(_ROOT, name, os.path.relpath(path, root)))
        return path

    def strip(self, text: str) -> str:
        return self._prefix.sub("", text)


def _within(path: str, folder: str) -> bool:
    return Path(path).is_relative_to(folder)


def _climbed_to(folders: list[str], files: dict[str, str]) -> Iterator[str]:
    """The folders that the source reaches with `..`."""
    for path, text in files.items():
        for climb, rest in _CLIMB.findall(text):
            for base in (os.path.dirname(path), *folders):
                top = os.path.normpath(os.path.join(base, climb.replace("\\", "/")))
                found = os.path.normpath(os.path.join(top, rest))
                if found in files or f"{found}.slang" in files:
                    yield top
