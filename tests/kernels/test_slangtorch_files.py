"""Ways of writing that are common in slangtorch projects."""

import numpy as np
import pytest
from support import ONE_THREAD, check, load

pytestmark = pytest.mark.parity

LOOPS = """
// Slang works these bounds out by itself.
[Differentiable]
float counted(float x)
{
    float s = x;
    for (int a = 0; a < 2; a++)
        for (int b = 0; b < 7; b++) s = sin(s + b) * x;
    return s;
}

[Differentiable]
float bounded(float x, int n)
{
    float s = x;
    [MaxIters(6)] for (int a = 0; a < n; a++)
    {
        [MaxIters(2)] for (int b = 0; b < n - 4; b++)
        {
            float v[2] = { s, x };
            [MaxIters(12)] for (int c = 0; c < n + a; c++) s = cos(s * v[c % 2]);
            s *= s;
        }
        s = s * x + 0.1 * a;
    }
    return s;
}

[CUDAKernel] [Differentiable]
void loops(DiffTensorView x, int n, DiffTensorView y)
{
    y[0] = counted(x[0]);
    y[1] = bounded(x[1], n);
}
"""


def counted(x):
    s = x
    for _, b in np.ndindex(2, 7):
        s = np.sin(s + b) * x
    return s


def bounded(x, n):
    s = x
    for a in range(n):
        for _ in range(n - 4):
            v = (s, x)
            for c in range(n + a):
                s = np.cos(s * v[c % 2])
            s = s * s
        s = s * x + 0.1 * a
    return s


def test_nested_loops_with_different_bounds_in_a_kernel(ad):
    module = load(LOOPS, boundsCheck="raise")
    check(
        lambda x: module.loops(x=x, n=6).launchRaw(**ONE_THREAD),
        lambda x: np.array([counted(x[0]), bounded(x[1], 6)]),
        ad.Float(1.25, 0.75),
        modes=["backward"],
    )


def test_nested_loops_with_different_bounds_in_a_function(ad):
    module = load(LOOPS, boundsCheck="raise")
    check(module.counted, counted, ad.Float(1.25, 0.5), modes=["backward"])
    check(lambda x: module.bounded(x, 6), lambda x: bounded(x, 6), ad.Float(0.75, 0.5))
