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
    tokens, places = outline.tokens, Places(program, outline, definition)
    for call in places.body.calls:
        if not (cleared := list(_constant_outputs(places, call))):
            continue
        assignments = ", ".join(f"{place} = s2d_held({place})" for place in cleared)
        first = outline.call_start(call.token)
        start = tokens[first].start
        end = tokens[outline.after(outline.call_bracket(call.token) or 0) - 1].end
        # Always in brackets, since it may be a condition or the argument of a macro.
        if not Outline.returns_nothing(*call.callees[0]):
            opening, closing = "s2d_first(", f", ({assignments}))"
        elif outline.words[first - 1] == "return":
            opening, closing = "(", f", {assignments}, s2d_nothing())"
        else:
            opening, closing = "(", f", {assignments})"
        yield from ((start, start, opening), (end, end, closing))


def _constant_outputs(caller: Places, call: Call) -> Iterator[str]:
    """The code of each such argument, unless saying it twice may have an effect."""
    outline = caller.outline
    for k, (start, end) in enumerate(caller.arguments(call)):
        if (
            all(_is_constant_output(caller, call, *callee, k) for callee in call.callees)
            and caller.holds_derivative(start, end)
            and not {"++", "--"} & set(outline.words[start:end])
            and not any(inner.is_spelled for inner in caller.calls_in(start, end))
        ):
            yield outline.one_line(start, end).strip()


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
