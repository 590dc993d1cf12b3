"""Threads that work together: shared memory, barriers, wave operations and atomics.

Only what CUDA guarantees is asserted, so every test holds on both devices.
"""

import numpy as np
import pytest
from support import check, load

import slang2drjit

pytestmark = pytest.mark.parity

# `t` numbers a thread within its block, and `i` within the launch.
PLACE = """
    uint3 at = cudaThreadIdx(), size = cudaBlockDim();
    uint threads = size.x * size.y * size.z, t = (at.z * size.y + at.y) * size.x + at.x;
    uint block = cudaBlockIdx().x, i = block * threads + t;
"""
BLOCKS = [(64, 1, 1), (45, 1, 1), (8, 1, 1), (1, 1, 1), (5, 4, 3)]


def exclusive(operation, values, start):
    return operation.accumulate(np.concatenate([[start], values[:-1]]))


# Slang's expression, then its value given the active lanes' `v` and their lane numbers.
WAVE = {
    "WaveActiveSum(v)": lambda v, lanes: v.sum(),
    "WaveActiveSum(float(v))": lambda v, lanes: v.sum(),
    "WaveActiveSum(double(v))": lambda v, lanes: v.sum(),
    "WaveActiveSum(half(v & 7))": lambda v, lanes: (v & 7).sum(),
    "WaveActiveSum(float3(1, v, 2)).y": lambda v, lanes: v.sum(),
    "WaveActiveProduct(1 - 2 * (v & 1))": lambda v, lanes: (1 - 2 * (v & 1)).prod(),
    "WaveActiveMin(v)": lambda v, lanes: v.min(),
    "WaveActiveMax(float(v))": lambda v, lanes: v.max(),
    "WaveActiveBitAnd(uint(v | 85))": lambda v, lanes: np.bitwise_and.reduce(v | 85),
    "WaveActiveBitOr(uint(v & 170))": lambda v, lanes: np.bitwise_or.reduce(v & 170),
    "WaveActiveBitXor(uint(v))": lambda v, lanes: np.bitwise_xor.reduce(v),
    "WaveActiveAllTrue(v > -95)": lambda v, lanes: (v > -95).all(),
    "WaveActiveAnyTrue(v > 95)": lambda v, lanes: (v > 95).any(),
    "WaveActiveAllEqual(v > 95 ? 1 : 0)": lambda v, lanes: len(set(v > 95)) == 1,
    "WaveActiveBallot(v > 0).x": lambda v, lanes: (1 << lanes[v > 0]).sum(),
    "WaveActiveCountBits(v > 0)": lambda v, lanes: (v > 0).sum(),
    "WavePrefixSum(v)": lambda v, lanes: exclusive(np.add, v, 0),
    "WavePrefixSum(float2(1, v)).y": lambda v, lanes: exclusive(np.add, v, 0),
    "WavePrefixProduct(1 - 2 * (v & 1))": lambda v, _: exclusive(np.multiply, 1 - 2 * (v & 1), 1),
    "WavePrefixCountBits(v > 0)": lambda v, lanes: exclusive(np.add, v > 0, 0),
    "WaveReadLaneFirst(v)": lambda v, lanes: v[0],
    "WaveReadLaneAt(v, WaveActiveMax(int(WaveGetLaneIndex())))": lambda v, lanes: v[-1],
    "WaveIsFirstLane()": lambda v, lanes: lanes == lanes[0],
    "WaveGetLaneIndex() + WaveGetLaneCount()": lambda v, lanes: lanes + 32,
}
STORES = "\n".join(f"y[i, {column}] = int({code});" for column, code in enumerate(WAVE))
SOURCE = """
groupshared float tile[1024];

[CUDAKernel] void blockSum(TensorView<float> x, TensorView<float> y) {
    PLACE
    tile[t] = x[i];
    for (uint step = 1; step < threads; step *= 2) {
        GroupMemoryBarrierWithGroupSync();
        if (t % (2 * step) == 0 && t + step < threads) tile[t] += tile[t + step];
    }
    if (t == 0) y[block] = tile[0];
}

[CUDAKernel] void blockScan(TensorView<float> x, TensorView<float> y) {
    PLACE
    float sum = x[i];
    for (uint step = 1; step < threads; step *= 2) {
        tile[t] = sum;
        GroupMemoryBarrierWithGroupSync();
        if (t >= step) sum += tile[t - step];
        GroupMemoryBarrierWithGroupSync();
    }
    y[i] = sum;
}

void everyOperation(int v, uint i, TensorView<int> y) { STORES }

// Lanes of one kind are active together. Kind 0 leaves at once.
[CUDAKernel] void waves(TensorView<int> x, TensorView<int> kind, TensorView<int> y) {
    PLACE
    if (kind[i] == 0) return;
    if (kind[i] == 1) everyOperation(x[i], i, y);
    else everyOperation(x[i], i, y);
}

[CUDAKernel] void unevenLoop(TensorView<int> turns, TensorView<int> y) {
    PLACE
    int company = 0;
    for (int k = 0; k < turns[i]; k++) company += WaveActiveSum(1);
    y[i] = WaveActiveMax(company) * 1000 + company;
}

[CUDAKernel] void exchange(TensorView<int> x, TensorView<int> y) {
    PLACE
    uint lane = WaveGetLaneIndex(), part = 0x11111111u << (lane % 4);
    y[i, 0] = WaveShuffle(x[i], int(31 - lane));
    y[i, 1] = WaveRotate(x[i], 5);
    y[i, 2] = WaveMultiPrefixSum(x[i], uint4(part, 0, 0, 0));
}

[CUDAKernel] void atomics(TensorView<int> x, TensorView<float> total, TensorView<int> y) {
    PLACE
    int old;
    float before;
    total.InterlockedAdd(i % 2, float(x[i]), before);
    y.InterlockedAdd(0, x[i], old);
    y.InterlockedMin(1, x[i], old);
    y.InterlockedMax(2, x[i], old);
    y.InterlockedAnd(3, x[i] | 15, old);
    y.InterlockedOr(4, x[i] & 85, old);
    y.InterlockedXor(5, x[i], old);
    y.InterlockedExchange(6, 1, old);
    y.InterlockedAdd(7, 1 - old, old);
}

[CUDAKernel] void compact(TensorView<int> x, TensorView<int> count, TensorView<int> y) {
    PLACE
    if (x[i] <= 0) return;
    int wanted = WaveActiveSum(1), start = 0;
    if (WaveIsFirstLane()) count.InterlockedAdd(0, wanted, start);
    y[WaveReadLaneFirst(start) + WavePrefixSum(1)] = x[i];
}

groupshared uint bins[8];

[CUDAKernel] void histogram(TensorView<int> x, TensorView<uint> y) {
    PLACE
    if (t < 8) bins[t] = 0;
    GroupMemoryBarrierWithGroupSync();
    InterlockedAdd(bins[x[i] & 7], 1);
    GroupMemoryBarrierWithGroupSync();
    uint old;
    if (t < 8) y.InterlockedAdd(t, bins[t], old);
}

[CUDAKernel] void stuck(TensorView<int> x, TensorView<int> y) {
    PLACE
    if (x[i] > 0) GroupMemoryBarrierWithGroupSync();
    y[i] = WaveMaskSum(~0u, 1);
}
""".replace("PLACE", PLACE).replace("STORES", STORES)


