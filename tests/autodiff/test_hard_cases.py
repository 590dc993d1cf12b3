"""Small programs for which stock Slang gives a wrong derivative, or none, as kernels and functions."""

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import both_ways, check_rows, refusal
from support import ONE_THREAD, assert_close, check, load, tracked

import slang2drjit
from slang2drjit import CompileError, GradientError

pytestmark = pytest.mark.parity


def program(ad, way, body, helpers="", **options):
    """`body` reads the view `x` and returns a float. The result is a function of that view."""
    module = load(
        f"""{helpers}
        [Differentiable] float f(DiffTensorView x) {{ {body} }}
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y) {{ y[0] = f(x); }}
        """,
        **options,
    )
    if way == "function":
        return module.f
    return lambda x: module.k(x=x, y=dr.zeros(ad.Float, 1)).launchRaw(**ONE_THREAD)


def gradient(function, x):
    x = tracked(type(x)(x))
    dr.backward(function(x))
    return dr.grad(x)


def tangent(function, x):
    x = tracked(type(x)(x))
    y = function(x)
    dr.forward(x)
    return dr.grad(y)


HELPERS = """
[Differentiable] float3 layer(DiffTensorView x, float v[4])
{
    float out_[3];
    [MaxIters(3)] for (int r = 0; r < 3; r++)
    {
        float total = 0;
        [MaxIters(4)] for (int c = 0; c < 4; c++) total += (4 * r + c) * v[c] * x[0];
        out_[r] = total;
    }
    return float3(out_[0], out_[1], out_[2]);
}
[Differentiable] float3 gather(DiffTensorView x, int n)
{
    float3 total = 0;
    [MaxIters(4)] for (int i = 0; i < n; i++) total += float3(x[i], 2 * x[i], x[i] * x[i]);
    return total;
}
[Differentiable] float fallThrough(float v, uint n)
{
    switch (n) { case 4: v *= 2; case 5: v *= v; break; default: v = sin(v); break; }
    return v;
}
[Differentiable] float square(float v) { return v * v; }
interface IGain { [Differentiable] float gain(float v); }
struct Fixed : IGain { [TreatAsDifferentiable] float gain(float v) { return 2 * v; } }
[TreatAsDifferentiable] void settle<let N : int>(inout vector<float, N> v, out int n) { v += 1; n = N; }
[Differentiable] [ForwardDerivative(halveForward)] float halve(float v) { return v / 2; }
DifferentialPair<float> halveForward(DifferentialPair<float> v) { return diffPair(v.p / 2, v.d / 2); }
[ForwardDifferentiable] [BackwardDerivative(tripleBackward)] float triple(float v) { return 3 * v; }
void tripleBackward(inout DifferentialPair<float> v, float d) { v = diffPair(v.p, 3 * d); }
[BackwardDerivative(tripleBackward)] float neverCalled(float v) { return 3 * v; }
[Differentiable] void stop(inout float v) { v = detach(v); }
[Differentiable] float stopped(float v) { float w = v; stop(w); return v * w; }
[Differentiable] void reset(inout float2 v, uint n) { v.y = float(n); }
[Differentiable] float parts(float2 v, uint n)
{
    float total = 0;
    [ForceUnroll] for (uint k = 0; k < 2; k++) total += v[k] * v[1];
    reset(v, n);
    return total + v.x * v.y;
}
[Differentiable] float held(float v)
{
    float2 w = v; int n;
    settle(w, n);
    return v * (no_diff square(v) + no_diff exp10(v) + Fixed().gain(v) + w.x * n);
}
"""
CUBE = """
[Differentiable] float cube(float v) { return pow(v, 3.0) + sqrt(-v) * length(float2(v, v)); }
"""
X = [1.0, 2.0, 3.0, 4.0]
# expression: value and gradient at X
RIGHT = {
    "pow(-x[1], 3.0)": (-8, [0, -12, 0, 0]),
    "smoothstep(0.0, 2.0, x[0] - 0.5)": (0.15625, [0.5625, 0, 0, 0]),
    "dot(layer(x, { 1, x[1], x[2], x[3] }), 1)": (180, [180, 15, 18, 21]),
    "dot(gather(x, x.size(0) - 1), 1)": (32, [5, 7, 9, 0]),
    "fallThrough(x[2], x.size(0))": (36, [0, 0, 24, 0]),
    "stopped(x[2])": (9, [0, 0, 3, 0]),
    "parts(float2(x[0], x[1]), x.size(0))": (10, [6, 5, 0, 0]),
    "held(x[0])": (17, [17, 0, 0, 0]),
    "x[1] * no_diff x[1] + no_diff x.load(2)": (7, [0, 2, 0, 0]),
    "halve(x[0]) * triple(x[1])": (3, [3, 1.5, 0, 0]),
    "x.loadUniform(2) * x.loadUniform(vector<uint, 1>(3))": (12, [0, 0, 4, 3]),
}


