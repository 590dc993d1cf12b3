"""The less common ways to declare a custom derivative. Each rule is unlike its function's own."""

import pytest
from autodiff.checks import Case, both_ways, check_cases, jacobian, refusal
from support import ONE_THREAD, load

from slang2drjit import UnsupportedCapability

pytestmark = pytest.mark.parity

INSTANCES = """
#define PAIR DifferentialPair
T doubled<T : IArithmetic>(T v) { return v + v; }
__func_extension fwd_diff(doubled<float>)(PAIR<float> v) -> PAIR<float>
{ return diffPair(doubled(v.p), 7 * v.d); }
__func_extension bwd_diff(doubled<float>)(inout PAIR<float> v, float d) -> void
{ v = diffPair(v.p, 7 * d); }
float throughGeneric<T : IArithmetic>(T v) { return reinterpret<float>(doubled(v)); }

T negated<T : IArithmetic>(T v) { return -v; }
__func_extension<U : IFloat> fwd_diff(negated<U>)(PAIR<U> v) -> PAIR<U> where U.Differential == U
{ return diffPair(-v.p, U.dadd(v.d, v.d)); }
__func_extension<U : IFloat> bwd_diff(negated<U>)(inout PAIR<U> v, U d) -> void
    where U.Differential == U
{ v = diffPair(v.p, d + d); }
"""
# With a = 3, b = 2, c = 5, i = 0 and j = 1.
CASES = [
    Case("return doubled(a) * doubled(j);", 12, (14,)),
    Case("return throughGeneric(b);", 4, (0, 7)),
    Case("return negated(a) + float(negated(double(c)));", -8, (2, 0, 2)),
]


@both_ways
def test_a_rule_for_some_instances_of_a_generic(batch, way):
    check_cases(batch, way, CASES, INSTANCES)


def test_an_instance_with_no_rule_is_refused(cpu):
    module = load(INSTANCES + "float f(float x) { return float(doubled(double(x))); }")
    assert "for only some of its types" in refusal(jacobian, module.f, cpu.Float(3), "backward")


# Nothing here is `public`, so all of it is, and the rule can name `Knob`.
OPERATORS = """
static float table[4] = { 2, 3, 0, 0 };
struct Target : IDifferentiablePtrType { typealias Differential = Target; int row, column; };
struct Source : IDifferentiablePtrType { typealias Differential = Target; int at; };
[BackwardDerivative(readBack)] float read(Source s) { return table[s.at]; }
void readBack(DifferentialPtrPair<Source> s, float d) { table[s.d.row + s.d.column] += d; }
[Differentiable] float scaled(Source s) { return 5 * read(s); }

struct Knob
{
    float value;
    [ForwardDerivative(getAhead)] float get() { return value; }
    DifferentialPair<float> getAhead() { return diffPair(value, 1.0); }
};
float turned() { Knob knob = { 4 }; return knob.get() * knob.get(); }

float product(Knob knob, float v) { return knob.value * v; }
__func_extension fwd_diff(product)(Knob knob, DifferentialPair<float> v) -> DifferentialPair<float>
{ return diffPair(knob.value * v.p, -knob.value * v.d); }

[ForwardDerivative(elsewhereAhead)] float elsewhere(float);
DifferentialPair<float> elsewhereAhead(DifferentialPair<float> v) { return diffPair(v.p, 6 * v.d); }

float[6] results(float x)
{
    bwd_diff(scaled)(DifferentialPtrPair<Source>(Source(0), Target(1, 2)), x);
    let pair = diffPair(1.0, x);
    float r[6] = {
        table[0], table[3], fwd_diff(turned)().d, fwd_diff(product)(Knob(4), pair).d,
        fwd_diff(elsewhere)(pair).d, fwd_diff(doubled<float>)(pair).d
    };
    return r;
}
[CUDAKernel] void k(float x, TensorView<float> y)
{
    let r = results(x);
    for (int j = 0; j < 6; j++) y[j] = r[j];
}
"""


@both_ways
def test_rules_under_an_operator(ad, way):
    """An address with no pointer in it; a tangent made from nothing; a function with no body."""
    module = load(INSTANCES + OPERATORS)
    if way == "kernel":
        found = list(module.k(x=2, y=ad.Float([0] * 6)).launchRaw(**ONE_THREAD))
    else:
        found = [x[0] for x in module.results(ad.Float(2))]
    assert found == [2, 10, 8, -8, 12, 14]


def test_a_rule_that_writes_to_a_shader_parameter_is_not_skipped(cpu):
    module = load("""RWStructuredBuffer<float> sums;
        [BackwardDerivative(gainBack)] float gain() { return 2; }
        void gainBack(float d) { sums[0] += d; }
        float twice() { return 2 * gain(); }
        float f(float x) { bwd_diff(twice)(x); return x; }""")
    with pytest.raises(UnsupportedCapability, match=r":3: .* writes to a view or a buffer"):
        module.f(cpu.Float(1), sums=cpu.Float(0))
