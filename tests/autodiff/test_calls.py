"""What a call means is Slang's to say: no namesake, alias or spelling may change a derivative."""

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import check_rows, jacobian, refusal
from support import ONE_THREAD, THREAD, check, load

pytestmark = pytest.mark.parity

HELPERS = """\
#define ONCE(statement) { statement; }
#define CHECK(condition) if (!(condition)) return 0
#define NODE node
#define SHIFT(at) no_diff node(0, 0, x, at)
typealias Spectrum = float3;
static const uint SECOND = 1;
enum Slot : uint { First, Second };
struct Random { uint state; [mutating] float next() { return ++state; } };
struct GBuffer : IDifferentiable { float3 n; };
struct Row : IDifferentiable
{
    float v[2];
    __subscript(int i) -> float { [Differentiable] get { return v[i]; } set { v[i] = newValue; } }
};
extension Spectrum { [mutating] void addSine(float a) { this += sin(a); } }
namespace material { struct Hit : IDifferentiable { float t; }; }
namespace tree { struct Hit { no_diff float t; }; }
float plain(float x) { return sin(x); }
void node(int i, float low, float high, out float at) { at = lerp(low, high, i); }
void corner<let D : int>(vector<uint, D> cell, out vector<uint, D> c) { c = cell + 1; }
void decode(uint bits, out float3 a) { a = bits; }
void decode(uint bits, out float a) { a = bits; }
[Differentiable] void decode(float x, out float a) { a = sin(x); }
[Differentiable] float sample(float x, out float w) { w = sin(x); return 1; }
[Differentiable] void fill(float x, out float3 p) { p = sin(x); }
[Differentiable] void fill(float x, out GBuffer g) { g.n = sin(x); }
[Differentiable] void fill(float x, out float[2] b) { b[0] = sin(x); b[1] = b[0]; }
[Differentiable] void operator*=(inout GBuffer g, float k) { g.n *= k; }
[Differentiable] float tilt(GBuffer g) { return g.n.x; }
[Differentiable] float mixed(float a[2]) { return (a[SECOND] + a[uint(Slot.Second)] + a[1]) / 3; }
[Differentiable] float unrolled(float a[2])
{
    float r = a[0] + a[1];
    [ForceUnroll] for (uint k = 0; k < 2; k++) { uint other = 1 - k; r += a[other]; }
    return r / 4;
}
bool draw(int i, out float u) { u = i; return i < 2; }
void sincos(uint k, out float s, out float c) { s = k; c = k; }
[Differentiable] void wipe(inout float a) { return decode(0u, a); }
struct Source<let N : int> { bool get(out float u) { u = N; return true; } };
Source<N> source<let N : int>() { return {}; }
struct Dual { float primal; };
[ForwardDerivative(sineForward)] [BackwardDerivative(sineBackward)]
float sine(float x) { Dual d = { x }; return sin(d.primal); }
DifferentialPair<float> sineForward(DifferentialPair<float> x)
{ return diffPair(sin(x.p), cos(x.p) * x.d); }
void sineBackward(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, cos(x.p) * d); }
float zero() { return sine(0); }
interface IDraw { void draw(out float u); float draw(); }
interface IGlow { [Differentiable] void draw(float x, out float u); }
struct Fixed : IDraw { void draw(out float u) { u = 1; } float draw() { return 1; } };
struct Lamp : IGlow { [Differentiable] void draw(float x, out float u) { u = sin(x); } };
struct Decoy { void draw(float u) {} };
[Differentiable] float drawn<D : IDraw>(D d, float x) { float u = x; d.draw(u); return u * sin(x); }
[Differentiable] float lit<G : IGlow>(G g, float x)
{ float u, v; g.draw(x, u); no_diff g.draw(x, v); return u + v - detach(v); }
void emit(inout int n, out float w) { w = 0; n++; }
struct Counter { int n; [mutating] Counter next(out float u) { u = 0; n++; return this; } };
struct Seeded { int seed; __init(int s, out float first) { seed = s; first = 1; } };
struct Stats { float last; };
[Differentiable] GBuffer lookUp(float x, out float w) { w = 1; return { float3(x) }; }
extension GBuffer { [Differentiable] float facing(float c) { return c; } }
[Differentiable] float weighed(float x, no_diff out float pdf) { pdf = detach(x); return sin(x); }
struct Grid
{
    int n;
    void sample(int i) {}
    [Differentiable] float eval(float x) { float w; sample(x, w); return w; }
};
"""


