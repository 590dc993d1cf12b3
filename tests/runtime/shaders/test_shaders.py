"""Compute shaders: system values, globals, launches, and the tools that take any kernel."""

import inspect
import pickle
import subprocess
import sys

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

LIBRARY = """
public uniform float bias;
namespace a { public uniform float shift; }
namespace b { public uniform float shift; }
public float biased(float x) { return x * bias + a::shift - 2 * b::shift; }
"""
SOURCE = """
import library;
#define KERNEL(x, y) [shader("compute")] [numthreads(x, y, 1)]
static const uint WIDTH = 2;
[[vk::constant_id(0)]] const int DEPTH = 2;

struct Group { uint3 id : SV_GroupID; uint index : sv_groupindex; };
RWStructuredBuffer<uint4> ids : register(u0);
[numthreads(WIDTH * 2, 3, DEPTH)]
void where(int3 id : SV_DispatchThreadID, Group group, uint2 local : SV_GroupThreadID)
{
    ids[(id.z * 6 + id.y) * 8 + id.x] = uint4(group.id.x + 10 * group.id.y, group.index, local);
}

struct Camera { float3 eye; column_major float2x3 lens; bool flips; };
struct Scene { StructuredBuffer<float> heights; float weights[2]; };
cbuffer Frame : register(b0) { float gain : packoffset(c0); float2x2 turn : packoffset(c1); };
[[vk::push_constant]] ConstantBuffer<Camera> camera;
[[vk::binding(1, 0)]] ParameterBlock<Scene> scene;
RWStructuredBuffer<float> result;
Texture2D unbounded[];
static float doubled = 2 * gain;

float seen(ConstantBuffer<Camera> c) { return mul(c.lens, c.eye)[c.flips ? 1 : 0]; }

KERNEL(4, 1) void main(uint i : SV_DispatchThreadID, uniform float bias)
{
    let height = scene.heights[i] * scene.weights[i % 2];
    result[i] = biased(height) * doubled + turn[0][1] * seen(camera) * bias;
}

float shaded(float x, float power = 2) { return biased(pow(x, power)) * gain * seen(camera); }

StructuredBuffer<float> values;
groupshared float partial[8];
KERNEL(8, 1) void squares(uint i : SV_DispatchThreadID, uint lane : SV_GroupIndex)
{
    partial[lane] = values[i] * values[i];
    for (uint step = 4; step > 0; step /= 2)
    {
        GroupMemoryBarrierWithGroupSync();
        if (lane < step) partial[lane] += partial[lane + step];
    }
    if (lane == 0) InterlockedAdd(result[0], sin(partial[0]));
}

[shader("compute")] void bindless() { result[0] = unbounded[0][uint2(0)].x; }
Texture2D<float> depths;
SamplerComparisonState lessEqual;
[shader("compute")] void shadow() { result[0] = depths.SampleCmpLevelZero(lessEqual, 0.5, 1); }
[numthreads(1, 1, 1)] void misplaced(uint id : SV_VertexID) { result[id] = 1; }

[shader("vertex")] float4 place(float3 p : POSITION) : SV_Position { return float4(p, gain); }
[shader("fragment")] float4 paint(float2 uv : UV) : SV_Target { return ddx(shaded(uv.x)); }
RaytracingAccelerationStructure world;
struct Payload { float t; };
[shader("raygeneration")] void trace() { Payload p; RayDesc r; TraceRay(world, 0, 1, 0, 0, 0, r, p); }
"""
SMALL = """
cbuffer Settings { float gain; };
StructuredBuffer<float2> points;
RWStructuredBuffer<float> result;
[numthreads(4, 1, 1)] void main(uint i : SV_DispatchThreadID) { result[i] = gain * points[i].y; }
float amplified(float x) { return gain * x; }
"""
RNG = np.random.default_rng(0)
EYE, LENS = RNG.random(3), RNG.random((2, 3))


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaders é")
    (folder / "library.slang").write_text(LIBRARY)
    (folder / "effect.hlsl").write_text(SOURCE, "utf-16", newline="\r\n")
    return slang2drjit.loadModule(folder / "effect.hlsl")


