"""The derivative is that of the code as it runs, and stops only where the user says so.

Unless a case gives its own point, a is 3, b is 2 and c is 5; i is 0 and j is 1.
"""

import math
import warnings

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import Case, all_ways, check_cases, check_rows
from support import ONE_THREAD, THREAD, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

INF, NAN = math.inf, math.nan

CARRIERS = """
struct Plain { float v; int n; };
struct Box<T> { T held; };
interface IHolder { associatedtype Held; @ Held get(); }
struct Holder : IHolder { typealias Held = float; float v; @ float get() { return v * v; } };
@ H.Held fetch<H : IHolder>(H h) { return h.get(); }
@ T same<T>(T v) { return v; }
@ float ends<A : IArray<float>>(A v) { return v[0] * v[v.getCount() - 1]; }
@ void grow<T : IFloat>(inout float total, T v) { total *= v.toFloat(); }
@ float product<each T : IFloat>(expand each T v)
{ float total = 1; expand grow(total, each v); return total; }
@ float apply(IFunc<float, float> f, float v) { return f(v); }
@ Tuple<bool, float, int, float> mixed(float u, float v) { return makeTuple(u > v, u * v, 7, v); }
static float energy;
static float history[2];
void absorb(float v) { energy *= v; }
static uint seed;
@ [PreferRecompute] float jitter(float v) { seed = 2 * seed + 1; return v * v * seed; }
struct SwappedSlopes : IDifferentiable { float second; float first; };
struct Swapped : IDifferentiable
{
    typealias Differential = SwappedSlopes;
    [DerivativeMember(SwappedSlopes.first)] float u;
    [DerivativeMember(SwappedSlopes.second)] float v;
};
@ float weigh(Swapped s) { return s.u * s.u + 7 * s.v; }
struct Length { float v; };
Length operator+(Length p, Length q) { return { p.v + q.v }; }
@ bool doubled(inout float v) { v *= 2; return true; }
@ float viaRule(float v) { return steep(v); }
[ForwardDerivative(steepForward)] [BackwardDerivative(steepBackward)] float steep(float v) { return v; }
DifferentialPair<float> steepForward(DifferentialPair<float> v) { return diffPair(v.p, 9 * v.d); }
void steepBackward(inout DifferentialPair<float> v, float d) { v = diffPair(v.p, 9 * d); }
[Differentiable] float smooth(float v) { return v * v; }
[PrimalSubstitute(smooth)] float rough(float v) { return floor(v) * floor(v); }
"""
CARRIED = [
    Case("Plain p = { a * b, 1 }; Plain q = p; return q.v * q.n;", 6, (2, 3)),
    Case("Box<float> box = { a * b }; return box.held * c;", 30, (10, 15, 6)),
    Case("Box<Box<float2>> box = { { float2(a, b) } }; return box.held.held.y * a;", 6, (2, 3)),
    Case("Holder h = { a }; return fetch(h);", 9, (6,)),
    Case("return same(a * b + c);", 11, (2, 3, 1)),
    Case("float v[3] = { a, b, c }; return ends(v) + ends(float2(a, b));", 21, (7, 3, 3)),
    Case("return product(a, b, a * c);", 90, (60, 45, 18)),
    Case("let scale = (float v) => v * b; return scale(a);", 6, (2, 3)),
    Case("return apply((float v) => v * v * b, a);", 18, (12, 9)),
    Case("let t = mixed(a, b); return t._0 ? t._1 * t._2 + t._3 : 0;", 44, (14, 22)),
    Case("energy = c; absorb(a); absorb(b); return energy;", 30, (10, 15, 6)),
    Case("history[i] = a; history[j] = b * history[0]; return history[1];", 6, (2, 3)),
    Case("seed = 1; float first = jitter(a); return first + jitter(b);", 55, (18, 28)),
    Case("Swapped s; s.u = a; s.v = b; return weigh(s);", 23, (6, 7)),
    Case("return asfloat(asuint(a)) * asfloat(asint(b));", 6, (2, 3)),
    Case("return bit_cast<float>(bit_cast<uint>(a * b));", 6, (2, 3)),
    Case("let v = asfloat(asuint(float2(a, b)).yx); return v.x * v.x + v.y;", 7, (1, 4)),
    # The detach is of c alone, and not of the operator beside it.
    Case("Length p = { a }, q = { b }; return (p + q).v * detach(c);", 25, (5, 5)),
    # The side that is not taken does not run.
    Case("bool both = j == 0 && doubled(a); return both ? 0 : a;", 3, (1,)),
    Case("bool any = j == 1 || doubled(a); return any ? a : 0;", 3, (1,)),
    Case("bool both = j == 1 && doubled(a); return both ? a : 0;", 6, (2,)),
    Case("float r = j == 1 ? b : float(doubled(a)); return r * a;", 6, (2, 3)),
    Case("Plain p = { viaRule(a), 1 }; return p.v * b;", 6, (18, 3)),
    Case("return rough(a);", 9, (6,)),
]


