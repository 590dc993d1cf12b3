"""`grad`: its values against formulas, and its derivatives against differences of those."""

import copy
import pickle

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, to_numpy, tracked

import slang2drjit
from slang2drjit import ArgumentError, BundleError, GradientError, grad
from slang2drjit.cli.main import main

SOURCE = """
struct Field
{
    float3 centre;
    float radius;
    DiffTensorView<float> ripples;
    float distance(float3 p) { return length(p - centre) - radius + ripples[1] * sin(ripples[0] * p.x); }
}
struct Pair { float a; int n; no_diff float b; float c[2]; }
float mixed(Pair pair, float gain = 2) { return gain * pair.a * pair.a * pair.b + pair.n * pair.c[1]; }
float wave(float x, float k) { return sin(k * x); }
float power(float x, float y) { return pow(x, y); }
half small(half x) { return x * x * x; }
float over(float x) { return x * x; }
float over(float2 x) { return x.x * x.y; }
T cube<T : IFloat>(T x) { return x * x * x; }
double spin(double x, int n) { double y = 1; for (int i = 0; i < n; i++) y *= 1 + x / n; return y; }
float bounded(float x, int n)
{
    float y = 1;
    [MaxIters(12)] for (int i = 0; i < n; i++) y *= x;
    return y;
}
[BackwardDerivative(softBackward)] float soft(float x) { return round(x); }
void softBackward(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, d * x.p * x.p); }
float ruled(float x) { return 3 * soft(x); }
float bits(float x) { return asfloat(asuint(x) + 1); }
float2 two(float x) { return x; }
float outs(float x, out float y) { y = x; return x; }
float read(DiffTensorView v, no_diff float x, int n) { return v[n] * x; }
[CUDAKernel] void kernel(DiffTensorView y) { y[0] = 1; }
"""
POINTS = np.array([[1.0, -0.5, 0.3], [2.0, 0.4, -1.0], [0.5, 1.5, 0.7]])


@pytest.fixture
def module():
    return load(SOURCE)


def normal(p, centre, ripples):
    found = (p - centre) / np.linalg.norm(p - centre, axis=0)
    found[0] += ripples[1] * ripples[0] * np.cos(ripples[0] * p[0])
    return found


def test_a_normal_and_its_derivatives(ad, module):
    check(
        lambda p, c, v: grad(module.Field(c, 1.0, v).distance, "p")(p),
        normal,
        ad.Array3f(POINTS),
        ad.Array3f(0.1, 0.2, -0.3),
        ad.Float(2, 0.25),
    )


def test_an_eikonal_loss_in_symbolic_code(ad, module):
    def loss(ripples):
        gradient = grad(module.Field((0, 0, 0), 1.0, ripples).distance, "p")
        n = dr.switch(ad.UInt(0, 1, 0), [gradient, gradient], ad.Array3f(POINTS))
        return dr.mean(dr.square(dr.norm(n) - 1))

    def oracle(ripples):
        return np.mean((np.linalg.norm(normal(POINTS, 0, ripples), axis=0) - 1) ** 2, keepdims=True)

    check(loss, oracle, ad.Float(2, 0.25), modes=["backward"])


def test_a_struct_keywords_and_defaults(ad, module):
    pair = module.Pair(ad.Float(3), 5, 7.0, [1.0, 1.0])
    found = grad(module.mixed, "pair")(pair)
    assert type(found) is module.Pair
    assert [x[0] for x in (found.a, found.n, found.b, *found.c)] == [84, 0, 0, 0, 5]
    assert grad(module.mixed, "gain")(gain=4, pair=pair)[0] == 63


def test_it_nests(ad, module):
    second = grad(grad(module.wave, "x"), "k")
    check(second, lambda x, k: np.cos(k * x) - k * x * np.sin(k * x), ad.Float(0.3, 1), ad.Float(2))


