"""Where a derivative cannot be followed, the answer is an error at the user's line, never a zero."""

import re

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import jacobian, refusal
from support import ONE_THREAD, load

pytestmark = pytest.mark.parity
both_modes = pytest.mark.parametrize("mode", ["forward", "backward"])

# Each input takes one route. A comment names the line at which that route is to be refused.
SOURCE = """
float tripled(float v)
{
    __requirePrelude("__device__ float thrice(float v) { return 3 * v; }");
    __target_switch { case cuda: __intrinsic_asm "thrice($0)"; }
}
float negated(float v)
{
    return asfloat(asuint(v) ^ 0x80000000u); // bits
}
[CUDAKernel]
void k(DiffTensorView inlined, DiffTensorView bits, DiffTensorView viewed, DiffTensorView pointed,
    DiffTensorView unused, DiffTensorView fine,
    TensorView<float> scratch, TensorView<float> memory, TensorView<float> log, DiffTensorView y)
{
    float total = 0;
    total += tripled(STOP(inlined[0])); // inlined
    total += negated(STOP(bits[0]));
    scratch[0] = STOP(viewed[0]);
    total += scratch[0]; // viewed
    float *p = memory.data_ptr();
    p[1] = STOP(pointed[0]);
    total += p[memory.size(0) - 1]; // pointed
    log[0] = tripled(unused[0]) + negated(unused[0]);
    if (tripled(unused[0]) > negated(unused[0])) total += unused[0];
    y[0] = total * fine[0];
}"""
ROUTES = {
    "inlined": "cannot be differentiated.*ForwardDerivative",
    "bits": "bits of a float",
    "viewed": "stored to a plain view",
    "pointed": "stored to a plain view, buffer or pointer",
}
INPUTS = [*ROUTES, "unused", "fine"]
TOTAL = 3 * 2 - 2 + 2 + 2 + 2  # with 2 for every input


def function_of(ad, name, stop=""):
    module = load(SOURCE.replace("STOP", stop))

    def launch(x):
        inputs = {other: ad.Float(2) for other in INPUTS} | {name: x}
        plain = {other: dr.zeros(ad.Float, 2) for other in ("scratch", "memory", "log")}
        return module.k(**inputs, **plain).launchRaw(**ONE_THREAD)

    return launch


@both_modes
@pytest.mark.parametrize("name", ROUTES)
def test_the_error_has_the_users_line_and_says_what_to_write(ad, name, mode):
    message = refusal(jacobian, function_of(ad, name), ad.Float(2), mode)
    line = SOURCE[: SOURCE.index(f"// {name}")].count("\n") + 1
    assert re.findall(r"([\w.]+):(\d+)", message) == [("source.slang", str(line))]
    assert re.search(ROUTES[name], message) and "detach" in message
    assert not re.search(r"s2d|_S\d|\w_\d+\b|Slang_|@\d", message)


@both_modes
@pytest.mark.parametrize("name", ROUTES)
def test_detach_says_that_it_is_meant(ad, name, mode):
    assert jacobian(function_of(ad, name, "detach"), ad.Float(2), mode) == [[0]]


@both_modes
@pytest.mark.parametrize("stop", ["", "detach"])
def test_an_input_that_takes_no_such_route_is_not_refused(ad, stop, mode):
    assert jacobian(function_of(ad, "fine", stop), ad.Float(2), mode) == [[TOTAL]]


@both_modes
def test_a_route_that_ends_in_a_condition_or_a_plain_view_is_not_refused(ad, mode):
    assert jacobian(function_of(ad, "unused"), ad.Float(2), mode) == [[2]]


def test_nothing_is_refused_when_nothing_is_tracked(ad):
    y = function_of(ad, "inlined")(ad.Float(2))
    assert not dr.grad_enabled(y)
    np.testing.assert_array_equal(y, [2 * TOTAL])


# A rule has Slang's signature, in which a struct that is not IDifferentiable has no derivative.
RULED = """
struct Lens { float gain; float spare; float limit; no_diff float bias; };
struct Hit { float t; };
[ForwardDerivative(forward)] [BackwardDerivative(backward)]
float shade(Lens lens, float x, out Hit hit)
{
    hit.t = 2 * x;
    return x < lens.limit ? lens.gain * x + lens.bias : 0;
}
DifferentialPair<float> forward(Lens lens, DifferentialPair<float> x, out Hit hit)
{
    return diffPair(shade(lens, x.p, hit), 7 * x.d);
}
void backward(Lens lens, inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 7 * d); }
float passed(float x) { Hit hit; return shade(Lens(x, 1, 9, 1), 2, hit); }
float returned(float x) { Hit hit; shade(Lens(1, 1, 9, 1), x, hit); return hit.t; }
float harmless(float x) { Hit hit; return shade(Lens(detach(x), x, 9 * x, x), x, hit); }
"""


@both_modes
@pytest.mark.parametrize(("name", "line"), [("passed", 15), ("returned", 16)])
def test_a_rule_does_not_drop_the_derivative_of_a_plain_struct(ad, name, line, mode):
    message = refusal(jacobian, getattr(load(RULED), name), ad.Float(2), mode)
    assert re.search(f"source.slang:{line}: 'shade'.*IDifferentiable.*detach", message)


@both_modes
def test_only_the_fields_that_such_a_function_depends_on_count(ad, mode):
    module = load(RULED)
    assert jacobian(module.harmless, ad.Float(2), mode) == [[7]]
    refusal(jacobian, lambda x: module.shade(module.Lens(x, 1, 9, 1), 2)[0], ad.Float(2), mode)
