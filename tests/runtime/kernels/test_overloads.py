"""Kernels that share a name."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, check, load

from slang2drjit import ArgumentError

pytestmark = pytest.mark.parity

SOURCE = """
[CUDAKernel] [Differentiable] void f(DiffTensorView x, DiffTensorView y) { y[0] = 2 * x[0]; }
[CUDAKernel] [Differentiable] void f(DiffTensorView x, DiffTensorView y) { y[0, 0] = 3 * x[0, 0]; }
[CUDAKernel] [Differentiable] void f(TensorView<int> x, TensorView<int> y) { y[0] = 4 * x[0]; }
[CUDAKernel] [Differentiable] void f(DiffTensorView other, DiffTensorView y) { y[0] = 5 * other[0]; }
[CUDAKernel] void f(TensorView<float> x, float by, TensorView<float> y) { y[0] = x[0] * by; }
[CUDAKernel] void f(TensorView<float> x, int by, TensorView<float> y) { y[0] = x[0] + by; }

[CUDAKernel] void twin(TensorView<float> x, TensorView<float> y) { y[0] = x[0]; }
[CUDAKernel] void twin(DiffTensorView x, DiffTensorView y) { y[0] = x[0]; }

// Called from Slang too, so here it is Slang that tells the two apart.
[CUDAKernel] [Differentiable] void g(DiffTensorView x, DiffTensorView y) { y[0] = x[0] * x[0]; }
[CUDAKernel] [Differentiable] void g(DiffTensorView x, float by, DiffTensorView y) { g(x, y); y[0] *= by; }
"""


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_chosen_by_keywords_element_type_and_rank(module, ad):
    def first(**arguments):
        return module.f(**arguments).launchRaw(**ONE_THREAD).numpy().item()

    assert first(x=ad.Float(1)) == first(x=ad.TensorXf([1])) == 2
    assert first(x=ad.TensorXf([[1]])) == 3
    assert first(x=ad.Int(1)) == first(x=np.int32([1]), y=ad.Int(0)) == 4
    assert first(other=ad.Float(1)) == 5
    assert (first(x=ad.Float(2), by=5.0), first(x=ad.Float(2), by=5)) == (10, 7)


def test_each_has_its_own_derivatives(module, ad):
    check(lambda x: module.f(x=x).launchRaw(**ONE_THREAD), lambda x: 3 * x, ad.TensorXf([[1]]))
    check(lambda x: module.g(x=x, by=3).launchRaw(**ONE_THREAD), lambda x: 3 * x * x, ad.Float(2))


def test_no_match_lists_the_candidates(module, cpu):
    with pytest.raises(ArgumentError, match="no overload fits") as raised:
        module.f(x=dr.zeros(cpu.TensorXf, (1, 1, 1)))
    assert [f"source.slang:{line}" in str(raised.value) for line in range(2, 8)] == [True] * 6
    assert "indexes 'x' with rank 2, not 3" in str(raised.value)


def test_two_matches_list_the_candidates(module, cpu):
    with pytest.raises(
        ArgumentError, match=r"(?s)more than one.*\(TensorView.*:9.*\(DiffTensorView.*:10"
    ):
        module.twin(x=cpu.Float(1))
