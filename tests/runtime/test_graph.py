"""An operation outlives the outputs that nobody kept, and no longer than those that were."""

import contextlib
import gc
import random
import weakref

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, load, tracked

import slang2drjit
from slang2drjit import loadSource, withBackward

pytestmark = pytest.mark.parity

SOURCE = f"""
float both(float a, float b, out double sum) {{ sum = a + b; return a * b; }}
[CUDAKernel] [Differentiable] void k(DiffTensorView a, DiffTensorView b, DiffTensorView p, DiffTensorView q)
{{ {THREAD} if (i < 2) {{ p[i] = a[i] * b[i]; q[i] = a[i] + b[i]; }} }}"""
KEEP_EDGES = dr.ADFlag.ClearVertices


def kernel(a, b):
    return loadSource(SOURCE, outputArgs={"k": ("p", "q")}).k(a=a, b=b).autoLaunch()


def function(a, b):
    return load(SOURCE).both(a, b)


def gradients(inputs, _, seeds):
    return inputs[1] * seeds[0] + seeds[1], inputs[0] * seeds[0] + seeds[1]


by_hand = withBackward(lambda a, b: (a * b, a + b), gradients)


@pytest.mark.parametrize("operation", [kernel, function])
def test_columns_of_a_jacobian(ad, operation):
    a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
    product = operation(a, b)[0]
    for x, slope in [(a, [3, 4]), (b, [1, 2])] * 2:
        dr.forward_from(x, flags=KEEP_EDGES)
        assert_close(dr.grad(product), slope)
        dr.clear_grad(product)


@pytest.mark.parametrize("operation", [kernel, function, by_hand])
def test_one_gradient_at_a_time(ad, operation):
    a, b = tracked(ad.Float(1, 2)), tracked(ad.Float(3, 4))
    product = operation(a, b)[0]
    for x, slope in [(a, [3, 4]), (b, [1, 2])] * 2:
        dr.clear_grad((a, b))
        dr.set_grad(product, 1)
        assert_close(dr.backward_to(x, flags=KEEP_EDGES), slope)
        assert list(dr.grad(b if x is a else a)) == [0, 0]


def test_the_last_output_takes_the_operation_with_it(ad):
    def backward(*arguments):
        return gradients(*arguments)

    alive, a = weakref.ref(backward), tracked(ad.Float(1, 2))
    product = withBackward(lambda a, b: (a * b, a + b), backward)(a, a)[0]
    del backward
    gc.collect()
    assert alive()
    del product
    gc.collect()
    assert not alive()


PARTS = """
void f(float x, float w, out float a, out float b, out float c) { a = 2 * x; b = 3 * x + w; c = x * w; }
[CUDAKernel] void k(DiffTensorView x, DiffTensorView w, DiffTensorView a, DiffTensorView b, DiffTensorView c)
{ uint i = cudaThreadIdx().x; float p, q, r; f(x[i], w[i], p, q, r); a[i] = p; b[i] = q; c[i] = r; }"""


def by_hand(x, w):
    def backward(_, __, seeds):
        return 2 * seeds[0] + 3 * seeds[1] + w_now * seeds[2], seeds[1] + x_now * seeds[2]

    x_now, w_now = dr.detach(x), dr.detach(w)
    return slang2drjit.withBackward(lambda x, w: (2 * x, 3 * x + w, x * w), backward)(x, w)


def parts(way):
    module = load(PARTS, outputArgs=FrozenDict(k=("a", "b", "c")))
    launch = lambda x, w: module.k(x=x, w=w).launchRaw((2, 1, 1), (1, 1, 1))  # noqa: E731
    return {"function": module.f, "kernel": launch, "by hand": by_hand}[way]


class FrozenDict(dict):
    def __hash__(self):
        return hash(tuple(self.items()))


@pytest.mark.parametrize(
    "flags", [dr.ADFlag.Default, dr.ADFlag.ClearVertices], ids=["clearing", "keeping"]
)
@pytest.mark.parametrize("way", ["function", "kernel", "by hand"])
def test_backward_from_each_output_in_turn(ad, way, flags):
    x, w = tracked(ad.Float(1, 2)), tracked(ad.Float(10, 20))
    totals = ([2, 2], [0, 0]), ([5, 5], [1, 1]), ([15, 25], [2, 3])
    for output, expected in zip(parts(way)(x, w), totals, strict=True):
        dr.backward(output, flags=flags)
        assert (list(dr.grad(x)), list(dr.grad(w))) == expected


@pytest.mark.parametrize(
    "flags", [dr.ADFlag.Default, dr.ADFlag.ClearVertices], ids=["clearing", "keeping"]
)
@pytest.mark.parametrize("way", ["function", "kernel"])
def test_forward_from_each_input_in_turn(ad, way, flags):
    x, w = tracked(ad.Float(1, 2)), tracked(ad.Float(10, 20))
    b, c = parts(way)(x, w)[1:]
    for source, expected in ((x, ([3, 3], [10, 20])), (w, ([4, 4], [11, 22]))):
        dr.forward(source, flags=flags)
        assert (list(dr.grad(b)), list(dr.grad(c))) == expected


