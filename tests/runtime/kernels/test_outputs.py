"""Which views come back, what shape they have, and what a write does to other arrays."""

import importlib

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, check, load, tracked

import slang2drjit
from slang2drjit import ArgumentError

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] [Differentiable]
void twice(DiffTensorView y, DiffTensorView x)
{{
    {THREAD}
    if (i < x.size(0)) y[i] = 2 * x[i];
}}
[CUDAKernel] [Differentiable]
void split(DiffTensorView x, DiffTensorView left, TensorView<int> signs, DiffTensorView right)
{{
    {THREAD}
    if (i >= x.size(0)) return;
    left[i] = x[i] * x[i];
    signs[i] = x[i] < 0 ? -1 : 1;
    right[i] = sin(x[i]);
}}
[CUDAKernel] [Differentiable]
void fold(DiffTensorView input, DiffTensorView output)
{{
    {THREAD}
    if (i < input.size(0)) output[i / 3, i % 3] = input[i] + 1;
}}
[CUDAKernel] void bump(TensorView<float> x) {{ {THREAD} if (i < x.size(0)) x[i] += 1; }}
[CUDAKernel] void odd(TensorView<float> x, TensorView<float> y)
{{
    {THREAD}
    if (i < x.size(0) && i % 2 == 1) {{ y[i, 0] = x[i]; y[i, 2] = -x[i]; }}
}}
[CUDAKernel] void byAddress(TensorView<float> hidden, TensorView<float> last) {{ hidden.data_ptr()[1] = 9; }}

