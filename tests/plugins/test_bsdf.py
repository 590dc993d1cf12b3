"""Slang BSDFs in real renders, beside Mitsuba's own and beside finite differences."""

import subprocess
import sys

import drjit as dr
import numpy as np
import pytest
from support import assert_close, load, to_numpy

import slang2drjit
from slang2drjit import ArgumentError, GradientWarning, UnsupportedCapability

mi = pytest.importorskip("mitsuba")
pytestmark = pytest.mark.mitsuba

from plugins.scenes import SAMPLING, assert_chi_square  # noqa: E402

SOURCE = """
struct Diffuse : IDifferentiable
{
    float3 reflectance;
    @ float3 eval(float3 wi, float3 wo) { return reflectance * wo.z / PI; }
    COSINE_SAMPLING
}

struct Sample : IDifferentiable { float3 wo; float3 weight; float pdf; }

struct Metal : IDifferentiable
{
    float3 specular_reflectance;
    float alpha;

    @ float density(float3 h)
    {
        float t = dot(h.xy, h.xy) / (alpha * alpha) + h.z * h.z;
        return 1 / (PI * alpha * alpha * t * t);
    }
    @ float masking(float3 w)
    {
        return 2 / (1 + sqrt(1 + alpha * alpha * dot(w.xy, w.xy) / (w.z * w.z)));
    }
    @ float pdf(float3 wi, float3 wo) { return density(normalize(wi + wo)) * masking(wi) / (4 * wi.z); }
    @ float3 eval(float3 wi, float3 wo) { return specular_reflectance * pdf(wi, wo) * masking(wo); }
    Sample sample(float3 wi, float u1, float2 u2)
    {
        float3 v = normalize(float3(alpha * wi.xy, wi.z));
        float2 p = disk(u2), turn = length(v.xy) > 1e-3 ? normalize(v.xy) : float2(1, 0);
        p.y = lerp(sqrt(max(1 - p.x * p.x, 0)), p.y, (1 + v.z) / 2);
        float z = sqrt(max(1 - dot(p, p), 0)), s = length(v.xy);
        float2 m = float2(v.z * p.y - s * z, p.x) / (s * p.y + v.z * z);
        m = alpha * float2(turn.x * m.x - turn.y * m.y, turn.y * m.x + turn.x * m.y);
        float3 wo = reflect(-wi, normalize(float3(-m, 1)));
        return Sample(wo, specular_reflectance * masking(wo), pdf(wi, wo));
    }
}

// The count of trips depends on the directions; the tape is longer than fits in registers.
struct Layers : IDifferentiable
{
    float3 tint;
    float gloss;
    @ float3 eval(float3 wi, float3 wo)
    {
        float3 sum = 0, term = tint;
        [MaxIters(12)]
        for (int i = 0; i < 2 + int(9 * wo.z); i++)
        {
            sum += term * (1 + gloss * sin(i * wi.z + gloss));
            term *= tint * 0.5;
        }
        return sum * wo.z / (2 * PI);
    }
    COSINE_SAMPLING
}

struct Table : IDifferentiable
{
    DiffTensorView table;
    @ float eval(float3 wi, float3 wo) { return table[uint(wo.z * 3.99)] * wo.z / PI; }
    COSINE_SAMPLING
}

struct Glass
{
    float ior;
    float3 sample(float3 wi, float u, bool adjoint, out float3 wo, out float pdf, out float eta)
    {
        eta = wi.z > 0 ? ior : 1 / ior;
        float c = abs(wi.z), t = sqrt(max(1 - (1 - c * c) / (eta * eta), 0));
        float2 r = float2(c - eta * t, t - eta * c) / float2(c + eta * t, t + eta * c);
        pdf = dot(r, r) / 2;
        wo = float3(-wi.xy, wi.z);
        if (u <= pdf) { eta = 1; return 1; }
        pdf = 1 - pdf;
        wo = float3(-wi.xy / eta, wi.z > 0 ? -t : t);
        return adjoint ? 1 : 1 / (eta * eta);
    }
}

struct Bounce { float3 direction; float3 weight; float pdf; bool isDelta; }
struct Polished
{
    float3 color, coat;
    float3 eval(float3 wi, float3 wo) { return 0.75 * color * wo.z / PI; }
    float pdf(float3 wi, float3 wo) { return 0.75 * wo.z / PI; }
    Bounce sample(float3 wi, float3 u)
    {
        if (u.z <= 0.25) return Bounce(float3(-wi.xy, wi.z), coat, 0.25, true);
        return Bounce(cosine(u.xy), color, pdf(wi, cosine(u.xy)), false);
    }
}

enum Pattern { Plain, Striped }
struct Coat { float3 color; float gain; }
struct Everything
{
    Coat coat;
    Pattern pattern;
    int steps;
    bool dim;
    float3 eval(float3 view, float3 light, float2 uv, float3 position, float scale = 2)
    {
        float stripe = pattern == Pattern.Striped ? uv.x + position.y : 1;
        return coat.color * coat.gain * steps * stripe * (dim ? 0.5 : 1) * scale * light.z;
    }
    float pdf(float3 wo, float3 wi) { return wi.z / PI; }
    bool sample(float3 wo, float2 u, float lobe, out float3 wi) { wi = cosine(u); return lobe < 0.5; }
}
"""
RED = {"type": "rgb", "value": [0.7, 0.4, 0.2]}


