"""Slang prints the type `G<true>` as `G<1>`, which it then reads as another type."""

import functools
import re

from ..declarations import declarations_of
from ..sources import Snapshot

_PIECE = re.compile(r"(\w+)<|[,>]|(?<=[< ,])[01](?=[,>])")


class Booleans:
    def __init__(self, files: Snapshot) -> None:
        self._files = files

    def restore(self, name: str) -> str:
        """A type's name, with `true` and `false` where its generic parameters are `bool`."""
        inside: list[tuple[str, int]] = []  # each open list's struct, and the position in it

        def spell(piece: re.Match[str]) -> str:
            if piece[1]:
                inside.append((piece[1], 0))
            elif inside and piece[0] in ",>":
                struct, position = inside.pop()
                inside.extend([(struct, position + 1)] if piece[0] == "," else [])
            elif inside and inside[-1][1] in self._positions.get(inside[-1][0], ()):
                return "true" if piece[0] == "1" else "false"
            return piece[0]

        return _PIECE.sub(spell, name)

    @functools.cached_property
    def _positions(self) -> dict[str, set[int]]:
        """By name. Of namesakes, only what holds for them all."""
        found: dict[str, set[int]] = {}
        for text in filter(None, self._files.values()):
            for scope in declarations_of(text).scopes:
                if scope.keyword == "struct" and scope.generics:
                    flags = {k for k, item in enumerate(scope.generics) if "bool" in item}
                    found[scope.path[-1]] = found.get(scope.path[-1], flags) & flags
        return found
