"""The networks of slang2drjit.mlp."""

import drjit as dr
import numpy as np
import pytest
from drjit.opt import Adam
from neural import oracle
from support import THREAD, assert_close, check, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

# The type, its sizes and its activation. The barrier gives the CPU warps, as a GPU always has.
NETWORKS = {
    "single": ("MLP<3, 10, 2>", (3, 10, 10, 2), "ReLU"),
    "singleInWarps": ("MLP<5, 35, 3, 1, Activation.Tanh>", (5, 35, 3), "Tanh"),
    "tiled": ("HalfMLP<16, 32, 16>", (16, 32, 32, 16), "ReLU"),
    "tiledOdd": ("HalfMLP<3, 21, 5, 1, Activation.Sigmoid>", (3, 21, 5), "Sigmoid"),
    "tiledLarge": ("HalfMLP<2, 64, 1, 3, Activation.LeakyReLU>", (2, 64, 64, 64, 1), "LeakyReLU"),
}
SOURCE = """
import slang2drjit.mlp;

struct Field { MLP<2, 4, 2, 2, Activation.Tanh> net; };
float[2] unmarked(Field field, float[2] x) { return field.net.eval(x); }
[Differentiable] float[2] marked(HalfMLP<2, 4, 2, 2, Activation.Tanh> net, float[2] x)
{ return net.eval(x); }
""" + "".join(
    f"""
[CUDAKernel] [Differentiable] void {name}({type_} net, DiffTensorView x, DiffTensorView y)
{{
    {THREAD} {"GroupMemoryBarrierWithGroupSync();" * name.endswith("Warps")}
    if (i >= x.size(1)) return;
    float input[{sizes[0]}];
    [ForceUnroll] for (int k = 0; k < {sizes[0]}; k++) input[k] = x[k, i];
    let output = net.eval(input);
    [ForceUnroll] for (int k = 0; k < {sizes[-1]}; k++) y[k, i] = output[k];
}}"""
    for name, (type_, sizes, _) in NETWORKS.items()
)


def apply(name, weights, x):
    count = x.shape[1]
    y = dr.zeros(type(x), (NETWORKS[name][1][-1], count))
    call = getattr(load(SOURCE), name)(net=weights, x=x, y=y)
    return call.launchTotal(blockSize=(64, 1, 1), totalSize=(count, 1, 1))


def to_half(x):
    return x.astype(np.float16).astype(np.float64)


@pytest.mark.parametrize("name", NETWORKS)
def test_values_and_gradients(ad, backend, name):
    """The last warp is partly there, and dy is far too small for a half."""
    _, sizes, activation = NETWORKS[name]
    rng, count = np.random.default_rng(0), 200_013 if backend == "cuda" else 173
    w, x = oracle.random_weights(sizes, rng), to_half(rng.normal(size=(sizes[0], count)))
    dy = rng.normal(1, 1, (sizes[-1], count)) * 1e-9
    is_half = name.startswith("tiled")
    y, dw, dx = oracle.run(sizes, w, x, dy, activation, to_half if is_half else np.asarray)
    weights, inputs = tracked(ad.Float(w)), tracked(ad.TensorXf(x))
    outputs = apply(name, weights, inputs)
    dr.backward(dr.sum(outputs * ad.TensorXf(dy), axis=None))
    tolerance = 2e-3 if is_half else 1e-4
    assert_close(outputs, y, tolerance)
    assert_close(dr.grad(weights), dw, tolerance)
    # Among many samples, a few have a unit so near a kink that rounding decides its side.
    wrong = np.abs(to_numpy(dr.grad(inputs)) - dx).max(0) > tolerance * np.abs(dx).max()
    assert wrong.sum() <= count // 1000


def test_forward_mode(ad):
    sizes, rng = NETWORKS["single"][1], np.random.default_rng(1)
    check(
        lambda w, x: apply("single", w, x),
        lambda w, x: oracle.run(sizes, w, x, np.zeros((2, 5)))[0],
        ad.Float(oracle.random_weights(sizes, rng)),
        ad.TensorXf(rng.normal(size=(3, 5))),
        modes=("forward",),
    )


@pytest.mark.parametrize("name", ["unmarked", "marked"])
def test_as_a_plain_function(ad, name):
    sizes, rng, function = (2, 4, 4, 2), np.random.default_rng(2), getattr(load(SOURCE), name)
    check(
        lambda w, x: ad.Array2f(function(w if name == "marked" else {"net": w}, x)),
        lambda w, x: oracle.run(sizes, w, x, x, "Tanh")[0],
        ad.Float(oracle.random_weights(sizes, rng)),
        ad.Array2f(rng.normal(size=(2, 5))),
    )


@pytest.mark.parametrize("name", ["single", "tiled"])
def test_training(ad, name):
    sizes, rng = NETWORKS[name][1], np.random.default_rng(3)
    x = rng.uniform(-1, 1, (sizes[0], 64))
    target = ad.TensorXf(np.sin(x[:2].sum(0) + np.arange(sizes[-1])[:, None]))
    optimiser, losses = Adam(lr=0.02, params={"w": ad.Float(oracle.random_weights(sizes, rng))}), []
    for _ in range(150):
        error = apply(name, optimiser["w"], tracked(ad.TensorXf(x))) - target
        losses.append(dr.mean(dr.square(error), axis=None))
        dr.backward(losses[-1])
        optimiser.step()
    assert losses[-1].array[0] < losses[0].array[0] / 100


def test_weights_of_the_wrong_length(cpu):
    with pytest.raises(slang2drjit.ArgumentError, match="'net' is MLP<3.*172 weights, but got 171"):
        apply("single", dr.ones(cpu.Float, 171), dr.ones(cpu.TensorXf, (3, 4)))
    with pytest.raises(slang2drjit.ArgumentError, match="42 weights, but got 43"):
        load(SOURCE).marked(dr.ones(cpu.Float, 43), [0, 0])
