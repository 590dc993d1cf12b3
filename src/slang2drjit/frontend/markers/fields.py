"""What the source says of the fields of structs. No marker can stand on one."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ...model.signature import Location
from ..declarations import Declarations
from ..expansion import COPY


class _Struct(NamedTuple):
    location: Location
    no_diff: frozenset[str]
    members: dict[str, str]


class Fields:
    """Names are compared as generated code has them: joined, and with their underscores changed."""

    def __init__(self, files: Mapping[str, Declarations]) -> None:
        self._structs: dict[str, list[_Struct]] = defaultdict(list)
        self._globals: set[str] = set()
        for path, declared in files.items():
            for scope in declared.scopes:
                names = frozenset(map(plain_name, scope.no_diff))
                self._globals.update(
                    plain_name("_".join((*scope.path, name))) for name in scope.no_diff
                )
                if scope.keyword in ("struct", "class"):
                    members = {plain_name(mine): theirs for mine, theirs in scope.members.items()}
                    found = _Struct(Location(COPY.sub("", path), scope.line), names, members)
                    self._structs[plain_name("_".join(scope.path))].append(found)

    def _struct(self, name: str, location: Location) -> _Struct | None:
        def distance(struct: _Struct) -> tuple[bool, int]:
            return struct.location.path != location.path, abs(struct.location.line - location.line)

        return min(self._structs.get(plain_name(name), ()), key=distance, default=None)

    def is_no_diff(self, struct: str, field: str, location: Location) -> bool:
        found = self._struct(struct, location)
        return bool(found and plain_name(field) in found.no_diff)

    def is_no_diff_global(self, name: str) -> bool:
        return plain_name(name) in self._globals

    def derivative_member(self, struct: str, field: str, location: Location) -> str:
        found = self._struct(struct, location)
        return found.members.get(plain_name(field), field) if found else field


def plain_name(name: str) -> str:
    """Slang drops an underscore at the end of a name, and one of two in a row."""
    return re.sub("_+", "_", name).rstrip("_")
