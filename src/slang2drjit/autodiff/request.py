"""What to differentiate a function for, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.nodes import Function, Mode, Value


@dataclass(frozen=True)
class Request:
    mode: Mode
    wrt: Sequence[Value]  # among the function's inputs
    # The inputs that are a DiffTensorView's values and its gradient. A structured buffer is both.
    views: Mapping[Value, Value]
    # The result will be differentiated in turn. The gradients of views belong to that outer
    # derivative, so this one takes views as constants.
    nested: bool = False
    # The function is a whole kernel: every thread runs it once, and no two of its views overlap.
    kernel: bool = False
    own_rule: bool = False  # it only calls one function, which has custom derivatives
    # Tapes cost more than time does, so a short [MaxIters] gets no checkpoints. See replay.py.
    frugal: bool = False
    in_source: bool = False  # it is a `fwd_diff` or `bwd_diff` that the user wrote


class Refusal(NamedTuple):
    """The derivative is wrong if any of these inputs has one."""

    sources: Sequence[Value]
    message: str


class Derivative(NamedTuple):
    """Forward: (inputs, tangents of `wrt`) to (outputs, tangents of the float outputs).

    Backward: (inputs, gradients of the float outputs) to the gradients of `wrt`.
    """

    function: Function
    refusals: list[Refusal]
