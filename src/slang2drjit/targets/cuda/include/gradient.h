// Reading and summing derivatives. T is the type that a buffer stores.
#pragma once

// Sums of halves are taken in float.
template <class T> S2D_FUNCTION float s2d_widen(T value) { return float(value); }
S2D_FUNCTION double s2d_widen(double value) { return value; }
S2D_FUNCTION float& s2d_cell_sum(S2DThread& s2d, int cell, float) { return s2d.sums[cell]; }
S2D_FUNCTION double& s2d_cell_sum(S2DThread& s2d, int cell, double) { return s2d.wide_sums[cell]; }

// A derivative that is one number everywhere, as that of a sum is, comes without a buffer.
template <class T, int N>
S2D_FUNCTION T s2d_tangent(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (!s2d_flag(s2d, handle, S2D_CONSTANT)) return s2d_load<T>(s2d, handle, index);
    const T constant = s2d_from_bits<T>((uint64_t)s2d.args.buffers[handle]);
    return s2d_check(s2d, handle, index) ? constant : T();
}

template <class T, int N>
S2D_FUNCTION void s2d_set_tangent(S2DThread& s2d, int handle, S2DIndex<N> index, T value) {
    s2d_store<T>(s2d, handle, index, value);
}

// ---- The gradient of a store. Taking it leaves zero for any earlier store to that element.

template <class T> S2D_FUNCTION T s2d_exchange_zero(T* at) {
    if constexpr (sizeof(T) == 4) {
        return s2d_from_bits<T>(atomicExch((uint*)at, 0u));
    } else if constexpr (sizeof(T) == 8) {
        return s2d_from_bits<T>(atomicExch((unsigned long long*)at, 0ull));
    } else {
        // There is no 16-bit exchange, so clear our half of the word that holds it.
        const uint shift = (size_t)at % 4 * 8;
        return s2d_from_bits<T>(atomicAnd((uint*)((size_t)at & ~3ull), ~(0xffffu << shift)) >> shift);
    }
}

// A few cells are read when the thread starts, so that their loads overlap, and are cleared when it
// ends.
template <class T, int N>
S2D_FUNCTION void s2d_preload_take(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (!s2d_present(s2d, handle) || !s2d_contains(s2d, handle, index)) return;
    const auto value = s2d_widen(s2d_flag(s2d, handle, S2D_CONSTANT)
                                     ? s2d_from_bits<T>((uint64_t)s2d.args.buffers[handle])
                                     : *s2d_address<T>(s2d, handle, index));
    s2d_cell_sum(s2d, s2d_cell(handle, index), value) = value;
}

template <class T, int N>
S2D_FUNCTION void s2d_flush_take(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (!s2d.touched[s2d_cell(handle, index)] || !s2d_flag(s2d, handle, S2D_WRITABLE)) return;
    if (s2d_present(s2d, handle) && s2d_contains(s2d, handle, index))
        *s2d_address<T>(s2d, handle, index) = T();
}

template <class T, int N> S2D_FUNCTION T s2d_take(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (const int cell = s2d_cell(handle, index); cell >= 0 && S2D_TAKEN_EARLY(handle)) {
        s2d_check(s2d, handle, index);
        const T value = s2d.touched[cell] ? T() : T(s2d_cell_sum(s2d, cell, s2d_widen(T())));
        s2d.touched[cell] = true;
        return value;
    } else if (cell >= 0) {
        // The register remembers, so the buffer needs clearing only if it is read afterwards.
        const T value = s2d.touched[cell] ? T() : s2d_tangent<T>(s2d, handle, index);
        if (s2d_flag(s2d, handle, S2D_WRITABLE)) s2d_store(s2d, handle, index, T());
        s2d.touched[cell] = true;
        return value;
    }
    if (!s2d_check(s2d, handle, index)) return T();
    T* at = s2d_address<T>(s2d, handle, index);
    if (!S2D_OWNED(handle)) return s2d_exchange_zero(at);
    const T value = *at;
    *at = T();
    return value;
}

// storeOnce promises that there is no earlier store.
template <class T, int N>
S2D_FUNCTION T s2d_take_once(S2DThread& s2d, int handle, S2DIndex<N> index) {
    const bool clear = S2D_REPLAY && s2d_flag(s2d, handle, S2D_WRITABLE);
    const bool has_cell = S2D_REPLAY && s2d_cell(handle, index) >= 0;
    return clear || has_cell ? s2d_take<T>(s2d, handle, index) : s2d_tangent<T>(s2d, handle, index);
}

// ---- The gradient of a load. Where many threads load one element, an atomic for each would be
// the whole cost, and would lose accuracy. So they add up within a warp first, and then into one
// of several copies in double, which s2d_fold_copies sums after the launch.

#ifdef S2D_HOST

// Each worker has a copy to itself.
S2D_FUNCTION size_t s2d_copy(const S2DShape&) { return s2d_worker(); }
S2D_FUNCTION void s2d_reduce(float* at, float term) { atomicAdd(at, term); }