def small_call(module, ad, points=None):
    points = ad.TensorXf(np.arange(16).reshape(8, 2)) if points is None else points
    return module.main(gain=2, points=points, result=dr.zeros(ad.Float, 8))


def test_system_values_with_each_way_to_launch(module, ad):
    z, y, x = np.indices((2, 6, 8))
    expected = np.stack([x // 4 + y // 3 * 10, (z * 3 + y % 3) * 4 + x % 4, x % 4, y % 3], -1)
    for launch in (
        lambda call: call.autoLaunch((7, 4, 1)),
        lambda call: call.launchTotal(totalSize=(8, 6, 2)),
        lambda call: call.launchRaw(gridSize=(2, 2, 1)),
        lambda call: call.launchRaw((4, 3, 2), (2, 2, 1)),
    ):
        assert_close(launch(module.where(ids=dr.zeros(ad.TensorXu, (2, 6, 8, 4)))), expected)
    with pytest.raises(slang2drjit.ArgumentError, match=r"numthreads\(4, 3, 2\).*\(8, 6, 2\)"):
        module.where(ids=dr.zeros(ad.UInt, 4)).launchTotal((8, 6, 2), (8, 6, 2))


def test_every_kind_of_global_has_its_value_and_derivatives(module, ad):
    def run(heights, weights, lens, x):
        gain, own, shared, shift, turn, eye = (dr.gather(ad.Float, x, k) for k in range(6))
        return module.main(
            gain=gain,
            turn=[[9, turn], [9, 9]],
            camera=module.Camera(eye=[eye, 2, 3], lens=lens, flips=True),
            scene={"heights": heights, "weights": weights},
            bias=own,
            result=dr.zeros(ad.Float, 8),
            **{"global.bias": shared, "a.shift": shift, "b.shift": 0.25},
        ).autoLaunch(8)

    def oracle(heights, weights, lens, x):
        gain, own, shared, shift, turn, eye = x
        biased = heights * np.tile(weights, 4) * shared + shift - 0.5
        return biased * 2 * gain + turn * (lens @ [eye, 2, 3])[1] * own

    arrays = (ad.Float(RNG.random(8)), ad.Float(RNG.random(2)), ad.TensorXf(LENS))
    check(run, oracle, *arrays, ad.Float(RNG.random(6)))


def test_a_function_takes_the_globals_that_it_reads(module, ad):
    camera = {"eye": EYE, "lens": LENS, "flips": False}
    rest = {"camera": camera, "a.shift": 1, "b.shift": 0, "turn": "is not used"}
    check(
        lambda x, gain, bias: module.shaded(x, gain=gain, bias=bias, **rest),
        lambda x, gain, bias: (x * x * bias + 1) * gain * (LENS @ EYE)[0],
        *(ad.Float(RNG.random(n)) for n in (3, 3, 1)),
    )
    slope = slang2drjit.grad(module.shaded, "bias")(ad.Float(3), gain=2, bias=5, **rest)
    assert_close(slope, [18 * (LENS @ EYE)[0]])
    with pytest.raises(slang2drjit.ArgumentError, match="missing 'gain'"):
        module.shaded(ad.Float(1), bias=1, **rest)


def test_a_reduction_in_shared_memory(module, ad):
    check(
        lambda x, total: module.squares(values=x, result=total).autoLaunch(24),
        lambda x, total: total + np.sin(np.sum(x.reshape(3, 8) ** 2, axis=1)).sum(),
        ad.Float(RNG.random(24)),
        ad.Float(0.5),
    )


def test_only_the_users_names_show(module):
    assert not [name for name in dir(module) if "SLANG" in name or "s2d" in name.lower()]
    assert list(inspect.signature(module.squares).parameters) == ["result", "values"]


def test_bad_input_is_named(module, cpu):
    x = dr.ones(cpu.Float, 8)
    with pytest.raises(slang2drjit.ArgumentError, match="missing the argument 'values'"):
        module.squares(result=x)
    with pytest.raises(slang2drjit.ArgumentError, match="no parameter 'valeus'.*'values'"):
        module.squares(result=x, valeus=x)
    with pytest.raises(slang2drjit.ArgumentError, match="missing the argument 'gain'"):
        load(SMALL).main(points=x, result=x)
    for name, message in (
        ("place", "vertex shader"),
        ("paint", "fragment shader"),
        ("trace", "raygeneration shader"),
        ("bindless", "'unbounded'"),
        ("shadow", "'lessEqual'"),
        ("misplaced", "SV_VertexID"),
    ):
        with pytest.raises(slang2drjit.UnsupportedCapability, match=message):
            getattr(module, name)(result=x)


def test_past_the_end_of_a_buffer_is_zero_and_is_reported(ad):
    points = tracked(dr.ones(ad.TensorXf, (5, 2)))
    with pytest.warns(slang2drjit.BoundsWarning, match=r"\[[567]\] .* 'points', of shape \(5,\)"):
        result = small_call(load(SMALL), ad, points).autoLaunch(8)
        dr.backward(dr.sum(result))
        slang2drjit.synchronize()
    assert_close(result, [2] * 5 + [0] * 3)
    assert_close(dr.grad(points), [[0, 2]] * 5)


def test_a_custom_derivative_may_read_a_global_but_not_hide_one(ad):
    module = load("""
        uniform float gain;
        uniform float slope;
        RWStructuredBuffer<float> x;
        void backward(inout DifferentialPair<float> p, float d) { p = diffPair(p.p, d * slope); }
        [BackwardDerivative(backward)] float stepped(float v) { return floor(v * gain); }
        [numthreads(1, 1, 1)] void main() { x[0] = stepped(x[0]); }""")
    x, gain = tracked(ad.Float(1.7)), tracked(ad.Float(2))
    dr.backward(module.main(x=x * 1, gain=dr.detach(gain), slope=ad.Float(5)).autoLaunch())
    assert dr.grad(x)[0] == 5
    with pytest.raises(slang2drjit.GradientError, match="'stepped' has a custom derivative"):
        dr.backward(module.main(x=x * 1, gain=gain, slope=ad.Float(5)).autoLaunch())


def test_a_nan_is_traced_to_its_line(ad):
    points = dr.full(ad.TensorXf, 3e38, (8, 2))
    with pytest.raises(slang2drjit.NaNError, match=r"source\.slang:5"):
        small_call(load(SMALL, nanCheck=True), ad, points).autoLaunch(8)
        slang2drjit.synchronize()


def test_pickling_tuning_and_freezing(ad):
    module, expected = load(SMALL), np.arange(1, 16, 2) * 2
    assert_close(small_call(pickle.loads(pickle.dumps(module)), ad).autoLaunch(8), expected)
    report = slang2drjit.tune(small_call(module, ad), 8)
    assert {candidate.blockSize for candidate in report.candidates} == {(4, 1, 1)}
    frozen = dr.freeze(lambda x, gain: module.amplified(x, gain=gain))
    for gain in (2, 3):
        assert_close(frozen(dr.arange(ad.Float, 3), dr.opaque(ad.Float, gain)), np.arange(3) * gain)


def test_the_command_line_sees_the_globals(cpu, tmp_path):
    def command(*words):
        run = [sys.executable, "-m", "slang2drjit", *words]
        return subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    (tmp_path / "small.hlsl").write_text(SMALL)
    command("bundle", "small.hlsl", "--target", "cpu")
    listing = command("inspect", "small.s2d")
    assert "void main(float gain, StructuredBuffer<float2> points, RWStr" in listing
    assert "numthreads(4, 1, 1)" in listing and "amplified(float x, float gain)" in listing
    command("stubs", "small.s2d")
    assert "gain: _float_, points: " in (tmp_path / "small_slang.pyi").read_text()
    bundle, points = slang2drjit.loadBundle(tmp_path / "small.s2d"), dr.ones(cpu.TensorXf, (8, 2))
    dr.backward(dr.sum(small_call(bundle, cpu, tracked(points)).autoLaunch(8)))
    assert_close(dr.grad(points), [[0, 2]] * 8)
    assert bundle.amplified(cpu.Float(3), gain=2)[0] == 6


def test_grad_in_a_global_that_a_parameter_hides(ad):
    f = load("uniform float gain; float f(float gain) { return gain * ::gain; }").f
    assert_close(slang2drjit.grad(f, "global.gain")(ad.Float(3), **{"global.gain": 5}), [3])
