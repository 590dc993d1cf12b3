"""The loss of a GGX material with a texture of parameters: each gradient has one owner."""

import functools
import math
import sys
from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..kernel_sides import Problem, Workload
from ..row import SLANG, Source

LOW, HIGH = np.float32([0, 0, 0, 0.4, 0, -0.3, -0.3]), np.float32([1, 1, 1, 0.9, 1, 0.3, 0.3])


@functools.lru_cache(maxsize=2)
def problem(side: int) -> Problem:
    random = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    texels = LOW + (HIGH - LOW) * random((side, side, 7))
    photo = random((side, side, 3))
    return Problem({"texels": texels}, random((side, side)), (side, side), {"photo": photo})


def by_hand(Float: Any, shape: tuple[int, ...], texels: Any, photo: Any) -> Any:
    ad = sys.modules[Float.__module__]
    Vector = ad.Array3f if Float is ad.Float else ad.Array3f64
    height, width = shape
    pixel = dr.arange(ad.UInt, width * height)
    p = Vector((Float(pixel % width) + 0.5) / width, (Float(pixel // width) + 0.5) / height, 0)
    light, view = dr.normalize(Vector(0.2, 0.3, 1) - p), dr.normalize(Vector(0.5, 0.5, 2) - p)
    # Permute says that no element is read twice, which makes the gradient a plain store.
    texel = [dr.gather(Float, texels, 7 * pixel + k, mode=dr.ReduceMode.Permute) for k in range(7)]
    albedo, roughness, metal = Vector(*texel[:3]), texel[3], texel[4]
    n, h = dr.normalize(Vector(texel[5], texel[6], 1)), dr.normalize(light + view)
    nl, nv = dr.maximum(dr.dot(n, light), 1e-4), dr.maximum(dr.dot(n, view), 1e-4)
    alpha2 = roughness**4

    def masking(cosine: Any) -> Any:
        return 1 / (cosine + dr.sqrt(alpha2 + (1 - alpha2) * cosine * cosine))

    t = dr.dot(n, h) ** 2 * (alpha2 - 1) + 1
    lobe = alpha2 / (math.pi * t * t) * masking(nl) * masking(nv)
    f0 = 0.04 + (albedo - 0.04) * metal
    fresnel = f0 + (1 - f0) * (1 - dr.dot(view, h)) ** 5
    shaded = (albedo * ((1 - metal) / math.pi) + fresnel * lobe) * nl
    return dr.squared_norm(shaded - dr.gather(Vector, photo, pixel))


def warp_kernel(wp: Any) -> Any:
    @wp.func
    def masking(cosine: float, alpha2: float):
        return 1.0 / (cosine + wp.sqrt(alpha2 + (1.0 - alpha2) * cosine * cosine))

    @wp.kernel(module="unique", module_options={"fast_math": peers.FAST_MATH})
    def brdf_loss(
        texels: wp.array3d(dtype=float),
        photo: wp.array3d(dtype=float),
        out: wp.array2d(dtype=float),
    ):
        y, x = wp.tid()
        u = (float(x) + 0.5) / float(out.shape[1])
        p = wp.vec3(u, (float(y) + 0.5) / float(out.shape[0]), 0.0)
        light = wp.normalize(wp.vec3(0.2, 0.3, 1.0) - p)
        view = wp.normalize(wp.vec3(0.5, 0.5, 2.0) - p)
        albedo = wp.vec3(texels[y, x, 0], texels[y, x, 1], texels[y, x, 2])
        roughness = texels[y, x, 3]
        metal = texels[y, x, 4]
        n = wp.normalize(wp.vec3(texels[y, x, 5], texels[y, x, 6], 1.0))
        h = wp.normalize(light + view)
        nl = wp.max(wp.dot(n, light), 1e-4)
        nv = wp.max(wp.dot(n, view), 1e-4)
        nh = wp.dot(n, h)
        alpha2 = roughness * roughness * roughness * roughness
        t = nh * nh * (alpha2 - 1.0) + 1.0
        lobe = alpha2 / (wp.pi * t * t) * masking(nl, alpha2) * masking(nv, alpha2)
        m = 1.0 - wp.dot(view, h)
        f0 = wp.vec3(0.04) + (albedo - wp.vec3(0.04)) * metal
        fresnel = f0 + (wp.vec3(1.0) - f0) * (m * m * m * m * m)
        shaded = (albedo * ((1.0 - metal) / wp.pi) + fresnel * lobe) * nl
        error = shaded - wp.vec3(photo[y, x, 0], photo[y, x, 1], photo[y, x, 2])
        out[y, x] = wp.dot(error, error)

    return brdf_loss


BRDF = Workload(Source(SLANG / "brdf.slang"), "brdfLoss", problem, by_hand, warp_kernel)
ROWS = [
    BRDF.row(
        "brdf",
        "GGX loss with a 2048² texture of 7 parameters, backward",
        "backward",
        size=2048,
        tenth=648,
        targets={"slangtorch": 0.67},
    ),
    *BRDF.row(
        "cpu_ggx",
        "GGX loss with a 1024² texture of 7 parameters, forward and backward",
        "both",
        size=1024,
        tenth=324,
        targets={"warp": 0.5},
        backends=("llvm",),
    ).and_on_one_thread(),
]