@all_ways
def test_it_reaches_every_value_that_depends_on_an_input(batch, way):
    check_cases(batch, way, CARRIED, CARRIERS)


STOPPERS = """
@ float square(float v) { return v * v; }
@ float scaled(float v, no_diff float k) { return v * k; }
@ void bump(inout float v) { v = v * v; }
@ void give(float v, out float w) { w = v * v; }
[TreatAsDifferentiable] float treated(float v) { return v * v; }
struct Part : IDifferentiable { float free; no_diff float fixed; };
struct Gain : IDifferentiable
{
    float k;
    @ [NoDiffThis] float times(float v) { return k * v; }
    @ [mutating] void freeze() { k = detach(k); }
    @ [mutating] void reset(int n) { k = n; }
};
@ void freeze(inout Gain g) { g.k = detach(g.k); }
@ void count(inout float v, int n) { v = n; }
void constant(out float v) { v = 4; }
struct Cells : IDifferentiable
{
    float v[2];
    __subscript(int n) -> float { @ get { return v[n]; } @ set { v[n] = newValue; } }
};
"""
STOPPED = [
    Case("return a * detach(a * b);", 18, (6,)),
    Case("let v = detach(float2(a, b)); return v.x * v.y * c;", 30, (0, 0, 6)),
    Case("Part p = { a, 1 }; return detach(p).free * b;", 6, (0, 3)),
    Case("return b * no_diff square(a);", 18, (0, 9)),
    Case("return b * no_diff exp(a - 3);", 2, (0, 1)),
    Case("return scaled(a, b);", 6, (2,)),
    Case("Part p = { a, b }; return p.free * p.fixed;", 6, (2,)),
    Case("Part p; p.free = a; p.fixed = b; p.fixed *= c; return p.free * p.fixed;", 30, (10,)),
    Case("no_diff float k = a * b; return k * c;", 30, (0, 0, 6)),
    Case("no_diff float k = 1; k = a; return k * c;", 15, (0, 0, 3)),
    Case("Gain g = { b }; return g.times(a);", 6, (2,)),
    Case("return treated(a) * b;", 18, (0, 9)),
    Case("return float(int(a * b)) * c;", 30, (0, 0, 6)),
    Case("uint2 n = uint2(float2(a, b)); return n.x * n.y * c;", 30, (0, 0, 6)),
    # What is stored over has lost its old derivative.
    Case("Gain g = { a }; freeze(g); return g.k * b;", 6, (0, 3)),
    Case("Gain g = { a }; g.freeze(); return g.k * b;", 6, (0, 3)),
    Case("Gain g = { a }; g.reset(j); return g.k * b;", 2, (0, 1)),
    Case("count(a, j); return a * b;", 2, (0, 1)),
    Case("no_diff bump(a); return a * b;", 18, (0, 9)),
    Case("no_diff give(a, c); return c * b;", 18, (0, 9)),
    Case("no_diff sincos(a - 3, a, c); return a + c * b;", 2, (0, 1)),
    Case("Cells s = { { a, b } }; constant(s[i++]); return s[0] * s[1] * i;", 8, (0, 4)),
    Case("Cells s = { { a, b } }; no_diff give(c, s[j--]); return s[0] * s[1] + j;", 75, (25,)),
]


@all_ways
def test_it_stops_where_the_user_says_so(batch, way):
    check_cases(batch, way, STOPPED, STOPPERS)


