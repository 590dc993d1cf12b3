"""Images, Mitsuba's types and interfaces in structs as arguments; and choosing an overload."""

import re

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, check, load

from slang2drjit import ArgumentError

pytestmark = pytest.mark.parity

SOURCE = """
float f(float x) { return 2 * x; }
float f(float x, out float rest) { rest = 5 * x; return 3 * x; }
float g(float x, out int a) { a = 1; return x; }
float g(float x, out uint a) { a = 2; return x; }

interface IShape { float size(float x); };
struct Line : IShape { float a; float size(float x) { return a * x; } };
struct Cube : IShape { float a; int n; float size(float x) { return n * a * x * x * x; } };
struct Object { IShape shape; float k; float size(float x) { return k * shape.size(x); } };
struct Scene { Object object; IShape floor; };
float total(Scene s, float x) { return s.object.size(x) + s.floor.size(x); }

float3 tint(float3 c, float k, out float sum) { sum = c.x + c.y + c.z; return k * c.zyx; }
float2x2 turned(float2x2 m) { return transpose(m); }

struct Beam { float3 o; float3 d; };
float3 tip(float4x4 m, Beam b) { return mul(m, float4(b.o + b.d, 1)).xyz; }
[CUDAKernel] void k(float4x4 m, Beam b, TensorView<float> y) { y[0] = tip(m, b).x; }
"""


def test_an_overload_with_no_out_parameter_comes_first(cpu):
    m, x = load(SOURCE), cpu.Float(1)
    assert m.f(x)[0] == 2
    assert [y[0] for y in m["f(float, out float)"](x)] == [3, 5]


def test_an_error_about_overloads_says_how_to_name_each(cpu):
    m, x = load(SOURCE), cpu.Float(1)
    for attempt in (lambda: m.g(x)), (lambda: m["g(float)"]):
        with pytest.raises(ArgumentError, match=r"source\.slang:4\n.*source\.slang:5") as error:
            attempt()
        names = re.findall(r'module\["(.*)"\]', str(error.value))
        assert [m[name](x)[1][0] for name in names] == [1, 2]


def test_fields_of_an_interface_type(ad):
    m = load(SOURCE)

    def total(a, b, x):
        return m.total(m.Scene(m.Object(m.Cube(a, 2), 3.0), m.Line(b)), x)

    inputs = ad.Float(1, 2), ad.Float(3, 4), ad.Float(0.5, 2)
    check(total, lambda a, b, x: 6 * a * x**3 + b * x, *inputs)
    sizes = [m.Object(x, 3.0).size(ad.Float(2))[0] for x in (m.Line(1.0), m.Cube(1.0, 1))]
    assert sizes == [6, 24]


def test_each_pixel_of_a_tensor_is_a_lane(ad):
    m, rng = load(SOURCE), np.random.default_rng(0)
    image, gain, matrices = (ad.TensorXf(rng.random(x)) for x in ((2, 4, 3), (2, 4), (3, 2, 2)))
    check(m.tint, lambda c, k: (k[..., None] * c[..., ::-1], c.sum(-1)), image, gain)
    check(m.turned, lambda x: x.transpose(0, 2, 1), matrices)
    assert m.tint(ad.TensorXf([1, 2, 3]), 2.0)[0].numpy().ravel().tolist() == [6, 4, 2]
    with pytest.raises(ArgumentError, match=r"shape \(2, 4\), and not \(\.\.\., 3\)"):
        m.tint(gain, 1.0)
    with pytest.raises(ArgumentError, match=r"'c' has \(2, 4\), 'k' has \(4, 2\)"):
        m.tint(image, dr.zeros(ad.TensorXf, (4, 2)))


def test_transforms_and_rays_of_mitsuba(ad, backend):
    mi, m = pytest.importorskip("mitsuba"), load(SOURCE)
    mi.set_variant(f"{backend}_ad_rgb")
    ray = mi.Ray3f(mi.Point3f(1, 2, 3), mi.Vector3f(0, 1, 0))
    for kind in mi.Transform4f, mi.ScalarTransform4f:
        transform = kind().translate([10, 20, 30]).scale(2)
        assert m.tip(transform, ray).numpy().ravel().tolist() == [12, 26, 36]
        assert m.k(m=transform, b=ray, y=ad.Float(0)).launchRaw(**ONE_THREAD)[0] == 12


def test_errors_name_the_line_and_give_advice_that_works(cpu):
    module = load("struct S { float a, b; };\nfloat3 f(float3 p, float k) { return k * p; }")
    p, k = cpu.Array3f(1, 2, 3), cpu.TensorXf64([1, 2])
    for arguments, message in [
        ((p, cpu.Int(1)), r"Convert it with Float\("),
        ((p, k), r"Convert the tensor with TensorXf\("),
        ((cpu.Array3f64(p), 1.0), "Give 'p' elements of type Float"),
        ((cpu.Array3f([1, 2], 0, 0), cpu.Float(1, 2, 3)), "one width"),
        (((1, 2), cpu.Float(1)), "of length 2"),
        (((1, 2, 3), 1.0), "no Dr.Jit array"),
    ]:
        with pytest.raises(ArgumentError, match=rf"f\(\) \(.*source\.slang:2\).*{message}"):
            module.f(*arguments)
    assert module.f(p, cpu.TensorXf(k)).numpy().tolist() == [[1, 2, 3], [2, 4, 6]]
    with pytest.raises(ArgumentError, match=r"S\(\) \(.*source\.slang:1\) is missing"):
        module.S(a=1)
