"""Fitted functions of the kinds that people export, with inputs for them."""

from pathlib import Path

import numpy as np
from support import load

import slang2drjit

ROWS = 150
EXAMPLES = Path(__file__).parents[2] / "examples"
FIELD = """
import slang2drjit.encodings;
import slang2drjit.mlp;

typealias Grid = HashGrid<3, 4, 2, 8>;
typealias Network = MLP<Grid.Outputs + 12 + 4, 16, 1, 2, Activation.Tanh>;
static const int TABLE = Grid.WeightCount, WEIGHTS = Network.WeightCount;

struct Field
{
    Grid grid;
    Network network;

    float distance(float3 p)
    {
        let features = concatenate(grid.eval(0.5 + 0.5 * p, 4), frequencyEncoding<2>(p));
        return network.eval(concatenate(features, sphericalHarmonics<2>(normalize(p))))[0];
    }
}
"""


def example(name):
    return load((EXAMPLES / f"{name}.slang").read_text())


def directions(rng):
    found = rng.normal(size=(3, ROWS))
    found[2] = np.abs(found[2]) + 0.1
    return found / np.linalg.norm(found, axis=0)


def material(ad, rng):
    glaze = example("material").Glaze(colour=ad.Array3f(0.1, 0.35, 0.5), roughness=ad.Float(0.4))
    return glaze.eval, {"wi": directions(rng), "wo": directions(rng)}


def sdf(ad, rng):
    balls = ad.TensorXf(
        np.column_stack([rng.uniform(-0.5, 0.5, (40, 3)), rng.uniform(0.1, 0.2, 40)])
    )
    return example("sdf").Blobs(balls).distance, {"p": rng.uniform(-1, 1, (3, ROWS))}


def neural_texture(ad, rng):
    module = example("neural_texture")
    coarse, fine = (ad.Texture2f(ad.TensorXf(rng.normal(size=(n, n + 1, 4)))) for n in (3, 8))
    weights = ad.Float(rng.normal(0, 0.2, module.WEIGHTS))
    texture = module.NeuralTexture(coarse, fine, sampler=fine, network=weights)
    return texture.colour, {"uv": rng.uniform(-0.2, 1.2, (2, ROWS))}


def hash_grid(ad, rng):
    module = load(FIELD)
    table, weights = (ad.Float(rng.normal(0, 0.3, n)) for n in (module.TABLE, module.WEIGHTS))
    return module.Field(table, weights).distance, {"p": rng.uniform(-1, 1, (3, ROWS))}


def hash_grid_normal(ad, rng):
    distance, inputs = hash_grid(ad, rng)
    return slang2drjit.grad(distance, "p"), inputs


CASES = {x.__name__: x for x in (material, sdf, neural_texture, hash_grid, hash_grid_normal)}


def in_drjit(ad, function, inputs, **fixed):
    """Floats, integers and float vectors, from arrays with the rows last."""

    def array(x):
        if x.dtype.kind != "f":
            return (ad.Int if x.dtype.kind == "i" else ad.UInt)(x)
        return (getattr(ad, f"Array{len(x)}f") if x.ndim > 1 else ad.Float)(x)

    return function(**{name: array(x) for name, x in inputs.items()}, **fixed)
