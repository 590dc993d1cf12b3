"""Branches, loops and local arrays, with derivative attributes and without."""

import drjit as dr
import numpy as np
import pytest
from support import check, load

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = """
@ float returns(float x, int n)
{
    if (n == 0) return x * x;
    if (n < 3) { if (x > 1) return sqrt(x - 1); x *= 3; }
    return n > 4 && x > 0 ? log(x) : sin(x);
}

@ float cases(float x, int n)
{
    switch (n)
    {
    case 0: case 5: x *= 2; break;
    case 1: return x * x * x;
    case 3: if (x > 1) break; x = exp(x); break;
    default: x = sin(x); break;
    }
    return x * x;
}

@ float skips(float x, int n)
{
    float total = x;
    [MaxIters(12)] for (int i = 0; i < n; i++)
    {
        if (i == 1) continue;
        total = 0.9 * total + sin(total) * x;
        if (total > 3) break;
    }
    return total;
}

@ float nested(float x, int n)
{
    float total = 0;
    [MaxIters(8)] for (int i = 0; i < n; i++)
    {
        int j = 0;
        [MaxIters(8)] while (j <= i)
        {
            total = sin(total + x * ++j);
            if (total > 0.95) return total * x;
        }
    }
    return total;
}

@ float counted(float x, int n)
{
    for (int i = 0; i < 50; i++) x += 0.02 * cos(x * n);
    return x;
}

@ float dear(float x, int n)
{
    if (n % 2 == 1)
    {
        [ForceUnroll] for (int i = 0; i < 4; i++) x = sin(x) + exp(-x * x);
        if (n > 2) [ForceUnroll] for (int i = 0; i < 4; i++) x = cos(x) * exp(-x * x);
    }
    return x;
}

@ float arrays(float x, int n)
{
    float a[12];
    for (int i = 0; i < 12; i++) a[i] = x * i;
    if (n > 2) a[n] = x * x; else a[n + 1] *= x;
    float b[12] = a;
    [MaxIters(8)] for (int i = 1; i < n; i++) a[i] += 0.1 * a[i - 1] * x;
    return a[n] * a[3] + b[n / 2];
}

@ float components(float x, int n)
{
    float3 v = float3(x, x * x, sin(x));
    float2 grid[2][3] = {{v.xy, v.yz, v.zx}, {v.yx, v.zy, v.xz}};
    grid[n % 2][n % 3].y = x * 5;
    return v[n % 3] * v[n / 3] + v.y + grid[1][n % 3][n % 2] * grid[n / 4][1].y;
}
"""


def returns(x, n):
    if n == 0:
        return x * x
    if n < 3:
        if x > 1:
            return np.sqrt(x - 1)
        x *= 3
    return np.log(x) if n > 4 and x > 0 else np.sin(x)


def cases(x, n):
    if n == 1:
        return x**3
    return (2 * x if n in (0, 5) else (x if x > 1 else np.exp(x)) if n == 3 else np.sin(x)) ** 2


def skips(x, n):
    total = x
    for i in range(n):
        if i != 1:
            total = 0.9 * total + np.sin(total) * x
            if total > 3:
                break
    return total


def nested(x, n):
    total = 0
    for i in range(n):
        for j in range(1, i + 2):
            total = np.sin(total + x * j)
            if total > 0.95:
                return total * x
    return total


def counted(x, n):
    for _ in range(50):
        x += 0.02 * np.cos(x * n)
    return x


def dear(x, n):
    for wave in [np.sin] * 4 * (n % 2):
        x = wave(x) + np.exp(-x * x)
    for wave in [np.cos] * 4 * int(n % 2 and n > 2):
        x = wave(x) * np.exp(-x * x)
    return x


