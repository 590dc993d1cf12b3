"""Textures and samplers against Dr.Jit's own filtering, in kernels and in functions."""

import itertools

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = f"""
struct Material {{ Texture2D<float3> albedo; SamplerState state; }};

[Differentiable] float sample1(Texture1D<float> t, SamplerState s, float p) {{ return t.Sample(s, p); }}
float3 sample2(Material m, float2 p) {{ return m.albedo.SampleLevel(m.state, p, 0); }}
[Differentiable] float4 sample3(Texture3D t, SamplerState s, float3 p) {{ return t.Sample(s, p); }}

[CUDAKernel] [Differentiable]
void all3(Texture1D<float> line, Texture2D<float3> image, Texture3D volume, SamplerState s,
          DiffTensorView p, DiffTensorView output)
{{
    {THREAD}
    if (i >= p.size(1)) return;
    let at = float3(p[0, i], p[1, i], p[2, i]);
    let b = image.SampleLevel(s, at.xy, 0);
    let c = volume.Sample(s, at);
    output[i] = line.Sample(s, at.x) + dot(b, float3(1, 2, 3)) + dot(c, float4(4, 5, 6, 7));
}}

float4 fetched(Texture2D<float3> t, int x, int y)
{{
    uint width, height;
    t.GetDimensions(width, height);
    return float4(t.Load(int3(x, y, 0)).xy, t[uint2(x, y)].z, 10 * width + height);
}}

[CUDAKernel] void plain(Texture2D<float3> t, TensorView<float> output)
{{ output[0] = t[uint2(1, 0)].y; }}
"""
SHAPES = {1: (5, 1), 2: (4, 3, 3), 3: (2, 3, 5, 4)}
MODES = list(itertools.product(dr.FilterMode, dr.WrapMode))
COUNT = 200


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def inputs(ad, modes):
    """Tracked texels for each dimension and tracked positions, then the textures."""
    rng = np.random.default_rng(1)
    texels = [tracked(ad.TensorXf(rng.random(shape))) for shape in SHAPES.values()]
    p = tracked(ad.TensorXf(rng.uniform(-2.5, 3.5, (3, COUNT))))
    options = {"use_accel": False, "filter_mode": modes[0], "wrap_mode": modes[1]}
    return [*texels, p], [getattr(ad, f"Texture{t.ndim - 1}f")(t, **options) for t in texels]


def mixed(a, b, c):
    return a + sum((k + 1) * x for k, x in enumerate([*b, *c]))


def by_drjit(ad, textures, p):
    x, y, z = (p[k].array for k in range(3))
    places = ad.Array1f(x), ad.Array2f(x, y), ad.Array3f(x, y, z)
    a, b, c = (texture.eval(at) for texture, at in zip(textures, places, strict=True))
    return mixed(a[0], b, c)


def by_functions(module, ad, textures, p):
    x, y, z = (p[k].array for k in range(3))
    line, image, volume = textures
    return mixed(
        module.sample1(line, line, x),
        module.sample2(module.Material(albedo=image, state=image), [x, y]),
        module.sample3(volume, volume, [x, y, z]),
    )


def by_kernel(module, ad, textures, p):
    line, image, volume = textures
    call = module.all3(
        line=line, image=image, volume=volume, s=line, p=p, output=dr.zeros(ad.Float, COUNT)
    )
    return call.autoLaunch(COUNT)


def derivatives(ad, modes, evaluate):
    """The value, its tangent, and the gradients of all texels and positions."""
    rng = np.random.default_rng(2)
    leaves, textures = inputs(ad, modes)
    for leaf in leaves:
        dr.set_grad(leaf, ad.TensorXf(rng.normal(size=leaf.shape)))
    y = evaluate(ad, textures, leaves[-1])
    tangent = dr.forward_to(y)
    leaves, textures = inputs(ad, modes)
    dr.backward(dr.dot(evaluate(ad, textures, leaves[-1]), ad.Float(rng.normal(size=COUNT))))
    return [y, tangent, *map(dr.grad, leaves)]


@pytest.mark.parametrize("route", [by_functions, by_kernel])
@pytest.mark.parametrize("modes", MODES, ids=lambda modes: "-".join(m.name for m in modes))
def test_values_and_derivatives_match_drjit(module, ad, modes, route):
    actual = derivatives(ad, modes, lambda *given: route(module, *given))
    for ours, theirs in zip(actual, derivatives(ad, modes, by_drjit), strict=True):
        assert_close(ours, to_numpy(theirs), 1e-4)