def halves(term):
    return f"float r = 0; [MaxIters(2)] for (int i = 0; i < 2; i++) r += {term} / 2; return r;"


# Each returns sin(x).
RIGHT = [
    "float w; float pdf = detach(sample(x, w)); return w / pdf;",
    "float w; float pdf = no_diff sign(sample(x, w)); return w * pdf;",
    "float w = x; no_diff sample(x, w); return sin(x) + w - detach(w);",
    "float3 v = x; decode(x, v.x); return v.x;",
    "float a = x, b = x; decode(x, a), decode(0u, b); return a + b;",
    "float a = x; switch (int(x > 9)) { case 0: decode(0u, a); break; } return a + sin(x);",
    "float a = x;\n#ifdef ONE\nif (draw(1, a))\n#else\nif (draw(0, a))\n#endif\n"
    "a += sin(x); return a;",
    "float a = x, b = x; CHECK(draw(0, a)); CHECK(draw(1, b)); return a + b * sin(x);",
    "float a = x; ONCE(decode(0u, a);) return a + sin(x);",
    "float a = x, r = 0;"
    "[MaxIters(2)] for (int i = 0; draw(i, a); i++) { r += a * sin(x); a = x; } return r;",
    "float a = x; wipe(a); return a + sin(x);",
    "float a = x, b = x; if (source<0>().get(a)) (source<1>()).get(b); return a + b * sin(x);",
    "float a[2] = { x, x }; decode(0u, a[int(x > 9)]); return a[0] + sin(x);",
    "float a = x, b = x, s, c; sincos(0u, a, b), sincos(x, s, c); return a + b + s;",
    "float a, b; no_diff NODE(0, 0, x, a); SHIFT(b); return a + b + sin(x);",
    "Fixed fixed; return drawn(fixed, x);",
    "Lamp lamp; return lit(lamp, x);",
    "float a[2] = { x, sin(x) }; int n = 0; emit(n, a[n]); return a[0] + a[1];",
    "float a[2] = { x, sin(x) }; Counter c = { 0 }; c.next(a[c.n]); return a[0] + a[1];",
    "float a[3] = { x, x, sin(x) }; int n = 0; Counter c = { 0 };"
    "c.next(a[n++]); decode(0u, a[n++]); return a[0] + a[1] + a[n];",
    "float u = x; Seeded seeded = Seeded(0, u); return u * sin(x);",
    "float w; float p = no_diff lookUp(x, w).facing(x); return w * sin(x) + p - detach(x);",
    "float pdf; float v = weighed(x, pdf); return v + pdf - detach(x);",
    "Stats s; s.last = detach(x); float p = no_diff sine(x); s.last = p; return sin(x);",
    "return sine(x) + zero();",
    "Grid grid = { 1 }; return grid.eval(x);",
    "Spectrum s = 0; s.addSine(x); return s.y;",
    "material::Hit hit; hit.t = plain(x); return hit.t;",
    "float at = x; node(1, 0, 1, at); return sin(x) * at;",
    "float at = x; node(1, detach(x), 1, at); return sin(x) * at;",
    "uint2 c; corner<2>(uint2(0), c); return sin(x) * c.x;",
    "float a[2] = { 0, sin(x) }; return mixed(a);",
    "float a[2] = { sin(x), sin(x) }; return unrolled(a);",
    f"float3 posView; fill(x, posView); {halves('dot(posView, float3(1, 0, 0))')}",
    f"GBuffer g; fill(x, g); {halves('tilt(g)')}",
    f"float[2] b; fill(x, b); {halves('b[i]')}",
    f"if (x > 9) {{ let p = x; return p; }} float3 p; fill(x, p); {halves('dot(p, 1.0 / 3)')}",
    f"GBuffer g = {{ float3(1) }}; g *= sin(x); {halves('tilt(g)')}",
    f"Row row = {{ {{ 0, 0 }} }}; row[0] = sin(x); row[1] = sin(x); {halves('row[i]')}",
    "Random random = { 0 }; float w = 0;"
    "switch (int(x > 9)) { case 0: float u = random.next(); w = u * sin(x); break; }" + halves("w"),
    f"float w = sin(x)\n#ifdef JITTER\n+ random.next()\n#endif\n; {halves('w')}",
    "int first = int(x > 9); float r = 0;"
    "[MaxIters(2)] for (int i = first; i < 2; i = i + 1) r += sin(x) * i; return r;",
    "int2 step = int2(x > 9, 1); float r = 0;"
    "[MaxIters(2)] for (int i = step.x; i < 3; i += 2 * step.y) r += sin(x) * i / 2; return r;",
]


