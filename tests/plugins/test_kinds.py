"""Gradients, sampling and bad input for textures, skies, phase functions, media and cameras."""

import drjit as dr
import numpy as np
import pytest
from support import assert_close, load, to_numpy

import slang2drjit
from slang2drjit import ArgumentError, BoundsWarning, GradientWarning

mi = pytest.importorskip("mitsuba")
pytestmark = pytest.mark.mitsuba

from plugins import scenes  # noqa: E402
from plugins.scenes import assert_gradient, ball_of, camera, image, rgb, scene  # noqa: E402

OTHERS = """
struct Waves { float eval(float2 uv, float3 position) { return sin(3 * uv.x) * uv.y + position.z; } }
struct Tinted { float3 eval(float2 uv, float3 position) { return Waves().eval(uv, position); } }
struct Sun
{
    float3 radiance(float3 d) { return 0.01 + (dot(d, float3(0, 0.6, 0.8)) > cos(0.0046) ? 1e4 : 0); }
}
struct Blue
{
    float3 eval(float3 wi, float3 wo) { return float3(1, 2, 3) * (1 + dot(wi, wo)); }
    float pdf(float3 wi, float3 wo) { return 0.25; }
    float3 sample(float3 wi, float u) { return wi; }
}
struct Ramp
{
    float3 density(float3 p) { return p; }
    float albedo() { return 0.5; }
    float majorant() { return 4; }
}
struct Ink
{
    float3 ink;
    float3 density(float3 p) { return ink; }
    float albedo() { return 0; }
    float majorant() { return 1; }
}
struct Cells
{
    DiffTensorView<float> cells;
    float density(float3 p) { return cells[int(p.x) - 2]; }
    float albedo() { return 0.5; }
    float majorant() { return 4; }
}
struct Fisheye
{
    bool ray(float2 film, out float3 direction) { direction = float3(film, 1); return film.x < 0.5; }
}
"""
SUNNY = {"type": "Sky", "colour": rgb(0.2, 0.3, 0.5), "sun": 8}
LENS = {"type": "Lens", "aperture_radius": 0.1, "focus_distance": 3.0}


@pytest.fixture(autouse=True)
def twins(variant):
    scenes.register_twins()


def other(kind, name, **fields):
    getattr(slang2drjit.mitsuba, f"register{kind}")(name, getattr(load(OTHERS), name))
    return {"type": name, **fields}


class TestTexture:
    def test_gradient(self):
        checks = {"type": "Checks", "color0": rgb(0.8, 0.4, 0.2), "color1": 0.3}
        ball = {"type": "sphere", "bsdf": {"type": "diffuse", "reflectance": checks}}
        assert_gradient(scene("prb", ball=ball), "ball.bsdf.reflectance.color0.value")

    @pytest.mark.parametrize("name", ["Waves", "Tinted"])
    def test_slopes_for_bump_mapping(self, name):
        texture, si = mi.load_dict(other("Texture", name)), dr.zeros(mi.SurfaceInteraction3f)
        si.uv, si.dp_du, si.dp_dv = (0.2, 0.7), (0, 0, 2), (1, 0, -1)
        expected = [[3 * np.cos(0.6) * 0.7 + 2], [np.sin(0.6) - 1]]
        assert_close(texture.eval_1_grad(si), expected, 1e-3)

    def test_what_other_plugins_ask_of_it(self):
        checks = {"type": "Checks", "color0": rgb(0.9, 0.6, 0.3), "color1": 0.2}
        texture = mi.load_dict(checks)
        assert texture.is_spatially_varying()
        assert (texture.mean()[0], texture.max()) == pytest.approx((0.4, 0.9), 1e-5)
        images = []
        for kind in ("Checks", "checkerboard"):
            emitter = {"type": "area", "radiance": checks | {"type": kind}}
            images.append(image(scene(floor={"type": "rectangle", "emitter": emitter})))
        scenes.assert_same_image(*images)