def register(struct, flags=None, mark="[Differentiable]"):
    slang2drjit.mitsuba.registerBSDF(
        "slang", getattr(load(SAMPLING + SOURCE.replace("@", mark)), struct), flags
    )


def bitmap(channels, low=0.2, high=0.8):
    texels = np.random.default_rng(0).uniform(low, high, (4, 5, channels))
    # A GPU's texture unit interpolates with 8 bits, which is too coarse for finite differences.
    return {"type": "bitmap", "bitmap": mi.Bitmap(np.float32(texels)), "raw": True, "accel": False}


def scene(bsdf, integrator=None):
    """A ball on a floor. With two BSDFs, Mitsuba calls each through its dispatch."""
    place = mi.ScalarTransform4f
    return mi.load_dict(
        {
            "type": "scene",
            "integrator": {"type": integrator or "path", "max_depth": 3 if integrator else 6},
            "sensor": {
                "type": "perspective",
                "to_world": place().look_at([0, -4, 1.5], [0, 0, 0], [0, 0, 1]),
                "film": {"type": "hdrfilm", "width": 12, "height": 12, "rfilter": {"type": "box"}},
            },
            "sky": {"type": "constant", "radiance": 0.5},
            "lamp": {"type": "point", "position": [2, -3, 3], "intensity": 20.0},
            "ball": {"type": "sphere", "bsdf": bsdf},
            "floor": {"type": "rectangle", "to_world": place().translate([0, 0, -1.01]).scale(4)},
        },
        optimize=False,
    )


def assert_same_image(ours, theirs, spp=16, tolerance=1e-3):
    actual, expected = (to_numpy(mi.render(scene(x), spp=spp)) for x in (ours, theirs))
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def hits(count=64):
    rng = np.random.default_rng(1)
    si = dr.zeros(mi.SurfaceInteraction3f, count)
    si.wi, wo = (dr.normalize(mi.Vector3f(rng.normal(size=(3, count)))) for _ in range(2))
    si.uv, si.p = mi.Point2f(rng.random((2, count))), mi.Point3f(rng.random((3, count)))
    return si, wo, mi.Float(rng.random(count)), mi.Point2f(rng.random((2, count)))


