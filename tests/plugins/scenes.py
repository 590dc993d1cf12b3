"""Slang twins of Mitsuba's own plugins, and small scenes to compare them in."""

import drjit as dr
import mitsuba as mi
import numpy as np
from support import load, to_numpy

import slang2drjit

SAMPLING = """
static const float PI = 3.14159265358979;

// Mitsuba's concentric mapping, so that twins draw the same paths.
float2 disk(float2 u)
{
    float2 p = 2 * u - 1;
    if (all(p == 0)) return p;
    bool steep = abs(p.x) < abs(p.y);
    float radius = steep ? p.y : p.x, angle = PI / 4 * (steep ? p.x : p.y) / radius;
    if (steep) angle = PI / 2 - angle;
    return radius * float2(cos(angle), sin(angle));
}
float3 cosine(float2 u) { float2 p = disk(u); return float3(p, sqrt(max(1 - dot(p, p), 0))); }

#define COSINE_SAMPLING \\
    float pdf(float3 wi, float3 wo) { return wo.z / PI; } \\
    float3 sample(float3 wi, float2 u) { return cosine(u); }
"""
TWINS = """
struct Matte
{
    float3 reflectance = 0.5;
    float3 eval(float3 wi, float3 wo) { return reflectance * wo.z / PI; }
    float3 albedo() { return reflectance; }
    COSINE_SAMPLING
}
struct Matte4
{
    float4 reflectance;
    float4 eval(float3 wi, float3 wo, float4 wavelengths) { return reflectance * wo.z / PI; }
    COSINE_SAMPLING
}

bool isFirst(float2 uv) { return (frac(uv.x) > 0.5) == (frac(uv.y) > 0.5); }
struct Checks
{
    float3 color0, color1;
    float3 eval(float2 uv) { return isFirst(uv) ? color0 : color1; }
}
struct Checks4
{
    float4 color0, color1;
    float4 eval(float2 uv, float4 wavelengths) { return isFirst(uv) ? color0 : color1; }
}

struct Sky
{
    float3 colour;
    float sun = 0;
    float3 towards = float3(0.48, -0.6, 0.64);
    float3 radiance(float3 d) { return colour + sun * exp(20 * (dot(d, towards) - 1)); }
}
struct Sky4
{
    float4 colour;
    float4 radiance(float3 direction, float4 wavelengths) { return colour; }
}

struct Henyey
{
    float g;
    float eval(float3 wi, float3 wo)
    {
        return (1 - g * g) / (4 * PI * pow(1 + g * g + 2 * g * dot(wi, wo), 1.5));
    }
    float3 sample(float3 wi, float2 u)
    {
        float s = (1 - g * g) / (1 - g + 2 * g * u.x), z = (1 + g * g - s * s) / (2 * g);
        float2 turn = sqrt(max(1 - z * z, 0)) * float2(cos(2 * PI * u.y), sin(2 * PI * u.y));
        float side = wi.z >= 0 ? 1 : -1, a = -1 / (side + wi.z), b = wi.x * wi.y * a;
        return turn.x * float3(1 + side * wi.x * wi.x * a, side * b, -side * wi.x)
            + turn.y * float3(b, side + wi.y * wi.y * a, -wi.y) - z * wi;
    }
}

struct Fog
{
    float sigma_t;
    float3 tint;
    float slack = 1;
    float density(float3 position) { return sigma_t; }
    float3 albedo(float3 position) { return tint; }
    float majorant() { return slack * sigma_t; }
}
struct Fog4
{
    float sigma_t;
    float4 tint;
    float slack;
    float density(float3 position) { return sigma_t; }
    float4 albedo(float3 position, float4 wavelengths) { return tint; }
    float majorant() { return slack * sigma_t; }
}

struct Lens
{
    float fov = 40, aperture_radius, focus_distance;
    void ray(float2 film, float2 aperture, out float3 origin, out float3 direction)
    {
        origin = float3(aperture_radius * disk(aperture), 0);
        direction = focus_distance * float3((1 - 2 * film) * tan(radians(fov / 2)), 1) - origin;
    }
}
"""
KINDS = {"Matte": "BSDF", "Checks": "Texture", "Sky": "Emitter", "Henyey": "Phase"}
KINDS |= {"Fog": "Medium", "Lens": "Sensor"}
SIZE = 12


def register_twins():
    """Each under its own name."""
    for name, struct in vars(load(SAMPLING + TWINS)).items():
        if kind := KINDS.get(name.removesuffix("4")):
            getattr(slang2drjit.mitsuba, f"register{kind}")(name, struct)


def rgb(*value):
    return {"type": "rgb", "value": value}


def camera(**properties):
    return {
        "type": "perspective",
        "fov": 40,
        "to_world": mi.ScalarTransform4f().look_at([0, -4, 1.5], [0, 0, 0], [0, 0, 1]),
        "film": {"type": "hdrfilm", "width": SIZE, "height": SIZE, "rfilter": {"type": "box"}},
        **properties,
    }


def scene(integrator="path", **parts):
    """A ball on a floor under a sky, or other parts in their place."""
    description = {
        "type": "scene",
        "integrator": {"type": integrator, "max_depth": 4},
        "sensor": camera(),
        "sky": {"type": "constant"},
        "ball": {"type": "sphere"},
        "floor": {"type": "disk", "to_world": mi.ScalarTransform4f().translate([0, 0, -1.01])},
    }
    return mi.load_dict(description | parts, optimize=False)


def ball_of(medium):
    return {"type": "sphere", "bsdf": {"type": "null"}, "interior": medium}


def image(world, spp=16, seed=0):
    return to_numpy(mi.render(world, spp=spp, seed=seed))


def assert_same_image(actual, expected, tolerance=2e-3):
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < tolerance, error


def assert_gradient(world, key, spp=16, step=1e-2, tolerance=5e-3):
    """Of a weighted sum of the pixels, along a random direction, beside central differences."""
    rng, params = np.random.default_rng(2), mi.traverse(world)
    value, weights = type(params[key])(params[key]), rng.uniform(0.5, 1.5, (SIZE, SIZE, 3))
    direction = type(value)(rng.uniform(0.5, 1, dr.shape(value)))

    def loss(sign):
        params.update({key: value + direction * (sign * step)})
        return np.sum(image(world, spp, seed=1) * weights)

    expected = (loss(1) - loss(-1)) / (2 * step)
    dr.enable_grad(value)
    params.update({key: value})
    world.integrator().render_backward(world, params, mi.TensorXf(weights), seed=1, spp=spp)
    assert abs(expected) > 1
    np.testing.assert_allclose(np.sum(to_numpy(dr.grad(value) * direction)), expected, tolerance)


def assert_chi_square(adapted, dimensions):
    test = mi.chi2.ChiSquareTest(
        mi.chi2.SphericalDomain(), *adapted, dimensions, sample_count=200_000, res=21, ires=16
    )
    assert test.run(quiet=True), test.messages
