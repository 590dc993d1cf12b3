"""slang.neural's layers with both of its vectors, and Slang's cooperative types."""

import drjit as dr
import numpy as np
import pytest
from drjit.opt import Adam
from runtime.neural import oracle
from support import THREAD, assert_close, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

# The shared memory is declared for narrower layers than there are, and only for inference.
NETWORK = """
import slang2drjit.neural;

typealias Shared = SharedMemorySize<{T}, TargetEnum.CUDA, ExecutionMode.Inference, 32, 2, 3, 3>;
typealias V<let N : int> = {vector};
typealias First = FFLayer<{T}, V<3>, V<{width}>, LinearLayout, ReLU<{T}>>;
typealias Last = FFLayer<{T}, V<{width}>, V<2>, LinearLayout, IdentityActivation<{T}>>;

[CUDAKernel] [Differentiable]
void apply(Weights<{T}, First.StorageSize + Last.StorageSize> weights,
           DiffTensorView<{T}> x, DiffTensorView<{T}> y)
{{
    {THREAD}
    {T} input[3] = {{x[0, i], x[1, i], x[2, i]}};
    let address = weights.{address}();
    let hidden = First().eval(V<3>.fromArray(input), address);
    let output = Last().eval(hidden, address.getOffset(First.StorageSize)).toArray();
    y[0, i] = output[0];
    y[1, i] = output[1];
}}
"""
WIDTH, COUNT = 16, 128
SIZES = (3, WIDTH, 2)
INLINE, WAVE = "InlineVector<{T}, N>", "WaveTangledVector<{T}, Shared, N, 32, {warps}>"
CASES = {
    "inline-pointer-float": (INLINE, "pointer", "float"),
    "wave-bindless-half": (WAVE, "bindless", "half"),
    # Each takes many seconds to build, so the CPU leaves out these two.
    "inline-bindless-half": (INLINE, "bindless", "half"),
    "wave-pointer-float": (WAVE, "pointer", "float"),
}


def module(case, warps=2, width=WIDTH):
    vector, address, type_ = CASES[case]
    vector = vector.format(T=type_, warps=warps)
    return load(NETWORK.format(T=type_, vector=vector, address=address, width=width, THREAD=THREAD))


def apply(case, ad, weights, x, block=64, **options):
    flat, tensor = (ad.Float16, ad.TensorXf16) if "half" in case else (ad.Float, ad.TensorXf)
    y = dr.zeros(tensor, (2, COUNT))
    call = module(case, **options).apply(weights=flat(weights), x=tensor(x), y=y)
    return ad.TensorXf(call.launchTotal(blockSize=(block, 1, 1), totalSize=(COUNT, 1, 1)))


def each_case(test):
    on_gpu = [pytest.param("cuda", case, marks=pytest.mark.cuda_integration) for case in CASES]
    cases = on_gpu + [("llvm", case) for case in list(CASES)[:2]]
    return pytest.mark.parametrize("backend, case", cases, indirect=["backend"])(test)


@each_case
def test_gradients(ad, case):
    """Sixteenths make the hidden layer exact in half, so no unit falls on the other side of 0."""
    rng = np.random.default_rng(0)
    w = np.round(oracle.random_weights(SIZES, rng) * 16) / 16
    x, dy = rng.integers(-8, 9, (3, COUNT)) / 8 + 1 / 16, rng.normal(1, 1, (2, COUNT))
    w[3 * WIDTH : 4 * WIDTH] += 1 / 512  # nor exactly on it, where `max` shares its gradient
    weights, inputs = tracked(ad.Float(w)), tracked(ad.TensorXf(x))
    y = apply(case, ad, weights, inputs)
    dr.backward(dr.sum(y * ad.TensorXf(dy), axis=None))
    tolerance = 1e-4 if case == "inline-pointer-float" else 1e-2  # tensor cores take halves
    for actual, expected in zip(
        (y, dr.grad(weights), dr.grad(inputs)), oracle.run(SIZES, w, x, dy), strict=True
    ):
        assert_close(actual, expected, tolerance)


@each_case
def test_training(ad, case):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (3, COUNT))
    target = ad.TensorXf(np.stack([np.abs(x[0]) + x[1], np.sin(x[2]) - 1]))
    optimiser, losses = Adam(lr=0.03, params={"w": ad.Float(oracle.random_weights(SIZES, rng))}), []
    for _ in range(150):
        error = apply(case, ad, optimiser["w"], tracked(ad.TensorXf(x))) - target
        losses.append(dr.sum(dr.square(error), axis=None))
        dr.backward(losses[-1])
        optimiser.step()
    assert losses[-1].array[0] < losses[0].array[0] / 100


