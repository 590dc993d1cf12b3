"""What a scene can give a field, from a dictionary and from XML."""

import drjit as dr
import numpy as np
import pytest
from support import assert_close, load, to_numpy

import slang2drjit

mi = pytest.importorskip("mitsuba")
pytestmark = pytest.mark.mitsuba

from plugins import scenes  # noqa: E402

SOURCE = """
import slang2drjit.encodings;
import slang2drjit.mlp;

struct Lobe { float gain = 2; float2 shift; }
struct Wide
{
    float4 q = float4(1, 2, 3, 4);
    float3x3 turn;
    float2x3 rows;
    float terms[5];
    int2 counts = int2(1, -2);
    double exact = 0.5;
    Lobe lobes[2];
    float3 eval(float2 uv)
    {
        float3 a = mul(turn, float3(uv, 1));
        float b = q.w * counts.y + float(exact) + rows[1][0] * terms[3];
        return float3(a.x, b, lobes[1].gain * lobes[1].shift.y + lobes[0].shift.x);
    }
}

struct Latent
{
    Texture2D<float[5]> latent;
    SamplerState sampler;
    HashGrid<2, 1, 1, 4> grid;
    MLP<6, 2, 3, 1, Activation.Tanh> network;
    float3 eval(float3 wi, float3 wo, float2 uv)
    {
        let y = network.eval(concatenate(latent.Sample(sampler, uv), grid.eval(uv, 2)));
        return (1 + tanh(float3(y[0], y[1], y[2]))) * wo.z / 7;
    }
    float pdf(float3 wi, float3 wo) { return 0.5 / 3.14159265; }
    float3 sample(float3 wi, float2 u)
    {
        return float3(sqrt(1 - u.x * u.x) * float2(cos(6.2831853 * u.y), sin(6.2831853 * u.y)), u.x);
    }
}

struct Picture
{
    Texture2D<float3> image;
    SamplerState sampler;
    float3 eval(float2 uv) { return image.Sample(sampler, uv); }
}
struct Plain { float3 colour; float3 eval() { return colour; } }
struct Scaled
{
    DiffTensorView<float> data;
    float3 eval() { return data[0] * float3(1, 2, 3); }
}
struct Frame
{
    float3 eval(float3 wi, float3 wo, float3 tangent, float3 normal) { return normal + 2 * tangent; }
    float3 sample(float3 wi) { return wi; }
    float pdf(float3 wi, float3 wo) { return 1; }
    float3 albedo(float2 uv) { return float3(uv, 1); }
}
"""
TEXELS = np.random.default_rng(0).random((4, 3, 3), np.float32)


@pytest.fixture(autouse=True)
def plugins(variant):
    module = load(SOURCE)
    for name in ("Wide", "Picture", "Plain", "Scaled"):
        slang2drjit.mitsuba.registerTexture(name, getattr(module, name))
    for name in ("Latent", "Frame"):
        slang2drjit.mitsuba.registerBSDF(name, getattr(module, name))


def hit(u=0.25, v=0.5):
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv, si.wi = mi.Point2f(u, v), mi.Vector3f(0, 0, 1)
    return si


def wide():
    return {
        "type": "Wide",
        "turn": mi.ScalarTransform3f().translate([3, 0]).scale([2, 1]),
        "rows": mi.TensorXf([[1, 2, 3], [4, 5, 6]]),
        "terms": mi.Float(1, 2, 3, 4, 5),
        "lobes_0_shift": 0.5,
        "lobes_1_shift": mi.ScalarVector2f(6, 7),
    }


WIDE = [[3.5], [8.5], [14.5]]


def test_vectors_matrices_arrays_and_initial_values():
    texture = mi.load_dict(wide())
    params = mi.traverse(texture)
    assert {"q", "turn", "lobes_1_gain.value"} < params.keys() and "counts" not in params
    assert_close(texture.eval(hit()), WIDE)
    params.update({"terms": mi.TensorXf([0, 0, 0, 2, 0])})
    dr.enable_grad(tracked := [params[key] for key in ("q", "rows", "terms")])
    dr.backward(texture.eval(hit()).y)
    gradients = [to_numpy(dr.grad(x)).ravel().tolist() for x in tracked]
    assert gradients == [[0, 0, 0, -2], [0, 0, 0, 2, 0, 0], [0, 0, 0, 4, 0]]


