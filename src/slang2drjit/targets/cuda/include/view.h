// A launch's arguments, and checked access to its views. abi.py is the twin of the structs here.
//
// cuda/unit.py defines the S2D_ settings before it includes this. A handle is nearly always a
// constant, so the tests of S2D_RANK, S2D_OWNED and their kin cost nothing.
#pragma once

#define TensorView StockTensorView
#include "slang-cuda-prelude.h"
#undef TensorView

#define S2D_FUNCTION static __device__ __forceinline__
#define S2D_UNROLL _Pragma("unroll")
#define S2D_ROLLED _Pragma("unroll 1")

// Slang calls these, but its prelude lacks them.
#define F64_asinh asinh
#define F64_acosh acosh
#define F64_atanh atanh
#define I32_sign(x) (((x) > 0) - ((x) < 0))
#define I64_sign I32_sign
typedef const char* String;  // what printf is given for %s

#ifdef S2D_HOST
#define S2D_PRELOADED(handle) false
typedef size_t S2DOffset;  // 32-bit wrap-around would stop loops from vectorising
#else
#define S2D_PRELOADED S2D_LONG_ROW
typedef uint S2DOffset;  // in elements, of which a Dr.Jit array has fewer than 2^32
#define S2D_ENTRY(name, Args, body) \
    extern "C" __global__ void S2D_BOUNDS name(const __grid_constant__ Args args) { body(args); }
#endif

enum : uint { S2D_FRESH = 1, S2D_CONSTANT = 2, S2D_WRITABLE = 4 };
enum : uint { S2D_OUT_OF_RANGE = 1, S2D_TOO_FEW_INDICES, S2D_REPEATED, S2D_LOCAL_ARRAY, S2D_NOT_FINITE = 6 };

struct S2DShape {
    uint sizes[5];  // 1 past the rank
    uint rank, count, flags, copies, pitch;
};

struct S2DReport {
    uint ready, kind, subject, indices, index[5], rank, sizes[5];
};

struct S2DArgs {
    void* buffers[2 * S2D_SLOTS];  // by handle; or the value itself, for S2D_CONSTANT
    double* sums[S2D_SLOTS];       // striped copies of a gradient; or marks, for s2d_mark_once
    uint64_t* tape;
    uint64_t scalars[S2D_SCALAR_WORDS + 1];  // values or addresses; a mask; the tape's depth,
                                             // or the grid that is merged or looped over
    S2DShape shapes[S2D_SLOTS];
    S2DReport* report;  // in the host's memory
    uint64_t epoch;     // grows each time that the host has read a report
};
static_assert(sizeof(S2DArgs) == S2D_ARGUMENT_BYTES, "abi.py and view.h disagree");

// What one thread keeps in registers. A fault is only noted, so that no access has to branch.
struct S2DThread {
    const S2DArgs& args;
    // Read once, since NVRTC does not see that two reads of an argument agree.
    const uint even_sizes[3] = {S2D_EVEN_SIZES(args)};
    uint fault, fault_index[5];
    uint draws;
    uint3 block;  // only if blocks are merged or looped over
    bool interior;  // only on the host: the indices in S2D_BOUNDED are known to be in range
    S2DOffset x;    // such a thread's position, in a form that visibly does not wrap round
    double carried[S2D_CARRIED + 1];  // what it adds to elements that all threads share
    bool touched[S2D_CELLS + 1];
    float sums[S2D_CELLS + 1];  // or preloaded values
    double wide_sums[S2D_CELLS + 1];
};

// The stock members are there for inline CUDA.
struct TensorView : StockTensorView {
    int number;  // the handle plus one
};

template <int N> struct S2DIndex { uint i[N]; };
template <class... I> S2D_FUNCTION S2DIndex<sizeof...(I)> s2d_index(I... i) { return {{uint(i)...}}; }
S2D_FUNCTION S2DIndex<1> s2d_index(uint1 i) { return {{i.x}}; }
S2D_FUNCTION S2DIndex<2> s2d_index(uint2 i) { return {{i.x, i.y}}; }
S2D_FUNCTION S2DIndex<3> s2d_index(uint3 i) { return {{i.x, i.y, i.z}}; }
S2D_FUNCTION S2DIndex<4> s2d_index(uint4 i) { return {{i.x, i.y, i.z, i.w}}; }

