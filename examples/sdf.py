"""Fit a shape to depth images and outlines, through a sphere tracer written in Slang."""

import argparse
from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))

TARGET = module.Teapot(size=1.0)
DISTANCE = 3


def random_rays(ad, random, count):
    """From all sides, towards the middle of the unit ball."""
    eye = DISTANCE * dr.normalize(ad.Array3f(random.normal(size=(3, count))))
    aim = ad.Array3f(random.uniform(-1, 1, (3, count)) * [[0.9], [0.5], [0.6]])
    return eye, dr.normalize(aim - eye)


def first_guess(ad, count):
    centres = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * [0.8, 0.25, 0.35]
    return ad.TensorXf(np.float32(np.column_stack([centres, np.full(count, 0.03)])))


def fit(ad, count, steps, rays):
    """Returns the balls, and the loss before each step."""
    optimiser = Adam(lr=0.02, params={"balls": first_guess(ad, count)})
    random, losses = np.random.default_rng(1), []
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.02 * 0.05 ** (step / steps))
        eye, direction = random_rays(ad, random, rays)
        wanted = module.look(TARGET, eye, direction)
        seen = module.look(module.Blobs(balls=optimiser["balls"]), eye, direction)
        both_hit = dr.maximum(seen.gap, wanted.gap) < 0.01
        # Where one ray grazes an edge, the other may hit something far behind it.
        depth = dr.select(both_hit, dr.minimum(dr.abs(seen.depth - wanted.depth), 0.15), 0)
        loss = dr.mean(dr.abs(seen.gap - wanted.gap) + 0.3 * depth)
        dr.backward(loss)
        optimiser.step()
        losses.append(loss.item())
        progress.set_postfix_str(f"loss {losses[-1]:.4f}", refresh=False)
    return dr.detach(optimiser["balls"]), losses


def picture(ad, shape, size):
    x, y = dr.meshgrid(*[dr.linspace(ad.Float, -1, 1, size)] * 2)
    eye = DISTANCE * ad.Array3f(0, -0.96, 0.28)
    direction = dr.normalize(ad.Array3f(x, -0.28 * y, -0.96 * y) - eye)
    return module.shade(shape, eye, direction).numpy().T.reshape(size, size, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out") / "sdf.png")
    parser.add_argument("--backend", choices=["cuda", "llvm"], help="default: the GPU, if any")
    parser.add_argument("--balls", type=pictures.positive, default=60)
    parser.add_argument("--steps", type=pictures.positive, default=300)
    parser.add_argument("--rays", type=pictures.positive, default=4096, help="in each step")
    options = parser.parse_args()
    if options.balls > module.MAX_BALLS:
        parser.error(f"the shape has at most {module.MAX_BALLS} balls")

    ad = pictures.arrays(options.backend)
    balls, losses = fit(ad, options.balls, options.steps, options.rays)
    shapes = [module.Blobs(balls=x) for x in (first_guess(ad, options.balls), balls)]
    pictures.save(options.output, *(picture(ad, shape, 320) for shape in (*shapes, TARGET)))
    print(f"Loss {losses[0]:.4f} to {losses[-1]:.4f}. Start, fit and target: {options.output}")


if __name__ == "__main__":
    main()
