"""Rewrites for the assignments and subscripts at which Slang keeps or loses a derivative."""

import re
from collections.abc import Iterator

from ..tokens import Edit
from .outline import Definition, Outline, declared_name
from .places import Places
from .program import Program
from .shields import around, changed, owned, statements
from .type_table import BUILT_IN_REAL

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

    So each store to a part of an element is shielded: on both sides, since reverse mode turns the
    order round.
    """
    places, words = Places(program, outline, definition), outline.words

    def is_in_element(root: int) -> bool:
        if words[root + 1] != "[" or not places.root(root) or places.is_member(root):
            return False
        end = outline.after_place(root)
        return end - 2 * (words[end] == "(") > outline.after(root + 1)  # a method is no part

    for start, end in statements(outline, definition.body + 1, definition.end):
        roots = [root for root, _ in changed(program, outline, start, end) if is_in_element(root)]
        if names := owned(places, roots):
            index = start if places.root(start) else end  # not a declaration
            while (index := outline.expression_end(index)) < end:  # in `a[0].y = u, a[1] = v`
                at, index = outline.tokens[index].end, index + 1
                yield at, at, "".join(f" {name} = s2d_same({name})," for name in names)
            yield from around(outline, start, end, names, before=True)
