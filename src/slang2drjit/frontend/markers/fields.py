"""What the source says of the fields of structs. No marker can stand on one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...model.errors import GradientError
from ...model.signature import Location
from ..declarations import Declarations, declarators
from ..expansion import COPY
from ..outline import Outline, declared_name


class _Struct(NamedTuple):
    location: Location
    no_diff: frozenset[str]
    members: dict[str, str]


class Fields:
    """Names are compared as generated code has them: joined, and with their underscores changed."""

    def __init__(self, files: Mapping[str, Declarations]) -> None:
        self._structs: dict[str, list[_Struct]] = defaultdict(list)
        # Slang names these without their scopes. For each name: where, and whether with no_diff.
        self._globals: dict[str, dict[bool, Location]] = defaultdict(dict)
        for path, declared in files.items():
            for name, no_diff, line in _globals(declared.outline):
                self._globals[_plain(name)][no_diff] = Location(COPY.sub("", path), line)
            for scope in declared.scopes:
                names = frozenset(map(_plain, scope.no_diff))
                if scope.keyword in ("struct", "class"):
                    members = {_plain(mine): theirs for mine, theirs in scope.members.items()}
                    found = _Struct(Location(COPY.sub("", path), scope.line), names, members)
                    self._structs[_plain("_".join(scope.path))].append(found)

    def _struct(self, name: str, location: Location) -> _Struct | None:
        def distance(struct: _Struct) -> tuple[bool, int]:
            return struct.location.path != location.path, abs(struct.location.line - location.line)

        return min(self._structs.get(_plain(name), ()), key=distance, default=None)

    def is_no_diff(self, struct: str, field: str, location: Location) -> bool:
        found = self._struct(struct, location)
        return bool(found and _plain(field) in found.no_diff)

    def is_no_diff_global(self, name: str) -> bool:
        return True in self._globals.get(_plain(name), ())

    def check_global(self, name: str) -> None:
        if len(found := self._globals.get(_plain(name), {})) > 1:
            raise GradientError(
                f"{found[True]}: the no_diff variable '{name}' cannot be told from the one of that "
                f"name at {found[False]}. Rename either."
            )

    def derivative_member(self, struct: str, field: str, location: Location) -> str:
        found = self._struct(struct, location)
        return found.members.get(_plain(field), field) if found else field


def _globals(outline: Outline) -> Iterator[tuple[str, bool, int]]:
    """Each `static` or `groupshared` variable, whether it has `no_diff`, and its line."""
    words = outline.words
    for index in (k for k, word in enumerate(words) if word in ("static", "groupshared")):
        while index and outline.tokens[index - 1].kind == "name":  # other modifiers
            index -= 1
        items = list(declarators([words[k] for k in outline.statement(index)]))
        if not {"(", "const", "property"} & set(items[0]):
            for item in items:
                yield declared_name(item), "no_diff" in items[0], outline.line(index)


def _plain(name: str) -> str:
    """Slang drops an underscore at the end of a name, and one of two in a row. It writes what is
    not ASCII by its bytes."""
    name = "".join(chr(byte) if byte < 128 else f"x{byte:02X}" for byte in name.encode())
    return re.sub("_+", "_", name).rstrip("_")