class TestEmitter:
    def test_gradient(self):
        assert_gradient(scene("prb", sky=SUNNY), "sky.colour.value", 512, 5e-2, 1e-2)

    def test_sampling_a_turned_sky(self):
        turned = SUNNY | {"to_world": mi.ScalarTransform4f().rotate([1, 0, 0], 90)}
        scenes.assert_chi_square(mi.chi2.EmitterAdapter("Sky", turned), 2)
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.wi = -mi.Vector3f(0.48, -0.64, -0.6)
        assert_close(mi.load_dict(turned).eval(si), [[8.2], [8.3], [8.5]], 1e-4)

    def test_it_cannot_be_scaled(self):
        with pytest.raises(RuntimeError, match="but not scale it"):
            mi.load_dict(SUNNY | {"to_world": mi.ScalarTransform4f().scale(2)})
        with pytest.raises(ArgumentError, match="but not scale it"):
            mi.traverse(mi.load_dict(SUNNY)).update({"to_world": mi.Transform4f().scale(2)})

    def samples(self, sky):
        u = mi.Point2f(np.random.default_rng(0).random((2, 1 << 16)))
        ds, weight = sky.sample_direction(dr.zeros(mi.Interaction3f), u)
        return to_numpy(ds.d), to_numpy(weight[0])

    def test_a_sun_of_its_real_size_is_found(self):
        _, weights = self.samples(mi.load_dict(other("Emitter", "Sun")))
        power = 4 * np.pi * 0.01 + 1e4 * np.pi * 0.0046**2
        assert weights.mean() == pytest.approx(power, rel=0.03)
        assert weights.std() < 2 * power

    def test_the_table_follows_an_update(self):
        sky = mi.load_dict(SUNNY | {"sun": 1000})
        mi.traverse(sky).update({"towards.value": mi.Color3f(0, 0, -1)})
        assert np.median(self.samples(sky)[0][2]) < -0.9

    def test_paths_from_the_sky(self):
        world = scene("ptracer", sky={"type": "Sky", "colour": 1, "scene_radius": 1.5})
        seen = image(world, 2048)[5:7, 5:7].mean()
        assert seen == pytest.approx(image(scene(), 256)[5:7, 5:7].mean(), rel=0.05)
        image(scene("ptracer", sky={"type": "Sky", "colour": 1}), 1)
        with pytest.warns(BoundsWarning, match="needs a 'scene_radius'"):
            slang2drjit.synchronize()


def fog(**fields):
    return {"type": "Fog", "sigma_t": 1.5, "tint": rgb(0.5, 0.7, 0.9), **fields}


class TestPhase:
    def test_sampling(self):
        phase = {"type": "Henyey", "g": 0.6}
        scenes.assert_chi_square(mi.chi2.PhaseFunctionAdapter("Henyey", phase, [0.6, 0, -0.8]), 3)

    def test_a_coloured_one_with_its_own_density(self):
        mei = dr.zeros(mi.MediumInteraction3f)
        mei.wi = (0, 1, 0)
        phase = mi.load_dict(other("Phase", "Blue"))
        _, weight, pdf = phase.sample(mi.PhaseFunctionContext(), mei, 0.5, (0.5, 0.5))
        assert_close(weight, [[8], [16], [24]])
        assert pdf[0] == 0.25


@pytest.mark.parametrize("key", ["phase_function.g", "sigma_t", "tint"])
def test_gradients_in_a_medium(key):
    """Its majorant is its density, which would leave no null collisions for the gradient."""
    medium = fog(phase={"type": "Henyey", "g": 0.3})
    sky = {"type": "directional", "direction": [0, -1, -0.4], "irradiance": 20.0}
    world = scene("prbvolpath", ball=ball_of(medium), sky=sky)
    assert_gradient(world, f"ball.interior_medium.{key}.value", 2048, 0.1, 0.05)


