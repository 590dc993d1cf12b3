"""Join a call to Dr.Jit's AD graph."""

from collections.abc import Callable
from typing import Any

import drjit as dr

from .runtime import Trace
from .views import View

Run = Callable[[str, list[Any]], list[Any]]  # a mode and its seeds to its outputs


class _Call:
    """Not a PyTree, so that `dr.custom` leaves it alone."""

    def __init__(self, title: str, run: Run, inputs: list[Any], outputs: list[Any]) -> None:
        self.title, self.run, self.inputs, self.outputs = title, run, inputs, outputs
        self.tracked: list[int] = []  # which inputs
        self.varying: list[int] = []  # which outputs
        self.views: list[View] = []


def _zeros_like(values: list[Any]) -> list[Any]:
    return [None if isinstance(x, View) else type(x)(0) for x in values]


class _Operation(dr.CustomOp):
    def eval(self, call: _Call, tracked: list[Any], anchors: list[Any]) -> list[Any]:
        self.call = call
        results = [call.outputs[i] for i in call.varying]
        call.outputs = _zeros_like(call.outputs)  # keep no array alive that is not needed
        return results

    def name(self) -> str:
        return self.call.title

    def forward(self) -> None:
        call, seeds = self.call, _zeros_like(self.call.inputs)
        for i, tangent in zip(call.tracked, self.grad_in("tracked"), strict=True):
            seeds[i] = tangent
        for view in call.views:
            view.derivative = dr.grad(view.tracked)
        try:
            tangents = call.run("forward", seeds)
        finally:
            for view in call.views:
                view.derivative = None
        self.set_grad_out(
            [call.outputs[i] if tangents[i] is None else tangents[i] for i in call.varying]
        )

    def backward(self) -> None:
        call, seeds = self.call, self.call.outputs.copy()
        for i, gradient in zip(call.varying, self.grad_out(), strict=True):
            seeds[i] = gradient
        # Add to each gradient in place: within symbolic code, a separate sum could not be read.
        sums: dict[int, Any] = {}
        for view in call.views:
            if view.tracked.index_ad not in sums:
                sums[view.tracked.index_ad] = dr.grad(view.tracked)
                dr.clear_grad(view.tracked)
            view.derivative = sums[view.tracked.index_ad]
        try:
            gradients = call.run("backward", seeds)
        finally:
            for view in call.views:
                if view.tracked.index_ad in sums:
                    dr.set_grad(view.tracked, sums.pop(view.tracked.index_ad))
                view.derivative = None
        zeros = _zeros_like(call.inputs)
        self.set_grad_in(
            "tracked", [zeros[i] if gradients[i] is None else gradients[i] for i in call.tracked]
        )


def attach(
    title: str,
    run: Run,
    trace: Trace,
    inputs: list[Any],
    tracked: dict[int, Any],
    outputs: list[Any],
    varying: list[int],
) -> None:
    """Make `outputs[varying]` depend on the `tracked` arrays, which were detached as `inputs`."""
    call = _Call(title, run, inputs, outputs)
    call.varying = varying
    call.views = [x for x in tracked.values() if isinstance(x, View)]
    call.tracked = [i for i, x in tracked.items() if not isinstance(x, View)]
    # A shared value has to enter through an operation of Dr.Jit's own, which knows how to sum its
    # gradient over the lanes. Without that, it is wrong within symbolic code.
    arrays = [
        trace.widened(tracked[i]) if len(tracked[i]) == 1 else tracked[i] for i in call.tracked
    ]
    # In the same way, a read that is never used gives the graph its edge from each view.
    first = dr.select(trace.lanes, trace.types[2](0), 1) if call.views else None
    anchors = [dr.gather(type(view.tracked), view.tracked, first) for view in call.views]
    for i, output in zip(varying, dr.custom(_Operation, call, arrays, anchors), strict=True):
        outputs[i] = output