S2D_FUNCTION uint s2d_position(const S2DThread& s2d, int axis) {
    const uint3 at = (S2D_MERGED || S2D_LOOPED ? s2d.block : blockIdx) * blockDim + threadIdx;
    return axis == 0 ? at.x : axis == 1 ? at.y : at.z;
}

template <class T> S2D_FUNCTION T s2d_from_bits(uint64_t bits) {
    T value;
    memcpy(&value, &bits, sizeof(T) < 8 ? sizeof(T) : 8);
    return value;
}

// ---- Shapes

S2D_FUNCTION uint s2d_rank(const S2DThread& s2d, int handle) {
    const int slot = handle / 2;
    return S2D_RANK(slot) ? S2D_RANK(slot) : s2d.args.shapes[slot].rank;
}

S2D_FUNCTION uint s2d_size(const S2DThread& s2d, int handle, uint axis) {
    const int slot = handle / 2;
    if (axis >= (S2D_RANK(slot) ? S2D_RANK(slot) : 5)) return 1;
    if (S2D_ROW(slot) && axis + 1 == S2D_RANK(slot)) return S2D_ROW(slot);
    // The same number, but now the compiler can see which views share it, and that constant indices
    // are below it.
    const uint size = S2D_SIZE(s2d, slot, axis), least = S2D_LEAST(slot, axis);
    return size < least ? least : size;
}

// How many elements one step along an axis skips.
S2D_FUNCTION uint s2d_step(const S2DThread& s2d, int handle, uint axis) {
    if (S2D_IN_RANGE(handle / 2)) return 1;
    uint step = 1;
#pragma unroll
    for (uint later = 1; later < 5; later++) step *= later > axis ? s2d_size(s2d, handle, later) : 1;
    return step;
}

template <bool strides> struct S2DAxes {
    const S2DThread& s2d;
    int handle;
    __device__ __forceinline__ uint operator[](uint axis) const {
        return strides ? s2d_step(s2d, handle, axis) * S2D_ELEMENT_BYTES(handle / 2)
                       : s2d_size(s2d, handle, axis);
    }
};
S2D_FUNCTION S2DAxes<false> s2d_sizes(const S2DThread& s2d, int handle) { return {s2d, handle}; }
S2D_FUNCTION S2DAxes<true> s2d_strides(const S2DThread& s2d, int handle) { return {s2d, handle}; }

S2D_FUNCTION bool s2d_flag(const S2DThread& s2d, int handle, uint flag) {
    if (const int known = S2D_FLAGS(handle); known >= 0) return known & flag;
    return s2d.args.shapes[handle / 2].flags & flag << handle % 2 * 3;
}

S2D_FUNCTION bool s2d_present(const S2DThread& s2d, int handle) {
    return S2D_PRESENT(handle) || (!S2D_ABSENT(handle) && s2d.args.buffers[handle]);
}

// ---- Arguments

S2D_FUNCTION TensorView s2d_view(const S2DThread& s2d, int handle) {
    TensorView view;
    view.data = (uint8_t*)s2d.args.buffers[handle];
#pragma unroll
    for (uint axis = 0; axis < 5; axis++) {
        view.sizes[axis] = s2d_sizes(s2d, handle)[axis];
        view.strides[axis] = s2d_strides(s2d, handle)[axis];
    }
    view.dimensionCount = s2d_rank(s2d, handle);
    view.number = handle + 1;
    return view;
}

// A view read from past the end of an array of them is all zeros, and has no handle.
S2D_FUNCTION int s2d_handle(const TensorView& view, int fallback) {
    return view.number ? view.number - 1 : fallback;
}

S2D_FUNCTION bool s2d_by_address(const S2DThread& s2d, int scalar) {
    return S2D_INDIRECT && s2d.args.scalars[S2D_SCALARS + scalar / 64] >> scalar % 64 & 1;
}

