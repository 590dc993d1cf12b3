"""Say the same thing in a way that Slang differentiates correctly. Every line keeps its number."""

import re
from collections.abc import Callable, Iterator

from ..outline import Definition, Outline, declared_name
from ..tokens import Edit, apply_edits
from .clobbers import shield_assignments
from .elements import clear_overwritten, separate_stores, sign_indices
from .library import BARRIERS
from .outputs import clear_outputs, shield_outputs
from .places import Places
from .program import DERIVED, Program
from .shields import statements

_JUMPS = {"break", "continue", "return", "discard", "throw"}
_STEP = re.compile(r"(?:\+\+|--) (\w+)|(\w+) (?:\+\+|--|[-+]= \w+)")
_LONG_STEP = re.compile(r"(\w+) (?:[-+]= .+|= \1 [-+] .+|= .+ \+ \1)")
_LABELS = {"case", "default"}
_CONTROL = {"if", "else", "for", "while", "do", "switch", "?", "&&", "||", "=>", *_LABELS}


def rewrite(program: Program, outline: Outline, shielded: Callable[[Definition], bool]) -> str:
    for mend in (separate_stores, clear_outputs, shield_outputs):
        outline = program.inserted(outline, _shields(program, outline, lambda _: True, mend))
    edits: list[Edit] = []
    for definition in outline.definitions:
        if "TreatAsDifferentiable" in definition.attributes:
            edits += _keep_value(outline, definition) if definition.name else ()
        elif not program.is_unmarked(definition):
            places = Places(program, outline, definition)
            edits += _hold_results(outline, definition)
            edits += clear_overwritten(outline, definition)
            edits += sign_indices(places)
            edits += _hide_counters(places)
            edits += _while_as_for(outline, definition)
            edits += _reverse_barriers(program, outline, definition)
    text = apply_edits(outline.text, edits)
    if any(map(shielded, outline.definitions)):
        text = apply_edits(text, _shields(program, Outline(text), shielded, shield_assignments))
    # Afterwards, as it copies statements that the other rewrites may have changed.
    return _end_cases(Outline(text)) if "switch" in outline.words else text


def _shields(
    program: Program,
    outline: Outline,
    shielded: Callable[[Definition], bool],
    shield: Callable[[Program, Outline, Definition], Iterator[Edit]],
) -> list[Edit]:
    chosen = (d for d in outline.definitions if shielded(d) and not program.is_unmarked(d))
    return [edit for d in chosen for edit in shield(program, outline, d)]


def _statement_start(outline: Outline, index: int) -> int:
    while outline.words[index - 1] not in (";", "{", "}"):
        index -= 1
    return index


def _hold_results(outline: Outline, definition: Definition) -> Iterator[Edit]:
    """Slang ignores `no_diff` on a call that it can differentiate."""
    words, tokens = outline.words, outline.tokens
    for index in range(definition.body, definition.end):
        if words[index] != "no_diff" or not (end := outline.no_diff_end(index)):
            continue
        before = words[_statement_start(outline, index) : index]
        is_unused = (
            not before
            or before[-1] in (")", "else", "do")
            or (before[-1] == ":" and "?" not in before)
            or (before[-1] == "return" and outline.returns_nothing(definition))
        )
        if not (is_unused and words[end] == ";"):
            yield tokens[index].start, tokens[index].start, "s2d_held("
            yield tokens[end - 1].end, tokens[end - 1].end, ")"


def _hide_counters(places: Places) -> Iterator[Edit]:
    """Reverse mode makes invalid code for a counter whose start is not a constant.

    It works such a counter out from the number of the trip. One that it cannot follow, it stores.
    """
    outline, words, definition = places.outline, places.outline.words, places.definition
    code = " ".join(words[definition.body : definition.end])
    for index in range(definition.body, definition.end):
        if words[index] != "MaxIters":
            continue
        while words[index] not in ("for", "while", "do", ";"):
            index = outline.after(index)
        block = outline.after(index + 1) if words[index] == "while" else index + 1
        if words[index] == ";" or block not in outline.partners:
            continue
        if words[index] == "for":
            closing = outline.partners[block]
            spans = outline.arguments(block, outline.span(closing).start)
        else:
            spans = list(statements(outline, block + 1, outline.partners[block]))
        for start, end in spans:
            if not (name := _stepped(places, start, end)):
                continue
            scope = " ".join(words[block:start]) if words[index] == "for" else code
            starts = re.findall(rf"(?<!\w){name} = ([^;,]*)", scope)
            starts = [s.strip() for s in starts if name not in s.split()]
            if not starts or not all(re.fullmatch(r"(?:- )?\d[\w.]*", s) for s in starts):
                at = outline.tokens[end - 1].end
                yield at, at, f", {name} = s2d_same({name})"


def _stepped(places: Places, start: int, end: int) -> str:
    """The variable that this expression moves by a step, if any."""
    text = " ".join(places.outline.words[start:end])
    if step := _STEP.fullmatch(text):
        return step[1] or step[2]
    step, variable = _LONG_STEP.fullmatch(text), places.root(start)
    return step[1] if step and variable and not places.program.types.is_real(variable.type) else ""


def _while_as_for(outline: Outline, definition: Definition) -> Iterator[Edit]:
    """Reverse mode ignores a `break` or `return` in a `while`, and crashes on a `continue`."""
    words, tokens = outline.words, outline.tokens
    for index in range(definition.body, definition.end):
        if words[index : index + 2] == ["while", "("] and words[outline.after(index + 1)] != ";":
            closing = tokens[outline.after(index + 1) - 1].start
            yield tokens[index].start, tokens[index + 1].end, "for (;"
            yield closing, closing, ";"