def test_xml(tmp_path):
    np.save(tmp_path / "rôws.npy", np.arange(1, 7).reshape(2, 3))
    mi.Bitmap(TEXELS).write(str(tmp_path / "an image.pfm"))
    (tmp_path / "scene.xml").write_text(
        """<scene version="3.0.0">
          <shape type="sphere"><bsdf type="diffuse"><texture name="reflectance" type="Wide">
            <transform name="turn"><matrix value="2 0 3  0 1 0  0 0 1"/></transform>
            <string name="rows" value="rôws.npy"/> <string name="terms" value="1, 2, 3, 4, 5"/>
            <float name="lobes_0_shift" value="0.5"/> <string name="lobes_1_shift" value="6 7"/>
          </texture></bsdf></shape>
          <shape type="disk"><bsdf type="diffuse"><texture name="reflectance" type="Picture">
            <string name="image" value="an image.pfm"/> <string name="sampler" value="nearest"/>
          </texture></bsdf></shape>
        </scene>""",
        encoding="utf-8",
    )
    shapes = mi.load_file(str(tmp_path / "scene.xml")).shapes()
    found = sorted((x.bsdf().eval_diffuse_reflectance(hit()) for x in shapes), key=lambda x: x.z[0])
    assert_close(found[0], TEXELS[2, 0][:, None])
    assert_close(found[1], WIDE)


def test_each_way_to_give_a_texture():
    bitmap = {"type": "bitmap", "bitmap": mi.Bitmap(TEXELS), "raw": True, "accel": False}
    si = hit(mi.Float(0.05, 0.4, 1.3), mi.Float(0.9, -0.2, 0.5))
    mirrored = mi.Texture2f(mi.TensorXf(TEXELS), wrap_mode=dr.WrapMode.Mirror)
    for fields, modes in [
        ({"image": mi.TensorXf(TEXELS)}, {}),
        ({"image": mi.Bitmap(TEXELS), "sampler": "clamp"}, {"wrap_mode": "clamp"}),
        ({"image": bitmap}, {}),
        ({"image": mirrored}, {"wrap_mode": "mirror"}),
    ]:
        expected = to_numpy(mi.load_dict(bitmap | modes).eval(si))
        assert_close(mi.load_dict({"type": "Picture", **fields}).eval(si), expected)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("storage", [np.uint8, np.float16])
def test_a_bitmap_that_does_not_hold_floats(storage, raw):
    pixels = (TEXELS * 255).astype(storage)
    bitmap = {"type": "bitmap", "bitmap": mi.Bitmap(pixels), "raw": raw, "accel": False}
    bitmap["to_uv"] = mi.ScalarTransform3f().scale(3)  # which is no part of its texels
    expected = pixels / (255.0 if storage is np.uint8 else 1.0)
    if storage is np.uint8 and not raw:
        curve = ((expected + 0.055) / 1.055) ** 2.4
        expected = np.where(expected > 0.04045, curve, expected / 12.92)
    texels = mi.traverse(mi.load_dict({"type": "Picture", "image": bitmap}))["image"]
    assert_close(texels, expected, 1e-3)


@pytest.mark.parametrize("kind", ["Float", "TensorXf"])
def test_plugins_that_start_from_one_array_do_not_share_it(kind):
    start = getattr(mi, kind)([1, 1])
    first, second = (mi.load_dict({"type": "Scaled", "data": start}) for _ in range(2))
    dr.enable_grad(values := [start * 2, start * 3])
    for texture, value in zip((first, second), values, strict=True):
        mi.traverse(texture).update({"data": value})
    dr.backward(first.eval(hit()).x + second.eval(hit()).y)
    assert [dr.grad(x).array[0] for x in values] == [1, 2]
    assert start.array[0] == 1


def test_freeze_tells_structs_with_the_same_fields_apart():
    module = load("struct Gain<let N : int> { float k; float eval() { return N * k; } }")
    frozen = dr.freeze(lambda texture: texture.eval_1(hit()))
    for gain in (1, 2, 3, 1):
        slang2drjit.mitsuba.registerTexture("gain", module[f"Gain<{gain}>"])
        assert frozen(mi.load_dict({"type": "gain", "k": 5}))[0] == 5 * gain


def test_freeze_follows_a_texture_that_is_resized():
    texture = mi.load_dict({"type": "Picture", "image": mi.TensorXf(TEXELS), "sampler": "nearest"})
    frozen = dr.freeze(lambda texture, x: texture.eval(hit(x, x)))
    for height, width in ((2, 2), (2, 2), (4, 4), (2, 8), (8, 2)):
        texels = mi.TensorXf(dr.arange(mi.Float, height * width * 3), (height, width, 3))
        mi.traverse(texture).update({"image": texels})
        expected = to_numpy(texels)[int(0.6 * height), int(0.6 * width), :, None]
        assert_close(frozen(texture, dr.opaque(mi.Float, 0.6)), expected)
    assert frozen.n_recordings == 4


