// What the derivatives that emit.py writes call, besides gradient.h.
#pragma once

// Markers that stay behind in code that is run as Slang wrote it.
#define s2d_head(...) void()
#define s2d_bound(...) void()
#define s2d_touch() void()
#define s2d_mute() 0
#define s2d_pause() 0
#define s2d_rule(...) false
#define s2d_blank s2d_null

template <class T> S2D_FUNCTION T s2d_null() { return T(); }

S2D_FUNCTION float s2d_copysign(float x, float y) {
    return U32_asfloat((F32_asuint(x) & 0x7fffffffu) | (F32_asuint(y) & 0x80000000u));
}
S2D_FUNCTION double s2d_copysign(double x, double y) {
    return slang_bit_cast<long long>(y) < 0 ? -F64_abs(x) : F64_abs(x);
}
template <class T> S2D_FUNCTION T s2d_copysign(T x, T y) { return T(s2d_copysign(float(x), float(y))); }

// `origin` is the number of the site that is to blame. See ir/blame.py.
S2D_FUNCTION void s2d_check_finite(const S2DThread& s2d, bool failed, uint origin) {
    S2DReport* report = s2d.args.report;
    if (!failed || !s2d_start_report(report, s2d.args.epoch, uint(S2D_NOT_FINITE) << 28 | 3 << 24 | origin)) return;
    for (int axis = 0; axis < 3; axis++) report->index[axis] = s2d_position(s2d, axis);
    s2d_send_report(report);
}

// ---- The derivatives of groupshared memory

template <class T> S2D_FUNCTION T s2d_add_shadow(T* at, T term) {
    return term != 0 ? atomicAdd(at, term) : T();
}

template <class Array> S2D_FUNCTION void s2d_clear(Array* array) {
    const uint first = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    for (uint k = first; k < sizeof(Array) / 4; k += blockDim.x * blockDim.y * blockDim.z)
        memset((char*)array + 4 * k, 0, 4);
}

// ---- Barriers that threads may reach from different places. See autodiff/barriers.py.

// Whether any thread of the block is still in its forward run.
template <class Vote> S2D_FUNCTION bool s2d_any_running(Vote running) {
#ifdef S2D_HOST
    return __syncthreads_or(running);
#else
    uint any;  // unlike __syncthreads_or, this form lets the lanes of a warp come one by one
    asm volatile("{ .reg .pred p, q; setp.ne.u32 p, %1, 0; barrier.red.or.pred q, 0, p; "
                 "selp.u32 %0, 1, 0, q; }" : "=r"(any) : "r"(uint(running)) : "memory");
    return any;
#endif
}
template <class = void> S2D_FUNCTION void s2d_barrier() { s2d_any_running(true); }
template <class = void> S2D_FUNCTION void s2d_rendezvous() {
    uint missed = 0;
    while (s2d_any_running(false)) missed++;
    for (; missed; missed--) s2d_barrier();
}

// ---- The transposes of wave operations

// The sum of the terms of the lanes that read this one.
template <class T> S2D_FUNCTION T s2d_unshuffle(uint mask, T term, int source) {
    T sum = 0;
    const uint live = __ballot_sync(mask, true);
    for (uint rest = live; rest; rest &= rest - 1) {
        const T theirs = __shfl_sync(live, term, __ffs(rest) - 1);
        if ((__shfl_sync(live, source, __ffs(rest) - 1) & 31) == _getLaneId()) sum += theirs;
    }
    return sum;
}

// The sum of the terms of the later lanes.
template <class T> S2D_FUNCTION T s2d_suffix_sum(uint mask, T term) {
    T sum = 0;
    const uint live = __ballot_sync(mask, true);
    for (uint rest = live; rest; rest &= rest - 1) {
        const T theirs = __shfl_sync(live, term, __ffs(rest) - 1);
        if (uint(__ffs(rest) - 1) > _getLaneId()) sum += theirs;
    }
    return sum;
}

// ---- Logs of unknown length, in memory that the launch provides.
// It starts with the words that a thread has room for, and the most that one needed if that is
// more. Then the launch is repeated. The words of all threads are interleaved after that.

template <class T> constexpr uint s2d_words = (sizeof(T) + 3) / 4;

S2D_FUNCTION unsigned long long* s2d_spill_header(const S2DThread& s2d) {
    return (unsigned long long*)s2d.args.buffers[2 * S2D_SLOTS - 2];
}

S2D_FUNCTION uint* s2d_spill_word(const S2DThread& s2d, uint64_t word) {
    return (uint*)(s2d_spill_header(s2d) + 2) + s2d_interleaved(s2d, word);
}

S2D_FUNCTION bool s2d_has_room(const S2DThread& s2d, uint row, uint index) {
    unsigned long long *header = s2d_spill_header(s2d), needed = (index + 1ull) * row;
    if (needed <= header[0]) return true;
    if (needed > *(volatile unsigned long long*)(header + 1)) atomicMax(header + 1, needed);
    return false;
}

template <class T> S2D_FUNCTION void s2d_spill(S2DThread& s2d, uint row, uint column, uint index, T value) {
    if (!s2d_has_room(s2d, row, index)) return;
    uint words[s2d_words<T>] = {};
    memcpy(words, &value, sizeof(T));
    for (uint k = 0; k < s2d_words<T>; k++)
        *s2d_spill_word(s2d, uint64_t(index) * row + column + k) = words[k];
}

// Going on without the entry could make a loop endless, or leave other threads waiting.
S2D_FUNCTION bool s2d_overflowed(S2DThread& s2d, uint row, uint, uint index) {
    if (s2d_has_room(s2d, row, index)) return false;
#ifndef S2D_HOST
    asm volatile("exit;");
#endif
    return true;
}

template <class T> S2D_FUNCTION T s2d_spilled(S2DThread& s2d, uint row, uint column, uint index) {
    uint words[s2d_words<T>];
    for (uint k = 0; k < s2d_words<T>; k++)
        words[k] = *s2d_spill_word(s2d, uint64_t(index) * row + column + k);
    T value;
    memcpy(&value, words, sizeof(T));
    return value;
}