KINKS = [
    Case("return min(a, b);", 2, (0.5, 0.5), at=(2, 2)),
    Case("return max(a, b);", 2, (0.5, 0.5), at=(2, 2)),
    Case("return max(float2(a, c), b).x;", 2, (0.5, 0.5), at=(2, 2, 7)),
    Case("return max(a, 0);", 0, (0.5,), at=(0,)),
    Case("return min(a, b);", 2, (0, 1), at=(NAN, 2)),
    Case("return min(a, b);", 2, (1, 0), at=(2, NAN)),
    Case("return max(a, b);", 2, (0, 1), at=(NAN, 2)),
    Case("return max(a, b);", 2, (1, 0), at=(2, NAN)),
    Case("return clamp(a, b, c);", 2, (1,), at=(2, 2, 5)),
    Case("return clamp(a, b, c);", 5, (1,), at=(5, 2, 5)),
    Case("return saturate(a);", 0, (1,), at=(0,)),
    Case("return saturate(a);", 1, (1,), at=(1,)),
    # With its bounds in the wrong order, clamp gives the upper one.
    *(Case("return clamp(a, b, c);", 2, (0, 0, 1), at=(a, 5, 2)) for a in (1, 3, 6)),
    Case("return abs(a);", 0, (), at=(0,)),
    Case("return sqrt(a);", 0, (), at=(0,)),
    Case("return pow(a, b);", 0, (), at=(0, 0.5)),
    Case("return pow(a, b);", 1, (), at=(0, 0)),
    Case("return pow(a, b);", 0, (1,), at=(0, 1)),
    Case("return atan2(a, b);", 0, (), at=(0, 0)),
    Case("return length(float3(a, b, c));", 0, (), at=(0, 0, 0)),
    Case("return distance(float2(a, b), float2(c));", 0, (), at=(4, 4, 4)),
    Case("return normalize(float3(a, b, c)).x;", NAN, (), at=(0, 0, 0)),
]


def test_kinks(batch):
    check_cases(batch, "kernel", KINKS)


BESIDE_INFINITY = [
    # A path that is not taken.
    Case("float r = log(a); return a > 0 ? r : b;", 2, (0, 1), at=(0, 2)),
    Case("float r = sqrt(a) * b; return a > 0 ? r : b;", 2, (0, 1), at=(-1, 2)),
    Case("float r = b / a; if (a == 0) r = 3 * b; return r;", 6, (0, 3), at=(0, 2)),
    Case("return select(float2(a, b) > 0, log(float2(a, b)), b).x;", 2, (0, 1), at=(0, 2)),
    Case("return min(b / a, b);", 2, (0, 1), at=(0, 2)),
    Case("return j == 0 ? a * b : b;", 2, (0, 1), at=(INF, 2)),
    Case("return j == 0 ? a * b : b;", 2, (0, 1), at=(NAN, 2)),
    Case("float r = b; for (int k = 0; k < i; k++) r *= log(a); return r;", 2, (0, 1), at=(0, 2)),
    # A value that is not used.
    Case("float v[2] = { a + b, log(a) * b }; return v[i];", 2, (1, 1), at=(0, 2)),
    Case("return (float2(b, 1 / a) * b)[i];", 4, (0, 4), at=(0, 2)),
    # A factor with no derivative.
    Case("return b + atan(1 / detach(a));", 2 + math.pi / 2, (0, 1), at=(0, 2)),
]
IN_RANGE = [
    Case("return a / b;", 1, (1e-25, -1e-25), at=(1e25, 1e25)),
    Case("return a / b;", 1, (1e25, -1e25), at=(1e-25, 1e-25)),
    Case("return (float2(a) / b).y;", 1, (1e-25, -1e-25), at=(1e25, 1e25)),
    Case("return half(a) / half(b);", 2, (2**-9, -(2**-8)), at=(1024, 512)),
    Case("return half(a) / half(b);", 2, (2**13, -(2**14)), at=(2**-12, 2**-13)),
    Case("return 1 / (1 + exp(-a));", 0, (), at=(-200,)),
    Case("return tanh(a);", 1, (), at=(200,)),
    Case("return atan2(a, b);", math.pi / 4, (0.5e-25, -0.5e-25), at=(1e25, 1e25)),
    Case("return asinh(a);", math.asinh(1e25), (1e-25,), at=(1e25,)),
    Case("return rsqrt(a);", 1e-10, (-0.5e-30,), at=(1e20,)),
    Case("return pow(a, 2.0);", 0, (2e-30,), at=(1e-30,)),
]


def test_infinities_do_not_leak_into_a_finite_slope(batch):
    check_cases(batch, "kernel", BESIDE_INFINITY + IN_RANGE)


