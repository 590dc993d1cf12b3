"""Plain Slang functions, beside the same maths written in Dr.Jit."""

import functools
import math
from collections.abc import Callable
from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..row import OURS, SLANG, Context, Row, Source, Trial, check

SOURCE = Source(SLANG / "inlined.slang")
STEPS = 64


def ggx(wi: Any, wo: Any, albedo: Any, roughness: Any, metal: Any) -> Any:
    def masking(cosine: Any) -> Any:
        return dr.rcp(cosine + dr.sqrt(dr.fma(1 - alpha2, dr.square(cosine), alpha2)))

    h = dr.normalize(wi + wo)
    alpha2 = dr.square(dr.square(roughness))
    t = dr.fma(dr.square(h.z), alpha2 - 1, 1)
    lobe = alpha2 / (math.pi * dr.square(t)) * masking(wi.z) * masking(wo.z)
    m = 1 - dr.dot(wi, h)
    f0 = dr.fma(albedo - 0.04, metal, 0.04)
    fresnel = dr.fma(1 - f0, dr.square(dr.square(m)) * m, f0)
    value = dr.fma(fresnel, lobe, albedo * ((1 - metal) * (1 / math.pi))) * wo.z
    return dr.select((wi.z > 0) & (wo.z > 0), value, 0)


def field(p: Any, radius: Any, thickness: Any) -> Any:
    ball = dr.norm(p) - radius
    ring = dr.sqrt(dr.fma(p.z, p.z, dr.square(dr.norm(p.xy) - 1))) - thickness
    h = dr.clip(dr.fma(2, ring - ball, 0.5), 0, 1)
    return dr.lerp(ring, ball, h) - 0.25 * h * (1 - h)


def trace(origin: Any, direction: Any, radius: Any, thickness: Any) -> Any:
    # Reverse mode needs what it differentiates by to be part of the loop's state.
    def step(_: Any, i: Any, t: Any, radius: Any, thickness: Any) -> tuple[Any, ...]:
        distance = field(dr.fma(direction, t, origin), radius, thickness)
        t, i = t + distance, i + 1
        return (distance >= 1e-3) & (t <= 6) & (i < STEPS), i, t, radius, thickness

    Float, count = type(radius), dr.width(direction)
    first = dr.mask_t(Float)(True), dr.uint32_array_t(Float)(0), dr.zeros(Float, count)
    state = (*first, Float(radius), Float(thickness))
    t = dr.while_loop(state, lambda again, *_: again, step, max_iterations=STEPS)[2]
    return dr.minimum(t, 6)


@functools.lru_cache(maxsize=1)
def surfaces(count: int) -> dict[str, np.ndarray]:
    """Every lane has a material of its own. One light in eleven is below the horizon."""
    random = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    wi = random((3, count)) - np.float32([[0.5], [0.5], [-0.1]])
    wo = 1.1 * random((3, count)) - np.float32([[0.55], [0.55], [0.1]])
    wi, wo = (w / np.linalg.norm(w, axis=0) for w in (wi, wo))
    material = {"albedo": random((3, count)), "roughness": 0.4 + 0.5 * random(count)}
    return {"wi": wi, "wo": wo, **material, "metal": random(count), "seed": random((3, count))}


@functools.lru_cache(maxsize=1)
def rays(side: int) -> dict[str, np.ndarray]:
    """All lanes share the eye and the shape."""
    u, v = np.meshgrid(*[np.linspace(-0.5, 0.5, side, dtype=np.float32)] * 2)
    direction = np.stack([u, 0.8 + 0.6 * v, 0.8 * v - 0.6]).reshape(3, -1)
    return {
        "origin": np.float32([[0], [-2.4], [1.8]]),
        "direction": direction / np.linalg.norm(direction, axis=0),
        "radius": np.float32([0.6]),
        "thickness": np.float32([0.25]),
    }


TRACKED = ("albedo", "roughness", "metal", "radius", "thickness")


