"""The networks of slang2drjit.mlp."""

import os
import re
import subprocess
import sys
from pathlib import Path

import drjit as dr
import numpy as np
import pytest
from drjit.opt import Adam
from runtime.neural import oracle
from support import THREAD, assert_close, check, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

# The type, its sizes and its activation. A barrier makes the CPU run the GPU's code for warps.
NETWORKS = {
    "single": ("MLP<3, 6, 2>", (3, 6, 6, 2), "ReLU"),
    "singleInWarps": ("MLP<5, 35, 3, 1, Activation.Tanh>", (5, 35, 3), "Tanh"),
    "tiled": ("HalfMLP<16, 32, 16>", (16, 32, 32, 16), "ReLU"),
    "tiledOdd": ("HalfMLP<3, 21, 5, 1, Activation.Sigmoid>", (3, 21, 5), "Sigmoid"),
    "tiledLarge": ("HalfMLP<2, 64, 1, 3, Activation.LeakyReLU>", (2, 64, 64, 64, 1), "LeakyReLU"),
}
WAITS = {"single": "", "tiledOdd": "GroupMemoryBarrierWithGroupSync();"}
SOURCE = """
import slang2drjit.mlp;

struct Field { MLP<2, 4, 2, 2, Activation.Tanh> net; };
float[2] unmarked(Field field, float[2] x) { return field.net.eval(x); }
[Differentiable] float[2] marked(HalfMLP<2, 4, 2, 2, Activation.Tanh> net, float[2] x)
{ return net.eval(x); }

struct Neural
{
    MLP<2, 4, 2, 2, Activation.Tanh> net;
    float eval(float3 wi, float3 wo) { return net.eval({wi.z, wo.z})[0]; }
    float pdf(float3 wi, float3 wo) { return 1; }
    float3 sample(float3 wi, float2 u) { return wi; }
}
""" + "".join(
    f"""
[CUDAKernel] [Differentiable] void {name}({type_} net, DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    if (i >= x.size(1)) return;
    {WAITS.get(name, "GroupMemoryBarrierWithWaveSync();")}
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
    on_gpu = dr.backend_v(x) == dr.JitBackend.CUDA
    source = re.sub(r"GroupMemoryBarrier\w+\(\);", "", SOURCE) if on_gpu else SOURCE
    call = getattr(load(source), name)(net=weights, x=x, y=y)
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


@pytest.mark.cuda_integration
@pytest.mark.parametrize("block", [(16, 8, 1), (7, 9, 2)])
def test_a_wide_network_in_a_grid_of_three_axes(block):
    """It needs over 48 KiB of shared memory, and there are more blocks than can run at once."""
    source = f"""import slang2drjit.mlp;
    [CUDAKernel] void wide(HalfMLP<1, 128, 1, 3> net, TensorView<float> x, DiffTensorView y)
    {{
        {THREAD}
        if (any(id >= uint3(y.size(2), y.size(1), y.size(0)))) return;
        y[id.z, id.y, id.x] = net.eval({{x[id.z, id.y, id.x]}})[0];
    }}"""
    ad, sizes, rng = dr.cuda.ad, (1, 128, 128, 128, 1), np.random.default_rng(0)
    w, x = oracle.random_weights(sizes, rng), to_half(rng.normal(size=(5, 101, 203)))
    y, dw, _ = oracle.run(sizes, w, x.reshape(1, -1), np.ones((1, x.size)), "ReLU", to_half)
    weights = tracked(ad.Float(w))
    call = load(source).wide(net=weights, x=ad.TensorXf(x), y=dr.zeros(ad.TensorXf, x.shape))
    dr.backward(outputs := call.launchTotal(blockSize=block, totalSize=x.shape[::-1]))
    assert_close(outputs, y.reshape(x.shape), 2e-3)
    assert_close(dr.grad(weights), dw, 2e-3)


def test_a_network_that_no_gpu_has_room_for(cpu):
    source = """import slang2drjit.mlp;
    [CUDAKernel] void huge(HalfMLP<1, 512, 1> net, DiffTensorView y) { y[0] = net.eval({1})[0]; }"""
    weights = dr.zeros(cpu.Float, 2 * 512 + 513 * 512 + 513)
    with pytest.raises(slang2drjit.UnsupportedCapability, match="huge.*bytes of shared memory"):
        load(source).huge(net=weights, y=dr.zeros(cpu.Float, 1)).autoLaunch(1)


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


@pytest.mark.mitsuba
def test_inside_a_mitsuba_bsdf(backend):
    mi = pytest.importorskip("mitsuba")
    mi.set_variant(f"{backend}_ad_rgb")
    flags = mi.BSDFFlags.GlossyReflection
    slang2drjit.mitsuba.registerBSDF("neural", load(SOURCE).Neural, flags=flags)
    sizes, rng = (2, 4, 4, 2), np.random.default_rng(4)
    w, z = oracle.random_weights(sizes, rng), rng.uniform(0.1, 1, (2, 9))
    bsdf = mi.load_dict({"type": "neural", "net": mi.Float(w)})
    weights = tracked(mi.traverse(bsdf)["net"])
    hit = dr.zeros(mi.SurfaceInteraction3f, 9)
    hit.wi, wo = (mi.Vector3f(np.sqrt(1 - row**2), 0, row) for row in z)
    # By pointer, as in a render, so that the call is symbolic.
    pointers = dr.gather(mi.BSDFPtr, mi.BSDFPtr(bsdf), dr.opaque(mi.UInt, 0, 9))
    value = pointers.eval(mi.BSDFContext(), hit, wo)[0]
    dr.backward(dr.sum(value))
    y, gradient, _ = oracle.run(sizes, w, z, np.array([[1.0] * 9, [0.0] * 9]), "Tanh")
    assert_close(value, y[0], 1e-4)
    assert_close(dr.grad(weights), gradient, 1e-4)


@pytest.mark.parametrize("name", ["singleInWarps", "tiled"])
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
    with pytest.raises(slang2drjit.ArgumentError, match="'net' is MLP<3.*80 weights, but got 79"):
        apply("single", dr.ones(cpu.Float, 79), dr.ones(cpu.TensorXf, (3, 4)))
    with pytest.raises(slang2drjit.ArgumentError, match="42 weights, but got 43"):
        load(SOURCE).marked(dr.ones(cpu.Float, 43), [0, 0])


def test_the_neural_texture_example_converges(ad):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "examples")
        import neural_texture
        import pictures
    _, losses = neural_texture.fit(ad, pictures.landscape(32), steps=100)
    assert pictures.decibels(losses[-1]) > 25


def gradients_after_each_load(ad, loads):
    sizes, rng = NETWORKS["single"][1], np.random.default_rng(3)
    w, x = oracle.random_weights(sizes, rng), rng.normal(size=(3, 173))
    expected = oracle.run(sizes, w, x, x[:2])[1]
    for _ in range(loads):
        load.cache_clear()
        weights = tracked(ad.Float(w))
        outputs = apply("single", weights, tracked(ad.TensorXf(x)))
        dr.backward(dr.sum(outputs * ad.TensorXf(x[:2].copy()), axis=None))
        assert_close(dr.grad(weights), expected, 1e-4)


def test_the_first_launch_of_each_loaded_library(cpu):
    """Early in a process, the loader's tables grow every few loads, which overwrites registers."""
    program = "from runtime.neural.test_mlp import *; gradients_after_each_load(dr.llvm.ad, 120)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