template <class T> S2D_FUNCTION T s2d_scalar(const S2DThread& s2d, int scalar) {
    const uint64_t word = s2d.args.scalars[scalar];
    return s2d_by_address(s2d, scalar) ? *(const T*)word : s2d_from_bits<T>(word);
}

// ---- Faults

template <int N>
S2D_FUNCTION void s2d_note(S2DThread& s2d, bool bad, uint kind, uint subject, S2DIndex<N> index) {
    // A view's fault replaces an earlier one, which spares a test at every access. A local array's
    // does not, since an overrun of [MaxIters] leads to more of them.
    const bool noted = S2D_CHECKS && bad && (kind < S2D_LOCAL_ARRAY || !s2d.fault);
    s2d.fault = noted ? kind << 28 | N << 24 | subject : s2d.fault;
#pragma unroll
    for (int k = 0; k < N; k++) s2d.fault_index[k] = noted ? index.i[k] : s2d.fault_index[k];
}

static __device__ unsigned long long s2d_reported_epoch;

// The first thread to fault since the host last looked tells it. Nothing waits for that.
S2D_FUNCTION bool s2d_start_report(S2DReport* report, uint64_t epoch, uint fault) {
    if (*(volatile unsigned long long*)&s2d_reported_epoch >= epoch) return false;
    if (atomicMax(&s2d_reported_epoch, epoch) >= epoch) return false;
    report->kind = fault >> 28, report->indices = fault >> 24 & 15, report->subject = fault & 0xffffff;
    return true;
}

S2D_FUNCTION void s2d_send_report(S2DReport* report) {
    __threadfence_system();
    *(volatile uint*)&report->ready = 1;
}

static __device__ __noinline__ void s2d_report(
    S2DReport* report, uint64_t epoch, uint fault, uint i0, uint i1, uint i2, uint i3, uint i4,
    uint rank, uint s0, uint s1, uint s2, uint s3, uint s4) {
    if (!s2d_start_report(report, epoch, fault)) return;
    uint *i = report->index, *s = report->sizes;
    i[0] = i0, i[1] = i1, i[2] = i2, i[3] = i3, i[4] = i4;
    report->rank = rank, s[0] = s0, s[1] = s1, s[2] = s2, s[3] = s3, s[4] = s4;
    s2d_send_report(report);
}

// Inlined: a call in the middle of a kernel would cost every thread some twenty registers.
S2D_FUNCTION void s2d_report_array(const S2DArgs& args, uint fault, uint index, uint length) {
    if (!s2d_start_report(args.report, args.epoch, fault)) return;
    args.report->index[0] = index, args.report->index[1] = length;
    s2d_send_report(args.report);
}

// ---- Access

// The usual case, in a form that the host compiler lifts out of its loop (see the CPU's loop.h).
template <int N> S2D_FUNCTION bool s2d_plainly(const S2DThread& s2d, int handle, S2DIndex<N> index) {
#ifdef S2D_HOST
    return s2d.interior && !S2D_BOUNDED(handle) &&
           s2d_in_bounds<N>(s2d_step(s2d, handle, N - 1) == 1 && s2d_present(s2d, handle), index.i,
                            s2d.args.shapes[handle / 2].sizes);
#else
    return false;
#endif
}

// A bit for each place of an index that needs no check.
S2D_FUNCTION uint s2d_known_places(const S2DThread& s2d, int handle) {
#ifdef S2D_HOST
    return s2d.interior ? S2D_BOUNDED(handle) : 0;
#else
    return 0;
#endif
}

template <int N> S2D_FUNCTION bool s2d_contains(const S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (s2d_plainly(s2d, handle, index)) return true;
    const uint known = s2d_known_places(s2d, handle);
    bool inside = known || s2d_step(s2d, handle, N - 1) != 0;
#pragma unroll
    for (int k = 0; k < N; k++) inside &= (known >> k & 1) | (index.i[k] < s2d_size(s2d, handle, k));
    return inside;
}

template <int N> S2D_FUNCTION bool s2d_is_element(const S2DThread& s2d, int handle, S2DIndex<N> index) {
    return s2d_contains(s2d, handle, index) & (s2d_step(s2d, handle, N - 1) == 1);
}

