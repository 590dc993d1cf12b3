"""Recover the settings of a game's bloom and tone mapping from a picture that it made."""

import argparse
from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

post = slang2drjit.loadModule(Path(__file__).with_suffix(".hlsl"))

LEVELS = 5
START = {"threshold": 3, "scatter": 0.3, "exposure": -1.5, "saturation": 0.5, "tint": [0.3] * 3}
WANTED = {"threshold": 1.5, "scatter": 0.75, "exposure": 0.3, "saturation": 1.1}
WANTED["tint"] = [1.3, 0.9, 0.6]


def night(size):
    """The landscape after dark, with a moon and some lamps far brighter than white."""
    y, x = (np.mgrid[:size, :size, :1][:2] + 0.5) / size
    image = 0.25 * pictures.landscape(size) ** 2.2
    lights = [(0.68, 0.3, 0.12, [3, 2.8, 2.2]), (0.2, 0.72, 0.012, [90, 30, 6])]
    lights += [(0.45, 0.85, 0.015, [6, 40, 80]), (0.85, 0.74, 0.01, [20, 90, 25])]
    for cx, cy, radius, colour in lights:
        image += np.clip(0.5 + (radius - np.hypot(x - cx, y - cy)) * size, 0, 1) * colour
    return np.float32(image)


def render(frame, settings):
    """The passes, as an engine would run them. Each takes the settings that it uses."""

    def run(shader, shape, **textures):
        result = dr.zeros(type(frame), shape)
        call = shader(**settings, **textures, linearClamp=dr.FilterMode.Linear, result=result)
        return call.autoLaunch()

    def halved(image):
        return max(image.shape[0] // 2, 1), max(image.shape[1] // 2, 1), 3

    pyramid = [run(post.prefilter, halved(frame), source=frame)]
    for _ in range(LEVELS - 1):
        pyramid.append(run(post.downsample, halved(pyramid[-1]), source=pyramid[-1]))
    glow = pyramid.pop()
    for level in reversed(pyramid):
        glow = run(post.upsample, level.shape, source=level, blurred=glow)
    return run(post.toneMap, frame.shape, source=frame, blurred=glow)


def fit(ad, frame, target, steps):
    """Returns the settings, and the mean squared error before each step."""
    optimiser = Adam(lr=0.08, beta_2=0.95, params={k: ad.Float(x) for k, x in START.items()})
    losses = []
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.08 * 0.1 ** (step / steps))
        loss = dr.mean(dr.square(render(frame, dict(optimiser.items())) - target), axis=None)
        dr.backward(loss)
        optimiser.step()
        optimiser["scatter"] = dr.clip(optimiser["scatter"], 0, 1)
        losses.append(loss.item())
        progress.set_postfix_str(f"{pictures.decibels(losses[-1]):.1f} dB", refresh=False)
    return {name: dr.detach(value) for name, value in optimiser.items()}, losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out") / "bloom.png")
    parser.add_argument("--backend", choices=["cuda", "llvm"], help="default: the GPU, if any")
    parser.add_argument("--steps", type=pictures.positive, default=300)
    parser.add_argument("--size", type=pictures.positive, default=256)
    options = parser.parse_args()

    ad = pictures.arrays(options.backend)
    frame = ad.TensorXf(night(options.size))
    target = render(frame, WANTED)
    found, losses = fit(ad, frame, target, options.steps)

    pictures.save(options.output, *(render(frame, x).numpy() for x in (START, found, WANTED)))
    for name, value in found.items():
        print(f"{name:<11}{np.round(np.float64(value), 2)}, made with {WANTED[name]}")
    before, after = pictures.decibels(losses[0]), pictures.decibels(losses[-1])
    print(f"PSNR {before:.1f} dB to {after:.1f} dB. Start, fit and target: {options.output}")


if __name__ == "__main__":
    main()
