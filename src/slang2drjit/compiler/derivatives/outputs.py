"""Mend the derivatives of the values that calls give back in `out` and `inout` arguments."""

from collections.abc import Iterator

from ..tokens import Edit
from .outline import Definition, Outline
from .places import Places
from .program import DERIVED, Program
from .shields import around, find_owners, owned, statements

_BUILT_IN = {"sincos": {1, 2}}


def clear_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """An `out` argument that gets a value with no derivative keeps its old one."""
    if not definition.attributes & DERIVED:
        return
    words, tokens = outline.words, outline.tokens
    places = Places(program, outline, definition)
    meant = outline.waived(definition.body, definition.end)
    for index, callees in places.calls():
        bracket = outline.call_bracket(index) or index
        cleared = ""
        for k, (start, end) in enumerate(outline.arguments(bracket)):
            is_plain = not {"++", "--", "("} & set(words[start:end])
            if (
                is_plain
                and places.holds_derivative(start, end)
                and all(
                    _is_constant_output(program, *callee, k, index in meant) for callee in callees
                )
            ):
                place = outline.one_line(start, end).strip()
                cleared += f", {place} = s2d_held({place})"
        first, last = outline.place_start(index), tokens[outline.after(bracket) - 1]
        first -= words[first - 1] == "no_diff"
        if (
            cleared
            and words[first - 1] in (";", "{", "}", ")", "else")
            and words[outline.after(bracket)] == ";"
        ):
            yield last.end, last.end, cleared
        elif cleared and tokens[first].kind == "name" and not Outline.returns_nothing(*callees[0]):
            yield tokens[first].start, tokens[first].start, "s2d_first("
            yield last.end, last.end, f", ({cleared[2:]}))"


def _is_constant_output(
    program: Program, outline: Outline, callee: Definition, k: int, is_waived: bool
) -> bool:
    words = next(iter(outline.parameters(callee)[k:]), [])
    has_none = is_waived or "no_diff" in words or program.is_unmarked(outline, callee)
    return "out" in words and "in" not in words and has_none


def shield_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """Reverse mode keeps only one trip's gradient of one that is given before a loop.

    That is not so for results, so each passes through a result.
    """
    words, tokens = outline.words, outline.tokens
    body = range(definition.body, definition.end)
    loops = [i for i in body if words[i] in ("for", "while") and not _is_unrolled(outline, i)]
    if not loops:
        return
    owners, scope = find_owners(outline, definition), Places(program, outline, definition)
    for start, end in statements(outline, definition.body + 1, definition.end):
        if start < loops[-1] and (names := owned(owners, given(scope, start, end))):
            yield from around(outline, start, end, names, before=False)
    for index in range(definition.body, loops[-1] + 1):
        if words[index] in ("if", "while", "switch") and words[index + 2] != "let":
            closing = outline.after(index + 1) - 1
            for name in owned(owners, given(scope, index + 1, closing)):
                yield tokens[index + 1].end, tokens[index + 1].end, "s2d_first("
                yield tokens[closing].start, tokens[closing].start, f", {name} = s2d_same({name}))"


def _is_unrolled(outline: Outline, index: int) -> bool:
    return "ForceUnroll" in outline.words[index - 5 : index] and outline.words[index - 1] == "]"


def given(scope: Places, start: int, end: int) -> Iterator[str]:
    """The first name of each place that a call in this span gives a value."""
    outline, words = scope.outline, scope.outline.words
    for index in range(start, end):
        places = set(_BUILT_IN.get(words[index], ()))
        callees = scope.callees(index)
        if not (places or callees) or not (bracket := outline.call_bracket(index)):
            continue
        for owner, callee in callees:
            parameters = enumerate(owner.parameters(callee))
            places |= {k for k, parameter in parameters if {"out", "inout"} & set(parameter)}
        arguments = outline.items(bracket + 1, outline.after(bracket) - 1)
        yield from (argument[0] for k, argument in enumerate(arguments) if k in places)
        if any("mutating" in callee.attributes for _, callee in callees):
            yield words[outline.place_start(index)]  # with no receiver, a name that means `this`
