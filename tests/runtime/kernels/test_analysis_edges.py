"""Kernels whose generated code could mislead the analysis of what they read and write."""

import re

import drjit as dr
import numpy as np
import pytest
from support import THREAD, load, tracked

from slang2drjit.build.kernels import _translation_unit
from slang2drjit.model import abi
from slang2drjit.targets.cuda import values

FOUR = {"blockSize": (4, 1, 1), "gridSize": (1, 1, 1)}
SOURCE = """
struct Pair { uint a[2]; };
[CUDAKernel] void unset(TensorView<float> x, uint n, TensorView<float> y) {
    THREAD
    Pair s; s.a[n] = 3; s.a[1 - n] = 3;
    uint j = i;
    if (i == 0) j = s.a[n];
    if (i != 3) y[j] = 7;
}

void bump(inout float v) { v += 1; }
[CUDAKernel]
void components(TensorView<float3> a, TensorView<float3> b, TensorView<float3> y,
                TensorView<float3> x, uint k) {
    THREAD
    a[i][k] = x[i][1]; bump(b[i][k]); y[i][1] += abs(x[i][k]);
}

uint3 gridSize() { __target_switch { case cuda: __intrinsic_asm "(gridDim)"; } }
[CUDAKernel] void byGrid(TensorView<float> x, TensorView<float> y) {
    THREAD y[i] = x[i] / gridSize().x;
}
[CUDAKernel] void byBlock(TensorView<float> x, TensorView<float> y) {
    THREAD y[i] = x[i] / cudaBlockDim().x;
}

[CUDAKernel] [Differentiable] void oneLine(DiffTensorView x, TensorView<uint> c, DiffTensorView y) {
    THREAD uint slot, ignored;
    c.InterlockedAdd(1, 1, ignored); c.InterlockedAdd(0, 1, slot);
    y[slot] = x[i] * x[i];
}

static const bool DEBUG = false;
[CUDAKernel] void debugged(TensorView<float> x, TensorView<float> y, TensorView<float> log) {
    THREAD y[i] = x[i]; if (DEBUG) log[i] = 1;
}

[noinline] [Differentiable] float get(DiffTensorView p, uint k) { return p[k]; }
[CUDAKernel] [Differentiable] void diverge(DiffTensorView p, DiffTensorView y) {
    THREAD if (i % 2 == 0) y[i] = get(p, 0); else y[i] = 2 * get(p, 1);
}
""".replace("THREAD", THREAD)


def facts(kernel):
    return kernel._declarations[0].pass_for("primal").facts


def test_an_index_from_a_struct_filled_at_run_time_is_not_the_threads_own(ad):
    kernel = load(SOURCE).unset
    assert facts(kernel).uses[2].ownership is None
    assert list(kernel(x=dr.zeros(ad.Float, 4), n=0).launchRaw(**FOUR)) == [0, 7, 7, 7]
    nested = values.replaced({}, ("inner", 0), values.UNUSED)
    for path in (("inner", 0, "a"), ("inner", None, "a")):
        assert values.part(values.replaced(nested, path, {}), ("inner", 0)) == {}


def test_reading_a_component_by_index_is_not_a_store(ad):
    kernel = load(SOURCE).components
    assert [use.does(abi.STORE) for use in facts(kernel).uses[:8:2]] == [True, True, True, False]
    a, b = (dr.zeros(ad.TensorXf, (4, 3)) for _ in range(2))
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    y = kernel(a=a, b=b, x=x, k=2).launchRaw(**FOUR)
    assert a.numpy().tolist() == [[0, 0, row[1]] for row in x]
    assert b.numpy().tolist() == [[0, 0, 1]] * 4
    assert y.numpy().tolist() == [[0, row[2], 0] for row in x]


def test_blocks_are_not_merged_if_the_kernel_reads_the_size_of_the_grid(ad):
    module = load(SOURCE)
    assert facts(module.byBlock).streams and not facts(module.byGrid).streams
    y = module.byGrid(x=dr.ones(ad.Float, 16)).launchRaw((2, 1, 1), (8, 1, 1))
    assert list(y) == [1 / 8] * 16


