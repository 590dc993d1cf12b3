"""How Python values become parameters and results: types, structs, overloads, generics."""

import math

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, to_numpy, tracked

import slang2drjit
from slang2drjit import ArgumentError

SOURCE = """
static const float PI = 3.14159265;
static const uint ALL = 0xFFFFFFFF;
static const bool LOUD = true;
static const double THIRD = 1.0l / 3;
static const float3 UP = normalize(float3(0, 3, 4));
namespace noise {
    static const float TAU = 2 * PI;
    static const int OCTAVES = -3;
    float fbm(float2 p) { return p.x + 10 * p.y; }
    T twice<T : IFloat>(T x) { return x + x; }
}
enum Mode { Add = 1, Scale = 4 }

struct Layer : IDifferentiable { float3 albedo; no_diff float weight; int id; }
struct Material : IDifferentiable
{
    Layer layer;
    float roughness;
    static const int LOBES = 2;
    [Differentiable] float3 eval(float cosine) { return layer.albedo * roughness * layer.weight * cosine; }
    [mutating] float dull(float by) { roughness += by; return 2 * by; }
    static float square(float x) { return x * x; }
}
[Differentiable] Material rougher(Material m, float by) { var r = m; r.roughness *= by; return r; }

float3 transform(float3x3 m, float3 v) { return mul(m, v) + m[0][1]; }
float3x3 product(float3x3 a, float3x3 b) { return mul(a, transpose(b)); }
float2x3 wide(float2x3 m, float2 v) { return m * mul(v, m).z; }
float[3] rotate(float a[3]) { return {a[1], a[2], a[0]}; }
[Differentiable] bool split(float x, out float low, inout float2 sum, out int count)
{
    low = x * x; sum += x * sum.yx; count = 7;
    return x > 1;
}
float apply(Mode mode, float x) { return mode == Mode.Add ? x + 1 : x * 3; }
float same(float x) { return x; }
float seven() { return 7; }
[ForceInline] float preset(float x, float gain = 2 * PI, int2 shift = int2(1, 2), bool on = true)
{
    return on ? x * gain + shift.y : 0;
}
[Differentiable] half halved(half x) { return sin(x) * half(0.5); }
double precise(double x) { return exp(x) * x; }
uint64_t big(uint64_t x, int8_t y) { return x * 3 + uint64_t(int8_t(y + int8_t(100))); }

int kind(float x) { return 0; }
int kind(int x) { return 1; }
int kind(float3 x) { return 2; }
int kind(double x) { return 3; }
int kind(Layer x) { return 4; }

[Differentiable] vector<T, N> blend<T : __BuiltinFloatingPointType, let N : int>(vector<T, N> a, vector<T, N> b)
{
    return a * b + a;
}
interface IShape { float distance(float x); }
struct Slab : IShape { float at; float distance(float x) { return x - at; } }
struct Ring : IShape { float radius; float distance(float x) { return x * x - radius; } }
float viaInterface(IShape shape, float x) { return 2 * shape.distance(x); }
float viaGeneric<S : IShape>(S shape, float x) { return 3 * shape.distance(x); }
float mixed(int which, float x)
{
    IShape shape = Slab(1);
    if (which == 1) shape = Ring(2);
    return shape.distance(x);
}
struct Poly<let N : int>
{
    float terms[N];
    float at(float x) { float y = 0; for (int i = 0; i < N; i++) y = y * x + terms[i]; return y; }
}
Poly<2> line(float a) { return {{a, 1}}; }
"""


@pytest.fixture
def module():
    return load(SOURCE)


def material(module, albedo, roughness, weight=2.0):
    return module.Material(layer=module.Layer(albedo, weight, 1), roughness=roughness)


