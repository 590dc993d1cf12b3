"""Random programs and their derivatives, against a kernel and its float64 finite differences.

For more of them: SLANG2DRJIT_TEST_PROGRAMS=2000 pytest -n auto --dist loadgroup, on this file.
"""

import functools
import os
from pathlib import Path

import drjit as dr
import numpy as np
import pytest
from random_programs import TYPES, generate
from support import THREAD, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

COUNT = int(os.environ.get("SLANG2DRJIT_TEST_PROGRAMS", 0))
QUICK = [9, 11, 13]  # short programs that have loops and helpers
# What is left of programs that went wrong, once the statements that play no part are gone.
FOUND = ["reused_variable.txt", "divisor_from_a_branch.txt", "divisor_from_an_outer_loop.txt"]
PROGRAMS = [*(range(COUNT) or QUICK), *FOUND]
BATCH, LANES = 12, 48
NEAR, FAR = 1e-6, 1e-4  # steps

_rng = np.random.default_rng(0)
# Rows 0 to 2 are x. Row 3 is k, which all lanes share.
INPUTS = np.float64(np.float32([*_rng.uniform(-1, 1, (3, LANES)), np.full(LANES, 0.6180339)]))
INTEGERS = _rng.integers(-20, 21, LANES)
TANGENTS = np.array([*_rng.uniform(-1, 1, (3, LANES)), np.full(LANES, 0.75)])
WEIGHTS = _rng.uniform(-1, 1, (3, LANES))
SECOND = np.array([*_rng.uniform(-1, 1, (3, LANES)), np.zeros(LANES)])  # another direction


def marked(text, program="", helpers=""):
    return TYPES + text.replace("@", program).replace("$", helpers)


def launch(ad, texts, real, points):
    """Every program at `points` of shape (4, ..., LANES). The fourth result is the integer."""
    source = f"typealias real = {real};\n"
    source += "".join(f"namespace p{i} {{ {marked(text)} }}\n" for i, text in enumerate(texts))
    source += f"""[CUDAKernel] void run(TensorView<real> x, TensorView<int> n, TensorView<real> y) {{
        {THREAD} if (i >= x.size(1)) return;
        vector<real, 3> r; int count;"""
    for p in range(len(texts)):
        source += f"""
        r = p{p}::program({{x[0, i], x[1, i], x[2, i]}}, x[3, i], n[i % {LANES}], count);
        y[{p}, 0, i] = r.x; y[{p}, 1, i] = r.y; y[{p}, 2, i] = r.z; y[{p}, 3, i] = count;"""
    tensor, flat = (ad.TensorXf if real == "float" else ad.TensorXf64), points.reshape(4, -1)
    y = dr.zeros(tensor, (len(texts), *flat.shape))
    call = slang2drjit.loadSource(source + "}").run(x=tensor(flat), n=ad.Int(INTEGERS), y=y)
    return to_numpy(call.autoLaunch(totalSize=flat.shape[1])).reshape(len(texts), *points.shape)


def oracles(ad, texts):
    """For each program: its values, its Jacobian by output and input, and the lanes to trust."""
    steps = np.eye(4)[:, :, None, None] * np.array([0, NEAR, -NEAR, FAR, -FAR])[:, None]
    exact = launch(ad, texts, "double", INPUTS[:, None, None] + steps)
    with np.errstate(invalid="ignore", over="ignore"):
        for single, double in zip(launch(ad, texts, "float", INPUTS), exact, strict=True):
            at, ahead, behind, far_ahead, far_behind = np.moveaxis(double, 2, 0)
            jacobian = (ahead - behind) / (2 * NEAR)
            # A lane is left out if it is near a jump or a kink, or rounding decides its result.
            scale = 1 + np.abs(jacobian).max((0, 1))
            bend = np.abs([(far_ahead - at) / FAR - jacobian, (at - far_behind) / FAR - jacobian])
            steady = (bend.max((0, 1, 2)) < 2e-3 * scale) & (scale < 200)
            steady &= np.all(np.abs(single - at[:, 0]) < 1e-5 * scale, axis=0)
            yield single, jacobian[:3], steady & np.all(np.abs(single) < 200, axis=0)