def numbers(*shape):
    return np.random.default_rng(0).integers(-100, 101, shape, np.int32)


def launch(ad, kernel, block, blocks, **arrays):
    """Runs a kernel on copies of NumPy arrays, and returns them as it left them."""
    types = {"int32": ad.TensorXi, "uint32": ad.TensorXu, "float32": ad.TensorXf}
    tensors = {name: types[array.dtype.name](array) for name, array in arrays.items()}
    getattr(load(SOURCE), kernel)(**tensors).launchRaw(blockSize=block, gridSize=(blocks, 1, 1))
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def warps(block, blocks):
    """The threads of each warp."""
    for threads in np.arange(blocks * np.prod(block)).reshape(blocks, -1):
        yield from np.split(threads, range(32, len(threads), 32))


@pytest.mark.parametrize("block", [*BLOCKS, (1024, 1, 1)], ids=str)
def test_reduction_and_scan_in_shared_memory(ad, block):
    x = np.float32(numbers(9, np.prod(block)))
    sums = launch(ad, "blockSum", block, 9, x=x.ravel(), y=np.zeros(9, np.float32))["y"]
    np.testing.assert_array_equal(sums, x.sum(1))
    scans = launch(ad, "blockScan", block, 9, x=x.ravel(), y=0 * x.ravel())["y"]
    np.testing.assert_array_equal(scans, x.cumsum(1).ravel())


