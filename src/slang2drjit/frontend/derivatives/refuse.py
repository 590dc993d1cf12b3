"""Find the code whose derivative would be silently wrong, and cannot be mended.

Only Slang knows which functions a derivative reaches. So each suspect gets a tripwire, in a copy
of the source that is compiled just to see whether one goes off.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ...model.errors import GradientError
from ..expansion import COPY
from ..outline import Definition, Outline
from ..prepare import OVERLOAD_MARK
from ..tokens import Edit, apply_edits
from . import members
from .losses import Losses
from .probes import LostCall
from .program import DERIVED, Program

_TRIPWIRE = " s2d_tripwire<0>(); "
_TRIPPED = re.compile(r"see call to 's2d_tripped'\n *--> (.*):(\d+):\d+")
_TRIPPED_BACKWARD = re.compile(r"'s_bwdProp_s2d_tripwire'\n(?:.*\n)*?.*'s_bwdProp_([^']+)'")
_AT_REMAINDER = re.compile(r"internal error.*\n *--> (.*:\d+):\d+\n.*\n(.*)\n( *\| *)\^")
_NEURAL = re.compile(r"\b(FFLayer|linearTransform|PermutoEncoder)\b")
_ZERO_TANGENT = re.compile(rb"__device__ DiffPair\w+ _S\d+\(\w")
_SEE = "See docs/derivatives.md."


class Suspect(NamedTuple):
    path: str
    line: int  # of the tripwire
    name: str  # of the function that holds it
    message: str
    edits: list[Edit]


def suspects(program: Program, forward: bool, calls: list[LostCall]) -> list[Suspect]:
    found, losses = [], Losses(program)
    calls = [call for call in calls if _may_lose(losses, call)]
    meant = {o.words[i] for o in program.outlines.values() for i in o.waived(0, len(o.words) - 2)}
    for path, outline in program.outlines.items():
        unnamed = {m for m in members.unmarked(losses, outline) if not (m.name or m.owner in meant)}
        for definition in outline.definitions:
            body, end = outline.tokens[definition.body], outline.tokens[definition.end]
            start = outline.tokens[definition.start].start
            reason = _lacks_derivative(program, definition, forward)
            if definition in unnamed:
                of = f" of '{definition.owner}'" * bool(definition.owner)
                reason = (
                    f"this '{definition.label}'{of} is not differentiable, so "
                    "the derivative would be lost in it. Mark it [Differentiable]."
                )
            if reason:
                index = definition.name_index
                # Its own body need not be differentiable, and the loop spares us a return value.
                has_result = definition.name or definition.label not in ("__init", "set")
                loop = "[MaxIters(1)] for (;;) {}" if has_result else ""
                edits = [(body.end, end.start, _TRIPWIRE + loop)]
                edits += _make_differentiable(outline, definition, start)
            elif lost := next(
                chain(
                    losses.in_calls(outline, definition),
                    _lost_in_results(outline, definition, [c for c in calls if c.path == path]),
                ),
                None,
            ):
                (index, reason), edits = lost, [(body.end, body.end, _TRIPWIRE)]
            else:
                continue
            reason = re.sub(rf"{OVERLOAD_MARK}\d+", "", reason)
            message = f"{path}:{outline.line(index)}: {reason} {_SEE}"
            line = outline.line(definition.body)
            name = f"{definition.owner}.$init" if definition.label == "__init" else definition.label
            found.append(Suspect(path, line, name, message, edits))
    return found


def with_tripwires(program: Program, found: list[Suspect]) -> dict[str, str]:
    return {
        path: apply_edits(outline.text, [e for s in found if s.path == path for e in s.edits])
        for path, outline in program.outlines.items()
    }


def raise_if_tripped(diagnostics: str, found: list[Suspect]) -> None:
    for path, line in _TRIPPED.findall(diagnostics):
        for suspect in found:
            if (os.path.basename(suspect.path), suspect.line) == (
                os.path.basename(path),
                int(line),
            ):
                raise GradientError(suspect.message) from None
    # In a backward derivative, Slang gives the function's name but no line.
    for name in _TRIPPED_BACKWARD.findall(diagnostics):
        if named := [s.message for s in found if f".{name}".endswith(f".{s.name}")]:
            distinct = dict.fromkeys(COPY.sub("", message) for message in named)
            raise GradientError("\nOr: ".join(distinct)) from None


def raise_if_remainder(diagnostics: str) -> None:
    """Slang has no rule for `%`, and reports that as a fault of its own."""
    for location, code, indent in _AT_REMAINDER.findall(diagnostics):
        if code[len(indent) :].startswith("%"):
            raise GradientError(
                f"{location}: Slang cannot differentiate a function that uses % on floating-point "
                "numbers. Write fmod(a, b), which gives the same value."
            ) from None


def raise_if_neural(program: Program, code: bytes) -> None:
    """slang.neural comes compiled, so there is no source to put a tripwire in."""
    for path, outline in program.outlines.items() if _ZERO_TANGENT.search(code) else ():
        for index, word in enumerate(outline.words):
            if _NEURAL.fullmatch(word) and word not in program.by_name:
                raise GradientError(
                    f"{path}:{outline.line(index)}: slang.neural's '{word}' has no forward "
                    f"derivative. Use reverse mode (dr.backward). {_SEE}"
                )


def _make_differentiable(outline: Outline, definition: Definition, start: int) -> Iterator[Edit]:
    marked = bool(definition.attributes & DERIVED)
    for index in range(definition.start, definition.name_index):
        token = outline.tokens[index]
        if token.text == "TreatAsDifferentiable":
            yield token.start, token.end, "S2DUnused" if marked else "Differentiable"
            marked = True
        elif token.text in ("HasTrivialForwardDerivative", "ForceInline"):
            yield token.start, token.end, "S2DUnused"
    if not marked:
        yield start, start, f"[{'Forward' if definition.name else ''}Differentiable] "


def _lacks_derivative(program: Program, definition: Definition, forward: bool) -> str | None:
    attributes = set(definition.attributes)
    if "TreatAsDifferentiable" in attributes:
        return None if definition.name else (
            f"Slang loses the value of a [TreatAsDifferentiable] '{definition.label}' in a "
            "derivative. Mark it [Differentiable], and detach() its result."
        )  # fmt: skip
    # Of several overloads, [BackwardDerivativeOf(name)] is for those that have no other derivative.
    namesakes = [other for _, other in program.by_owner[definition.owner, definition.name]]
    if not attributes & DERIVED or all(other.attributes & DERIVED for other in namesakes):
        attributes |= program.given_to(definition)
    has_forward = attributes & {"ForwardDerivative", "ForwardDifferentiable", "PrimalSubstitute"}
    if forward and "BackwardDerivative" in attributes and not has_forward:
        return (
            f"'{definition.label}' has a custom backward derivative but no forward derivative. "
            "Give it a [ForwardDerivative], or mark it [ForwardDifferentiable] to have its body "
            "differentiated, or use reverse mode (dr.backward)."
        )
    return None


def _may_lose(losses: Losses, call: LostCall) -> bool:
    """To Slang, a method takes a derivative in `this` even if it reads only integers there."""
    callees = losses.callees_of(call.callee)
    return not callees or any(losses.takes_reals(*callee) for callee in callees)


def _lost_in_results(
    outline: Outline, caller: Definition, calls: list[LostCall]
) -> Iterator[tuple[int, str]]:
    lines = {outline.line(i): i for i in range(caller.body, caller.end)} if calls else {}
    for call in (call for call in calls if call.line in lines):
        subject = f"'{call.callee}'" if call.callee else "a method that an interface declares"
        yield lines[call.line], (
            f"{subject} is not differentiable, so the derivative of its result would be "
            "lost. If it is your own, mark it [Differentiable]; or call it with no_diff if that is "
            "meant."
        )  # fmt: skip
