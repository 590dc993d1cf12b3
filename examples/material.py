"""Recover the roughness and the colour texture of a Slang BSDF from Mitsuba renders."""

from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))

COLOUR, ROUGHNESS = "ball.bsdf.colour.data", "ball.bsdf.roughness.value"
TRUE_ROUGHNESS, FIRST_ROUGHNESS = 0.2, 0.6

# In a single view, a highlight could just as well be painted on.
EYES = [(0, -8, 1), (5, -5, 3.5), (-6, -5.2, 0.2)]


def set_up(backend):
    mi.set_variant(f"{backend}_ad_rgb")
    lobes = mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.GlossyReflection
    slang2drjit.mitsuba.registerBSDF("glaze", module.Glaze, flags=lobes)


def studio(texels, roughness, size):
    """A ball that shows the whole texture to the first camera, under two lamps."""
    place = mi.ScalarTransform4f

    def camera(eye):
        return {
            "type": "perspective",
            "fov": 17,
            "to_world": place().look_at(list(eye), [0, 0, -0.05], [0, 0, 1]),
            "film": {"type": "hdrfilm", "width": size, "height": size},
        }

    def lamp(position, radiance):
        return {
            "type": "rectangle",
            "to_world": place().look_at(position, [0, 0, 0], [0, 0, 1]),
            "emitter": {"type": "area", "radiance": radiance},
        }

    colour = {"type": "bitmap", "bitmap": mi.Bitmap(texels), "raw": True}
    colour["to_uv"] = mi.ScalarTransform3f().scale([2, 1])
    return mi.load_dict(
        {
            "type": "scene",
            "integrator": {"type": "prb", "max_depth": 3},
            **{f"camera{i}": camera(eye) for i, eye in enumerate(EYES)},
            "sky": {"type": "constant", "radiance": 0.35},
            "key": lamp([-4, -4, 4], 22.0),
            "fill": lamp([6, -3, 0.5], 9.0),
            "floor": {"type": "disk", "to_world": place().translate([0, 0, -1]).scale(50)},
            "ball": {
                "type": "sphere",
                "bsdf": {"type": "glaze", "colour": colour, "roughness": roughness},
            },
        },
        optimize=False,  # or equal values would become one parameter
    )


def fit(photos, texels, steps):
    """Returns the texture and the roughness."""
    scene = studio(texels, FIRST_ROUGHNESS, len(photos[0]))
    params, photos = mi.traverse(scene), [mi.TensorXf(photo) for photo in photos]
    optimiser = Adam(lr=0.06, beta_2=0.9, params={key: params[key] for key in (COLOUR, ROUGHNESS)})
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.06 * 0.1 ** (step / steps))
        params.update(optimiser)
        view = step % len(photos)
        image, wanted = mi.render(scene, params, sensor=view, spp=8, seed=step + 1), photos[view]
        # Relative to the photo, or the noise of the highlights would drown all else.
        dr.backward(dr.mean(dr.square((image - wanted) / (wanted + 0.3)), axis=None))
        optimiser.step()
        optimiser[COLOUR] = dr.clip(optimiser[COLOUR], 0, 1)
        optimiser[ROUGHNESS] = dr.clip(optimiser[ROUGHNESS], 0.05, 1)
        progress.set_postfix_str(f"roughness {optimiser[ROUGHNESS][0]:.3f}", refresh=False)
    return optimiser[COLOUR].numpy(), optimiser[ROUGHNESS][0]


def render(texels, roughness, size, spp, view=0):
    return mi.render(studio(texels, roughness, size), sensor=view, spp=spp).numpy()


def main():
    parser = pictures.parser(__doc__, "material.png")
    parser.add_argument("--steps", type=pictures.positive, default=90)
    parser.add_argument("--size", type=pictures.positive, default=96, help="of the fitted render")
    options = parser.parse_args()
    set_up(pictures.arrays(options.backend).__name__.split(".")[1])

    target = pictures.target(options.image, max(options.size // 2, 2)) ** 2.2
    start = np.full_like(target, 0.3), FIRST_ROUGHNESS
    photos = [render(target, TRUE_ROUGHNESS, options.size, 128, i) for i in range(len(EYES))]
    found = fit(photos, start[0], options.steps)
    views = [render(*x, 2 * options.size, 64) for x in (start, found, (target, TRUE_ROUGHNESS))]
    pictures.save(options.output, *(np.maximum(view, 0) ** (1 / 2.2) for view in views))
    print(f"Roughness {FIRST_ROUGHNESS} to {found[1]:.3f}; the target's is {TRUE_ROUGHNESS}.")
    print(f"Start, fit and target: {options.output}")


if __name__ == "__main__":
    main()