def _keep_value(outline: Outline, definition: Definition) -> Iterator[Edit]:
    """In a derivative, Slang makes a `[TreatAsDifferentiable]` function's very value zero.

    So the body moves to a plain function, which a differentiable one calls with `no_diff`.
    """
    words, inner = outline.words, f"s2d_value_of_{definition.name}"
    header = range(definition.start, definition.body)
    marks = [i for i in header if words[i] in ("TreatAsDifferentiable", *DERIVED)]
    generics = ""
    if words[definition.name_index + 1] == "<":
        items = outline.items(definition.name_index + 2, definition.parameters - 1)
        generics = f"<{', '.join(map(declared_name, items))}>"
    parameters = outline.parameters(definition)
    changed = [declared_name(p) for p in parameters if {"out", "inout"} & set(p)]
    changed += ["this"] * ("mutating" in definition.attributes)
    call = f"no_diff {inner}{generics}({', '.join(map(declared_name, parameters))})"
    held = "".join(f"{name} = s2d_held({name}); " for name in changed)
    outside = words[definition.start : definition.name_index]
    outside += words[outline.after(definition.parameters) : definition.body]
    if "void" in outside or ("func" in outside and "->" not in outside):
        body = f"{call}; {held}"
    else:
        body = f"let s2d_result = {call}; {held}return s2d_held(s2d_result);"
    renamed = dict.fromkeys(marks, "S2DUnused") | {definition.name_index: inner}
    renamed |= {i: "" for i in header if words[i] == "override"}
    for i in marks:
        name = "Differentiable" if words[i] == "TreatAsDifferentiable" else "S2DUnused"
        yield outline.tokens[i].start, outline.tokens[i].end, name
    at = outline.tokens[definition.body].start
    yield at, at, f"{{ {body} }} {outline.one_line(definition.start, definition.body, renamed)}"


def _unconditional(outline: Outline, index: int) -> bool:
    return not _CONTROL.intersection(outline.words[_statement_start(outline, index) : index])


def _certain_barrier(outline: Outline, definition: Definition) -> str | None:
    """A barrier that every call of the function reaches."""
    index = definition.body + 1
    while index < definition.end:
        if outline.words[index] in BARRIERS and _unconditional(outline, index):
            reached = outline.words[definition.body : index]
            return None if "return" in reached else outline.words[index]
        index = outline.after(index)
    return None


def _reverse_barriers(program: Program, outline: Outline, caller: Definition) -> Iterator[Edit]:
    """A function that is not differentiable has no reverse sweep, so its caller waits too."""
    for index, callees, is_spelled, *_ in program.bodies[outline, caller].calls:
        if not is_spelled or not all(program.is_unmarked(callee) for _, callee in callees):
            continue
        barrier, *others = {_certain_barrier(*callee) for callee in callees}
        start = _statement_start(outline, index)
        statement = start
        while outline.words[statement] not in (";", "}", ")"):
            statement = outline.after(statement)
        # Not a piece of an initialiser list, or of a `for` header.
        is_whole = outline.words[statement] == ";" and "for" not in _previous(outline, start)
        if barrier and not others and is_whole and _unconditional(outline, index):
            at = outline.tokens[start].start
            yield at, at, f" {barrier}(); "


def _previous(outline: Outline, start: int) -> list[str]:
    ends_statement = outline.words[start - 1] == ";"
    return outline.words[_statement_start(outline, start - 1) : start] if ends_statement else []


def _end_cases(outline: Outline) -> str:
    """Reverse mode crashes on a case that falls through, so each gets a copy of what follows."""
    edits: list[Edit] = []
    for definition in outline.definitions:
        for index in (
            range(definition.body, definition.end) if definition.attributes & DERIVED else ()
        ):
            if outline.words[index] == "switch" and outline.after(index + 1) in outline.partners:
                edits += _end_switch(outline, outline.after(index + 1))
    return apply_edits(outline.text, edits)


def _end_switch(outline: Outline, opening: int) -> Iterator[Edit]:
    words, tokens, closing = outline.words, outline.tokens, outline.partners[opening]
    if "#" in outline.text[tokens[opening].start : tokens[closing].start]:
        return
    cases: list[list[int]] = []  # where the statements of each start and end
    index = opening + 1
    while index < closing:
        if words[index] in _LABELS:
            while index < closing and words[index] != ":":
                index = outline.after(index)
            cases.append([index + 1, index + 1])
        elif cases:
            cases[-1][1] = outline.after(index)
        index = outline.after(index)
    rest = ""  # what runs from the label after this case on
    for start, end in reversed(cases):
        if start == end:
            continue
        if _jumps(outline, start, end):
            rest = ""
        elif rest:
            yield tokens[end - 1].end, tokens[end - 1].end, f" {{ {rest} }} break;"
        rest = (
            f"{outline.one_line(start, end)} {{ {rest} }}" if rest else outline.one_line(start, end)
        )


def _jumps(outline: Outline, start: int, end: int) -> bool:
    """Whether these statements are sure not to run on."""
    index, words = start, outline.words
    while index < end:
        if index == start or words[index - 1] in (";", "}"):
            if words[index] in _JUMPS:
                return True
            if words[index] == "{" and _jumps(outline, index + 1, outline.after(index) - 1):
                return True
        index = outline.after(index)
    return False
