"""Out-of-range accesses and lost gradients are reported."""

import os
import subprocess
import sys
import warnings
from functools import partial

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, assert_close, load, tracked

import slang2drjit
from slang2drjit import BoundsError, BoundsWarning, GradientWarning, synchronize

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] void reach(int how, int2 at, TensorView<int2> v, TensorView<int> x, TensorView<int> y)
{{
    int old = 77;
    if (how == 0) y[0] = x[at.x, at.y];
    if (how == 1) x[uint2(at)] = 5;
    if (how == 2) {{ x.InterlockedAdd(uint2(at), 5, old); y[0] = old; }}
    if (how == 3) v[at.y].y = 5;
    if (how == 4) y[0] = x[at.x];
    if (how == 5) y[0] = x[at.x, at.y, 1];
}}
struct Row {{ int cells[3]; }}
groupshared int tile[4];
void increase(inout int cell) {{ cell += 100; }}
[CUDAKernel] void locals(int how, int at, TensorView<int> y)
{{
    Row rows[2] = {{ {{ {{ 1, 2, 3 }} }}, {{ {{ 4, 5, 6 }} }} }};
    int3 lanes = int3(7, 8, 9);
    if (how == 0) y[0] = rows[0].cells[at];
    if (how == 1) rows[0].cells[at] = 50;
    if (how == 2) increase(rows[at].cells[0]);
    if (how == 3) {{ tile[at] = 1; y[0] = tile[at + y[0]]; }}
    if (how == 4) y[0] = lanes[at];
    if (how == 5) lanes[at] = 50;
    for (int k = 0; k < 6; k++) y[1] += rows[k / 3].cells[k % 3] + lanes[k / 2];
}}
[CUDAKernel] [Differentiable]
void shifted(DiffTensorView x, DiffTensorView y) {{ {THREAD} y[i] = x[i + 1] * 2; }}
[BackwardDerivative(strayBackward)] float stray(DiffTensorView x) {{ return x[0]; }}
void strayBackward(DiffTensorView x, float d) {{ float old; x.diff.diff.InterlockedAdd(9, d, old); }}
[CUDAKernel] [Differentiable] void strays(DiffTensorView x, DiffTensorView y) {{ y[0] = stray(x); }}
[CUDAKernel] [Differentiable]
void once(uint loads, uint stores, DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    y.storeOnce(i / stores, x.loadOnce(i / loads));
}}
[CUDAKernel] void far(TensorView<double> x, uint at, TensorView<double> y) {{ x[at] = 7; y[0] = x[at] + x[0]; }}
[CUDAKernel] void wild(TensorView<float> y) {{ y.data_ptr()[1ll << 44] = 1; }}