@both_ways
def test_right_values(ad, way):
    """A weighted sum of them all needs only one build."""
    weights = np.arange(1, len(RIGHT) + 1) / 4
    body = " + ".join(f"{w} * ({e})" for w, e in zip(weights, RIGHT, strict=True))
    function, x = program(ad, way, f"return {body};", HELPERS), ad.Float(X)
    values, gradients = (np.array(part, float) for part in zip(*RIGHT.values(), strict=True))
    assert_close(function(x), [weights @ values])
    assert_close(gradient(function, x), weights @ gradients)
    assert_close(tangent(function, x), [(weights @ gradients).sum()])


@both_ways
def test_a_second_derivative(ad, way):
    function = program(ad, way, "return fwd_diff(cube)(diffPair(x[0], 1.0)).d;", CUBE)
    check(function, lambda x: 3 * x**2 - 1.5 * np.sqrt(-2 * x), ad.Float(-4))


@both_ways
def test_an_index_that_moves(ad, way):
    body = """uint2 at = 0; float total = 0;
        [ForceUnroll] for (int j = 1; j <= 3; j++) { total += j * x.loadOnce(at); at.y++; }
        return total + x.loadUniform(uint2(1, 0));"""
    x = ad.TensorXf([[1, 2, 3], [4, 5, 6]])
    check(program(ad, way, body), lambda x: [x[0] @ [1, 2, 3] + x[1, 0]], x)


BACKWARD = "void back(inout DifferentialPair<float> v, float d) { v = diffPair(v.p, 2 * d); }"


@both_ways
@pytest.mark.parametrize(
    "helpers",
    [
        f"[BackwardDerivative(back)] float twice(float v) {{ return 2 * v; }} {BACKWARD}",
        f"float twice(float v) {{ return 2 * v; }} [BackwardDerivativeOf(twice)] {BACKWARD}",
        "[Differentiable, BackwardDerivative(back)] [ForceInline]\n"
        f"float twice(float v) {{ return 2 * detach(v); }} {BACKWARD}",
    ],
    ids=["attached", "given", "marked"],
)
def test_only_a_backward_derivative(ad, way, helpers):
    function = program(ad, way, "return twice(x[0]);", helpers)
    assert_close(gradient(function, ad.Float(3)), [2])
    assert "'twice' has a custom backward" in refusal(tangent, function, ad.Float(3))


def test_a_kernel_with_only_a_backward_derivative(ad):
    module = load("""
        [CUDAKernel] [BackwardDerivative(back)] void twice(DiffTensorView x, DiffTensorView y)
        {
            y.primal[0] = 2 * x.primal[0];
        }
        void back(DiffTensorView x, DiffTensorView y) { x.diff.diff[0] = 2 * y.diff.diff[0]; }""")

    def function(x):
        return module.twice(x=x).launchRaw(**ONE_THREAD)

    assert_close(gradient(function, ad.Float(3)), [2])
    assert "'twice' has a custom backward" in refusal(tangent, function, ad.Float(3))