def arrays(x, n):
    a = x * np.arange(12.0)
    a[n if n > 2 else n + 1] = x * x if n > 2 else a[n + 1] * x
    b = a.copy()
    for i in range(1, n):
        a[i] += 0.1 * a[i - 1] * x
    return a[n] * a[3] + b[n // 2]


def components(x, n):
    v = np.array([x, x * x, np.sin(x)])
    grid = v[np.array([[[0, 1], [1, 2], [2, 0]], [[1, 0], [2, 1], [0, 2]]])]
    grid[n % 2, n % 3, 1] = x * 5
    return v[n % 3] * v[n // 3] + v[1] + grid[1, n % 3, n % 2] * grid[n // 4, 1, 1]


ORACLES = [returns, cases, skips, nested, counted, dear, arrays, components]
X = np.repeat([-0.7, 0.3, 1.4], 8)
N = np.tile(np.arange(8), 3)
marks = pytest.mark.parametrize("mark", ["[Differentiable]", ""], ids=["marked", "unmarked"])


def lanewise(oracle):
    return lambda x: np.array([oracle(value, n) for value, n in zip(x, N, strict=True)])


@marks
@pytest.mark.parametrize("oracle", ORACLES)
def test_values_and_derivatives(ad, mark, oracle):
    function = getattr(load(SOURCE.replace("@", mark)), oracle.__name__)
    check(lambda x: function(x, ad.Int(N)), lanewise(oracle), ad.Float(X))
    slang2drjit.synchronize()


@marks
@pytest.mark.parametrize("oracle", [skips, arrays])
def test_within_a_switch(ad, mark, oracle):
    function = getattr(load(SOURCE.replace("@", mark)), oracle.__name__)

    def switched(x):
        return dr.switch(ad.UInt(N % 2), [function, lambda x, n: function(x, n)], x, ad.Int(N))

    check(switched, lanewise(oracle), ad.Float(X))


@pytest.mark.parametrize("oracle", [nested, dear, arrays])
def test_with_evaluated_control_flow(ad, oracle):
    function = getattr(load(SOURCE.replace("@", "[Differentiable]")), oracle.__name__)
    with (
        dr.scoped_set_flag(dr.JitFlag.SymbolicLoops, False),
        dr.scoped_set_flag(dr.JitFlag.SymbolicConditionals, False),
    ):
        check(lambda x: function(x, ad.Int(N)), lanewise(oracle), ad.Float(X))


UNBOUNDED = """
float halve(float x)
{
    do { x *= 0.5; } while (x > 1);
    return x;
}
float scaled(float x, int n) { int steps = 0; while (n > 1) { n /= 2; steps++; } return x * steps; }
double spin(double x, int n)
{
    double y = x;
    for (int i = 0; i < n; i++) y += 0.001l * sin(y) * x;
    return y;
}
static const int SIZE = 6;
float ring(float x, int n)
{
    float a[SIZE]; for (int i = 0; i < SIZE; i++) a[i] = x * (i + 1);
    /* bound */ for (int i = 0; i < n; i++) a[i % SIZE] = sin(a[(i + 1) % SIZE]) * x + 0.5 * a[i % SIZE];
    return a[n % SIZE] + a[0];
}
"""
FALL = """float fall(float x, int n)
{
    switch (n) { case 1: x *= 2; case 2: x *= x; break; default: x = sin(x); }
    return x;
}"""


def test_reverse_mode_needs_no_bound(ad):
    check(load(UNBOUNDED).halve, lambda x: x / np.array([2, 4, 64]), ad.Float(0.5, 3, 40))


@pytest.mark.parametrize("switched", [False, True], ids=["directly", "in a switch"])
def test_thousands_of_iterations_with_no_bound(ad, switched):
    counts = np.array([0, 1, 32, 33, 513, 5000])

    def function(x):
        spin = load(UNBOUNDED).spin
        return (
            dr.switch(ad.UInt(counts % 2), [spin, spin], x, ad.Int(counts))
            if switched
            else spin(x, ad.Int(counts))
        )

    def oracle(x):
        y = x.copy()
        for i in range(counts.max()):
            y = np.where(i < counts, y + 0.001 * np.sin(y) * x, y)
        return y

    check(function, oracle, ad.Float64(np.linspace(0.2, 0.9, 6)), tolerance=1e-6)


def test_an_array_that_a_loop_with_no_bound_rewrites(ad):
    counts = [0, 3, 100]

    def oracle(x):
        found = []
        for value, count in zip(x, counts, strict=True):
            a = value * np.arange(1.0, 7)
            for i in range(count):
                a[i % 6] = np.sin(a[(i + 1) % 6]) * value + 0.5 * a[i % 6]
            found.append(a[count % 6] + a[0])
        return np.array(found)

    check(lambda x: load(UNBOUNDED).ring(x, ad.Int(counts)), oracle, ad.Float(0.3, 0.5, 0.7))


def test_a_long_array_in_such_a_loop_needs_a_bound(cpu):
    source = UNBOUNDED.replace("SIZE = 6", "SIZE = 1000")
    x = cpu.Float(0.5)
    dr.enable_grad(x)
    with pytest.raises(slang2drjit.GradientError, match=r"source\.slang:18: .*MaxIters"):
        dr.backward(load(source).ring(x, 3))
    bounded = load(source.replace("/* bound */", "[MaxIters(8)]"))
    check(lambda x: bounded.ring(x, 1), lambda x: 2.5 * x + np.sin(2 * x) * x, cpu.Float(0.5))
    dr.backward(bounded.ring(x, 30))
    with pytest.raises(slang2drjit.BoundsError, match=r"source\.slang:\d+: .*\[MaxIters\(8\)\]"):
        slang2drjit.synchronize()


def test_a_loop_without_derivatives_needs_no_bound(ad):
    check(lambda x: load(UNBOUNDED).scaled(x, ad.Int(1, 9)), lambda x: x * [0, 3], ad.Float(2, 5))


@marks
def test_fall_through(ad, mark):
    def oracle(x):
        return np.array([np.sin(x[0]), 4 * x[1] ** 2, x[2] ** 2])

    check(lambda x: load(mark + FALL).fall(x, ad.Int(0, 1, 2)), oracle, ad.Float(1, 2, 3))


def test_a_branch_whose_result_folds_to_zero(ad):
    source = """float f(float x, float gain)
    {
        float y = 1;
        if (x > 0) y = gain * exp(sin(exp(sin(exp(sin(exp(x)))))));
        return x < 2 ? y : x;
    }"""
    assert list(load(source).f(ad.Float(-1, 1, 3), 0.0)) == [1, 0, 3]


def test_an_index_that_starts_alike_in_all_lanes_and_then_differs(ad):
    module = load("""float f(float x, int step, int n)
    {
        float a[20], sum = 0;
        for (int e = 0; e < 20; e++) a[e] = x * e;
        for (int i = 0, at = 0; i < n; i++, at += step) { sum += a[at] * x; a[at + 1] = 0; }
        return sum;
    }""")
    steps, counts = ad.Int(1, 2, 3), ad.Int(4, 4, 4)
    check(lambda x: module.f(x, steps, counts), lambda x: x * x * [0, 12, 18], ad.Float(1, 2, 3))


def test_an_array_that_is_written_after_a_loop_with_no_bound_has_read_it(ad):
    module = load("""float f(float x, int n)
    {
        float a[6] = { x, x, 2 * x, x, x, x }, product = 1;
        for (int i = n; i >= 0; i--) product *= a[i];
        a[n] = 1;
        return product + a[0];
    }""")
    n = np.array([0, 1, 3])
    check(
        lambda x: module.f(x, ad.Int(n)),
        lambda x: x ** (n + 1) * [1, 1, 2] + np.where(n, x, 1),
        ad.Float(1, 2, 3),
    )
