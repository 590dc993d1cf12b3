"""An operation outlives the outputs that nobody kept, and no longer than those that were."""

import gc
import weakref

import drjit as dr
import pytest
from support import THREAD, assert_close, load, tracked

from slang2drjit import loadSource, withBackward

pytestmark = pytest.mark.parity

SOURCE = f"""
float both(float a, float b, out double sum) {{ sum = a + b; return a * b; }}
[CUDAKernel] [Differentiable] void k(DiffTensorView a, DiffTensorView b, DiffTensorView p, DiffTensorView q)
{{ {THREAD} if (i < 2) {{ p[i] = a[i] * b[i]; q[i] = a[i] + b[i]; }} }}"""
KEEP_EDGES = dr.ADFlag.ClearVertices


def kernel(a, b):
    return loadSource(SOURCE, outputArgs={"k": ("p", "q")}).k(a=a, b=b).autoLaunch()


def function(a, b):
    return load(SOURCE).both(a, b)


def gradients(inputs, _, seeds):
    return inputs[1] * seeds[0] + seeds[1], inputs[0] * seeds[0] + seeds[1]


by_hand = withBackward(lambda a, b: (a * b, a + b), gradients)


@pytest.mark.parametrize("operation", [kernel, function])
def test_columns_of_a_jacobian(ad, operation):
    a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
    product = operation(a, b)[0]
    for x, slope in [(a, [3, 4]), (b, [1, 2])] * 2:
        dr.forward_from(x, flags=KEEP_EDGES)
        assert_close(dr.grad(product), slope)
        dr.clear_grad(product)


@pytest.mark.parametrize("operation", [kernel, function, by_hand])
def test_one_gradient_at_a_time(ad, operation):
    a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
    product = operation(a, b)[0]
    for x, slope in [(a, [3, 4]), (b, [1, 2])] * 2:
        dr.clear_grad((a, b))
        dr.set_grad(product, 1)
        assert_close(dr.backward_to(x, flags=KEEP_EDGES), slope)


def test_the_last_output_takes_the_operation_with_it(ad):
    def backward(*arguments):
        return gradients(*arguments)

    alive, a = weakref.ref(backward), tracked(ad.Float(1, 2))
    product = withBackward(lambda a, b: (a * b, a + b), backward)(a, a)[0]
    del backward
    gc.collect()
    assert alive()
    del product
    gc.collect()
    assert not alive()