template <class T, class W>
S2D_FUNCTION void s2d_add_shared(const S2DThread& s2d, int handle, S2DOffset offset, W value) {
    const S2DShape& shape = s2d.args.shapes[handle / 2];
    if (s2d_uniform(shape.copies))
        s2d.args.sums[handle / 2][s2d_copy(shape) * shape.pitch + offset] += value;
    else if (value != 0) atomicAdd((T*)s2d.args.buffers[handle] + offset, T(value));
}

#else

S2D_FUNCTION size_t s2d_copy(const S2DShape& shape) {
    return (blockIdx.x + 5 * blockIdx.y + 11 * blockIdx.z) & (shape.copies - 1);
}

// In a kernel that has a fence, as a report does, an atomicAdd fetches its result even if unused.
template <class T> S2D_FUNCTION void s2d_reduce(T* at, T term) { atomicAdd(at, term); }
S2D_FUNCTION void s2d_reduce(float* at, float term) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(__cvta_generic_to_global(at)), "f"(term));
}
S2D_FUNCTION void s2d_reduce(double* at, double term) {
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(__cvta_generic_to_global(at)), "d"(term));
}

S2D_FUNCTION uint s2d_lanes_below() {
    uint below;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
    return below;
}

// The sums over a group of `peers`, in the lowest of them. All `active` lanes take part, each in
// one group. In every round, the lanes of even rank add the next peer that is still in play.
template <int N, class W>
S2D_FUNCTION void s2d_sum_peers(uint active, uint peers, uint below, W* values) {
    uint rank = __popc(peers & below), above = peers & ~(2 * below + 1);
    while (__any_sync(active, above)) {
        S2D_UNROLL for (int k = 0; k < N; k++) {
            const W next = __shfl_sync(active, values[k], __ffs(above) - 1);
            if (above) values[k] += next;
        }
        above &= __ballot_sync(active, rank % 2 == 0);
        rank /= 2;
    }
}

// The sum over all active lanes, as 26-bit fixed point below the largest of them: finer than a
// float's rounding, and two instructions for any set of lanes. False if it cannot be done.
S2D_FUNCTION bool s2d_sum_fixed_point(uint, double&) { return false; }
S2D_FUNCTION bool s2d_sum_fixed_point(uint active, float& value) {
#if __CUDA_ARCH__ >= 800
    const uint largest = __reduce_max_sync(active, __float_as_uint(value) & 0x7fffffff);
    const uint exponent = largest >> 23;
    if (exponent < 26 || exponent == 255) return largest == 0;
    const int term = __float2int_rn(value * __uint_as_float((279 - exponent) << 23));
    value = float(__reduce_add_sync(active, term)) * __uint_as_float((exponent - 25) << 23);
    return true;
#else
    return false;
#endif
}

// The sum of the lanes that name one `element`, in the lowest of them, and zero in the others.
template <class W>
static __device__ __noinline__ W s2d_sum_groups(uint active, uint64_t element, W value, uint below) {
    const uint peers = __match_any_sync(active, element);
    s2d_sum_peers<1>(active, peers, below, &value);
    return peers & below ? W(0) : value;
}

template <class T, class W>
S2D_FUNCTION void s2d_add_shared(const S2DThread& s2d, int handle, S2DOffset offset, W value) {
    const S2DShape& shape = s2d.args.shapes[handle / 2];
    const uint active = __activemask(), below = s2d_lanes_below();
    const uint64_t element = uint64_t(handle) << 32 | offset;
    int all_same = true;
    if (!S2D_UNIFORM(handle)) __match_all_sync(active, element, &all_same);
    // With a constant mask, the compiler need not check at each step that the lanes are together.
    if (all_same && (active == ~0u ? s2d_sum_fixed_point(~0u, value)
                                   : s2d_sum_fixed_point(active, value))) {
        value = active & below ? W(0) : value;
    } else if (all_same || __any_sync(active, shape.copies > 1)) {
        // Sorting lanes into groups is slow, and only pays where elements are crowded.
        value = s2d_sum_groups(active, element, value, below);
    }
    if (value == 0) return;
    if (shape.copies) {
        s2d_reduce(s2d.args.sums[handle / 2] + s2d_copy(shape) * shape.pitch + offset, double(value));
    } else {
        s2d_reduce((T*)s2d.args.buffers[handle] + offset, T(value));
    }
}

#endif

template <int N> S2D_FUNCTION bool s2d_is_carried(const S2DThread& s2d, int handle, S2DIndex<N> index) {
    return s2d_known_places(s2d, handle) && S2D_CARRIER(handle, index.i) >= 0;
}

template <class T, int N, class V>
S2D_FUNCTION void s2d_accumulate(S2DThread& s2d, int handle, S2DIndex<N> index, V term) {
    if (S2D_ABSENT(handle)) return;
    const bool inside = s2d_check(s2d, handle, index);
    const auto value = s2d_widen(term);
    if (const int cell = s2d_cell(handle, index); cell >= 0) {
        s2d_cell_sum(s2d, cell, value) += value;
    } else if (s2d_is_carried(s2d, handle, index)) {
        s2d.carried[S2D_CARRIER(handle, index.i)] += value;
    } else if (inside) {
        T* at = s2d_address<T>(s2d, handle, index);
        if (S2D_OWNED(handle)) *at = T(s2d_widen(*at) + value);
        else if (S2D_SUMMED(handle)) s2d_add_shared<T>(s2d, handle, s2d_offset(s2d, handle, index), value);
        else atomicAdd(at, T(value));
    }
}

