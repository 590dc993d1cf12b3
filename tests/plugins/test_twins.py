"""Each kind of plugin renders what a built-in one does, in each kind of variant."""

import drjit as dr
import numpy as np
import pytest
from support import assert_close, load, to_numpy

import slang2drjit

mi = pytest.importorskip("mitsuba")
pytestmark = pytest.mark.mitsuba

from plugins import scenes  # noqa: E402
from plugins.scenes import assert_same_image, ball_of, camera, image, rgb, scene  # noqa: E402

RAMP = {"type": "spectrum", "value": [(360, 0.1), (600, 0.9), (830, 0.3)]}


@pytest.fixture(autouse=True)
def twins(variant):
    scenes.register_twins()  # in RGB, so each other variant also shows that this outlasts a change


def everything(names, colour, fog_colour, light):
    """One scene with all six kinds. `names` are their types, and then two names of fields."""
    bsdf, texture, emitter, phase, medium, sensor, radiance, albedo = names
    place = mi.ScalarTransform4f().translate
    cube = place(-1.1).scale([5, 2.2, 2.2])
    fog = {"type": medium, "sigma_t": 1.5, albedo: fog_colour, "phase": {"type": phase, "g": 0.6}}
    if medium == "heterogeneous":
        # The denser half is outside the ball. At the majorant, rounding would end shadow rays.
        grid = {"type": "gridvolume", "data": mi.TensorXf(np.tile([[1.5], [3]], (2, 2, 1, 1)))}
        fog["sigma_t"] = grid | {"to_world": cube, "filter_type": "nearest"}
    else:
        fog |= {"to_world": cube, "slack": 2}
    checks = {"type": texture, "color0": colour, "color1": 0.25}
    return scene(
        "volpath",
        sensor=camera(type=sensor, aperture_radius=0.1, focus_distance=3.0),
        sky={"type": emitter, radiance: light},
        ball=ball_of(fog),
        floor={
            "type": "rectangle",
            "to_world": place([0, 0, -1.01]).scale(2),
            "bsdf": {"type": bsdf, "reflectance": checks},
        },
    )


BUILT_IN = ("diffuse", "checkerboard", "constant", "hg", "heterogeneous", "thinlens")
BUILT_IN += ("radiance", "albedo")
IN_RGB = ("Matte", "Checks", "Sky", "Henyey", "Fog", "Lens", "colour", "tint")
SPECTRAL = ("Matte4", "Checks4", "Sky4", "Henyey", "Fog4", "Lens", "colour", "tint")


@pytest.mark.parametrize(
    ("colours", "names", "values"),
    [
        ("rgb", IN_RGB, (rgb(0.8, 0.4, 0.1), rgb(0.5, 0.7, 0.9), rgb(1, 2, 3))),
        ("mono", IN_RGB, (rgb(0.8, 0.4, 0.1), rgb(0.5, 0.7, 0.9), rgb(1, 2, 3))),
        ("spectral", IN_RGB, (0.75, 0.8, {"type": "d65"})),
        ("spectral", SPECTRAL, (RAMP, RAMP, rgb(1, 2, 3))),
    ],
    ids=["rgb", "mono", "spectral-grey", "spectral-float4"],
)
def test_all_kinds_in_one_scene(variant, colours, names, values):
    """Both draw the same paths, but for a few where rounding decides otherwise."""
    variant(colours)
    expected = image(everything(BUILT_IN, *values), 64)
    light = 1.0 if values[2] == {"type": "d65"} else values[2]  # grey gets that by itself
    assert_same_image(image(everything(names, *values[:2], light), 64), expected, 5e-3)
    slang2drjit.synchronize()  # with nothing to report


@pytest.mark.parametrize("colours", ["mono_polarized", "spectral_polarized"])
def test_a_polarized_variant_depolarizes(variant, colours):
    variant(colours)
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.wi, wo = mi.Vector3f(0, 0.6, 0.8), mi.Vector3f(0, 0, 1)
    si.wavelengths = dr.full(type(si.wavelengths), 550)
    for ours, theirs, value in [
        ({"type": "Matte"}, {"type": "diffuse"}, lambda x: x.eval(mi.BSDFContext(), si, wo)),
        ({"type": "Sky", "colour": 1}, {"type": "constant"}, lambda x: x.eval(si)),
    ]:
        assert_close(value(mi.load_dict(ours)), to_numpy(value(mi.load_dict(theirs))), 1e-4)
    lens = {"aperture_radius": 0.1, "focus_distance": 3.0}
    sky, ball = {"type": "Sky", "colour": 1}, {"type": "sphere", "bsdf": {"type": "Matte"}}
    expected = image(scene(sensor=camera(type="thinlens", **lens)))
    ours = scene(sensor=camera(type="Lens", **lens), sky=sky, ball=ball)
    assert_same_image(image(ours), expected)


def test_a_colour_comes_back_from_its_spectrum(variant):
    variant("spectral")
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.wavelengths = wavelengths = dr.linspace(mi.Float, 360, 830, 941)
    weights = to_numpy(mi.xyz_to_srgb(mi.cie1931_xyz(wavelengths)))
    white = weights @ to_numpy(mi.cie_d65(wavelengths))
    for colour in (*np.eye(3).tolist(), [3, 3, 3]):
        spectrum = to_numpy(mi.load_dict({"type": "Sky", "colour": rgb(*colour)}).eval(si)[0])
        assert spectrum.min() >= 0
        np.testing.assert_allclose(weights @ spectrum / white, colour, atol=0.05)


def test_a_spectral_struct_needs_a_spectral_variant(variant):
    with pytest.raises(RuntimeError, match=r"needs a spectral variant.*slang:\d+: radiance"):
        mi.load_dict({"type": "Sky4", "colour": 1})
    both = """struct Both {
        float3 eval(float2 uv) { return 3; }
        float4 eval(float2 uv, float4 wavelengths) { return wavelengths; } }"""
    slang2drjit.mitsuba.registerTexture("both", load(both).Both)
    for colours, expected in (("rgb", 3), ("spectral", 500)):
        variant(colours)
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.wavelengths = dr.full(type(si.wavelengths), 500)
        assert mi.load_dict({"type": "both"}).eval(si)[0][0] == expected


def test_all_kinds_under_freeze():
    """An update inside the recording reaches the sky's table and the majorant too."""

    def render(world, gain):
        params = mi.traverse(world)
        keys = ("sky.sun", "ball.interior_medium.sigma_t", "sensor.focus_distance")
        params.update({f"{key}.value": gain for key in keys})
        return mi.render(world, spp=4)

    world = everything(IN_RGB, rgb(0.8, 0.4, 0.1), 0.8, 1.0)
    frozen = dr.freeze(render)
    for gain in (1, 2, 3, 6):
        actual = to_numpy(frozen(world, dr.opaque(mi.Float, gain)))
    assert frozen.n_recordings < 4
    assert_same_image(actual, to_numpy(render(world, dr.opaque(mi.Float, 6))), 1e-5)
