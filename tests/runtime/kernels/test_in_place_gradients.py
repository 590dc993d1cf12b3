"""Derivatives of kernels that store over values which the reverse sweep, or Dr.Jit, still wants."""

import drjit as dr
import pytest
from support import ONE_THREAD, THREAD, check, load, tracked

from slang2drjit import GradientError, GradientWarning

pytestmark = pytest.mark.parity

SOURCE = f"""
[Differentiable] [PreferRecompute] float again(DiffTensorView y, uint i) {{ return y[i] * y[i]; }}
[BackwardDerivative(byHandBackward)] float byHand(DiffTensorView y, uint i) {{ return y[i] * y[i]; }}
void byHandBackward(DiffTensorView y, uint i, float d) {{ y.diff.diff[i] += 2 * y.primal[i] * d; }}

[CUDAKernel] [Differentiable]
void recomputed(DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y[i] = again(y, i); }}
[CUDAKernel] [Differentiable]
void custom(DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y[i] = byHand(y, i); }}
[CUDAKernel] [Differentiable]
void repeated(DiffTensorView y) {{ [MaxIters(2)] for (int k = 0; k < 2; k++) y[0] = again(y, 0); }}

[CUDAKernel] void leaves(DiffTensorView x, DiffTensorView y) {{ x.diff.diff[0] = 3 * y.diff.diff[0]; }}
[CUDAKernel] void clears(DiffTensorView x, DiffTensorView y)
{{
    x.diff.diff[0] = 3 * y.diff.diff[0];
    y.diff.diff[0] = 0;
}}
[CUDAKernel] [BackwardDerivative(leaves)] void left(DiffTensorView x, DiffTensorView y) {{ y[0] = 3 * x[0]; }}
[CUDAKernel] [BackwardDerivative(clears)] void cleared(DiffTensorView x, DiffTensorView y) {{ y[0] = 3 * x[0]; }}
"""


@pytest.mark.parametrize("name", ["recomputed", "custom"])
def test_the_reverse_sweep_reads_the_values_from_before_the_launch(ad, name):
    kernel = getattr(load(SOURCE), name)
    check(lambda y: kernel(y=y).autoLaunch(), lambda y: y * y, ad.Float(2, 3), modes=["backward"])


def test_a_value_that_a_loop_stores_over_again_and_again(cpu):
    x = tracked(cpu.Float(2))
    dr.backward(load(SOURCE).repeated(y=x * 1).launchRaw(**ONE_THREAD))
    assert dr.grad(x)[0] == 4 * 2**3


def test_a_backward_kernel_must_clear_the_gradient_of_what_was_stored_over(cpu):
    def gradients(kernel):
        x, old = tracked(cpu.Float(1)), tracked(cpu.Float(2))
        dr.backward(kernel(x=x, y=old * 1).launchRaw(**ONE_THREAD))
        return dr.grad(x)[0], dr.grad(old)[0]

    assert gradients(load(SOURCE).cleared) == (3, 0)
    with pytest.raises(GradientError, match="'y'.*does not clear their gradient"):
        gradients(load(SOURCE).left)


def test_a_tracked_array_beside_a_pair_is_reported(cpu):
    pair = dr.zeros(cpu.Float, 1), dr.zeros(cpu.Float, 1)
    with pytest.warns(GradientWarning, match="pair.*no gradient"):
        load(SOURCE).cleared(x=tracked(cpu.Float(1)), y=pair).launchRaw(**ONE_THREAD)


REREAD = """
[BackwardDerivative(scaleBackward)] float scale(TensorView<float> c, float x) { return c[0] * x; }
void scaleBackward(TensorView<float> c, inout DifferentialPair<float> x, float d) { x = diffPair(x.p, c[0] * d); }
[CUDAKernel] void k(TensorView<float> c, TensorView<float> other, DiffTensorView x, DiffTensorView y)
{
    float t = x[0];
    for (int n = 0; n < 2; n++) { t = scale(c, t); WRITTEN[0] = c[0] + 1; }
    y[0] = t;
}"""


def test_a_custom_derivative_cannot_read_what_was_stored_over(cpu):
    def gradient(written):
        x, kernel = tracked(cpu.Float(2)), load(REREAD.replace("WRITTEN", written)).k
        dr.backward(kernel(c=cpu.Float(3), other=cpu.Float(0), x=x).launchRaw(**ONE_THREAD))
        return dr.grad(x)[0]

    with pytest.raises(GradientError, match=r"'c' .*:4.*Write to another view"):
        gradient("c")
    assert gradient("other") == 9