def test_loads_and_dimensions_of_a_texture_in_the_devices_own_memory(module, ad):
    texels = np.random.default_rng(3).random(SHAPES[2], "f4")
    found = module.fetched(
        ad.Texture2f(ad.TensorXf(texels)), ad.Int(2, 0, 3, -1), ad.Int(1, 3, 0, 0)
    )
    expected = np.column_stack([[texels[1, 2], texels[3, 0], [0] * 3, [0] * 3], [34] * 4])
    assert_close(found, expected.T)


def test_freeze_replays_for_a_tensor_of_another_height(module, ad):
    frozen = dr.freeze(lambda texels, y: module.fetched(texels, 1, y))
    for height in (2, 4, 8, 16):
        texels = ad.TensorXf(dr.arange(ad.Float, height * 6), (height, 2, 3))
        expected = [*to_numpy(texels)[-1, 1], 20 + height]
        assert_close(frozen(texels, dr.opaque(ad.Int, height - 1)), np.c_[expected])


@pytest.mark.parametrize("wrap", [dr.WrapMode.Repeat, dr.WrapMode.Clamp, dr.WrapMode.Mirror])
def test_freeze_replays_for_a_texture_of_another_size(module, ad, wrap):
    frozen = dr.freeze(lambda texture, x, y: module.fetched(texture, x, y))
    for height, width in ((3, 5), (5, 3), (4, 7), (4, 7), (2, 2)):
        texels = ad.TensorXf(dr.arange(ad.Float, height * width * 3), (height, width, 3))
        texture = ad.Texture2f(texels, use_accel=False, wrap_mode=wrap)
        found = frozen(texture, dr.opaque(ad.Int, width - 1), dr.opaque(ad.Int, height - 1))
        assert_close(found, np.c_[[*to_numpy(texels)[-1, -1], 10 * width + height]])
    assert frozen.n_recordings < 5


def test_a_tensor_of_many_channels(ad):
    source = (
        "float[11] at(Texture2D<float[11]> t, SamplerState s, float2 p) { return t.Sample(s, p); }"
    )
    texels = ad.TensorXf(np.random.default_rng(5).random((3, 4, 11)))
    texture, p = ad.Texture2f(texels, use_accel=False), ad.Array2f([0.3, 0.6], [0.45, 0.9])
    found = slang2drjit.loadSource(source).at(texels, texture, p)
    assert_close(ad.ArrayXf(found), to_numpy(ad.ArrayXf(texture.eval(p))))


@pytest.mark.parametrize("suffix, options", [("16", {}), ("8u", {}), ("8u", {"srgb": True})])
def test_narrow_texels_are_read_as_drjit_reads_them(module, ad, suffix, options):
    texels = np.random.default_rng(4).integers(0, 256, SHAPES[2], "u1")
    tensor = ad.TensorXu8(texels) if suffix == "8u" else ad.TensorXf16(texels / 64)
    texture = getattr(ad, f"Texture2f{suffix}")(tensor, use_accel=False, **options)
    p = ad.Array2f([0.3, 0.6], [0.45, 0.9])
    found = module.sample2({"albedo": texture, "state": texture}, p)
    assert_close(found, to_numpy(texture.eval(p)), 1e-3)


def test_a_kernel_without_derivatives_warns_of_tracked_texels(module, ad):
    (_, texels, *_), (_, image, _) = inputs(ad, MODES[0])
    with pytest.warns(slang2drjit.GradientWarning, match=r"'t' is Texture2D<float3>"):
        y = module.plain(t=image, output=ad.Float(0)).autoLaunch()
    assert y[0] == texels.numpy()[0, 1, 1]


def test_wrong_arguments_are_named(module, cpu):
    _, (line, image, _) = inputs(cpu, MODES[0])
    grey = cpu.Texture2f(dr.ones(cpu.TensorXf, (2, 2, 1)))
    for call, message in (
        (lambda: module.fetched(line, 0, 0), "Pass a Dr.Jit Texture2f"),
        (lambda: module.fetched(image.tensor().array, 0, 0), "Pass a Dr.Jit Texture2f"),
        (lambda: module.fetched(grey, 0, 0), r"3 channels, but got shape \(2, 2, 1\)"),
        (lambda: module.sample1(line, 1, 0.5), "'s' is SamplerState, but got int"),
        (lambda: module.plain(t=image, output=image), "'output' is TensorView<float>.*but got"),
    ):
        with pytest.raises(slang2drjit.ArgumentError, match=message):
            call()


def test_a_library_that_wants_more_of_textures_still_loads(cpu):
    module = load("""
        float4 mipped(Texture2D t, uint2 p) { return t.mips[1][p]; }
        float twice(float x) { return 2 * x; }""")
    assert module.twice(cpu.Float(3))[0] == 6
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"resources.md.*\n.*slang:2:"):
        module.mipped(None, cpu.Array2u(0))
