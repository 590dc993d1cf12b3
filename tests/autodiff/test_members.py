"""Members and callees that have no mark, through which stock Slang loses derivatives in silence."""

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import both_ways, check_rows
from support import ONE_THREAD, THREAD, check, load

pytestmark = pytest.mark.parity

MENDED = f"""
interface IState : IDifferentiable {{}}
struct State : IState
{{
    float a; int calls;
    __init(float x) {{ a = sin(x); calls = 0; }}
    [mutating] void put(float x) {{ a += exp(x); }}
    [mutating] void square() {{ a *= a; }}
    [mutating] void count() {{ calls++; }}
    [mutating] void hold(float x) {{ a += 0 * x; }}
    __subscript(int k) -> float {{ get {{ return a; }} set {{ a = a * cos(newValue); }} }}
    property float scaled {{ get {{ return a; }} set {{ a = a + 3 * newValue; }} }}
}};
struct Row {{ DiffTensorView v; __subscript(uint k) -> float {{ get {{ return v[k]; }} }} }};
[Differentiable] float f(float x)
{{
    State s = State(x);
    s.put(x); s.square(); s.count(); HOLD s.hold(x); s[0] = x; s.scaled = x;
    return s.a;
}}
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    Row row = {{ x }};
    if (i < y.size(0)) y[i] = f(row[i]);
}}
"""


@both_ways
def test_constructors_setters_and_mutating_methods_keep_derivatives(ad, way):
    module = load(MENDED.replace("HOLD", ""))
    call = module.f if way == "function" else lambda x: module.k(x=x).autoLaunch()
    check(call, lambda x: (np.sin(x) + np.exp(x)) ** 2 * np.cos(x) + 3 * x, ad.Float(0.3, -1, 1.2))


@both_ways
def test_no_diff_on_a_mutating_method_stops_what_it_writes(ad, way):
    module, x = load(MENDED.replace("HOLD", "no_diff")), np.array([0.3, -1, 1.2])
    call = module.f if way == "function" else lambda x: module.k(x=x).autoLaunch()

    def oracle(moved):
        return (np.sin(x) + np.exp(x)) ** 2 * np.cos(moved) + 3 * moved

    check(call, oracle, ad.Float(x))


UNMARKED = """float opaque(float x) { while (x < 9) x *= x; return x; }
interface IPut : IDifferentiable { [mutating] void put(float x); }
struct P : IPut
{
    float a;
    __init(int x) { a = x; }
    [mutating] void put(float x) { a = x; }
    void into(out float x) { x = a; }
    property float p { get { return a; } [Differentiable] set { a = exp(newValue); } }
};
struct Hard : IDifferentiable { float a; __init(float x) { a = opaque(x); } };
struct Layer { DiffTensorView w[1]; property float first { get { return w[0][0]; } } };
struct Model
{
    Layer layer;
    float read() { return this.layer.w[0].load(0); }
    uint size() { return layer.w[0].size(0); }
};
float weight(Model m) { return m.layer.w[0][0]; }
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y) { %s }
"""
# statement: the value and the slope of `p.a` after it, at x = 2
MEMBERS = {
    "p.put(x[0]);": (2, 1),
    "float r; p.into(r); p.a = r;": (2, 1),
    "p.p = x[0];": (np.exp(2), np.exp(2)),
    "p.a = Hard(x[0]).a;": (16, 32),
    "p.a = 2 * opaque(x[0]);": (32, 64),
    "p.a = WaveActiveSum(x[0]);": (2, 1),
    "p.a = m.layer.first;": (2, 1),
    "p.a = m.read();": (2, 1),
    "p.a = weight(m);": (2, 1),
    """p.a *= m.size() + no_diff weight(m);
    float limit = opaque(x[0]); float2 v; v.x = opaque(3); v.y = no_diff opaque(x[0]);
    if (limit == 16 && v.x == 9) p.a *= v.y;""": (96, 48),
}


def check_kernel(ad, source, rows):
    def launch(x):
        return load(source).k(x=x, y=dr.zeros(ad.Float, len(rows))).launchRaw(**ONE_THREAD)

    check_rows(launch, ad.Float(2), rows)


def test_members_that_slang_cannot_mark_keep_derivatives(ad):
    blocks = (
        f"{{ P p; p.a = x[0]; Model m; m.layer.w[0] = x; {statement} y[{n}] = p.a; }}"
        for n, statement in enumerate(MEMBERS)
    )
    check_kernel(ad, UNMARKED % "\n".join(blocks), MEMBERS)


STORED = """typealias real = float;
float inner(float x) { return sin(x); }
float outer(float x) { return inner(x) * x; }
struct Pair : IDifferentiable
{
    float a, b;
    __init(float x) { a = 1; b = outer(x); }
};
[Differentiable] void give(float x, out real y) { y = outer(x); }
[Differentiable] void twice(inout float x) { x *= 2; }
[Differentiable] float f(float x) { %s }
"""


@pytest.mark.parametrize(
    "body",
    [
        "float2 v; v.x = outer(x); v.y = 0; return v.x;",
        "float t = outer(x), v[2]; v[1] = t; v[0] = 0; return v[1];",
        "float v[2] = { outer(x), 1 }; v[1] = 2; return v[0];",
        "var v = float2(0); v.y += outer(x); return v.y;",
        "float y = outer(x) / 2; twice(y); return y;",
        "float y; give(x, y); return y;",
        "Pair p = Pair(x); p.a = 2; return p.b;",
    ],
)
def test_a_stored_result_of_an_unmarked_function_keeps_its_derivative(cpu, body):
    check(load(STORED % body).f, lambda x: np.sin(x) * x, cpu.Float(0.3, -2))


