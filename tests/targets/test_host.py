"""CUDA C++ built as host code, with each compiler that is installed."""

import ctypes
import functools
import itertools
import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import drjit as dr
import numpy as np
import pytest

from slang2drjit.frontend.slang.client import request
from slang2drjit.model.errors import CompileError, UnsupportedCapability
from slang2drjit.model.platforms import WINDOWS, find_library
from slang2drjit.runtime.devices.libraries import load_library as load
from slang2drjit.targets.cpu import host

OK, DEADLOCK, FAULT = 0, 1, 3
POOL = ctypes.CDLL(str(find_library("nanothread", Path(dr.__file__).parent)))
START = r"""
#define SLANG_CUDA_ENABLE_HALF 1
#include "slang-cuda-prelude.h"
struct Args { void *a, *b, *c; };
#define KERNEL(name, A, B, C)                                                       \
    __device__ void name##_work(uint i, A* a, B* b, C* c);                          \
    __device__ void name##_body(const Args& args) {                                 \
        uint3 t = threadIdx, b = blockIdx, n = blockDim, g = gridDim;               \
        uint block = (b.z * g.y + b.y) * g.x + b.x;                                 \
        uint i = ((block * n.z + t.z) * n.y + t.y) * n.x + t.x;                     \
        name##_work(i, (A*)args.a, (B*)args.b, (C*)args.c);                         \
    }                                                                               \
    S2D_ENTRY(name, Args, name##_body)                                              \
    __device__ void name##_work(uint i, A* a, B* b, C* c)
"""
MATH = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
FAULTS = """
KERNEL(wild, int, int, int) { *(volatile int*)(size_t)a[0] = 1; }
__device__ __noinline__ int descend(volatile int* above, int depth) {
    volatile int local[999];
    local[0] = above[0];
    return depth ? descend(local, depth - 1) + local[0] : 0;
}
KERNEL(deep, int, int, int) { b[i] = descend(a, a[0]); }
KERNEL(big_array, int, int, int) {
    volatile int local[120000];
    for (int k = 0; k < 120000; k += 1000) local[k] = k + i;
    b[i] = local[a[0]];
}
"""
PLAIN = """
KERNEL(place, uint3, uint3, uint) { a[i] = threadIdx; b[i] = blockIdx; c[i]++; }
KERNEL(private_sum, long long, int, int) { a[s2d_worker()] += i; }
KERNEL(guarded, float, int, float) { if (b[i]) c[i] = a[i] * a[i]; }
KERNEL(ranges, uint, uint, uint) {
    const uint shifted = i + uint(size_t(b)), end = size_t(c);
    if (shifted < end) a[i] += 1;
    if (int(shifted) < int(end)) a[i] += 2;
    if (s2d_uniform(end % 2)) a[i] += 4;
    const uint index[] = {shifted, 100}, sizes[] = {end, end};
    if (s2d_in_bounds<2>(end != 256, index, sizes)) a[i] += 8;
}
KERNEL(overlap, uint, uint, uint) { a[i] = b[0] + i; c[0] += a[i]; a[i] += b[i] + c[1]; }
KERNEL(local_array, int, int, int) {
    int local[40];
    for (int k = 0; k < 40; k++) local[k] = k * i;
    local[a[i]] += 1;
    b[i] = local[39 - a[i]] + local[a[i]];
}
KERNEL(tiny, float, int, int) { a[i] *= 0.5f; }
KERNEL(divide, int, int, int4) {
    int2 both = make_int2(a[i]) / make_int2(b[i]);
    c[i] = make_int4(a[i] / b[i], a[i] % b[i], both.y, 7 * a[i] / b[i] * 3);
}
KERNEL(divide_in_place, int, int, long long) { a[i] /= b[i]; c[i] %= b[i]; }
KERNEL(narrow, double, __half, __half) { b[i] = __half(a[i]); c[i] = __half(float(a[i])); }
KERNEL(widen, __half, float, int) { b[i] = a[i]; }
KERNEL(half_math, __half, __half, __half4) {
    c[i] = make___half4(a[i] + b[i], a[i] * b[i], a[i] / b[i], F16_fma(a[i], b[i], a[i]));
}
KERNEL(atomics, int, double, __half) {
    atomicAdd(a, 1), atomicMin(a + 1, -i), atomicMax(a + 2, i), atomicOr(a + 3, 1 << i % 20);
    atomicXor(a + 4, i * i), atomicInc((uint*)a + 5, 6), __slang_atomic_reduce_add(a + 6, 2, 0);
    for (int old = 0, seen; (seen = atomicCAS(a + 7, old, old + 3)) != old;) old = seen;
    atomicAdd(b, 0.5 * i);
    if (i % 64 == 0) atomicAdd(c + 1, __half(1));
}
KERNEL(bits, uint, uint4, int) {
    b[i] = make_uint4(__popc(a[i]), __clz(a[i]), __brev(a[i]), __byte_perm(a[i], 0, 0x0123));
}
KERNEL(test_pow, float, float, float) { c[i] = powf(a[i], b[i]); }
""" + "".join(f"KERNEL(test_{f}, float, float, int) {{ b[i] = {f}f(a[i]); }}\n" for f in MATH)
COOPERATIVE = """
KERNEL(reverse, int, int, int) {
    __shared__ int tile[1024];
    const uint n = blockDim.x * blockDim.y * blockDim.z;
    tile[i % n] = a[i];
    c[i] = __syncthreads_count(a[i] & 1);
    b[i] = tile[n - 1 - i % n];
}
KERNEL(leave_early, int, int, int) {
    if (i % 3 == 1) return;
    a[i] = __syncthreads_count(1);
    b[i] = __reduce_add_sync(~0u, 1);
}
KERNEL(shuffles, int4, uint, int) {
    a[i] = make_int4(__shfl_sync(~0u, i, 9, 8), __shfl_up_sync(~0u, i, 3, 16),
                     __shfl_down_sync(~0u, i, 3, 16), __shfl_xor_sync(~0u, i, 5));
    b[i] = __match_any_sync(~0u, double(i % 4));
}
__device__ __noinline__ uint company() { return __activemask(); }
KERNEL(active, uint, uint, uint) {
    if (i % 2) a[i] = company(); else b[i] = company() + 1;
    for (uint k = 0; k < i % 4; k++) c[i] = __activemask();
    c[32 + i] = company();
}
KERNEL(stuck, int, int, int) { if (i == a[0]) __syncthreads(); else __syncwarp(); }
KERNEL(poll, int, int, int) {
    if (i == 32) atomicExch(a, 1);
    while (!__any_sync(~0u, atomicAdd(a, 0))) {}
}
"""


