"""Members and callees that have no mark, through which stock Slang loses derivatives in silence."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, check, load, tracked

from slang2drjit import CompileError, GradientError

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
    s.put(x); s.square(); s.count(); no_diff s.hold(x); s[0] = x; s.scaled = x;
    return s.a;
}}
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    Row row = {{ x }};
    if (i < y.size(0)) y[i] = f(row[i]);
}}
"""


@pytest.mark.parametrize("way", ["kernel", "function"])
def test_constructors_setters_and_mutating_methods_keep_derivatives(ad, way):
    module = load(MENDED)
    call = module.f if way == "function" else lambda x: module.k(x=x).autoLaunch()
    check(call, lambda x: (np.sin(x) + np.exp(x)) ** 2 * np.cos(x) + 3 * x, ad.Float(0.3, -1, 1.2))


REFUSED = """float opaque(float x) { while (x < 9) x *= x; return x; }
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
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
{
    P p; p.a = x[0]; Model m; m.layer.w[0] = x;
    %s
    y[0] = p.a;
}
"""


def differentiate(cpu, statement, mode):
    x = tracked(cpu.Float(2))
    y = load(REFUSED % statement).k(x=x).launchRaw((1, 1, 1), (1, 1, 1))
    dr.forward_from(x) if mode == "forward" else dr.backward_from(y)
    return dr.grad(y if mode == "forward" else x)[0]


@pytest.mark.parametrize("mode", ["forward", "backward"])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("p.put(x[0]);", ":23: 'put' is not differentiable.*writes 'this'"),
        ("float r; p.into(r); p.a = r;", ":23: 'into' is not differentiable.*writes 'x'"),
        ("p.p = x[0];", ":23: .*the property 'p'"),
        ("p.a = Hard(x[0]).a;", ":11: this '__init' of 'Hard'"),
        ("p.a = 2 * opaque(x[0]);", ":23: 'opaque' is not differentiable.*its result"),
        ("p.a = WaveActiveSum(x[0]);", ":23: 'WaveActiveSum' is not differentiable"),
        ("p.a = m.layer.first;", ":23: .*the property 'first'"),
        ("p.a = m.read();", ":23: 'read' is not differentiable.*uses 'this.layer.w"),
        ("p.a = weight(m);", ":23: 'weight' is not differentiable.*uses 'm.layer.w"),
    ],
)
def test_what_cannot_be_mended_is_refused(cpu, statement, message, mode):
    with pytest.raises(GradientError, match=message):
        differentiate(cpu, statement, mode)


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_what_loses_nothing_or_is_meant_is_not_refused(cpu, mode):
    statements = """p.a *= m.size() + no_diff weight(m);
        float limit = opaque(x[0]); float2 v; v.x = opaque(3); v.y = no_diff opaque(x[0]);
        if (limit == 16 && v.x == 9) p.a *= v.y;"""
    assert differentiate(cpu, statements, mode) == 48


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


def test_a_marked_property_loads_and_unmarked_code_differentiates_it(cpu):
    check(load(PROPERTY % "").f, np.sin, cpu.Float(0.3, 2))


def test_marked_code_that_reads_a_property_is_told_what_to_write(cpu):
    with pytest.raises(CompileError, match=r"(?s):3:.*Make 'v' a \[Differentiable\] method"):
        load(PROPERTY % "[Differentiable]")