def curvatures(ad, texts):
    """For each program: the second derivative of its weighted sum along SECOND and TANGENTS."""
    directions, sizes = (
        np.stack([SECOND + TANGENTS, SECOND - TANGENTS], 1),
        np.array([FAR, 4 * FAR]),
    )
    steps = directions[:, :, None, None] * (sizes[:, None] * [-1, 0, 1])[..., None]
    with np.errstate(invalid="ignore", over="ignore"):
        for values in launch(ad, texts, "double", INPUTS[:, None, None, None] + steps):
            sums = np.einsum("o...l,ol->...l", values[:3], WEIGHTS)
            plus, minus = np.einsum("dskl,k->dsl", sums, [1, -2, 1]) / sizes[:, None] ** 2
            near, far = (plus - minus) / 4
            scale = 1 + np.abs(plus[0]) + np.abs(minus[0])
            yield near, scale, np.abs(near - far) < 1e-4 * scale


def program(name):
    return (Path(__file__).parent / name).read_text() if name in FOUND else generate(name)


@functools.lru_cache(maxsize=2)
def batch(ad, number):
    return list(oracles(ad, [program(name) for name in PROGRAMS[number * BATCH :][:BATCH]]))


@functools.lru_cache(maxsize=2)
def second_batch(ad, number):
    return list(curvatures(ad, [program(name) for name in PROGRAMS[number * BATCH :][:BATCH]]))


def in_a_switch(function):
    """There, on the CPU, local arrays take another form."""
    return lambda x, k, n: dr.switch(dr.uint32_array_t(n)(n < -99), [function] * 2, x, k, n)


def compare(ad, function, oracle, modes=("value", "forward", "backward")):
    values, jacobian, steady = oracle
    scale = 1 + np.abs(jacobian).max((0, 1))

    def assert_agrees(what, actual, expected, scale, lanes=steady):
        wrong = ~(np.abs(to_numpy(actual) - expected) <= 3e-4 * scale) & lanes
        assert not wrong.any(), f"{what}: {to_numpy(actual)[wrong]}, not {expected[wrong]}"

    def run():
        x, k = tracked(ad.Array3f(INPUTS[:3])), tracked(ad.Float(INPUTS[3, :1]))
        return x, k, *function(x, k, ad.Int(INTEGERS))

    if "value" in modes:
        *_, y, count = run()
        dr.eval(y, count)
        assert_agrees("value", y, values[:3], scale)
        assert_agrees("integer", count, values[3], 0)
    if "forward" in modes:
        x, k, y, _ = run()
        dr.set_grad(x, ad.Array3f(TANGENTS[:3]))
        dr.set_grad(k, TANGENTS[3, 0])
        assert_agrees("tangent", dr.forward_to(y), np.sum(jacobian * TANGENTS, 1), scale)
    if "backward" in modes:
        x, k, y, _ = run()
        dr.set_grad(y, ad.Array3f(WEIGHTS * steady))
        gradients = dr.backward_to(x, k)
        dr.eval(gradients)
        expected = np.where(steady, np.sum(jacobian * WEIGHTS[:, None], 0), 0)
        assert_agrees("gradient", gradients[0], expected[:3], scale)
        if np.isfinite(values).all():  # a lane that overflows spoils the sum
            assert_agrees("shared", gradients[1], expected[3:].sum(1), scale[steady].sum(), True)


def inlined(text, i, mark):
    """Half of the unmarked programs call marked helpers."""
    helpers = "[Differentiable]" if mark or i % 2 else ""
    module = slang2drjit.loadSource("typealias real = float;" + marked(text, mark, helpers))
    return in_a_switch(module.program) if i % 3 == 2 else module.program


