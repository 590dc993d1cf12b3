"""Join a call to Dr.Jit's AD graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import drjit as dr

from ..graph import join
from .runtime import Trace
from .views import View

Run = Callable[[str, list[Any]], list[Any]]  # from a mode and its seeds to its outputs


@dataclass
class _Call:
    """Its inputs in the graph are the tracked arrays, and then the tracked views.

    Within symbolic code, an edge cannot carry the derivative of a whole view. There, the edge is
    that of a read which is never used, and only puts the operation in its place in the graph. The
    view's own derivative is read, or added to, directly.
    """

    name: str
    run: Run
    inputs: list[Any]  # a zero for each; None for a view
    outputs: list[Any]  # likewise
    tracked: list[int]  # which inputs are arrays with a gradient
    varying: list[int]  # which outputs
    views: list[View]
    is_symbolic: bool
    has_shared_inputs: bool  # a tracked value of width 1, which all lanes use

    def _run(self, mode: str, seeds: list[Any], derivatives: list[Any]) -> list[Any]:
        for view, derivative in zip(self.views, derivatives, strict=True):
            view.derivative = derivative
        try:
            found = self.run(mode, seeds)
        finally:
            for view in self.views:
                view.derivative = None
        zeros = self.outputs if mode == "forward" else self.inputs
        places = self.varying if mode == "forward" else self.tracked
        return [zeros[i] if found[i] is None else found[i] for i in places]

    def forward(self, tangents: list[Any]) -> list[Any]:
        arrays, views = tangents[: len(self.tracked)], tangents[len(self.tracked) :]
        views = [dr.grad(v.tracked) for v in self.views] if self.is_symbolic else views
        return self._run("forward", _placed(self.inputs, self.tracked, arrays), views)

    def backward(self, gradients: list[Any]) -> list[Any]:
        seeds = _placed(self.outputs, self.varying, gradients)
        if not self.is_symbolic:
            views = [view.zeros() for view in self.views]
            found = self._run("backward", seeds, views)
            if self.has_shared_inputs:
                # Dr.Jit sums each shared gradient at once, which would run the pass again for each.
                dr.schedule(found)
            return [*found, *views]
        owners = {view.tracked.index_ad: view.tracked for view in self.views}
        sums = {key: dr.grad(owner) for key, owner in owners.items()}
        dr.clear_grad(list(owners.values()))  # or adding to it would make a copy
        try:
            found = self._run("backward", seeds, [sums[v.tracked.index_ad] for v in self.views])
        finally:
            dr.set_grad(list(owners.values()), list(sums.values()))
        return [*found, *(type(view.data)(0) for view in self.views)]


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
    call = _Call(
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
    sources = [*(tracked[i] for i in places), *(view.tracked for view in views)]
    results = join(call, None if trace.is_symbolic else sources, results, [*arrays, *edges])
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