template <int N>
S2D_FUNCTION S2DOffset s2d_offset(const S2DThread& s2d, int handle, S2DIndex<N> index) {
    S2DOffset offset = 0;
#pragma unroll
    for (int k = 0; k < N; k++) {
        const bool along = k == S2D_ALONG(handle) && s2d_known_places(s2d, handle);
        offset = offset * s2d_size(s2d, handle, k) + (along ? s2d.x : index.i[k]);
    }
    return offset * s2d_step(s2d, handle, N - 1);
}

// Whether an access may go ahead. One with too few indices does, at index 0 of the other axes.
template <int N> S2D_FUNCTION bool s2d_check(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (S2D_IN_RANGE(handle / 2) || (!S2D_CHECKS && !S2D_QUIET(handle))) return s2d_present(s2d, handle);
    if (s2d_plainly(s2d, handle, index)) return true;
    const bool inside = s2d_contains(s2d, handle, index);
    if (S2D_QUIET(handle)) return inside && s2d_present(s2d, handle);  // a texture: it is no fault
    const bool whole = s2d_known_places(s2d, handle) || s2d_step(s2d, handle, N - 1) == 1;
    s2d_note(s2d, !(inside & whole), inside ? S2D_TOO_FEW_INDICES : S2D_OUT_OF_RANGE, handle / 2, index);
    return inside && s2d_present(s2d, handle);
}

template <class T, int N>
S2D_FUNCTION T* s2d_address(const S2DThread& s2d, int handle, S2DIndex<N> index) {
    return (T*)s2d.args.buffers[handle] + s2d_offset(s2d, handle, index);
}

template <int N> S2D_FUNCTION int s2d_cell(int handle, S2DIndex<N> index) {
    const uint* i = index.i;
    return S2D_CELL(handle, i);
}

template <int N> S2D_FUNCTION void s2d_preload_cell(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (s2d_contains(s2d, handle, index))
        s2d.sums[s2d_cell(handle, index)] = *s2d_address<float>(s2d, handle, index);
}

// A thread's first K floats along the last axis. Each lane's are far from the next one's, so a load
// of one float takes as long as a load of four.
template <int K, int N>
S2D_FUNCTION void s2d_preload_row(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (!S2D_PRELOADED(handle)) return;
    const float4* row = (const float4*)s2d_address<float>(s2d, handle, index);
    float* cells = s2d.sums + s2d_cell(handle, index);
    index.i[N - 1] = K - 1;
    if (s2d_is_element(s2d, handle, index) && size_t(row) % sizeof(float4) == 0) {
        S2D_UNROLL for (int k = 0; k < K; k += 4) {
            const float4 four = row[k / 4];
            cells[k] = four.x, cells[k + 1] = four.y, cells[k + 2] = four.z, cells[k + 3] = four.w;
        }
    } else {
        S2D_UNROLL for (int k = 0; k < K; k++) index.i[N - 1] = k, s2d_preload_cell(s2d, handle, index);
    }
}

template <class T, int N> S2D_FUNCTION T s2d_load(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if constexpr (sizeof(T) == sizeof(float)) {
        if (const int cell = s2d_cell(handle, index); cell >= 0 && (S2D_MERGED || S2D_PRELOADED(handle))) {
            s2d_check(s2d, handle, index);
            return *(const T*)&s2d.sums[cell];  // T is float: no other type is preloaded
        }
    }
#ifndef S2D_HOST
    // Two features of a grid's corner ask for the same word, which is then loaded once.
    if (const uint k = index.i[0]; S2D_IN_RANGE(handle / 2) == 2 && handle % 2 == 0) {
        uint64_t both = *(const uint64_t*)((const uint*)s2d.args.buffers[handle] + (k & ~1u));
        asm("" : "+l"(both));  // or each load is narrowed before the two are seen to be one
        return s2d_from_bits<T>(both >> k % 2 * 32);
    }
#endif
    return s2d_check(s2d, handle, index) ? *s2d_address<T>(s2d, handle, index) : T();
}