def test_bad_input_is_refused(cpu):
    weights, x = tracked(dr.ones(cpu.Float, 98)), dr.ones(cpu.TensorXf, (3, COUNT))
    with pytest.raises(slang2drjit.ArgumentError, match="98 weights, but got 97"):
        apply("inline-pointer-float", cpu, dr.ones(cpu.Float, 97), x)
    with pytest.raises(slang2drjit.ArgumentError, match="2 warps.*must have 64 threads"):
        apply("wave-bindless-half", cpu, weights, x, block=128)
    with pytest.raises(slang2drjit.UnsupportedCapability, match="bytes of shared memory"):
        apply("wave-pointer-float", cpu, weights, x, block=1024, warps=32)
    y = apply("inline-pointer-float", cpu, weights, x)
    dr.set_grad(weights, 1)
    with pytest.raises(slang2drjit.GradientError, match="no forward derivative"):
        dr.forward_to(y)


COOPERATIVE = """
static const linalg.CoopMatMatrixLayout ROWS = linalg.CoopMatMatrixLayout.RowMajor;
typealias Tile<T : __BuiltinArithmeticType, let Use : linalg.CoopMatMatrixUse> =
    linalg.CoopMat<T, MemoryScope.Subgroup, 16, 16, Use>;

[CUDAKernel] void product(StructuredBuffer<half> a, half* b, RWStructuredBuffer<float> c)
{
    let left = Tile<half, linalg.CoopMatMatrixUse.MatrixA>.Load<ROWS>(a, 0, 16);
    let right = Tile<half, linalg.CoopMatMatrixUse.MatrixB>.Load<ROWS>(b, 0, 16);
    let one = Tile<float, linalg.CoopMatMatrixUse.MatrixAccumulator>(1.0);
    linalg.coopMatMulAdd<float, false>(left, right, one).Store<ROWS>(c, 0, 16);
}

[CUDAKernel] void integers(int8_t* a, int8_t* b, RWStructuredBuffer<int> c)
{
    let left = Tile<int8_t, linalg.CoopMatMatrixUse.MatrixA>.Load<ROWS>(a, 0, 16);
    let right = Tile<int8_t, linalg.CoopMatMatrixUse.MatrixB>.Load<ROWS>(b, 0, 16);
    let one = Tile<int, linalg.CoopMatMatrixUse.MatrixAccumulator>(1);
    linalg.coopMatMulAdd<int, false>(left, right, one).Store<ROWS>(c, 0, 16);
}

[CUDAKernel] void vectors(TensorView<float> x, ByteAddressBuffer weights, TensorView<float> y)
{
    CoopVec<float, 3> v;
    for (int k = 0; k < 3; k++) v[k] = x[k];
    let w = max(v * v - CoopVec<float, 3>(2), CoopVec<float, 3>(0));
    let product = coopVecMatMul<float, 3, 3>(w, CoopVecComponentType.Float32, weights, 0,
        CoopVecComponentType.Float32, CoopVecMatrixLayout.RowMajor, false, 12);
    for (int k = 0; k < 3; k++) y[k] = product[k];
}
"""


@pytest.mark.parametrize("name, dtype", [("product", "f2"), ("integers", "i1")])
def test_a_cooperative_matrix_product(ad, name, dtype):
    a, b = np.random.default_rng(2).uniform(-128, 128, (2, 16, 16)).astype(dtype)
    tensor = ad.TensorXf16 if dtype == "f2" else ad.TensorXi8
    call = getattr(load(COOPERATIVE), name)(a=tensor(a), b=tensor(b))
    c = call.launchRaw(blockSize=(32, 1, 1), gridSize=(1, 1, 1))
    assert_close(c, (a.astype(float) @ b + 1).ravel())


def test_cooperative_vectors(ad):
    y = load(COOPERATIVE).vectors(x=ad.Float(1, 2, 3), weights=dr.arange(ad.Float, 9)).autoLaunch(1)
    assert_close(y, np.arange(9).reshape(3, 3) @ [0, 2, 7])


def test_capabilities(backend):
    found = slang2drjit.capabilities(backend)
    assert {"kernels", "functions", "textures", "pointers", "cooperative_matrices"} <= found
    assert ("tensor_cores" in found) == (backend == "cuda")
    assert bool(slang2drjit.capabilities("cuda")) == dr.has_backend(dr.JitBackend.CUDA)
    with pytest.raises(slang2drjit.ArgumentError, match="not 'metal'"):
        slang2drjit.capabilities("metal")


def test_the_cpu_sees_tensor_cores_used_by_part_of_a_warp(cpu):
    source = NETWORK.format(
        T="half",
        vector=WAVE.format(T="half", warps=2),
        address="bindless",
        width=WIDTH,
        THREAD=f"{THREAD} if (i >= x.size(1)) return;",
    )
    x, y = (dr.zeros(cpu.TensorXf16, (rows, 70)) for rows in (3, 2))
    call = load(source).apply(weights=dr.ones(cpu.Float16, 98), x=x, y=y)
    with pytest.raises(slang2drjit.LaunchError, match="not all 32 lanes"):
        call.launchTotal(blockSize=(64, 1, 1), totalSize=(70, 1, 1))
