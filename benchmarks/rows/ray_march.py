"""The gradient of absorption along a million rays of 512 steps, through a grid of 128^3 densities.

Ours is automatic. The peers' are written by hand: they march each ray again, and take what lies
behind a step to be the ray's result less its sum so far.
"""

from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..row import OURS, SLANG, Context, Row, Source, Trial

WIDTH, SIDE, STEPS = 1024, 128, 512
AUTOMATIC, BY_HAND = Source(SLANG / "ray_march.slang"), Source(SLANG / "ray_march_replay.slang")
BLOCKS = (256, 128, 64)
Inputs = tuple[np.ndarray, int]  # the densities, and the number of rays


def inputs(rays: int) -> Inputs:
    return np.random.default_rng(0).uniform(0, 4, SIDE**3).astype(np.float32), rays


def ours(context: Context, data: Inputs) -> Trial:
    grid, rays = context.ad.Float(data[0]), data[1]
    module = peers.load_ours(context, AUTOMATIC, outputShapes={"march": {"image": rays}})
    dr.enable_grad(grid)

    def forward(block: int) -> Any:
        return module.march(grid=grid).launchRaw((block, 1, 1), (-(-rays // block), 1, 1))

    def backward(image: Any) -> dict[str, Any]:
        dr.clear_grad(grid)
        dr.backward(image)
        return {"image": image, "gradient": dr.grad(grid)}

    return Trial(backward, BLOCKS, forward)


def slangtorch(context: Context, data: Inputs) -> Trial:
    import torch

    module = peers.load_slangtorch(context.work, BY_HAND)
    grid, rays = peers.to_torch(data[0]), data[1]
    image, seed = torch.empty(rays, device="cuda"), torch.ones(rays, device="cuda")
    call = module.march(grid=(grid, torch.empty_like(grid)), image=(image, seed))
    call.launchRaw((256, 1, 1), (-(-rays // 256), 1, 1))

    def backward(block: int) -> dict[str, Any]:
        gradient = torch.zeros_like(grid)
        call = module.replay(grid=(grid, gradient), image=image, seed=seed)
        call.launchRaw((block, 1, 1), (-(-rays // block), 1, 1))
        return {"image": image, "gradient": gradient}

    return Trial(backward, BLOCKS)


def march_in_drjit(ad: Any, grid: Any, rays: int, final: Any = None, gradient: Any = None) -> Any:
    """Returns the image. Given that as `final`, it also adds to `gradient`."""
    ray = dr.arange(ad.UInt, rays)
    pixel = (ad.Array2f(ad.Float(ray % WIDTH), ad.Float(ray // WIDTH)) + 0.5) / WIDTH

    def advance(step: Any, through: Any, total: Any) -> tuple[Any, ...]:
        t = (ad.Float(step) + 0.5) / STEPS
        q = ad.Array3f(*(pixel * (1 - 0.3 * t) + 0.15 * t), t) * (SIDE - 1)
        cell = dr.minimum(ad.Array3u(q), SIDE - 2)
        fraction, corners = q - ad.Array3f(cell), []
        for upper in np.ndindex(2, 2, 2):
            x, y, z = (f if up else 1 - f for f, up in zip(fraction, upper, strict=True))
            at = cell + ad.Array3u(*upper)
            corners.append((x * y * z, (at.z * SIDE + at.y) * SIDE + at.x))
        kept = dr.exp(-sum(w * dr.gather(ad.Float, grid, at) for w, at in corners) / STEPS)
        total = total + through * (1 - kept) * t
        if final is not None:
            slope = (through * kept * t - (final - total)) / STEPS
            for weight, at in corners:
                dr.scatter_add(gradient, weight * slope, at)
        return step + 1, through * kept, total

    start = dr.zeros(ad.UInt, rays), dr.ones(ad.Float, rays), dr.zeros(ad.Float, rays)
    return dr.while_loop(start, lambda step, *_: step < STEPS, advance)[2]


def by_drjit(context: Context, data: Inputs) -> Trial:
    ad, grid, rays = context.ad, context.ad.Float(data[0]), data[1]
    dr.eval(image := march_in_drjit(ad, grid, rays))

    def backward(_: None) -> dict[str, Any]:
        gradient = dr.zeros(ad.Float, len(grid))
        march_in_drjit(ad, grid, rays, image, gradient)
        dr.eval(gradient)
        return {"image": image, "gradient": gradient}

    return Trial(backward)


ROWS = [
    Row(
        "ray_march",
        "absorption along 2^20 rays of 512 steps, backward",
        targets={"slangtorch": 0.6, "drjit": 0.6},
        sides={OURS: ours, "slangtorch": slangtorch, "drjit": by_drjit},
        inputs=inputs,
        size=WIDTH**2,
        tenth=WIDTH**2 // 10,
        builds=[BY_HAND],
    )
]
