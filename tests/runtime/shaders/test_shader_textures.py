"""RW textures, integer texels, layers, cubes, mip levels and Gather."""

import drjit as dr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime.shaders import filters
from support import assert_close, check, load

import slang2drjit

pytestmark = pytest.mark.parity

IMAGES = """
Texture2D<unorm float2> source;
RWTexture1D<float> line;
[format("rg32f")] RWTexture2D<unorm float2> image;
RWTexture3D<half> volume;
RWTexture2DArray<float> layers;

[numthreads(4, 4, 1)] void paint(uint2 p : SV_DispatchThreadID)
{
    image[p] *= source[p + uint2(1, 0)];
    image[p].y += line.Load(p.x) * volume[uint3(p, 1)];
    layers[uint3(p, 1)] = image[p].x * image[p].y;
}

Texture2D<int2> signed;
Buffer<uint> bins;
RWTexture2D<uint> counts;
RWBuffer<int4> gathered;
SamplerState nearest;

[numthreads(2, 2, 1)] void count(uint2 p : SV_DispatchThreadID)
{
    uint width, height, total;
    counts.GetDimensions(width, height);
    bins.GetDimensions(total);
    InterlockedAdd(counts[uint2(bins[p.x], 0)], signed.Load(int3(p, 0)).x);
    counts[uint2(0, 1)] = 100 * total + 10 * width + height;
    gathered[0] = signed.GatherGreen(nearest, 0.5);
}
"""
SAMPLED = """
SamplerState wrap;
Sampler2D<float2> mipped;
Texture1DArray<float> lines;
Texture2DArray<float> layers;
TextureCubeArray<float> cubes;
StructuredBuffer<float4> positions;
RWStructuredBuffer<float4> result;

float4 sampled(float4 p)
{
    return float4(mipped.SampleLevel(p.xy, p.w + 1).y, lines.Sample(wrap, p.xy),
                  dot(layers.Gather(wrap, p.xyz), float4(1, 2, 3, 4)),
                  cubes.SampleLevel(wrap, p, 0));
}
[numthreads(16, 1, 1)] void main(uint i : SV_DispatchThreadID) { result[i] = sampled(positions[i]); }

float loaded(Texture3D<float> t, int4 at) { return t.Load(at); }
float4 levels(Texture3D<float> t, int level, float3 step)
{
    uint w, h, d, count;
    t.GetDimensions(level, w, h, d, count);
    return float4(t.Load(int4(0, 0, 0, level)), 100 * w + 10 * h + d, count,
                  t.SampleGrad(wrap, 0.3, step, 0));
}
"""
RNG = np.random.default_rng(0)
REPEAT = dr.WrapMode.Repeat


def test_rw_textures_and_what_lies_outside(ad):
    def run(source, line, image, volume):
        passed = {"source": source, "line": line, "image": image, "volume": ad.TensorXf16(volume)}
        call = load(IMAGES).paint(**passed, layers=dr.zeros(ad.TensorXf, (2, 2, 3)))
        return image, call.autoLaunch((3, 2))

    def oracle(source, line, image, volume):
        image = image * np.pad(source[:, 1:], [(0, 0), (0, 1), (0, 0)])
        image[..., 1] += line.T * volume[1, ..., 0]
        return image, np.stack([np.zeros((2, 3)), image.prod(axis=-1)])

    shapes = (2, 3, 2), (3, 1), (2, 3, 2), (2, 2, 3, 1)
    check(run, oracle, *(ad.TensorXf(RNG.integers(1, 32, s) / 16) for s in shapes), tolerance=1e-3)


def test_an_rw_texture_that_is_left_out_is_as_large_as_the_source(ad):
    module = load("""Texture2D<float2> source; RWTexture2D<float> result;
        [numthreads(4, 4, 1)] void main(uint2 p : SV_DispatchThreadID)
        { if (p.x != 1) result[p] = source[p].y; }""")
    texels = RNG.random((3, 5, 2))
    result = module.main(source=ad.TensorXf(texels)).autoLaunch()
    assert_close(result, texels[..., 1:] * [[1], [0], [1], [1], [1]])


def test_integer_texels_and_typed_buffers(ad):
    signed = np.int32([[[1, -1], [2, 2**31 - 1]], [[4, -(2**31)], [8, 3]]])
    counts, gathered = dr.zeros(ad.TensorXu, (2, 3, 1)), dr.zeros(ad.Int, 4)
    passed = {"bins": ad.UInt(2, 7), "nearest": dr.FilterMode.Nearest, "gathered": gathered}
    load(IMAGES).count(signed=ad.TensorXi(signed), counts=counts, **passed).autoLaunch(1)
    assert counts.numpy()[..., 0].tolist() == [[0, 0, 5], [232, 0, 0]]
    assert list(gathered) == [-(2**31), 3, 2**31 - 1, -1]


