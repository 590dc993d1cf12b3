"""Put `x = s2d_same(x);` beside statements. Slang does not see through that call."""

import re
from collections.abc import Iterable, Iterator

from ..tokens import Edit
from .outline import Outline
from .places import Places

NOT_TYPES = {"return", "else", "do", "case", "no_diff"}
_FIXED = {"let", "const", "static", "groupshared", "*"}
_NOT_COPIED = re.compile(r"Ptr|\w*(?:View|Buffer)|I[A-Z][a-z]\w*")


def around(
    outline: Outline, start: int, end: int, names: list[str], before: bool
) -> Iterator[Edit]:
    """After the statement from `start` to the `;` at `end`, and perhaps `before` it too."""
    words, tokens = outline.words, outline.tokens
    shield = "".join(f" {name} = s2d_same({name});" for name in names)
    opening, closing = ("", "") if words[start - 1] in ";{}:" else ("{", "}")
    yield tokens[start].start, tokens[start].start, f"{opening}{shield * before} "
    yield tokens[end].end, tokens[end].end, shield * (words[start] != "return") + closing


def owned(places: Places, roots: Iterable[int]) -> list[str]:
    """The variables to shield, for the places that start at these tokens."""
    return sorted({name for root in roots if (name := _owner(places, root))})


def _owner(places: Places, root: int) -> str:
    definition, types = places.definition, places.program.types
    name, variable = places.outline.words[root], places.root(root)
    if variable is None or places.is_member(root):  # a field, a method or a global
        return "this" * (
            "mutating" in definition.attributes or definition.label in ("__init", "set")
        )
    written = types.of(variable.words, {})
    type_ = variable.type if written == "var" else written
    is_opaque = type_ in types.interfaces or (
        type_ not in types.declared and _NOT_COPIED.fullmatch(type_)
    )
    return "" if is_opaque or _FIXED.intersection(variable.words) else name


def statements(outline: Outline, index: int, end: int) -> Iterator[tuple[int, int]]:
    """The first token and the `;` of each simple statement."""
    words = outline.words
    while index < end:
        if words[index] in ("{", "}", ";", "else", "do"):
            index += 1
        elif words[index] in ("if", "for", "while", "switch", "["):
            index = outline.after(index + (words[index] != "["))
        elif words[index] in ("case", "default") or words[index + 1] == ":":
            while index < end and words[index] != ":":
                index = outline.after(index)
            index += 1
        else:
            start = index
            while index < end and words[index] != ";":
                index = outline.after(index)
            if index < end:
                yield start, index
