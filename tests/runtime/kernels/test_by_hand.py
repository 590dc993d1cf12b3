"""Derivatives that the user launches, or writes."""

import dataclasses

import drjit as dr
import numpy as np
import pytest
from support import THREAD, check, load, tracked

import slang2drjit
from slang2drjit import ArgumentError, GradientError, withBackward

pytestmark = pytest.mark.parity

SOURCE = f"""
struct Pair {{ DiffTensorView x; float scale; }}
[CUDAKernel] [Differentiable]
void square(Pair p, DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y[i] = p.x[i] * p.x[i] * p.scale; }}
[CUDAKernel] [Differentiable]
void once(DiffTensorView x, DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y.storeOnce(i, 3 * x.loadOnce(i)); }}

// Deliberately not the true derivative, so that its use shows.
[CUDAKernel] [BackwardDerivative(cubeBackward)]
void cube(DiffTensorView x, DiffTensorView y) {{ {THREAD} if (i < y.size(0)) y[i] = x[i] * x[i] * x[i]; }}
[CUDAKernel]
void cubeBackward(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    float old;
    if (i < y.size(0)) x.diff.diff.InterlockedAdd(i, 100 * y.diff.diff[i] * x[i], old);
}}

[CUDAKernel] void sine(TensorView<float> x, TensorView<float> y) {{ {THREAD} if (i < x.size(0)) y[i] = sin(x[i]); }}
[CUDAKernel] void sineBackward(TensorView<float> x, TensorView<float> dy)
{{
    {THREAD}
    if (i < x.size(0)) dy[i] *= cos(x[i]);
}}
"""


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_bwd_adds_to_one_gradient_and_clears_the_other(module, ad):
    dx, y, dy = ad.Float(10, 10), dr.zeros(ad.Float, 2), ad.Float(1, 2)
    kept = ad.Float(dy)
    result = module.square.bwd(p={"x": (ad.Float(3, 4), dx), "scale": 2}, y=(y, dy)).autoLaunch()
    assert result is y
    assert [list(v) for v in (dx, y, dy, kept)] == [[22, 42], [18, 32], [0, 0], [1, 2]]


def test_fwd_writes_the_tangent(module, ad):
    y, dy = dr.zeros(ad.TensorXf, (2,)), dr.zeros(ad.TensorXf, (2,))
    module.square.fwd(
        p={"x": (ad.Float(3, 4), ad.Float(1, -1)), "scale": 2}, y=(y, dy)
    ).autoLaunch()
    assert (y.numpy().tolist(), dy.numpy().tolist()) == ([18, 32], [12, -16])


def test_once_overwrites_and_does_not_clear(module, ad):
    dx, dy = ad.Float(10, 10), ad.Float(1, 2)
    module.once.bwd(x=(ad.Float(3, 4), dx), y=(ad.Float(0, 0), dy)).autoLaunch()
    assert (list(dx), list(dy)) == ([3, 6], [1, 2])


def test_a_view_without_a_pair_has_no_gradient(module, ad):
    dy = ad.Float(1, 2)
    y = module.square.bwd(p={"x": ad.Float(3, 4), "scale": 1}, y=(ad.Float(0, 0), dy)).autoLaunch()
    assert (list(y), list(dy)) == ([9, 16], [0, 0])


def test_pairs_record_nothing(module, ad):
    x = tracked(ad.Float(3, 4))
    y = module.square(p={"x": (x, ad.Float(0, 0)), "scale": 1}).autoLaunch()
    assert list(y) == [9, 16] and not dr.grad_enabled(y) and dr.grad_enabled(x)


def test_a_backward_kernel_by_hand_and_by_attribute(module, ad):
    x, dx = ad.Float(3, 4), dr.zeros(ad.Float, 2)
    module.cubeBackward(x=(x, dx), y=(ad.Float(0, 0), ad.Float(1, 2))).autoLaunch()
    assert list(dx) == [300, 800]
    dr.enable_grad(x)
    y = module.cube(x=x).autoLaunch()
    dr.backward(y * ad.Float(1, 2))
    assert (list(y), list(dr.grad(x))) == ([27, 64], [300, 800])


def test_bad_pairs(module, cpu):
    one, two = cpu.Float(1), cpu.Float(1, 2)
    with pytest.raises(ArgumentError, match=r"of shape \(1,\), but its gradient has shape \(2,\)"):
        module.once.bwd(x=(one, two)).autoLaunch()
    with pytest.raises(ArgumentError, match=r"so is its gradient, but got drjit.*Float64"):
        module.once.bwd(x=(one, cpu.Float64(1)))
    with pytest.raises(ArgumentError, match="Only a DiffTensorView or a buffer of floats takes"):
        module.sine(x=(one, one))
    with pytest.raises(GradientError, match=r"sine\(\) .* has no derivatives"):
        module.sine.bwd(x=one)


