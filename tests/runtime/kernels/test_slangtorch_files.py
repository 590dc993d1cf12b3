"""What else the files of slangtorch users hold, and working beside PyTorch."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, THREAD, check, load

import slang2drjit

pytestmark = pytest.mark.parity

HEADER = """
template <int N> __device__ float times(float x) { return N * x; }
__device__ void poke(TensorView view) { view.store<float>(1u, float(view.sizes[0] + view.strides[0])); }
"""
LIBRARY = f"""
module library;
[PyExport("Gain")] public struct Gain {{ public float value; }}
[CudaDeviceExport] [Differentiable] public float amplify(float x) {{ return x * FACTOR; }}
[AutoPyBindCUDA] [CUDAKernel] [Differentiable]
void imported(Gain gain, DiffTensorView x, DiffTensorView y) {{ {THREAD} y[i] = amplify(x[i]) * gain.value; }}
"""
MAIN = r"""
import library;
float triple(float x)
{
    __target_switch { case cuda: __requirePrelude("#include \"helpers.cuh\""); __intrinsic_asm "times<3>($0)"; }
}
void poke(TensorView<float> view)
{
    __target_switch { case cuda: __requirePrelude("#include \"helpers.cuh\""); __intrinsic_asm "poke($0)"; }
}
void count(int n, out int total)
{
    __target_switch { case cuda: __intrinsic_asm "*$1 = 0; for (int k = 0; k<$0; ++k) *$1 += k"; }
}
static int calls = 0;
static const float table[3] = { 10, 20, 30 };
interface IShape { float area(); }
struct Square : IShape { float side; float area() { calls++; return side * side; } }
float areaOf<S : IShape>(S shape) { return shape.area(); }

[CudaKernel] void inlineCuda(TensorView<float> x, TensorView<float> hidden, TensorView<float> y)
{
    int total;
    count(int(x[0]), total);
    poke(hidden);
    y[0] = triple(x[0]) + total;
}
[CudaKernel] void language(TensorView<int> x, TensorView<float> y)
{
    Square square = { table[x[0] % 3] };
    y[0] = areaOf(square) + areaOf(square);
    y[0] += 1000 * calls;
}
[TorchEntryPoint]
TorchTensor<float> onTheHost(TorchTensor<float> x)
{
    var y = TorchTensor<float>.zerosLike(x);
    __dispatch_kernel(inlineCuda, uint3(1), uint3(1))(x, y, y);
    return y;
}
"""
SCALE = f"""
[CUDAKernel] [Differentiable]
void scale(DiffTensorView x, DiffTensorView w, DiffTensorView y) {{ {THREAD} if (i < x.size(0)) y[i] = x[i] * w[0] + w[1]; }}
[CUDAKernel] void widen(TensorView<int16_t> x, TensorView<int> y) {{ {THREAD} if (i < x.size(0)) y[i] = x[i, 1]; }}
"""
LOOPS = """
// Slang works these bounds out by itself.
[Differentiable]
float counted(float x)
{
    float s = x;
    for (int a = 0; a < 2; a++)
        for (int b = 0; b < 7; b++) s = sin(s + b) * x;
    return s;
}

[Differentiable]
float bounded(float x, int n)
{
    float s = x;
    [MaxIters(6)] for (int a = 0; a < n; a++)
    {
        [MaxIters(2)] for (int b = 0; b < n - 4; b++)
        {
            float v[2] = { s, x };
            [MaxIters(12)] for (int c = 0; c < n + a; c++) s = cos(s * v[c % 2]);
            s *= s;
        }
        s = s * x + 0.1 * a;
    }
    return s;
}

[CUDAKernel] [Differentiable]
void loops(DiffTensorView x, int n, DiffTensorView y)
{
    y[0] = counted(x[0]);
    y[1] = bounded(x[1], n);
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "lib").mkdir()
    for name, text in {
        "main.slang": MAIN,
        "helpers.cuh": HEADER,
        "lib/library.slang": LIBRARY,
    }.items():
        (folder / name).write_text(text)
    return slang2drjit.loadModule(
        folder / "main.slang", defines={"FACTOR": 4}, includePaths=[folder / "lib"]
    )


def test_a_kernel_that_an_imported_module_keeps_to_itself(module, ad):
    def launch(x):
        return module.imported(gain=module.Gain(value=0.5), x=x).launchRaw((2, 1, 1), (1, 1, 1))

    check(launch, lambda x: 2 * x, ad.Float(1, 2))


