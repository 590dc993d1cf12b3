"""Launches whose arguments change late, share storage, or nearly fit."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, load

from slang2drjit import GradientWarning

SOURCE = f"""
[CUDAKernel] void scale(TensorView<float> x, float a, TensorView<float> y) {{ {THREAD} y[i] = a * x[i]; }}
[CUDAKernel] [Differentiable] void doubleFirst(DiffTensorView x) {{ {THREAD} x[i, 0] = x[i, 0] * 2; }}
"""
FOUR = {"blockSize": (4, 1, 1), "gridSize": (1, 1, 1)}


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_a_numpy_scalar_is_read_at_each_launch(module, ad):
    a, x = np.array(1, np.float32), ad.Float(1, 2, 3, 4)
    call = module.scale(x=x, a=a, y=dr.zeros(ad.Float, 4))
    for value in (2, 3, 4):
        a[...] = value
        assert call.launchRaw(**FOUR)[0] == value


def test_writing_to_a_nested_leaf_warns(module, ad):
    x = ad.Array3f(1, 2, 3)
    dr.enable_grad(x.y)
    y = module.doubleFirst(x=x * 1).launchRaw(**ONE_THREAD)
    assert y.numpy().ravel().tolist() == [2, 2, 3]
    with pytest.warns(GradientWarning, match="'x'.* stops being a leaf"):
        module.doubleFirst(x=x).launchRaw(**ONE_THREAD)