struct Settings {{ float gain; }}
[CUDAKernel] [Differentiable]
void mixed(TensorView<float> plain, no_diff TensorView<float> meant, no_diff float bias,
           Settings settings, DiffTensorView x, DiffTensorView y)
{{
    y[0] = x[0] * settings.gain + plain[0] + meant[0] + bias;
}}
[CUDAKernel] void unmarked(DiffTensorView x, DiffTensorView y) {{ y[0] = x[0]; }}
[CUDAKernel] [Differentiable] void intoPlain(DiffTensorView x, TensorView<float> y) {{ y[0] = detach(x[0]); }}
[CUDAKernel] void classify(TensorView<float> x, TensorView<int> y) {{ y[0] = x[0] > 0; }}
[CUDAKernel] [Differentiable] void inPlace(DiffTensorView x) {{ x[0] *= 2; }}
"""
GRID = [[1, 2, 3], [4, 5, 6]]


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


@pytest.fixture(scope="module")
def strict():
    return load(SOURCE, boundsCheck="raise")


def caught(launch):
    """The result, and the category and text of each warning."""
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        result = launch()
        synchronize()
    assert all(warning.filename == __file__ for warning in found)
    return result, [(warning.category, str(warning.message)) for warning in found]


@pytest.mark.parametrize(
    ("how", "at", "result", "message"),
    [
        (0, (0, 3), 0, "index [0, 3] is out of range for 'x', of shape (2, 3)"),
        (0, (-1, 0), 0, "index [-1, 0] is out of range for 'x'"),
        (1, (0, 3), 9, "index [0, 3] is out of range for 'x'"),
        (2, (2, 0), 0, "index [2, 0] is out of range for 'x'"),
        (3, (0, 1), 9, "index [1] is out of range for 'v', of shape (1,)"),
        (
            4,
            (1, 0),
            4,
            "'x' has shape (2, 3), but is indexed as [1]. That covers only the first column",
        ),
        (5, (0, 0), 0, "index [0, 0, 1] is out of range for 'x', of shape (2, 3)"),
    ],
)
def test_every_way_to_reach_a_view(module, strict, ad, how, at, result, message):
    def arguments():
        return {
            "how": how,
            "at": at,
            "v": ad.TensorXi([[1, 2]]),
            "x": ad.TensorXi(GRID),
            "y": ad.Int(9),
        }

    passed = arguments()
    y, [(category, text)] = caught(lambda: module.reach(**passed).launchRaw(**ONE_THREAD))
    assert (
        category is BoundsWarning
        and text.startswith("reach() (source.slang:2)")
        and message in text
    )
    assert (y[0], passed["x"].numpy().tolist(), passed["v"].numpy().tolist()) == (
        result,
        GRID,
        [[1, 2]],
    )

    passed = arguments()
    with pytest.raises(BoundsError) as raised:
        strict.reach(**passed).launchRaw(**ONE_THREAD)
    assert message in str(raised.value) and passed["y"][0] == 9  # a failed call changes nothing
    assert strict.reach(**{**passed, "how": 0, "at": (1, 2)}).launchRaw(**ONE_THREAD)[0] == 6


@pytest.mark.parametrize(
    ("how", "at", "length", "line"),
    [(0, 3, 3, 19), (1, 3, 3, 20), (2, 2, 2, 21), (3, -1, 4, 22), (4, 3, 3, 23), (5, 100, 3, 24)],
)
def test_local_arrays(module, ad, how, at, length, line):
    def launch(index):
        return caught(
            lambda: module.locals(how=how, at=index, y=ad.Int(0, 0)).launchRaw(**ONE_THREAD)
        )

    y, [(category, text)] = launch(at)
    assert list(y) == [0, 69] and category is BoundsWarning
    assert f"index {at} is out of range for an array of {length}" in text and text.endswith(
        f"source.slang:{line}."
    )
    y, nothing = launch(1)
    assert list(y) != [0, 69] and nothing == []


ROWS = """void bump(inout float3 row) { row += 5; }
[CUDAKernel] void k(int how, int i, TensorView<float> y)
{
    float3x3 m = 0, many[2] = { m, m };
    int j = y.size(0);
    if (how == 0) m[i][j] = 5;
    if (how == 1) m[i] = float3(5);
    if (how == 2) m[i].y = 5;
    if (how == 3) bump(m[i]);
    if (how == 4) many[j][i][j] = 5;
    if (how == 5) many[i][1][1] += 5;
    y[0] = m[j][j] + many[j][j][j];
}"""


@pytest.mark.parametrize("how", range(6))
def test_the_rows_of_a_matrix(ad, how):
    def launch(row):
        return caught(lambda: load(ROWS).k(how=how, i=row, y=ad.Float(0)).launchRaw(**ONE_THREAD))

    y, [(category, text)] = launch(3)
    assert y[0] == 0 and category is BoundsWarning and "index 3 is out of range" in text
    y, nothing = launch(1)
    assert y[0] == 5 and nothing == []


@pytest.mark.parametrize("way", ["kernel", "function"])
def test_a_wide_index_does_not_wrap_round(ad, way):
    module = load("""float pick(int64_t i, int64_t j)
    { float a[2] = { 1, 2 }; float2 v = { 10, 20 }; return a[i] + v[j]; }
    [CUDAKernel] void k(int64_t i, int64_t j, TensorView<float> y) { y[0] = pick(i, j); }""")

    def pick(i, j):
        if way == "function":
            return module.pick(ad.Int64(i, i), ad.Int64(j, j))
        return module.k(i=i, j=j, y=ad.Float(0)).launchRaw(**ONE_THREAD)

    for i, j, expected in [(1, 1, 22), (2**32 + 1, 1, 20), (1, 1 - 2**32, 2)]:
        value, reports = caught(lambda i=i, j=j: pick(i, j)[0])
        assert value == expected
        assert [category for category, _ in reports] == [BoundsWarning] * (expected != 22)


def test_derivative_passes_are_checked_too(module, ad):
    x = tracked(ad.Float(1, 2))
    y, found = caught(lambda: module.shifted(x=x).launchRaw((2, 1, 1), (1, 1, 1)))
    assert list(y) == [4, 0] and len(found) == 1
    _, [(_, text)] = caught(lambda: dr.backward(y))
    assert "in its backward pass" in text and list(dr.grad(x)) == [0, 2]

    y, found = caught(lambda: module.strays(x=x).launchRaw(**ONE_THREAD))
    assert found == []
    _, [(_, text)] = caught(lambda: dr.backward(y))
    assert "index [9] is out of range for 'x'" in text


GUARDED = f"""
[CUDAKernel] [Differentiable] void guarded(DiffTensorView x, DiffTensorView y)
{{
    {THREAD}
    if (id.y >= y.size(0) || i >= y.size(1)) return;
    y[id.y, i] = x[id.y, i] * (10 * x.size(0) + x.size(1));
}}
"""


@pytest.mark.parametrize("shape", [(2, 3), (1, 3), (2, 2), (3, 2), (4, 5)])
def test_a_guard_on_one_view_covers_only_views_of_its_size(ad, shape):
    def launch(x):
        call = load(GUARDED).guarded(x=x, y=dr.zeros(ad.TensorXf, (2, 3)))
        return call.launchRaw((8, 8, 1), (1, 1, 1))

    def cropped(values, to):
        return np.pad(values, (0, 5))[: to[0], : to[1]]

    launch(dr.ones(ad.TensorXf, (2, 3)))  # code that was built for equal sizes must not be reused
    values = np.arange(1.0, 1 + shape[0] * shape[1]).reshape(shape)
    gain, reports = 10 * shape[0] + shape[1], int(shape[0] < 2 or shape[1] < 3)
    for mode in ("forward", "backward"):
        x = tracked(ad.TensorXf(values))
        y, found = caught(partial(launch, x))
        assert len(found) == reports
        assert_close(y, gain * cropped(values, (2, 3)))
        start, end = (x, y) if mode == "forward" else (y, x)
        _, found = caught(partial(getattr(dr, mode), start))
        assert len(found) == reports and all(f"its {mode} pass" in text for _, text in found)
        assert_close(dr.grad(end), gain * cropped(np.ones(start.shape), end.shape))


def test_many_faulty_threads_give_one_warning_a_launch(module, ad):
    def launch(size):
        return caught(lambda: module.shifted(x=dr.ones(ad.Float, size)).autoLaunch(100_000))

    for size in (5, 6):
        _, [(_, text)] = launch(size)
        assert f"of shape ({size},)" in text


def test_a_column_needs_only_one_index(module, ad):
    call = module.reach(
        how=4, at=(1, 0), v=ad.TensorXi([[0, 0]]), x=ad.TensorXi([[1], [2]]), y=ad.Int(0)
    )
    y, found = caught(lambda: call.launchRaw(**ONE_THREAD))
    assert (y[0], found) == (2, [])


def test_off_checks_nothing(ad):
    module = load(SOURCE, boundsCheck="off")
    call = module.reach(how=0, at=(0, 3), v=ad.TensorXi([[0, 0]]), x=ad.TensorXi(GRID), y=ad.Int(0))
    y, found = caught(lambda: call.launchRaw(**ONE_THREAD))
    assert (y[0], found) == (4, [])  # the next row, which is still this tensor's memory


@pytest.mark.parametrize(("loads", "stores", "culprit"), [(2, 1, "x"), (1, 2, "y")])
def test_a_repeated_once_is_reported(strict, ad, loads, stores, culprit):
    x = dr.arange(ad.Float, 64)
    assert dr.all(strict.once(loads=1, stores=1, x=x).autoLaunch() == x)
    with pytest.raises(BoundsError, match=f"repeated on '{culprit}'"):
        strict.once(loads=loads, stores=stores, x=x).autoLaunch()


def test_a_view_past_four_gigabytes(module, ad):
    x = dr.empty(ad.Float64, 2**29 + 1)  # never filled, so the CPU touches only two pages
    module.far(x=x, at=0, y=ad.Float64(0)).launchRaw(**ONE_THREAD)
    dr.scatter(x, 1, ad.UInt(0))
    assert module.far(x=x, at=2**29, y=ad.Float64(0)).launchRaw(**ONE_THREAD)[0] == 8
    assert (x[0], x[2**29]) == (1, 7)
    del x
    dr.flush_malloc_cache()


def test_lack_of_memory_names_the_kernel(ad):
    wide = "[CUDAKernel] void wide(TensorView<double> x, {}) {{}}"
    names = [f"y{k}" for k in range(32)]  # a terabyte in all
    module = slang2drjit.loadSource(
        wide.format(", ".join(f"TensorView<double> {name}" for name in names)),
        outputArgs={"wide": names},
        outputShapes={"wide": dict.fromkeys(names, 2**32 - 1)},
    )
    with pytest.raises(slang2drjit.LaunchError, match=r"wide\(\) is out of memory"):
        module.wide(x=ad.Float64(1)).launchRaw(**ONE_THREAD)
    assert list(load(SOURCE).unmarked(x=ad.Float(3)).launchRaw(**ONE_THREAD)) == [3]


@pytest.mark.faults_on_purpose
def test_a_memory_fault_names_the_kernel(backend):
    program = f"""
