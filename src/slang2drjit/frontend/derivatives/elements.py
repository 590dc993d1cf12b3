"""Rewrites for the assignments and subscripts at which Slang keeps or loses a derivative."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ..outline import Definition, Outline, declared_name
from ..tokens import Edit
from .places import Places
from .program import Program
from .shields import changed, owned
from .type_table import BUILT_IN_REAL

_UNROLLED = re.compile(r"ForceUnroll[^\]]*\] for \( u(?:int|int\d+_t) (\w+)")
_MATRIX = re.compile(r"[a-z]+\dx\d|matrix")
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
        if "inout" in p and any(map(BUILT_IN_REAL.fullmatch, p))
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
                is_doubtful = places.is_of_array(index)
            if is_doubtful:
                yield from wrap(outline, index + 1, outline.partners[index], "int")


def separate_stores(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """Slang joins the stores that fill an array, and takes `a[0].y = v` there for `a[0] = v`.

    It stops at an index that it does not know. Shields on the array would do too, but its time
    doubles with each one in an unrolled loop.
    """
    places, words = Places(program, outline, definition), outline.words
    body = range(definition.body, definition.end)
    # Only a store to a whole element starts that, here or in other code that has the array.
    at_risk = {words[i] for i in body if words[i + 1] != "["}
    at_risk.update(declared_name(parameter.words) for parameter in places.parameters)
    in_parts = []
    for start, end in pairwise((definition.body, *(i for i in body if words[i] == ";"))):
        for root, _ in changed(program, outline, start + 1, end):
            past = outline.after_place(root)
            past -= 2 * (words[past] == "(")  # the name of a method
            if words[root + 1] == "[" and past > outline.after(root + 1):
                in_parts.append(root)
            else:
                at_risk.add(words[root])
    has_arrays = "Array" in words[definition.start : definition.end]  # spelled as their elements
    for root in in_parts:
        variable, indices = places.root(root), outline.arguments(root + 1)
        if words[root] in at_risk and variable and owned(places, [root]) == [words[root]]:
            is_matrix = any(map(_MATRIX.fullmatch, variable.words)) and "[" not in variable.words
            if len(indices) == 1 and (has_arrays or not is_matrix):
                yield from wrap(outline, *indices[0], "s2d_same")
