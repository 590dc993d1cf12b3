"""Functions and types that share a name, or hide a part of themselves, must not be mistaken."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, check, load, tracked

import slang2drjit
from slang2drjit import ArgumentError, UnsupportedCapability

pytestmark = pytest.mark.parity

SOURCE = """
struct A : IDifferentiable { float a; }; struct B : IDifferentiable { float a; };
[Differentiable] float w(float x) { return 2 * x; }
float w<let N : int>(float x) { return N * x; }
float generic(float x) { return w<30>(x) + w(x); }

#define MAKE(T, k) [Differentiable] float g(T t) { return k * t.a; }
MAKE(A, 2)
MAKE(B, 30)
float byMacro(float x) { A a = { x }; B b = { x }; return g(a) + g(b); }

[Differentiable] Optional<float> maybe(float x) { return 32 * x; }
float hidden(float x) { return maybe(x).value; }

float act(float x) { return 0; }
[BackwardDerivativeOf(act)] void back(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, d); }
float act(float2 x) { return 16 * (x.x + x.y); }
struct Q { float k; float act(float x) { return k * x; } };
float method(float x) { Q q = { 32 }; return q.act(x); }
float overload(float x) { return act(float2(x)); }
/* [BackwardDerivativeOf(commented)] void nothing() {} */
#if 0
[BackwardDerivativeOf(commented)] void nothing() {}
#endif
float commented(float x) { return 32 * x; }

T square<T : IFloat>(T x) { return x * x; }
float square(float3 v) { return dot(v, v); }
namespace n { float scale(float x) { return 10 * x; } }
float scale(float x, float k = n::scale(2)) { return x * k; }
[Differentiable] float soft(float x) { return x * x; }
[PrimalSubstitute(soft)] float hard(float x) { return x > 0 ? 1 : 0; }
float substituted(float x) { return hard(x); }

struct Hit { Optional<float> t; float u; };
Hit hit(float x) { Hit h; h.t = x; h.u = 2 * x; return h; }

enum Up { One, _two_ }; enum Down { Three };
float pick(Up e, float x) { return x * (1 + int(e)); }
float pick(Down e, float x) { return -x; }
struct Tagged<let N : int> { float a; };
float tag(Tagged<2> t) { return 2 * t.a; }
float tag(Tagged<3> t) { return 3 * t.a; }
struct Counter { uint n; [mutating] uint next() { return ++n; } };
static const Counter START = { 7 };
"""


@pytest.mark.parametrize(
    "name", ["generic", "byMacro", "hidden", "method", "overload", "commented"]
)
def test_a_call_gets_the_derivative_of_the_function_that_it_means(cpu, name):
    check(getattr(load(SOURCE), name), lambda x: 32 * x, cpu.Float(0.5, 2))


def test_a_given_derivative_still_reaches_its_own_function(cpu):
    x = tracked(cpu.Float(3))
    dr.backward(load(SOURCE).act(x))
    assert dr.grad(x)[0] == 1


def test_functions_that_share_a_line_keep_their_own_attributes(cpu):
    module = load(
        "float f(float x) { return x; }\n"
        "[BackwardDerivativeOf(f)] void back(inout DifferentialPair<float> x, float d)"
        "{ x = diffPair(x.p, 7 * d); } [Differentiable] float soft(float x) { return x * x; }\n"
        "[PrimalSubstitute(soft)] float hard(float x) { return 1; }"
        "float beside(float x) { return 5 * x; }"
    )
    for name, slope in ("f", 7), ("hard", 6), ("beside", 5):
        x = tracked(cpu.Float(3))
        dr.backward(getattr(module, name)(x))
        assert dr.grad(x)[0] == slope


def test_namesakes_in_other_files(cpu, tmp_path):
    for name, k in ("one", 2), ("two", 30):
        (tmp_path / f"{name}.slang").write_text(f"""module {name};
            [Differentiable] float helper(float x) {{ return {k} * x; }}
            public float {name}Scaled(float x) {{ return helper(x); }}""")
    (tmp_path / "both.slang").write_text(
        "import one; import two; float f(float x) { return oneScaled(x) + twoScaled(x); }"
    )
    check(slang2drjit.loadModule(tmp_path / "both.slang").f, lambda x: 32 * x, cpu.Float(0.5))


def test_overloads_and_defaults_are_chosen_as_in_slang(cpu):
    m, x = load(SOURCE), cpu.Float(3)
    assert (m.square(x)[0], m.square(cpu.Array3f(x))[0], m.scale(x)[0]) == (9, 27, 60)
    assert [m.pick(e, x)[0] for e in (m.Up.One, "_two_", m.Down.Three)] == [3, 6, -3]
    assert [m.tag(m[f"Tagged<{n}>"](x))[0] for n in (2, 3)] == [6, 9]


def test_a_python_number_suits_an_overload_that_is_not_generic(cpu):
    source = "uint h(uint x) { return 3 * x; } T h<T : IInteger>(T x) { return x; }"
    assert load(source, backend="llvm").h(5)[0] == 15


def test_a_primal_substitute_is_honoured_from_unmarked_code(cpu):
    for function in load(SOURCE).hard, load(SOURCE).substituted:
        x = tracked(cpu.Float(3))
        dr.backward(y := function(x))
        assert (y[0], dr.grad(x)[0]) == (1, 6)


def test_a_result_with_hidden_members_is_refused(cpu):
    with pytest.raises(UnsupportedCapability, match="'hit'.*members that are hidden"):
        load(SOURCE).hit(cpu.Float(1))


def test_struct_values_keep_to_their_fields_and_constants_stay(cpu):
    m = load(SOURCE, backend="llvm")
    assert [m.START.next()[0] for _ in range(2)] == [8, 8]
    with pytest.raises(ArgumentError, match="no field 'm'"):
        m.START.m = 1
    with pytest.raises(ArgumentError, match="'this.k' is float, but got NoneType"):
        m.Q().act(cpu.Float(1))


@pytest.mark.parametrize("fields", [("da", "db"), ("a", "b")], ids=["renamed", "reordered"])
def test_a_differential_with_fields_of_its_own(cpu, fields):
    m = load(
        """struct D : IDifferentiable {{ float {1}; float {0}; }};
        struct S : IDifferentiable
        {{
            typealias Differential = D;
            [DerivativeMember(D.{0})] float a;
            [DerivativeMember(D.{1})] float b;
        }};
        [Differentiable] float f(S s) {{ return sin(s.a) + 30 * s.b; }}
        [CUDAKernel] [Differentiable] void k(S s, DiffTensorView y) {{ y[0] = f(s); }}
        """.format(*fields)
    )
    check(lambda a, b: m.f(m.S(a, b)), lambda a, b: np.sin(a) + 30 * b, cpu.Float(1), cpu.Float(2))
    a, b = tracked(cpu.Float(1)), tracked(cpu.Float(2))
    dr.backward(m.k(s=m.S(a, b), y=cpu.Float(0)).launchRaw(**ONE_THREAD))
    assert (dr.grad(a)[0], dr.grad(b)[0]) == pytest.approx((np.cos(1), 30))