def test_only_a_forward_derivative(ad):
    helpers = """[ForwardDerivative(ahead)] float twice(float v) { return 2 * v; }
        DifferentialPair<float> ahead(DifferentialPair<float> v) { return diffPair(2 * v.p, 2 * v.d); }"""
    kernel = program(ad, "kernel", "return twice(x[0]);", helpers)
    assert_close(tangent(kernel, ad.Float(3)), [2])
    assert "'twice' has a custom forward" in refusal(gradient, kernel, ad.Float(3))
    twice = load(helpers).twice
    assert_close(tangent(twice, ad.Float(3)), [2])
    with pytest.raises((slang2drjit.Error, RuntimeError)) as caught:
        gradient(twice, ad.Float(3))
    assert "twice" in f"{caught.value} {caught.value.__cause__}"


def test_a_neural_layer_has_no_forward_mode(ad):
    module = load("""import slang.neural;
        typealias V = InlineVector<float, 2>; typealias A = PointerAddress<float>;
        [Differentiable] V layer(V v, A weights)
        {
            return FFLayer<float, V, V, LinearLayout, ReLU<float>, true>(ReLU<float>()).eval<A>(v, weights);
        }
        [CUDAKernel] void k(TensorView<float> w, TensorView<float> y)
        {
            let at = DifferentialPtrPair<A>(A(w.data_ptr()), A(w.data_ptr()));
            y[0] = fwd_diff(layer)(diffPair(V(1.0), V(1.0)), at).d[0];
        }""")
    with pytest.raises(GradientError, match="'linearTransform', which has no forward derivative"):
        module.k(w=dr.ones(ad.Float, 6)).launchRaw(**ONE_THREAD)


@both_ways
@pytest.mark.parametrize(
    ("body", "helpers", "expected"),
    [
        ("return x[0] % x[1];", "", (1, 1, -1)),
        (
            "return read(x);",
            "float read(DiffTensorView v) { return v[0]; }",
            (3, 1, 0),
        ),
        (
            "float v = x[0]; g(v); return v;",
            "void g(inout float a) { a *= a; }",
            (9, 6, 0),
        ),
    ],
    ids=["remainder", "view", "inout"],
)
def test_what_slang_has_no_derivative_for(ad, way, body, helpers, expected):
    function = program(ad, way, body, helpers)
    for mode in ("forward", "backward"):
        check_rows(function, ad.Float(3, 2), {body: expected}, [mode])


def test_no_diff_says_that_a_loss_is_meant(ad):
    helpers = """float read(DiffTensorView v) { return v[0]; }
        uint count(DiffTensorView v) { return v.size(0); }
        void draw(inout uint seed, out float u) { u = seed++; }"""
    body = "uint s = count(x); float u; draw(s, u); return u * x[1] * no_diff read(x);"
    assert_close(gradient(program(ad, "kernel", body, helpers), ad.Float(3, 2)), [0, 6])


@pytest.mark.parametrize("store", ["tile[0] = x[0];", "put(x[0]);"])
def test_shared_memory_carries_a_derivative(ad, store):
    shared = "groupshared float tile[2]; void put(float v) { tile[0] = v; }"
    function = program(ad, "kernel", f"{store} return tile[0];", shared)
    check_rows(function, ad.Float(3), {store: (3, 1)})


LOOPS = {
    "product": "[MaxIters(2)] for (uint i = 0; i < x.size(0); i++) p *= x[i];",
    "one over": "[MaxIters(4)] for (uint i = 0; i < x.size(0); i++) p *= x[i];",
    "inner": "[MaxIters(9)] for (uint i = 0; i < 1; i++)"
    "[MaxIters(2)] for (uint j = 0; j < x.size(0); j++) p *= x[j];",
    "do": "uint i = 0; [MaxIters(4)] do p *= x[i]; while (++i < x.size(0));",
    "understated": "[MaxIters(2)] for (uint i = 0; i < 5; i++) p *= x[i];",
}


@both_ways
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_may_outrun_its_declared_bound(ad, way, loop):
    function = program(ad, way, f"float p = 1; {LOOPS[loop]} return p;", boundsCheck="raise")
    x = ad.Float(2, 3, 4, 5, 6)
    assert_close(function(x), [720])
    assert_close(gradient(function, x), [360, 240, 180, 144, 120])
    slang2drjit.synchronize()


