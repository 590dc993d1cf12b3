"""Launches in Dr.Jit's AD graph."""

import gc

import drjit as dr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ONE_THREAD, THREAD, assert_close, check, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

PRECISIONS = {"half": ("Float16", 4e-3), "float": ("Float", 1e-5), "double": ("Float64", 1e-8)}
GENERIC = """
[CUDAKernel] [Differentiable]
void cube_T(DiffTensorView<T> x, DiffTensorView<T> y)
{
    THREAD
    if (i < y.size(0)) y[i] = x[i] * x[i] * x[(i + 1) % x.size(0)];
}
// Thread i loads the element that `where` names, unless that is negative.
[CUDAKernel] [Differentiable]
void gather_T(TensorView<int> where, DiffTensorView<T> x, DiffTensorView<T> y)
{
    THREAD
    if (i < where.size(0) && where[i] >= 0) y[i] = x[where[i]];
}
"""
SOURCE = (
    "".join(
        GENERIC.replace("THREAD", THREAD).replace("_T", f"_{t}").replace("<T>", f"<{t}>")
        for t in PRECISIONS
    )
    + f"""
[CUDAKernel] [Differentiable]
void product(DiffTensorView a, DiffTensorView b, DiffTensorView y)
{{
    {THREAD}
    if (i < a.size(0)) y[i] = a[i] * b[i];
}}
[CUDAKernel] [Differentiable]
void rows(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    if (id.y >= x.size(0) || id.x >= x.size(1)) return;
    y[uint3(id.yx, 0)] = x[id.y, id.x, 0] * x[id.y, id.x, 2];
    y.storeOnce(uint3(id.yx, 1), x.loadOnce(uint3(id.yx, 1)));
}}
[CUDAKernel] [Differentiable]
void storedTwice(DiffTensorView x, DiffTensorView y) {{ {THREAD} y[i] = 5 * x[i]; y[i] = x[i] * x[i]; }}
[CUDAKernel] [Differentiable]
void storedByTwo(DiffTensorView x, DiffTensorView y) {{ {THREAD} y[i / 2] = x[i / 2] * x[i / 2]; }}
[Differentiable] void squareInPlace(DiffTensorView x, uint i) {{ x[i] = x[i] * x[i]; }}
[CUDAKernel] [Differentiable]
void readBack(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    y[i] += x[i];
    [MaxIters(2)] for (int round = 0; round < 2; round++) squareInPlace(y, i);
}}
[CUDAKernel] [Differentiable]
void compact(DiffTensorView x, TensorView<uint> count, DiffTensorView y)
{{
    {THREAD}
    if (i >= x.size(0) || x[i] <= 0) return;
    uint slot;
    count.InterlockedAdd(0, 1, slot);
    y[slot] = x[i] * x[i];
}}
[CUDAKernel] [Differentiable]
void repeat(DiffTensorView x, int times, TensorView<uint> count, DiffTensorView y)
{{
    {THREAD}
    [MaxIters(40)] for (int k = 0; k < (i == 0 ? times : 1); k++)
    {{
        uint slot;
        count.InterlockedAdd(0, 1, slot);
        y[slot] = x[i];
    }}
}}

// As in splatting, the derivative reads the output's final value.
[BackwardDerivative(growBackward)]
float grow(DiffTensorView x, DiffTensorView y, uint i) {{ return exp(x[i]); }}
void growBackward(DiffTensorView x, DiffTensorView y, uint i, float d)
{{
    float old;
    x.diff.diff.InterlockedAdd(i, d * y.primal[i], old);
}}
[CUDAKernel] [Differentiable]
void exponential(DiffTensorView x, DiffTensorView y) {{ {THREAD} y[i] = grow(x, y, i); }}

[BackwardDerivative(rawBackward)] [ForwardDerivative(rawForward)]
float raw(DiffTensorView w, float x) {{ return w.primal.data_ptr()[1] * x; }}
void rawBackward(DiffTensorView w, inout DifferentialPair<float> x, float d)
{{
    w.diff.diff.data_ptr()[1] += d * x.p;
    x = diffPair(x.p, d * w.primal.data_ptr()[1]);
}}
DifferentialPair<float> rawForward(DiffTensorView w, DifferentialPair<float> x)
{{
    let weight = w.primal.data_ptr()[1];
    return diffPair(weight * x.p, weight * x.d + w.diff.diff.data_ptr()[1] * x.p);
}}
[CUDAKernel] [Differentiable]
void addressed(DiffTensorView x, DiffTensorView w, DiffTensorView y) {{ y[0] = raw(w, x[0]); }}
"""
)


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def threads(count):
    return {"blockSize": (count, 1, 1), "gridSize": (1, 1, 1)}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision(module, ad, precision):
    array, tolerance = PRECISIONS[precision]
    x = getattr(ad, array)(0.5, -1.25, 1.5, 0.75)
    kernel = getattr(module, f"cube_{precision}")
    check(
        lambda x: kernel(x=x).autoLaunch(), lambda x: x * x * np.roll(x, -1), x, tolerance=tolerance
    )