@functools.cache
def prelude():
    return request("the prelude", "cuda_prelude").decode()


def build(source, compiler=None, headers=(), flags=(), **options):
    return host.compile_library(
        START + source,
        headers={host.PRELUDE: prelude(), **dict(headers)},
        flags=flags,
        compiler=compiler,
        **{"fast_math": False, "cooperative": False, **options},
    )


def run(entry, *arrays, grid=None, block=(64, 1, 1), workers=4):
    grid = grid or (len(arrays[0]) // block[0], 1, 1)
    args = (ctypes.c_void_p * 3)(*(a if isinstance(a, int) else a.ctypes.data for a in arrays))
    sizes = (ctypes.c_uint32 * 6)(*grid, *block)
    return entry(args, sizes, workers, POOL.task_submit_dep, POOL.task_wait_and_release, 0)


def zeros(*shape, dtype=np.int32):
    return np.zeros(shape, dtype)


@pytest.fixture(scope="module", params=host.find_compilers(), ids=lambda compiler: compiler.kind)
def compiler(request):
    return request.param


@pytest.fixture(scope="module")
def plain(compiler):
    return load(build(PLAIN + FAULTS, compiler))


@pytest.fixture(scope="module")
def portable():
    return load(build(PLAIN, portable=True))


@pytest.fixture(scope="module")
def fibers(compiler):
    return load(build(COOPERATIVE + FAULTS, compiler, cooperative=True))


@pytest.mark.parametrize("workers", [1, 4])
def test_every_thread_runs_once_in_its_place(plain, workers):
    grid, block = (7, 5, 3), (9, 2, 4)
    threads, blocks, visits = zeros(7560, 3), zeros(7560, 3), zeros(7560)
    assert run(plain.place, threads, blocks, visits, grid=grid, block=block, workers=workers) == OK
    expected = np.array(list(np.ndindex(*grid[::-1], *block[::-1])))[:, ::-1]
    np.testing.assert_array_equal(np.hstack([threads, blocks]), expected)
    assert (visits == 1).all()


def test_workers_never_share_a_number_even_in_concurrent_launches(plain):
    def total(_):
        sums = zeros(8, dtype=np.int64)
        assert run(plain.private_sum, sums, grid=(1 << 15, 1, 1), workers=3) == OK
        return sums[:3].sum()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, range(16))) == {np.arange(1 << 21).sum()}


