"""Pointers, buffers and bindless handles, in kernels and in functions."""

import gc

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = f"""
struct Light : IDifferentiable {{ float3 position; float power; }};
struct Mixed {{ float weight; uint id; }};
struct Plain {{ float a; }};
struct Padded {{ half a; float4 b; }};
struct Node {{ float value; Node* next; }};
struct Scene {{ float* scale; StructuredBuffer<float>.Handle tables[3]; }};

[CUDAKernel] void pointers(float* input, Light* lights, float* output, uint n)
{{ {THREAD} if (i < n) output[i] = input[i] * lights[i].power + lights[i].position.y; }}

[CUDAKernel] void bindless(Scene scene, StructuredBuffer<uint> which,
                           DescriptorHandle<RWStructuredBuffer<float>> output)
{{ {THREAD} if (i < which.getCount()) output[i] = scene.tables[which[i]][i] * scene.scale[0]; }}

[CUDAKernel] void elements(StructuredBuffer<float3> points, StructuredBuffer<Mixed> mixed,
                           StructuredBuffer<float3x3> turn,
                           RWStructuredBuffer<Atomic<uint>> count, RWStructuredBuffer<Light> lights)
{{
    {THREAD}
    count[0].add(2);
    lights[i].position = mul(turn[0], points.Load(i)) * mixed[i].weight;
    lights[i].power = lights.Load(i).power + mixed[i].id;
}}

[CUDAKernel] void bytes(ByteAddressBuffer input, RWByteAddressBuffer output)
{{
    {THREAD}
    uint size; input.GetDimensions(size);
    output.InterlockedAdd(0, size);
    output.InterlockedAddF32(4, input.Load<float>(4 * i));
    if (i == 0) output.Store<float3>(8, input.Load<float3>(4));
    if (i == 0) output.Store(20, input.Load2(0).y);
}}

[CUDAKernel] void shifted(StructuredBuffer<half> input, RWStructuredBuffer<half> output, int by)
{{ {THREAD} output[i + by] = input[i + by] + half(1); }}

[CUDAKernel] [Differentiable]
void scaled(DiffTensorView input, StructuredBuffer<float> scales, DiffTensorView output)
{{ {THREAD} if (i < input.size(0)) output[i] = input[i] * no_diff scales[i]; }}

[CUDAKernel] void padded(StructuredBuffer<Padded> input, TensorView<float> output) {{}}
[CUDAKernel] void linked(Node* input, TensorView<float> output) {{}}

[Differentiable] float marked(StructuredBuffer<Light> lights, ByteAddressBuffer words, uint i, float x)
{{ return lights[i].position.y * lights[2 - i].power * x + words.Load<float2>(4 * i).y * x; }}
float unmarked(StructuredBuffer<float3>.Handle points[2], StructuredBuffer<uint> order, uint i)
{{ return dot(points[i % 2][order[i]], points[0].Load(i)); }}
float fields(StructuredBuffer<Mixed> mixed, uint i) {{ return mixed[i].weight + mixed[i].id; }}
[Differentiable] float unpaired(StructuredBuffer<Plain> input, float x) {{ return input[0].a * x; }}
float3 turned(StructuredBuffer<float3x3> turns, uint i) {{ return mul(turns[i], float3(1, 2, 3)); }}
float viaPointer(float* input) {{ return input[0]; }}
"""
RNG = np.random.default_rng(0)
MIXED = np.array([(0.5, 7), (2.0, 9), (-1.0, 11)], [("weight", "f4"), ("id", "u4")])


def threads(n):
    return {"blockSize": (n, 1, 1), "gridSize": (1, 1, 1)}


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_pointers_read_and_write_only_their_own_array(module, ad):
    x, lights = RNG.random(70, "f4"), RNG.random((70, 4), "f4")
    output = dr.zeros(ad.Float, 70)
    sibling = ad.Float(output)
    module.pointers(input=ad.Float(x), lights=ad.TensorXf(lights), output=output, n=70).autoLaunch()
    assert_close(output, x * lights[:, 3] + lights[:, 1])
    assert not sibling.numpy().any()


def test_an_array_of_handles_in_a_struct(module, ad):
    tables, which = RNG.random((3, 50), "f4"), RNG.integers(0, 3, 50)
    scene = module.Scene(scale=ad.Float(2), tables=[ad.Float(table) for table in tables])
    output = dr.zeros(ad.Float, 50)
    result = module.bindless(scene=scene, which=ad.UInt(which), output=output).autoLaunch(50)
    assert result is output
    assert_close(output, 2 * tables[which, np.arange(50)])


