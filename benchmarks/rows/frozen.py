"""A step of many small kernels under `dr.freeze`, where the cost is in starting them."""

from collections.abc import Callable
from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..row import OURS, SLANG, Context, Row, Source, Trial

SIZE, KERNELS = 2**14, 10


def inputs(size: int) -> np.ndarray:
    return np.random.default_rng(0).random(size, np.float32)


def diffuse(x: Any) -> Any:
    i = dr.arange(dr.uint32_array_t(x), len(x))
    left = dr.gather(type(x), x, dr.maximum(i, 1) - 1)
    right = dr.gather(type(x), x, dr.minimum(i + 1, len(x) - 1))
    return x + 0.25 * x * (left + right - 2 * x)


def loss_and_gradient(kernel: Callable[[Any], Any], start: Any) -> dict[str, Any]:
    x = leaf = type(start)(start)
    dr.enable_grad(leaf)
    for _ in range(KERNELS):
        x = kernel(x)
    loss = dr.sum(x * x)
    dr.backward(loss)
    return {"loss": dr.detach(loss), "gradient": dr.grad(leaf)}


def trial(step: Callable[[Any], dict[str, Any]], context: Context, data: np.ndarray) -> Trial:
    start = dr.opaque(context.ad.Float(data))

    def run(_: None) -> dict[str, Any]:
        dr.eval(results := step(start))
        return results

    return Trial(run)


def ours(context: Context, data: np.ndarray, frozen: bool = True) -> Trial:
    module = peers.load_ours(context, Source(SLANG / "stencil.slang"))

    def step(start: Any) -> dict[str, Any]:
        return loss_and_gradient(lambda x: module.diffuse(input=x).autoLaunch(), start)

    return trial(dr.freeze(step) if frozen else step, context, data)


def by_hand(context: Context, data: np.ndarray) -> Trial:
    return trial(dr.freeze(lambda start: loss_and_gradient(diffuse, start)), context, data)


ROWS = [
    Row(
        "frozen_stencils",
        "ten stencil kernels over 16,384 items and their gradient, under dr.freeze",
        targets={"drjit": 1.25},
        backends=("cuda", "llvm"),
        sides={
            OURS: ours,
            f"{OURS}/unfrozen": lambda context, data: ours(context, data, frozen=False),
            "drjit": by_hand,
        },
        inputs=inputs,
        size=SIZE,
        reference=lambda context, data: loss_and_gradient(diffuse, context.ad.Float64(data)),
    )
]
