"""Launching: sizes, element types, scalars, ordering with Dr.Jit's work, and bad calls."""

import gc
import importlib
import inspect
import pydoc

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, load

import slang2drjit
from slang2drjit import ArgumentError

pytestmark = pytest.mark.parity

ELEMENTS = {
    "half": "Float16",
    "float": "Float",
    "double": "Float64",
    "int8_t": "Int8",
    "uint8_t": "UInt8",
    "int": "Int",
    "uint": "UInt",
    "int64_t": "Int64",
    "uint64_t": "UInt64",
    "bool": "Bool",
}
EXTREMES = {
    "half": 65504.0,
    "float": 2.0**100,
    "double": 1 + 2.0**-50,
    "int8_t": -128,
    "uint8_t": 255,
    "int": -(2**31),
    "uint": 2**32 - 1,
    "int64_t": -(2**63),
    "uint64_t": 2**64 - 1,
    "bool": True,
}
EVERY_TYPE = ", ".join(
    f"TensorView<{t}> in_{t}, {t} last_{t}, TensorView<{t}> out_{t}" for t in ELEMENTS
)
REVERSALS = " ".join(f"out_{t}[i] = i < 3 ? in_{t}[2 - i] : last_{t};" for t in ELEMENTS)

SOURCE = f"""
[AutoPyBindCUDA] [CUDAKernel] [Differentiable]
void square(DiffTensorView input, DiffTensorView output)
{{
    {THREAD}
    if (i >= input.size(0)) return;
    output[i] = input[i] * input[i];
}}
[CudaKernel] void reverse({EVERY_TYPE}) {{ {THREAD} {REVERSALS} }}
[CUDAKernel] void number(TensorView<int> y)
{{
    {THREAD}
    if (all(id < uint3(y.size(2), y.size(1), y.size(0))))
        y[id.z, id.y, id.x] = 10000 * id.z + 100 * id.y + id.x;
}}
[CUDAKernel] void describe(TensorView<float> x, TensorView<uint> y)
{{
    y[0] = x.dims();
    for (uint axis = 0; axis < x.dims(); axis++)
    {{
        y[1 + axis] = x.size(axis);
        y[6 + axis] = x.stride(axis);
    }}
}}
[CUDAKernel] void pick(TensorView<float> x, TensorView<float> y) {{ y[0] = x[1, 0, 2, 1, 3]; }}
[CUDAKernel] void scale(TensorView<float> x, float factor, int8_t shift, TensorView<float> y)
{{
    {THREAD}
    if (i < x.size(0)) y[i] = x[i] * factor + shift;
}}
[CUDAKernel] void local(TensorView<float> x, TensorView<float> y)
{{
    y[cudaThreadIdx().x] = x[cudaThreadIdx().x] + 1;
}}
groupshared float tile[4];
[CUDAKernel] void share(TensorView<float> x, TensorView<float> y) {{ tile[0] = x[0]; y[0] = tile[0]; }}
[CUDAKernel] void meet(TensorView<float> y) {{ GroupMemoryBarrierWithGroupSync(); y[0] = 1; }}
[CUDAKernel] void wave(TensorView<float> y) {{ y[0] = WaveActiveSum(1.0); }}
uniform float unset;
[CUDAKernel] void global(TensorView<float> y) {{ y[0] = unset; }}
[CUDAKernel] void returns(out float y) {{ y = 1; }}
"""


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def test_quick_start(module, ad):
    x = ad.Float(1, 2, 3)
    dr.enable_grad(x)
    y = module.square(input=x).launchRaw(blockSize=(32, 1, 1), gridSize=(1, 1, 1))
    assert type(y) is ad.Float and list(y) == [1, 4, 9]
    dr.backward(dr.sum(y))
    assert list(dr.grad(x)) == [2, 4, 6]