def test_buffers_of_vectors_and_structs(module, ad):
    points, lights = RNG.random((3, 3), "f4"), dr.ones(ad.TensorXf, (3, 4))
    turn, count = RNG.random((1, 3, 3), "f4"), ad.UInt(0)
    given = {"points": ad.Array3f(points.T), "mixed": MIXED, "turn": turn, "count": count}
    module.elements(**given, lights=lights).launchRaw(**threads(3))
    positions = points @ turn[0].T * MIXED["weight"][:, None]
    assert_close(lights, np.column_stack([positions, 1 + MIXED["id"]]))
    assert count[0] == 6
    assert_close(module.turned(turn, ad.UInt(0)), turn[0] @ [[1], [2], [3]])


def test_byte_addresses_with_atomics_of_two_types(module, ad):
    x, output = np.float32([1.5, 2.25, 3, 4]), dr.zeros(ad.UInt, 6)
    module.bytes(input=ad.Float(x), output=output).launchRaw(**threads(4))
    assert output[0] == 4 * 16
    assert output.numpy()[1:].view("f4").tolist() == [10.75, 2.25, 3, 4, 2.25]


def test_an_odd_number_of_halves_and_an_overrun(module, ad):
    x = dr.arange(ad.Float16, 5)
    assert_close(module.shifted(input=x, by=0).launchRaw(**threads(5)), [1, 2, 3, 4, 5])
    with pytest.warns(slang2drjit.BoundsWarning, match=r"\[5\] is out of range for '(in|out)put'"):
        y = module.shifted(input=x, by=1).launchRaw(**threads(5))
        slang2drjit.synchronize()
    assert_close(y, [0, 2, 3, 4, 5])


def test_a_buffer_lives_until_the_backward_pass(module, ad):
    x = tracked(dr.ones(ad.Float, 64))
    y = module.scaled(input=x, scales=dr.arange(ad.Float, 64) + 1).autoLaunch()
    gc.collect()
    dr.eval([dr.arange(ad.Float, 64) * -k for k in range(8)])  # would reuse its memory
    dr.backward(dr.sum(y))
    assert_close(dr.grad(x), np.arange(64) + 1)


def test_a_tracked_byte_address_buffer_in_a_kernel_warns(module, ad):
    call = module.bytes(input=tracked(dr.ones(ad.Float, 4)), output=dr.zeros(ad.UInt, 6))
    with pytest.warns(slang2drjit.GradientWarning, match="'input'.*only a DiffTensorView"):
        call.launchRaw(**threads(4))


def test_what_cannot_be_passed_says_why(module, cpu):
    x = dr.ones(cpu.Float, 8)
    for kernel in (module.padded, module.linked):
        with pytest.raises(slang2drjit.UnsupportedCapability, match="no padding"):
            kernel(input=x)
    with pytest.raises(slang2drjit.UnsupportedCapability, match="is a pointer"):
        module.viaPointer(x)
    with pytest.raises(
        slang2drjit.ArgumentError, match=r"'scales' is StructuredBuffer<float>.*UInt"
    ):
        module.scaled(input=x, scales=cpu.UInt(1))
    for points in (x, dr.ones(cpu.TensorXf, (3, 4))):
        with pytest.raises(slang2drjit.ArgumentError, match="elements are 3 numbers each"):
            call = module.elements(points=points, mixed=MIXED, turn=x, count=cpu.UInt(0), lights=x)
            call.launchRaw(**threads(1))


def test_slang_differentiates_a_function_through_buffers(module, ad):
    i = np.array([0, 1, 2, 2])
    check(
        lambda lights, words, x: module.marked(lights, words, ad.UInt(i), x),
        lambda lights, words, x: (lights[i, 1] * lights[2 - i, 3] + words[i + 1]) * x,
        ad.TensorXf(RNG.random((3, 4))),
        ad.Float(RNG.random(4)),
        ad.Float(RNG.random(4)),
    )


def test_drjit_differentiates_a_function_through_handles(module, ad):
    i, order = np.arange(3), np.array([2, 0, 0])
    check(
        lambda a, b: module.unmarked([a, b], ad.UInt(order), ad.UInt(i)),
        lambda a, b: np.sum(np.stack([a, b])[i % 2, order] * a, axis=1),
        ad.TensorXf(RNG.random((3, 3))),
        ad.TensorXf(RNG.random((3, 3))),
    )


def test_a_function_reads_records(module, ad):
    assert_close(module.fields(MIXED, ad.UInt(2, 0)), [10, 7.5])


def test_a_function_differentiates_structs_that_are_not_marked(module, ad):
    check(lambda a: module.unpaired(a, ad.Float(2)), lambda a: 2 * a, ad.Float(3))
