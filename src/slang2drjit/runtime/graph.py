"""Join a launch or a call to Dr.Jit's AD graph, so that it behaves as Dr.Jit's own operations do.

A custom operation differs from those in two ways. Dr.Jit frees it once it has counted all its
outputs as dropped, but counts a dropped one again after each traversal; `_Anchor` prevents that.
And a traversal treats it as a whole, also the inputs and outputs that it did not reach. So a
`_Link` finds out which those are, gives them no derivative, and joins them again if it is removed.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import drjit as dr

from .devices import core

_handover = threading.local()  # since `dr.custom` takes long to search its arguments for arrays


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


def _zeros_like(x: Any) -> Any:
    return dr.zeros(type(x), len(x))


class _Anchor(dr.CustomOp):
    """A zero that refers to the outputs, and passes no derivative on."""

    def eval(self, outputs: list[Any], like: int) -> Any:
        return _zeros_like(outputs[like])

    def forward(self) -> None:
        pass

    def backward(self) -> None:
        pass

    def name(self) -> str:
        return "slang2drjit anchor"


def _together(outputs: list[Any], link: "_Link | None") -> list[Any]:
    """Flat arrays with the same data and derivatives, each of which keeps all the others."""
    if len(outputs) < 2:
        return outputs
    # One for each type and width, or Dr.Jit would cast and sum gradients that go nowhere.
    kinds = {(type(y), len(y)): i for i, y in enumerate(outputs) if len(y)}
    anchors = {kind: dr.custom(_Anchor, outputs, i) for kind, i in kinds.items()}
    kept = outputs.copy()
    for place, y in enumerate(outputs):
        if (anchor := anchors.get((type(y), len(y)))) is not None:
            total = y + anchor + link.probe_for(place, y, anchor) if link else y + anchor
            kept[place] = dr.replace_grad(y, total)
    return kept


class _Operation(dr.CustomOp):
    link: "_Link | None" = None
    has_a_rest = False

    def eval(self, inputs: list[Any]) -> Any:
        self.derivatives, self.link, results = _handover.call
        _handover.call = None
        return results

    def forward(self) -> None:
        self.give_tangents(self.derivatives.forward(self.tangents()))
        self.has_a_rest = bool(self.link and self.link.after_a_pass())

    def backward(self) -> None:
        self.give_gradients(self.derivatives.backward(self.gradients()))
        self.has_a_rest = bool(self.link and self.link.after_a_pass())

    def tangents(self) -> list[Any]:
        return self.grad_in("inputs")

    def gradients(self) -> list[Any]:
        return self.grad_out()

    def give_tangents(self, tangents: list[Any]) -> None:
        self.set_grad_out(tangents)

    def give_gradients(self, gradients: list[Any]) -> None:
        self.set_grad_in("inputs", self.link.wanted(gradients) if self.link else gradients)

    def __del__(self) -> None:
        """A traversal that clears edges frees the operation as soon as it has run."""
        if self.link and self.has_a_rest:
            self.link.join_the_rest()

    def name(self) -> str:
        return self.derivatives.name


class _Successor(_Operation):
    """From the inputs to the outputs that are left, all of which are in the graph already.

    Its place in the order of traversal is settled when it is made, so that is done in advance.
    """

    link: "_Link"

    def __new__(cls, is_spare: bool = False) -> Any:
        return super().__new__(cls) if is_spare else _handover.call[0].spares.pop()

    def __init__(self, is_spare: bool = False) -> None:
        if is_spare:
            super().__init__()

    def eval(self, inputs: list[Any]) -> None:
        self.link, self.places, places = _handover.call
        _handover.call, self.derivatives = None, self.link.derivatives
        self.outputs = {place: self.link.outputs[place].variable() for place in places}
        self.dropped: dict[int, Any] = {}
        self.add_output(list(self.outputs.values()))

    def tangents(self) -> list[Any]:
        given = dict(zip(self.places, self.grad_in("inputs"), strict=True))
        return [given.get(k, x.zeros()) for k, x in enumerate(self.link.inputs)]

    def gradients(self) -> list[Any]:
        given = {place: dr.grad(y) for place, y in self._reached().items()}
        return [given.get(k, y.zeros()) for k, y in enumerate(self.link.outputs)]

    def give_tangents(self, tangents: list[Any]) -> None:
        for place, y in self._reached().items():
            dr.accum_grad(y, tangents[place])

    def give_gradients(self, gradients: list[Any]) -> None:
        gradients = self.link.wanted(gradients)
        self.set_grad_in("inputs", [gradients[place] for place in self.places])

    def _reached(self) -> dict[int, Any]:
        """Those outputs that the caller still has."""
        if places := self.link.reached_outputs():
            return {place: self.outputs[place] for place in places}
        for place, y in self.outputs.items():
            if core.ad_references(y) == 3:  # two of this operation's, and the traversal's
                self.dropped[place] = type(y)(y)  # with one more, it is not counted again
        return {place: y for place, y in self.outputs.items() if place not in self.dropped}


class _Link:
    """Finds out which inputs and outputs a traversal has reached.

    `dr.forward` and `dr.backward_to` start from inputs, and so reach all outputs; `dr.backward` and
    `dr.forward_to` start from outputs. A traversal refers to the end of each edge that it is going
    to take. So a probe, which only this holds, hangs on each input, and leads to each output.
    """

    def __init__(self, derivatives: Derivatives, inputs: list[Any], outputs: int) -> None:
        self.derivatives, self.inputs = derivatives, [*map(_Handle.of, inputs)]
        self.outputs: list[_Handle] = []
        self._after = {place: -x for place, x in enumerate(inputs)}  # each keeps its input alive
        # These come after the probes, so that a tangent reaches those before a pass clears them.
        self.spares = [_Successor(True) for _ in range(len(inputs) + outputs - 2)]
        self._before: dict[int, Any] = {}  # by output, if there are several
        self._sources: dict[int, tuple[_Handle, _Handle]] = {}  # of each output, at first
        self._dead_ends: list[Any] = []  # where a gradient would stay, to be taken for a tangent

    def probe_for(self, place: int, output: Any, anchor: Any) -> Any:
        self._sources[place] = _Handle.of(output), _Handle.of(anchor)
        self._dead_ends.append(root := _zeros_like(output))
        dr.enable_grad(root)
        self._before[place] = -root
        return self._before[place]

    def reached_inputs(self) -> set[int]:
        return {place for place, x in self._after.items() if core.ad_references(x) > 1}

    def reached_outputs(self) -> set[int]:
        """A probe's second reference is its edge to the output, for as long as that lives."""
        return {place for place, y in self._before.items() if core.ad_references(y) > 2}

    def wanted(self, gradients: list[Any]) -> list[Any]:
        if not (reached := self.reached_inputs()) or self.reached_outputs():
            return gradients
        return [x if place in reached else _zeros_like(x) for place, x in enumerate(gradients)]

    def _rest(self) -> tuple[list[int], list[int]] | None:
        """The inputs and outputs that a traversal leaves joined, if it reaches just a part."""
        inputs, outputs = self.reached_inputs(), self.reached_outputs()
        places = [place for place in self._after if place not in inputs]
        left = [place for place, y in self._before.items() if core.ad_references(y) == 2]
        if (inputs or outputs) and places and (left or len(self.outputs) == 1):
            return places, left or [0]
        return None

    def after_a_pass(self) -> bool:
        """Whether anything is left to join, should the operation be removed now."""
        dr.clear_grad([*self._after.values(), *self._dead_ends])
        if rest := self._rest():
            # Dr.Jit points into its table of edges while it frees an operation, so that table must
            # not grow then. These edges are freed at once, which leaves room.
            x = self.inputs[rest[0][0]].variable()
            [-x for _ in range(len(rest[0]) + len(rest[1]) + 1)]
        return rest is not None

    def join_the_rest(self) -> None:
        if rest := self._rest():
            self._after = {place: self._after[place] for place in rest[0]}
            self._dead_ends += [x.variable() for k in rest[1] for x in self._sources.pop(k, ())]
            _handover.call = self, *rest
            with dr.resume_grad():
                dr.custom(_Successor, [self.inputs[place].variable() for place in rest[0]])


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
    outputs = _together(dr.custom(_Operation, edges or inputs), link)
    if link:
        link.outputs = [*map(_Handle.of, outputs)]
    return outputs