def test_constants_need_no_device(module):
    assert (module.ALL, module.noise.OCTAVES, module.Material.LOBES) == (2**32 - 1, -3, 2)
    assert module.LOUD is True
    assert module.THIRD == 1 / 3
    assert pytest.approx(2 * math.pi) == module.noise.TAU
    assert pytest.approx((0, 0.6, 0.8)) == module.UP
    assert {"TAU", "fbm", "twice"} <= set(dir(module.noise))


def test_matrices_index_alike(ad, module):
    a, b = np.arange(9.0).reshape(3, 3), np.arange(9.0).reshape(3, 3) ** 2
    check(
        module.transform,
        lambda m, v: m[..., 0] @ v + m[0, 1],
        ad.Matrix3f(a.tolist()),
        ad.Array3f([1, 2], [3, 5], [7, 11]),
    )
    result = module.product(ad.Matrix3f(a.tolist()), b)
    assert type(result) is ad.Matrix3f
    assert_close(result, (a @ b.T)[..., None])
    rows = module.wide(a[:2], ad.Array2f(1, 2))
    assert [to_numpy(row)[:, 0].tolist() for row in rows] == (a[:2] * 12).tolist()


def test_arrays_enums_and_namespaces(ad, module):
    assert [x[0] for x in module.rotate([ad.Float(1), 2, 3.0])] == [2, 3, 1]
    assert list(module.apply(module.Mode.Scale, ad.Float(2))) == [6]
    assert list(module.apply(ad.Int(1, 4), 2)) == [3, 6]
    assert list(module.noise.fbm(p=(ad.Float(1, 2), np.float32(3)))) == [31, 32]


def test_out_and_inout_follow_the_result(ad, module):
    x, total = ad.Float(0.5, 2), ad.Array2f([1, 2], [3, 4])
    above, _, _, count = module.split(x, total)
    assert (list(above), list(count)) == ([False, True], [7, 7])
    check(lambda x, s: module.split(x, s)[1:3], lambda x, s: (x * x, s + x * s[::-1]), x, total)


def test_results_are_wide_lazy_and_new(ad, module):
    x = ad.Float(1, 2)
    y = module.same(x)
    y += 1
    assert list(x) == [1, 2]
    assert list(module.kind(x)) == [0, 0]
    assert module.apply(1, x).state == dr.VarState.Unevaluated
    assert len(module.apply(1, ad.Float())) == 0


def test_defaults(ad, module):
    x = ad.Float(1)
    assert module.preset(x)[0] == pytest.approx(2 * math.pi + 2)
    assert module.preset(x, shift=(0, 5))[0] == pytest.approx(2 * math.pi + 5)
    assert module.preset(x, 3, on=False)[0] == 0


def test_other_precisions(ad, module):
    check(module.halved, lambda x: np.sin(x) / 2, ad.Float16(0.5, 1), tolerance=3e-3)
    check(module.precise, lambda x: np.exp(x) * x, ad.Float64(0.5, 1), tolerance=1e-8)
    assert list(module.big(ad.UInt64(2**40), ad.Int8(1, 100))) == [3 * 2**40 + 101, 3 * 2**40 - 56]


def test_structs_and_methods(ad, module):
    def function(albedo, roughness):
        return module.rougher(material(module, albedo, roughness), roughness).eval(0.5)

    check(function, lambda a, r: a * r * r, ad.Array3f([1, 2], [3, 4], [5, 6]), ad.Float(0.3))
    value = material(module, (1, 1, 1), ad.Float(1, 2))
    assert list(value.dull(0.5)) == [1, 1]
    assert list(value.roughness) == [1.5, 2.5]
    assert list(module.Material.square(ad.Float(3))) == list(value.square(ad.Float(3))) == [9]
    as_dict = {"layer": {"albedo": (1, 1, 1), "weight": 1, "id": 0}, "roughness": ad.Float(2)}
    assert list(module.rougher(as_dict, 3).roughness) == [6]


