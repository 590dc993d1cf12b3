"""Elements that one thread owns, which it keeps in registers and its warp may store together."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, check, load, to_numpy, tracked

from slang2drjit import BoundsWarning, synchronize

pytestmark = pytest.mark.parity

SOURCE = f"""
[Differentiable] T pair(DiffTensorView<T> x, uint2 at, uint first)
{{
    return x[at.y, at.x, first] * x[at.y, at.x, first + 1];
}}
[CUDAKernel] [Differentiable]
void texels(TensorView<bool> skip, DiffTensorView<T> x, DiffTensorView<T> y)
{{
    {THREAD}
    if (id.y >= x.size(0) || id.x >= x.size(1) || skip[id.y, id.x]) return;
    y[id.y, id.x, 0] = pair(x, id.xy, 0) + pair(x, id.xy, LAST - 1);
    y[id.y, id.x, 1] = LAST > 3 ? pair(x, id.xy, 2) * x[id.y, id.x, LAST - 2] : T(1);
}}
"""
KINDS = {"float": ("TensorXf", 6, 1e-5), "half": ("TensorXf16", 3, 3e-3)}


def scene(ad, kind, shape):
    """The kernel, its arguments, a gradient for the output, and what that gives for `x`."""
    name, last, _ = KINDS[kind]
    kernel = load(f"#define T {kind}\n#define LAST {last}\n{SOURCE}").texels
    rng, Tensor = np.random.default_rng(0), getattr(ad, name)
    x, seed = rng.integers(-8, 9, shape) / 4, rng.integers(-8, 9, (*shape[:2], 2)) / 4
    skip = rng.random(shape[:2]) < 0.1
    v = np.dstack([x, np.zeros((*shape[:2], 1))])
    expected, (first, second) = np.zeros_like(v), np.moveaxis(seed * ~skip[..., None], 2, 0)
    for a, b in ((0, 1), (1, 0), (last - 1, last), (last, last - 1)):
        expected[..., a] += first * v[..., b]
    for a, b, c in ((2, 3, 4), (3, 2, 4), (4, 2, 3)) if last > 3 else ():
        expected[..., a] += second * v[..., b] * v[..., c]
    arguments = {"skip": ad.TensorXb(skip), "x": Tensor(x), "y": Tensor(0 * seed)}
    return kernel, arguments, Tensor(seed), expected[..., :-1]


def backward(kernel, arguments, seed, block):
    x = tracked(type(seed)(arguments["x"]))
    call = kernel(**arguments | {"x": x, "y": type(seed)(arguments["y"])})
    dr.set_grad(y := call.launchTotal((*block, 1), (x.shape[1], x.shape[0], 1)), seed)
    dr.enqueue(dr.ADMode.Backward, y)
    dr.traverse(dr.ADMode.Backward)
    return dr.grad(x)


@pytest.mark.parametrize("spare_channels", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_sums_in_whole_and_partial_warps(ad, kind, spare_channels):
    _, last, tolerance = KINDS[kind]
    kernel, arguments, seed, expected = scene(ad, kind, (9, 70, last + 1 + spare_channels))
    for block in ((32, 2), (8, 8), (20, 3), (1, 1)):
        assert_close(backward(kernel, arguments, seed, block), expected, tolerance)


def test_by_hand_rows_add_and_only_stored_elements_are_cleared(ad):
    kernel, arguments, seed, expected = scene(ad, "float", (4, 64, 7))
    left = to_numpy(seed) * to_numpy(arguments["skip"])[..., None]
    dx = dr.ones(ad.TensorXf, expected.shape)
    pairs = {"x": (arguments["x"], dx), "y": (arguments["y"], seed)}
    kernel.bwd(**arguments | pairs).launchRaw((32, 2, 1), (2, 2, 1))
    assert_close(dx, expected + 1)
    assert_close(seed, left)


def test_a_row_that_is_too_short_spares_its_neighbours(ad):
    kernel, arguments, seed, expected = scene(ad, "float", (2, 64, 6))
    with pytest.warns(BoundsWarning, match="'x'"):
        gradient = backward(kernel, arguments, seed, (32, 2))
        synchronize()
    assert_close(gradient, expected)


def test_a_gradient_taken_out_of_range_is_reported(ad):
    kernel, arguments, *_ = scene(ad, "float", (2, 64, 7))
    y, dy = (dr.zeros(ad.TensorXf, (2, 64, 1)) for _ in range(2))
    with pytest.warns(BoundsWarning, match="'y'"):
        kernel.bwd(**arguments | {"y": (y, dy)}).launchRaw((32, 2, 1), (2, 1, 1))
        synchronize()


def test_a_loop_bounded_by_a_minimum(ad):
    module = load(f"""
    [CUDAKernel] void count(TensorView<int> n, TensorView<int> y)
    {{
        {THREAD}
        for (int k = -2; k < min(3, n[i]); k++) y[i] += 1;
        for (uint k = 0; k < min(uint(n[i]), 4u); k++) y[i] += 10;
    }}""")
    result = module.count(n=ad.Int(-5, -1, 2, 9)).launchRaw((4, 1, 1), (1, 1, 1))
    assert list(result) == [40, 41, 24, 45]


SHARED = f"""
[CUDAKernel] [Differentiable] void line(DiffTensorView w, DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    y[i] = w[1, 2] * x[i] + w[0, 0] * w[0, 0];
}}"""


@pytest.mark.parametrize("block", [1, 7, 32, 1024])
def test_shared_sums_of_threads_inside_and_at_the_edge(ad, block):
    def launch(w, x):
        call = load(SHARED).line(w=w, x=x, y=dr.zeros(ad.Float, 45))
        return call.launchTotal((block, 1, 1), (45, 1, 1))

    w, x = ad.TensorXf(np.arange(1.0, 9).reshape(2, 4)), dr.linspace(ad.Float, -1, 2, 45)
    check(launch, lambda w, x: w[1, 2] * x + w[0, 0] ** 2, w, x)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 99])
def test_the_first_thread_past_a_short_input_is_checked(ad, length):
    w, x = tracked(dr.ones(ad.TensorXf, (2, 3))), tracked(dr.full(ad.Float, 2, length))
    with pytest.warns(BoundsWarning, match="'x'"):
        y = load(SHARED).line(w=w, x=x, y=dr.zeros(ad.Float, 100)).launchRaw((32, 1, 1), (4, 1, 1))
        dr.backward(y)
        synchronize()
    assert list(y) == [3] * length + [1] * (100 - length)
    assert list(dr.grad(w).array) == [200, 0, 0, 0, 0, 2 * length]
    assert list(dr.grad(x)) == [1] * length
