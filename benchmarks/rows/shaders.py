"""Compute shaders that read and write each number once, against a copy of as many bytes."""

import math
from functools import partial
from typing import Any

import numpy as np

from .. import peers
from ..row import OURS, SLANG, Context, Row, Source, Trial

NUMBERS, GAIN = 2**26, 3
SOURCE = Source(SLANG / "streaming.slang")


def numbers(size: int) -> np.ndarray:
    return np.random.default_rng(0).random(size, np.float32)


def texels(size: int) -> np.ndarray:
    side = math.isqrt(size // 4)
    return numbers(4 * side * side).reshape(side, side, 4)


def ours(shader: str, source: str, result: str, context: Context, data: np.ndarray) -> Trial:
    kernel = getattr(peers.load_ours(context, SOURCE), shader)
    arrays = {source: peers.to_drjit(context, data), result: peers.to_drjit(context, data * 0)}
    return Trial(lambda _: {"output": kernel(gain=GAIN, **arrays).autoLaunch()})


def exact(context: Context, data: np.ndarray) -> dict[str, Any]:
    return {"output": GAIN * data}


ROWS = [
    Row(
        f"shader_{kind}",
        f"a compute shader that scales {what}, forward",
        targets={"copy": 1.1},
        sides={OURS: partial(ours, *names)},
        inputs=inputs,
        size=NUMBERS,
        reference=exact,
        traffic=lambda data: 2 * data.nbytes,
    )
    for kind, what, inputs, names in (
        ("buffer", "2^26 floats", numbers, ("scaleBuffer", "numbers", "scaledNumbers")),
        ("texture", "4096² texels of float4", texels, ("scaleTexture", "image", "scaledImage")),
    )
]
