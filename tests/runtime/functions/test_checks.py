"""Views, reports, derivative attributes, and code that cannot be inlined."""

import warnings

import drjit as dr
import numpy as np
import pytest
from support import assert_close, check, load, tracked

import slang2drjit
from slang2drjit import BoundsError, BoundsWarning, GradientWarning, UnsupportedCapability

VIEWS = """
struct Grid { DiffTensorView<float> cells; float gain; }
extension TensorView<float> { float first() { return this[0]; } }
float cell(Grid grid, uint2 at) { return grid.cells[at.x, at.y] * grid.gain; }
[Differentiable] double corner(DiffTensorView<double> v) { return v[uint3(0, 1, 1)] * v.loadOnce(uint3(1, 0, 1)); }
float plain(TensorView<float> v, uint i) { return v[i] + v.first(); }
float meant(no_diff TensorView<float> v, uint i) { return v[i]; }
float3 point(TensorView<float3> v, uint i) { return v[i]; }
int small(TensorView<int8_t> a, TensorView<int16_t> b, TensorView<bool> c, uint i) { return c[i] ? a[i] : b[i]; }
uint4 shape(TensorView<float> v) { return uint4(v.dims(), v.size(0), v.size(1), v.stride(0)); }
[Differentiable] float either(DiffTensorView a, DiffTensorView b, bool first, uint i)
{
    var v = first ? a : b;
    return v[i] * v[0];
}
float local(float x, int i) { float a[3] = {x, 2 * x, 3 * x}; return a[i]; }
float guarded(TensorView<float> v, uint i) { return i < v.size(0) ? v[i] : -1; }
float safe(float x) { float a[100]; for (int i = 0; i < 100; i++) a[i] = x * i; return a[99]; }
void write(TensorView<float> v) { v[0] = 1; }
void count(TensorView<int> v, DiffTensorView d) { int old; float f; v.InterlockedAdd(0, 1, old); d.diff.diff.InterlockedExchange(0, 1, f); }
[CUDAKernel] [Differentiable] void kernel(DiffTensorView x, DiffTensorView y)
{
    y.storeOnce(cudaThreadIdx().x, x[0] * no_diff x.primal.data_ptr()[0]);
}
"""


@pytest.fixture(autouse=True)
def no_reports_are_left():
    yield
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        slang2drjit.synchronize()


def test_views_of_any_rank_and_type(ad):
    module, table = load(VIEWS), np.arange(6.0).reshape(2, 3)
    at = ad.Array2u([1, 0, 1], [2, 1, 2])
    check(
        lambda t, g: module.cell(module.Grid(t, g), at),
        lambda t, g: t[[1, 0, 1], [2, 1, 2]] * g,
        ad.TensorXf(table),
        ad.Float(2),
    )
    cube = ad.TensorXf64(np.arange(8.0).reshape(2, 2, 2))
    check(module.corner, lambda v: v[0, 1, 1:] * v[1, 0, 1], cube, tolerance=1e-8)
    for points in (ad.TensorXf(table), ad.Array3f(table.T), table.astype(np.float32)):
        assert_close(module.point(points, ad.UInt(1, 0)), table[::-1].T)
    small = module.small(
        ad.Int8(-5, 6), np.array([7, -800], np.int16), ad.Bool(True, False), ad.UInt(0, 1)
    )
    assert list(small) == [-5, -800]
    assert_close(module.shape(ad.TensorXf(table)), [[2], [2], [3], [12]])


def test_choosing_between_views(ad):
    def function(a, b):
        return load(VIEWS).either(a, b, ad.Bool(True, False), ad.UInt(1, 2))

    check(
        function,
        lambda a, b: np.array([a[1] * a[0], b[2] * b[0]]),
        ad.Float(1, 2),
        ad.Float(3, 4, 5),
    )


def test_a_bad_read_gives_zero_and_a_report(ad):
    module = load(VIEWS)
    assert list(module.plain(ad.Float(1, 2), ad.UInt(1, 9))) == [3, 1]
    with pytest.warns(BoundsWarning, match=r"plain\(\) at .*:6: index 9 .* 'v', .* shape \(2,\)"):
        slang2drjit.synchronize()
    assert list(module.local(ad.Float(1), ad.Int(2, -1))) == [3, 0]
    with pytest.warns(BoundsWarning, match=r":16: index -1 .* array of length 3"):
        slang2drjit.synchronize()
    assert list(module.guarded(ad.Float(1, 2), ad.UInt(1, 9))) == [2, -1]
    assert list(module.guarded(ad.Float(), ad.UInt(0))) == [-1]
    with pytest.warns(BoundsWarning, match="with 1 of its 2 indices"):
        assert list(module.guarded(ad.TensorXf([[1, 2], [3, 4]]), ad.UInt(1))) == [3]


