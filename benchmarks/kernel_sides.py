"""The sides of a row whose work is one kernel with one output, named `output`.

Modes: "forward"; "backward", from a dense gradient of the output; "both" of those; and "sum",
which is forward, the loss `sum(output)` and backward through each side's AD graph. Stock Slang and
Warp clear the gradient that they are given, so each call gets a copy, made outside the timed part.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import drjit as dr
import numpy as np

from . import peers
from .row import OURS, Context, Row, Source, Trial

BLOCKS = {
    1: [(256, 1, 1), (128, 1, 1), (512, 1, 1), (1024, 1, 1)],
    2: [(16, 16, 1), (32, 8, 1), (32, 4, 1), (256, 1, 1), (32, 16, 1)],
}


@dataclass
class Problem:
    """`seed` is the gradient of the output. `threads` is (n,) or (width, height)."""

    tracked: dict[str, np.ndarray]
    seed: np.ndarray
    threads: tuple[int, ...]
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def launches(self) -> list[tuple[tuple[int, int, int], tuple[int, ...]]]:
        total = (*self.threads, 1, 1)[:3]
        return [
            (block, tuple(-(-n // b) for n, b in zip(total, block, strict=True)))
            for block in BLOCKS[len(self.threads)]
        ]


@dataclass(frozen=True)
class Workload:
    """`by_hand(Float, shape, **flat inputs)` is the same in Dr.Jit, and gives the flat output.

    `warp_kernel(wp)` takes the tracked inputs, the constants and the output, in that order.
    """

    source: Source
    kernel: str
    problem: Callable[[int], Problem]
    by_hand: Callable[..., Any]
    warp_kernel: Callable[[Any], Any]

    def row(self, name: str, title: str, mode: str, **fields: Any) -> Row:
        sides = {OURS: ours, "drjit": by_hand}
        on_gpu = "cuda" in fields.get("backends", ("cuda",))
        sides |= {"slangtorch": slangtorch} if on_gpu else {"warp": warp}
        defaults = {
            "inputs": self.problem,
            "builds": [self.source] if on_gpu else [],
            "traffic": partial(traffic, mode),
            "reference": partial(in_float64, self, mode),
        }
        sides = {side: partial(make, self, mode) for side, make in sides.items()}
        sides |= fields.pop("sides", {})
        return Row(name, title, sides=sides, **defaults | fields)


def traffic(mode: str, problem: Problem) -> int:
    tracked = sum(array.nbytes for array in problem.tracked.values())
    forward = tracked + sum(a.nbytes for a in problem.constants.values()) + problem.seed.nbytes
    return {"forward": forward, "backward": forward + tracked}.get(mode, 2 * forward + tracked)


def ours(workload: Workload, mode: str, context: Context, problem: Problem) -> Trial:
    shapes = {workload.kernel: {"output": problem.seed.shape}}
    like_input = next(iter(problem.tracked.values())).shape == problem.seed.shape
    module = peers.load_ours(context, workload.source, outputShapes=None if like_input else shapes)
    kernel = getattr(module, workload.kernel)
    inputs = {
        k: peers.to_drjit(context, v) for k, v in (problem.tracked | problem.constants).items()
    }
    seed = peers.to_drjit(context, problem.seed) if mode in ("backward", "both") else None

    def forward(sizes: Any) -> Any:
        return kernel(**inputs).launchRaw(*sizes)

    return _drjit_trial(mode, forward, inputs, problem, seed, problem.launches())


def by_hand(
    workload: Workload, mode: str, context: Context, problem: Problem, kind: str = "Float"
) -> Trial:
    Float = getattr(context.ad, kind)
    inputs = {k: Float(v.ravel()) for k, v in (problem.tracked | problem.constants).items()}
    seed = Float(problem.seed.ravel()) if mode in ("backward", "both") else None

    def forward(_: None) -> Any:
        output = workload.by_hand(Float, problem.seed.shape, **inputs)
        dr.eval(output)
        return output

    return _drjit_trial(mode, forward, inputs, problem, seed, [None])


def in_float64(workload: Workload, mode: str, context: Context, problem: Problem) -> dict[str, Any]:
    trial = by_hand(workload, mode, context, problem, "Float64")
    arrays = trial.step(trial.prepare(None) if trial.prepare else None)
    return {name: array.numpy() for name, array in arrays.items()}


def _drjit_trial(
    mode: str,
    forward: Callable[[Any], Any],
    inputs: dict[str, Any],
    problem: Problem,
    seed: Any,
    settings: list[Any],
) -> Trial:
    dr.eval(inputs, seed)
    if mode == "forward":
        return Trial(lambda setting: {"output": forward(setting)}, settings)
    leaves = {f"d_{name}": inputs[name] for name in problem.tracked}
    dr.enable_grad(leaves)

    def gradients() -> dict[str, Any]:
        found = {}
        for name, leaf in leaves.items():
            found[name] = dr.grad(leaf)
            dr.clear_grad(leaf)
        dr.eval(*found.values())
        return found

    def backward(output: Any) -> dict[str, Any]:
        dr.set_grad(output, seed)
        dr.enqueue(dr.ADMode.Backward, output)
        dr.traverse(dr.ADMode.Backward)
        return gradients()

    def both(setting: Any) -> dict[str, Any]:
        output = forward(setting)
        return {"output": output, **backward(output)}

    def summed(setting: Any) -> dict[str, Any]:
        loss = dr.sum(forward(setting), axis=None)
        dr.schedule(loss)
        dr.backward(loss)
        return {"loss": loss, **gradients()}

    if mode == "backward":
        return Trial(backward, settings, forward)
    return Trial(both if mode == "both" else summed, settings)


def slangtorch(workload: Workload, mode: str, context: Context, problem: Problem) -> Trial:
    import torch

    kernel = getattr(peers.load_slangtorch(context.work, workload.source), workload.kernel)
    tracked = {name: peers.to_torch(array) for name, array in problem.tracked.items()}
    constants = {name: peers.to_torch(array) for name, array in problem.constants.items()}
    # Given no gradient for a view, slangtorch allocates one like this at every call.
    unused = torch.empty(1, device="cuda")
    primal = {name: (value, unused) for name, value in tracked.items()} | constants
    shape, settings = problem.seed.shape, problem.launches()

    def forward(sizes: Any) -> Any:
        output = torch.empty(shape, device="cuda")
        kernel(**primal, output=(output, unused)).launchRaw(*sizes)
        return output

    def backward(sizes: Any, output: Any, seed: Any) -> dict[str, Any]:
        pairs = {name: (value, torch.zeros_like(value)) for name, value in tracked.items()}
        kernel.bwd(**pairs, **constants, output=(output, seed)).launchRaw(*sizes)
        return {f"d_{name}": gradient for name, (_, gradient) in pairs.items()}

    def both(sizes: Any, seed: Any) -> dict[str, Any]:
        output = forward(sizes)
        return {"output": output, **backward(sizes, output, seed)}

    class Launch(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, sizes: Any, *leaves: Any) -> Any:
            ctx.sizes, output = sizes, forward(sizes)
            ctx.save_for_backward(output)
            return output

        @staticmethod
        def backward(ctx: Any, seed: Any) -> tuple[Any, ...]:
            return None, *backward(ctx.sizes, *ctx.saved_tensors, seed.contiguous()).values()

    leaves = {f"d_{name}": value.detach().requires_grad_() for name, value in tracked.items()}

    def summed(sizes: Any) -> dict[str, Any]:
        loss = Launch.apply(sizes, *leaves.values()).sum()
        loss.backward()
        found = {"loss": loss}
        for name, leaf in leaves.items():
            found[name], leaf.grad = leaf.grad, None
        return found

    if mode == "forward":
        return Trial(lambda sizes: {"output": forward(sizes)}, settings)
    if mode == "sum":
        return Trial(summed, settings)
    # The copies come from the host, so that its peak memory holds one gradient, as ours does.
    seed = torch.from_numpy(problem.seed).pin_memory()
    if mode == "both":
        return Trial(lambda state: both(*state), settings, lambda sizes: (sizes, seed.cuda()))
    return Trial(
        lambda state: backward(*state), settings, lambda sizes: (sizes, forward(sizes), seed.cuda())
    )


def warp(workload: Workload, mode: str, context: Context, problem: Problem) -> Trial:
    """Only the mode "both". It reuses its arrays, and launches the adjoint with no tape."""
    wp = peers.warp()
    kernel = workload.warp_kernel(wp)
    # Gradients that belong to their arrays are several times faster than ones passed beside them.
    tracked = {f"d_{k}": wp.array(v, requires_grad=True) for k, v in problem.tracked.items()}
    inputs = [*tracked.values(), *map(wp.array, problem.constants.values())]
    output = wp.empty(problem.seed.shape, dtype=float, requires_grad=True)
    launch = partial(wp.launch, kernel, problem.threads[::-1], inputs, [output])
    spent = []  # so that freeing a gradient is not timed

    def both(seed: Any) -> dict[str, Any]:
        launch()
        for array in tracked.values():
            array.grad.zero_()
        output.grad = seed
        spent.append(seed)
        launch(adj_inputs=[None] * len(inputs), adj_outputs=[None], adjoint=True)
        return {"output": output, **{name: array.grad for name, array in tracked.items()}}

    def prepare(_: None) -> Any:
        spent.clear()
        return wp.array(problem.seed)

    return Trial(both, prepare=prepare)