def launched(ad, text):
    """The same call, as a kernel with a thread for each lane."""
    mark = "[Differentiable]"
    module = slang2drjit.loadSource(
        f"""typealias real = float; {marked(text, mark, mark)}
        [CUDAKernel] {mark}
        void run(DiffTensorView x, DiffTensorView k, TensorView<int> n, DiffTensorView y) {{
            {THREAD} if (i >= {LANES}) return;
            int count;
            real3 r = program(real3(x[3 * i], x[3 * i + 1], x[3 * i + 2]), k[0], n[i], count);
            y[3 * i] = r.x; y[3 * i + 1] = r.y; y[3 * i + 2] = r.z;
        }}""",
        boundsCheck="raise",
    )

    def call(x, k, n):
        y = module.run(x=dr.ravel(x), k=k, n=n, y=dr.zeros(ad.Float, 3 * LANES))
        return dr.unravel(ad.Array3f, y.autoLaunch(totalSize=LANES)), None

    return call


each_program = pytest.mark.parametrize(
    "i",
    [
        pytest.param(i, id=str(name), marks=pytest.mark.xdist_group(f"batch{i // BATCH}"))
        for i, name in enumerate(PROGRAMS)
    ],
)


@pytest.mark.parametrize("mark", ["[Differentiable]", ""], ids=["marked", "unmarked"])
@each_program
def test_a_random_program(ad, i, mark):
    compare(ad, inlined(program(PROGRAMS[i]), i, mark), batch(ad, i // BATCH)[i % BATCH])
    slang2drjit.synchronize()  # no check may have failed


@each_program
def test_the_second_derivative_of_a_random_program(ad, i):
    mark = "[Differentiable]" * (i % 2)
    module = slang2drjit.loadSource(f"""typealias real = float; {marked(program(PROGRAMS[i]), mark, mark)}
        float sum(float3 x, float k, int n, float3 w) {{ int c; return dot(program(x, k, n, c), w); }}""")
    _, jacobian, steady = batch(ad, i // BATCH)[i % BATCH]
    expected, scale, is_smooth = second_batch(ad, i // BATCH)[i % BATCH]
    x, k = tracked(ad.Array3f(INPUTS[:3])), tracked(ad.Float(INPUTS[3]))
    slope = slang2drjit.grad(module.sum, "x")(x, k, ad.Int(INTEGERS), ad.Array3f(WEIGHTS))
    if i % 4 < 2:
        dr.set_grad((x, k), (ad.Array3f(TANGENTS[:3]), ad.Float(TANGENTS[3])))
        found = np.sum(to_numpy(dr.forward_to(slope)) * SECOND[:3], 0)
    else:
        dr.set_grad(slope, ad.Array3f(SECOND[:3]))
        dr.eval(gradients := dr.backward_to(x, k))
        found = np.sum(np.vstack([*map(to_numpy, gradients)]) * TANGENTS, 0)
    tolerance = 2e-3 * (scale + np.abs(jacobian).max((0, 1)))
    wrong = ~(np.abs(found - expected) <= tolerance) & steady & is_smooth
    assert not wrong.any(), f"{found[wrong]}, not {expected[wrong]}"


@each_program
def test_the_gradient_of_a_random_kernel(ad, i):
    compare(ad, launched(ad, program(PROGRAMS[i])), batch(ad, i // BATCH)[i % BATCH], ["backward"])
    slang2drjit.synchronize()


@pytest.mark.parametrize("seed", [682, 2020], ids=["invalid", "too large"])
def test_a_program_for_whose_derivative_slang_writes_unusable_code(cpu, seed):
    text = generate(seed)
    compare(cpu, inlined(text, 0, "[Differentiable]"), next(oracles(cpu, [text])), ["backward"])


@pytest.mark.cuda_integration
def test_a_derivative_that_runs_out_of_registers_in_a_switch():
    from drjit.cuda import ad

    text = generate(41)
    compare(ad, inlined(text, 41, "[Differentiable]"), next(oracles(ad, [text])), ["backward"])


def test_few_lanes_are_left_out(ad):
    assert np.mean([steady for *_, steady in batch(ad, 0)]) > 0.9
    assert np.mean([is_smooth for *_, is_smooth in second_batch(ad, 0)]) > 0.8