def test_reports_come_out_of_symbolic_code(ad):
    def read(i):
        return load(VIEWS, boundsCheck="raise").local(1.0, i)

    dr.switch(ad.UInt(0, 1), [read, lambda i: ad.Float(0)], ad.Int(0, 8))
    slang2drjit.synchronize()
    dr.switch(ad.UInt(0, 1), [read, lambda i: ad.Float(0)], ad.Int(5, 8))
    with pytest.raises(BoundsError, match="index 5"):
        slang2drjit.synchronize()


def test_no_report_when_off_or_frozen(ad):
    assert list(load(VIEWS, boundsCheck="off").local(1.0, ad.Int(3))) == [0]
    frozen = dr.freeze(lambda i: load(VIEWS).local(1.0, i))
    assert [list(frozen(ad.Int(i, 1))) for i in (0, 7)] == [[1, 2], [0, 2]]


def test_a_check_that_cannot_fail_is_dropped(ad):
    x = ad.Float(1, 2)
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        dr.kernel_history()
        y = load(VIEWS).safe(x)
        dr.eval()  # would run a report
        assert not dr.kernel_history([dr.KernelType.JIT])
    assert list(y) == [99, 198]


@pytest.mark.parametrize("mark", ["[Differentiable]", ""])
@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0; i < n; i++) if (n > 0) p *= x * v[0]; else p = 0;",
        "while (n-- > 0) { p *= x * v[0]; }",
    ],
)
def test_a_loop_that_outruns_its_declared_bound_has_its_gradient(ad, mark, loop):
    source = f"""{mark} float power(float x, DiffTensorView v, int n) {{
        float p = 1;
        [MaxIters(1 + 2)] {loop}
        return p; }}"""
    x, v = tracked(ad.Float(2, 2)), tracked(ad.Float(1))
    y = load(source).power(x, v, ad.Int(3, 5))
    assert list(y) == [8, 32]
    dr.backward(y)
    assert list(dr.grad(x)) == [12, 80] and list(dr.grad(v)) == [3 * 8 + 5 * 32]
    slang2drjit.synchronize()