@pytest.mark.parametrize("as_tensor", [False, True])
def test_every_element_type_arrives_whole(module, ad, as_tensor):
    arguments = {}
    for name, array in ELEMENTS.items():
        flat = getattr(ad, array)
        form = dr.tensor_t(flat) if as_tensor else flat
        first = False if name == "bool" else 1
        arguments[f"in_{name}"] = form(flat(EXTREMES[name], first, first))
        arguments[f"last_{name}"] = EXTREMES[name]
        arguments[f"out_{name}"] = form(dr.zeros(flat, 4))
    module.reverse(**arguments).launchRaw(blockSize=(4, 1, 1), gridSize=(1, 1, 1))
    for name, extreme in EXTREMES.items():
        first = False if name == "bool" else 1
        assert arguments[f"out_{name}"].numpy().tolist() == [first, first, extreme, extreme], name


@pytest.mark.parametrize(
    "launch",
    [
        lambda call: call.launchRaw(blockSize=(4, 2, 2), gridSize=(10, 4, 2)),
        lambda call: call.launchTotal(blockSize=(8, 3, 2), totalSize=(37, 7, 3)),
        lambda call: call.autoLaunch(totalSize=(37, 7, 3)),
    ],
)
def test_grids_cover_three_axes(module, ad, launch):
    z, y, x = np.indices((3, 7, 37))
    result = launch(module.number(y=dr.zeros(ad.TensorXi, (3, 7, 37))))
    np.testing.assert_array_equal(result.numpy(), 10000 * z + 100 * y + x)


@pytest.mark.parametrize("size", [0, 1, 255, 257, 100_003])
def test_auto_launch_covers_any_length(module, ad, size):
    x = np.linspace(-1, 1, size, dtype=np.float32)
    np.testing.assert_array_equal(module.square(input=ad.Float(x)).autoLaunch().numpy(), x * x)


def test_what_the_grid_does_not_reach_is_zero(module, ad):
    x = dr.full(ad.Float, 3, 100)
    for _ in range(3):  # each round leaves freed memory that is not zero
        module.square(input=x).autoLaunch()
        part = module.square(input=x).launchRaw(blockSize=(32, 1, 1), gridSize=(1, 1, 1))
        assert list(part) == [9] * 32 + [0] * 68
        nothing = module.square(input=x).launchRaw(blockSize=(32, 1, 1), gridSize=(0, 1, 1))
        assert list(nothing) == [0] * 100


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((), [1, 1, 0, 0, 0, 0, 4, 0, 0, 0, 0]),
        ((2, 3, 4, 5, 6), [5, 2, 3, 4, 5, 6, 1440, 480, 120, 24, 4]),
    ],
)
def test_shapes_and_strides(module, ad, shape, seen):
    y = module.describe(x=dr.zeros(ad.TensorXf, shape), y=dr.zeros(ad.UInt, 11))
    assert list(y.launchRaw(**ONE_THREAD)) == seen


def test_rank_five_is_row_major(module, ad):
    x = np.arange(720, dtype=np.float32).reshape(2, 3, 4, 5, 6)
    assert (
        module.pick(x=ad.TensorXf(x), y=ad.Float(0)).launchRaw(**ONE_THREAD)[0] == x[1, 0, 2, 1, 3]
    )


def test_lazy_literal_and_pending_inputs(module, ad, backend):
    pending = dr.zeros(ad.Float, 3)
    dr.scatter(pending, 5, ad.UInt(1))
    literal = dr.full(ad.Float, 2, 3)
    for x, expected in (
        (dr.arange(ad.Float, 3) + 1, [1, 4, 9]),
        (literal, [4] * 3),
        (pending, [0, 25, 0]),
    ):
        assert list(module.square(input=x).autoLaunch()) == expected
    assert literal.state == dr.VarState.Literal
    plain = importlib.import_module(f"drjit.{backend}").Float
    assert type(module.square(input=plain(3)).autoLaunch()) is plain


def test_arguments_are_read_at_launch(module, ad):
    x = ad.Float(1, 2)
    call = module.square(input=x)
    x[0] = 7
    first = call.autoLaunch()
    x[1] = 3
    assert (list(first), list(call.autoLaunch())) == ([49, 4], [49, 9])