def test_with_backward(module, ad):
    def backward(inputs, outputs, gradients):
        assert not dr.grad_enabled(inputs, outputs, gradients)
        assert gradients[0].state == dr.VarState.Evaluated and len(gradients[0]) == 2
        return module.sineBackward(x=inputs[0], dy=gradients[0]).autoLaunch(), None

    sine = withBackward(lambda x, shift: module.sine(x=x).autoLaunch() + shift, backward)
    check(
        lambda x: sine(x, 1.0) * 2, lambda x: 2 * np.sin(x) + 2, ad.Float(1, 2), modes=["backward"]
    )
    x, shift, seed = tracked(ad.Float(0, 0)), tracked(ad.Float(1)), ad.Float(5, 6)
    y = sine(x, shift)
    dr.set_grad(y, seed)
    dr.backward_to(x, shift)
    assert [list(v) for v in (dr.grad(x), dr.grad(shift), seed)] == [[5, 6], [0], [5, 6]]


def test_with_backward_of_several_outputs(ad):
    def backward(inputs, outputs, gradients):
        return (gradients[0] * outputs[0] + 2 * gradients[2],)

    operation = withBackward(lambda x: (dr.exp(x), ad.TensorXi(x), 2 * x), backward)
    x = ad.TensorXf([[1.5, 0.25]])
    check(lambda x: operation(x)[::2], lambda x: (np.exp(x), 2 * x), x, modes=["backward"])


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        (lambda dy: (dy, dy), "2 gradients for 1 inputs"),
        (lambda dy: dr.sum(dy), r"shape \(1,\) for input 0"),
    ],
)
def test_with_backward_checks_what_it_is_given(cpu, gradients, message):
    x = tracked(cpu.Float(1, 2))
    with pytest.raises(GradientError, match=message):
        dr.backward(withBackward(dr.sin, lambda _, __, dy: gradients(dy[0]))(x))


def test_with_backward_has_no_forward_mode(cpu):
    x = tracked(cpu.Float(1))
    y = withBackward(dr.sin, print)(x)
    with pytest.raises(slang2drjit.GradientError, match="no forward-mode"):
        dr.forward(x)
    assert y[0] == pytest.approx(np.sin(1))


@dataclasses.dataclass
class Weights:
    x: object
    y: object


@pytest.mark.parametrize(
    ("pack", "gradient", "message"),
    [
        (dict, lambda g: {"y": 3 * g, "x": 2 * g}, None),
        (dict, lambda g: {"y": 3 * g}, "a dict of 'y' for input 0, which is a dict of 'x', 'y'"),
        (dict, lambda g: [2 * g, 3 * g], "a list of 2 for input 0"),
        (lambda x, y: [x, y], lambda g: (2 * g, 3 * g), None),
        (lambda x, y: [x, y], lambda g: [2 * g], "a list of 1 for input 0"),
        (lambda x, y: [x, y], lambda g: [2 * g, dr.sum(g)], r"shape \(1,\) for input 0\[1\]"),
        (Weights, lambda g: Weights(2 * g, 3 * g), None),
        (Weights, lambda g: Weights(2 * g, 3.0), r"for input 0\.y"),
        (Weights, lambda g: (2 * g, 3 * g), "a tuple of 2 for input 0"),
    ],
)
def test_the_gradient_of_a_pytree_must_have_its_form(cpu, pack, gradient, message):
    def forward(tree):
        x, y = tree if isinstance(tree, list) else getattr(tree, "__dict__", tree).values()
        return 2 * x + 3 * y

    x, y = tracked(cpu.Float(1, 1)), tracked(cpu.Float(1, 1))
    result = slang2drjit.withBackward(forward, lambda _, __, g: (gradient(g[0]),))(pack(x=x, y=y))
    if message:
        with pytest.raises(slang2drjit.GradientError, match=message):
            dr.backward(result)
    else:
        dr.backward(result)
        assert (list(dr.grad(x)), list(dr.grad(y))) == ([2, 2], [3, 3])


def test_an_atomic_add_through_primal_has_a_gradient(cpu):
    source = """[CUDAKernel] [Differentiable] void splat(DiffTensorView x, DiffTensorView y)
        { float old; y.primal.InterlockedAdd(0, x[0], old); }"""
    x = tracked(cpu.Float(2))
    dr.backward(3 * slang2drjit.loadSource(source).splat(x=x, y=cpu.Float(1)).autoLaunch())
    assert dr.grad(x)[0] == 3
