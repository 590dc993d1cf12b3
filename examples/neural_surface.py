"""Fit a surface to images by volume rendering, with a hash grid, a network and an eikonal loss."""

import math
from pathlib import Path

import drjit as dr
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))

TARGET = module.Teapot(size=1.0)
DISTANCE, BACKGROUND = 3, 1.0
SAMPLES = 32  # along each ray


def camera(ad, azimuth, elevation, size):
    """A ray for each pixel."""
    x, y = dr.meshgrid(*[dr.linspace(ad.Float, -1, 1, size)] * 2)
    right = ad.Array3f(math.cos(azimuth), math.sin(azimuth), 0)
    back = math.cos(elevation) * ad.Array3f(right.y, -right.x, 0) + [0, 0, math.sin(elevation)]
    dr.make_opaque(right, back)
    direction = dr.normalize(x * right - y * dr.cross(back, right) - DISTANCE * back)
    return DISTANCE * back + 0 * x, direction


def photograph(shape, albedo, eye, direction):
    sight = module.look(shape, eye, direction)
    p = eye + sight.depth * direction
    colour = module.lit(albedo(p), slang2drjit.grad(shape.distance, "p")(p))
    return dr.select(sight.gap < 5e-3, colour, BACKGROUND)


def take_photos(ad, count, size):
    """From all around. The eyes, directions and colours of all their pixels."""
    turns, heights = 2.4 * np.arange(count), np.linspace(-0.7, 0.9, count)
    rays = [camera(ad, *angles, size) for angles in zip(turns, np.arcsin(heights), strict=True)]
    eye, direction = (ad.Array3f(np.hstack(part)) for part in zip(*rays, strict=True))
    dr.eval(colour := photograph(TARGET, module.glaze, eye, direction))
    return eye, direction, colour


def render_volume(ad, surface, eye, direction, sharpness, random):
    """As in NeuS. Returns each ray's colour, and the field's gradient at each sample."""
    count = dr.width(eye) * SAMPLES
    ray, step = dr.arange(ad.UInt, count) // SAMPLES, dr.arange(ad.UInt, count) % SAMPLES
    eye, direction = (dr.gather(ad.Array3f, x, ray) for x in (eye, direction))
    middle = -dr.dot(eye, direction)
    half_chord = dr.safe_sqrt(1 - dr.squared_norm(eye + middle * direction))
    spacing = 2 * half_chord / SAMPLES
    offset = dr.gather(ad.Float, random.random(ad.Float, count // SAMPLES), ray)
    p = eye + (middle - half_chord + (ad.Float(step) + offset) * spacing) * direction

    distance, albedo = surface.distance(p), surface.albedo(p)
    normal = slang2drjit.grad(surface.distance, "p")(p)
    dr.eval(distance, albedo, normal)
    approach = dr.maximum(-dr.dot(normal, direction), 0) * spacing / 2
    before, after = (1 + dr.tanh(sharpness * (distance + x)) + 1e-4 for x in (approach, -approach))
    depth = dr.log(before / after)
    weight = dr.exp(-dr.block_prefix_sum(depth, SAMPLES)) * (1 - after / before)
    light = weight * (module.lit(albedo, normal) - BACKGROUND)
    return BACKGROUND + ad.Array3f([dr.block_sum(x, SAMPLES) for x in light]), normal


def first_guess(ad):
    weights = np.random.default_rng(0).normal(0, 0.15, module.WEIGHTS)
    return {"grid": dr.zeros(ad.Float, module.TABLE), "network": ad.Float(weights)}


def fit(ad, photos, steps, rays):
    optimiser, random = Adam(0.02, params=first_guess(ad)), dr.rng(seed=0)
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.02 * 0.1 ** (step / steps))
        pixels = random.integers(ad.UInt, rays, 0, dr.width(photos))
        eye, direction, wanted = (dr.gather(ad.Array3f, x, pixels) for x in photos)
        # The surface starts as fog, which can grow a handle or a spout, and hardens.
        sharpness = dr.opaque(ad.Float, 8 * 10 ** (step / steps))
        surface = module.NeuralSurface(**optimiser)
        colour, normal = render_volume(ad, surface, eye, direction, sharpness, random)
        error = dr.mean(dr.abs(colour - wanted), axis=None)
        eikonal = dr.mean(dr.square(dr.norm(normal) - 1))
        dr.backward(error + 0.03 * eikonal)
        optimiser.step()
        if step % 10 == 0:
            losses = f"error {error.item():.4f}, eikonal {eikonal.item():.4f}"
            progress.set_postfix_str(losses, refresh=False)
    return module.NeuralSurface(**{name: dr.detach(x) for name, x in optimiser.items()})


def picture(ad, shape, albedo, size):
    colour = photograph(shape, albedo, *camera(ad, 0.3, 0.3, size))
    return colour.numpy().T.reshape(size, size, 3)


def main():
    parser = pictures.parser(__doc__, "neural_surface.png", takes_image=False)
    parser.add_argument("--steps", type=pictures.positive, default=500)
    parser.add_argument("--rays", type=pictures.positive, help="default: 8192, or 512 on the CPU")
    parser.add_argument("--size", type=pictures.positive, default=256, help="of the picture")
    options = parser.parse_args()

    ad = pictures.arrays(options.backend)
    rays = options.rays or (8192 if "cuda" in ad.__name__ else 512)
    found = fit(ad, take_photos(ad, 40, 96), options.steps, rays)
    shapes = [(x, x.albedo) for x in (module.NeuralSurface(**first_guess(ad)), found)]
    views = [picture(ad, *shape, options.size) for shape in (*shapes, (TARGET, module.glaze))]
    pictures.save(options.output, *views)
    print(f"Start, fit and target, from a new viewpoint: {options.output}")

    folder = options.output.with_name(f"{options.output.stem}_export")
    slang2drjit.export(found.distance, folder, preview="surface")
    print(f"Shaders for an engine, and a live preview: {folder / 'index.html'}")


if __name__ == "__main__":
    main()
