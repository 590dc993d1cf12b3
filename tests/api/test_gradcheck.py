"""gradcheck passes right derivatives, and catches and places wrong ones."""

import dataclasses

import drjit as dr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import THREAD, load, tracked

from slang2drjit import ArgumentError, GradientError, gradcheck, withBackward

pytestmark = pytest.mark.parity

PRECISIONS = ["Float16", "Float", "Float64"]


class Square(dr.CustomOp):
    """Its derivative in each mode is the right one times a factor."""

    def eval(self, x, forward, backward):
        self.x, self.factors = x, (forward, backward)
        return x * x

    def forward(self):
        self.set_grad_out(2 * self.x * self.factors[0] * self.grad_in("x"))

    def backward(self):
        self.set_grad_in("x", 2 * self.x * self.factors[1] * self.grad_out())


def square(forward=1, backward=1):
    return lambda x: dr.custom(Square, x, forward, backward)


def test_right_derivatives_give_a_report(ad):
    report = gradcheck(lambda x, y: dr.sin(x) * y, ad.Float(0.5, -2, 0), ad.Float(3))
    assert report.inputs == ("x", "y") and not report.notes
    assert report.backwardError < 1e-3 and report.forwardError < 1e-3
    assert "passed for x, y" in str(report)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_wrong_element_is_named(ad, precision, mode):
    array = getattr(ad, precision)
    x, factor = array(1, 2, 3, 4), array(1, 1, 1.25, 1)
    gradcheck(square(), x)
    with pytest.raises(GradientError, match=rf"In {mode} mode.* in x\[2\] = 3 ") as caught:
        gradcheck(square(factor, 1) if mode == "forward" else square(1, factor), x)
    assert str(caught.value).count(" mode") == 1


def test_the_message_gives_both_slopes(ad):
    with pytest.raises(GradientError, match=r"output\[0\] in x\[0\] = 3 is 12, but .* give 6"):
        gradcheck(square(1, 2), ad.Float(3))


def test_rtol_sets_the_limit(ad):
    x = ad.Float64(1, 2)
    gradcheck(square(1.005, 1.005), x)
    with pytest.raises(GradientError):
        gradcheck(square(1.005, 1.005), x, rtol=1e-3)


@pytest.mark.parametrize(
    "wrong",
    [
        dr.detach,
        lambda x: 1000 + dr.detach(x),
        lambda x: x * dr.detach(x),
        square(1, float("nan")),
        lambda x: dr.replace_grad(x, dr.gather(type(x), x, dr.uint32_array_t(x)(1, 0))),
    ],
)
def test_kinds_of_wrong_gradient(ad, wrong):
    with pytest.raises(GradientError, match="gradcheck"):
        gradcheck(wrong, ad.Float(0.5, 1.5))


@settings(max_examples=12)
@given(st.integers(-7, 7), st.sampled_from([dr.sqrt, dr.log, dr.rcp, lambda x: x * x * x]))
def test_the_step_suits_inputs_of_any_size(ad, exponent, function):
    x = ad.Float(1.3, 4.1) * 10.0**exponent
    assert not gradcheck(function, x).notes
    with pytest.raises(GradientError):
        gradcheck(lambda x: dr.replace_grad(function(x), 1.1 * function(x)), x)


def test_fast_waves_flat_spots_and_kinks_pass(ad):
    gradcheck(lambda x: dr.sin(500 * x), ad.Float(0.1, 0.7))
    gradcheck(lambda x: x * x * x, ad.Float(0))
    gradcheck(lambda x: ad.Float64(dr.exp(ad.Float(x))), ad.Float64(0.3, 2))
    gradcheck(lambda v: dr.norm(dr.normalize(v)), ad.Array3f(1, 2, 3))
    gradcheck(dr.abs, ad.Float(0, 1e-4, -1))
    assert "jump" in str(gradcheck(dr.floor, ad.Float(1, 1.5)))


@dataclasses.dataclass
class Light:
    color: object
    count: object


