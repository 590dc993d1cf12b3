"""Mend the derivatives of the values that calls give back in `out` and `inout` arguments."""

from collections.abc import Iterator

from ..tokens import Edit
from .calls import Call
from .outline import Definition, Outline
from .places import Places
from .program import ASSIGNMENT, DERIVED, Program
from .shields import around, owned, statements


def clear_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """An `out` argument that gets a value with no derivative keeps its old one."""
    if not definition.attributes & DERIVED:
        return
    words, tokens = outline.words, outline.tokens
    places = Places(program, outline, definition)
    for call in places.body.calls:
        index, callees, cleared = call.token, call.callees, ""
        for k, (start, end) in enumerate(places.arguments(call) if call.is_certain else ()):
            is_plain = not {"++", "--", "("} & set(words[start:end])
            if (
                is_plain
                and places.holds_derivative(start, end)
                and all(_is_constant_output(places, call, *callee, k) for callee in callees)
            ):
                place = outline.one_line(start, end).strip()
                cleared += f", {place} = s2d_held({place})"
        bracket = outline.call_bracket(index) or index
        first, last = outline.place_start(index), tokens[outline.after(bracket) - 1]
        first -= words[first - 1] == "no_diff"
        if not cleared:
            continue
        is_void = Outline.returns_nothing(*callees[0])
        is_first = words[first - 1] in (";", "{", "}", ")", "else") or outline.is_label(first - 1)
        if (is_first and words[outline.after(bracket)] == ";") or (
            is_void and (is_first or words[first - 1] in (",", "(", "do"))
        ):
            yield last.end, last.end, cleared
        elif tokens[first].kind == "name" and not is_void:
            yield tokens[first].start, tokens[first].start, "s2d_first("
            yield last.end, last.end, f", ({cleared[2:]}))"


def _is_constant_output(
    caller: Places, call: Call, outline: Outline, callee: Definition, k: int
) -> bool:
    words = next(iter(outline.parameters(callee)[k:]), [])
    if "out" not in words or "in" in words:
        return False
    is_waived = caller.outline.is_no_diff(call.token)
    return is_waived or "no_diff" in words or caller.program.is_unmarked(outline, callee)


def shield_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """Reverse mode keeps only one trip's gradient of one that is given before a loop.

    That is not so for results, so each passes through a result.
    """
    words, tokens = outline.words, outline.tokens
    body = range(definition.body, definition.end)
    loops = [i for i in body if words[i] in ("for", "while") and not _is_unrolled(outline, i)]
    if not loops:
        return
    scope = Places(program, outline, definition)
    for start, end in statements(outline, definition.body + 1, definition.end):
        if start < loops[-1] and (names := owned(scope, given(scope, start, end))):
            yield from around(outline, start, end, names, before=False)
    for index in range(definition.body, loops[-1] + 1):
        if words[index] in ("if", "while", "switch") and words[index + 2] != "let":
            closing = outline.after(index + 1) - 1
            for name in owned(scope, given(scope, index + 1, closing)):
                yield tokens[index + 1].end, tokens[index + 1].end, "s2d_first("
                yield tokens[closing].start, tokens[closing].start, f", {name} = s2d_same({name}))"


def _is_unrolled(outline: Outline, index: int) -> bool:
    return "ForceUnroll" in outline.words[index - 5 : index] and outline.words[index - 1] == "]"


def given(scope: Places, start: int, end: int) -> Iterator[int]:
    """The first token of each place that a call in this span gives a value."""
    outline, words = scope.outline, scope.outline.words
    for index in range(start, end):
        if words[index] == "sincos" and (bracket := outline.call_bracket(index)):
            yield from (first for first, _ in outline.arguments(bracket)[1:])
        elif scope.root(index) and _has_own_assignment(scope, index):
            yield index
    for call in scope.calls_in(start, end):
        arguments = scope.arguments(call)
        for owner, callee in call.callees if call.is_spelled else ():
            for (first, _), parameter in zip(arguments, owner.parameters(callee), strict=False):
                yield from [first] if {"out", "inout"} & set(parameter) else ()
            if "mutating" in callee.attributes:
                yield outline.place_start(call.token)  # with no receiver, a name that means `this`


def _has_own_assignment(scope: Places, index: int) -> bool:
    """Whether the place at `index` is assigned, in a statement that calls an operator or setter."""
    outline = scope.outline
    if not ASSIGNMENT.fullmatch(outline.words[outline.after_place(index)]):
        return False
    span = outline.span(index)
    return any(
        callee.label == "set" or any("inout" in p for p in owner.parameters(callee))
        for call in scope.calls_in(span.start, span.stop)
        for owner, callee in call.callees
        if not callee.name
    )
