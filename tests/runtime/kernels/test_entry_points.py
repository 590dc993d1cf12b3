"""`[DrJitEntryPoint]`: allocation and dispatch written in the Slang file."""

import inspect

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, check, load, to_numpy, tracked

import slang2drjit
from slang2drjit import ArgumentError

pytestmark = pytest.mark.parity

SOURCE = f"""
#define COLUMNS 3
static const uint BLOCK = 4 * 8;

[CUDAKernel] [Differentiable]
void keepPositive_kernel(DiffTensorView input, DiffTensorView values, TensorView<uint> count)
{{
    {THREAD}
    if (i >= input.size(0) || input[i] <= 0) return;
    uint slot;
    count.InterlockedAdd(0, 1, slot);
    values[slot] = input[i] * input[i];
}}
[DrJitEntryPoint]
(DiffTensorView, TensorView<uint>) keepPositive(DiffTensorView input)  // not a brace: }}
{{
    var values = DrJitTensor<float>.emptyLike(input);
    var count = DrJitTensor /* "odd" place; */ <uint>
        .empty(1);
    __dispatch_kernel(keepPositive_kernel)(input, values, count);
    return values, count;
}}

namespace grid
{{
    [CUDAKernel] [Differentiable]
    void fill(DiffTensorView input, float gain, DiffTensorView output)
    {{
        {THREAD}
        if (i < input.size(0)) output[i / COLUMNS, i % COLUMNS] = gain * input[i];
    }}
    [CUDAKernel] [Differentiable]
    void multiply(DiffTensorView rows, DiffTensorView products)
    {{
        {THREAD}
        if (i < rows.size(0)) products[i] = rows[i, 0] * rows[i, 1] * rows[i, 2];
    }}
    [DrJitEntryPoint] public DiffTensorView fold(DiffTensorView input, int spare)
    {{
        let output = DrJitTensor<float>.zeros(input.size(input.dims() - 1) / COLUMNS + spare, COLUMNS);
        __dispatch_kernel(fill)(input, -2.5f, output);
        return output;
    }}
}}
[DrJitEntryPoint]
DiffTensorView<float> products(DiffTensorView input, float gain)
{{
    uint count = input.size(0) / COLUMNS;
    var rows = DrJitTensor<float>.empty(count, COLUMNS);
    var result = DrJitTensor<float>.empty(count);
    __dispatch_kernel(grid::fill, uint3((input.size(0) + BLOCK - 1) / BLOCK, 1, 1), uint3(BLOCK, 1, 1))(input, gain, rows);
    __dispatch_kernel(grid.multiply)(rows, result);
    return (result);
}}
#if 0
[DrJitEntryPoint] DiffTensorView disabled(DiffTensorView input) {{ while (true) {{}} }}
#endif
"""


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_a_reshaped_output(module, ad):
    def fold(x):
        return module.grid.fold(input=x, spare=1).launchRaw(blockSize=(8, 1, 1), gridSize=(1, 1, 1))

    check(fold, lambda x: np.vstack([-2.5 * x.reshape(2, 3), np.zeros(3)]), dr.arange(ad.Float, 6))


@pytest.mark.parametrize("form", ["Float", "TensorXf"])
def test_several_dispatches(module, ad, form):
    def products(x, gain):
        # Two threads are enough for the second dispatch only: the first has its own sizes.
        return module.products(input=x, gain=gain).launchTotal((2, 1, 1), (2, 1, 1))

    x = getattr(ad, form)([1, 2, 3, -1, 0.5, 2])
    assert type(products(x, 1.0)) is type(x)
    check(products, lambda x, gain: np.prod(gain * x.reshape(2, 3), 1), x, ad.Float(1.5))


def test_a_compaction_over_many_blocks(module, ad):
    values = np.random.default_rng(1).permutation(np.arange(-20_000, 20_000)) / 16
    x = tracked(ad.Float(values))
    y, count = module.keepPositive(input=x).launchTotal((128, 1, 1), (len(values), 1, 1))
    assert type(count) is ad.UInt and list(count) == [19_999] and len(y) == len(values)
    sources = np.round(np.sqrt(to_numpy(y)[:19_999]) * 16)
    assert sorted(sources) == list(range(1, 20_000)) and not to_numpy(y)[19_999:].any()
    weights = np.random.default_rng(2).normal(size=len(values))
    dr.backward(dr.dot(y, ad.Float(weights)))
    weight_of = dict(zip(sources, weights, strict=False))
    assert_close(dr.grad(x), [2 * v * weight_of.get(v * 16, 0) for v in values])


def test_the_kernel_returns_what_its_entry_point_does(module, ad):
    values, count = module.keepPositive_kernel(input=ad.Float(-1, 3), count=ad.UInt(0)).autoLaunch(
        2
    )
    assert (list(values), list(count)) == ([9, 0], [1])


def test_output_args_choose_among_its_tensors(cpu):
    module = slang2drjit.loadSource(SOURCE, outputArgs={"products": ("rows", "result")})
    rows, result = module.products(input=cpu.Float(1, 2, 3), gain=2).autoLaunch(1)
    assert (rows.numpy().tolist(), list(result)) == ([[2, 4, 6]], [48])
    with pytest.raises(ArgumentError, match="no tensor 'row'. Did you mean 'rows'"):
        slang2drjit.loadSource(SOURCE, outputArgs={"products": "row"})


def test_it_shows_its_signature_and_obeys_the_preprocessor(module):
    assert "(DiffTensorView, TensorView<uint>) keepPositive(DiffTensorView<float> input)" in repr(
        module.keepPositive
    )
    assert list(inspect.signature(module.products).parameters) == ["input", "gain"]
    assert sorted(dir(module)) == [
        "BLOCK",
        "grid",
        "keepPositive",
        "keepPositive_kernel",
        "products",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m, x: m.grid.fold(input=x, spare=-5),
            r"source.slang:\d+\): a new tensor's shape is \[-4, 3\]",
        ),
        (lambda m, x: m.grid.fold(input=x, spare=0.5), "'spare' must be a Python integer"),
        (lambda m, x: m.grid.fold(input=x), "missing the argument 'spare'"),
        (lambda m, x: m.grid.fold(x, 1), "keyword arguments only"),
        (lambda m, x: m.keepPositive(inptu=x), "Did you mean 'input'"),
        (lambda m, x: m.products(input=x, gain="loud"), "'gain' is float"),
        (
            lambda m, x: m.keepPositive(input=x).autoLaunch(),
            r"needs a totalSize.*'count' is \(1,\)",
        ),
    ],
)
def test_bad_calls(module, cpu, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(module, cpu.Float(1, 2, 3))
