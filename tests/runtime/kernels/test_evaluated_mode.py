"""Launches in an evaluated loop or branch, whose mask must not reach the arguments."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, check, load, tracked

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] void bump(TensorView<float> p) {{ {THREAD} if (i < 3) p[i, 0] += 100; }}
[CUDAKernel] void sum(Texture1D<float3> t, TensorView<float> y)
{{ {THREAD} if (i < 6) y[i] = dot(t.Load(int2(0, 0)), 1); }}
[CUDAKernel] [Differentiable] void first(DiffTensorView p, float3 c, DiffTensorView y)
{{ {THREAD} if (i < 3) y[i] = p[0, 0] * p[i, 1] * c.y; }}"""


def in_a_loop(ad, work, width=3):
    """The result of `work` in every lane but the first."""
    state = ad.UInt(1, *[0] * (width - 1)), dr.zeros(ad.Float, width)
    return dr.while_loop(state, lambda n, _: n < 1, lambda n, _: (n + 1, work()), mode="evaluated")[
        1
    ]


def in_a_branch(ad, work, width=3):
    taken = dr.arange(ad.UInt, width) > 0
    return dr.if_stmt((), taken, work, lambda: dr.zeros(ad.Float, width), mode="evaluated")


both_contexts = pytest.mark.parametrize("context", [in_a_loop, in_a_branch])


@both_contexts
@pytest.mark.parametrize("kind", ["Float", "TensorXf"])
def test_vectors_and_their_gradients_arrive_whole(ad, context, kind):
    def function(u, v, c):
        p, y = ad.Array3f(u, v, 0), dr.zeros(ad.Float, 3)
        return context(ad, lambda: load(SOURCE).first(p=p, c=c, y=y).autoLaunch(3))

    inputs = ad.Float(1, 2, 3), ad.Float(4, 5, 6), getattr(ad, kind)(np.float32([7, 8, 9]))
    check(function, lambda u, v, c: u[0] * v * c[1] * [0, 1, 1], *inputs)


@both_contexts
def test_an_update_of_vectors_keeps_the_rest(ad, context):
    p = ad.Array3f([1, 2, 3], [4, 5, 6], [7, 8, 9])
    context(ad, lambda: ad.Float(load(SOURCE).bump(p=p).autoLaunch(3).y))
    assert p.numpy().tolist() == [[101, 102, 103], [4, 5, 6], [7, 8, 9]]


@both_contexts
def test_a_texture_of_as_many_numbers_as_lanes(ad, context):
    texture = ad.Texture1f(ad.TensorXf([[1, 2, 3], [4, 5, 6]]), use_accel=False)
    y = context(ad, lambda: load(SOURCE).sum(t=texture, y=dr.zeros(ad.Float, 6)).autoLaunch(6), 6)
    assert list(y) == [0, 6, 6, 6, 6, 6]


def test_a_backward_pass_within_a_loop(ad):
    p, c = ad.Array3f([1, 2, 3], [4, 5, 6], 0), [0, tracked(ad.Float(2)), 0]

    def work():
        y = load(SOURCE).first(p=p, c=c, y=dr.zeros(ad.Float, 3)).autoLaunch(3)
        dr.backward_from(y)
        return dr.detach(y)

    in_a_loop(ad, work)
    assert_close(dr.grad(c[1]), [4 + 5 + 6])


def test_the_mask_is_back_after_a_launch(ad):
    marks = dr.zeros(ad.Float, 3)

    def work():
        load(SOURCE).bump(p=dr.zeros(ad.Array3f, 3)).autoLaunch(3)
        dr.scatter(marks, 1, dr.arange(ad.UInt, 3))
        return dr.zeros(ad.Float, 3)

    in_a_loop(ad, work)
    assert list(marks) == [0, 1, 1]


def test_a_launch_in_a_branch_that_no_lane_takes_writes_nothing(ad):
    bump = load("[CUDAKernel] void k(TensorView<float> y) { y[0] += 1; }").k
    counter, x = dr.opaque(ad.Float, 0), ad.Float(1, 2)

    def taken(x):
        bump(y=counter).launchRaw((1, 1, 1), (1, 1, 1))
        return x

    for limit, expected in ((0, 1), (5, 1), (1, 2), (5, 2)):
        dr.if_stmt((x,), x > limit, taken, lambda x: x, mode="evaluated")
        assert counter[0] == expected
