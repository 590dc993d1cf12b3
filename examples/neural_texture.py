"""Fit a neural texture to an image: two small grids of features, and a network that reads them."""

from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))


def decode(ad, parameters, size):
    # Slang filters the texels itself, so they need no copy in the GPU's texture memory.
    coarse, fine = (ad.Texture2f(parameters[grid], use_accel=False) for grid in ("coarse", "fine"))
    texture = module.NeuralTexture(coarse, fine, sampler=fine, network=parameters["network"])
    image = dr.zeros(ad.TensorXf, (size, size, 3))
    return module.decode(texture=texture, image=image).autoLaunch(totalSize=(size, size))


def first_guess(ad, size):
    random = np.random.default_rng(0)
    sides = {"coarse": max(size // 16, 2), "fine": max(size // 4, 2)}
    grids = {name: ad.TensorXf(random.normal(0, 0.1, (n, n, 4))) for name, n in sides.items()}
    return grids | {"network": ad.Float(random.normal(0, 0.2, module.WEIGHTS))}


def fit(ad, target, steps):
    """Returns the parameters, and the mean squared error before each step."""
    optimiser = Adam(lr=0.02, params=first_guess(ad, len(target)))
    wanted, losses = ad.TensorXf(target), []
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.02 * 0.2 ** (step / steps))
        loss = dr.mean(dr.square(decode(ad, optimiser, len(target)) - wanted), axis=None)
        dr.backward(loss)
        optimiser.step()
        losses.append(loss.item())
        progress.set_postfix_str(f"{pictures.decibels(losses[-1]):.1f} dB", refresh=False)
    return {name: dr.detach(value) for name, value in optimiser.items()}, losses


def main():
    parser = pictures.parser(__doc__, "neural_texture.png")
    parser.add_argument("--steps", type=pictures.positive, default=300)
    parser.add_argument("--size", type=pictures.positive, help="default: 512, or 96 on the CPU")
    options = parser.parse_args()

    ad = pictures.arrays(options.backend)
    size = options.size or (512 if "cuda" in ad.__name__ else 96)
    target = pictures.target(options.image, size)
    parameters, losses = fit(ad, target, options.steps)

    pictures.save(options.output, decode(ad, parameters, size).numpy(), target)
    count = sum(len(dr.ravel(value)) for value in parameters.values())
    print(
        f"PSNR {pictures.decibels(losses[-1]):.1f} dB from {count:,} numbers, for {target.size:,}."
    )
    print(f"Fit and target: {options.output}")


if __name__ == "__main__":
    main()