import os, sys, slang2drjit
from drjit.{backend} import Float
try:
    slang2drjit.loadSource(sys.argv[1]).wild(y=Float(0)).launchRaw((1, 1, 1), (1, 1, 1))
    slang2drjit.synchronize()
except slang2drjit.LaunchError as error:
    print(error, flush=True)
os._exit(0)
"""
    run = subprocess.run(
        [sys.executable, "-c", program, SOURCE], capture_output=True, text=True, env=os.environ
    )
    assert "wild()" in run.stdout, run.stderr


def mixed(module, types, **changes):
    one = types.Float(1)
    arguments = {
        "plain": one,
        "meant": one,
        "bias": 0,
        "settings": {"gain": 1},
        "x": one,
        **changes,
    }
    return module.mixed(**arguments).launchRaw(**ONE_THREAD)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda m, t, x: mixed(m, t, plain=x), "'plain' is TensorView<float>"),
        (lambda m, t, x: mixed(m, t, plain=x, x=x), "only a DiffTensorView, a texture"),
        (lambda m, t, x: m.intoPlain(x=x).launchRaw(**ONE_THREAD), "stores to no DiffTensorView"),
        (lambda m, t, x: mixed(m, t, x=x, y=dr.detached_t(t.Float)(0)), "cannot carry"),
        (lambda m, t, x: m.inPlace(x=x).launchRaw(**ONE_THREAD), "stops being a leaf"),
    ],
)
def test_a_lost_gradient_gives_one_warning(module, ad, launch, message):
    _, [(category, text)] = caught(lambda: launch(module, ad, tracked(ad.Float(1))))
    assert category is GradientWarning and message in text
    assert caught(lambda: launch(module, ad, dr.detach(tracked(ad.Float(1)))))[1] == []
    x = tracked(ad.Float(1))
    with dr.suspend_grad():
        assert caught(lambda: launch(module, ad, x))[1] == []


@pytest.mark.parametrize(
    "launch",
    [
        lambda m, t, x: mixed(m, t, settings={"gain": x}),
        lambda m, t, x: m.unmarked(x=x).launchRaw(**ONE_THREAD),
    ],
)
def test_a_gradient_needs_no_attribute_or_interface(module, ad, launch):
    x = tracked(ad.Float(1))
    assert caught(lambda: dr.backward(launch(module, ad, x)))[1] == []
    assert dr.grad(x)[0] == 1


@pytest.mark.parametrize(
    "launch",
    [
        lambda m, t, x: mixed(m, t, meant=x, bias=x),
        lambda m, t, x: m.classify(x=x).launchRaw(**ONE_THREAD),
        lambda m, t, x: m.inPlace(x=x * 2).launchRaw(**ONE_THREAD),
    ],
)
def test_no_warning_where_nothing_is_lost_by_mistake(module, ad, launch):
    assert caught(lambda: launch(module, ad, tracked(ad.Float(1))))[1] == []


def test_a_constant_index_is_checked_against_each_new_size(ad):
    module = load(
        "[CUDAKernel] void third(TensorView<int> x, TensorView<int> y) { y[0] = x[2] + x.size(0); }"
    )
    y, found = caught(lambda: module.third(x=ad.Int(1, 2, 30)).launchRaw(**ONE_THREAD))
    assert (y[0], found) == (33, [])
    y, [(_, text)] = caught(lambda: module.third(x=ad.Int(1, 2)).launchRaw(**ONE_THREAD))
    assert y[0] == 2 and "index [2] is out of range for 'x', of shape (2,)" in text


def test_a_kernel_that_only_streams_is_checked_too(ad):
    """On a GPU its blocks are merged, and its loads come before its own guard."""
    module = load(f"""[CUDAKernel] void add(TensorView<float> a, TensorView<float> b, TensorView<float> y)
    {{ {THREAD} if (i < a.size(0)) y[i] = a[i] + b[i]; }}""")
    a = dr.arange(ad.Float, 100)
    y, found = caught(lambda: module.add(a=a, b=a).launchRaw((8, 1, 1), (7, 1, 1)))
    assert (list(y), found) == ([*range(0, 112, 2), *[0] * 44], [])
    y, [(_, text)] = caught(lambda: module.add(a=a, b=a[:99]).launchRaw((8, 1, 1), (13, 1, 1)))
    assert list(y) == [*range(0, 198, 2), 99] and "index [99] is out of range for 'b'" in text
