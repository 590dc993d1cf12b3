"""Join a launch or a call to Dr.Jit's AD graph, so that it behaves as Dr.Jit's own operations do.

A custom operation differs from those in two ways. Dr.Jit frees it once it has counted all its
outputs as dropped, but counts a dropped one again after each traversal; `_Anchor` prevents that.
And the first traversal removes it whole, also for the outputs and inputs that it did not start
from. So the operation then makes successors for those.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import drjit as dr

from .devices import core

_LITERAL = dr.VarState.Literal
_handover = threading.local()  # since `dr.custom` takes long to search its arguments for arrays
_serials = itertools.count(1)


class Derivatives(Protocol):
    """These refer to no tracked output."""

    @property
    def name(self) -> str: ...

    def forward(self, tangents: list[Any]) -> list[Any]: ...

    def backward(self, gradients: list[Any]) -> list[Any]: ...


class _Handle(NamedTuple):
    """A variable of the graph, which this does not keep alive."""

    kind: Any
    width: int
    number: int

    @staticmethod
    def of(x: Any) -> "_Handle":
        return _Handle(type(x), len(x), x.index_ad)

    def zeros(self) -> Any:
        return dr.zeros(self.kind, self.width)

    def variable(self) -> Any:
        zeros = self.zeros()
        return dr.detail.update_indices(zeros, [self.number << 32 | zeros.index])


@functools.cache
def _opaque_zero(kind: Any) -> Any:
    return dr.opaque(kind, 0)


def _fresh_mask(x: Any) -> Any:
    """False, but a variable of its own that Dr.Jit can neither fold nor share."""
    return _opaque_zero(dr.uint64_array_t(x)) == next(_serials)


def _tripwire(x: Any) -> tuple[Any, Any]:
    """A zero that depends on `x`, and a mask that nothing but the edge between them refers to."""
    mask, zeros = _fresh_mask(x), dr.zeros(type(x), len(x))
    return dr.select(mask, dr.replace_grad(zeros, x), zeros), mask


def _is_intact(mask: Any) -> bool:
    return core.references(mask.index) > 1


def _is_nothing(gradient: Any) -> bool:
    return gradient.state is _LITERAL and gradient[0] == 0


class _Anchor(dr.CustomOp):
    """A zero that refers to the outputs, and passes no derivative on."""

    def eval(self, outputs: list[Any], like: int) -> Any:
        self.link = _handover.link
        return dr.zeros(type(outputs[like]), len(outputs[like]))

    def forward(self) -> None:
        pass

    def backward(self) -> None:
        if self.link:
            self.link.last_anchor = weakref.ref(self)

    def name(self) -> str:
        return "slang2drjit anchor"


def together(outputs: list[Any], link: "_Link | None" = None) -> list[Any]:
    """Flat arrays with the same data and derivatives, each of which keeps all the others."""
    if len(outputs) < 2:
        return outputs
    # One for each type and width, or Dr.Jit would cast and sum gradients that go nowhere.
    kinds = {(type(y), len(y)): i for i, y in enumerate(outputs) if len(y)}
    _handover.link = link
    anchors = {kind: dr.custom(_Anchor, outputs, i) for kind, i in kinds.items()}
    _handover.link, kept = None, outputs.copy()
    for place, y in enumerate(outputs):
        if (anchor := anchors.get((type(y), len(y)))) is not None:
            if link:
                link.masks[place] = mask = _fresh_mask(y)
                anchor = dr.select(mask, anchor, 0)
            kept[place] = dr.replace_grad(y, y + anchor)
    return kept


class _Operation(dr.CustomOp):
    def eval(self, inputs: list[Any]) -> list[Any]:
        self.derivatives, self.link, results = _handover.call
        _handover.call = None
        return results

    def forward(self) -> None:
        self.set_grad_out(self.derivatives.forward(self.grad_in("inputs")))
        if self.link:
            self.link.after_forward()

    def backward(self) -> None:
        gradients = self.grad_out()
        unseeded = self.link and [
            k for k, gradient in enumerate(gradients) if _is_nothing(gradient)
        ]
        self.set_grad_in("inputs", self.derivatives.backward(gradients))
        if self.link:
            self.link.after_backward(unseeded)

    def name(self) -> str:
        return self.derivatives.name


class _Successor(dr.CustomOp):
    """From some of the inputs to some of the outputs, all of which are in the graph already.

    Its place in the order of traversal is settled when it is made, so that is done in advance.
    """

    def __new__(cls, is_spare: bool = False) -> Any:
        return super().__new__(cls) if is_spare else _handover.link.spares.pop()

    def __init__(self, is_spare: bool = False) -> None:
        if is_spare:
            super().__init__()

    def eval(self, inputs: list[Any]) -> None:
        self.link, (self.places, outputs) = _handover.link, _handover.call
        self.outputs = {place: handle.variable() for place, handle in outputs.items()}
        self.add_output(list(self.outputs.values()))

    def forward(self) -> None:
        given = dict(zip(self.places, self.grad_in("inputs"), strict=True))
        tangents = [
            given.get(k, x.zeros()) for k, x in enumerate(map(_Handle.of, self.link.inputs))
        ]
        tangents = self.link.derivatives.forward(tangents)
        for place, output in self.outputs.items():
            dr.accum_grad(output, tangents[place])
        self.link.after_forward({place: _Handle.of(y) for place, y in self.outputs.items()})

    def backward(self) -> None:
        given = {place: dr.grad(y) for place, y in self.outputs.items()}
        gradients = [given.get(k, y.zeros()) for k, y in enumerate(self.link.inner)]
        gradients = self.link.derivatives.backward(gradients)
        self.set_grad_in("inputs", [gradients[place] for place in self.places])

    def name(self) -> str:
        return self.link.derivatives.name


class _Link:
    """Finds out whether a traversal is removing the operation, and which part is still due."""

    def __init__(self, derivatives: Derivatives, inputs: list[Any], outputs: int) -> None:
        self.derivatives, self.inputs = derivatives, [type(x)(x) for x in inputs]
        self.spares = [_Successor(True) for _ in range(max(len(inputs), outputs) - 1)]
        self.wires = dict(enumerate(map(_tripwire, inputs))) if len(inputs) > 1 else {}
        self.masks: dict[int, Any] = {}  # by output; intact while the caller's array depends on it
        self.last_anchor: Any = None
        self.inner: list[_Handle] = []  # the operation's outputs
        self.outer: list[_Handle] = []  # the caller's

    def _succeed(self, places: Sequence[int], outputs: dict[int, _Handle]) -> None:
        if places and outputs:
            _handover.link, _handover.call = self, (places, outputs)
            dr.custom(_Successor, [self.inputs[place] for place in places])
            _handover.link = _handover.call = None

    def after_forward(self, outputs: dict[int, _Handle] | None = None) -> None:
        dr.clear_grad([zero for zero, _ in self.wires.values()])
        left = {place: wire for place, wire in self.wires.items() if _is_intact(wire[1])}
        if len(left) < len(self.wires):
            if outputs is None:
                alive = [place for place, mask in self.masks.items() if _is_intact(mask)]
                outputs = {place: self.outer[place] for place in (alive if self.masks else [0])}
            self.wires = left
            self._succeed(list(left), outputs)

    def after_backward(self, unseeded: list[int]) -> None:
        if self.last_anchor and self.last_anchor() is None:
            self.wires = {}
            for place in unseeded:
                if place in self.masks and _is_intact(self.masks[place]) and self.spares:
                    self._succeed(range(len(self.inputs)), {place: self.inner[place]})


def join(
    derivatives: Derivatives,
    inputs: list[Any] | None,
    results: list[Any],
    edges: Sequence[Any] = (),
) -> list[Any]:
    """Twins of the flat arrays `results` that depend on `inputs`, by way of `edges` if given.

    In symbolic code there are only `edges`, and no successors.
    """
    has_parts = inputs and len(inputs) + len(results) > 2
    link = _Link(derivatives, inputs, len(results)) if inputs and has_parts else None
    _handover.call = derivatives, link, results
    inner = dr.custom(_Operation, edges or inputs)
    outer = together(inner, link)
    if link:
        link.inner, link.outer = [*map(_Handle.of, inner)], [*map(_Handle.of, outer)]
    return outer