@pytest.mark.parametrize("way", ["kernel", "function"])
def test_derivatives_are_right_whatever_things_are_called(ad, way):
    """Case `n` gets row `n` of the inputs and of the results."""
    cases = "\n".join(
        f"[Differentiable] float case{n}(float x) {{ {body} }}" for n, body in enumerate(RIGHT)
    )
    rows = range(len(RIGHT))
    module = load(f"""{HELPERS}\n{cases}
        [Differentiable] float[{len(RIGHT)}] f(float[{len(RIGHT)}] x)
        {{ return {{ {", ".join(f"case{n}(x[{n}])" for n in rows)} }}; }}
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
        {{ {THREAD} if (i == 0) {{ {" ".join(f"y[{n}] = case{n}(x[{n}]);" for n in rows)} }} }}
        """)

    def function(x):
        results = module.f([dr.gather(ad.Float, x, n) for n in rows])
        return sum(dr.select(dr.arange(ad.UInt, len(x)) == n, results[n], 0) for n in rows)

    call = function if way == "function" else lambda x: module.k(x=x).autoLaunch()
    check(call, np.sin, ad.Float(np.linspace(0.2, 1.3, len(RIGHT), dtype=np.float32)))


@pytest.mark.parametrize(
    "body",
    [
        "Array<Cell, 2> a = { { x }, { x } }; zero(a[int(x > 9)].v); return a[0].v + a[1].v;",
        "Cells a = { { x }, { x } }; int n = 0; emit(n, a[n].v); return a[0].v + a[1].v;",
        "Padded a[2] = { { x }, { x } }; var b = a; zero(b[int(x > 9)].v); return b[0].v + b[1].v;",
    ],
)
def test_an_out_argument_is_cleared_however_its_array_is_declared(cpu, body):
    module = load(f"""interface IPadded {{}}
    struct Cell : IDifferentiable {{ float v; }}; typealias Cells = Cell[2];
    struct Padded : IDifferentiable, IPadded {{ float v; }};
    void zero(out float u) {{ u = 0; }} void emit(inout int n, out float u) {{ u = 0; n++; }}
    [Differentiable] float f(float x) {{ {body} }}""")
    check(module.f, lambda x: x, cpu.Float(2, 3))