def test_double_gradients_are_not_rounded_to_float(module, ad):
    x = tracked(ad.Float64(1 + 2.0**-40))
    dr.backward(module.cube_double(x=x).autoLaunch())
    assert type(dr.grad(x)) is ad.Float64 and dr.grad(x)[0] == 3 + 6 * 2.0**-40


def gathered_gradient(kernel, ad, array, where, weights, size, block):
    x = tracked(dr.ones(array, size))
    y = kernel(where=ad.Int(where.astype(np.int32)), x=x).launchTotal(
        (block, 1, 1), (len(where), 1, 1)
    )
    dr.set_grad(y, array(weights))
    dr.backward_to(x)
    used = where >= 0
    return dr.grad(x), np.bincount(where[used], to_numpy(array(weights))[used], size)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([1, 31, 100, 5000, 40_000]),
    size=st.sampled_from([1, 3, 50, 3000]),
    run=st.sampled_from([1, 5, 32, 1000]),
    idle=st.sampled_from([0, 0.1, 0.9]),
    block=st.sampled_from([1, 20, 32, 100, 256]),
    precision=st.sampled_from(list(PRECISIONS)),
)
def test_sums_in_partial_divergent_and_crowded_warps(
    module, ad, seed, count, size, run, idle, block, precision
):
    rng = np.random.default_rng(seed)
    where = np.repeat(rng.integers(size, size=count), run)[:count]
    where[rng.random(count) < idle] = -1
    array, tolerance = PRECISIONS[precision]
    weights = rng.normal(size=count) * (rng.random(count) < 0.8)
    kernel = getattr(module, f"gather_{precision}")
    found, sums = gathered_gradient(kernel, ad, getattr(ad, array), where, weights, size, block)
    # Terms cancel, and rounding follows the partial sums, whose order varies on a GPU.
    partial = np.sqrt(np.bincount(where[where >= 0], weights[where >= 0] ** 2, size).max())
    scale = max(np.abs(sums).max(), partial, 1e-30)
    np.testing.assert_allclose(to_numpy(found), sums, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(("precision", "count"), [("half", 30_000), ("float", 1 << 22)])
def test_a_long_sum_keeps_its_accuracy(module, ad, precision, count):
    """Added one by one in its own type, this sum would be far off."""
    kernel, array = getattr(module, f"gather_{precision}"), getattr(ad, PRECISIONS[precision][0])
    gradient, expected = gathered_gradient(
        kernel, ad, array, np.zeros(count, int), np.full(count, 0.1), 1, 256
    )
    assert_close(gradient, expected, 1e-3 if precision == "half" else 2e-6)


@pytest.mark.parametrize("term", [1e-36, 1e36, np.inf, np.nan])
def test_extreme_terms_are_summed_too(module, ad, term):
    weights = np.zeros(64)
    weights[[3, 4, 40]] = term
    gradient, _ = gathered_gradient(
        module.gather_float, ad, ad.Float, np.zeros(64, int), weights, 1, 64
    )
    np.testing.assert_allclose(gradient.numpy(), [3 * term], rtol=1e-6)


@pytest.mark.parametrize("channels", [(3, 2), (4, 3)])
def test_elements_that_each_thread_owns(module, ad, channels):
    x = ad.TensorXf(np.random.default_rng(0).normal(size=(2, 3, channels[0])))

    def launch(x):
        return module.rows(x=x, y=dr.zeros(ad.TensorXf, (2, 3, channels[1]))).autoLaunch((3, 2))

    def oracle(x):
        return np.dstack([x[..., 0] * x[..., 2], x[..., 1], 0 * x[..., 0]])[..., : channels[1]]

    check(launch, oracle, x)


def test_threads_that_repeat_each_other(module, ad):
    """With a second axis that the kernel ignores, no element has a single owner."""
    sizes = {"blockSize": (4, 3, 1), "gridSize": (1, 2, 1)}
    check(
        lambda a, b: module.product(a=a, b=b).launchRaw(**sizes),
        np.multiply,
        ad.Float(1, 2),
        ad.Float(3, 4),
    )


def test_an_element_stored_twice(module, ad):
    check(lambda x: module.storedTwice(x=x).launchRaw(**threads(2)), np.square, ad.Float(3, -2))
    check(lambda x: module.storedByTwo(x=x).launchRaw(**threads(4)), np.square, ad.Float(3, -2))
    x = tracked(ad.Float(3, -2))
    dr.backward(dr.sum(module.storedTwice(x=x).launchRaw(**threads(2))))
    assert list(dr.grad(x)) == [6, -4]


def test_an_element_read_back(module, ad):
    x, y = ad.Float(0.5, -1), ad.Float(0.75, 2.5)
    check(
        lambda x, y: module.readBack(x=x, y=y).launchRaw(**threads(2)),
        lambda x, y: (x + y) ** 4,
        x,
        y,
    )
    check(lambda x: module.readBack(x=x).launchRaw(**threads(2)), lambda x: x**4, x)


def test_composes_with_drjit_and_other_launches(module, ad):
    def chain(a, b):
        first = module.product(a=dr.sin(a), b=b).autoLaunch()
        return dr.exp(module.product(a=first, b=first + a).autoLaunch())

    def oracle(a, b):
        return np.exp(np.sin(a) * b * (np.sin(a) * b + a))

    check(chain, oracle, ad.Float(0.1, 0.7), ad.Float(-1, 0.5))


def test_one_array_for_two_inputs_and_one_untracked(module, ad):
    check(lambda x: module.product(a=x, b=x).autoLaunch(), np.square, ad.Float(3, -2))
    check(
        lambda x: module.product(a=ad.Float(4, 5), b=x).autoLaunch(),
        lambda x: x * [4, 5],
        ad.Float(3, -2),
    )


@pytest.mark.parametrize("reduce", [dr.sum, dr.mean, lambda y: dr.sum(y) * dr.opaque(type(y), 1)])
def test_a_broadcast_gradient_reaches_every_element(module, ad, reduce):
    a = tracked(dr.ones(ad.Float, 1000))
    dr.backward(reduce(module.product(a=a, b=dr.arange(ad.Float, 1000)).autoLaunch()))
    assert_close(dr.grad(a), np.arange(1000) / (1000 if reduce is dr.mean else 1))


@pytest.mark.parametrize("form", [lambda type_: type_, dr.detached_t])
def test_the_gradient_belongs_to_the_values_at_launch(module, ad, form):
    a, b = tracked(ad.Float(1, 2)), form(ad.Float)(3, 4)
    y = module.product(a=a, b=b).autoLaunch()
    b[0] = 100
    module.product(a=b, b=b, y=b).autoLaunch()
    dr.backward(y)
    assert list(dr.grad(a)) == [3, 4]


def test_backward_twice_changes_none_of_the_callers_arrays(module, ad):
    x, start, seed = tracked(ad.Float(0.5, 1)), ad.Float(0.5, 1), ad.Float(1, 2)
    y = module.readBack(x=x, y=ad.Float(start)).launchRaw(**threads(2))
    for _ in range(2):
        dr.clear_grad(x)
        dr.set_grad(y, seed)
        dr.enqueue(dr.ADMode.Backward, y)
        dr.traverse(dr.ADMode.Backward, dr.ADFlag.ClearNone)
        assert [list(v) for v in (dr.grad(x), seed, start, y)] == [
            [4, 64],
            [1, 2],
            [0.5, 1],
            [1, 16],
        ]


def test_a_custom_derivative_sees_final_values(module, ad):
    check(
        lambda x: module.exponential(x=x).launchRaw(**threads(2)),
        np.exp,
        ad.Float(1, -1),
        modes=["backward"],
    )


def test_an_addressed_gradient_is_there_whether_tracked_or_not(module, ad):
    x, w = ad.Float(3), ad.Float(5, 7)
    check(
        lambda x, w: module.addressed(x=x, w=w).launchRaw(**ONE_THREAD), lambda x, w: x * w[1], x, w
    )
    check(lambda x: module.addressed(x=x, w=w).launchRaw(**ONE_THREAD), lambda x: x * 7, x)
    dr.enable_grad(w)
    dr.backward(module.addressed(x=x, w=w).launchRaw(**ONE_THREAD))
    assert list(dr.grad(w)) == [0, 3]  # still the leaf that it was


@pytest.mark.parametrize("mode", ["backward", "forward"])
def test_derivatives_draw_the_slots_that_the_launch_drew(module, ad, mode):
    values = np.random.default_rng(0).permutation(np.arange(-20_000, 20_000)) / 16
    x, count = tracked(ad.Float(values)), ad.UInt(0)
    y = module.compact(x=x, count=count).launchTotal((64, 1, 1), (len(values), 1, 1))
    kept = count[0]
    sources = np.sqrt(to_numpy(y)[:kept])
    assert kept == np.sum(values > 0) and list(count) == [kept]
    if mode == "forward":
        dr.forward(x)
        assert_close(dr.grad(y)[:kept], 2 * sources)
    else:
        dr.backward(dr.sum(y * dr.arange(ad.Float, len(y))))  # a different weight for each slot
        slot_of = dict(zip(np.round(sources * 16), range(kept), strict=True))
        assert_close(dr.grad(x), [2 * v * slot_of.get(v * 16, 0) for v in values])
    assert count[0] == kept


def test_atomics_in_a_loop_are_replayed_or_refused(module, ad):
    def gradient(times, size):
        x = tracked(dr.arange(ad.Float, size))
        y = module.repeat(x=x, times=times, count=ad.UInt(0), y=dr.zeros(ad.Float, size + 40))
        y = y.launchRaw((64, 1, 1), (size // 64, 1, 1))
        dr.backward(dr.sum(y * dr.detach(y + 1)))
        return dr.grad(x)

    assert list(gradient(30, 128)) == [30, *range(2, 129)]
    with pytest.raises(
        slang2drjit.GradientError, match="results that the launch got from its atomics"
    ):
        gradient(30, 1 << 18)


def test_inside_suspend_grad_and_with_debug_on(module, ad):
    x = tracked(ad.Float(2, 3))
    with dr.suspend_grad():
        y = module.product(a=x, b=x).autoLaunch()
    assert list(y) == [4, 9] and not dr.grad_enabled(y)
    with dr.scoped_set_flag(dr.JitFlag.Debug):
        check(lambda x: module.product(a=x, b=x).autoLaunch(), np.square, x)


def test_inside_another_custom_operation(module, ad):
    class Square(dr.CustomOp):
        def eval(self, x):
            self.x = x
            return module.product(a=x, b=x).autoLaunch()

        def backward(self):
            x = tracked(ad.Float(self.x))
            dr.backward(module.product(a=x, b=x).autoLaunch() * self.grad_out())
            self.set_grad_in("x", dr.grad(x))

    check(lambda x: dr.custom(Square, x), np.square, ad.Float(2, 3), modes=["backward"])


def test_never_stale_under_freeze(module, ad):
    @dr.freeze
    def step(x, total):
        dr.enable_grad(x)
        y = module.product(a=x + 1, b=x).autoLaunch()
        dr.backward(dr.sum(y))
        module.product(a=total, b=dr.detach(x), y=total).autoLaunch()
        return dr.detach(y) * 2, dr.grad(x)

    total = ad.Float(1, 1)
    for k in range(1, 5):
        y, gradient = step(ad.Float(k, 2), total)
        assert (list(y), list(gradient)) == ([2 * k * (k + 1), 12], [2 * k + 1, 5])
    assert list(total) == [24, 16]


def test_empty_arrays_have_empty_gradients(module, ad):
    a = tracked(ad.Float(1, 2))
    y = module.product(a=a[:0], b=ad.Float()).autoLaunch()
    assert len(y) == 0
    picked = module.gather_float(where=ad.Int(), x=a).autoLaunch(4)
    assert len(picked) == 0
    y = module.product(a=a, b=a).autoLaunch(0)
    dr.backward(y)
    assert list(dr.grad(a)) == [0, 0]


def test_launches_leave_nothing_behind(module, ad):
    x = tracked(dr.arange(ad.Float, 64))

    def live_after(rounds):
        for k in range(rounds):
            y = module.product(a=x, b=x).autoLaunch()
            if k % 2:
                dr.backward(y)
            dr.clear_grad(x)
        del y
        return len(dr.whos(as_string=True).splitlines()), len(
            dr.whos_ad(as_string=True).splitlines()
        )

    gc.collect()
    gc.disable()  # reference counts alone must free it all
    try:
        assert live_after(4) == live_after(200)
    finally:
        gc.enable()


def test_leaving_a_while_loop_early(ad):
    module = load("""
    [CUDAKernel] [Differentiable] void power(DiffTensorView x, DiffTensorView y)
    {
        float product = 1;
        int k = 0;
        [MaxIters(8)] while (k < 8)
        {
            if (++k == 2) continue;
            product *= x[0];
            if (product > 7) break;
        }
        y[0] = product;
    }""")
    check(lambda x: module.power(x=x).launchRaw(**ONE_THREAD), lambda x: x**3, ad.Float(2))
