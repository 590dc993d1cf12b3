"""`tune`: what it may choose, and what it must leave alone. Which choice is fastest is not tested."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, load, tracked

import slang2drjit
from slang2drjit import ArgumentError, tune
from slang2drjit.runtime.kernels import tuning

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] [Differentiable]
void scale(DiffTensorView w, DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y[i] = y[i] * w[0]; }}
[CUDAKernel] void blockWidth(TensorView<uint> y) {{ {THREAD} if (i < y.size(0)) y[i] = cudaBlockDim().x; }}
[CUDAKernel] void hidesBlock(TensorView<uint> y, bool tell)
{{
    {THREAD}
    if (i < y.size(0)) y[i] = tell ? cudaBlockDim().x : i;
}}
[CUDAKernel] void unguarded(TensorView<uint> y) {{ {THREAD} y[i] = i; }}
[CUDAKernel] void wave(TensorView<float> y) {{ y[0] = WaveActiveSum(1.0); }}
"""


@pytest.fixture
def prefer_narrow_blocks(monkeypatch):
    """A clock by which a block of 64 is always the fastest."""
    monkeypatch.setattr(tuning._Trial, "_seconds", lambda _, sizes, repeats: sizes[0][0] * 1e-3)


def test_it_leaves_the_callers_arrays_and_gradients_alone(ad):
    w, y = tracked(ad.Float(3)), tracked(dr.full(ad.Float, 2, 20_000))
    report = tune(load(SOURCE).scale(w=w, y=y), totalSize=20_000)
    assert dr.all(y == 2) and dr.all(dr.grad(y) == 0) and dr.grad(w)[0] == 0
    assert all(candidate.seconds > 0 for candidate in report.candidates)
    assert {0, 128} <= {candidate.gradientCopies for candidate in report.candidates}
    assert report.best.seconds <= report.default.seconds and "scale() on" in str(report)
    result = load(SOURCE).scale(w=w, y=y * 1).autoLaunch(20_000)
    dr.backward(result)
    assert_close(result, np.full(20_000, 6))
    assert_close(dr.grad(w), [40_000])


def test_auto_launch_uses_the_winner_for_those_shapes_only(ad, prefer_narrow_blocks):
    def width(module, size):
        return module.hidesBlock(y=dr.zeros(ad.UInt, size), tell=True).autoLaunch()[0]

    module = slang2drjit.loadSource(SOURCE)
    module.hidesBlock(y=dr.zeros(ad.UInt, 3000), tell=False).autoLaunch()
    report = tune(module.hidesBlock(y=dr.zeros(ad.UInt, 3000), tell=False))
    assert (report.default.blockSize, report.best.blockSize) == ((256, 1, 1), (64, 1, 1))
    assert (width(module, 3000), width(module, 3001)) == (64, 256)
    assert width(slang2drjit.loadSource(SOURCE), 3000) == 64


def test_a_faster_candidate_with_other_results_is_not_promoted(ad, prefer_narrow_blocks):
    report = tune(load(SOURCE).blockWidth(y=dr.zeros(ad.UInt, 3000)))
    assert report.best == report.default and "results differ" in str(report)
    assert load(SOURCE).blockWidth(y=dr.zeros(ad.UInt, 3000)).autoLaunch()[0] == 256


def test_what_cannot_be_tuned(cpu):
    with pytest.raises(ArgumentError, match="wave operations"):
        tune(load(SOURCE).wave(y=cpu.Float(0)))
    with pytest.raises(ArgumentError, match="not launched"):
        tune(load(SOURCE).wave)


def test_no_candidate_overruns_a_kernel_that_the_default_fits(ad):
    report = tune(load(SOURCE).unguarded(y=dr.zeros(ad.UInt, 5 * 256)))
    slang2drjit.synchronize()
    assert {candidate.blockSize[0] for candidate in report.candidates} == {64, 128, 256}
