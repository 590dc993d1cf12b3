"""Launches under `dr.freeze` give what they give outside it, and are recorded where they can be."""

import functools
import gc
import warnings
from types import SimpleNamespace

import drjit as dr
import numpy as np
import pytest
from drjit.opt import Adam
from support import THREAD, assert_close, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = """
#define KERNEL(name, ...) [CUDAKernel] void name(__VA_ARGS__)
#define EACH(view) THREAD if (i >= view.size(0)) return;
KERNEL(stencil, DiffTensorView x, float gain, DiffTensorView y) {
    EACH(y)
    y[i] = gain * sin(x[max(i, 1) - 1]) * x[i] + x[min(i + 1, x.size(0) - 1)] / x.size(0);
}
KERNEL(update, DiffTensorView x, float gain, DiffTensorView y) {
    EACH(x)
    for (uint k = 0; k <= i % 3; k++) y[i] = y[i] * x[i] + gain;
    if (y[i] > 1.3) y[i] = sqrt(y[i]);
}
KERNEL(spread, DiffTensorView x, float gain, DiffTensorView y) {
    EACH(x)
    y[2 * i] = x[i];
    y[2 * i + 1] = gain * x[i] * x[0];
    if (i % 2 == 0) y[2 * i] = gain;
}
KERNEL(same, DiffTensorView x, float gain, DiffTensorView y) { y[0] = gain * x[0]; }
KERNEL(total, DiffTensorView x, float gain, DiffTensorView y) {
    EACH(x)
    float before;
    y.primal.InterlockedAdd(i % 2, gain * x[i] * x[i] + cudaBlockIdx().x, before);
}
float twice(float x) { return x * x; }
[BackwardDerivativeOf(twice)]
void twice_back(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 3 * d); }
[ForwardDerivativeOf(twice)]
DifferentialPair<float> twice_ahead(DifferentialPair<float> x) { return diffPair(x.p * x.p, 5 * x.d); }
KERNEL(image, DiffTensorView x, float gain, DiffTensorView y) {
    THREAD
    if (id.y >= y.size(0) || id.x >= y.size(1)) return;
    float sum = 0;
    for (uint k = 0; k <= id.y; k++) sum += x[k, id.x];
    y[id.y, id.x] = gain * twice(sum);
}
[shader("compute")] [numthreads(4, 1, 1)]
void shade(uint3 id: SV_DispatchThreadID, StructuredBuffer<float2> x, uniform float gain,
           RWStructuredBuffer<float2> y) {
    uint count, stride;
    y.GetDimensions(count, stride);
    if (id.x < count) y[id.x] = gain * x[id.x].yx * x[count - 1 - id.x];
}
[shader("compute")] [numthreads(2, 2, 1)]
void paint(uint2 id: SV_DispatchThreadID, Texture2D<float> x, uniform float gain,
           RWTexture2D<float> y) {
    uint w, h;
    y.GetDimensions(w, h);
    y[id] = gain * x[id] * x[uint2(w - 1 - id.x, id.y)];
}
KERNEL(kinds, TensorView<float3> x, TensorView<half> h, int8_t k, TensorView<bool> b,
       TensorView<int3> y) {
    EACH(y)
    y[i] = int3(x[i].zyx * 10) * k + int(h[i]);
    b[i] = x[i].y > 0.5;
}
KERNEL(shift, TensorView<float> x, uint by, TensorView<float> y) { EACH(x) y[i + by] = x[i]; }
KERNEL(ends, TensorView<float> x, TensorView<float> y) { EACH(x) y[i] = x[i, x.size(1) - 1]; }

[DrJitEntryPoint]
DiffTensorView smooth(DiffTensorView x) {
    var once = DrJitTensor<float>.zerosLike(x);
    var again = DrJitTensor<float>.zerosLike(x);
    __dispatch_kernel(stencil)(x, 0.5, once);
    __dispatch_kernel(stencil)(once, 0.5, again);
    return again;
}

KERNEL(neighbour, TensorView<float> y) { EACH(y) if (i % 2 == 1) y[i] = y[i - 1]; }
KERNEL(rows, TensorView<float> y) {
    THREAD
    if (i == 0) for (uint k = 0; k < y.size(0); k++) y[k] = k;
}
KERNEL(wave, TensorView<float> y) { EACH(y) y[i] = WaveActiveSum(y[i]); }
KERNEL(draw, TensorView<float> y) {
    THREAD
    if (i == 0) { float before; y.InterlockedAdd(0, 1, before); y[1] = before; }
}
""".replace("THREAD", THREAD)


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


