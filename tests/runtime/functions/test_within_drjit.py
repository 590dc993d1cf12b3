"""Calls inside Dr.Jit's own control flow and `dr.freeze`, with shared parameters and views."""

import gc
import weakref
from uuid import uuid4

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = """
static const float TABLE[12] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
@ float wave(float x, float k) { return sin(x * k) * k; }
@ float blend(float x, DiffTensorView table, uint i) { return x * table[i] * table[0]; }
@ float summed(float x, DiffTensorView table)
{
    float total = 0;
    [MaxIters(16)] for (uint i = 0; i < table.size(0); i++) total = total * 0.5 + x * table[i] * TABLE[i];
    return total;
}
@ float both(float x, float k, out float sum) { sum = x + k; return x * k; }
@ float one(float x) { return 1; }
"""
X, INDEX = np.array([0.3, -0.4, 1.1, 0.8, 2.0]), np.array([1, 2, 2, 0, 1])


@pytest.fixture(params=["[Differentiable]", ""], ids=["marked", "unmarked"])
def module(request):
    return load(SOURCE.replace("@", request.param))


def directly(ad, function, x, i):
    return function(x, i)


def in_a_switch(ad, function, x, i):
    return dr.switch(i % 2, [function, lambda x, i: function(x, i)], x, i)


def in_a_branch(ad, function, x, i):
    return dr.if_stmt((x, i), i > 0, function, function)


def in_a_loop(ad, function, x, i):
    state = (ad.UInt(0), dr.zeros(ad.Float, len(X)))
    return dr.while_loop(
        state, lambda n, y: n < 2, lambda n, y: (n + 1, y + function(x, i) / 2), max_iterations=-1
    )[1]


@pytest.mark.parametrize("context", [directly, in_a_switch, in_a_branch, in_a_loop])
class TestContexts:
    def test_a_shared_parameter(self, ad, module, context):
        def function(k):
            return context(ad, lambda x, _: module.wave(x, k), ad.Float(X), ad.UInt(INDEX))

        check(function, lambda k: np.sin(X * k) * k, ad.Float(1.5))

    def test_a_view(self, ad, module, context):
        def function(table):
            return context(ad, lambda x, i: module.blend(x, table, i), ad.Float(X), ad.UInt(INDEX))

        table = ad.Float(1.5, -2, 3)
        check(function, lambda t: X * t[INDEX] * t[0], table, modes=["backward"])
        # From the result, since Dr.Jit cannot go forward from an array that a switch gathers from.
        dr.set_grad(tracked(table), [1, 2, 4])
        tangent = dr.forward_to(function(table * 2))
        assert_close(tangent, 4 * X * np.array([3, 1, 9])[INDEX])


def test_a_tracked_array_from_outside_a_branch(ad, module):
    def function(x, k):
        return dr.if_stmt((x,), ad.UInt(INDEX) > 0, lambda x: module.wave(x, k), lambda x: x)

    def exact(x, k):
        return np.where(INDEX > 0, np.sin(x * k) * k, x)

    check(function, exact, ad.Float(X), ad.Float(X + 1))
    # Dr.Jit's own forward mode is wrong for an array that is both an argument and captured.
    check(lambda x: function(x, x), lambda x: exact(x, x), ad.Float(X), modes=["backward"])


def test_a_tracked_array_from_outside_a_loop(ad, module):
    def function(x, k):
        return in_a_loop(ad, lambda x, _: module.wave(x, k), x, None)

    check(function, lambda x, k: np.sin(x * k) * k, ad.Float(X), ad.Float(X + 1))


@pytest.mark.parametrize("context", [in_a_switch, in_a_branch, in_a_loop])
def test_a_call_of_nothing_but_shared_literals(ad, module, context):
    def function(k):
        return context(ad, lambda x, _: x * module.wave(k, k), ad.Float(X), ad.UInt(INDEX))

    check(function, lambda k: X * np.sin(k * k) * k, ad.Float(1.5))