def on_device(context: Context, data: dict[str, np.ndarray], bits: str = "") -> dict[str, Any]:
    types = {1: getattr(context.ad, f"Float{bits}"), 2: getattr(context.ad, f"Array3f{bits}")}
    arrays = {k: types[x.ndim](x.astype(f"float{bits or 32}")) for k, x in data.items()}
    dr.make_opaque(arrays)
    return arrays


def trial(function: Callable[..., Any], mode: str, arrays: dict[str, Any]) -> Trial:
    """Backward includes tracing the call. Only the gradients are evaluated."""
    arrays = {**arrays}
    # With one number for all of it, Dr.Jit would see that the channels' gradients are the same.
    seed = arrays.pop("seed", 1)
    values = list(arrays.values())

    def forward(_: None) -> dict[str, Any]:
        result = function(*values)
        if mode != "tracing":
            dr.eval(result)
        return {"value": result}

    def backward(_: None) -> dict[str, Any]:
        leaves = {name: dr.detach(x) for name, x in arrays.items() if name in TRACKED}
        dr.enable_grad(leaves)
        result = function(*(arrays | leaves).values())
        dr.set_grad(result, seed)
        dr.enqueue(dr.ADMode.Backward, result)
        dr.traverse(dr.ADMode.Backward)
        gradients = dr.grad(leaves)
        dr.eval(gradients)
        return gradients

    return Trial(backward if mode == "backward" else forward)


def row(
    name: str, title: str, by_hand: Any, mode: str, limit: float, exact: bool = False, **fields: Any
) -> Row:
    def ours(context: Context, data: Any) -> Trial:
        module = peers.load_ours(context, SOURCE, cudaFastMath=not exact)
        function = getattr(module, by_hand.__name__)
        return trial(function, mode, on_device(context, data))

    def theirs(context: Context, data: Any, bits: str = "") -> Trial:
        return trial(by_hand, mode, on_device(context, data, bits))

    return Row(
        name,
        title,
        targets={"drjit": limit},
        sides={OURS: ours, "drjit": theirs},
        inputs=surfaces if by_hand is ggx else rays,
        reference=lambda context, data: theirs(context, data, "64").step(None),
        **fields,
    )


def count_kernels(context: Context) -> dict[str, Any]:
    module = peers.load_ours(context, SOURCE)
    view, surface = on_device(context, rays(32)), on_device(context, surfaces(32 * 32))
    del surface["seed"]
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.kernel_history()
        roughness = module.trace(**view) / 6
        dr.eval(module.toneMap(module.ggx(**surface | {"roughness": roughness})))
        kernels = len(dr.kernel_history([dr.KernelType.JIT]))
    return {"sides": {}, "checks": [check("kernels", kernels, 1)]}


BOTH = ("cuda", "llvm")
ROWS = [
    row(
        "inlined_tracing",
        "tracing one call of GGX",
        ggx,
        "tracing",
        1,
        size=1024,
        backends=BOTH,
    ),
    Row(
        "inlined_chain", "kernels for a chain of three calls", backends=BOTH, measure=count_kernels
    ),
]
for backend, prefix, power, side in (("cuda", "", 24, 2048), ("llvm", "cpu_", 21, 512)):
    ROWS += [
        row(
            f"{prefix}inlined_ggx_{mode}{'_exact' * exact}",
            f"GGX as a function, 2^{power} lanes, {mode}{', without fast math' * exact}",
            ggx,
            mode,
            1.25 if exact else 1.05,
            exact,
            size=1 << power,
            backends=(backend,),
        )
        for exact in (False, True)
        for mode in ("forward", "backward")
    ]
    ROWS += [
        row(
            f"{prefix}inlined_sdf_{mode}",
            f"sphere tracer as a function, {side}² rays, {mode}",
            trace,
            mode,
            limit,
            size=side,
            backends=(backend,),
            # In float64, a few rays at the silhouette hit where these miss.
            tolerance=5e-3,
            peer_tolerance=5e-3,
        )
        for mode, limit in (("forward", 1.05), ("backward", 1.2))
    ]