def test_launches_stay_in_order_with_drjit(module, ad):
    x = dr.zeros(ad.Float, 1 << 18)
    for _ in range(20):
        x = module.scale(x=x + 1, factor=1, shift=1).autoLaunch()
        dr.scatter_add(x, 1, dr.arange(ad.UInt, len(x)))
    assert dr.all(x == 60)


def test_new_values_and_sizes_build_nothing(ad, capsys):
    module = slang2drjit.loadSource(SOURCE, verbose=True)
    module.scale(x=ad.Float(1, 2), factor=2.0, shift=0).autoLaunch()
    programs = dict(module.scale._declarations[0].pass_for("primal")._programs)
    capsys.readouterr()
    for size, factor in ((1, 3), (1000, np.float32(0.5)), (70_000, np.array(4.0))):
        y = module.scale(x=dr.ones(ad.Float, size), factor=factor, shift=np.int64(-1)).autoLaunch()
        assert dr.all(y == float(factor) - 1)
    assert capsys.readouterr().err == ""
    assert module.scale._declarations[0].pass_for("primal")._programs == programs


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [("share", "shared memory"), ("meet", "barriers"), ("wave", "wave operations")],
)
def test_auto_launch_refuses_what_depends_on_the_block(module, cpu, kernel, cause):
    arguments = {"x": cpu.Float(1)} if kernel == "share" else {"y": cpu.Float(1)}
    with pytest.raises(ArgumentError, match=cause):
        getattr(module, kernel)(**arguments).autoLaunch()


def test_auto_launch_refuses_a_kernel_that_assumes_the_size_of_its_block(cpu):
    module = load("""[CUDAKernel] void k(TensorView<float> y)
        { y[cudaBlockIdx().x * 32 + cudaThreadIdx().x] = 1; }""")
    with pytest.raises(ArgumentError, match="without cudaBlockDim"):
        module.k(y=dr.zeros(cpu.Float, 64)).autoLaunch()


def test_a_kernel_that_ignores_its_block_gets_one(module, ad):
    assert list(module.local(x=dr.arange(ad.Float, 300)).autoLaunch()) == list(range(1, 301))
    with pytest.raises(ArgumentError, match="never reads cudaBlockIdx"):
        module.local(x=dr.arange(ad.Float, 2000)).autoLaunch()


