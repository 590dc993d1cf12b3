"""Rewrites for the assignments and subscripts at which Slang keeps or loses a derivative."""

import re
from collections.abc import Iterator

from ..tokens import Edit
from .outline import Definition, Outline, declared_name
from .places import Places

_REAL = re.compile(r"(?:float|half|double)(?:\d(?:x\d)?)?|vector|matrix")
_UNROLLED = re.compile(r"ForceUnroll[^\]]*\] for \( u(?:int|int\d+_t) (\w+)")
_UNSIGNED = re.compile(r"\d+[uU]")
_ARITHMETIC = re.compile(r"[-+*/%()]|\d+[uU]?")


def wrap(outline: Outline, start: int, end: int, function: str) -> Iterator[Edit]:
    first, last = outline.tokens[start], outline.tokens[end - 1]
    yield first.start, first.start, f"{function}("
    yield last.end, last.end, ")"


def clear_overwritten(outline: Outline, definition: Definition) -> Iterator[Edit]:
    """An `inout` parameter that is assigned a value with no derivative keeps its old one."""
    words = outline.words
    names = {
        declared_name(p)
        for p in outline.parameters(definition)
        if "inout" in p and any(map(_REAL.fullmatch, p))
    }
    for index in range(definition.body, definition.end):
        if words[index : index + 3] == ["=", "detach", "("]:
            if words[end := outline.after(index + 2)] == ";":
                yield from wrap(outline, index + 1, end, "s2d_same")
        elif words[index] in names and words[index - 1] in (";", "{", "}", ")", "else"):
            end = equals = outline.after_place(index)
            while words[end] not in (";", ",", ")", "{", "}"):
                end = (words[end] == "<" and outline.after_angles(end)) or outline.after(end)
            is_detach = words[equals + 1] == "detach" and outline.after(equals + 2) == end
            if words[equals] == "=" and words[end] == ";" and not is_detach:
                yield from wrap(outline, equals + 1, end, "s2d_same")


def sign_indices(places: Places) -> Iterator[Edit]:
    """Of the gradients of `a[1]` and `a[1u]`, Slang keeps only one."""
    outline, words, definition = places.outline, places.outline.words, places.definition
    counters = set(_UNROLLED.findall(" ".join(words[definition.body : definition.end])))
    for index in range(definition.body, definition.end):
        if words[index] == "[" and index in outline.partners:
            inside = words[index + 1 : outline.partners[index]]
            is_constant = all(w in counters or _ARITHMETIC.fullmatch(w) for w in inside)
            if is_constant:
                is_doubtful = any(w in counters or _UNSIGNED.fullmatch(w) for w in inside)
            else:  # a name may stand for a constant
                is_doubtful = _is_of_array(places, index)
            if is_doubtful:
                yield from wrap(outline, index + 1, outline.partners[index], "int")


def _is_of_array(places: Places, bracket: int) -> bool:
    """Whether a subscript is Slang's own, of an array, vector or matrix that has derivatives."""
    outline, types = places.outline, places.program.types
    start = outline.subscripted(bracket)
    path = places.path(start, bracket)
    if not path or not types.is_real(path[-1].type) or len(outline.arguments(bracket)) != 1:
        return False
    depth, index = 0, bracket - 1
    while outline.opener(index) != index:
        depth, index = depth + 1, outline.opener(index) - 1
    is_built_in = _REAL.fullmatch(path[-1].type)
    return bool(is_built_in) or depth < path[-1].words.count("[")
