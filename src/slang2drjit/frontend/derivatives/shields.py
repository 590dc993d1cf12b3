"""Put `x = s2d_same(x);` beside statements. Slang does not see through that call."""

import re
from collections.abc import Iterable, Iterator

from ..outline import Outline
from ..tokens import Edit
from .places import Places
from .program import Program

_NOT_TYPES = {"return", "else", "do", "case", "no_diff"}
_ASSIGNS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}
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


def changed(program: Program, outline: Outline, start: int, end: int) -> Iterator[tuple[int, bool]]:
    """The first name of each place that a statement may change, and whether more follows it."""
    words = outline.words
    callees = (found for word in words[start:end] for found in program.by_name.get(word, ()))
    changes_arguments = "sincos" in words[start:end] or any(
        "mutating" in callee.attributes
        or any({"out", "inout"} & set(item) for item in owner.parameters(callee))
        for owner, callee in callees
    )
    for index in range(start, end):
        if outline.tokens[index].kind != "name" or words[index - 1] in (".", "::"):
            continue
        past = outline.after_place(index)
        is_declared = outline.tokens[index - 1].kind == "name" or words[index - 1] == ">"
        if is_declared and index > start and words[index - 1] not in _NOT_TYPES:
            continue
        is_changed = words[past] in _ASSIGNS or words[index - 1] in ("++", "--")
        if is_changed or (changes_arguments and words[past] in ("(", ",", ")")):
            yield index, past > index + 1
