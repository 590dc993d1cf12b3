"""Mend the derivatives of the values that calls give back in `out` and `inout` arguments."""

from collections.abc import Iterator

from ..outline import Definition, Outline
from ..tokens import Edit
from .calls import Call
from .elements import wrap
from .places import Places
from .program import ASSIGNMENT, DERIVED, Program
from .shields import around, owned, statements


def clear_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    """An `out` argument that gets a value with no derivative keeps its old one."""
    if not definition.attributes & DERIVED:
        return
    places, body = Places(program, outline, definition), outline.tokens[definition.body].end
    calls = [call for call in places.body.calls if any(_constant_outputs(places, call))]
    calls.sort(key=lambda call: -_after_call(outline, call))  # an outer one opens first
    wrappers: list[Edit] = []
    for call in calls:
        assignments = []
        for start, end in _constant_outputs(places, call):
            renamed: dict[int, str] = {}
            for bracket in _changing_indices(places, call, start, end):
                name, closing = f"s2d_index{bracket}", outline.partners[bracket]
                yield body, body, f" int {name} = 0;"
                wrappers += wrap(outline, bracket + 1, closing, f"{name} = int")
                renamed |= dict.fromkeys(range(bracket + 1, closing), "") | {bracket + 1: name}
            place = outline.one_line(start, end, renamed).strip()
            assignments.append(f"{place} = s2d_held({place})")
        wrappers += _followed(outline, call, ", ".join(assignments))
    yield from wrappers


def _followed(outline: Outline, call: Call, assignments: str) -> Iterator[Edit]:
    """Always in brackets, since the call may be a condition."""
    first, past, waiver = outline.call_start(call.token), _after_call(outline, call), ""
    # It is for the whole of `no_diff f(a).g()`, and so stays outside as well.
    if outline.words[first] == "no_diff" and outline.no_diff_end(first) != past:
        first, waiver = first + 1, "no_diff "
    if not Outline.returns_nothing(*call.callees[0]):
        opening, closing = f"s2d_first({waiver}", f", ({assignments}))"
    elif outline.words[first - 1] == "return":
        opening, closing = "(", f", {assignments}, s2d_nothing())"
    else:
        opening, closing = "(", f", {assignments})"
    start, end = outline.tokens[first].start, outline.tokens[past - 1].end
    yield from ((start, start, opening), (end, end, closing))


def _after_call(outline: Outline, call: Call) -> int:
    return outline.after(outline.call_bracket(call.token) or 0)


def _constant_outputs(caller: Places, call: Call) -> Iterator[tuple[int, int]]:
    for k, argument in enumerate(caller.arguments(call)):
        is_constant = all(_is_constant_output(caller, call, *callee, k) for callee in call.callees)
        if is_constant and caller.holds_derivative(*argument) and _can_repeat(caller, *argument):
            yield argument


def _can_repeat(caller: Places, start: int, end: int) -> bool:
    """Whether saying a place again has no effect. An array's index is kept, but no other."""
    outline = caller.outline
    return not any(
        {"++", "--"} & set(outline.words[bracket : outline.after(bracket)])
        or any(call.is_spelled for call in caller.calls_in(bracket, outline.after(bracket)))
        for bracket in _subscripts(outline, start, end)
        if not caller.is_of_array(bracket)
    )


def _subscripts(outline: Outline, start: int, end: int) -> Iterator[int]:
    while start < end:
        yield from [start] * (outline.words[start] == "[")
        start = outline.after(start)


def _changing_indices(caller: Places, call: Call, start: int, end: int) -> Iterator[int]:
    """The brackets of a place's subscripts that may give another element after the call."""
    outline, words = caller.outline, caller.outline.words
    span = outline.call_start(call.token), _after_call(outline, call)
    changed = {words[index] for index in given(caller, *span)}
    steps = any(word in ("++", "--") or ASSIGNMENT.fullmatch(word) for word in words[slice(*span)])
    for bracket in filter(caller.is_of_array, _subscripts(outline, start, end)):
        inside = range(bracket + 1, outline.partners[bracket])
        names = (i for i in inside if outline.tokens[i].kind == "name" and words[i - 1] != ".")
        if steps or any(
            words[i] in changed or not caller.root(i) or caller.is_member(i) for i in names
        ):
            yield bracket


def _is_constant_output(
    caller: Places, call: Call, outline: Outline, callee: Definition, k: int
) -> bool:
    words = next(iter(outline.parameters(callee)[k:]), [])
    if "out" not in words or "in" in words:
        return False
    is_waived = caller.outline.is_no_diff(call.token) or call.is_required_plain
    return is_waived or "no_diff" in words or caller.program.is_unmarked(callee)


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