template <class T, int N>
S2D_FUNCTION void s2d_store(S2DThread& s2d, int handle, S2DIndex<N> index, T value) {
    if (S2D_DROPPED(handle)) return;
    if (s2d_check(s2d, handle, index)) *s2d_address<T>(s2d, handle, index) = value;
    if (const int cell = s2d_cell(handle, index); cell >= 0) s2d.touched[cell] = true;
}

// An output whose every element has an owner is not filled first: each owner that did not store
// to its element writes the zero.
template <class T, int N>
S2D_FUNCTION void s2d_flush_store(S2DThread& s2d, int handle, S2DIndex<N> index) {
    const bool unset = s2d_flag(s2d, handle, S2D_FRESH) && !s2d.touched[s2d_cell(handle, index)];
    if (unset && s2d_contains(s2d, handle, index)) *s2d_address<T>(s2d, handle, index) = T();
}

// Null where the access must not happen.
template <class T, int N> S2D_FUNCTION T* s2d_find(S2DThread& s2d, int handle, S2DIndex<N> index) {
    const bool allowed = !S2D_DROPPED(handle) && s2d_check(s2d, handle, index);
    return allowed ? s2d_address<T>(s2d, handle, index) : nullptr;
}

template <class T, class F> S2D_FUNCTION auto s2d_atomic(T* at, F update) {
    return at ? update(at) : decltype(update(at))();
}

// What a pointer to an element that is out of range points to instead.
template <class T> struct S2DSpare { alignas(16) char bytes[sizeof(T)]; };
template <class T> static __device__ S2DSpare<T> s2d_spare_storage;
template <class T> S2D_FUNCTION T* s2d_spare(T* = nullptr) {
    return (T*)&(s2d_spare_storage<T> = S2DSpare<T>());
}

template <class T, int N>
S2D_FUNCTION T* s2d_element(S2DThread& s2d, int handle, S2DIndex<N> index) {
    T* at = s2d_find<T>(s2d, handle, index);
    return at ? at : s2d_spare<T>();
}

// `bit` is 1 for loadOnce and 2 for storeOnce.
template <int N>
S2D_FUNCTION void s2d_mark_once(S2DThread& s2d, int handle, S2DIndex<N> index, uint bit) {
    if (S2D_CHECKS < 2 || !s2d_contains(s2d, handle, index)) return;
    uint* mark = (uint*)s2d.args.sums[handle / 2] + s2d_offset(s2d, handle, index);
    s2d_note(s2d, atomicOr(mark, bit) & bit, S2D_REPEATED, handle / 2, index);
}

// ---- Local arrays. Anything else that is indexed has no known length, and passes.

template <size_t N> struct S2DLength { static constexpr size_t value = N; };
template <class T, size_t N> __device__ S2DLength<N> s2d_length(const FixedArray<T, N>&);
template <class T, int N> __device__ S2DLength<N> s2d_length(const T (&)[N]);  // a matrix's rows
template <class T, int N, int M> __device__ S2DLength<N> s2d_length(const Matrix<T, N, M>&);
template <class T> __device__ S2DLength<0> s2d_length(const T&);
template <class T> __device__ T s2d_plain(const T&);
template <class V> __device__ constexpr int s2d_components(int, decltype(V::w)* = 0) { return 4; }
template <class V> __device__ constexpr int s2d_components(long) {
    return sizeof(V) / sizeof(V::x) < 3 ? sizeof(V) / sizeof(V::x) : 3;  // a half3 is padded
}

// An index in 32 bits. One that does not fit must not wrap round into the array.
template <class I> S2D_FUNCTION uint s2d_narrow(I i) {
    return sizeof(I) <= 4 || (long long)i == int(i) ? uint(i) : 0x7fffffffu;
}

template <size_t length> S2D_FUNCTION bool s2d_inside(S2DThread& s2d, uint kind, uint site, uint i) {
#ifdef S2D_HOST
    if (length) s2d_note(s2d, i >= length, kind, site, s2d_index(i, length));
#else
    // These sit in inner loops, where a branch that is never taken costs less than taking note.
    if (length && __builtin_expect(i >= length, false)) {
        const uint fault = kind << 28 | 2 << 24 | site;
        s2d_report_array(s2d.args, fault, i, length);
    }
#endif
    return !length || i < length;
}