UNMARKED = """import slang2drjit.mlp;
#define AT(view, i) view[i]
#define READ texel
#define ONCE(statement) { statement; }
interface IStore { float at(int i); float first() { return at(0); } } interface IRow { __subscript(int i) -> float { get; } }
struct Base { DiffTensorView d; };
struct Dense : IStore { DiffTensorView d; float at(int i) { return d[i]; } };
struct Zero : IStore { float at(int i) { return 0; } };
struct Derived : Base { float inherited() { return d[0]; } };
struct Tex : IRow
{
    DiffTensorView d;
    Tex same() { return this; }
    float loadTexel() { return d[0]; } float load(int i) { return d[i]; }
    float fetch(int i) { return d[i]; }
    float fetch(int2 i) { return fetch(i.x); }
    [Differentiable] float fetch(float u) { return d[0] * u; }
    __subscript(int i) -> float { [Differentiable] get { return d[i]; } }
};
namespace io { void storeSquare(float v, out float o) { o = v * v; } }
namespace plain { void frame(float a, out float s) { s = a; } }
namespace marked { [Differentiable] void frame(float a, out float s) { s = a; } }
[BackwardDerivative(tapBackward)] float tap(DiffTensorView d) { return d.primal[0]; }
void tapBackward(DiffTensorView d, float g) {}
float texel(DiffTensorView d) { return d[0]; }
float beside(DiffTensorView d) { return detach(d[0]) + READ(d); }
float viaMacro(DiffTensorView d) { return AT(d, 0); }
float viaChoice(DiffTensorView a, DiffTensorView b) { var v = a.size(0) > 1 ? a : b; return v[0]; }
float viaSubscript(Tex t) { return t[0]; } float viaRow<R : IRow>(R r) { return r[0]; }
float viaCustom(DiffTensorView d) { return tap(d); }
float viaInterface<S : IStore>(S s) { return s.at(0); } [Differentiable] float viaDefault<S : IStore>(S s) { return s.first(); }
float viaTexture(Texture2D<float> t) { return t.Load(int3(0)); }
float viaNetwork(MLP<1, 1, 1> net) { return net.eval({ 1 })[0]; }
float detached(DiffTensorView d) { float w[1] = { 1 }; return detach(d[0]) * w[0]; }
float declared(no_diff DiffTensorView d) { return d[0]; }
float primal(DiffTensorView d) { return d.primal[0] * d.size(0); }
float width(Texture2D<float> t) { float w, h; t.GetDimensions(w, h); return w; }
float both(float x, out float y) { y = x; return x; }
void swap<T>(inout T a, inout T b) { T c = a; a = b; b = c; }
"""
STATEMENT = """{
    float a = 1; Tex tex = { x }; Dense dense = { x }; Derived derived; derived.d = x;
    %s
    y[%d] = a * x[0];
}"""


def kernel_of(ad, statements, helpers=""):
    """Element `n` of its result is `a * x[0]`, after statement `n`."""
    module = load(f"""{UNMARKED}{helpers}
        [CUDAKernel] [Differentiable]
        void k(DiffTensorView x, Texture2D<float> image, MLP<1, 1, 1> net, DiffTensorView y)
        {{ {" ".join(STATEMENT % (text, n) for n, text in enumerate(statements))} }}""")
    image, weights = ad.Texture2f(dr.ones(ad.TensorXf, (1, 1, 1))), dr.ones(ad.Float, 6)

    def launch(x, net=weights):
        y = dr.zeros(ad.Float, len(statements))
        return module.k(x=x, image=image, net=net, y=y).launchRaw(**ONE_THREAD)

    return launch


def check_statements(ad, statements, helpers="", **options):
    """Each statement comes with the value and the slope of `a` at x = 2."""
    rows = {text: (2 * a, a + 2 * slope) for text, (a, slope) in statements.items()}
    check_rows(kernel_of(ad, statements, helpers), ad.Float(2), rows, **options)


