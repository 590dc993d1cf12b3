"""Fit soft triangles to an image, by gradient descent through a Slang kernel."""

from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))


def paint(scene, size, softness):
    """`softness` is the width of an edge, in pixels."""
    image = dr.zeros(type(scene["corners"]), (size, size, 3))
    launch = module.paint(**scene, softness=softness / size, image=image)
    return launch.autoLaunch(totalSize=(size, size))


def first_guess(ad, target, count):
    """Triangles at random, the largest at the back, each with the colour that lies under it."""
    random = np.random.default_rng(0)
    centres = random.uniform(0.05, 0.95, (count, 1, 2))
    angles = 2 * np.pi * (random.random((count, 1)) + np.arange(3) / 3)
    radii = np.geomspace(0.45, 0.1, count)[:, None, None]
    corners = centres + radii * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    x, y = np.int32(centres[:, 0] * len(target)).T
    colours = np.column_stack([target[y, x], np.full(count, 0.7)])
    scene = {"corners": corners, "colours": colours, "background": target.mean(axis=(0, 1))}
    return {name: ad.TensorXf(np.float32(value)) for name, value in scene.items()}


def fit(ad, target, count, steps):
    """Returns the scene, and the mean squared error before each step."""
    optimiser = Adam(lr=0.02, params=first_guess(ad, target, count))
    wanted, losses = ad.TensorXf(target), []
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        # Wide edges find the shapes; narrow ones and small steps then settle them.
        done = step / steps
        optimiser.set_learning_rate(0.02 * 0.1**done)
        image = paint(dict(optimiser.items()), len(target), softness=1.5 + 6 * (1 - done) ** 3)
        loss = dr.mean(dr.square(image - wanted), axis=None)
        dr.backward(loss)
        optimiser.step()
        optimiser["colours"] = dr.clip(optimiser["colours"], 0, 1)
        losses.append(loss.item())
        progress.set_postfix_str(f"{pictures.decibels(losses[-1]):.1f} dB", refresh=False)
    return {name: dr.detach(value) for name, value in optimiser.items()}, losses


def main():
    parser = pictures.parser(__doc__, "soft_triangles.png")
    parser.add_argument("--triangles", type=pictures.positive, default=48)
    parser.add_argument("--steps", type=pictures.positive, default=200)
    parser.add_argument("--size", type=pictures.positive, default=96, help="of the fitted image")
    options = parser.parse_args()
    if options.triangles > module.MAX_TRIANGLES:
        parser.error(f"the kernel takes at most {module.MAX_TRIANGLES} triangles")

    ad = pictures.arrays(options.backend)
    target = pictures.target(options.image, options.size)
    scene, losses = fit(ad, target, options.triangles, options.steps)

    # Triangles have no resolution, so the picture can be larger than the fit.
    size = max(options.size, 512)
    start = first_guess(ad, target, options.triangles)
    views = [paint(s, size, softness=3).numpy() for s in (start, scene)]
    pictures.save(options.output, *views, pictures.target(options.image, size))
    before, after = pictures.decibels(losses[0]), pictures.decibels(losses[-1])
    print(f"PSNR {before:.1f} dB to {after:.1f} dB. Start, fit and target: {options.output}")


if __name__ == "__main__":
    main()