def test_pytrees_and_other_arguments(ad):
    def shade(light, options, image, matrix, label):
        assert label == "text" and options["gain"][1] == 2.5 and list(light.count) == [2]
        lit = matrix @ light.color * options["gain"][0]
        return {"lit": lit, "count": light.count}, options["f"](image)

    def arguments(f):
        light = Light(ad.Array3f(1, 2, 3), ad.UInt(2))
        image = ad.TensorXf(np.arange(1, 7, dtype=np.float32).reshape(2, 3))
        return light, {"gain": (ad.Float(2), 2.5), "f": f}, image, ad.Matrix3f(2), "text"

    report = gradcheck(shade, *arguments(dr.sqrt))
    assert {"light.color[2]", "options['gain'][0]", "image", "matrix[1][2]"} < set(report.inputs)
    mask = ad.TensorXf([[1, 1, 1], [1, 0, 1]])
    with pytest.raises(GradientError, match=r"output\[1\]\[1, 1\] in image\[1, 1\] = 5 "):
        gradcheck(shade, *arguments(lambda x: dr.replace_grad(x, x * mask)))


def test_nothing_of_the_callers_changes(ad):
    x, index, captured = tracked(ad.Float(1, 2)), ad.UInt(0), tracked(ad.Float(3))
    dr.set_grad(x, 7)

    def in_place(x, index):
        dr.scatter(x, dr.sum(x) * captured, index)
        index += 1
        return x

    gradcheck(in_place, x, index)
    assert (list(x), list(dr.grad(x)), list(index)) == ([1, 2], [7, 7], [0])
    assert list(dr.grad(captured)) == [0]


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_wrong_element_among_many_is_found_in_few_calls(ad, mode):
    size, calls = 30_000, []
    x = ad.Float(np.random.default_rng(0).uniform(1, 2, size))
    factor = dr.select(dr.arange(ad.UInt, size) == 21_234, ad.Float(0), 1)
    function = square(factor, 1) if mode == "forward" else square(1, factor)
    with pytest.raises(GradientError, match=rf"{mode} mode.* x\[21234\]"):
        gradcheck(lambda x: calls.append(1) or function(x), x)
    assert len(calls) < 300


def test_a_large_input_with_kinks_passes(ad):
    x = ad.Float(np.random.default_rng(0).normal(size=5000))
    assert "large" in str(gradcheck(lambda x: (dr.abs(x), dr.sum(x * x)), x))


def test_no_forward_mode_is_reported(ad):
    def cube(factor):
        return withBackward(lambda x: x * x * x, lambda x, _, d: (factor * x[0] * x[0] * d[0],))

    report = gradcheck(cube(3), ad.Float(1, 2))
    assert report.forwardError is None and "no forward mode" in str(report)
    with pytest.raises(GradientError, match="reverse mode"):
        gradcheck(cube(2), ad.Float(1, 2))


def test_a_wrong_custom_derivative_in_slang(ad):
    module = load(f"""
        [BackwardDerivative(cubeBackward)] float cube(float x) {{ return x * x * x; }}
        void cubeBackward(inout DifferentialPair<float> x, float d)
        {{
            x = diffPair(x.p, 3 * x.p * abs(x.p) * d);
        }}
        [CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
        {{
            {THREAD} if (i < x.size(0)) y[i] = cube(x[i]);
        }}""")
    for function in (module.cube, lambda x: module.k(x=x).autoLaunch()):
        assert "'cube' has a custom backward" in str(gradcheck(function, ad.Float(1, 2)))
        with pytest.raises(GradientError, match=r"\[1\] = -2 "):
            gradcheck(function, ad.Float(1, -2))


def test_bad_arguments(ad):
    x = ad.Float(1)
    for arguments, options, message in [
        ((3, x), {}, "callable"),
        ((dr.sin, x), {"rtol": 0}, "rtol"),
        ((dr.sin, 1.0), {}, "no input"),
        ((dr.sin, dr.detach(x, preserve_type=False)), {}, "cannot have a gradient"),
        ((dr.sin, ad.Float(dr.inf)), {}, "infinity"),
        ((lambda x: x > 0, x), {}, "returned no"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            gradcheck(*arguments, **options)
    with pytest.raises(GradientError, match=r"output\[0\] is nan"):
        gradcheck(dr.sqrt, -x)