CALLS = {
    "a = tex.fetch(0) + tex.fetch(1.0);": (4, 2),
    "a = tex.fetch(int2(0));": (2, 1),
    "a = tex.same().loadTexel();": (2, 1),
    "a = tex.load(0) + no_diff x.load(0);": (4, 1),
    "a = derived.inherited();": (2, 1),
    "a = READ(x);": (2, 1),
    "ONCE(a = texel(x))": (2, 1),
    "a = viaMacro(x);": (2, 1),
    "a = beside(x);": (4, 1),
    "a = viaChoice(x, x);": (2, 1),
    "a = viaSubscript(tex);": (2, 1),
    "a = viaRow(tex);": (2, 1),
    "a = viaInterface(dense);": (2, 1),
    "a = viaDefault(dense);": (2, 1),
    "io::storeSquare(x[0], a);": (4, 4),
    "plain::frame(x[0], a);": (2, 1),
    "float b = detach(both(x[0], a));": (2, 1),
    "var b = 2 * x[0]; var c = 3 * x[0]; swap(b, c); a = b;": (6, 3),
    # Three factors are x, and the rest are constants that multiply to 16.
    """marked::frame(x[0], a);
    a *= tex.fetch(1.0) * detached(x) * declared(x) * primal(x) * width(image);
    a *= x.load(0) * no_diff tex.load(0);""": (16 * 2**3, 16 * 3 * 2**2),
}


def test_an_unmarked_callee_keeps_the_derivative_however_the_call_is_written(ad):
    check_statements(ad, CALLS)


def test_an_unmarked_callee_reads_a_texture_and_a_network(ad):
    statements = {"a = viaTexture(image);": (1, 0), "a = viaNetwork(net);": (4, 0)}
    check_statements(ad, statements)
    launch = kernel_of(ad, statements)

    def oracle(w):  # three layers of one weight and one bias, all above zero
        return [2, 2 * (((w[0] + w[1]) * w[2] + w[3]) * w[4] + w[5])]

    check(lambda net: launch(ad.Float(2), net), oracle, dr.ones(ad.Float, 6))


def test_an_unmarked_callee_reaches_a_custom_derivative(ad):
    statements = {"a = viaCustom(x);": (2, 0)}  # the rule gives x nothing
    check_statements(ad, statements, modes=["backward"])
    message = refusal(jacobian, kernel_of(ad, statements), ad.Float(2), "forward")
    assert "'tap' has a custom backward" in message


WAIVERS = """
#define QUIET(view) no_diff texel(view)
#define QUIET_METHOD(t) \\
    no_diff t.fetch(0)
#define MIXED(view) (no_diff viaMacro(view) + texel(view))
#define TWICE(view) (no_diff texel(view) + texel(view))
#define SUM(view) viaMacro(view) + texel(view)
#define NESTED(view) READ(view)
#define APPLY(f, view) f(view)
#define REMARK(view) texel(view) // not no_diff texel(view)
#define STOP(value) detach(value)
// #define STOP(value) value
#ifdef FROZEN
#define MAYBE(view) no_diff texel(view)
#else
#define MAYBE(view) texel(view)
#endif
"""


WAIVED = {
    "a = MIXED(x);": (4, 1),
    "a = TWICE(x);": (4, 1),
    "a = no_diff SUM(x);": (4, 1),
    "a = QUIET(x); a += READ(x);": (4, 1),
    "a = no_diff READ(x) + READ(x);": (4, 1),
    "a = QUIET(x) + NESTED(x);": (4, 1),
    "a = detach(x[0]) + READ(x);": (4, 1),
    "a = QUIET(x) + APPLY(texel, x);": (4, 1),
    "a = REMARK(x);": (2, 1),
    "a = MAYBE(x);": (2, 1),
    "a = READ(x) + no_diff texel(x);": (4, 1),
    "#ifdef FROZEN\na = QUIET(x);\n#else\na = READ(x);\n#endif": (2, 1),
    "a = QUIET(x) * no_diff READ(x); a *= QUIET_METHOD(tex);": (8, 0),
    "a = detach(NESTED(x)) * STOP(READ(x)) * APPLY(QUIET, x);": (8, 0),
}


def test_no_diff_in_a_macro_stops_its_own_call_and_no_other(ad):
    check_statements(ad, WAIVED, WAIVERS)