@pytest.fixture(autouse=True)
def no_warnings():
    gc.collect()  # Dr.Jit aborts if NumPy's memory is freed while it records
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


def launch(module, name, x, gain):
    """All sizes come from Python, which a replay does not run."""
    n, kernel = len(x), functools.partial(getattr(module, name), gain=gain)
    if name == "stencil":
        return kernel(x=kernel(x=x).autoLaunch()).launchRaw((4, 1, 1), (n // 5 + 1, 1, 1))
    if name in ("image", "paint"):
        return kernel(x=dr.tensor_t(x)(x, (n // 2, 2))).autoLaunch((2, n // 2)).array
    if name == "shade":
        return kernel(x=x, y=dr.zeros(type(x), n)).autoLaunch(n // 2)
    y = dr.tile(x, 2) * 0.5 if name == "spread" else x * 0.5
    return kernel(x=x, y=y).launchTotal((4, 1, 1), (n - 1, 1, 1))


def differentiated(function, x, gain, weights):
    """Its value and its derivatives in both modes."""
    found = []
    for mode in ("forward", "backward"):
        leaves = [type(x)(x), type(x)(gain)]
        dr.enable_grad(leaves)
        y = function(*leaves)
        if mode == "forward":
            dr.set_grad(leaves, [weights, 0.25])
            found += dr.detach(y), dr.forward_to(y)
        else:
            dr.backward(y * dr.gather(type(x), weights, dr.arange(dr.uint_array_t(x), len(y)) // 2))
            found += dr.grad(leaves)
    return found


@pytest.mark.parametrize(
    "name", ["stencil", "update", "spread", "same", "total", "image", "shade", "paint"]
)
def test_it_agrees_with_real_launches_as_widths_change(ad, module, name):
    rng, traces = np.random.default_rng([*name.encode()]), SimpleNamespace(count=0)

    def step(x, gain, weights):
        traces.count += 1
        return differentiated(functools.partial(launch, module, name), x, gain, weights)

    frozen = dr.freeze(step)
    # Multiples too, which Dr.Jit would take for the same launch at another size.
    for width in (6, 12, *2 * rng.integers(1, 150, 2)):
        for turn in range(4):
            x, weights = (ad.Float(rng.random(width).tolist()) for _ in range(2))
            gain, before = dr.opaque(ad.Float, rng.random()), traces.count
            actual = frozen(x, gain, weights)
            slang2drjit.synchronize()
            assert turn < 2 or traces.count == before
            for found, expected in zip(actual, step(x, gain, weights), strict=True):
                assert_close(found, to_numpy(expected))


def test_other_types_and_several_outputs(ad, module):
    def step(x, h):
        flags, y = dr.zeros(ad.Bool, len(h)), dr.zeros(ad.Array3i, len(h))
        module.kinds(x=x, h=h, k=-3, b=flags, y=y).autoLaunch(len(h))
        return flags, y

    frozen, rng = dr.freeze(step), np.random.default_rng(0)
    for _ in range(2):
        x, h = ad.Array3f(rng.random((3, 7)).tolist()), ad.Float16((9 * rng.random(7)).tolist())
        for found, expected in zip(frozen(x, h), step(x, h), strict=True):
            assert found.numpy().tolist() == expected.numpy().tolist()
    assert frozen.n_recordings == 1


def test_an_optimiser_and_an_entry_point(ad, module):
    def step(optimiser, target):
        dr.backward(dr.sum((module.smooth(x=optimiser["x"]).autoLaunch() - target) ** 2))
        optimiser.step()

    frozen, target = dr.freeze(step), ad.Float(3, 1, 2)
    twins = [Adam(lr=0.1, params={"x": ad.Float(1, 2, 3)}) for _ in range(2)]
    for _ in range(8):
        frozen(twins[0], target)
        step(twins[1], target)
    assert_close(twins[0]["x"], to_numpy(twins[1]["x"]))
    assert frozen.n_recordings < 4


def test_a_nan_is_not_lost_from_the_gradient(ad, module):
    @dr.freeze
    def gradient(x, weights):
        x = tracked(x + 0)
        dr.backward(module.same(x=x, gain=2.0).autoLaunch() * weights)
        return dr.grad(x)

    assert list(gradient(ad.Float(1, 2), ad.Float(3, 4))) == [6, 0]
    assert np.isfinite(gradient(ad.Float(1, 2), ad.Float(np.nan, 4))).tolist() == [False, True]


def test_a_width_that_depends_on_the_data(ad, module):
    @dr.freeze
    def positives(x):
        kept = dr.gather(ad.Float, x, dr.compress(x > 0))
        return module.shift(x=kept, by=0).autoLaunch()

    for values in ([1, 2, -3, -4], [1, 2, 3, 4], [-1, 2, 3, 4], [1, -2, -3, -4], [1, 2, -3, 4]):
        assert list(positives(ad.Float(values))) == [x for x in values if x > 0]


def test_a_width_that_only_python_sees(ad, module):
    """The kernel's own arrays keep their widths."""
    frozen = dr.freeze(
        lambda x, other: module.shift(x=x, by=0).launchRaw((1, 1, 1), (len(other), 1, 1))
    )
    for count in (2, 2, 4, 3, 3, 3, 2):
        y = frozen(ad.Float(1, 2, 3, 4, 5), dr.opaque(ad.UInt, 0, count))
        assert list(y) == [1, 2, 3, 4, 5][:count] + [0] * (5 - count)


def test_tensors_of_one_size_and_other_shapes(ad, module):
    @dr.freeze
    def ends(x):
        return module.ends(x=x, y=dr.zeros(ad.Float, x.shape[0])).autoLaunch(x.shape[0])

    for shape in ((2, 3), (3, 2), (6, 1), (1, 6), (4, 3), (1, 3), (2, 3)):
        rows = np.arange(np.prod(shape)).reshape(shape)
        assert list(ends(ad.TensorXf(rows.tolist()))) == rows[:, -1].tolist()


def test_a_literal_that_changes_after_the_width_did(ad, module):
    frozen = dr.freeze(lambda x, gain: module.same(x=x, gain=gain).autoLaunch())
    for gain, width in enumerate((2, 2, 2, 4, 4, 4, 4)):
        assert frozen(dr.opaque(ad.Float, 1, width), ad.Float(gain))[0] == gain


def test_a_launch_that_cannot_be_recorded_at_only_some_widths(ad):
    module = slang2drjit.loadSource(SOURCE)

    @dr.freeze
    def step(y):
        y = y + 1
        return (
            module.shift(x=y, by=0).autoLaunch()
            if len(y) == 2
            else module.neighbour(y=y).autoLaunch()
        )

    assert list(step(ad.Float(1, 2))) == [2, 3]
    with pytest.warns(RuntimeWarning, match="cannot be recorded"):
        for k in range(3):
            assert list(step(ad.Float(k, 7, 7))) == [k + 1, k + 1, 8]


def test_a_replay_reports_an_index_out_of_range(ad, module):
    frozen = dr.freeze(lambda x, by: module.shift(x=x, by=by).autoLaunch())
    assert list(frozen(ad.Float(1, 2), dr.opaque(ad.UInt, 0))) == [1, 2]
    slang2drjit.synchronize()
    assert list(frozen(ad.Float(1, 2), dr.opaque(ad.UInt, 1))) == [0, 1]
    with pytest.warns(slang2drjit.BoundsWarning, match="index 2 is out .* 'y'. The store was"):
        slang2drjit.synchronize()
    assert frozen.n_recordings == 1


@pytest.mark.parametrize(
    ("name", "reason", "oracle"),
    [
        ("neighbour", "may read what another writes to 'y'", lambda a, b: [a, a]),
        ("rows", "several elements of 'y' in a loop", lambda a, b: [0, 1]),
        ("wave", "wave operations", lambda a, b: [a + b] * 2),
        ("draw", "the result of an atomic", lambda a, b: [a + 1, a]),
    ],
)
def test_other_kernels_are_right_and_warn_once(ad, name, reason, oracle):
    kernel = getattr(slang2drjit.loadSource(SOURCE), name)
    frozen = dr.freeze(lambda y: kernel(y=y + 0).launchRaw((32, 1, 1), (1, 1, 1)) * 2)
    with pytest.warns(RuntimeWarning, match=f"{name}.* cannot be recorded.*{reason}") as caught:
        for k in range(3):
            assert list(frozen(ad.Float(k, 5))) == [2 * x for x in oracle(k, 5)]
    assert len(caught) == 1
