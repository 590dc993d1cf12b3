"""Slang prints the type `G<true>` as `G<1>`, which it then reads as another type."""

import functools
import re

from ..outline import Outline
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
        for outline in map(Outline, filter(None, self._files.values())):
            for at, word in enumerate(outline.words[:-3]):
                if word == "struct" and outline.words[at + 2] == "<":
                    items = outline.items(at + 3, (outline.after_angles(at + 2) or at) - 1)
                    flags = {k for k, item in enumerate(items) if "bool" in item}
                    name = outline.words[at + 1]
                    found[name] = found.get(name, flags) & flags
        return found