struct Holder {{ TensorView<float> views[2]; }}
void put(TensorView<float> view) {{ view[0] = 1; }}
TensorView<float> second(Holder holder) {{ return holder.views[1]; }}
void assign(out TensorView<float> to, TensorView<float> from) {{ to = from; }}
[CUDAKernel] void viaCalls(Holder a, TensorView<float> b) {{ put(second(a)); }}
[CUDAKernel] void viaOut(TensorView<float> a, TensorView<float> b)
{{
    TensorView<float> view;
    assign(view, a);
    view[0] = b[0];
}}
[CUDAKernel] void viaChoice(bool first, TensorView<float> a, TensorView<float> b, TensorView<float> c)
{{
    var view = a;
    if (!first) view = b;
    view[0] = c[0];
}}
[CUDAKernel] void viaAtomic(TensorView<int> a, TensorView<int> b) {{ int old; a.InterlockedAdd(0, b[0], old); }}
[CUDAKernel] void never(TensorView<float> a, TensorView<float> b, TensorView<float> c)
{{
    a[0] = c[0];
    if (a.size(0) > 1 && a.size(0) < 1) b[0] = 1;
}}
"""


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_the_output_is_the_last_view_that_can_be_stored_to(module, ad):
    def zeros(names, type_=ad.Float):
        return {name: type_(0) for name in names}

    holder = {"views": [ad.Float(0), ad.Float(0)]}
    assert module.viaCalls(a=holder, b=ad.Float(0)).launchRaw(**ONE_THREAD) is holder["views"][1]
    assert [view[0] for view in holder["views"]] == [0, 1]
    for kernel, arguments, output in (
        (module.twice, zeros("yx"), "y"),
        (module.viaOut, zeros("ab"), "a"),
        (module.viaChoice, {"first": True, **zeros("abc")}, "b"),
        (module.viaAtomic, zeros("ab", ad.Int), "a"),
        (module.never, zeros("abc"), "b"),
        (module.byAddress, {"hidden": ad.Float(0, 0), "last": ad.Float(0)}, "last"),
    ):
        assert kernel(**arguments).launchRaw(**ONE_THREAD) is arguments[output], kernel


@pytest.mark.parametrize("first", [True, False])
def test_a_view_chosen_as_the_kernel_runs(module, ad, first):
    a, b = ad.Float(0), ad.Float(0)
    module.viaChoice(first=first, a=a, b=b, c=ad.Float(5)).launchRaw(**ONE_THREAD)
    assert (a[0], b[0]) == ((5, 0) if first else (0, 5))


def test_an_output_takes_the_form_of_the_first_view(module, ad):
    assert type(module.twice(x=ad.Float(1, 2)).autoLaunch()) is ad.Float
    column = module.twice(x=ad.TensorXf([[1], [2]])).autoLaunch(2)
    assert type(column) is ad.TensorXf and column.numpy().tolist() == [[2], [4]]
    assert module.twice(x=ad.TensorXf(3.0)).autoLaunch().numpy().tolist() == [6]


def test_other_written_views_must_be_passed(module, cpu):
    with pytest.raises(ArgumentError, match=r"missing the argument 'left'.*outputArgs"):
        module.split(x=cpu.Float(1))


@pytest.mark.parametrize("form", ["Float", "TensorXf"])
def test_several_outputs(ad, form):
    module = slang2drjit.loadSource(SOURCE, outputArgs={"split": ("right", "signs", "left")})
    x = getattr(ad, form)([0.5, -1.5, 2])
    assert type(module.split(x=x).autoLaunch()) is tuple

    def oracle(x):
        return np.sin(x), np.sign(x), x * x

    check(lambda x: module.split(x=x).autoLaunch(), oracle, x)
    check(lambda x: module.split(x=x).autoLaunch()[2], lambda x: x * x, x)  # the others unused


@pytest.mark.parametrize(
    "options",
    [
        {"outputShapes": {"fold": {"output": (2, 3)}}},
        {"hostAlloc": {"fold": {"output": lambda input: (input.shape[0] // 3, 3)}}},
        {
            "outputShapes": {"fold": {"output": 9}},
            "hostAlloc": {"fold": {"output": lambda: (2, 3)}},
        },
    ],
)
def test_shapes_from_options(ad, options):
    module = slang2drjit.loadSource(SOURCE, **options)
    x = dr.arange(ad.Float, 6)
    check(lambda x: module.fold(input=x).autoLaunch(6), lambda x: x.reshape(2, 3) + 1, x)


def test_host_alloc_sees_shapes_as_the_kernel_does(cpu):
    seen = []
    allocate = {"y": lambda x: seen.append(x.shape) or 2}
    module = slang2drjit.loadSource(SOURCE, hostAlloc={"twice": allocate}, boundsCheck="off")
    for x in (cpu.TensorXf(1.0), cpu.Array3f([1, 2], [3, 4], [5, 6])):
        module.twice(x=x).autoLaunch(0)
    assert seen == [(1,), (2, 3)]


@pytest.mark.parametrize("shape", [(4, 3), (4, 5), (9, 3)])
def test_what_is_not_stored_is_zero(ad, shape):
    """Some of these skip the fill, and count on each thread to write its own zeros."""
    module = slang2drjit.loadSource(SOURCE, outputShapes={"odd": {"y": shape}})
    expected = np.zeros(shape)
    expected[1:4:2, 0], expected[1:4:2, 2] = 7, -7
    for _ in range(2):
        dr.eval(dr.opaque(ad.Float, 5, shape[0] * shape[1]))  # dirty memory for the next to reuse
        y = module.odd(x=dr.full(ad.Float, 7, 4)).launchRaw(blockSize=(4, 1, 1), gridSize=(1, 1, 1))
        np.testing.assert_array_equal(y.numpy(), expected)


def test_a_guarded_thread_still_zeroes_its_element(ad):
    module = slang2drjit.loadSource(SOURCE, outputShapes={"twice": {"y": 64}})
    for _ in range(2):
        dr.eval(dr.opaque(ad.Float, 5, 64))
        assert list(module.twice(x=ad.Float(1, 2)).autoLaunch(64)) == [2, 4] + [0] * 62


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputArgs": {"splt": ("left",)}}, "outputArgs names 'splt'.*Did you mean 'split'"),
        ({"outputArgs": {"split": ("lefft",)}}, "no view 'lefft'. Did you mean 'left'"),
        ({"outputArgs": {"split": ("left", "left")}}, "each once"),
        ({"outputShapes": {"fold": {"outptu": 1}}}, "Did you mean 'output'"),
        ({"outputShapes": {"fold": (2, 3)}}, "must be a dict"),
        ({"outputShapes": {"fold": {"output": (2, -3)}}}, r"\['output'\] is \(2, -3\)"),
        ({"outputShapes": {"fold": {"output": (2.5, 3)}}}, "whole numbers"),
        ({"hostAlloc": {"fold": {"output": lambda inptu: 1}}}, "Did you mean 'input'"),
        ({"hostAlloc": {"fold": {"output": (2, 3)}}}, "must be a function"),
    ],
)
def test_bad_options_fail_at_load(options, message):
    with pytest.raises(ArgumentError, match=message):
        slang2drjit.loadSource(SOURCE, **options)


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda input: (input.shape[0] / 3, 3), "shape of 'output' from hostAlloc is .*whole"),
        (lambda input: input.shape[4], "could not be found: IndexError"),
        (lambda: (2**20, 2**20), "fewer than 2"),
    ],
)
def test_bad_shapes_from_host_alloc(cpu, allocate, message):
    module = slang2drjit.loadSource(SOURCE, hostAlloc={"fold": {"output": allocate}})
    with pytest.raises(ArgumentError, match=message):
        module.fold(input=dr.ones(cpu.Float, 6)).autoLaunch(6)


def test_an_output_with_nothing_to_take_its_shape_from(cpu):
    with pytest.raises(ArgumentError, match="outputShapes or hostAlloc"):
        load(SOURCE, backend="llvm").bump()


@pytest.mark.parametrize("form", ["Float", "TensorXf"])
@pytest.mark.parametrize("family", ["", ".ad"])
def test_an_update_changes_that_object_alone(module, backend, form, family):
    x = getattr(importlib.import_module(f"drjit.{backend}{family}"), form)([1, 2])
    twin, lazy = type(x)(x), x * 10
    assert module.bump(x=x).autoLaunch() is x
    assert [v.numpy().tolist() for v in (x, twin, lazy)] == [[2, 3], [1, 2], [10, 20]]


def test_an_array_that_nothing_shares_is_not_copied(module, ad):
    x = dr.opaque(ad.Float, 1, 8)
    before = x.index
    module.bump(x=x).autoLaunch()
    assert x.index == before and list(x) == [2] * 8


@pytest.mark.parametrize("make", [dr.zeros, dr.empty])
def test_equal_new_arrays_do_not_alias(module, ad, make):
    left, right, signs = make(ad.Float, 2), make(ad.Float, 2), make(ad.Int, 2)
    module.split(x=ad.Float(0, -3), left=left, right=right, signs=signs).autoLaunch()
    assert (list(left), right[0], list(signs)) == ([0, 9], 0, [1, -1]) and right[1] < 0


def test_a_passed_output_keeps_the_rest_and_its_gradient(module, ad):
    def overwrite_two(x, y):
        return module.twice(x=x, y=y).autoLaunch(2)

    check(
        overwrite_two,
        lambda x, y: np.concatenate([2 * x, y[2:]]),
        ad.Float(1, 2),
        ad.Float(5, 6, 7),
    )


def test_a_view_that_is_not_returned_carries_its_gradient(module, ad):
    def left_of(x):
        left = dr.zeros(ad.Float, 2)
        module.split(x=x, left=left, signs=dr.zeros(ad.Int, 2)).autoLaunch()
        return left

    check(left_of, np.square, ad.Float(3, -4))


def test_one_array_as_input_and_output(module, ad):
    check(lambda x: module.twice(x=x, y=x).autoLaunch(), lambda x: 2 * x, ad.Float(3, -4))


def test_one_array_for_two_written_views_is_refused(module, ad):
    both = ad.Float(1, 2)
    with pytest.raises(ArgumentError, match="'left' and 'right' are the same array"):
        module.split(x=ad.Float(3, 4), left=both, right=both, signs=ad.Int(0, 0)).autoLaunch()
    assert list(both) == [1, 2]


def test_a_write_by_address_shows_in_that_object_alone(module, ad):
    hidden = ad.Float(1, 2)
    twin = ad.Float(hidden)
    module.byAddress(hidden=hidden, last=ad.Float(0)).launchRaw(**ONE_THREAD)
    assert (list(hidden), list(twin)) == ([1, 9], [1, 2])


def test_suspended_updates_leave_the_graph_as_scatter_does(module, ad):
    x = tracked(ad.Float(1, 2))
    with dr.suspend_grad():
        module.bump(x=x).autoLaunch()
    assert list(x) == [2, 3] and not dr.grad_enabled(x)


def test_a_repeated_launch_still_notices_each_change(module, ad):
    """From its second time on, a launch like this takes a shorter path while it safely can."""
    sizes = {"blockSize": (4, 1, 1), "gridSize": (1, 1, 1)}
    x, y = ad.Float(1, 2, 3), ad.Float(0, 0, 0)

    def twice(x, y):
        for _ in range(2):
            module.twice(x=ad.Float(0, 0, 1), y=ad.Float(1, 1, 0)).launchRaw(**sizes)
        assert module.twice(x=x, y=y).launchRaw(**sizes) is y
        return list(y)

    assert twice(x, y) == [2, 4, 6]
    twin = ad.Float(y)
    assert twice(x + 1, y) == [4, 6, 8] and list(twin) == [2, 4, 6]
    assert twice(y, y) == [8, 12, 16]
    assert twice(ad.Float(5, 6), y) == [10, 12, 16]
    dr.scatter(x, 9, ad.UInt(0))
    assert twice(x, y) == [18, 4, 6]
    twice(tracked(x), y)
    dr.backward(y)
    assert list(dr.grad(x)) == [2, 2, 2]

    frozen = dr.freeze(lambda x, y: module.twice(x=x, y=y).launchRaw(**sizes) + 0)
    for k in range(3):
        assert list(frozen(ad.Float(k, 0, 1), ad.Float(1, 2, 3))) == [2 * k, 0, 2]
