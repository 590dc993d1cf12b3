"""`nanCheck=True` names the line, pass and thread of the first NaN or infinity that reaches a result."""

import drjit as dr
import pytest
from support import THREAD, load, tracked

import slang2drjit
from slang2drjit import NaNError

pytestmark = pytest.mark.parity

SOURCE = f"""float root(float x)
{{
    return sqrt(x);
}}
float f(int which, float x, float w)
{{
    float unused = log(x - 9), kept[3] = {{ 1, 2, 3 }}, total = 0;
    if (which == 0) return x > 9 ? unused : 1 / (1 + exp(-1000 * w * x));
    if (which == 1) kept[int(w)] = root(x);
    if (which == 2) total = exp(100 * x);
    if (which == 3) total = acos(x);
    if (which == 4) total = x * sqrt(max(x, 0.0)) + acos(w);
    for (int k = 0; k < 2 + int(w); k++)
        total = total * 0.5 + kept[k % 3];
    return which == 2 ? sin(total) : total;
}}
[CUDAKernel] void k(int which, DiffTensorView x, DiffTensorView w, DiffTensorView y)
{{
    {THREAD} if (i < y.size(0)) y[i] = f(which, x[i], w[i]);
}}"""
both_ways = pytest.mark.parametrize("way", ["kernel", "function"])


def run(ad, way, which, x, mode="primal", source=SOURCE, **options):
    module, x, w = load(source, nanCheck=True, **options), ad.Float(x), dr.ones(ad.Float, len(x))
    x = x if mode == "primal" else tracked(x)
    y = module.f(which, x, w) if way == "function" else module.k(which=which, x=x, w=w).autoLaunch()
    slang2drjit.synchronize()
    if mode != "primal":
        dr.forward(x) if mode == "forward" else dr.backward(y)
        slang2drjit.synchronize()
    return y


def failure(*arguments, **options):
    with pytest.raises(NaNError) as caught:
        run(*arguments, **options)
    return str(caught.value)


@both_ways
@pytest.mark.parametrize(
    ("which", "x", "mode", "line"),
    [
        (1, [4, 1, -1, 0], "primal", 3),
        (2, [0, 0, 1, 0], "primal", 10),
        (3, [0, 0.5, 1, 0], "forward", 11),
        (3, [0, 0.5, 1, 0], "backward", 11),
    ],
)
def test_the_first_operation_is_named(ad, way, which, x, mode, line):
    message = failure(ad, way, which, x, mode)
    assert f"source.slang:{line}: this line made" in message and f"the {mode} pass" in message
    assert ("lane 2" if way == "function" else "thread (2, 0, 0)") in message


@both_ways
@pytest.mark.parametrize("mode", ["primal", "forward", "backward"])
@pytest.mark.parametrize(
    "which", [0, 4], ids=["not reaching a result", "as advised, and untracked"]
)
def test_what_does_no_harm_is_not_reported(ad, way, which, mode):
    assert dr.all(dr.isfinite(run(ad, way, which, [-1, 0, 1], mode)))


@both_ways
def test_one_that_is_passed_in_is_told_apart(ad, way):
    assert "was given a NaN" in failure(ad, way, 3, [0, float("nan")])


@pytest.mark.parametrize("last", ["kernel", "function"])
def test_a_call_that_only_passes_it_on_is_not_blamed(ad, last):
    module, w = load(SOURCE, nanCheck=True), ad.Float(1, 1)
    module.f(3, ad.Float(0, 0.5), w)  # so that its report is the first in line
    with pytest.raises(NaNError, match=r":3: this line made .* of root\(\)"):
        x = module.root(module.root(ad.Float(4, -1)) - 2)
        module.f(3, x, w) if last == "function" else module.k(which=3, x=x, w=w).autoLaunch()
        slang2drjit.synchronize()
    slang2drjit.synchronize()


def test_a_replay_names_no_lane(ad):
    root = load(SOURCE, nanCheck=True).root
    step = dr.freeze(lambda x: root(x))
    step(ad.Float(1, 4))
    step(ad.Float(1, -4))
    with pytest.raises(NaNError, match=r":3: .* pass, in a frozen function"):
        slang2drjit.synchronize()


def test_it_does_not_depend_on_bounds_checks(ad):
    assert "source.slang:3:" in failure(ad, "function", 1, [-1, 1], boundsCheck="off")


def test_it_is_followed_between_threads(ad):
    source = """groupshared float tile[64];
    static float carried;
    [CUDAKernel] void k(TensorView<float> x, TensorView<float> y)
    {
        uint t = cudaThreadIdx().x;
        tile[t] = log(x[t]);
        GroupMemoryBarrierWithGroupSync();
        carried = WaveActiveSum(tile[63 - t]);
        if (t == 40) y[0] = carried;
    }"""
    kernel, x = load(source, nanCheck=True).k, dr.arange(ad.Float, 64)
    with pytest.raises(NaNError, match=r"source\.slang:6: .*thread \(40, 0, 0\)"):
        kernel(x=x).launchRaw((64, 1, 1), (1, 1, 1))
    assert kernel(x=63 - x).launchRaw((64, 1, 1), (1, 1, 1))[0] > 0


def test_off_it_adds_no_code(cpu):
    store = load(SOURCE).k._declarations[0].store
    (function,) = (f for f in store.signature.functions if f.name == "root")
    assert b"SITES = ()" in store.fetch("function", function, "backward")
    assert not load(SOURCE).k._declarations[0].pass_for("backward").facts.nan_sites
    with pytest.raises(slang2drjit.ArgumentError, match="nanCheck must be"):
        slang2drjit.loadSource(SOURCE, nanCheck=1)
