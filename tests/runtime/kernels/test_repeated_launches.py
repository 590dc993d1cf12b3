"""A launch that repeats takes a shorter path, which must notice whatever has changed since."""

import drjit as dr
import pytest
from support import THREAD, load, tracked

from slang2drjit import ArgumentError, GradientWarning, UnsupportedCapability

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] [Differentiable] void times(DiffTensorView a, DiffTensorView b, DiffTensorView y)
{{ {THREAD} if (i < y.size(0) && a[i] > 0) y[i] = a[i] * b[i]; }}
[CUDAKernel] [Differentiable] void plain(TensorView<float> a, DiffTensorView b, DiffTensorView y)
{{ {THREAD} if (i < y.size(0)) y[i] = a[i] * b[i]; }}
"""
SIZES = (4, 1, 1), (1, 1, 1)


def times(a, b, **output):
    return load(SOURCE).times(a=a, b=b, **output).launchRaw(*SIZES)


def test_each_repeat_has_its_own_output_and_gradients(ad):
    launches = []
    for step, which in enumerate(["", "a", "b", "ab"] * 3):
        a, b = ad.Float(step + 1, -1), ad.Float(2, 3)
        dr.enable_grad([x for x, name in ((a, "a"), (b, "b")) if name in which])
        launches.append((step + 1, which, a, b, times(a, b)))
    for first, which, a, b, y in launches:
        assert list(y) == [2 * first, 0] and dr.grad_enabled(y) == bool(which)
        if which:
            dr.backward(y)
        assert (dr.grad(a)[0], dr.grad(b)[0]) == (2 * ("a" in which), first * ("b" in which))


def test_repeats_may_reorder_their_keywords_but_not_drop_one(ad):
    kernel = load(SOURCE).times
    for _ in range(3):
        a, b, y = ad.Float(2, -1), ad.Float(3, 4), ad.Float(9, 9)
        assert list(kernel(a=a, b=b).launchRaw(*SIZES)) == [6, 0]
        assert list(kernel(b=a, a=b).launchRaw(*SIZES)) == [6, -4]
        assert list(kernel(a=a, b=b, y=y).launchRaw(*SIZES)) == [6, 9]
        with pytest.raises(ArgumentError, match="'b'"):
            kernel(a=a)


def test_the_derivative_sees_the_values_of_its_launch(ad):
    for _ in range(3):
        a, b = tracked(ad.Float(1, 2)), ad.Float(3, 4)
        y = times(a, b)
        times(ad.Float(9, 9), ad.Float(9, 8), y=b)
        dr.forward_from(a)
        assert list(dr.grad(y)) == [3, 4] and list(b) == [81, 72]


def test_suspended_gradients_and_tracked_outputs(ad):
    for _ in range(3):
        a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
        with dr.suspend_grad():
            y = times(a, b)
        assert not dr.grad_enabled(y)
        with dr.suspend_grad(a):
            y = times(a, b)
        dr.backward(y)
        assert (list(dr.grad(a)), list(dr.grad(b))) == ([0, 0], [1, 2])
        old = a * 2
        dr.eval(old)
        dr.backward(times(ad.Float(1, -1), ad.Float(1, 2), y=old))
        assert list(dr.grad(a)) == [0, 2]


def test_each_repeat_warns_and_refuses_as_the_first_did(ad):
    a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
    for _ in range(3):
        with pytest.warns(GradientWarning, match="'a'"):
            load(SOURCE).plain(a=a, b=b).launchRaw(*SIZES)
        times(a, b)
    with pytest.raises(RuntimeError) as error:
        dr.if_stmt((), a > 1, lambda: times(a, b), lambda: a)
    assert isinstance(error.value.__cause__, UnsupportedCapability)
