"""A network inside a Mitsuba BSDF under `prb`, beside `drjit.nn`. Each side has a new process.

It is an `MLP` on the CPU and a `HalfMLP` on the GPU, where cooperative vectors are half only.
"""

import functools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from typing import Any

import drjit as dr
import numpy as np

from ..row import OURS, SLANG, Context, Row, check, failure

LATER_STEPS, SAMPLES, FEW_PIXELS = 5, 4, 8
SIDE = {"llvm": 64, "cuda": 512}


def layers(inputs: int, width: int) -> list[tuple[np.ndarray, np.ndarray]]:
    normal = np.random.default_rng(0).standard_normal
    sizes = pairwise((inputs, width, width, 3))
    return [(normal((o, i)) / math.sqrt(i), 0.1 * normal(o)) for i, o in sizes]


def register_ours(mi: Any, inputs: int, width: int, half: bool) -> dict[str, Any]:
    import slang2drjit

    defines = {"NETWORK": "HalfMLP" if half else "MLP", "INPUTS": inputs, "WIDTH": width}
    module = slang2drjit.loadModule(SLANG / "neural_bsdf.slang", defines=defines)
    slang2drjit.mitsuba.registerBSDF("neural", module.Neural, mi.BSDFFlags.DiffuseReflection)
    flat = np.concatenate([part.ravel() for layer in layers(inputs, width) for part in layer])
    return {"type": "neural", "network": mi.TensorXf(flat.astype(np.float32))}


def register_drjit(mi: Any, inputs: int, width: int, half: bool) -> dict[str, Any]:
    from drjit import nn

    scalar = dr.float16_array_t(mi.Float) if half else mi.Float
    tensors = [dr.tensor_t(scalar)(part) for layer in layers(inputs, width) for part in layer]
    views = [x for x in nn.pack(*tensors, layout="training") if isinstance(x, nn.MatrixView)]

    class Neural(mi.BSDF):
        def __init__(self, props: Any) -> None:
            super().__init__(props)
            self.m_flags = mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.FrontSide
            self.m_components = [self.m_flags]
            self.network = views[0].buffer

        def traverse(self, callback: Any) -> None:
            callback.put("network", self.network, mi.ParamFlags.Differentiable)

        def eval(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            for view in views:
                view.buffer = self.network
            both = [*si.wi, *wo]
            x = nn.CoopVec(*(scalar(both[k % 6] * (1 / (1 + k // 6))) for k in range(inputs)))
            for k in range(3):
                x = nn.matvec(views[2 * k], dr.maximum(x, 0) if k else x, views[2 * k + 1])
            albedo = 0.5 + 0.4 * dr.tanh(mi.Color3f(*map(mi.Float, x)))
            return dr.select(active & (si.wi.z > 0) & (wo.z > 0), albedo * (wo.z / math.pi), 0)

        def pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return dr.select(active & (si.wi.z > 0) & (wo.z > 0), wo.z / math.pi, 0)

        def sample(self, ctx: Any, si: Any, u1: Any, u2: Any, active: Any = True) -> Any:
            result, radius = dr.zeros(mi.BSDFSample3f), dr.sqrt(u2.x)
            sine, cosine = dr.sincos(2 * math.pi * u2.y)
            result.wo = mi.Vector3f(radius * cosine, radius * sine, dr.sqrt(1 - u2.x))
            result.pdf, result.eta = self.pdf(ctx, si, result.wo, active), 1
            result.sampled_type = mi.UInt32(+mi.BSDFFlags.DiffuseReflection)
            value = self.eval(ctx, si, result.wo, active)
            return result, value / dr.select(result.pdf > 0, result.pdf, 1)

    mi.register_bsdf("neural", Neural)
    return {"type": "neural"}


def time_side(side: str, backend: str, inputs: str, width: str) -> dict[str, Any]:
    import mitsuba as mi

    mi.set_variant(f"{backend}_ad_rgb")
    times = [time.perf_counter()]
    register = register_ours if side == OURS else register_drjit
    description = mi.cornell_box()
    description["white"] = register(mi, int(inputs), int(width), backend == "cuda")
    description["integrator"] = {"type": "prb", "max_depth": 4}
    description["sensor"]["film"] |= dict.fromkeys(("width", "height"), SIDE[backend])
    scene = mi.load_dict(description)
    parameters = mi.traverse(scene)

    def step(seed: int) -> float:
        dr.enable_grad(weights := parameters["white.network"])
        dr.clear_grad(weights)
        # A sum, as the gradients of a mean would be too small for halves.
        dr.backward(dr.sum(mi.render(scene, parameters, spp=SAMPLES, seed=seed), axis=None) / 64)
        return float(np.linalg.norm(dr.grad(weights).numpy().astype(np.float64)))

    for seed in range(2 + LATER_STEPS):
        norms = [step(seed)]
        times.append(time.perf_counter())
    if backend == "cuda":  # a sum in a half is right only while it has few terms
        parameters.update({"sensor.film.size": mi.ScalarVector2u(FEW_PIXELS)})
        norms.append(step(0))
    first, _, *later = np.diff(times).tolist()
    return {"first": first, "later": later, "norms": norms}


def in_new_process(side: str, context: Context, inputs: int, width: int) -> dict[str, Any]:
    """With empty caches. Dr.Jit keeps its own in the home folder."""
    context.announce(side)
    with tempfile.TemporaryDirectory() as folder:
        caches = {"SLANG2DRJIT_CACHE_DIR": folder, "HOME": folder, "CUDA_CACHE_DISABLE": "1"}
        process = subprocess.run(
            [sys.executable, "-m", __name__, side, context.backend, str(inputs), str(width)],
            env=os.environ | caches,
            cwd=SLANG.parent.parent,
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise RuntimeError(process.stderr[-2000:])
    return json.loads(process.stdout.splitlines()[-1])


def measure(inputs: int, width: int, context: Context) -> dict[str, Any]:
    from ..timing import summary

    sides, checks = {}, []
    for side in filter(context.wants, (OURS, "drjit")):
        try:
            run = in_new_process(side, context, inputs, width)
            sides[side] = summary(run["later"]) | run
        except RuntimeError as error:
            sides[side] = failure(error)
    if len(runs := [run for run in sides.values() if "first" in run]) == 2:
        ours, theirs = runs
        *large, error = np.abs(np.divide(ours["norms"], theirs["norms"]) - 1).tolist()
        limit = 1e-3 if context.backend == "llvm" else 0.1
        checks = [
            check("first gradient, s", ours["first"], None),
            check("over drjit's", ours["first"] / theirs["first"], 1.5),
            check("difference in the gradient's norm", error, limit),
            *(check("the same at full size, where drjit's halves fail", x, None) for x in large),
        ]
    return {"sides": sides, "checks": checks}


ROWS = [
    Row(
        f"neural_bsdf_{width}",
        f"a {inputs}-{width}-{width}-3 network in a BSDF, one step of prb",
        targets={"drjit": 1.1},
        backends=("cuda", "llvm"),
        measure=functools.partial(measure, inputs, width),
    )
    for inputs, width in ((6, 32), (16, 64))
]

if __name__ == "__main__":
    print(json.dumps(time_side(*sys.argv[1:])))