def test_a_guarded_store_writes_only_where_it_should(plain):
    rng = np.random.default_rng(0)
    x, y = rng.random(4096, np.float32), np.full(4096, -1, np.float32)
    wanted = np.int32(rng.random(4096) < np.linspace(-0.5, 1.5, 4096))
    assert run(plain.guarded, x, wanted, y, block=(256, 1, 1)) == OK
    np.testing.assert_array_equal(y, np.where(wanted, x * x, -1))


def test_lifted_range_checks_are_right_at_every_edge(plain):
    edges = [0, 1, 100, 255, 256, 2**31 - 100, 2**31 - 1, 2**31, 2**31 + 99, 2**32 - 100, 2**32 - 1]
    for shift, end in itertools.product(edges, edges):
        out, limits = zeros(512), np.uint32([shift, end])
        assert run(plain.ranges, out, shift, end, block=(256, 1, 1), workers=1) == OK
        shifted = np.arange(512, dtype=np.uint32) + limits[0]
        signed = shifted.view(np.int32) < limits.view(np.int32)[1]
        both = (shifted < end) & (end > 100 and end != 256)
        np.testing.assert_array_equal(out, (shifted < end) + 2 * signed + 4 * (end % 2) + 8 * both)


def test_vectorised_threads_see_overlapping_arguments(plain):
    for b, c in itertools.product([0, 3, 200, 300], [0, 5, 255, 600]):
        memory = np.arange(700, dtype=np.uint32)
        expected = memory.tolist()
        for i in range(256):
            expected[i] = expected[b] + i
            expected[c] += expected[i]
            expected[i] += expected[b + i] + expected[c + 1]
        assert run(plain.overlap, memory[:256], memory[b:], memory[c:], block=(256, 1, 1)) == OK
        assert memory.tolist() == [value % 2**32 for value in expected]


def test_vectorised_threads_keep_their_own_local_arrays(plain):
    places, out = np.random.default_rng(0).integers(0, 40, 512, np.int32), zeros(512)
    assert run(plain.local_array, places, out, block=(256, 1, 1)) == OK
    np.testing.assert_array_equal(out, 39 * np.arange(512) + 1)


def test_subnormals_survive_on_the_pools_threads(plain):
    x = np.full(1 << 20, 2.0**-140, np.float32)
    assert run(plain.tiny, x) == OK
    assert (x.view(np.int32) == 1 << 8).all()


def test_integer_division_never_traps(plain):
    a, b = np.int32([7, -7, 5, -(2**31), 9]), np.int32([2, 2, 0, -1, -1])
    out = zeros(5, 4)
    assert run(plain.divide, a, b, out, block=(5, 1, 1)) == OK
    np.testing.assert_array_equal(out[:, 0], [3, -3, -1, -(2**31), -9])
    np.testing.assert_array_equal(out[:, 1], [1, -1, -1, 0, 0])
    np.testing.assert_array_equal(out[:, 2], out[:, 0])
    np.testing.assert_array_equal(out[:2, 3], [72, -72])
    wide = np.int64([2**40 + 1] * 5)
    assert run(plain.divide_in_place, a, b, wide, block=(5, 1, 1)) == OK
    assert (a[[0, 1, 4]].tolist(), wide[[0, 4]].tolist()) == ([3, -3, -9], [1, 0])