class TestMedium:
    def test_a_density_above_the_majorant(self):
        assert np.isnan(image(scene("volpath", ball=ball_of(fog(slack=0.5))), 4)).any()
        with pytest.warns(
            BoundsWarning, match=r"slang:\d+: the density is 1.5 at .*majorant, 0.75"
        ):
            slang2drjit.synchronize()
        slang2drjit.synchronize()  # it is reported once

    def test_a_coloured_one_with_no_fields_reports_under_freeze(self):
        def scattering(medium, position):
            mei = dr.zeros(mi.MediumInteraction3f)
            mei.p = position
            return medium.get_scattering_coefficients(mei)[0]

        medium, frozen = mi.load_dict(other("Medium", "Ramp")), dr.freeze(scattering)
        for _ in range(3):
            assert_close(frozen(medium, dr.opaque(mi.Point3f, 1)), [[0.5]] * 3)
        slang2drjit.synchronize()
        assert np.isnan(frozen(medium, dr.opaque(mi.Point3f, 5))).all()
        with pytest.warns(BoundsWarning, match=r"is 5 at \(5, 5, 5\)"):
            slang2drjit.synchronize()

    def test_a_shape_beyond_the_default_bounds(self):
        far = mi.ScalarTransform4f().translate([0, 0, 1])
        image(scene("volpath", ball=ball_of(fog(sigma_t=1e4)) | {"to_world": far}), 1)
        with pytest.warns(BoundsWarning, match="mean free paths"):
            slang2drjit.synchronize()

    def test_it_is_asked_only_within_its_bounds(self):
        bounds = mi.ScalarTransform4f().translate([2, 0, 0]).scale(2)
        medium = mi.load_dict(other("Medium", "Cells", cells=mi.Float(1, 2), to_world=bounds))
        mei = dr.zeros(mi.MediumInteraction3f)
        mei.p = (mi.Float(3.5, np.inf, 1.9999999), 1, 1)
        _, _, density = medium.get_scattering_coefficients(mei, mi.Bool(True, False, True))
        assert density[0].numpy().tolist() == [2, 0, 1]
        slang2drjit.synchronize()  # with no index to report

    def test_microflakes_scale_the_density(self):
        flakes = mi.TensorXf(np.tile([0.25, 0.25, 1, 0, 0, 0], (2, 2, 2, 1)))
        phase = {"type": "sggx", "S": {"type": "gridvolume", "data": flakes, "accel": False}}
        mei = dr.zeros(mi.MediumInteraction3f)
        mei.wi = (mi.Float(1, 0), 0, mi.Float(0, 1))
        ours, theirs = (
            mi.load_dict(medium | {"sigma_t": 2.0, "phase": phase}).get_scattering_coefficients(mei)
            for medium in (fog(tint=0.5), {"type": "heterogeneous", "albedo": 0.5})
        )
        assert_close(ours[2][0], [1, 2])
        for actual, expected in zip(ours, theirs, strict=True):
            assert_close(actual, to_numpy(expected))

    def test_a_coloured_density_and_its_gradient(self):
        """Through two units of a medium that only absorbs, beside Beer and Lambert's law."""
        cube = {"type": "cube", "bsdf": {"type": "null"}}
        cube["interior"] = other("Medium", "Ink", ink=rgb(0.2, 0.5, 1))
        ahead = mi.ScalarTransform4f().look_at([0, -4, 0], [0, 0, 0], [0, 0, 1])
        world = scene("prbvolpath", ball=cube, sensor=camera(fov=1, to_world=ahead))
        params = mi.traverse(world)
        dr.enable_grad(ink := params["ball.interior_medium.ink.value"])
        seen = mi.render(world, params, spp=512)
        dr.backward(dr.sum(seen, axis=None) / scenes.SIZE**2)
        expected = np.exp(-2 * np.array([0.2, 0.5, 1]))
        np.testing.assert_allclose(to_numpy(seen).mean((0, 1)), expected, 0.04)
        np.testing.assert_allclose(to_numpy(dr.grad(ink)).ravel(), -2 * expected, 0.04)

    def test_a_volume_as_a_field(self):
        grid = mi.TensorXf(np.arange(8.0).reshape(2, 2, 2, 1))
        volume = {"type": "gridvolume", "data": grid, "accel": False}
        medium, mei = mi.load_dict(fog(sigma_t=volume)), dr.zeros(mi.MediumInteraction3f)
        mei.p = (0.5, 0.5, 0.5)
        assert [x[0][0] for x in medium.get_scattering_coefficients(mei)] == [1.75, 3.5, 3.5]

    def test_the_gradient_of_a_volume_that_starts_out_tracked(self):
        """On a GPU it is in texture memory. The majorant, which is read from it, is a constant."""
        dr.enable_grad(grid := dr.ones(mi.TensorXf, (2, 2, 2, 1)))
        medium = mi.load_dict(fog(sigma_t={"type": "gridvolume", "data": grid}))
        mei = dr.zeros(mi.MediumInteraction3f)
        mei.p = (0.5, 0.5, 0.5)
        dr.backward(medium.get_scattering_coefficients(mei)[1][0])
        assert_close(dr.grad(grid), np.full(grid.shape, -1 / 8))

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"sigma_t": np.inf}, "has a majorant of inf"),
            ({"sigma_t": {"type": "checkerboard"}}, "'sigma_t' is a texture that varies"),
        ],
    )
    def test_bad_fields(self, fields, message):
        with pytest.raises(RuntimeError, match=message):
            mi.load_dict(fog(**fields))


