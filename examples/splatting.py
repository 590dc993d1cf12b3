"""Fit Gaussians in space to an image, with a tile-based splatting renderer written in Slang."""

import sys
from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

SOURCE = Path(__file__).with_suffix(".slang")
OUTPUTS = {
    "project": ("splats", "depths", "boxes"),
    "countSplats": "counts",
    "listSplats": "queue",
    "sortTiles": "queue",
}
# At the origin's distance, the picture spans -1 to 1.
DISTANCE = 3
CAMERA = np.float32([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, DISTANCE]])
RATES = {
    "means": 4e-3,
    "logScales": 0.03,
    "rotations": 0.03,
    "logitOpacities": 0.05,
    "colours": 0.02,
}


def load(**options):
    return slang2drjit.loadModule(SOURCE, outputArgs=OUTPUTS, **options)


def render(module, scene, camera, width, height):
    """`scene` has a tensor for each name in RATES, with one row for each Gaussian."""
    ad = sys.modules[type(camera).__module__]
    count, tile = len(scene["means"]), module.TILE
    across, down = -(-width // tile), -(-height // tile)

    splats, depths, boxes = module.project(
        **{name: value for name, value in scene.items() if name != "colours"},
        camera=camera,
        focal=width * DISTANCE / 2,
        width=width,
        height=height,
        splats=dr.empty(ad.TensorXf, (count, 6)),
        depths=dr.empty(ad.Float, count),
        boxes=dr.empty(ad.TensorXi, (count, 4)),
    ).autoLaunch(count)

    # Each tile gets a part of the queue, nearest splat first. One more start marks the end.
    tiles, placed = across * down, {"boxes": boxes, "tilesAcross": across}
    counts = module.countSplats(**placed, counts=dr.zeros(ad.Int, tiles + 1)).autoLaunch(count)
    starts = dr.prefix_sum(counts)
    queue = module.listSplats(
        **placed,
        depths=dr.detach(depths),
        starts=starts,
        counts=counts,
        queue=dr.empty(ad.Int64, starts[tiles]),
    ).autoLaunch(count)
    queue = module.sortTiles(starts=starts, queue=queue).launchRaw((64, 1, 1), (tiles, 1, 1))

    return module.blend(
        splats=splats,
        colours=scene["colours"],
        queue=queue,
        starts=starts,
        image=dr.empty(ad.TensorXf, (height, width, 3)),
    ).launchRaw(blockSize=(tile, tile, 1), gridSize=(across, down, 1))


def first_guess(count):
    """A slab of grey Gaussians that covers the picture several times over."""
    random = np.random.default_rng(0)
    scene = {
        "means": random.uniform(-1, 1, (count, 3)) * [1, 1, 0.2],
        "logScales": np.log(1.5 / count**0.5) + random.normal(0, 0.3, (count, 3)),
        "rotations": random.normal(size=(count, 4)),
        "logitOpacities": random.normal(0, 0.5, count),
        "colours": random.uniform(0.3, 0.7, (count, 3)),
    }
    return {name: np.float32(value) for name, value in scene.items()}


def fit(module, ad, target, count, steps):
    """Returns the scene, and the mean squared error before each step."""
    optimiser = Adam(lr=1, params={k: ad.TensorXf(v) for k, v in first_guess(count).items()})
    camera, wanted, losses = ad.TensorXf(CAMERA), ad.TensorXf(target), []
    height, width, _ = target.shape
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate({k: v * 0.2 ** (step / steps) for k, v in RATES.items()})
        image = render(module, dict(optimiser.items()), camera, width, height)
        loss = dr.mean(dr.square(image - wanted), axis=None)
        dr.backward(loss)
        optimiser.step()
        losses.append(loss.item())
        progress.set_postfix_str(f"{pictures.decibels(losses[-1]):.1f} dB", refresh=False)
    return {name: dr.detach(value) for name, value in optimiser.items()}, losses


def main():
    parser = pictures.parser(__doc__, "splatting.png")
    parser.add_argument("--gaussians", type=pictures.positive, default=1000)
    parser.add_argument("--steps", type=pictures.positive, default=150)
    parser.add_argument("--size", type=pictures.positive, default=192, help="of the image")
    options = parser.parse_args()

    module, ad = load(), pictures.arrays(options.backend)
    target = pictures.target(options.image, options.size)
    scene, losses = fit(module, ad, target, options.gaussians, options.steps)

    start = {name: ad.TensorXf(value) for name, value in first_guess(options.gaussians).items()}
    camera, size = ad.TensorXf(CAMERA), options.size
    views = [render(module, s, camera, size, size).numpy() for s in (start, scene)]
    pictures.save(options.output, *views, target)
    before, after = pictures.decibels(losses[0]), pictures.decibels(losses[-1])
    print(f"PSNR {before:.1f} dB to {after:.1f} dB. Start, fit and target: {options.output}")


if __name__ == "__main__":
    main()