def test_gradients_cross_barriers(ad):
    module = load("""
        void sync() { DeviceMemoryBarrierWithGroupSync(); }
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView t, DiffTensorView y)
        {
            uint i = cudaThreadIdx().x, n = x.size(0);
            t[i] = x[i] * x[i];
            GroupMemoryBarrierWithGroupSync();
            [MaxIters(2)] for (uint round = 0; round < 2; round++)
            {
                float other = t[(i + 37) % n];
                sync();
                t[i] = sin(other) + x[i];
                AllMemoryBarrierWithGroupSync();
            }
            y[i] = t[n - 1 - i] * x[i];
        }""")

    def function(x):
        launch = module.k(x=x, t=dr.zeros(ad.Float, 96))
        return launch.launchRaw(blockSize=(96, 1, 1), gridSize=(1, 1, 1))

    def oracle(x):
        t = x * x
        for _ in range(2):
            t = np.sin(np.roll(t, -37)) + x
        return t[::-1] * x

    check(function, oracle, ad.Float(np.linspace(0.2, 1.5, 96)))


def test_a_users_own_names_are_left_alone(ad, tmp_path):
    (tmp_path / "own.slang").write_text(
        "[Differentiable] public float smoothstep(float a, float b, float v) { return a * b * v; }"
    )
    (tmp_path / "main.slang").write_text("""import own;
        struct Box { float floor; [Differentiable] float pow(float a, float b) { return a - b; } }
        extension DiffTensorView<float> { [Differentiable] float loadUniform(uint i) { return 7; } }
        [Differentiable] T sqrt<T : __BuiltinFloatingPointType>(T v) { return v * v; }
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, float length, DiffTensorView y)
        {
            Box step = { 2 };
            y[0] = sqrt(x[0]) + smoothstep(length, step.floor, x[0]) + step.pow(x[0], 1)
                + pow(x[0], 3.0) + x.loadUniform(0);
        }""")
    module = slang2drjit.loadModule(tmp_path / "main.slang")
    check(
        lambda x: module.k(x=x, length=5).launchRaw(**ONE_THREAD),
        lambda x: x**2 + 10 * x + x - 1 + x**3 + 7,
        ad.Float(-2),
    )
    with pytest.raises(CompileError, match="'pow'") as caught:
        load("[Differentiable] float f(float v) { return pow(v); }")
    assert "s2d" not in str(caught.value).lower()


def test_a_loop_that_never_repeats_does_not_count_against_the_one_around_it(ad):
    module = load("""[Differentiable] float f(float x, int n)
    {
        [MaxIters(3)] for (int i = 0; i < n; i++)
            [MaxIters(1)] for (int k = 0; k < n; k++) { x *= 2; break; }
        return x;
    }""")
    x = tracked(ad.Float(1))
    dr.backward(module.f(x, ad.Int(3)))
    assert dr.grad(x)[0] == 8


SLOPES = {
    "forward": "return fwd_diff(height)(x, diffPair(t, 1.0)).d;",
    "backward": "var p = diffPair(t); bwd_diff(height)(x, p, 1.0); return p.d;",
}


def slope_of_a_view(inner, mark):
    return f"""
        [Differentiable] float height(DiffTensorView x, float t) {{ return x[0] * t * t; }}
        {mark} float slope(DiffTensorView x, float t) {{ {SLOPES[inner]} }}"""


@pytest.mark.parametrize("mark", ["[Differentiable]", ""])
@pytest.mark.parametrize("inner", SLOPES)
def test_a_derivative_within_a_function_takes_views_as_constants(ad, inner, mark):
    slope = load(slope_of_a_view(inner, mark)).slope
    check(slope, lambda x, t: 2 * x[0] * t, ad.Float(0.4), ad.Float(0.3, 0.7, 1.4))


@both_ways
@pytest.mark.parametrize("inner", SLOPES)
def test_an_inner_derivative_is_not_mixed_with_the_outer(cpu, way, inner):
    body = "return no_diff slope(x, 2) > 0 ? x[0] * x[1] : x[0];"
    function = program(cpu, way, body, slope_of_a_view(inner, ""))
    assert list(function(cpu.Float(2, 3))) == [6]
    check_rows(function, cpu.Float(2, 3), {body: (6, 3, 2)}, ["backward", "forward"])