class TestTwins:
    @pytest.mark.parametrize("textured", [False, True], ids=["constant", "texture"])
    def test_diffuse(self, textured):
        register("Diffuse", mi.BSDFFlags.DiffuseReflection)
        fields = {"reflectance": bitmap(3) if textured else RED}
        assert_same_image({"type": "slang", **fields}, {"type": "diffuse", **fields})

    def test_rough_metal(self):
        register("Metal")
        fields = {"specular_reflectance": RED, "alpha": bitmap(1, 0.1, 0.5)}
        twin = {"type": "roughconductor", "distribution": "ggx", **fields}
        assert_same_image({"type": "slang", **fields}, twin)

    def test_sampling_of_rough_metal(self):
        register("Metal")
        metal = {"type": "slang", "specular_reflectance": 1, "alpha": 0.4}
        assert_chi_square(mi.chi2.BSDFAdapter("slang", metal, [0.6, 0, 0.8]), 3)

    def test_glass(self):
        register("Glass", mi.BSDFFlags.DeltaReflection | mi.BSDFFlags.DeltaTransmission)
        twin = {"type": "dielectric", "int_ior": 1.5, "ext_ior": 1.0}
        assert_same_image({"type": "slang", "ior": 1.5}, twin)
        si, _, u1, u2 = hits()
        context = mi.BSDFContext(mi.TransportMode.Importance)
        (ours, weight), (theirs, expected) = (
            mi.load_dict(x).sample(context, si, u1, u2)
            for x in ({"type": "slang", "ior": 1.5}, twin)
        )
        assert_close(weight, to_numpy(expected))
        for name in ("wo", "pdf", "eta", "sampled_type"):
            assert_close(getattr(ours, name), to_numpy(getattr(theirs, name)), 1e-4)

    def test_smooth_and_delta_lobes(self):
        register("Polished", mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.DeltaReflection)
        si, _, u1, u2 = hits()
        si.wi.z = dr.abs(si.wi.z)
        parts = [{"type": "conductor"}, {"type": "diffuse", "reflectance": RED}]
        (ours, weight), (mirror, white), (matte, red) = (
            mi.load_dict(x).sample(mi.BSDFContext(), si, u1, u2)
            for x in ({"type": "slang", "color": RED, "coat": 1}, *parts)
        )
        for actual, delta, smooth in [
            (weight, white, red),
            (ours.wo, mirror.wo, matte.wo),
            (ours.pdf, 0.25, 0.75 * matte.pdf),
            (ours.sampled_type, mirror.sampled_type, matte.sampled_type),
        ]:
            assert_close(actual, to_numpy(dr.select(u1 <= 0.25, delta, smooth)), 1e-4)

    def test_within_twosided(self):
        register("Diffuse", mi.BSDFFlags.DiffuseReflection)
        si, wo, *_ = hits()
        ours, theirs = (
            mi.load_dict({"type": "twosided", "inner": {"type": x, "reflectance": RED}})
            for x in ("slang", "diffuse")
        )
        for context in (
            mi.BSDFContext(),
            mi.BSDFContext(mi.TransportMode.Radiance, mi.BSDFFlags.Glossy),
            mi.BSDFContext(mi.TransportMode.Radiance, mi.BSDFFlags.All, 1),
        ):
            assert_close(
                ours.eval(context, si, wo), to_numpy(theirs.eval(context, si, wo) + 0 * wo)
            )


def differences(world, key, direction, weights, spp, step=1e-2):
    params, images = mi.traverse(world), []
    value = type(params[key])(dr.detach(params[key]))
    for sign in (1, -1, 0):
        params[key] = value + direction * (sign * step)
        params.update()
        images.append(to_numpy(mi.render(world, spp=spp, seed=1)))
    return np.sum((images[0] - images[1]) * weights) / (2 * step)


def assert_gradients(world, keys, spp=8, tolerance=5e-3, forward=False):
    """Where no field steers the sampling, one seed gives the same paths to both methods."""
    rng, params = np.random.default_rng(2), mi.traverse(world)
    keys = [f"ball.bsdf.{key}" for key in keys]
    weights = rng.uniform(0.5, 1.5, (12, 12, 3))
    steps = {k: type(params[k])(rng.uniform(0.5, 1, dr.shape(params[k]))) for k in keys}
    expected = [differences(world, key, steps[key], weights, spp) for key in keys]
    for key in keys:
        dr.enable_grad(params[key])
        params.set_dirty(key)
    params.update()
    if forward:
        for key in keys:
            dr.set_grad(params[key], steps[key])
            dr.enqueue(dr.ADMode.Forward, params[key])
        dr.traverse(dr.ADMode.Forward, dr.ADFlag.ClearEdges)  # as far as a texture's own copy
        tangent = world.integrator().render_forward(world, params, seed=1, spp=spp)
        actual, expected = [np.sum(to_numpy(tangent) * weights)], [sum(expected)]
    else:
        world.integrator().render_backward(world, params, mi.TensorXf(weights), seed=1, spp=spp)
        actual = [np.sum(to_numpy(dr.grad(params[k]) * steps[k])) for k in keys]
    assert np.all(np.abs(expected) > 1)
    np.testing.assert_allclose(actual, expected, rtol=tolerance)


