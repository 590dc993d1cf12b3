"""Launches whose arguments change late, share storage, or nearly fit."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, load

SOURCE = f"""
[CUDAKernel] void scale(TensorView<float> x, float a, TensorView<float> y) {{ {THREAD} y[i] = a * x[i]; }}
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