def test_a_lost_gradient_warns_once(ad):
    module, values = slang2drjit.loadSource(VIEWS), tracked(ad.Float(1, 2))
    with pytest.warns(GradientWarning, match="'v' is tracked.*DiffTensorView"):
        module.plain(values, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        module.plain(values, 0)
        module.meant(values, 0)
        module.guarded(dr.detach(values), 0)
        with dr.suspend_grad():
            module.guarded(values, 0)


DERIVATIVES = """
[ForwardDerivative(oddForward)] [BackwardDerivative(oddBackward)] [ForceInline]
float odd(float x) { return x * x; }
DifferentialPair<float> oddForward(DifferentialPair<float> x) { return diffPair(x.p * x.p, 7 * x.d); }
void oddBackward(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 7 * d); }

[ForwardDerivative(anyForward)] [BackwardDerivative(anyBackward)]
T anyType<T : __BuiltinFloatingPointType>(T x) { return x * x; }
void anyBackward<T : __BuiltinFloatingPointType>(inout DifferentialPair<T> x, T.Differential d)
{
    x = diffPair(x.p, T.dadd(d, d));
}
DifferentialPair<T> anyForward<T : __BuiltinFloatingPointType>(DifferentialPair<T> x)
{
    return diffPair(x.p * x.p, T.dadd(x.d, x.d));
}
float square(float x) { return x * x; }
float partly(no_diff float x, float y) { return x * y; }
struct Pair { float a; no_diff float b; float product() { return a * b; } }
[Differentiable] void cut(float x, out float y) { y = x * no_diff square(x); }

[Differentiable] float marked(float x) { return odd(x) + detach(x) * x; }
float custom(float x) { return x > 0 ? odd(x) : odd(2 * x); }
float looped(float x) { float y = 0; for (int i = 0; i < 40; i++) y += odd(x) / 40; return y; }
float generic(float x) { return anyType(x); }
float detached(float x) { return detach(x) * x; }
float parameter(float x) { return partly(x, x); }
float field(float x) { return Pair(x, x).product(); }
float expression(float x) { float y; cut(x, y); return y; }
float dropped(float x) { return x > 0 ? sqrt(x) : 0; }
float flat(float x) { return x + sqrt(x * floor(x / 100 + 0.5)); }
float cancels(float x) { return x + sqrt(max(x, 0) + max(-x, 0) - abs(x)); }
[Differentiable] float opaque(Pair p, float x) { return p.a * x; }
"""


@pytest.mark.parametrize(
    ("name", "slopes"),
    [
        ("marked", [11, 4]),
        ("custom", [7, 14]),
        ("looped", [7, 7]),
        ("generic", [2, 2]),
        ("detached", [4, -3]),
        ("parameter", [4, -3]),
        ("field", [4, -3]),
        ("expression", [16, 9]),
        ("dropped", [0.25, 0]),
        ("flat", [1, 1]),
        ("cancels", [1, 1]),
    ],
)
def test_derivative_attributes_are_honoured(ad, name, slopes):
    function, x = getattr(load(DERIVATIVES), name), tracked(ad.Float(4, -3))
    y = function(x)
    dr.forward(x)
    assert_close(dr.grad(y), slopes)
    dr.clear_grad(x)
    dr.backward(function(x))
    assert_close(dr.grad(x), slopes)


def test_a_struct_needs_no_interface_for_its_derivative(ad):
    module = load(DERIVATIVES)
    check(lambda a: module.opaque(module.Pair(a, 1), 2), lambda a: 2 * a, ad.Float(1, 3))


REFUSED = """groupshared float tile[4];
RWStructuredBuffer<float> sums;
float shared(float x) { return tile[0] + x; }
float barrier(float x) { GroupMemoryBarrierWithGroupSync(); return x; }
float wave(float x) { return WaveActiveSum(x); }
float recursive(float x) { return x > 1 ? recursive(x / 2) : x; }
float cuda(float x) { __intrinsic_asm "__expf($0)"; }
float onlyCuda(float x) { __target_switch { case cuda: __intrinsic_asm "__expf($0)"; } }
float thread(float x) { return x * cudaThreadIdx().x; }
float writes(float x) { sums[0] = x; return x; }
float pointer(float *p) { return *p; }
float indirect(float x) { return barrier(x); }
float fine(float x) { return x + 1; }
"""


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("shared", 3, "shared memory"),
        ("barrier", 4, "barrier"),
        ("wave", 5, "wave operation"),
        ("recursive", 6, "recurs"),
        ("cuda", 7, "CUDA"),
        ("onlyCuda", 8, "CUDA"),
        ("thread", 9, "kernel"),
        ("writes", 10, "writes to"),
        ("pointer", 11, "'p' is"),
        ("indirect", 4, "barrier"),
    ],
)
def test_what_cannot_be_inlined_says_so(cpu, name, line, reason):
    module = load(REFUSED)
    with pytest.raises(
        UnsupportedCapability, match=rf"(?s)source\.slang:{line}: .*{name}.*{reason}"
    ):
        getattr(module, name)(cpu.Float(1), sums=cpu.Float(0))
    assert list(module.fine(cpu.Float(1))) == [2]


def test_too_many_copies_of_a_local_array_are_refused(cpu):
    copy = "{ float b[40000] = a; b[i] = x; sum += b[j]; }"
    module = load(f"""float f(float x, uint i, uint j) {{
        float a[40000] = {{}}, sum = 0;
        [ForceUnroll] for (int k = 0; k < 60; k++) {{ a[k] = x; {copy} }}
        return sum; }}""")
    with pytest.raises(UnsupportedCapability, match=r"'f'.*local arrays have more than"):
        module.f(cpu.Float(1), cpu.UInt(1), cpu.UInt(2))


def test_views_are_read_only(cpu):
    with pytest.raises(UnsupportedCapability, match=r":19: 'write'.*writes to a view"):
        load(VIEWS).write(cpu.Float(1))


PICK = "float pick(TensorView<float> table, uint i) { return table[i] * SCALE; }"


@pytest.mark.parametrize("mode", ["warn", "raise"])
def test_a_replay_under_freeze_reports(ad, mode):
    module, table = load(PICK.replace("SCALE", "1"), boundsCheck=mode), ad.Float(1, 2, 3)
    step = dr.freeze(lambda table, i: module.pick(table, i))
    for _ in range(2):
        assert list(step(table, ad.UInt(0, 1))) == [1, 2]
        slang2drjit.synchronize()
        assert list(step(table, ad.UInt(2, 7))) == [3, 0]
        catching = pytest.warns if mode == "warn" else pytest.raises
        with catching(
            BoundsWarning if mode == "warn" else slang2drjit.BoundsError,
            match=r":1: index 7 .* 'table'",
        ):
            slang2drjit.synchronize()
    assert step.n_recordings == 1


PARTS = """namespace inner { float pick(TensorView<float> table, uint i) { return table[i]; } }
struct Picker
{
    float gain;
    float pick(TensorView<float> table, uint i) { return gain * table[i]; }
    Picker doubled() { Picker other = { 2 * gain }; return other; }
}"""