// `i < min(a, b)`, the bound of a loop over a tile. In this form it proves a check of `i` needless.
template <class T> S2D_FUNCTION bool s2d_below(T i, T a, T b) { return (i < a) & (i < b); }

template <class V> S2D_FUNCTION auto s2d_component(S2DThread& s2d, uint site, V vector, uint i) {
    typedef decltype(vector.x) T;
    const bool inside = s2d_inside<s2d_components<V>(0)>(s2d, S2D_LOCAL_ARRAY, site, i);
    return inside ? _slang_vector_get_element(vector, i) : T();
}

template <class V>
S2D_FUNCTION auto s2d_component_address(S2DThread& s2d, uint site, const V* vector, uint i) {
    const bool inside = s2d_inside<s2d_components<V>(0)>(s2d, S2D_LOCAL_ARRAY, site, i);
    return inside ? _slang_vector_get_element_ptr(vector, i) : s2d_spare<decltype(vector->x)>();
}

#define S2D_INSIDE(kind, site, i, ...) \
    s2d_inside<decltype(s2d_length(__VA_ARGS__))::value>(s2d, kind, site, s2d_narrow(i))
#define S2D_READ(inside, ...) (inside ? (__VA_ARGS__) : decltype(s2d_plain(__VA_ARGS__))())
#define S2D_WRITE(inside, op, value, ...) (inside ? void(__VA_ARGS__ op value) : void(value))
#define S2D_ADDRESS(inside, ...) (inside ? (__VA_ARGS__) : s2d_spare(decltype(__VA_ARGS__)()))
#define S2D_OBJECT(inside, ...) (*S2D_ADDRESS(inside, &(__VA_ARGS__)))

// ---- The tape: a launch records what its atomics returned, and derivative passes replay that.
// Word 0 is set if a replay fails. Each thread then has a count and `depth` values, interleaved.

S2D_FUNCTION uint64_t s2d_interleaved(const S2DThread& s2d, uint64_t row) {
    const uint3 extent = make_uint3(gridDim.x, gridDim.y, gridDim.z) * blockDim;
    const uint64_t plane = row * extent.z + s2d_position(s2d, 2);
    return (plane * extent.y + s2d_position(s2d, 1)) * extent.x + s2d_position(s2d, 0);
}

S2D_FUNCTION uint64_t& s2d_tape(const S2DThread& s2d, uint row) {
    return s2d.args.tape[1 + s2d_interleaved(s2d, row)];
}

template <class T> S2D_FUNCTION T s2d_taped(S2DThread& s2d, T value) {
    const uint row = ++s2d.draws;
    if (row > s2d.args.scalars[S2D_SCALAR_WORDS] || (S2D_REPLAY && row > s2d_tape(s2d, 0))) {
        s2d.args.tape[0] = 1;
        return value;
    }
    if (S2D_REPLAY) return s2d_from_bits<T>(s2d_tape(s2d, row));
    memcpy(&s2d_tape(s2d, row), &value, sizeof(T) < 8 ? sizeof(T) : 8);
    return value;
}

// `args` is indexed at run time, which would keep a local copy of it out of registers.
S2D_FUNCTION void s2d_finish(S2DThread& s2d, const S2DArgs& args) {
    if (S2D_TAPED && !S2D_REPLAY) s2d_tape(s2d, 0) = s2d.draws;
    if (S2D_CHECKS && s2d.fault) {
        const bool of_view = s2d.fault >> 28 <= S2D_REPEATED;
        const S2DShape& shape = args.shapes[of_view ? s2d.fault & 0xffffff : 0];
        const uint *i = s2d.fault_index, *s = shape.sizes;
        s2d_report(s2d.args.report, s2d.args.epoch, s2d.fault, i[0], i[1], i[2], i[3], i[4],
                   shape.rank, s[0], s[1], s[2], s[3], s[4]);
    }
}
