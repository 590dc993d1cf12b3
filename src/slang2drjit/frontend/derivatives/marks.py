"""Mark as `[Differentiable]` the code in which Slang would lose a derivative in silence."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ..outline import Definition
from ..sources import Snapshot
from ..tokens import apply_edits
from . import members
from .losses import Losses
from .probes import Check, LostCall, error_lines, lost_calls, lost_calls_in
from .program import Program

_InFile = tuple[str, Definition]


class Probed(NamedTuple):
    files: Snapshot
    program: Program
    calls: list[LostCall]


def with_marks(
    read: Callable[[Snapshot], Program], program: Program, files: Snapshot, check: Check
) -> Probed:
    """What Slang does not accept with a mark is left without, to be refused if it is reached."""
    losses = Losses(program)
    tried: set[_InFile] = set()
    chosen: set[_InFile] = set()
    new = set(_members(losses))
    while True:  # what is marked may call others in turn
        tried |= new
        chosen |= new - _left_alone(losses, new)
        while chosen and (errors := check(_edited(program, files, chosen))):
            wanted = set(_called(losses, lost_calls_in(errors))) - tried
            tried |= wanted
            wanted -= _left_alone(losses, wanted)
            chosen = (
                chosen | wanted if wanted else chosen - (_at(program, chosen, errors) or chosen)
            )
        marked = _edited(program, files, chosen)
        reread = read(marked) if chosen else program
        calls = lost_calls(reread, marked, check)
        if not (new := set(_called(losses, calls)) - tried):
            return Probed(marked, reread, calls)


def _members(losses: Losses) -> Iterator[_InFile]:
    for path, outline in losses.program.outlines.items():
        yield from ((path, member) for member in members.unmarked(losses, outline))


def _called(losses: Losses, calls: Collection[LostCall]) -> Iterator[_InFile]:
    paths = {outline: path for path, outline in losses.program.outlines.items()}
    return ((paths[o], d) for call in calls for o, d in losses.callees_of(call.callee))


def _left_alone(losses: Losses, candidates: set[_InFile]) -> set[_InFile]:
    """A call through an interface would not see the mark, and one with `no_diff` must not."""
    program, waived = losses.program, set()
    for outline in program.outlines.values() if candidates else ():
        for caller in outline.definitions:
            if meant := outline.waived(caller.body, caller.end):
                calls = (c for c in program.bodies[outline, caller].calls if c.is_spelled)
                waived |= {d for call in calls if call.token in meant for _, d in call.callees}
    return {(p, d) for p, d in candidates if d in waived or program.is_required(d)}


def _at(program: Program, chosen: set[_InFile], errors: str) -> set[_InFile]:
    lines = error_lines(errors)
    return {
        (path, d)
        for path, d in chosen
        for outline in [program.outlines[path]]
        if any((path, n) in lines for n in range(outline.line(d.start), outline.line(d.end) + 1))
    }


def _edited(program: Program, files: Snapshot, chosen: set[_InFile]) -> Snapshot:
    edited = dict(files)
    for path in {path for path, _ in chosen}:
        outline = program.outlines[path]
        starts = (outline.tokens[d.start].start for other, d in chosen if other == path)
        edited[path] = apply_edits(outline.text, [(s, s, "[Differentiable] ") for s in starts])
    return edited