@pytest.mark.parametrize("integrator", ["path", "prb"])
class TestGradients:
    @pytest.mark.parametrize("mark", ["[Differentiable]", ""], ids=["marked", "unmarked"])
    @pytest.mark.parametrize("textured", [False, True], ids=["constants", "textures"])
    def test_through_a_loop(self, integrator, mark, textured):
        register("Layers", mark=mark)
        fields = (
            {"tint": bitmap(3), "gloss": bitmap(1)} if textured else {"tint": RED, "gloss": 0.4}
        )
        keys = [f"{name}.{'data' if textured else 'value'}" for name in fields]
        assert_gradients(scene({"type": "slang", **fields}, integrator), keys)

    def test_forward_mode(self, integrator):
        register("Layers", mark="" if integrator == "prb" else "[Differentiable]")
        world = scene({"type": "slang", "tint": bitmap(3), "gloss": 0.4}, integrator)
        assert_gradients(world, ["tint.data", "gloss.value"], forward=True)

    def test_a_field_that_steers_the_sampling(self, integrator):
        register("Metal")
        world = scene({"type": "slang", "specular_reflectance": RED, "alpha": 0.4}, integrator)
        assert_gradients(world, ["specular_reflectance.value", "alpha.value"], 2048, 3e-2)

    def test_a_view(self, integrator):
        register("Table")
        world = scene({"type": "slang", "table": mi.Float(0.2, 0.7, 0.4, 0.6)}, integrator)
        assert_gradients(world, ["table"])


def test_gradients_of_smooth_and_delta_lobes_together():
    register("Polished", mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.DeltaReflection)
    world = scene({"type": "slang", "color": RED, "coat": RED}, "path")
    with pytest.warns(GradientWarning, match="delta lobe"):
        assert_gradients(world, ["color.value", "coat.value"])


def test_a_tracked_field_on_a_delta_lobe_warns():
    register("Polished", mi.BSDFFlags.DiffuseReflection | mi.BSDFFlags.DeltaReflection)
    world = scene({"type": "slang", "color": RED, "coat": 1}, "prb")
    params = mi.traverse(world)
    dr.enable_grad(params["ball.bsdf.color.value"])
    with pytest.warns(GradientWarning, match="delta lobe.*'color'") as caught:
        dr.backward(dr.mean(mi.render(world, params, spp=1), axis=None))
    assert len(caught) == 1


EVERYTHING = {"type": "slang", "coat_color": [1, -2, 3], "coat_gain": 4, "pattern": "Striped"}
EVERYTHING |= {"steps": 3, "dim": True}


def test_every_kind_of_field_and_parameter():
    register("Everything")
    plugin, (si, wo, u1, u2) = mi.load_dict(EVERYTHING), hits()
    assert set(mi.traverse(plugin).keys()) == {"coat_color.value", "coat_gain.value"}
    assert mi.has_flag(plugin.flags(), mi.BSDFFlags.SpatiallyVarying)
    assert "steps = 3" in str(plugin)
    front = to_numpy(si.wi.z) > 0
    color = np.outer([12, -24, 36], to_numpy(si.uv.x + si.p.y) * front)
    value, pdf = plugin.eval_pdf(mi.BSDFContext(), si, wo)
    assert_close(value, color * np.maximum(to_numpy(wo.z), 0))
    assert_close(pdf, front * np.maximum(to_numpy(wo.z), 0) / np.pi)
    sample, weight = plugin.sample(mi.BSDFContext(), si, u1, u2)
    assert_close(weight, color * np.pi * (to_numpy(u1) < 0.5))
    assert_close(sample.pdf, front * (to_numpy(u1) < 0.5) * to_numpy(sample.wo.z) / np.pi)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": None}, "needs a value for int steps"),
        ({"stepz": 1}, "no field 'stepz'. Did you mean 'steps'"),
        ({"steps": 1.5}, "'steps' is int, but got float"),
        ({"coat_gain": "high"}, "'coat_gain' is float, but got str"),
        ({"coat_color": {"type": "diffuse"}}, "'coat_color' is float3, but got"),
        ({"pattern": "Stripes"}, "no case 'Stripes'. Did you mean 'Striped'"),
    ],
)
def test_a_scene_that_does_not_fit(change, message):
    register("Everything")
    with pytest.raises(RuntimeError, match=message):  # Mitsuba wraps what a plugin raises
        mi.load_dict({k: v for k, v in (EVERYTHING | change).items() if v is not None})