@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("kinds", [(1,), (1, 2), (0, 1, 2)], ids=["whole", "split", "leaving"])
def test_wave_operations_see_the_active_lanes(ad, block, kinds):
    x = numbers(6 * np.prod(block))
    kind = np.int32(np.random.default_rng(1).choice(kinds, len(x)))
    expected = np.zeros((len(x), len(WAVE)), np.int64)
    y = launch(ad, "waves", block, 6, x=x, kind=kind, y=np.int32(expected))["y"]
    for warp in warps(block, 6):
        for which in set(kind[warp]) - {0}:
            lanes = np.flatnonzero(kind[warp] == which)
            for column, oracle in enumerate(WAVE.values()):
                expected[warp[lanes], column] = oracle(x[warp[lanes]], lanes)
    for column, code in enumerate(WAVE):
        np.testing.assert_array_equal(y[:, column], np.int32(expected[:, column]), code)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_lanes_leave_a_loop_apart_and_meet_after_it(ad, block):
    turns = numbers(3 * np.prod(block)) % 6
    y = launch(ad, "unevenLoop", block, 3, turns=turns, y=0 * turns)["y"]
    for warp in warps(block, 3):
        company = np.minimum.outer(turns[warp], turns[warp]).sum(1)
        np.testing.assert_array_equal(y[warp], company.max() * 1000 + company)


def test_shuffles_and_partitioned_scans(ad):
    x = numbers(4, 32)
    y = launch(ad, "exchange", (64, 1, 1), 2, x=x.ravel(), y=np.zeros((128, 3), np.int32))["y"]
    parts = x.reshape(4, 8, 4)
    expected = [x[:, ::-1], np.roll(x, -5, 1), parts.cumsum(1) - parts]
    np.testing.assert_array_equal(y.T, [column.ravel() for column in expected])


def test_atomics_on_views(ad):
    x = numbers(200 * 100)
    start = np.int32([0, 0, 0, -1, 0, 0, 0, 0])
    out = launch(ad, "atomics", (100, 1, 1), 200, x=x, total=np.zeros(2, np.float32), y=start)
    assert out["total"].tolist() == [x[::2].sum(), x[1::2].sum()]
    assert out["y"].tolist() == [x.sum(), x.min(), x.max(), 15, 85, np.bitwise_xor.reduce(x), 1, 1]


def test_compaction_with_one_atomic_for_each_warp(ad):
    x = numbers(50 * 45)
    out = launch(ad, "compact", (45, 1, 1), 50, x=x, count=np.zeros(1, np.int32), y=0 * x)
    assert sorted(out["y"][: out["count"][0]]) == sorted(x[x > 0])


def test_atomics_in_shared_memory(ad):
    x = numbers(40 * 96)
    y = launch(ad, "histogram", (96, 1, 1), 40, x=x, y=np.zeros(8, np.uint32))["y"]
    np.testing.assert_array_equal(y, np.bincount(x & 7))


def test_a_deadlock_is_an_error_and_the_next_launch_works(cpu):
    """Only on the CPU: a GPU would hang."""
    x = numbers(64)
    with pytest.raises(slang2drjit.LaunchError):
        launch(cpu, "stuck", (64, 1, 1), 1, x=x, y=0 * x)
    assert (launch(cpu, "stuck", (64, 1, 1), 1, x=0 * x, y=0 * x)["y"] == 32).all()


LANES = np.arange(64)
REJOINING = {
    "two labels of one case": (
        "switch (t % 5) { case 1: case 3: r = WaveActiveSum(x[t]); break; }",
        lambda x: summed_over(x, np.isin(LANES % 5, (1, 3))),
    ),
    "a return in a function": (
        "r = some(x[t], t); r += WaveActiveSum(x[t]);",
        lambda x: summed_over(x, LANES % 3 != 0) + summed_over(x, LANES >= 0),
    ),
    "returns around barriers": (
        """if (t % 7 == 0) return;
        for (int k = 0; k < x.size(0) / 16; k++)
        {
            if (t % 9 == k) return;
            GroupMemoryBarrierWithGroupSync();
        }
        r = WaveActiveSum(x[t]);""",
        lambda x: summed_over(x, (LANES % 7 != 0) & (LANES % 9 > 3)),
    ),
}


def summed_over(x, active):
    return active * np.repeat((x * active).reshape(2, 32).sum(1), 32)


@pytest.mark.parametrize("name", REJOINING)
def test_the_same_lanes_meet_in_a_launch_and_its_derivatives(ad, name):
    body, oracle = REJOINING[name]
    module = load(f"""float some(float v, int t) {{ if (t % 3 == 0) return 0; return WaveActiveSum(v); }}
        [CUDAKernel] void k(DiffTensorView x, DiffTensorView y)
        {{ int t = cudaThreadIdx().x; float r = 0; {body} y[t] = r; }}""")
    check(lambda x: module.k(x=x).launchRaw((64, 1, 1), (1, 1, 1)), oracle, ad.Float(np.sin(LANES)))
