"""Find the code whose derivative would be silently wrong, and cannot be mended.

Only Slang knows which functions a derivative reaches. So each suspect gets a tripwire, in a copy
of the source that is compiled just to see whether one goes off.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from ...errors import GradientError
from ..tokens import Edit, apply_edits
from . import members
from .outline import Definition, Outline, declared_name
from .probes import LostCall
from .program import ASSIGNMENT, DERIVED, Program
from .rewrite import waived

_TRIPWIRE = " s2d_tripwire<0>(); "
_TRIPPED = re.compile(r"see call to 's2d_tripped'\n *--> (.*):(\d+):\d+")
_TRIPPED_BACKWARD = re.compile(r"'s_bwdProp_s2d_tripwire'\n(?:.*\n)*?.*'s_bwdProp_([^']+)'")
_NOT_A_CALL = re.compile(r"\W+(?<!>)|if|for|while|switch|return|u?int\d?|bool\d?")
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
    found = []
    for path, outline in program.outlines.items():
        unnamed = {member for member in members.unmarked(program, outline) if not member.name}
        for definition in outline.definitions:
            body, end = outline.tokens[definition.body], outline.tokens[definition.end]
            start = outline.tokens[definition.start].start
            reason = _lacks_derivative(program, definition, forward)
            if definition in unnamed:
                reason = (
                    f"this '{definition.label}' of '{definition.owner}' is not differentiable, so "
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
                    _lost_in_calls(program, outline, definition),
                    _lost_in_results(outline, definition, [c for c in calls if c.path == path]),
                ),
                None,
            ):
                (index, reason), edits = lost, [(body.end, body.end, _TRIPWIRE)]
            else:
                continue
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
            raise GradientError("\nOr: ".join(named)) from None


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
    namesakes = [d for _, d in program.by_name[definition.name] if d.owner == definition.owner]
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


def _lost_in_results(
    outline: Outline, caller: Definition, calls: list[LostCall]
) -> Iterator[tuple[int, str]]:
    lines = {outline.line(i): i for i in range(caller.body, caller.end)} if calls else {}
    for call in (call for call in calls if call.line in lines):
        yield lines[call.line], (
            f"'{call.callee}' is not differentiable, so the derivative of its result would be "
            "lost. If it is your own, mark it [Differentiable]; or call it with no_diff if that is "
            "meant."
        )  # fmt: skip


def _lost_in_calls(
    program: Program, outline: Outline, caller: Definition
) -> Iterator[tuple[int, str]]:
    """Slang checks that no derivative is lost in a result, but not in any other way out."""
    if not caller.attributes & DERIVED or "TreatAsDifferentiable" in caller.attributes:
        return
    meant = waived(outline, caller.body, caller.end)
    for index, callees in program.unmarked_calls(outline, caller):
        losses = [_loss(program, *callee) for callee in callees]
        if index not in meant and all(losses):
            yield index, (
                f"'{outline.words[index]}' is not differentiable, so the derivative would be lost "
                f"where it {losses[0]}. Mark it [Differentiable], or call it with no_diff if that "
                "is meant."
            )  # fmt: skip
    for index in range(caller.body, caller.end):
        accessors = program.accessors.get(outline.words[index], [])
        if accessors and index not in meant and _loses_in_property(program, outline, index):
            yield index, (
                f"the derivative would be lost in the property '{outline.words[index]}', as Slang "
                "cannot differentiate one. Make it a [Differentiable] method."
            )  # fmt: skip


def _loses_in_property(program: Program, user: Outline, index: int) -> bool:
    """Slang inlines a setter, which keeps the derivative of its arithmetic, but not of a call."""
    after = user.after_place(index)
    is_set = ASSIGNMENT.fullmatch(user.words[after])
    for outline, accessor in program.accessors[user.words[index]]:
        if user.words[index - 1] != "." and not any(
            d.body < index < d.end and d.owner == accessor.owner for d in user.definitions
        ):
            continue
        if bool(is_set) != (accessor.label == "set"):
            continue
        body = outline.words[accessor.body : accessor.end]
        calls = any(
            word == "(" and not _NOT_A_CALL.fullmatch(before) and not program.is_real(before)
            for before, word in pairwise(body)
        )
        if program.view_used(outline, accessor) or (
            is_set and calls and program.is_real(accessor.owner)
        ):
            return True
    return False


def _loss(program: Program, outline: Outline, callee: Definition) -> str | None:
    if view := program.view_used(outline, callee):
        return f"uses '{view}'"
    parameters = [p for p in outline.parameters(callee) if "no_diff" not in p]
    if "static" not in outline.words[callee.start : callee.name_index]:
        parameters.append(["inout" * ("mutating" in callee.attributes), callee.owner, "this"])
    real = [p for p in parameters if any(map(program.is_real, p))]
    read = [p for p in real if "out" not in p]
    for name in (declared_name(p) for p in real if read and {"out", "inout"} & set(p)):
        return f"writes '{name}'"
    body = outline.one_line(callee.body, callee.end)
    for name in sorted(program.shared) if read else ():
        if re.search(rf"(?<![\w.]){re.escape(name)} ?(?:\[[^;=]*\] ?)*[-+*/]?=(?!=)", body):
            return f"writes '{name}'"
    return None
