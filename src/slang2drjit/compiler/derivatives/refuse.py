"""Find the code whose derivative would be silently wrong, and cannot be mended.

Only Slang knows which functions a derivative reaches. So each suspect gets a tripwire, in a copy
of the source that is compiled just to see whether one goes off.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import GradientError
from ..tokens import Edit, apply_edits
from .outline import Definition, Outline, declared_name
from .program import DERIVED, Program
from .rewrite import no_diff_end

_TRIPWIRE = " s2d_tripwire<0>(); "
_TRIPPED = re.compile(r"see call to 's2d_tripped'\n *--> (.*):(\d+):\d+")
_TRIPPED_BACKWARD = re.compile(r"'s_bwdProp_s2d_tripwire'\n(?:.*\n)*?.*'s_bwdProp_([^']+)'")
_REAL = re.compile(r"(?:float|half|double)(?:\d(?:x\d)?)?|float(?:16|32|64)_t\d?")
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


def suspects(program: Program, forward: bool) -> list[Suspect]:
    found = []
    for path, outline in program.outlines.items():
        for definition in outline.definitions:
            body, end = outline.tokens[definition.body], outline.tokens[definition.end]
            start = outline.tokens[definition.start].start
            if reason := _lacks_derivative(program, definition, forward):
                index = definition.name_index
                # Its own body need not be differentiable, and the loop spares us a return value.
                edits = [(body.end, end.start, f"{_TRIPWIRE}[MaxIters(1)] for (;;) {{}}")]
                edits += _make_differentiable(outline, definition, start)
            elif lost := next(_lost_in_calls(program, outline, definition), None):
                (index, reason), edits = lost, [(body.end, body.end, _TRIPWIRE)]
            else:
                continue
            message = f"{path}:{outline.line(index)}: {reason} {_SEE}"
            line = outline.line(definition.body)
            found.append(Suspect(path, line, definition.name, message, edits))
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
        if named := [s.message for s in found if s.name == name.rpartition(".")[2]]:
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
        yield start, start, "[ForwardDifferentiable] "


def _lacks_derivative(program: Program, definition: Definition, forward: bool) -> str | None:
    attributes = set(definition.attributes)
    if "TreatAsDifferentiable" in attributes:
        return None if definition.name else (
            f"Slang loses the value of a [TreatAsDifferentiable] '{definition.label}' in a "
            "derivative. Mark it [Differentiable], and detach() its result."
        )  # fmt: skip
    # Of several overloads, [BackwardDerivativeOf(name)] is for those that have no other derivative.
    namesakes = [other for _, other in program.by_name[definition.name]]
    if not attributes & DERIVED or all(other.attributes & DERIVED for other in namesakes):
        attributes |= program.given.get(definition.name, set())
    has_forward = attributes & {"ForwardDerivative", "ForwardDifferentiable", "PrimalSubstitute"}
    if forward and "BackwardDerivative" in attributes and not has_forward:
        return (
            f"'{definition.label}' has a custom backward derivative but no forward derivative. "
            "Give it a [ForwardDerivative], or mark it [ForwardDifferentiable] to have its body "
            "differentiated, or use reverse mode (dr.backward)."
        )
    return None


def _lost_in_calls(
    program: Program, outline: Outline, caller: Definition
) -> Iterator[tuple[int, str]]:
    """Slang checks that no derivative is lost in a result, but not in any other way out."""
    if not caller.attributes & DERIVED or "TreatAsDifferentiable" in caller.attributes:
        return
    waived: set[int] = set()
    for index in range(caller.body, caller.end):
        if outline.words[index] in ("no_diff", "detach"):
            waived.update(range(index, no_diff_end(outline, index) or index))
    for index, callees in program.unmarked_calls(outline, caller):
        losses = [_loss(program, *callee) for callee in callees]
        if index not in waived and all(losses):
            yield index, (
                f"'{outline.words[index]}' is not differentiable, so the derivative would be lost "
                f"where it {losses[0]}. Mark it [Differentiable], or call it with no_diff if that "
                "is meant."
            )  # fmt: skip


def _loss(program: Program, outline: Outline, callee: Definition) -> str | None:
    parameters = [p for p in outline.parameters(callee) if "no_diff" not in p]
    body = outline.one_line(callee.body, callee.end)
    for name in (declared_name(p) for p in parameters if "DiffTensorView" in p):
        if re.search(rf"(?<![\w.]){re.escape(name)} ?(?:\[|\. ?(?:load|store))", body):
            return f"uses '{name}'"
    real = [p for p in parameters if any(_REAL.fullmatch(w) or w in program.types for w in p)]
    read = [p for p in real if "out" not in p]
    for name in (declared_name(p) for p in real if read and {"out", "inout"} & set(p)):
        return f"writes '{name}'"
    for name in sorted(program.shared) if read else ():
        if re.search(rf"(?<![\w.]){re.escape(name)} ?(?:\[[^;=]*\] ?)*[-+*/]?=(?!=)", body):
            return f"writes '{name}'"
    return None
