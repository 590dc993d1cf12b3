"""Fit a latent texture and a small network to a layered BSDF, then render both in Mitsuba."""

from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pictures
from drjit.opt import Adam
from tqdm import trange

import slang2drjit

module = slang2drjit.loadModule(Path(__file__).with_suffix(".slang"))


def first_guess(texels):
    random = np.random.default_rng(0)
    return {
        "latent": mi.TensorXf(random.normal(0, 0.1, (texels, texels, module.LATENTS))),
        "decoder": mi.Float(random.normal(0, 0.2, module.WEIGHTS)),
    }


def neural_material(parameters):
    latent = mi.Texture2f(parameters["latent"], use_accel=False, wrap_mode=dr.WrapMode.Repeat)
    return module.NeuralMaterial(latent=latent, sampler=latent, decoder=parameters["decoder"])


def fit(parameters, steps, batch):
    """On pairs of directions that a renderer would ask for. No image is needed."""
    optimiser, target, random = Adam(0.02, params=parameters), module.Layered(), dr.rng(seed=0)
    for step in (progress := trange(steps, desc="Fitting", unit="step")):
        optimiser.set_learning_rate(0.02 * 0.05 ** (step / steps))
        uv, towards_eye = (random.random(mi.Point2f, (2, batch)) for _ in range(2))
        wi = mi.warp.square_to_cosine_hemisphere(towards_eye)
        wo = target.sample(wi, random.random(mi.Point3f, (3, batch)))
        wo.z = dr.abs(wo.z)
        wanted, found = (x.eval(wi, wo, uv) for x in (target, neural_material(optimiser)))
        # In logarithms, or the highlights would drown all else.
        loss = dr.mean(dr.abs(dr.log((found + 0.01) / (wanted + 0.01))), axis=None)
        dr.backward(loss)
        optimiser.step()
        if step % 20 == 0:
            progress.set_postfix_str(f"error {loss.item():.1%}", refresh=False)
    return {name: dr.detach(value) for name, value in optimiser.items()}


def render(bsdf, size, spp):
    place = mi.ScalarTransform4f

    def lamp(position, radiance):
        return {
            "type": "rectangle",
            "to_world": place().look_at(position, [0, 0, 0], [0, 0, 1]),
            "emitter": {"type": "area", "radiance": radiance},
        }

    scene = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 3},
        "camera": {
            "type": "perspective",
            "fov": 17,
            "to_world": place().look_at([0, -7.5, 3], [0, 0, -0.05], [0, 0, 1]),
            "film": {"type": "hdrfilm", "width": size, "height": size},
        },
        "sky": {"type": "constant", "radiance": 0.3},
        "key": lamp([-4, -4, 4], 26.0),
        "fill": lamp([6, -3, 0.5], 12.0),
        "floor": {"type": "disk", "to_world": place().translate([0, 0, -1]).scale(50)},
        "ball": {"type": "sphere", "bsdf": bsdf},
    }
    return np.maximum(mi.render(mi.load_dict(scene), spp=spp).numpy(), 0) ** (1 / 2.2)


def main():
    parser = pictures.parser(__doc__, "neural_material.png", takes_image=False)
    parser.add_argument("--steps", type=pictures.positive, default=800)
    parser.add_argument("--batch", type=pictures.positive, default=8192, help="samples in a step")
    parser.add_argument("--texels", type=pictures.positive, default=96, help="along each side")
    parser.add_argument("--size", type=pictures.positive, default=192, help="of each render")
    options = parser.parse_args()
    mi.set_variant(f"{pictures.arrays(options.backend).__name__.split('.')[1]}_ad_rgb")
    slang2drjit.mitsuba.registerBSDF("layered", module.Layered)
    slang2drjit.mitsuba.registerBSDF("neural", module.NeuralMaterial)

    start = first_guess(options.texels)
    found = fit(start, options.steps, options.batch)
    bsdfs = {"type": "neural", **start}, {"type": "neural", **found}, {"type": "layered"}
    pictures.save(options.output, *(render(bsdf, options.size, 48) for bsdf in bsdfs))
    print(f"Start, fit and target: {options.output}")

    folder = options.output.with_name(f"{options.output.stem}_export")
    slang2drjit.export(neural_material(found).eval, folder, preview="material")
    print(f"Shaders for an engine, and a live preview: {folder / 'index.html'}")


if __name__ == "__main__":
    main()
