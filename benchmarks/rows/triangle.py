"""A soft triangle whose nine parameters all pixels share: a test of gradient sums."""

import dataclasses
import functools
import sys
from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..kernel_sides import Problem, Workload
from ..row import SLANG, Source

SOFTNESS = 0.03


@functools.lru_cache(maxsize=2)
def problem(side: int) -> Problem:
    corners = np.float32([0.15, 0.2, 0.85, 0.3, 0.45, 0.9])
    seed = np.random.default_rng(0).random((side, side, 3), np.float32)
    return Problem({"corners": corners, "colour": np.float32([0.9, 0.5, 0.2])}, seed, (side, side))


def by_hand(Float: Any, shape: tuple[int, ...], corners: Any, colour: Any) -> Any:
    ad = sys.modules[Float.__module__]
    height, width, _ = shape
    pixel = dr.arange(ad.UInt, width * height)
    x, y = (Float(pixel % width) + 0.5) / width, (Float(pixel // width) + 0.5) / height
    points = [[dr.gather(Float, corners, 2 * k + axis) for axis in (0, 1)] for k in range(3)]

    def edge(a: list[Any], b: list[Any]) -> Any:
        dx, dy = b[0] - a[0], b[1] - a[1]
        return (dx * (y - a[1]) - dy * (x - a[0])) / dr.sqrt(dx * dx + dy * dy)

    a, b, c = points
    inside = dr.minimum(edge(a, b), dr.minimum(edge(b, c), edge(c, a)))
    cover = 1 / (1 + dr.exp(-inside / SOFTNESS))
    output = dr.empty(Float, 3 * width * height)
    for k in range(3):
        value = cover * dr.gather(Float, colour, k)
        dr.scatter(output, value, 3 * pixel + k, mode=dr.ReduceMode.Permute)
    return output


def warp_kernel(wp: Any) -> Any:
    @wp.func
    def edge(a: wp.vec2, b: wp.vec2, p: wp.vec2):
        along = b - a
        return (along[0] * (p[1] - a[1]) - along[1] * (p[0] - a[0])) / wp.length(along)

    @wp.kernel(module="unique", module_options={"fast_math": peers.FAST_MATH})
    def triangle(
        corners: wp.array(dtype=float), colour: wp.array(dtype=float), out: wp.array3d(dtype=float)
    ):
        y, x = wp.tid()
        p = wp.vec2((float(x) + 0.5) / float(out.shape[1]), (float(y) + 0.5) / float(out.shape[0]))
        a = wp.vec2(corners[0], corners[1])
        b = wp.vec2(corners[2], corners[3])
        c = wp.vec2(corners[4], corners[5])
        inside = wp.min(edge(a, b, p), wp.min(edge(b, c, p), edge(c, a, p)))
        cover = 1.0 / (1.0 + wp.exp(-inside / SOFTNESS))
        for k in range(3):
            out[y, x, k] = cover * colour[k]

    return triangle


PLAIN = Workload(Source(SLANG / "triangle.slang"), "triangle", problem, by_hand, warp_kernel)
TUNED = dataclasses.replace(PLAIN, source=Source(PLAIN.source.path, (("WAVE_SUMS", 1),)))

# Millions of float32 additions into one number lose a few percent, and that is how peers sum.
sizes = {"size": 2048, "tenth": 648, "peer_tolerance": 0.2}
ROWS = [
    PLAIN.row(
        "triangle",
        "soft triangle, 2048², backward",
        "backward",
        targets={"slangtorch": 1 / 200},
        **sizes,
    ),
    TUNED.row(
        "triangle_tuned",
        "soft triangle, 2048², backward, its source tuned by hand with wave sums",
        "backward",
        targets={"slangtorch": 1 / 3},
        **sizes,
    ),
    *PLAIN.row(
        "cpu_triangle",
        "soft triangle, 1024², forward and backward",
        "both",
        targets={"warp": 0.5},
        backends=("llvm",),
        **sizes | {"size": 1024, "tenth": 324},
    ).and_on_one_thread(),
]