@np.errstate(all="ignore")
def test_half_is_rounded_correctly(plain, portable):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ties = (np.float64(every) + np.float64(np.roll(every, 1))) / 2
    near = np.concatenate(
        [ties, ties * (1 + 1e-12), ties * (1 - 1e-12), np.float64(every) * 1.0004]
    )
    other = np.random.default_rng(0).permutation(every)
    x, y = np.float64(every), np.float64(other)
    for library in (plain, portable):
        wide = zeros(1 << 16, dtype=np.float32)
        assert run(library.widen, every, wide) == OK
        np.testing.assert_array_equal(wide, x)
        from_double, from_float = zeros(2, len(near), dtype=np.float16)
        assert run(library.narrow, near, from_double, from_float) == OK
        np.testing.assert_array_equal(from_double, np.float16(near))
        np.testing.assert_array_equal(from_float, np.float16(np.float32(near)))
        out = zeros(1 << 16, 4, dtype=np.float16)
        assert run(library.half_math, every, other, out) == OK
        np.testing.assert_array_equal(out.T, np.float16([x + y, x * y, x / y, x * y + x]))


def test_atomics_lose_nothing(plain):
    n = 1 << 16
    ints, doubles, halves = zeros(8), zeros(1, dtype=np.float64), zeros(2, dtype=np.float16)
    assert run(plain.atomics, ints, doubles, halves, grid=(n // 64, 1, 1)) == OK
    squares = np.bitwise_xor.reduce(np.arange(n, dtype=np.int32) ** 2)
    assert ints.tolist() == [n, 1 - n, n - 1, 2**20 - 1, squares, n % 7, 2 * n, 3 * n]
    assert (doubles[0], *halves) == (n * (n - 1) / 4, 0, n // 64)


def test_bit_intrinsics(plain):
    x = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32) >> np.arange(64, dtype=np.uint32)
    out = zeros(64, 4, dtype=np.uint32)
    assert run(plain.bits, x, out) == OK
    assert out.tolist() == [
        [v.bit_count(), 32 - v.bit_length(), int(f"{v:032b}"[::-1], 2), swapped]
        for v, swapped in zip(x.tolist(), x.byteswap().tolist(), strict=True)
    ]


SPECIAL = np.float32([0, 1, 2, 3, 0.5, 1e-45, 1e-38, 3.4e38, 2**24 - 1, 88.7, 104, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def assert_within_two_ulp(actual, exact):
    rounded = np.float32(exact)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert (np.signbit(actual) == np.signbit(rounded))[finite].all()
    ulp = np.spacing(np.minimum(np.abs(rounded), np.float32(3e38)))
    assert (np.abs(actual - exact) / ulp)[finite].max() <= 2


@pytest.mark.parametrize("name", MATH)
@np.errstate(all="ignore")
def test_functions_are_accurate_for_all_floats(plain, portable, name):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, 1 << 17, np.uint32).view(np.float32)
    quarter_turns = np.arange(1 << 15) * (np.pi / 2)
    x = np.float32(np.concatenate([anything, quarter_turns, rng.normal(0, 2, 1 << 17)]))
    x[: len(SPECIAL)] = SPECIAL
    for library in (plain, portable):
        y = np.empty_like(x)
        assert run(library[f"test_{name}"], x, y) == OK
        assert_within_two_ulp(y, MATH[name](np.float64(x)))


@np.errstate(all="ignore")
def test_pow_is_accurate_and_knows_its_special_cases(plain, portable):
    rng = np.random.default_rng(0)
    x = np.float32(np.exp(rng.normal(0, 1, 1 << 17) ** 3))
    y = np.float32(rng.uniform(-110, 95, len(x)) / np.log(x))
    x[::3], y[::6] = -x[::3], np.rint(y[::6])
    x[: len(SPECIAL) ** 2], y[: len(SPECIAL) ** 2] = np.reshape(
        np.meshgrid(SPECIAL, SPECIAL), (2, -1)
    )
    for library in (plain, portable):
        out = np.empty_like(x)
        assert run(library.test_pow, x, y, out) == OK
        assert_within_two_ulp(out, np.float64(x) ** np.float64(y))


@pytest.mark.parametrize("block", [(1, 1, 1), (45, 1, 1), (5, 4, 3), (1024, 1, 1)])
def test_shared_memory_and_barriers(fibers, block):
    size = np.prod(block)
    x = np.random.default_rng(0).integers(0, 1000, (24, size), np.int32)
    y, odd = zeros(2, 24, size)
    assert run(fibers.reverse, x, y, odd, grid=(4, 3, 2), block=block) == OK
    np.testing.assert_array_equal(y, x[:, ::-1])
    assert (odd == (x & 1).sum(1, keepdims=True)).all()


def test_threads_that_ended_hold_nothing_up(fibers):
    in_block, in_warp = zeros(2, 40)
    assert run(fibers.leave_early, in_block, in_warp, block=(40, 1, 1)) == OK
    stays = np.arange(40) % 3 != 1
    np.testing.assert_array_equal(in_block, stays * 27)
    np.testing.assert_array_equal(in_warp, stays * np.repeat([21, 6], [32, 8]))


def test_shuffles_keep_to_their_segment(fibers):
    out, equal, i = zeros(64, 4), zeros(64, dtype=np.uint32), np.arange(64)
    assert run(fibers.shuffles, out, equal) == OK
    up, down = np.where(i % 16 >= 3, i - 3, i), np.where(i % 16 < 13, i + 3, i)
    np.testing.assert_array_equal(out.T, [i // 8 * 8 + 1, up, down, i ^ 5])
    np.testing.assert_array_equal(equal, 0x11111111 << i % 4)


def test_the_active_mask_splits_at_branches_and_joins_after_them(fibers):
    odd, even, rest = (zeros(n, dtype=np.uint32) for n in (32, 32, 64))
    assert run(fibers.active, odd, even, rest, block=(32, 1, 1)) == OK
    assert (set(odd[1::2]), set(even[::2])) == ({0xAAAAAAAA}, {0x55555555 + 1})
    assert rest[:4].tolist() == [0, 0xEEEEEEEE, 0xCCCCCCCC, 0x88888888]
    assert set(rest[32:]) == {0xFFFFFFFF}


def test_a_deadlock_is_reported(fibers):
    assert run(fibers.stuck, np.int32([700]), grid=(20, 1, 1)) == DEADLOCK
    assert run(fibers.stuck, np.int32([-1]), grid=(20, 1, 1)) == OK


def test_a_warp_can_wait_for_a_later_one(fibers):
    assert run(fibers.poll, zeros(1), grid=(1, 1, 1)) == OK


@pytest.mark.parametrize("workers", [1, 4])
def test_a_fault_ends_only_the_launch(plain, fibers, workers):
    out = zeros(16)
    launch = functools.partial(run, grid=(4, 1, 1), block=(4, 1, 1), workers=workers)
    for library in (plain, fibers):
        assert launch(library.wild, np.int32([8])) == FAULT
        for _ in range(3):  # on Windows, each overflow uses up guard pages
            assert launch(library.deep, np.int32([1 << 30]), out) == FAULT
        assert launch(library.big_array, np.int32([119000]), out) == OK
        np.testing.assert_array_equal(out, 119000 + np.arange(16))


def test_a_fault_outside_a_kernel_still_ends_the_process(tmp_path):
    (tmp_path / "a.so").write_bytes(build(FAULTS))
    script = f"""
import ctypes, faulthandler, os
if os.name == "posix":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
entry, address = ctypes.CDLL({str(tmp_path / "a.so")!r}).wild, ctypes.c_int(8)
sizes = (ctypes.c_uint * 6)(*[1] * 6)
for switch in (faulthandler.enable, faulthandler.disable):
    switch()
    print(entry((ctypes.c_void_p * 3)(ctypes.addressof(address)), sizes, 1, None, None), flush=True)
# On Windows, ctypes would turn the fault into an exception.
faulthandler._read_null() if os.name == "nt" else ctypes.string_at(8)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    crashed = 0xC0000005 if WINDOWS else -signal.SIGSEGV
    assert (result.stdout.split(), result.returncode) == ([b"3", b"3"], crashed)


@pytest.mark.parametrize(("real", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_the_systems_library_has_every_function_and_constants_are_set_up(real, dtype):
    unary = [
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "atanh",
        "expm1",
        "log1p",
        "log10",
        "erf",
        "erfc",
        "lgamma",
    ]
    x, y = 0.625, 1.75
    expected = {f"{name}(x)": getattr(math, name)(x) for name in unary}
    expected |= {
        f"{f}(y, x)": getattr(math, f)(y, x) for f in ("fmod", "remainder", "atan2", "hypot")
    }
    expected |= {
        "acosh(y) + tgamma(y) + cbrt(y)": math.acosh(y) + math.gamma(y) + y ** (1 / 3),
        "ldexp(x, int(y)) + frexp(y, &power) + modf(y, &whole)": 1.25 + 0.875 + 0.75,
        "round(y) + logb(y) + fdim(y, x) + nextafter(x, y)": 2 + 0 + 1.125 + x,
        "sin(x * 1e9f) + cos(x * 1e9f) + exp10(x)": math.sin(x * 1e9) + math.cos(x * 1e9) + 10**x,
        "start": math.erf(0.5),
    }
    stores = "".join(f"b[{k}] = {code};" for k, code in enumerate(expected))
    source = f"""
    static volatile float seed = 0.5f;
    static const float start = erff(seed);
    KERNEL(k, {real}, {real}, int) {{ {real} x = a[0], y = a[1], whole; int power; {stores} }}"""
    out = zeros(len(expected), dtype=dtype)
    assert run(load(build(source, portable=True)).k, dtype([x, y]), out, grid=(1, 1, 1)) == OK
    np.testing.assert_allclose(out, [*expected.values()], rtol=2e-6)


def test_headers_flags_and_printf(tmp_path, capfd):
    (tmp_path / "on disk.h").write_text("#define ON_DISK 100\n")
    headers = {
        "../up.cuh": '#include <cuda_runtime.h>\n#include "/a/b.cuh"',
        "/a/b.cuh": "#define B 3",
    }
    source = """
    #include "../up.cuh"
    #include "on disk.h"
    KERNEL(k, float, int, int) { printf("%d / %d", ON_DISK + B + FLAG, isnan(a[0] * 0)); }
    """
    flags = ["--use_fast_math", "-D", "FLAG=20", f"--include-path={tmp_path}", "-o", "elsewhere"]
    library = load(build(source, headers=headers, flags=flags, fast_math=True))
    assert run(library.k, np.float32([np.inf]), block=(1, 1, 1)) == OK
    assert capfd.readouterr().out == "123 / 1"


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("a[0] = nothing;", CompileError, "mine.slang:7.*nothing"),
        ('asm volatile("bar.sync 0;");', UnsupportedCapability, "mine.slang:7.*inline PTX"),
        ("\n#include <cuda_bf16.h>\n", UnsupportedCapability, "mine.slang:8.*<cuda_bf16.h>"),
        ("a[0] = tex2D<float>(0, 0, 0);", UnsupportedCapability, "mine.slang:7.*texture"),
    ],
)
def test_errors_name_the_users_line(compiler, code, error, message):
    with pytest.raises(error, match=message):
        build(f'#line 7 "mine.slang"\nKERNEL(k, int, int, int) {{ {code} }}', compiler)


def test_a_slow_compiler_is_stopped(monkeypatch):
    prelude()
    monkeypatch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", "0.01")
    with pytest.raises(CompileError, match="did not finish"):
        build(PLAIN)


def test_a_missing_compiler_says_what_to_install(monkeypatch, tmp_path):
    prelude()
    before = host.identity()
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert host.identity() != before
    with pytest.raises(CompileError, match=r'pip install "slang2drjit\[cpu\]"'):
        build("")