// An atomicAdd of the user's own, whose result is not used.
template <class T, int N>
S2D_FUNCTION T s2d_add(S2DThread& s2d, int handle, S2DIndex<N> index, T term) {
    s2d_accumulate<T>(s2d, handle, index, term);
    return T();
}

// Stock Slang overwrites here, and callers of `.bwd` may count on that. Dr.Jit's passes add, which
// stays right if the promise of loadOnce is broken.
template <class T, int N>
S2D_FUNCTION void s2d_accumulate_once(S2DThread& s2d, int handle, S2DIndex<N> index, T term) {
    if (S2D_REPLAY) s2d_accumulate<T>(s2d, handle, index, term);
    else if (s2d_check(s2d, handle, index)) *s2d_address<T>(s2d, handle, index) = term;
}

template <class T, int N>
S2D_FUNCTION void s2d_flush_accumulate(S2DThread& s2d, int handle, S2DIndex<N> index) {
    if (!s2d_present(s2d, handle) || !s2d_contains(s2d, handle, index)) return;
    T* at = s2d_address<T>(s2d, handle, index);
    const auto before = s2d_widen(s2d_flag(s2d, handle, S2D_FRESH) ? T() : *at);
    *at = T(before + s2d_cell_sum(s2d, s2d_cell(handle, index), before));
}

#ifdef S2D_HOST
template <class T, int N>
S2D_FUNCTION void s2d_flush_carried(S2DThread& s2d, int handle, S2DIndex<N> index) {
    const double sum = s2d.carried[S2D_CARRIER(handle, index.i)];
    if (sum != 0 && s2d_present(s2d, handle))
        s2d_add_shared<T>(s2d, handle, s2d_offset(s2d, handle, index), sum);
}
#endif

// A thread's K cells along the last axis. If each lane stored its own, every store of a warp would
// spread over K times the memory. So a whole warp passes its sums round, and stores them in order.
template <class T, int K, int N>
S2D_FUNCTION void s2d_flush_row(S2DThread& s2d, int handle, S2DIndex<N> index) {
#ifndef S2D_HOST
    index.i[N - 1] = K - 1;
    const bool whole = s2d_is_element(s2d, handle, index) && s2d_present(s2d, handle);
    if (__activemask() == ~0u && __all_sync(~0u, whole)) {
        index.i[N - 1] = 0;
        const uint start = s2d_offset(s2d, handle, index), cell = s2d_cell(handle, index);
        uint lane;
        asm("mov.u32 %0, %%laneid;" : "=r"(lane));
#pragma unroll
        for (uint round = 0; round < K; round++) {
            const uint owner = (32 * round + lane) / K, column = (32 * round + lane) % K;
            float sum = 0;
#pragma unroll
            for (uint k = 0; k < K; k++) {
                const float theirs = __shfl_sync(~0u, s2d.sums[cell + k], owner);
                sum = k == column ? theirs : sum;
            }
            T* at = (T*)s2d.args.buffers[handle] + __shfl_sync(~0u, start, owner) + column;
            *at = T(s2d_widen(s2d_flag(s2d, handle, S2D_FRESH) ? T() : *at) + sum);
        }
        return;
    }
#endif
#pragma unroll
    for (uint k = 0; k < K; k++) {
        index.i[N - 1] = k;
        s2d_flush_accumulate<T>(s2d, handle, index);
    }
}

// One thread for each element, or for each run of them on the host.
template <class T> S2D_FUNCTION void s2d_fold_copies(const S2DArgs& args, int handle) {
    const S2DShape& shape = args.shapes[handle / 2];
    const size_t threads = size_t(gridDim.x) * blockDim.x;
    const size_t run = (shape.count + threads - 1) / threads;
    const size_t first = (blockIdx.x * size_t(blockDim.x) + threadIdx.x) * run;
    for (size_t i = first; shape.copies && i < first + run && i < shape.count; i++) {
        T* at = (T*)args.buffers[handle] + i;
        double sum = s2d_widen(*at);
#pragma unroll 16
        for (uint copy = 0; copy < shape.copies; copy++)
            sum += args.sums[handle / 2][copy * size_t(shape.pitch) + i];
        *at = T(sum);
    }
}

// ---- Scalars that were passed as Dr.Jit arrays. Their derivatives fill the last slot.

template <class T> S2D_FUNCTION T s2d_scalar_tangent(S2DThread& s2d, int scalar) {
    return T(s2d_tangent<double>(s2d, 2 * S2D_SLOTS - 1, s2d_index(scalar)));
}

template <class T> S2D_FUNCTION void s2d_scalar_gradient(S2DThread& s2d, int scalar, T term) {
    if (s2d_by_address(s2d, scalar))
        s2d_accumulate<double>(s2d, 2 * S2D_SLOTS - 1, s2d_index(scalar), term);
}