def test_a_power_has_a_mixed_derivative_at_an_exponent_of_zero(ad, module):
    check(grad(module.power, "x"), lambda x, y: y * x ** (y - 1), ad.Float(2, 3), ad.Float(0, 1))


def test_halves_overloads_and_generics(ad, module):
    assert list(grad(module.small, "x")(ad.Float16(2))) == [12]
    assert list(grad(module.over, "x")(ad.Float(3))) == [6]
    assert_close(grad(module.over, "x")(ad.Array2f(3, 4)), [[4], [3]])
    for cube in (module.cube, module["cube<float>"]):
        check(grad(cube, "x"), lambda x: 3 * x * x, ad.Float(1, 2))


def test_through_loops(ad, module):
    n = np.array([1, 7, 1000])
    check(
        lambda x: grad(module.spin, "x")(x, ad.Int(n)),
        lambda x: (1 + x / n) ** (n - 1),
        ad.Float64(0.5, 1, 2),
        tolerance=1e-6,
    )
    k = np.array([0, 1, 5])
    check(
        lambda x: grad(module.bounded, "x")(x, ad.Int(k)),
        lambda x: k * x ** (k - 1),
        ad.Float(0.5, 1, 1.5),
    )


def test_a_custom_derivative_is_used_and_differentiated(ad, module):
    check(grad(module.ruled, "x"), lambda x: 3 * x * x, ad.Float(0.25, 2))


def test_what_has_no_derivative_is_an_error(cpu, module):
    with pytest.raises(GradientError, match=r"source.slang:\d+: .*bits of a float"):
        grad(module.bits, "x")(cpu.Float(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: grad(m.wave, "kk"), "no parameter 'kk'. Did you mean 'k'"),
        (lambda m: grad(m.wave, 0), "name of a parameter"),
        (lambda m: grad(m.two, "x"), r"source.slang:\d+.*one floating-point scalar.*float2"),
        (lambda m: grad(m.outs, "x"), "gives float, float"),
        (lambda m: grad(m.read, "v"), "view.*dr.backward"),
        (lambda m: grad(m.read, "x"), "'x' is no_diff"),
        (lambda m: grad(m.read, "n"), "'n' is int"),
        (lambda m: grad(m.kernel, "y"), "plain Slang function"),
        (lambda m: grad(np.sin, "x"), "plain Slang function"),
    ],
)
def test_bad_arguments(module, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(module)


def test_it_pickles(cpu, module):
    slope = pickle.loads(pickle.dumps(grad(grad(module.wave, "x"), "x")))
    assert_close(slope(cpu.Float(1), 2), [-4 * np.sin(2)])


@pytest.mark.parametrize("clone", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_that_of_a_bound_method_is_still_a_gradient_when_it_is_copied(cpu, module, clone):
    gradient = clone(grad(module.Field((0, 0, 0), 1.0, cpu.Float(0, 0)).distance, "p"))
    assert_close(gradient(cpu.Array3f(3, 4, 0)), [[0.6], [0.8], [0]])


def test_a_bundle_holds_those_that_are_named(cpu, tmp_path):
    source, path = tmp_path / "wave.slang", str(tmp_path / "wave.s2d")
    source.write_text("float wave(float x, float k) { return sin(k * x); }")
    flags = (
        "--target=cpu",
        "--instantiate=grad(wave, x)",
        "--instantiate=grad(grad(wave(float, float), k), k)",
    )
    assert not main(["bundle", str(source), "-o", path, *flags])
    wave = slang2drjit.loadBundle(path).wave
    k = tracked(cpu.Float(2))
    dr.backward(grad(wave, "x")(cpu.Float(0), k))
    assert to_numpy(dr.grad(k)) == [1]
    assert_close(grad(grad(wave, "k"), "k")(cpu.Float(1), 2), [-np.sin(2)])
    with pytest.raises(BundleError, match=r'--instantiate "grad\(wave\(float, float\), k\)"'):
        grad(wave, "k")(cpu.Float(1), 2)