@pytest.mark.parametrize("key", ["latent", "grid", "network"])
def test_gradients_of_a_neural_material(key):
    rng = np.random.default_rng(1)
    sizes = {"latent": (3, 3, 5), "grid": 16, "network": 23}
    fields = {name: mi.TensorXf(rng.uniform(0, 0.3, size)) for name, size in sizes.items()}
    world = scenes.scene("prb", ball={"type": "sphere", "bsdf": {"type": "Latent", **fields}})
    scenes.assert_gradient(world, f"ball.bsdf.{key}", 8)


def test_the_normal_the_tangent_and_the_albedo():
    bsdf, si = mi.load_dict({"type": "Frame"}), hit()
    si.sh_frame.n, si.sh_frame.s = (0, 1, 0), (0, 0, 1)
    assert_close(bsdf.eval(mi.BSDFContext(), si, si.wi), [[0], [1], [2]])
    assert_close(bsdf.eval_diffuse_reflectance(si), [[0.25], [0.5], [1]])


@pytest.mark.parametrize("colours", ["mono", "spectral"])
def test_a_float3_gets_rgb_in_any_variant(variant, colours):
    variant(colours)

    def colour(given):
        return mi.load_dict({"type": "Plain", "colour": given}).eval_3(hit(0.5, 0.125))

    bitmap = {"type": "bitmap", "raw": True, "accel": False}
    assert_close(colour({"type": "Scaled", "data": mi.Float(2)}), [[2], [4], [6]])
    assert_close(colour(scenes.rgb(2, -1, 0.5)), [[2], [-1], [0.5]])
    assert_close(colour({"type": "Plain", "colour": [1, 2, 3]}), [[1], [2], [3]])
    assert_close(colour(bitmap | {"bitmap": mi.Bitmap(TEXELS)}), TEXELS[0, 1][:, None])
    assert_close(colour(bitmap | {"bitmap": mi.Bitmap(TEXELS[..., 0])}), [TEXELS[0, 1, :1]] * 3)
    refused = [{"type": "checkerboard"}, {"type": "srgb", "color": [0.1, 0.2, 0.3]}]
    refused += [{"type": "bitmap", "bitmap": mi.Bitmap(TEXELS)}] * (colours == "spectral")
    for given in refused:
        with pytest.raises(RuntimeError, match="'colour' is float3, which takes RGB, but in"):
            colour(given)


def test_a_tracked_array_is_refused_where_it_would_be_copied():
    dr.enable_grad(terms := mi.Float(1, 2, 3, 4, 5))
    with pytest.raises(RuntimeError, match="'terms' .* would lose the gradient"):
        mi.load_dict(wide() | {"terms": terms})


SLOPES = {  # at x = 2 and uv = (0.25, 0)
    "x * x * uv.x - x / 4 + (x > 1 ? x : 1 / uv.y)": 1.75,
    "uv.y > 0 ? x / uv.y : x": 1,
    "x * detach(x)": 2,
    "x + no_diff twice(x)": 1,
    "withRule(x)": 7,
    "withSubstitute(x)": 5,
    "max(x, 2) + abs(x - 2)": 0.5,
}


@pytest.mark.parametrize("number", range(len(SLOPES)))
def test_the_quick_route_for_polynomials_keeps_the_rules_for_derivatives(number):
    source = """
        [Differentiable] float twice(float x) { return 2 * x; }
        void rule(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 7 * d); }
        [BackwardDerivative(rule)] float withRule(float x) { return 2 * x; }
        [Differentiable] float substitute(float x) { return 5 * x; }
        [PrimalSubstitute(substitute)] float withSubstitute(float x) { return 2 * x; }
    """
    body = [*SLOPES][number]
    source += f"struct S {{ float x; float eval(float2 uv) {{ return {body}; }} }}"
    slang2drjit.mitsuba.registerTexture("slope", load(source).S)
    texture = mi.load_dict({"type": "slope", "x": 2})
    dr.enable_grad(x := mi.traverse(texture)["x.value"])
    dr.backward(texture.eval_1(hit(0.25, 0)))
    assert dr.grad(x)[0] == pytest.approx([*SLOPES.values()][number])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terms": "1 2"}, "'terms' is Array<float, 5>, which has 5 numbers, but got 2"),
        ({"terms": "many"}, "Give numbers, or the name of a .npy file"),
        ({"terms": "absent.npy"}, "there is no file 'absent.npy'"),
        ({"counts": "1 2.5"}, "'counts' is int2, but got str"),
        ({"counts": 1 << 40}, "cannot hold 1099511627776"),
        ({"q": {"type": "checkerboard"}}, "'q' is float4, but got"),
    ],
)
def test_a_value_that_does_not_fit(change, message):
    with pytest.raises(RuntimeError, match=message):
        mi.load_dict(wide() | change)