BAD_CALLS = {
    "keyword arguments only": lambda m, t: m.square(t.Float(1)),
    "no parameter 'inptu'. Did you mean 'input'": lambda m, t: m.square(inptu=t.Float(1)),
    "missing the argument 'input'": lambda m, t: m.square(output=t.Float(1)),
    "missing the argument 'inp": lambda m, t: m.square(),
    "missing the argument 'factor'": lambda m, t: m.scale(x=t.Float(1), shift=1),
    r"'input' is DiffTensorView<float> \(source.slang:3\), but got drjit.*TensorXf64. Convert it "
    r"with TensorXf\(input\), or declare DiffTensorView<double>": lambda m, t: m.square(
        input=t.TensorXf64([1])
    ),
    "but got list": lambda m, t: m.square(input=[1.0]),
    "'factor' is float .*, but got str": lambda m, t: m.scale(x=t.Float(1), factor="1", shift=1),
    "'shift' is int8_t .*, but got float": lambda m, t: m.scale(x=t.Float(1), factor=1, shift=1.0),
    "'shift' .* cannot hold 128": lambda m, t: m.scale(x=t.Float(1), factor=1, shift=128),
    "'factor' .* cannot hold 1e": lambda m, t: m.scale(x=t.Float(1), factor=1e40, shift=1),
    "'factor' .* got 2 elements": lambda m, t: m.scale(
        x=t.Float(1), factor=t.Float(1, 2), shift=1
    ).autoLaunch(),
    "highest rank is 5": lambda m, t: m.square(input=dr.zeros(t.TensorXf, (1,) * 6)).autoLaunch(1),
    "needs a totalSize": lambda m, t: m.square(input=dr.zeros(t.TensorXf, (2, 2))).autoLaunch(),
    "totalSize must be n": lambda m, t: m.square(input=t.Float(1)).autoLaunch(1.5),
    "totalSize may be below 0": lambda m, t: m.square(input=t.Float(1)).autoLaunch(-1),
    "no argument is a Dr.Jit array": lambda m, t: m.square(input=np.ones(1, np.float32)),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls_say_what_is_wrong(module, ad, message):
    with pytest.raises(ArgumentError, match=message):
        BAD_CALLS[message](module, ad)
    assert list(module.square(input=ad.Float(3)).autoLaunch()) == [9]


@pytest.mark.parametrize(
    ("block", "grid", "message"),
    [
        (1, 1, "blockSize must be a tuple"),
        ((1, 1), (1, 1, 1), "blockSize must be a tuple"),
        ((1.0, 1, 1), (1, 1, 1), "blockSize must be a tuple"),
        ((1, 1, 1), None, "gridSize must be a tuple"),
        ((0, 1, 1), (1, 1, 1), "blockSize may be below 1"),
        ((1, 1, 1), (-1, 1, 1), "gridSize may be below 0"),
        ((64, 32, 1), (1, 1, 1), "at most 1024"),
        ((1, 1, 128), (1, 1, 1), "at most 64 along z"),
        ((1, 1, 1), (1, 65536, 1), "gridSize .* is too large"),
    ],
)
def test_bad_sizes(module, ad, block, grid, message):
    module.square(input=ad.Float(1)).launchRaw(**ONE_THREAD)
    with pytest.raises(ArgumentError, match=message):
        module.square(input=ad.Float(1)).launchRaw(blockSize=block, gridSize=grid)


def test_backend_option_chooses_and_refuses(ad, backend):
    y = load(SOURCE, backend=backend).square(input=np.float32([2, 3])).autoLaunch()
    assert list(y) == [4, 9] and backend in type(y).__module__
    other = "llvm" if backend == "cuda" else "cuda"
    with pytest.raises(ArgumentError, match=f'backend="{other}"'):
        load(SOURCE, backend=other).square(input=ad.Float(1))


@pytest.mark.cuda_integration
def test_devices_cannot_be_mixed(module):
    # An empty array needs no LLVM, which a GPU machine may lack.
    with pytest.raises(ArgumentError, match=r"'input' is on the GPU.*'output' is on the CPU"):
        module.square(input=dr.cuda.Float(1), output=dr.llvm.Float())


def test_a_call_that_is_dropped_warns(module, cpu):
    with pytest.warns(RuntimeWarning, match=r"square\(\) was called but never launched"):
        module.square(input=cpu.Float(1))
        gc.collect()


def test_what_a_kernel_cannot_have_is_named(module, cpu):
    with pytest.raises(slang2drjit.ArgumentError, match="missing the argument 'unset'"):
        getattr(module, "global")(y=cpu.Float(0))
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"'y' .* is `out`"):
        module.returns(y=1.0)


def test_a_symbolic_region_points_to_functions(module, ad):
    def body(i):
        module.square(input=ad.Float(1, 2)).autoLaunch()
        return (i + 1,)

    with pytest.raises(RuntimeError) as raised:
        dr.while_loop((dr.arange(ad.UInt, 2),), lambda i: i < 3, body, mode="symbolic")
    assert isinstance(raised.value.__cause__, slang2drjit.UnsupportedCapability)
    assert "plain Slang function" in str(raised.value.__cause__)


def test_introspection_shows_the_slang_signature(module):
    declaration = "void square(DiffTensorView<float> input, DiffTensorView<float> output)"
    assert declaration in repr(module.square)
    assert declaration in pydoc.render_doc(module.square)
    parameters = inspect.signature(module.scale).parameters
    assert list(parameters) == ["x", "factor", "shift", "y"]
    assert parameters["shift"].annotation == "int8_t"
    assert parameters["x"].kind == inspect.Parameter.KEYWORD_ONLY
    assert {"square", "scale"} <= set(dir(module))
    assert not [name for name in dir(module) if name.startswith("_")]
    with pytest.raises(AttributeError, match="Did you mean 'square'"):
        _ = module.sqare
