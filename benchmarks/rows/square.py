"""x²: on few items it measures the cost of a call, and on many the use of memory bandwidth."""

import functools
from typing import Any

import numpy as np

from .. import kernel_sides, peers
from ..kernel_sides import Problem, Workload
from ..row import OURS, SLANG, Context, Row, Source, Trial

SMALL, LARGE, ON_CPU = 1024, 2**26, 2**20


@functools.lru_cache(maxsize=2)
def problem(size: int) -> Problem:
    x, seed = np.random.default_rng(0).random((2, size), np.float32)
    return Problem({"input": x}, seed, (size,))


def warp_kernel(wp: Any) -> Any:
    @wp.kernel(module="unique", module_options={"fast_math": peers.FAST_MATH})
    def square(input: wp.array(dtype=float), output: wp.array(dtype=float)):
        i = wp.tid()
        x = input[i]
        output[i] = x * x

    return square


SQUARE = Workload(
    Source(SLANG / "square.slang"),
    "square",
    problem,
    lambda Float, shape, input: input * input,
    warp_kernel,
)


def ours_reusing(context: Context, problem: Problem) -> Trial:
    square = peers.load_ours(context, SQUARE.source).square
    x, y = context.ad.Float(problem.tracked["input"]), context.ad.Float(problem.seed)

    def step(sizes: Any) -> dict[str, Any]:
        square(input=x, output=y).launchRaw(*sizes)
        return {"output": y}

    return Trial(step, problem.launches())


def slangpy_reusing(context: Context, problem: Problem) -> Trial:
    """SlangPy maps a function over its tensors, so its source is the kernel's one expression."""
    import slangpy

    device = peers.slangpy_device()
    source = "float square(float x) { return x * x; }"
    square = slangpy.Module.load_from_source(device, "square", source).square
    x, y = (slangpy.Tensor.from_numpy(device, a) for a in (problem.tracked["input"], problem.seed))
    groups = {n: square.call_group_shape(slangpy.slangpy.Shape(n)) for n in (128, 256, 1024)}
    functions = {"default": square, **groups}

    def step(group: Any) -> dict[str, Any]:
        functions[group](x, _result=y)
        return {"output": y}

    return Trial(step, list(functions))


def slangtorch_on_one_thread(context: Context, problem: Problem) -> Trial:
    """By default torch hands a backward pass on the GPU to another thread, which takes time."""
    import torch

    trial = kernel_sides.slangtorch(SQUARE, "sum", context, problem)

    def step(sizes: Any) -> dict[str, Any]:
        with torch.autograd.set_multithreading_enabled(False):
            return trial.step(sizes)

    return Trial(step, trial.settings)


def exact(context: Context, problem: Problem) -> dict[str, Any]:
    return {"output": problem.tracked["input"].astype(np.float64) ** 2}


# Comparing 2^26 items with float64 would take longer than timing them.
large = {"size": LARGE, "tenth": LARGE // 10, "reference": None}
ROWS = [
    SQUARE.row(
        "small_forward",
        "x² over 1,024 items, forward",
        "forward",
        size=SMALL,
        targets={"slangtorch": 0.6},
        traffic=None,
    ),
    SQUARE.row(
        "small_both",
        "x² over 1,024 items, forward, loss = sum(y), backward through each side's AD graph",
        "sum",
        size=SMALL,
        targets={"slangtorch": 0.15},
        traffic=None,
        sides={"slangtorch/one-thread": slangtorch_on_one_thread},
    ),
    Row(
        "small_reuse",
        "x² over 1,024 items, forward, into an output that both sides reuse",
        targets={"slangpy": 1.0},
        sides={OURS: ours_reusing, "slangpy": slangpy_reusing},
        inputs=problem,
        size=SMALL,
        reference=exact,
    ),
    SQUARE.row(
        "large_forward",
        "x² over 2^26 items, forward",
        "forward",
        targets={"slangtorch": 1.0, "copy": 1.15},
        sides={"slangpy": slangpy_reusing},
        **large,
    ),
    SQUARE.row(
        "large_both",
        "x² over 2^26 items, forward, loss = sum(y), backward through each side's AD graph",
        "sum",
        targets={"slangtorch": 0.7},
        **large,
    ),
    SQUARE.row(
        "large_both_dense",
        "x² over 2^26 items, forward and backward from a dense gradient",
        "both",
        targets={"slangtorch": 0.7},
        **large,
    ),
    *SQUARE.row(
        "cpu_square",
        "x² over 2^20 items, forward and backward from a dense gradient",
        "both",
        size=ON_CPU,
        tenth=ON_CPU // 10,
        targets={"warp": 1.0},
        backends=("llvm",),
    ).and_on_one_thread(),
]