FITTING = {
    "field": "float k;",
    "eval": "float3 eval(float3 a, float3 b) { return k; }",
    "pdf": "float pdf(float3 a, float3 b) { return 1; }",
    "sample": "float3 sample(float3 a, float2 u) { return a; }",
}
UNFIT = [
    ("pdf", "", "method 'pdf' is missing. Declare float pdf"),
    (
        "pdf",
        "float3 pdf(float3 a, float3 b) { return 1; }",
        r"slang:\d+.*returns float3, not float",
    ),
    ("eval", "float3 eval(float3 a) { return 1; }", "no float3 parameter for the direction wo"),
    ("eval", "float3 eval(float3 a, float3 b, int n) { return 1; }", "takes int n, for which"),
    ("eval", "float3 eval<T>(float3 a, float3 b) { return 1; }", "'eval' is generic"),
    ("sample", "float3 sample(float3 a, inout uint seed) { return a; }", "inout parameter, 'seed'"),
    ("sample", "float3 sample(float3 a, float2 u, float2 v) { return a; }", "takes float2 v"),
    ("sample", "float3 sample(float3 a, float u, float3 v) { return a; }", "three random numbers"),
    ("sample", "float3 sample(float3 a, float2 uv) { return a; }", "texture coordinates"),
    ("sample", "float3 sample(float3 a, out float p) { p = 1; return a; }", "'p', which is none"),
    ("sample", "float3 sample(float3 a, out int pdf) { pdf = 1; return a; }", "as int, not float"),
    ("sample", "bool sample(float3 a) { return true; }", "gives no direction"),
    ("sample", "float3 sample(float3 a, out bool delta) { delta = true; return a; }", "no delta"),
    ("eval", "float4 eval(float3 a, float3 b) { return 1; }", "takes no wavelengths"),
    ("field", "float k; float* q;", "field 'q' is Ptr<float>"),
    ("field", "float k; float id;", "Mitsuba has taken the name 'id'"),
]


@pytest.mark.parametrize("number", range(len(UNFIT)))
def test_a_struct_that_does_not_fit(number):
    bodies = (" ".join((FITTING | {part: text}).values()) for part, text, _ in UNFIT)
    module = load("\n".join(f"struct S{i} {{ {body} }}" for i, body in enumerate(bodies)))
    with pytest.raises(ArgumentError, match=UNFIT[number][2]):
        slang2drjit.mitsuba.registerBSDF("unfit", getattr(module, f"S{number}"))


def test_a_view_that_does_not_fit():
    body = " ".join(FITTING.values()).replace(
        "float k;", "static const float k = 1; MLP<1, 2, 1, 1> n;"
    )
    slang2drjit.mitsuba.registerBSDF(
        "net", load(f"import slang2drjit.mlp; struct S {{ {body} }}").S
    )
    for count, message in ((6, "7 weights, but got 6"), (3, "three numbers for a vector")):
        with pytest.raises(RuntimeError, match=message):
            mi.load_dict({"type": "net", "n": mi.Float(range(count))})
    assert "n = [0, 1" in str(mi.load_dict({"type": "net", "n": mi.Float(range(7))}))


def test_arguments_that_do_not_fit():
    flag = mi.BSDFFlags
    for struct, flags, message in [
        ("cosine", None, "takes a struct type"),
        ("Diffuse", "glossy", "must be mi.BSDFFlags"),
        ("Diffuse", flag.FrontSide, "must name the BSDF's lobes"),
        ("Diffuse", flag.DeltaReflection, "must give a 'weight'"),
        ("Metal", flag.DeltaReflection | flag.GlossyReflection, "a bool 'delta'"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            register(struct, flags)


def test_a_scalar_variant_is_refused():
    register("Diffuse")
    mi.set_variant("scalar_rgb")
    reason = "part of a Dr.Jit kernel. The current one is scalar_rgb"
    with pytest.raises(UnsupportedCapability, match=reason):
        register("Diffuse")
    with pytest.raises(RuntimeError, match=reason):
        mi.load_dict({"type": "slang", "reflectance": 1})


def test_mitsuba_is_optional():
    script = "import sys; sys.modules['mitsuba'] = None; import slang2drjit as s\n"
    script += "s.mitsuba.registerBSDF('name', None)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UnsupportedCapability: registerBSDF needs Mitsuba" in result.stderr
