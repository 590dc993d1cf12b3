"""Find the calls without a derivative whose results are stored, as in `v.x = f(x)`.

Slang refuses such a call if its result is returned or passed on, but loses sight of what goes into
memory. So in a copy of the source, each value that does is first passed to a function.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..outline import Outline
from ..sources import Snapshot
from ..tokens import apply_edits
from .elements import wrap
from .outputs import given
from .places import Places
from .program import ASSIGNMENT, DERIVED, Program

Check = Callable[[Snapshot], str]  # Slang's errors for these files

_ERROR = re.compile(r"^(.*):(\d+):\d+: (?:fatal )?error\[", re.M)
_LOST = re.compile(r"^(.*):(\d+):\d+: error\[E41022\].*\n.*\n.*\n.*function `([^`]*)`", re.M)


class LostCall(NamedTuple):
    path: str
    line: int
    callee: str  # empty for a method of an interface


def error_lines(errors: str) -> set[tuple[str, int]]:
    return {(path, int(line)) for path, line in _ERROR.findall(errors)}


def lost_calls_in(errors: str) -> list[LostCall]:
    return [LostCall(path, int(line), callee) for path, line, callee in _LOST.findall(errors)]


def lost_calls(program: Program, files: Snapshot, check: Check) -> list[LostCall]:
    probes = [
        (path, *span)
        for path, outline in program.outlines.items()
        for definition in outline.definitions
        if definition.attributes & DERIVED and "TreatAsDifferentiable" not in definition.attributes
        for span in _stored_values(Places(program, outline, definition))
    ]
    while probes:
        errors = check(
            files | {p: _probed(program.outlines[p], p, probes) for p in {x[0] for x in probes}}
        )
        if found := lost_calls_in(errors):
            return found
        # A probe that does not compile must not hide what the others find.
        broken = error_lines(errors)
        kept = [(p, a, b) for p, a, b in probes if (p, program.outlines[p].line(a)) not in broken]
        probes = kept if len(kept) < len(probes) else []
    return []


def _probed(outline: Outline, path: str, probes: list[tuple[str, int, int]]) -> str:
    edits = (edit for p, a, b in probes if p == path for edit in wrap(outline, a, b, "s2d_same"))
    return apply_edits(outline.text, edits)


def _stored_values(places: Places) -> Iterator[tuple[int, int]]:
    outline, words, definition = places.outline, places.outline.words, places.definition
    stores = [
        (index, after)
        for index in range(definition.body, definition.end)
        if places.root(index)
        and ASSIGNMENT.fullmatch(words[after := outline.after_place(index)])
        and places.holds_derivative(index, after)
    ]
    in_parts = {id(places.root(index)) for index, after in stores if after > index + 1}
    given_back = {words[index] for index in given(places, definition.body, definition.end)}
    for index, after in stores:
        if (
            id(places.root(index)) in in_parts
            or words[index] in given_back
            or places.is_outer(index)
        ):
            yield from _values(outline, after + 1)


def _values(outline: Outline, start: int) -> Iterator[tuple[int, int]]:
    """The expression at `start`, or each one in its braces."""
    if outline.words[start] == "{":
        for first, _ in outline.arguments(start):
            yield from _values(outline, first)
    elif (end := outline.expression_end(start)) > start:
        yield start, end