PROPERTY = """struct P : IDifferentiable
{ float a; property v : float { [Differentiable] get { return sin(a); } } };
%s float f(float x) { P p = { x }; return p.v; }"""
KERNEL = f"""
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
{{ {THREAD} if (i < y.size(0)) y[i] = f(x[i]); }}"""


def test_a_marked_property_loads_and_unmarked_code_differentiates_it(cpu):
    check(load(PROPERTY % "").f, np.sin, cpu.Float(0.3, 2))


@both_ways
def test_marked_code_differentiates_a_property(cpu, way):
    module = load(PROPERTY % "[Differentiable]" + KERNEL)
    call = module.f if way == "function" else lambda x: module.k(x=x).autoLaunch()
    check(call, np.sin, cpu.Float(0.3, 2))


HELPERS = """float g(float x) { return sin(x); }
float level(float x) { float n = 0; while (x < 9) { x = 2 * x + 9; n += 1; } return n; }
interface IRandom { [mutating] float next(); }
struct Other : IDifferentiable { no_diff float a; [Differentiable] [mutating] void add(float x) {} };
struct Stats { float depth; [mutating] void add(float x) { depth += x; } };
struct Sum<let N : int> : IDifferentiable, IRandom
{
    float a; Array<float, N> w; uint seed; Stats stats;
    __init() { a = 0; seed = 1; stats.depth = 0; for (int k = 0; k < N; k++) w[k] = 0; }
    static Sum<N> zero<let M : int, let K : int>() { return Sum<N>(); }
    [mutating] void add(float x) { a += sin(x); }
    [mutating] void neverCalled() { while (a > 1) a -= 1; }
    [mutating] float next() { return ++seed; }
};
struct Pair : IDifferentiable { float a; };
void operator+=(inout Pair p, Pair q) { p.a += q.a; }
void restart(out float x) { x = 0; }
bool restarted(out float x) { x = 0; return true; }
[Differentiable] float f(float x) { Sum<2> s = Sum<2>.zero<1, 2>(); %s }
"""


@pytest.mark.parametrize(
    "body",
    [
        "no_diff s.stats.add(1); s.add(x); return s.a;",
        "s.a = g(x); s.a *= s.next() - 1; return s.a;",
        "s.w[1] = g(x); s.stats.depth = level(x); return s.w[1];",
        "Pair p = { 0 }, q = { sin(x) }; p += q; return p.a;",
        "float r = x; restart(r); return r + sin(x);",
        "float r = x; if (!restarted(r)) return 0; return r + sin(x);",
    ],
)
def test_namesakes_and_members_that_cannot_be_marked_do_not_get_in_the_way(cpu, body):
    check(load(HELPERS % body).f, np.sin, cpu.Float(0.3, -2))


INDIRECT = """typealias Buffer = DiffTensorView<float>;
interface IShape { float area(float x); void write(float x, out float y); [Differentiable] float size(); }
struct Disc : IShape, IDifferentiable
{
    float r;
    [Differentiable] float area(float x) { return x * r; }
    [Differentiable] void write(float x, out float y) { y = x; }
    [Differentiable] float size() { return r * r; }
};
struct Mesh { Buffer v; float loadVertex() { let w = v; return w[0]; } bool has() { return v[0] > 0; } };
[Differentiable] float texel(Buffer v) { return v[0]; }
float passOn(Buffer v) { return texel(v); }
float passOn(TensorView<float> v) { return v[0]; }
[Differentiable] float sizeOf<T : IShape>(T shape) { return shape.size(); }
[Differentiable] void swap<T>(inout T a, inout T b) { T t = a; a = b; b = t; }
"""
USE = """[Differentiable] float use%d<T : IShape & IDifferentiable>(T shape, DiffTensorView x)
{ float a = x[0], b = 1; Mesh mesh = { x }; Disc disc = { a }; float2 v = 0; %s return a + v.x; }
"""
# statement: the value and the slope of `a + v.x` after it, at x = 2
USES = {
    "a = mesh.loadVertex();": (2, 1),
    "a = passOn(x);": (2, 1),
    "shape.write(x[0], a);": (2, 1),
    "v.x = shape.area(a);": (4, 2),
    "a = sizeOf(disc);": (4, 4),
    "swap(a, b);": (1, 0),
    "swap(a, b); v.x = b;": (3, 1),
    "if (mesh.has()) b = passOn(x.primal);": (2, 1),
}


def test_derivatives_pass_through_helpers_interfaces_and_generics(ad):
    source = f"""{INDIRECT}{"".join(USE % use for use in enumerate(USES))}
    [CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
    {{ Disc disc = {{ 1 }}; {" ".join(f"y[{n}] = use{n}(disc, x);" for n in range(len(USES)))} }}"""
    check_kernel(ad, source, USES)


def test_a_generic_that_python_calls_keeps_the_derivative_of_its_argument(cpu):
    module = load(INDIRECT)
    check(lambda r: module.sizeOf(module.Disc(r)), np.square, cpu.Float(3, -1))
