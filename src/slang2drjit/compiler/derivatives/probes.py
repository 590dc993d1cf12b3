"""Find the calls without a derivative whose results are stored, as in `v.x = f(x)`.

Slang refuses such a call if its result is returned or passed on, but loses sight of what goes into
memory. So in a copy of the source, each value that does is first passed to a function.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..sources import Snapshot
from ..tokens import Edit, apply_edits
from .outline import Definition, Outline, declared_name
from .outputs import given
from .program import ASSIGNMENT, DERIVED, Program

Check = Callable[[Snapshot], str]  # Slang's errors for these files

_LOST = re.compile(r"^(.*):(\d+):\d+: error\[E41022\].*\n.*\n.*\n.*function `([^`]+)`", re.M)


class LostCall(NamedTuple):
    path: str
    line: int
    callee: str


def lost_calls(program: Program, files: Snapshot, check: Check) -> list[LostCall]:
    probed = {}
    for path, outline in program.outlines.items():
        marked = (d for d in outline.definitions if d.attributes & DERIVED)
        checked = (d for d in marked if "TreatAsDifferentiable" not in d.attributes)
        if edits := [edit for d in checked for edit in _probes(program, outline, d)]:
            probed[path] = apply_edits(outline.text, edits)
    found = _LOST.findall(check(files | probed)) if probed else ()
    return [LostCall(path, int(line), callee) for path, line, callee in found]


def _probes(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    words, body = outline.words, range(definition.body, definition.end)
    parameters = outline.parameters(definition)
    fields = program.fields[definition.owner] if program.is_real(definition.owner) else []
    declarations = [*parameters, *fields, *_locals(outline, definition)]
    real = {declared_name(d) for d in declarations if _is_real(program, d)}
    real |= {"this"} if fields else set()
    stores = [
        (index, after)
        for index in body
        if words[index] in real
        and words[index - 1] != "."
        and ASSIGNMENT.fullmatch(words[after := outline.after_place(index)])
    ]
    in_memory = {declared_name(d) for d in (*fields, *(p for p in parameters if _is_given(p)))}
    in_memory |= {words[index] for index, after in stores if after > index + 1}
    in_memory |= {"this", *given(program, outline, definition.body, definition.end)}
    for index, after in stores:
        if words[index] in in_memory and program.no_diff_fields.isdisjoint(
            words[index + 1 : after]
        ):
            yield from _wrap_values(outline, after + 1)


def _is_real(program: Program, declaration: list[str]) -> bool:
    is_plain = not {"no_diff", "*", "groupshared", "static"} & set(declaration)
    return is_plain and any(word == "var" or program.is_real(word) for word in declaration)


def _is_given(parameter: list[str]) -> bool:
    return "out" in parameter or "inout" in parameter


def _locals(outline: Outline, definition: Definition) -> Iterator[list[str]]:
    """Each variable, after the words of its type."""
    for start in range(definition.body + 1, definition.end):
        if outline.words[start - 1] in (";", "{", "}") and outline.tokens[start].kind == "name":
            end = start
            while outline.words[end] not in (";", "}", ")") and (
                outline.words[end] != "{" or outline.words[end - 1] == "="
            ):
                end = outline.after(end)
            first, *others = outline.items(start, end)
            if not {"(", ".", "return", "else"} & set(first) and declared_name(first) != first[0]:
                yield first
                yield from ([*first[: first.index(declared_name(first))], *o] for o in others)


def _wrap_values(outline: Outline, start: int) -> Iterator[Edit]:
    """The expression at `start`, or each one in its braces."""
    words, tokens, end = outline.words, outline.tokens, start
    if words[start] == "{":
        while words[end] in ("{", ",") and words[end + 1] != "}":
            yield from _wrap_values(outline, end + 1)
            end = _expression_end(outline, end + 1)
    elif (end := _expression_end(outline, start)) > start:
        yield tokens[start].start, tokens[start].start, "s2d_same("
        yield tokens[end - 1].end, tokens[end - 1].end, ")"


def _expression_end(outline: Outline, index: int) -> int:
    while outline.words[index] not in (";", ",", ")", "]", "}"):
        generic = outline.words[index] == "<" and outline.call_bracket(index - 1)
        index = generic or outline.after(index)
    return index