@pytest.mark.parametrize("context", [in_a_switch, in_a_branch, in_a_loop])
def test_a_result_that_is_dropped(ad, module, context):
    def function(k):
        return context(ad, lambda x, _: x * module.both(x, k)[0], ad.Float(X), ad.UInt(INDEX))

    check(function, lambda k: X * X * k, ad.Float(1.5))


@pytest.mark.parametrize("context", [in_a_switch, in_a_branch, in_a_loop])
def test_a_texture_that_is_first_read_in_symbolic_code(ad, context):
    read = load("float f(Texture1D<float3> t, uint i) { return t.Load(int2(i, 0)).x; }").f

    def twice(tensor):
        texture = ad.Texture1f(tensor, use_accel=False)
        return sum(
            context(ad, lambda _, i: read(texture, i), ad.Float(X), ad.UInt(INDEX)) for _ in "ab"
        )

    check(
        twice,
        lambda t: 2 * t[INDEX, 0],
        ad.TensorXf([[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        modes=["backward"],
    )


@pytest.mark.parametrize("width", [1, 9])
def test_a_branch_does_not_mask_the_texels(ad, width):
    read = load("float f(Texture1D<float3> t, uint i) { return t.Load(int2(i % 3, 0)).y; }").f
    texels = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    texture, i = ad.Texture1f(ad.TensorXf(texels), use_accel=False), ad.UInt(range(width))
    dr.make_opaque(i)
    y = dr.if_stmt((i,), i > 5, lambda i: read(texture, i), lambda i: ad.Float(i))
    assert list(y) == [0, 1, 2, 3, 4, 5, 2, 5, 8][:width]
    assert texture.tensor().numpy().tolist() == texels


def test_vectors_cannot_be_packed_for_a_view_in_symbolic_code(ad):
    read = load("float f(StructuredBuffer<float3> b, uint i) { return b[i].y; }").f
    vectors = ad.Array3f([1, 4, 7], [2, 5, 8], [3, 6, 9])
    with pytest.raises(RuntimeError) as error:
        in_a_branch(ad, lambda _, i: read(vectors, i), ad.Float(X), ad.UInt(INDEX))
    assert "TensorXf(x, flip_axes=True)" in str(error.value.__cause__)
    rows = ad.TensorXf(vectors, flip_axes=True)
    found = in_a_branch(ad, lambda _, i: read(rows, i), ad.Float(X), ad.UInt(INDEX))
    assert_close(found, 3 * INDEX + 2)


def test_backward_within_a_loop(ad, module):
    """As Mitsuba's path replay does."""
    k, table = tracked(ad.Float(1.5)), tracked(ad.Float(1.5, -2, 3))
    doubled = table * 2

    def body(n, x, i):
        with dr.resume_grad():
            dr.backward_from(module.wave(x, k) + module.blend(x, doubled, i))
        return n + 1, x, i

    with dr.isolate_grad(), dr.suspend_grad():
        state = (dr.zeros(ad.UInt, len(X)), ad.Float(X), ad.UInt(INDEX))
        dr.while_loop(state, lambda n, *_: n < 3, body)
    assert_close(dr.grad(k), [3 * np.sum(np.sin(1.5 * X) + 1.5 * X * np.cos(1.5 * X))])
    expected = np.bincount(INDEX, X * 1.5)
    expected[0] += np.sum(X * np.array([1.5, -2, 3])[INDEX])
    assert_close(dr.grad(table), 12 * expected)


def weights(length):
    return 0.5 ** np.arange(length)[::-1] * [3, 1, 4, 1, 5, 9, 2][:length]


def copied(ad, values):
    """Dr.Jit would use NumPy's memory in place, and record again when its alignment differs."""
    return ad.Float(values.tolist())


def test_freeze_replays_for_any_width(ad, module):
    @dr.freeze
    def step(x, k, table):
        dr.enable_grad(k)
        y = module.wave(x, k) + module.summed(x, table) + module.one(x)
        dr.backward(y)
        return dr.detach(y), dr.grad(k)

    for width, length in ((5, 3), (7, 3), (8, 3), (11, 3), (13, 4), (17, 6), (19, 7), (23, 5)):
        x, table = np.linspace(0, 1, width), np.arange(1.0, length + 1)
        y, gradient = step(copied(ad, x), dr.opaque(ad.Float, 1.5), copied(ad, table))
        assert_close(y, np.sin(1.5 * x) * 1.5 + x * (table @ weights(length)) + 1)
        assert_close(gradient, [np.sum(np.sin(1.5 * x) + 1.5 * x * np.cos(1.5 * x))])
        # Dr.Jit records this twice even when it is written by hand.
        assert step.n_recordings <= 2 or length != 3


def test_freeze_with_the_gradient_of_a_view(ad, module):
    @dr.freeze
    def step(x, table):
        dr.backward(module.summed(x, tracked(table)))
        return dr.grad(table)

    for scale in (1, 2, 3):
        assert_close(step(copied(ad, X * scale), ad.Float(1, 2, 3)), X.sum() * scale * weights(3))
    assert step.n_recordings == 1


def test_freeze_is_not_made_to_free_older_garbage(cpu):
    class Cycle:
        pass

    steps = "x = sin(x);" * 500
    function = slang2drjit.loadSource(f"float f(float x) {{ {steps} return x; }} // {uuid4()}").f
    gc.collect()
    garbage = Cycle()
    garbage.itself, alive = garbage, weakref.ref(garbage)
    gc.collect(0)
    del garbage
    assert dr.freeze(lambda x: function(x))(dr.opaque(cpu.Float, 0, 2))[0] == 0
    assert alive()


def test_freeze_with_a_long_table(ad):
    numbers = ", ".join(str(i * i) for i in range(300))
    module = load(f"static const int T[300] = {{{numbers}}}; int at(uint i) {{ return T[i]; }}")
    assert list(module.at(ad.UInt(2, 299))) == [4, 89401]
    with pytest.raises(RuntimeError) as error:
        dr.freeze(lambda i: module.at(i))(ad.UInt(2, 299))
    assert "Pass it as a view" in str(error.value.__cause__)


def test_a_chain_of_calls_is_one_kernel(ad, module):
    x, table = ad.Float(X), ad.Float(1, 2, 3)
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.kernel_history()
        dr.eval(module.summed(module.wave(module.summed(x, table), x), table))
        assert len(dr.kernel_history([dr.KernelType.JIT])) == 1


def test_backward_twice_on_a_kept_graph(ad, module):
    x, table = tracked(ad.Float(X)), tracked(ad.Float(1.5, -2, 3))
    y = module.blend(x, table, 1)
    dr.backward(y, flags=dr.ADFlag.ClearInterior | dr.ADFlag.ClearInput)
    first = dr.grad(table)
    dr.backward(y, flags=dr.ADFlag.ClearInterior | dr.ADFlag.ClearInput)
    assert_close(first, X.sum() * np.array([-2, 1.5, 0]))
    assert_close(dr.grad(table), X.sum() * np.array([-4, 3, 0]))


def test_the_gradient_belongs_to_the_values_at_the_call(ad, module):
    x, table = tracked(ad.Float(X)), ad.Float(1.5, -2, 3)
    k = ad.Float(X)
    y = module.blend(x, table, 1) + module.wave(x, k)
    k += 1
    dr.scatter(table, 7, ad.UInt(1))
    dr.backward(y)
    assert_close(dr.grad(x), -3 + X * X * np.cos(X * X))


def test_suspended_gradients_and_debug_mode(ad, module):
    x = tracked(ad.Float(X))
    with dr.suspend_grad():
        y = module.wave(x, 2.0)
    assert not dr.grad_enabled(y)
    with dr.scoped_set_flag(dr.JitFlag.Debug):
        check(lambda t: module.summed(ad.Float(X), t), lambda t: X * (t @ [1.5, 1]), ad.Float(1, 2))