def test_structs_are_pytrees(ad, backend):
    module = load(SOURCE, backend=backend)
    value = material(module, ad.Array3f(1, 2, 3), ad.Float(1, 2), weight=ad.Float(2))
    dr.enable_grad(value)
    dr.backward(value.eval(1.0).y)
    gradient = dr.grad(value)
    assert (list(gradient.roughness), list(gradient.layer.weight)) == ([4, 4], [0])
    start = module.rougher(dr.detach(value), 1.0)
    state = (ad.UInt(0, 1), start)
    _, end = dr.while_loop(state, lambda i, _: i < 2, lambda i, m: (i + 1, module.rougher(m, 3)))
    assert list(end.roughness) == [9, 6]
    assert list(dr.gather(module.Material, end, ad.UInt(1)).roughness) == [6]
    assert type(dr.zeros(module.Material, 4).layer.albedo) is ad.Array3f


def test_overloads(ad, backend):
    module = load(SOURCE, backend=backend)
    values = (ad.Float(1), ad.Int(1), ad.Array3f(1), ad.Float64(1), module.Layer((0, 0, 0), 0, 0))
    assert [module.kind(x)[0] for x in (*values, 1.0, 1, (1, 2, 3))] == [0, 1, 2, 3, 4, 0, 1, 2]
    with pytest.raises(ArgumentError, match=r"(?s)No overload fits.*int kind\(float3 x\)"):
        module.kind(ad.UInt(1))


def test_generics(ad, module):
    a, b = ad.Array3f([1, 2], [3, 4], [5, 6]), ad.Array3f(1, 2, 3)
    check(module["blend<float, 3>"], lambda a, b: a * b + a, a, b)
    assert_close(module.blend(ad.Array2f64(1, 2), ad.Array2f64(3, 4)), [[4], [10]])
    assert list(module["noise::twice<float>"](ad.Float(2))) == [4]
    assert list(module.noise["twice<double>"](ad.Float64(3))) == [6]
    check(
        lambda c, x: module["Poly<3>"]([c, 2, 3]).at(x),
        lambda c, x: c * x * x + 2 * x + 3,
        a.x,
        a.y,
    )
    assert list(module.line(ad.Float(2)).at(5)) == [11]
    for name in ("blend<float, 3>(); void f() {}", "missing<float>", "blend<int, 3>", 3):
        with pytest.raises(ArgumentError):
            module[name]


def test_interfaces(ad, module):
    x = ad.Float(3, 4)
    check(lambda at: module.viaInterface(module.Slab(at), x), lambda at: 2 * ([3, 4] - at), x)
    assert list(module.viaInterface(module.Ring(1), x)) == [16, 30]
    assert list(module.viaGeneric(module.Ring(1), x)) == [24, 45]
    assert list(module["viaGeneric<Slab>"](module.Slab(1), x)) == [6, 9]
    assert list(module.mixed(ad.Int(0, 1), x)) == [2, 14]