@pytest.mark.parametrize("named", ["function", "namespace", "method", "struct", "several"])
def test_a_replay_reports_if_it_names_a_part_of_the_module(ad, named):
    module, table = load(PARTS), ad.Float(1, 2, 3)
    inner, pick, method = module.inner, module.inner.pick, module.Picker.pick
    picker = module.Picker(ad.Float(1, 1))
    step = dr.freeze(
        {
            "function": lambda table, i: pick(table, i),
            "namespace": lambda table, i: inner.pick(table, i),
            "method": lambda table, i: method({"gain": 1.0}, table, i),
            "struct": lambda table, i: picker.pick(table, i),
            "several": lambda table, i: (picker.pick(table, i) + pick(table, i)) / 2,
        }[named]
    )
    for _ in range(2):
        assert list(step(table, ad.UInt(0, 1))) == [1, 2]
        slang2drjit.synchronize()
        assert list(step(table, ad.UInt(2, 7))) == [3, 0]
        with pytest.warns(BoundsWarning, match="index 7"):
            slang2drjit.synchronize()
    assert step.n_recordings == 1


def test_state_fn_names_the_module_for_a_helper(ad):
    module, table = load(PARTS), ad.Float(1, 2, 3)
    step = dr.freeze(lambda table, i: load(PARTS).inner.pick(table, i), state_fn=lambda *_: module)
    step(table, ad.UInt(0, 1))
    step(table, ad.UInt(2, 7))
    with pytest.warns(BoundsWarning, match="index 7"):
        slang2drjit.synchronize()


def test_a_frozen_function_returns_a_struct_with_only_its_own_fields(ad):
    step = dr.freeze(lambda picker: picker.doubled())
    for gain in (1, 2, 3):
        fields = vars(step(load(PARTS).Picker(ad.Float(0, gain))))
        assert {name: list(x) for name, x in fields.items()} == {"gain": [0, 2 * gain]}


def test_a_frozen_function_tells_modules_and_functions_apart(ad):
    step = dr.freeze(lambda module, table, i: module.pick(table, i))
    other = dr.freeze(lambda pick, table, i: pick(table, i))
    for scale in (1, 2, 1):
        module = load(PICK.replace("SCALE", str(scale)))
        assert list(step(module, ad.Float(1, 2, 3), ad.UInt(0, 1))) == [scale, 2 * scale]
        assert list(other(module.pick, ad.Float(1, 2, 3), ad.UInt(0, 1))) == [scale, 2 * scale]
    assert step.n_recordings == other.n_recordings == 2


def test_a_recording_that_does_not_name_the_module_reports_too(ad):
    step = dr.freeze(lambda table, i: load(PICK.replace("SCALE", "1")).pick(table, i))
    with pytest.warns(BoundsWarning, match="index 7"):
        step(ad.Float(1, 2, 3), ad.UInt(2, 7))
        slang2drjit.synchronize()
    assert list(step(ad.Float(4, 5, 6), ad.UInt(0, 1))) == [4, 5] and step.n_recordings == 1


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_printf_prints_the_lanes_that_reach_it(ad, capfd, is_symbolic):
    module = load("""float f(float x, int n)
    {
        if (x > 1) printf("x = %5.2f, {n} = %d%% %s é\\n", x, n, "a");
        if (x > 9) printf("never %f\\n", x);
        return x * x;
    }""")
    x = tracked(ad.Float(0.5, 1.5, 2.5))
    y = (
        dr.switch(ad.UInt(0, 0, 0), [module.f] * 2, x, ad.Int(4, 5, 6))
        if is_symbolic
        else module.f(x, ad.Int(4, 5, 6))
    )
    dr.eval(y)
    slang2drjit.synchronize()
    assert "x = [1.5, 2.5], {n} = [5, 6]% a é\n" in capfd.readouterr().out
    if not is_symbolic:
        dr.backward(y)
        assert list(dr.grad(x)) == [1, 3, 5] and capfd.readouterr().out == ""


def test_printf_cannot_be_frozen(ad, capfd):
    f = load('float f(float x)\n{ printf("%*.*f\\n", 8, 2, x); return x; }').f
    with pytest.raises(RuntimeError) as caught:
        dr.freeze(lambda x: f(x))(ad.Float(5, 6))
    assert "source.slang:2: dr.freeze cannot record printf" in str(caught.value.__cause__)
    dr.freeze(lambda x: f(x), enabled=False)(ad.Float(5, 6))
    assert capfd.readouterr().out == "[5, 6]\n"
