"""Custom derivatives are used wherever they are reached. Each is unlike its function's own."""

import pytest
from autodiff.checks import Case, check_cases, jacobian, refusal
from support import ONE_THREAD, load

pytestmark = pytest.mark.parity

HELPERS = """
#define PAIR DifferentialPair
#define REAL T : __BuiltinFloatingPointType

[ForwardDerivative(twiceAhead)] [BackwardDerivative(twiceBack)] T twice<REAL>(T v) { return v + v; }
PAIR<T> twiceAhead<REAL>(PAIR<T> v) { return diffPair(twice(v.p), v.d); }
void twiceBack<REAL>(inout PAIR<T> v, T.Differential d) { v = diffPair(twice(v.p), d); }

[ForwardDerivative(bothAhead)] [BackwardDerivative(bothBack)]
float[2] both(float v) { float r[2] = { v, v }; return r; }
PAIR<float[2]> bothAhead(PAIR<float> v)
{
    float d[2] = { 10 * v.d, 20 * v.d };
    return diffPair(both(v.p), d);
}
void bothBack(inout PAIR<float> v, float d[2]) { v = diffPair(v.p, 10 * d[0] + 20 * d[1]); }
float[2] powers(float v) { float r[2] = { v, v * v }; return r; }

struct Cells : IDifferentiable
{
    float v[2];
    __subscript(int k) -> float
    {
        get { return v[k]; }
        [ForwardDerivative(setAhead)] [BackwardDerivative(setBack)] set { v[k] = newValue; }
    }
    static void setAhead(inout PAIR<Cells> cells, int k, PAIR<float> value)
    {
        Cells p = cells.p, d = cells.d;
        d.v[k] = p.v[k] * value.d;
        p.v[k] = value.p;
        cells = diffPair(p, d);
    }
    static void setBack(inout PAIR<Cells> cells, int k, inout PAIR<float> value)
    {
        Cells d = cells.d;
        value = diffPair(value.p, cells.p.v[k] * d.v[k]);
        d.v[k] = 0;
        cells = diffPair(cells.p, d);
    }
};

interface IGain { float gain(); };
struct One : IGain { float k; float gain() { return k; } };
struct Two : IGain { float k, m; float gain() { return k * m; } };
[ForwardDerivative(gainedAhead)] [BackwardDerivative(gainedBack)]
float gained(IGain g, float v) { return g.gain() * v; }
PAIR<float> gainedAhead(IGain g, PAIR<float> v) { return diffPair(g.gain() * v.p, -g.gain() * v.d); }
void gainedBack(IGain g, inout PAIR<float> v, float d) { v = diffPair(v.p, -g.gain() * d); }

static float boost = 7;
[ForwardDerivative(boostedAhead)] float boosted(float v) { return v; }
PAIR<float> boostedAhead(PAIR<float> v) { return diffPair(v.p, boost * v.d); }
float viaBoosted(float v) { return boosted(v); }
"""
# With a = 3, b = 2, c = 5, i = 0 and j = 1.
CASES = [
    Case("return twice(a) * b;", 12, (2, 6)),
    Case("return both(a)[j] + both(b)[0];", 5, (20, 10)),
    Case("return detach(powers(a))[j] + (no_diff powers(b))[j] + powers(c)[j];", 38, (0, 0, 10)),
    Case("Cells cells = { { 7, 8 } }; cells[j] = a; return cells[1] * b;", 6, (16, 3)),
    Case("return gained(One(4), a);", 12, (-4,)),
    Case("IGain g = One(4); if (j > 0) g = Two(2, 3); return gained(g, a);", 18, (-6,)),
]


def test_rules_of_generics_arrays_setters_and_interfaces(batch):
    check_cases(batch, "unmarked kernel", CASES, HELPERS)


def test_a_rule_can_use_a_static_variable_that_its_function_does_not(ad):
    kernel = """[CUDAKernel] void k(TensorView<float> y)
        { y[0] = fwd_diff(viaBoosted)(diffPair(1.0, 2.0)).d; }"""
    assert load(HELPERS + kernel).k(y=ad.Float(0)).launchRaw(**ONE_THREAD)[0] == 14


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_a_constant_that_is_stored_by_address_over_a_derivative_is_refused(cpu, mode):
    module = load("""[CUDAKernel] void k(DiffTensorView x, DiffTensorView y)
        { y[0] = x[0]; y.primal.data_ptr()[0] = 1; }""")
    message = refusal(jacobian, lambda x: module.k(x=x).launchRaw(**ONE_THREAD), cpu.Float(3), mode)
    assert ":2: this writes to a DiffTensorView by address" in message