def test_an_unused_atomic_may_share_a_line_with_a_used_one(ad):
    x = tracked(ad.Float(1, 2, 3, 4))
    y = load(SOURCE).oneLine(x=x, c=dr.zeros(ad.UInt, 2)).launchRaw(**FOUR)
    dr.backward(dr.sum(y))
    assert list(dr.grad(x)) == [2, 4, 6, 8]


def test_a_store_that_is_compiled_out_does_not_make_an_output(cpu):
    y = load(SOURCE).debugged(x=cpu.Float(1, 2, 3, 4), log=dr.zeros(cpu.Float, 4)).launchRaw(**FOUR)
    assert list(y) == [1, 2, 3, 4]


def test_divergent_calls_with_constant_indices_do_not_share_a_sum(ad):
    kernel = load(SOURCE).diverge
    backward = kernel._declarations[0].pass_for("backward")
    assert backward.facts.uses[1].uniform
    text = _translation_unit(backward.store, backward.variant)[0]
    assert sorted(re.findall(r"s2d_accumulate<.*s2d_index\((\d)u\)", text)) == ["0", "1"]
    p = tracked(ad.Float(1, 1))
    dr.backward(dr.sum(kernel(p=p, y=dr.zeros(ad.Float, 64)).launchRaw((64, 1, 1), (1, 1, 1))))
    assert list(dr.grad(p)) == [32, 64]


def test_a_view_keeps_its_gradient_in_an_unmarked_function(cpu):
    module = load("""float rd(DiffTensorView x) { return x[0]; }
        [CUDAKernel] [Differentiable] void one(DiffTensorView x, DiffTensorView y) { y[0] = rd(x); }
        [CUDAKernel] [Differentiable] void two(DiffTensorView x, DiffTensorView y) { y[0] = rd(x); }
    """)
    x = tracked(cpu.Float(2))
    dr.backward(3 * module.two(x=x).autoLaunch())
    assert dr.grad(x)[0] == 3


@pytest.mark.parametrize("flags", [(), ("-g0",), ("-gnone",)])
def test_an_element_is_read_before_its_index_changes(ad, flags):
    source = """
    struct Stack
    {
        int items[4], top;
        [mutating] int pop() { int item = items[top]; top--; return item; }
    };
    void advance(inout int cursor) { cursor = (cursor + 1) % 4; }
    [CUDAKernel] void read(TensorView<int> x, TensorView<int> y)
    {
        Stack stack = { { 10, 11, 12, 13 }, x[0] };
        y[0] = stack.pop();
        int cursor = x[0];
        advance(cursor);
        int item = stack.items[cursor];
        advance(cursor);
        y[1] = item + 100 * cursor;
    }"""
    module = load(source, extraSlangFlags=flags)
    assert list(module.read(x=ad.Int(2, 0)).launchRaw((1, 1, 1), (1, 1, 1))) == [12, 13]


def test_an_element_is_read_before_its_own_statement_changes_the_index(ad):
    reads = ["a[top] + 10 * a[top--]", "a[top] + 10 * (top -= 1)", "v[top] + 10 * --this.top"]
    reads += ["a[top] + 10 * (top >>= 1)", "a[top] + 10 * next()"]
    methods = "".join(f"[mutating] float r{k}() {{ return {x}; }}" for k, x in enumerate(reads))
    calls = "".join(f"s.top = top; r[{k}] = s.r{k}();" for k in range(5))
    module = load(f"""
    struct Stack {{ float a[3]; float3 v; int top; [mutating] int next() {{ return --top; }} {methods} }};
    void f(float3 x, int top, out float r[5]) {{ Stack s = {{ {{ x.x, x.y, x.z }}, x, 0 }}; {calls} }}
    [CUDAKernel] void k(float3 x, int top, TensorView<float> y)
    {{ float r[5]; f(x, top, r); for (int n = 0; n < 5; n++) y[n] = r[n]; }}""")
    y = module.k(x=(1, 2, 3), top=2, y=dr.zeros(ad.Float, 5)).launchRaw((1, 1, 1), (1, 1, 1))
    assert list(y) == [x[0] for x in module.f((1, 2, 3), ad.Int(2))] == [33, 13, 13, 13, 13]
