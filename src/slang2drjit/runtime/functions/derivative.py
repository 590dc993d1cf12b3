"""Join a call to Dr.Jit's AD graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import drjit as dr

from ..anchors import together
from .runtime import Trace
from .views import View

Run = Callable[[str, list[Any]], list[Any]]  # from a mode and its seeds to its outputs


@dataclass
class _Shape:
    """What the operation has to remember of the call."""

    title: str
    run: Run
    inputs: list[Any]  # a zero for each; None for a view
    outputs: list[Any]  # likewise
    tracked: list[int]  # which inputs are arrays with a gradient
    varying: list[int]  # which outputs
    views: list[View]
    is_symbolic: bool
    has_shared_inputs: bool  # a tracked value of width 1, which all lanes use


class _Operation(dr.CustomOp):
    """Within symbolic code, an edge cannot carry the derivative of a whole view.

    There, the edge is that of a read which is never used, and only puts the operation in its place
    in the graph. The view's own derivative is read, or added to, directly.
    """

    def eval(self, make: Callable[[], Any], arrays: list[Any], views: list[Any]) -> list[Any]:
        self.call: _Shape
        self.call, results = make()
        return results

    def name(self) -> str:
        return self.call.title

    def _run(self, mode: str, seeds: list[Any], derivatives: list[Any]) -> list[Any]:
        for view, derivative in zip(self.call.views, derivatives, strict=True):
            view.derivative = derivative
        try:
            found = self.call.run(mode, seeds)
        finally:
            for view in self.call.views:
                view.derivative = None
        zeros = self.call.outputs if mode == "forward" else self.call.inputs
        return [zero if x is None else x for x, zero in zip(found, zeros, strict=True)]

    def forward(self) -> None:
        call = self.call
        seeds = _placed(call.inputs, call.tracked, self.grad_in("arrays"))
        views = (
            [dr.grad(v.tracked) for v in call.views] if call.is_symbolic else self.grad_in("views")
        )
        tangents = self._run("forward", seeds, views)
        self.set_grad_out([tangents[i] for i in call.varying])

    def backward(self) -> None:
        call = self.call
        seeds = _placed(call.outputs, call.varying, self.grad_out())
        if call.is_symbolic:
            owners = {view.tracked.index_ad: view.tracked for view in call.views}
            sums = {key: dr.grad(owner) for key, owner in owners.items()}
            dr.clear_grad(list(owners.values()))  # or adding to it would make a copy
            try:
                found = self._run("backward", seeds, [sums[v.tracked.index_ad] for v in call.views])
            finally:
                dr.set_grad(list(owners.values()), list(sums.values()))
        else:
            views = [view.zeros() for view in call.views]
            found = self._run("backward", seeds, views)
            self.set_grad_in("views", views)
            if call.has_shared_inputs:
                # Dr.Jit sums each shared gradient at once, which would run the pass again for each.
                dr.schedule([found[i] for i in call.tracked])
        self.set_grad_in("arrays", [found[i] for i in call.tracked])


def _placed(zeros: list[Any], places: list[int], values: list[Any]) -> list[Any]:
    result = zeros.copy()
    for place, value in zip(places, values, strict=True):
        result[place] = value
    return result


def attach(
    title: str,
    run: Run,
    trace: Trace,
    inputs: list[Any],
    tracked: dict[int, Any],
    outputs: list[Any],
    varying: list[int],
) -> list[Any]:
    """`outputs`, of which the `varying` ones now depend on what was `tracked` among `inputs`."""
    views = [x for x in tracked.values() if type(x) is View]
    places = [i for i, x in tracked.items() if type(x) is not View]
    zero = {kind: kind(0) for kind in {*map(type, inputs), *map(type, outputs)} - {View}}
    zeros = ([zero.get(type(x)) for x in values] for values in (inputs, outputs))
    shares = trace.width > 1 and any(len(tracked[i]) == 1 for i in places)
    call = _Shape(
        title, run, next(zeros), next(zeros), places, varying, views, trace.is_symbolic, shares
    )
    # Within symbolic code, a value has to enter through an operation of Dr.Jit's own. Only that
    # masks the gradient of one from outside, and sums that of a shared one over the lanes.
    arrays = [tracked[i] * 1 if trace.is_symbolic else tracked[i] for i in places]
    arrays = [trace.widened(x) if len(x) == 1 else x for x in arrays]
    edges = [view.tracked for view in views]
    if views and trace.is_symbolic:
        first = trace.widened(trace.types[2](0))
        edges = [dr.gather(type(whole), whole, first) for whole in edges]
    results = [outputs[i] for i in varying]
    # Through a function, since `dr.custom` would look inside anything else, and keep it alive.
    results = together(dr.custom(_Operation, [(call, results)].pop, arrays, edges))
    if trace.is_symbolic and trace.width == 1 and arrays:
        results = _tied(results, arrays, trace)
    return _placed(outputs, varying, results)


def _tied(results: list[Any], arrays: list[Any], trace: Trace) -> list[Any]:
    """`results`, each with a path to `arrays` that carries nothing.

    In symbolic code, a value of width 1 gets a gradient in each lane once something wider uses it.
    Dr.Jit passes that width back along its own operations, but not through a custom one.
    """
    never = dr.opaque(trace.types[0], False)
    total = sum(map(type(arrays[0]), arrays))
    return [dr.replace_grad(y, dr.select(never, type(y)(total), y)) for y in results]
