"""Put `x = s2d_same(x);` beside statements. Slang does not see through that call."""

import re
from collections.abc import Iterable, Iterator

from ..tokens import Edit
from .outline import Definition, Outline, declared_name

NOT_TYPES = {"return", "else", "do", "case", "no_diff"}
_NOT_COPIED = re.compile(
    r"\b(?:let|const|static|groupshared|Ptr)\b|View\b|Buffer\b|\*|\bI[A-Z][a-z]"
)


def around(
    outline: Outline, start: int, end: int, names: list[str], before: bool
) -> Iterator[Edit]:
    """After the statement from `start` to the `;` at `end`, and perhaps `before` it too."""
    words, tokens = outline.words, outline.tokens
    shield = "".join(f" {name} = s2d_same({name});" for name in names)
    opening, closing = ("", "") if words[start - 1] in ";{}" else ("{", "}")
    yield tokens[start].start, tokens[start].start, f"{opening}{shield * before} "
    yield tokens[end].end, tokens[end].end, shield * (words[start] != "return") + closing


def owned(owners: dict[str, str], roots: Iterable[str]) -> list[str]:
    """The variables to shield, for places that start with these names."""
    return sorted({name for root in roots if (name := owners.get(root, owners[""]))})


def find_owners(outline: Outline, definition: Definition) -> dict[str, str]:
    """By name, the variable to shield, if any. The entry for "" covers fields and globals."""
    words = outline.words
    changes_this = "mutating" in definition.attributes or definition.label in ("__init", "set")
    owners = {"": "this" * changes_this}
    declarations = outline.parameters(definition)
    for start, end in statements(outline, definition.body + 1, definition.end):
        first, *others = outline.items(start, end) or [[]]
        head = first[: first.index("[", 1)] if "[" in first[1:] else first
        is_typed = len(head) > 1 and all(re.fullmatch(r"\w+|[<.:*]|::", word) for word in head)
        if is_typed and head[-2] not in (".", "::") and words[start] not in NOT_TYPES:
            declarations += [head, *([*head[:-1], *item] for item in others)]
    for declaration in declarations:
        name = declared_name(declaration)
        owners[name] = "" if _NOT_COPIED.search(" ".join(declaration)) else owners.get(name, name)
    return owners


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