class TestSensor:
    def rays(self, sensor):
        film, aperture = map(mi.Point2f, np.random.default_rng(0).random((2, 2, 32)))
        return sensor.sample_ray(0, 0.5, film, aperture)

    def test_a_crop_window(self):
        description = camera(**LENS)
        description["film"] |= {"crop_width": 5, "crop_height": 3, "crop_offset_x": 4}
        ours, theirs = (mi.load_dict(description | {"type": x}) for x in ("Lens", "thinlens"))
        assert_close(self.rays(ours)[0].d, to_numpy(self.rays(theirs)[0].d), 1e-4)

    @pytest.mark.parametrize("key", ["fov.value", "aperture_radius.value"])
    def test_gradients_of_rays(self, key):
        sensor = mi.load_dict(camera(**LENS))
        params, weights = mi.traverse(sensor), np.random.default_rng(1).random((3, 32))
        start = params[key][0]

        def loss(value):
            params.update({key: value})
            ray, _ = self.rays(sensor)
            return dr.sum(ray(2) * mi.Point3f(weights), axis=None)

        step = 0.02 * start
        expected = (loss(mi.Float(start + step)) - loss(mi.Float(start - step)))[0] / (2 * step)
        dr.enable_grad(value := mi.Float(start))
        dr.backward(loss(value))
        assert dr.grad(value)[0] == pytest.approx(expected, rel=1e-2)

    def test_moving_it_and_rays_that_are_not_valid(self):
        sensor = mi.load_dict(other("Sensor", "Fisheye"))
        assert not sensor.needs_aperture_sample()
        mi.traverse(sensor).update({"to_world": mi.Transform4f().translate([1, 2, 3])})
        ray, weight = sensor.sample_ray(0, 0.5, mi.Point2f([0.25, 0.75], 0), (0, 0))
        assert_close(ray.o, [[1, 1], [2, 2], [3, 3]])
        assert weight[0].numpy().tolist() == [1, 0]
        assert_close(mi.Sensor.world_transform(sensor).translation(), [[1], [2], [3]])  # as in C++

    def test_prb_says_that_it_gives_no_gradient(self):
        world = scene("prb", sensor=camera(**LENS))
        dr.enable_grad(mi.traverse(world)["sensor.fov.value"])
        with pytest.warns(GradientWarning, match="'fov', but 'prb'"):
            mi.render(world, spp=1)


def test_dropped_lanes_do_not_trip_the_nan_check():
    source = """struct Azimuthal {
        float eval(float3 wi, float3 wo) { return normalize(wi - wo).x + wo.x / length(wo.xy); }
        float pdf(float3 wi, float3 wo) { return 1; }
        float3 sample(float3 wi) { return wi; }
        float density(float3 p) { return 1 + p.x / length(p); }
        float albedo() { return 1; }
        float majorant() { return 2; } }"""
    struct = load(source, nanCheck=True).Azimuthal
    slang2drjit.mitsuba.registerBSDF("surface", struct)
    slang2drjit.mitsuba.registerMedium("radial", struct)
    si, mei = dr.zeros(mi.SurfaceInteraction3f), dr.zeros(mi.MediumInteraction3f)
    si.wi, mei.p = (0, 0, 1), (1, 0, 0)
    assert mi.load_dict({"type": "surface"}).eval(mi.BSDFContext(), si, (0.6, 0, -0.8)).x[0] == 0
    for bounds in ({}, {"to_world": mi.ScalarTransform4f().translate(-1).scale(2)}):
        medium = mi.load_dict({"type": "radial", **bounds})
        assert_close(medium.get_scattering_coefficients(mei, mi.Bool(True, False))[2][0], [2, 0])
    slang2drjit.synchronize()


def test_the_name_of_one_of_mitsubas_plugins_is_refused():
    with pytest.raises(ArgumentError, match="Mitsuba has a plugin called 'rayleigh'"):
        slang2drjit.mitsuba.registerPhase("rayleigh", load(OTHERS).Blue)


UNFIT = [
    ("Texture", "int eval(float2 uv) { return 1; }", "returns int.*Declare float3 eval.float2 uv"),
    ("Emitter", "float3 radiance() { return 1; }", "no float3 parameter for the direction"),
    ("Emitter", "float to_world; float radiance(float3 d) { return 1; }", "taken the name 'to_world'"),
    ("Phase", "float3 eval(float3 a, float3 b) { return 1; } float3 sample(float3 a) { return a; }", "'pdf' is missing"),
    ("Medium", "float density(float2 p) { return 1; }", r"slang:5: S4::density\(\) takes float2 p"),
    ("Sensor", "void ray(float2 film, out float3 origin) { origin = 0; }", "gives no direction.*Declare void ray"),
]  # fmt: skip


@pytest.mark.parametrize("number", range(len(UNFIT)))
def test_a_struct_that_does_not_fit(number):
    module = load("\n".join(f"struct S{i} {{ {case[1]} }}" for i, case in enumerate(UNFIT)))
    kind, _, message = UNFIT[number]
    with pytest.raises(ArgumentError, match=message):
        getattr(slang2drjit.mitsuba, f"register{kind}")("unfit", getattr(module, f"S{number}"))