@pytest.mark.parametrize("route", ["shader", "function"])
def test_mip_levels_layers_cubes_and_gather(ad, route):
    def run(p, lines, layers, cubes, *levels):
        module = load(SAMPLED)
        passed = {"mipped": ([*levels], REPEAT), "lines": lines, "layers": layers, "cubes": cubes}
        if route == "function":
            found = module.sampled(dr.unravel(ad.Array4f, p.array), wrap=REPEAT, **passed)
            return ad.TensorXf(dr.ravel(found), p.shape)
        return module.main(positions=p, result=p * 0, wrap=REPEAT, **passed).autoLaunch(16)

    def oracle(positions, lines, layers, cubes, *levels):
        def layer(x):
            return int(np.clip(round(x), 0, 1))

        return np.array([
            (
                filters.between_levels(filters.linear, levels, p[:2], p[3] + 1)[1],
                *filters.linear(lines[layer(p[1])], p[:1]),
                filters.gathered(layers[layer(p[2])], p[:2], 0) @ [1, 2, 3, 4],
                *filters.cube(cubes[layer(p[3])], p[:3]),
            )
            for p in positions
        ])  # fmt: skip

    rng = np.random.default_rng(1)
    shapes = (2, 3, 1), (2, 2, 3, 1), (2, 6, 2, 2, 1), (2, 5, 2), (1, 2, 2), (1, 1, 2)
    arrays = rng.uniform(-1.4, 1.4, (16, 4)), *map(rng.random, shapes)
    check(run, oracle, *map(ad.TensorXf, arrays))


def test_loads_sizes_and_gradients_choose_a_level(ad):
    levels = [np.full((4 >> k, max(2 >> k, 1), 4 >> k), k + 1, "f4") for k in range(3)]
    step = [ad.Float(0.25, 0.5, 2**1.5 / 4, 9), 0, 0]
    found = load(SAMPLED).levels(levels, ad.Int(0, 1, 2, 3), step, wrap=dr.FilterMode.Linear)
    assert_close(found, [[1, 2, 3, 0], [424, 212, 111, 111], [3] * 4, [1, 2, 2.5, 3]])


@settings(max_examples=25)
@given(sizes=st.tuples(*[st.integers(1, 9)] * 3), most=st.integers(1, 4))
def test_each_texel_of_each_mip_level_is_found(cpu, sizes, most):
    count, rng = min(most, max(sizes).bit_length()), np.random.default_rng(0)
    levels = [rng.random([max(n >> k, 1) for n in sizes], "f4") for k in range(count)]
    at = np.array(
        [(*at[::-1], k) for k, x in enumerate(levels) for at in np.ndindex(x.shape)], "i4"
    )
    found = load(SAMPLED).loaded(levels, cpu.Array4i(at.T))
    assert_close(found, np.concatenate([level.ravel() for level in levels]), 0)


def test_wrong_textures_are_named(cpu):
    def zeros(*shape):
        return dr.zeros(cpu.TensorXf, shape)

    good = {"mipped": (zeros(2, 2, 2), REPEAT), "lines": zeros(1, 1), "layers": zeros(1, 1, 1)}
    good |= {"cubes": zeros(1, 6, 1, 1), "wrap": REPEAT}
    for wrong, message in (
        ({"mipped": zeros(2, 2, 2)}, "'mipped' is Sampler2D.*a tuple"),
        ({"mipped": ([zeros(4, 2, 2), zeros(2, 2, 2)], REPEAT)}, r"level 1 has size \(2, 1\)"),
        ({"mipped": ([zeros(1, 1, 2)] * 2, REPEAT)}, "at most 1 mip levels"),
        ({"lines": []}, "empty list"),
        ({"layers": zeros(4, 4)}, r"\(layers, height, width, 1\)"),
        ({"layers": dr.zeros(cpu.TensorXu, (1, 1, 1))}, "TensorXf"),
        ({"cubes": zeros(1, 6, 2, 1)}, "six square faces"),
        ({"wrap": (REPEAT, REPEAT)}, "'wrap' is SamplerState"),
    ):
        with pytest.raises(slang2drjit.ArgumentError, match=message):
            load(SAMPLED).sampled(cpu.Array4f(1), **good | wrong)
    passed = {"source": zeros(1, 1, 2), "line": zeros(1), "layers": zeros(1, 1, 1)}
    passed["volume"] = dr.zeros(cpu.TensorXf16, (1, 1, 1))
    with pytest.raises(slang2drjit.ArgumentError, match=r"'image'.*\(height, width, 2\)"):
        load(IMAGES).paint(**passed, image=zeros(1, 1, 3)).autoLaunch()
