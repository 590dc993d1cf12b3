"""Recover a cloud from photos, through a Slang medium under a Slang sky."""

import math
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))

LOGITS = "box.interior_medium.logits"
VIEWS, SMOOTHING = 7, 1e-4


def camera(azimuth, height, size):
    eye = [5 * math.sin(azimuth), -5 * math.cos(azimuth), height]
    return mi.load_dict(
        {
            "type": "perspective",
            "fov": 24,
            "to_world": mi.ScalarTransform4f().look_at(eye, [0, 0, 0.1], [0, 0, 1]),
            "film": {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "box"}},
        }
    )


def sky_with(medium):
    bounds = mi.ScalarTransform4f().translate(-1).scale(2)
    box = {"type": "cube", "bsdf": {"type": "null"}, "interior": medium | {"to_world": bounds}}
    integrator = {"type": "prbvolpath", "max_depth": 8}
    return mi.load_dict(
        {"type": "scene", "integrator": integrator, "sky": {"type": "daylight"}, "box": box}
    )


def voxels(logits):
    return {"type": "voxels", "logits": logits, "sampler": "clamp"}


def take_photos(cameras, spp):
    scene = sky_with({"type": "cumulus"})
    dr.eval(photos := [mi.render(scene, sensor=sensor, spp=spp) for sensor in cameras])
    return photos


def roughness(grid):
    """The gradients of a render are noisy, and seven views leave some voxels undecided."""
    corner = grid[:-1, :-1, :-1]
    neighbours = grid[1:, :-1, :-1], grid[:-1, 1:, :-1], grid[:-1, :-1, 1:]
    return sum(dr.mean(dr.square(x - corner), axis=None) for x in neighbours)


def fit(logits, cameras, photos, steps):
    scene = sky_with(voxels(mi.TensorXf(logits)))
    params = mi.traverse(scene)
    optimiser = Adam(0.3, params={LOGITS: params[LOGITS]})
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.3 * 0.2 ** (step / steps))
        params.update(optimiser)
        view = step % len(cameras)
        image = mi.render(scene, params, sensor=cameras[view], spp=12, seed=step + 1)
        loss = dr.mean(dr.square(image - photos[view]), axis=None)
        dr.backward(loss + SMOOTHING * roughness(optimiser[LOGITS]))
        optimiser.step()
        progress.set_postfix_str(f"{pictures.decibels(loss.item()):.1f} dB", refresh=False)
    return dr.detach(optimiser[LOGITS])


def main():
    parser = pictures.parser(__doc__, "cloud.png", takes_image=False)
    parser.add_argument("--steps", type=pictures.positive, default=140)
    parser.add_argument("--size", type=pictures.positive, help="default: 192, or 32 on the CPU")
    options = parser.parse_args()
    backend = pictures.arrays(options.backend).__name__.split(".")[1]
    size = options.size or (192 if backend == "cuda" else 32)

    mi.set_variant(f"{backend}_ad_rgb")
    slang2drjit.mitsuba.registerMedium("cumulus", module.Cumulus)
    slang2drjit.mitsuba.registerMedium("voxels", module.Voxels)
    slang2drjit.mitsuba.registerEmitter("daylight", module.Daylight)

    cameras = [camera(2 * math.pi * k / VIEWS, 2 * (k % 3) - 1.5, size) for k in range(VIEWS)]
    start = dr.full(mi.TensorXf, -3, (*[min(max(size // 2, 2), 32)] * 3, 1))
    found = fit(start, cameras, take_photos(cameras, 64), options.steps)
    unseen, media = (
        camera(0.4, 0.5, min(3 * size, 256)),
        (voxels(start), voxels(found), {"type": "cumulus"}),
    )
    views = [mi.render(sky_with(medium), sensor=unseen, spp=64).numpy() for medium in media]
    pictures.save(options.output, *(np.maximum(view, 0) ** (1 / 2.2) for view in views))
    print(f"Start, fit and target, from a new viewpoint: {options.output}")


if __name__ == "__main__":
    main()
