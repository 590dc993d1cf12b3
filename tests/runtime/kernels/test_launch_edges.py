"""Launches whose arguments change late, share storage, or nearly fit."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, load, tracked

from slang2drjit import ArgumentError, BoundsError, GradientWarning, loadSource, withBackward
from slang2drjit.runtime.devices import core

SOURCE = f"""
[CUDAKernel] void scale(TensorView<float> x, float a, TensorView<float> y) {{ {THREAD} y[i] = a * x[i]; }}
[CUDAKernel] [Differentiable] void doubleFirst(DiffTensorView x) {{ {THREAD} x[i, 0] = x[i, 0] * 2; }}
void put(TensorView<float> v, uint i, float x)
{{
    __target_switch {{ case cuda: __intrinsic_asm "($0).data_ptr<float>()[$1] = $2"; }}
}}
[CUDAKernel] void byAddress(TensorView<float> a, TensorView<float> b, uint which)
{{
    if ((which & 1) != 0) put(a, 0, 1);
    if ((which & 2) != 0) put(b, 1, 2);
}}
[CUDAKernel] void both(TensorView<float> a, TensorView<float> b) {{ a[0] = 1; b[1] = 2; }}
struct In {{ DiffTensorView v; float s; }}
[CUDAKernel] [Differentiable]
void weigh(In p, float3 w, DiffTensorView y) {{ {THREAD} y[i] = p.v[i] * p.s * w.y; }}
[DrJitEntryPoint] DiffTensorView weighed(In p, float3 w, uint n)
{{
    var y = DrJitTensor<float>.zeros(n + 4);
    __dispatch_kernel(weigh)(p, w, y);
    return y;
}}
[CUDAKernel] void bump(TensorView<float> x) {{ {THREAD} if (i < x.size(0)) x[i] += 1; }}
[CUDAKernel] void wait(TensorView<float> x) {{ GroupMemoryBarrierWithGroupSync(); x[4] = 1; }}
[DrJitEntryPoint] TensorView<float> bumpThenWait(TensorView<float> x)
{{
    __dispatch_kernel(bump)(x);
    __dispatch_kernel(wait)(x);
    return x;
}}
[CUDAKernel] void pick(float s, TensorView<float> y) {{ y[0] = 1; }}
[CUDAKernel] void pick(TensorView<float> s, TensorView<float> y) {{ y[0] = 2; }}
[CUDAKernel] void pick(float s, TensorView<float> y, TensorView<float> z) {{ y[0] = 3; z[0] = 3; }}
[DrJitEntryPoint] TensorView<float> padded(TensorView<float> x, uint n, float unused)
{{
    var y = DrJitTensor<float>.zeros(n + 4);
    __dispatch_kernel(bump)(y);
    return y;
}}
[CUDAKernel] void poke(uint64_t address, TensorView<float> unused) {{ *(float*)address = 100; }}
"""
FOUR = {"blockSize": (4, 1, 1), "gridSize": (1, 1, 1)}


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_a_numpy_scalar_is_read_at_each_launch(module, ad):
    a, x = np.array(1, np.float32), ad.Float(1, 2, 3, 4)
    call = module.scale(x=x, a=a, y=dr.zeros(ad.Float, 4))
    for value in (2, 3, 4):
        a[...] = value
        assert call.launchRaw(**FOUR)[0] == value


def test_writing_to_a_nested_leaf_warns(module, ad):
    x = ad.Array3f(1, 2, 3)
    dr.enable_grad(x.y)
    y = module.doubleFirst(x=x * 1).launchRaw(**ONE_THREAD)
    assert y.numpy().ravel().tolist() == [2, 2, 3]
    with pytest.warns(GradientWarning, match="'x'.* stops being a leaf"):
        module.doubleFirst(x=x).launchRaw(**ONE_THREAD)


def test_an_array_shows_the_writes_of_one_view_only(module, ad):
    tensor, vector, x = dr.zeros(ad.TensorXf, 2), dr.zeros(ad.Array3f, 2), ad.Float(5, 6, dr.nan)
    for call in (
        module.both(a=tensor, b=tensor.array),
        module.both(a=vector, b=vector.y),
        module.byAddress(a=x, b=x, which=3),
    ):
        with pytest.raises(ArgumentError, match="'a' and 'b' are the same array"):
            call.launchRaw(**ONE_THREAD)
    for which, expected in enumerate(([5, 6], [1, 6], [1, 2])):
        module.byAddress(a=x, b=x, which=which).launchRaw(**ONE_THREAD)
        assert list(x)[:2] == expected


def test_with_backward_takes_none_and_tracks_a_plain_result(ad):
    plain = dr.detached_t(ad.Float)
    twice = withBackward(lambda x, _: plain(x) * 2, lambda _, __, dy: (dy[0] * 7, None))
    x = tracked(ad.Float(1, 2))
    dr.backward(twice(x, None))
    assert list(dr.grad(x)) == [7, 7]


def test_with_backward_leaves_its_inputs_alone(ad):
    def forward(x, out):
        dr.scatter(out, x, ad.UInt(0))
        return out

    for x in (ad.Float(3), tracked(ad.Float(3))):
        out = ad.Float(0, 1)
        assert (list(withBackward(forward, print)(x, out)), list(out)) == ([3, 1], [0, 1])


def test_with_backward_warns_of_a_captured_array(ad):
    x, weight = tracked(ad.Float(1, 2)), tracked(ad.Float(3))
    with pytest.warns(GradientWarning, match="not among its inputs"):
        y = withBackward(lambda x: x * weight, lambda _, __, dy: dy[0] * weight)(x)
    dr.backward(y)
    assert list(dr.grad(x)) == [3, 3]


def test_an_entry_point_finds_arrays_in_structs_and_lists(module, ad):
    v, w = dr.detached_t(ad.Float)(1, 2, 3, 4), tracked(ad.Float(5))
    y = module.weighed(p={"v": v, "s": 2}, w=[1, w, 1], n=0).launchRaw(**FOUR)
    dr.backward(y)
    assert (list(y), list(dr.grad(w))) == ([10, 20, 30, 40], [20])


def test_a_failed_entry_point_changes_nothing(module, ad):
    x = ad.Float(1, 2, 3, 4)
    with pytest.raises(ArgumentError, match="wait"):
        module.bumpThenWait(x=x).autoLaunch()
    with pytest.raises(BoundsError):
        load(SOURCE, boundsCheck="raise").bumpThenWait(x=x).launchRaw(**FOUR)
    assert list(x) == [1, 2, 3, 4]


def test_overloads_that_nearly_fit_are_passed_over(module, ad):
    for s, expected in ((0.5, 1), (ad.Float(1, 2), 2), (np.ones(2, np.float32), 2)):
        assert module.pick(s=s, y=ad.Float(0)).launchRaw(**ONE_THREAD)[0] == expected


def test_a_pair_needs_a_value(module, cpu):
    with pytest.raises(ArgumentError, match=r"'y' .* pair is None"):
        module.weigh(p={"v": cpu.Float(1), "s": 1}, w=[1, 1, 1], y=(None, cpu.Float(1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputArgs": {"weighed": 3}}, "must list views"),
        ({"hostAlloc": {"scale": {"y": int}}}, "must name the inputs"),
    ],
)
def test_bad_output_options(options, message):
    with pytest.raises(ArgumentError, match=message):
        loadSource(SOURCE, **options)


def test_an_entry_point_checks_its_scalars(module, cpu):
    with pytest.raises(ArgumentError, match="'n' is uint, which cannot hold -1"):
        module.padded(x=cpu.Float(1), n=-1, unused=0)
    with pytest.raises(ArgumentError, match="'unused' is float, but got str"):
        module.padded(x=cpu.Float(1), n=1, unused="a")


def test_an_array_for_a_vector_is_read_at_launch(module, ad):
    for w in (ad.Float(1, 2, 3), ad.Array3f(1, 2, 3), np.array([1, 2, 3], np.float32)):
        call = module.weigh(p={"v": ad.Float(1, 2, 3, 4), "s": 1}, w=w)
        w[1] = 10
        assert list(call.launchRaw(**FOUR)) == [10, 20, 30, 40]


def test_a_dlpack_array_is_saved_as_it_was_at_launch(module, ad):
    class Foreign:
        def __dlpack__(self, **_):
            return memory.__dlpack__()

        def __dlpack_device__(self):
            return memory.__dlpack_device__()

    memory, w = dr.detached_t(ad.Float)(1, 2, 3, 4), tracked(ad.Float(5))
    y = module.weigh(p={"v": Foreign(), "s": 1}, w=[1, w, 1]).launchRaw(**FOUR)
    module.poke(address=core.address(memory), unused=ad.Float(0)).launchRaw(**ONE_THREAD)
    dr.backward(y)
    assert (memory[0], list(dr.grad(w))) == (100, [10])


@pytest.mark.parametrize(
    ("reads", "writes", "statement"),
    [
        ("TensorView<float4>", "TensorView<float4>", "y[i] = x[3 - i]"),
        ("float4*", "RWStructuredBuffer<float4>", "y[i] = x[3 - i]"),
        ("StructuredBuffer<float4>", "float4*", "y[i] = x[3 - i]"),
        (
            "TensorView<float>",
            "TensorView<float>",
            "((float4*)y.data_ptr())[i] = ((float4*)x.data_ptr())[3 - i]",
        ),
    ],
)
def test_vectors_in_a_slice_of_numpy_memory(cpu, reads, writes, statement):
    copy = load(f"[CUDAKernel] void copy({reads} x, {writes} y) {{ {THREAD} {statement}; }}").copy
    for start in range(4):
        rows, room = (np.arange(20, dtype=np.float32)[start:][:16] for _ in range(2))
        x, y = cpu.Float(rows), cpu.Float(room)
        assert core.address(x) == rows.ctypes.data
        if reads == "TensorView<float4>":
            x, y = cpu.TensorXf(x, (4, 4)), cpu.TensorXf(y, (4, 4))
        copy(x=x, y=y).launchRaw(**FOUR)
        np.testing.assert_array_equal(y.numpy().reshape(4, 4), rows.reshape(4, 4)[::-1])