def test_the_backend(ad, backend, module):
    assert type(load(SOURCE, backend=backend).seven()) is ad.Float
    assert type(module.same(dr.detached_t(ad.Float)(1))) is dr.detached_t(ad.Float)
    with pytest.raises(ArgumentError, match="backend="):
        module.seven()
    with pytest.raises(ArgumentError, match="its module has backend="):
        load(SOURCE, backend="cuda" if backend == "llvm" else "llvm").same(ad.Float(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: m.same(t.Float64(1)), r"same\(\) \(.*:37\): 'x' is float, but got .*Float64"),
        (lambda m, t: m.preset(t.Float(1), "1"), "but got str"),
        (lambda m, t: m.same(t.Array3f(1)), "but got .*Array3f"),
        (lambda m, t: m.noise.fbm(t.TensorXf([1, 2, 3])), r"tensor of shape \(3,\)"),
        (lambda m, t: m.same(), "is missing 'x'"),
        (lambda m, t: m.same(1, 2), "takes 1 arguments"),
        (lambda m, t: m.same(1, x=2), "two values"),
        (lambda m, t: m.preset(1, gian=2), "Did you mean 'gain'"),
        (lambda m, t: m.split(1, (1, 2), low=2), "out parameter"),
        (lambda m, t: m.apply(1.5, t.Float(1)), "is int, but got float"),
        (lambda m, t: m.big(-1, t.Int8(1)), "cannot hold -1"),
        (lambda m, t: m.noise.fbm(t.Array3f(1)), "of length 3"),
        (lambda m, t: m.noise.fbm((t.Float(1, 2), t.Float(1, 2, 3))), r"'p\[1\]' has 3"),
        (lambda m, t: m.rougher(m.Slab(1), t.Float(1)), "is Material, but got Slab"),
        (lambda m, t: m.rougher({"layr": 1}, t.Float(1)), "Did you mean 'layer'"),
    ],
)
def test_bad_arguments(cpu, module, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(module, cpu)


def test_imported_private_and_edited_modules(cpu, tmp_path):
    (tmp_path / "lib.slang").write_text(
        "module lib; internal float hidden(float x) { return 2 * x; }\n"
        "public float shown(float x);\npublic float shown(float x) { return hidden(x) + GAIN; }"
    )
    (tmp_path / "main.slang").write_text("import lib; float outer(float x) { return shown(x); }")
    module = slang2drjit.loadModule(tmp_path / "main.slang", defines={"GAIN": 5})
    (tmp_path / "lib.slang").write_text("broken")
    x = tracked(cpu.Float(1))
    assert [f(x)[0] for f in (module.hidden, module.shown, module.outer)] == [2, 7, 7]


def test_methods_of_extensions(ad):
    module = load("""
        extension Disc { float area() { return 3 * r * r; } } extension n::Disc { float area() { return -r; } }
        struct Disc { float r; };
        namespace n {
            struct Disc : IDifferentiable { float r; };
            extension Disc
            {
                [Differentiable] float cube() { return r * r * r; }
                [mutating] void grow() { r += 1; }
            }
        }
        extension float3 { float first() { return this.x; } }""")
    check(lambda r: module.Disc(r).area(), lambda r: 3 * r * r, ad.Float(1, 2))
    check(lambda r: module.n.Disc(r).cube(), lambda r: r**3, ad.Float(1, 2))
    disc = module.n.Disc(ad.Float(1, 2))
    disc.grow()
    assert list(disc.area()) == [-2, -3]
    assert not hasattr(module.Disc, "cube")


def test_a_struct_that_is_generic_over_bool(ad):
    module = load("""
        struct Term<let N : int, let negative : bool> : IDifferentiable
        {
            float v;
            [Differentiable] float get() { return (negative ? -v : v) * (N + 2); }
        }
        struct Pair<A, let B : bool, C> { A a; C c; }
        typealias Both = Pair<Term<1, true>, false, Term<0, false>>;
        Both make(float x) { return { { x }, { x * x } }; }
        float sum(Both both) { return both.a.get() + both.c.get(); }
        [CUDAKernel] [Differentiable] void apply(Term<1, true> term, DiffTensorView y)
        { y[0] = term.get(); }
        """)
    check(lambda x: module.sum(module.make(x)), lambda x: 2 * x * x - 3 * x, ad.Float(1, 2))
    check(
        lambda x: module.apply(term={"v": x}, y=dr.zeros(ad.Float, 1)).autoLaunch(1),
        lambda x: -3 * x,
        ad.Float(2),
    )


def test_methods_of_a_generic_struct(ad):
    module = load("struct Box<T : IArithmetic> { T v; T twice() { return v + v; } }")
    box = module["Box<float>"](ad.Float(1, 2))
    assert list(module["Box<float>.twice"](box)) == list(box.twice()) == [2, 4]
    with pytest.raises(slang2drjit.ArgumentError, match=r'module\["Box<...>"\]'):
        module.Box(ad.Float(1)).twice()