def test_a_jacobian_by_rows_and_by_columns(ad):
    f = load("float3 f(float3 p, float k) { return k * p * p.yzx; }").f
    jacobian = [[6, 2, 0, 3], [0, 10, 6, 15], [10, 0, 2, 5]]
    for is_forward in (False, True):
        p, k = tracked(ad.Array3f([1, 1], [3, 3], [5, 5])), tracked(ad.Float(2))
        sources, outputs = [*p, k], list(f(p, k))
        starts, ends = (sources, outputs) if is_forward else (outputs, sources)
        found = []
        for start in starts:
            (dr.forward if is_forward else dr.backward)(start)
            found.append([dr.sum(dr.grad(end))[0] / 2 for end in ends])
            dr.clear_grad(ends)
        assert (np.transpose(found) if is_forward else np.array(found)).tolist() == jacobian


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_what_is_left_of_an_operation_is_freed_with_its_outputs(cpu, mode):
    def step():
        x, w = tracked(cpu.Float(1, 2)), tracked(cpu.Float(10, 20))
        outputs = parts("function")(x, w)
        dr.forward(x) if mode == "forward" else dr.backward(outputs[0])

    gc.collect()
    before = len(dr.whos_ad(as_string=True).splitlines())
    step()
    assert len(dr.whos_ad(as_string=True).splitlines()) == before


STEPS = """
void f(float x, float w, out float a, out float b) { a = 2 * x + w; b = x * w; }
float g(float x, float w) { return x * w + x; }
void h(float x, out float a, out float b, out float c) { a = 2 * x; b = x * x; c = 5 * x; }
[CUDAKernel] void k(DiffTensorView x, DiffTensorView w, DiffTensorView a, DiffTensorView b)
{ uint i = cudaThreadIdx().x; float p, q; f(x[i], w[i], p, q); a[i] = p; b[i] = q; }"""
# The same, with an edge of its own from each input to each output.
OF_DRJIT = {
    "f": lambda x, w: (dr.fma(x, 2, w), x * w),
    "g": lambda x, w: (dr.fma(x, w, x),),
    "h": lambda x, _: (2 * x, x * x, 5 * x),
    "k": lambda x, w: (dr.fma(x, 2, w), x * w),
}


def traverse_at_random(ad, steps, seed):
    """What each traversal of a chain of steps gives. Between them, outputs are dropped."""
    rng, found = random.Random(seed), []
    leaves = [tracked(ad.Float(rng.randint(1, 2), rng.randint(1, 2))) for _ in range(3)]
    values = leaves.copy()
    for _ in range(rng.randint(1, 3)):
        values += steps[rng.choice("fghk")](rng.choice(values), rng.choice(values))
    ends = [3 * y for y in values[3:] if rng.random() < 0.8]
    del values
    while ends and len(found) < 8:
        mode = rng.choice(["backward", "backward_to", "forward", "forward_to"])
        starts, goals = (leaves, ends) if "forward" in mode else (ends, leaves)
        dr.clear_grad([*leaves, *ends])
        dr.set_grad(rng.choice(starts), 1)
        flags = rng.choice([dr.ADFlag.Default, KEEP_EDGES])
        with dr.suspend_grad() if rng.random() < 0.2 else contextlib.nullcontext():
            with dr.resume_grad():
                dr.enqueue(
                    dr.ADMode.Forward if mode in ("forward", "backward_to") else dr.ADMode.Backward,
                    rng.sample(goals if "_to" in mode else starts, 1),
                )
            dr.traverse(dr.ADMode.Forward if starts is leaves else dr.ADMode.Backward, flags)
        found.append([list(dr.grad(x)) for x in goals])
        del starts, goals
        if rng.random() < 0.2:
            ends.pop(rng.randrange(len(ends)))
    return found


def test_any_series_of_traversals_gives_what_drjit_gives(ad):
    module = load(STEPS, outputArgs=FrozenDict(k=("a", "b")))
    ours = {
        "f": module.f,
        "g": lambda x, w: (module.g(x, w),),
        "h": lambda x, _: module.h(x),
        "k": lambda x, w: module.k(x=x, w=w).launchRaw((2, 1, 1), (1, 1, 1)),
    }
    gc.collect()
    before = len(dr.whos_ad(as_string=True).splitlines())
    for seed in (*range(300), 1252, 1728, 3104):
        assert traverse_at_random(ad, ours, seed) == traverse_at_random(ad, OF_DRJIT, seed), seed
    assert len(dr.whos_ad(as_string=True).splitlines()) == before