def test_inline_cuda(module, ad):
    hidden = ad.Float(0, 0, 0)
    twin = ad.Float(hidden)
    assert module.inlineCuda(x=ad.Float(5), hidden=hidden).launchRaw(**ONE_THREAD)[0] == 25
    assert (list(hidden), list(twin)) == ([0, 7, 0], [0, 0, 0])


def test_globals_generics_and_interfaces(module, ad):
    assert module.language(x=ad.Int(4)).launchRaw(**ONE_THREAD)[0] == 2800


def test_a_torch_entry_point_says_how_to_port_it(module):
    with pytest.raises(slang2drjit.UnsupportedCapability, match=r"onTheHost.*\[DrJitEntryPoint\]"):
        module.onTheHost(None)


def counted(x):
    s = x
    for _, b in np.ndindex(2, 7):
        s = np.sin(s + b) * x
    return s


def bounded(x, n):
    s = x
    for a in range(n):
        for _ in range(n - 4):
            v = (s, x)
            for c in range(n + a):
                s = np.cos(s * v[c % 2])
            s = s * s
        s = s * x + 0.1 * a
    return s


def test_nested_loops_with_different_bounds_in_a_kernel(ad):
    module = load(LOOPS, boundsCheck="raise")
    check(
        lambda x: module.loops(x=x, n=6).launchRaw(**ONE_THREAD),
        lambda x: np.array([counted(x[0]), bounded(x[1], 6)]),
        ad.Float(1.25, 0.75),
        modes=["backward"],
    )


def test_nested_loops_with_different_bounds_in_a_function(ad):
    module = load(LOOPS, boundsCheck="raise")
    check(module.counted, counted, ad.Float(1.25, 0.5), modes=["backward"])
    check(lambda x: module.bounded(x, 6), lambda x: bounded(x, 6), ad.Float(0.75, 0.5))


@pytest.fixture
def torch(backend):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    with torch.device("cuda" if backend == "cuda" else "cpu"):
        yield torch


def test_a_torch_model_trains_through_a_kernel(torch):
    @dr.wrap(source="torch", target="drjit")
    def affine(x, w):
        return load(SCALE).scale(x=x, w=w).autoLaunch()

    torch.manual_seed(0)
    before, w = torch.nn.Linear(2, 1, bias=False), torch.tensor([1.0, 0.0], requires_grad=True)
    x = torch.randn(256, 2)
    target = 3 * x[:, 0] - x[:, 1] + 2
    optimiser = torch.optim.Adam([*before.parameters(), w], lr=0.1)
    for step in range(200):
        optimiser.zero_grad()
        loss = (affine(before(x)[:, 0], w) - target).square().mean()
        if step == 0:
            reference = (before(x)[:, 0] * w[0] + w[1] - target).square().mean()
            expected = torch.autograd.grad(reference, [before.weight, w])
        loss.backward()
        if step == 0:
            torch.testing.assert_close([before.weight.grad, w.grad], list(expected))
        optimiser.step()
    assert loss.item() < 1e-4


def test_torch_tensors_as_read_only_views(torch, ad):
    x = torch.arange(12.0)[1::3]
    assert list(load(SCALE).scale(x=x, w=ad.Float(2, 1)).autoLaunch()) == [3, 9, 15, 21]
    shorts = (torch.arange(6, dtype=torch.int16) * -5000).reshape(2, 3).T
    y = load(SCALE).widen(x=shorts, y=dr.zeros(ad.Int, 3)).autoLaunch(3)
    np.testing.assert_array_equal(y.numpy(), [-15000, -20000, -25000])
    with pytest.raises(slang2drjit.ArgumentError, match="got an array of float64"):
        load(SCALE).scale(x=x.double(), w=ad.Float(2, 1)).autoLaunch()
    with pytest.raises(slang2drjit.ArgumentError, match=r"dr\.wrap"):
        load(SCALE).scale(x=x.clone().requires_grad_(), w=ad.Float(2, 1)).autoLaunch()


def test_a_torch_slice_as_vectors(torch, ad):
    module = load(
        f"""[CUDAKernel] void weigh(TensorView<float4> x, TensorView<float> y)
        {{ {THREAD} if (i < 2) {{ float4 v = x[i]; y[i] = dot(v, float4(1, 10, 100, 1000)); }} }}"""
    )
    x = torch.arange(9.0)[1:].reshape(2, 4)  # 4 bytes past where a vector could start
    assert list(module.weigh(x=x, y=dr.zeros(ad.Float, 2)).autoLaunch(2)) == [4321, 8765]
