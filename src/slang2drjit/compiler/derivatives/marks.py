"""Mark as `[Differentiable]` the code in which Slang would lose a derivative in silence."""

from collections.abc import Collection

from ..sources import Snapshot, Unit
from ..tokens import apply_edits
from . import members
from .probes import Check, lost_calls
from .program import Program
from .rewrite import waived


def with_marks(unit: Unit, program: Program, files: Snapshot, check: Check) -> Snapshot:
    while True:  # what is marked may call others in turn
        callees = {call.callee.rpartition(".")[2] for call in lost_calls(program, files, check)}
        if not (changed := _marked(program, callees)):
            return files
        files = files | changed
        program = Program(files, unit.defines)


def _marked(program: Program, callees: Collection[str]) -> dict[str, str]:
    """The files that change.

    What is ever called with `no_diff` stays as it is. So does what an interface declares, since a
    call through the interface would not see the mark.
    """
    left = program.required | {
        outline.words[index]
        for outline in program.outlines.values()
        for index in waived(outline, 0, len(outline.words) - 1)
    }
    changed = {}
    for path, outline in program.outlines.items():
        called = (d for d in outline.definitions if d.name in callees)
        chosen = {
            *members.unmarked(program, outline),
            *(d for d in called if program.is_unmarked(outline, d)),
        }
        if starts := [outline.tokens[d.start].start for d in chosen if d.name not in left]:
            changed[path] = apply_edits(outline.text, [(s, s, "[Differentiable] ") for s in starts])
    return changed
