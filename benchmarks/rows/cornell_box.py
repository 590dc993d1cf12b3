"""A `prb` gradient of the Cornell box with diffuse walls in Slang, beside Mitsuba's own."""

import functools
import gc
import time
from typing import Any

import drjit as dr
import numpy as np

import slang2drjit

from ..row import OURS, SLANG, Context, Row, check

WALLS = ("white", "red", "green")
SIDE, SAMPLES, DEPTH = 256, {"llvm": 1, "cuda": 16}, 6
TURNS = 3


def time_steps(mi: Any, bsdf: str, frozen: bool, context: Context) -> tuple[list[float], Any]:
    description = mi.cornell_box()
    description["integrator"] = {"type": "prb", "max_depth": DEPTH}
    description["sensor"]["film"] |= {"width": SIDE, "height": SIDE}
    for wall in WALLS:
        description[wall]["type"] = bsdf
    scene = mi.load_dict(description)
    parameters = mi.traverse(scene)
    parameters.keep([f"{wall}.reflectance.value" for wall in WALLS])
    dr.enable_grad(colours := [colour for _, colour in parameters.items()])
    parameters.update()

    def step(scene: Any) -> None:
        dr.backward(dr.mean(mi.render(scene, parameters, spp=SAMPLES[context.backend]), axis=None))

    run, times = dr.freeze(step) if frozen else step, []
    for _ in range(3 + context.rounds):
        start = time.perf_counter()
        dr.clear_grad(colours)
        run(scene)
        dr.eval(gradients := dr.grad(colours))
        dr.sync_thread()
        times.append(time.perf_counter() - start)
    return times[3:], np.hstack(gradients)


def measure(frozen: bool, context: Context) -> dict[str, Any]:
    import mitsuba as mi

    from ..timing import summary

    mi.set_variant(f"{context.backend}_ad_rgb")
    module = slang2drjit.loadModule(SLANG / "diffuse.slang", cudaFastMath=True)
    slang2drjit.mitsuba.registerBSDF("slang", module.Diffuse, mi.BSDFFlags.DiffuseReflection)
    bsdfs = {OURS: "slang", "mitsuba": "diffuse"}
    samples, gradients = {side: [] for side in bsdfs if context.wants(side)}, {}
    for side in [*samples] * TURNS:
        context.announce(side)
        # Mitsuba traces every BSDF that is alive, in any scene, so the last one must be gone.
        gc.collect()
        times, gradients[side] = time_steps(mi, bsdfs[side], frozen, context)
        samples[side] += times
    checks = []
    if "mitsuba" in gradients:
        error = np.abs(gradients[OURS] / gradients["mitsuba"] - 1).max()
        checks.append(check("difference in the gradient", float(error), 1e-2))
    return {"sides": {side: summary(times) for side, times in samples.items()}, "checks": checks}


ROWS = [
    Row(
        "cornell_box" + "_frozen" * frozen,
        "the Cornell box at 256², a gradient by prb" + ", under dr.freeze" * frozen,
        targets={"mitsuba": 1.1},
        backends=("cuda", "llvm"),
        measure=functools.partial(measure, frozen),
    )
    for frozen in (False, True)
]