SINGULAR = f"""[CUDAKernel]
void k(DiffTensorView x, DiffTensorView z, DiffTensorView y, DiffTensorView unused)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    y[i] = 3 * x[i] + atan(log(z[i]));
    unused[i] = log(x[i]) * z[i];
}}"""


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_an_unused_output_and_an_untracked_input_add_exactly_zero(ad, mode):
    x = tracked(ad.Float(0, -1, 2, 2))
    module = slang2drjit.loadSource(SINGULAR, outputArgs={"k": ("y", "unused")})
    y, _ = module.k(x=x, z=ad.Float(0, 1, INF, NAN)).autoLaunch()
    dr.forward_from(x) if mode == "forward" else dr.backward_from(y)
    assert list(dr.grad(y if mode == "forward" else x)) == [3, 3, 3, 3]


def test_what_is_read_through_a_plain_view_or_a_pointer_is_a_constant(ad):
    module = load("""[CUDAKernel] void k(DiffTensorView x, TensorView<float> plain, DiffTensorView y)
    {
        y[0] = x[0] * plain[1];
        y[1] = x[0] * x.primal[1];
        y[2] = x[0] * x.primal.data_ptr()[1];
    }""")

    def launch(x):
        y = dr.zeros(ad.Float, 3)
        return module.k(x=x, plain=dr.detach(x), y=y).launchRaw(**ONE_THREAD)

    check_rows(launch, ad.Float(3, 2), dict.fromkeys(["view", "primal", "pointer"], (6, 2, 0)))


BARRIERS = """
groupshared float tile[64];
void inlineBarrier() { __target_switch { case cuda: __intrinsic_asm "__syncthreads()"; } }
void inner() { GroupMemoryBarrierWithGroupSync(); }
void outer() { inner(); }
void maybe(bool wanted) { if (wanted) GroupMemoryBarrierWithGroupSync(); }
[CUDAKernel] void k(DiffTensorView x, DiffTensorView t, DiffTensorView y)
{
    uint i = cudaThreadIdx().x, n = x.size(0);
    t[i] = x[i] * x[i];
    inlineBarrier();
    tile[i] = sin(t[(i + 37) % n]);
    outer();
    float other = tile[n - 1 - i];
    maybe(n > 1);
    tile[i] = other * x[i];
    maybe(n > 2);
    float v = tile[(i + 33) % n];
    y[i] = v * WaveActiveSum(v) + WaveReadLaneAt(v, (i + 5) % 32) * WaveReadLaneFirst(x[i]);
}"""


def test_it_crosses_shared_memory_waves_and_barriers_however_they_are_reached(ad):
    def launch(x):
        return load(BARRIERS).k(x=x, t=dr.zeros(ad.Float, 64)).launchRaw((64, 1, 1), (1, 1, 1))

    def oracle(x):
        v = np.roll(np.sin(np.roll(x * x, -37))[::-1] * x, -33).reshape(2, 32)
        return (v * v.sum(1, keepdims=True) + np.roll(v, -5, 1) * x[::32, None]).ravel()

    check(launch, oracle, ad.Float(np.linspace(0.2, 1.5, 64)))


CORRECT = f"""
struct Hit {{ float t; int id; }};
float unused(DiffTensorView x) {{ return x[0]; }}
Hit nearest(DiffTensorView x, uint i)
{{
    Hit best = {{ 1e9, -1 }};
    for (uint k = 0; k <= i; k++) if (x[k] < best.t) best = {{ x[k], int(k) }};
    return best;
}}
[CUDAKernel] void k(DiffTensorView x, float gain, TensorView<int> ids, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    Hit hit = nearest(x, i);
    float2 v = float2(hit.t, 1);
    [MaxIters(2)] for (int k = 0; k < 2; k++) v = v * gain;
    ids[i] = hit.id;
    y[i] = v.x;
}}"""


def test_a_correct_program_with_no_attribute_gets_no_warning_and_prints_nothing(ad, capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        module = slang2drjit.loadSource(CORRECT)
        check(
            lambda x, gain: module.k(x=x, gain=gain, ids=dr.zeros(ad.Int, 4)).autoLaunch(),
            lambda x, gain: np.minimum.accumulate(x) * gain**2,
            ad.Float(3, 4, 1, 2),
            ad.Float(1.5),
        )
        slang2drjit.synchronize()
    assert capfd.readouterr() == ("", "")
