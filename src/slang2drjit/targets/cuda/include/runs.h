// Gradient adds that are made together, as cuda/runs.py finds them. Lanes compare one index for
// all of a run, and neighbouring elements share an atomic.
#pragma once

// Its indices have `Places` places, and differ by `Steps` in the last. Where one is out of range
// the term is zero, and a zero is never added.
template <int Places, uint... Steps> struct S2DRun {
    enum : int { places = Places, length = sizeof...(Steps) };
    uint first;  // the offset of its first element
    uint age;    // how many iterations it has been held for
    float terms[length];

    __device__ static constexpr uint step(int k) {
        int place = 0;
        return ((place++ == k ? Steps : 0) + ...);
    }
};

template <class Run> struct S2DTerm { Run& run; int k; float value; };
template <class Run> S2D_FUNCTION S2DTerm<Run> s2d_term(Run& run, int k, float value) {
    return {run, k, value};
}

template <class T, int N, class Run>
S2D_FUNCTION void s2d_accumulate(S2DThread& s2d, int handle, S2DIndex<N> index, S2DTerm<Run> term) {
    if (!S2D_IN_RUNS(handle) || s2d_is_carried(s2d, handle, index))
        return s2d_accumulate<T>(s2d, handle, index, term.value);
    const float value = s2d_check(s2d, handle, index) ? term.value : 0;
    float& sum = term.run.terms[term.k];
    sum = sum == 0 ? value : sum + value;  // an addition to zero would not be optimised away
    term.run.first =
        uint(s2d_offset(s2d, handle, index)) - Run::step(term.k) * s2d_step(s2d, handle, N - 1);
}

// Leaves in each lane the warp's sum of terms[lane % N], for N - 1 shuffles instead of 5 N: in
// each round a lane hands half of its terms to a partner, and takes over the other half.
template <int N, int count = N> S2D_FUNCTION float s2d_sum_by_lane(float* terms, uint lane) {
    if constexpr (count == 1) {
        S2D_UNROLL for (int step = N; step < 32; step *= 2)
            terms[0] += __shfl_xor_sync(~0u, terms[0], step);
        return terms[0];
    } else {
        const bool upper = lane & count / 2;
        S2D_UNROLL for (int k = 0; k < count / 2; k++) {
            const float low = terms[k], high = terms[k + count / 2];
            terms[k] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, count / 2);
        }
        return s2d_sum_by_lane<N, count / 2>(terms, lane);
    }
}

// Where this thread adds to a gradient of floats: one of gradient.h's copies, if it has any.
struct S2DSums {
    double* copy;
    float* gradient;

    __device__ __forceinline__ S2DSums(const S2DThread& s2d, int handle) {
        const S2DShape& shape = s2d.args.shapes[handle / 2];
        copy = shape.copies ? s2d.args.sums[handle / 2] + s2d_copy(shape) * shape.pitch : nullptr;
        gradient = (float*)s2d.args.buffers[handle | 1];
    }
    __device__ __forceinline__ void add(uint index, float term) const {
#ifdef S2D_HOST
        if (copy) copy[index] += term;
#else
        if (copy) s2d_reduce(copy + index, double(term));
#endif
        else s2d_reduce(gradient + index, term);
    }
};

// Two or four neighbours with one atomic, if the GPU has that and they are aligned.
template <int N> S2D_FUNCTION bool s2d_add_vector(float* at, const float* terms) {
#if !defined(S2D_HOST) && __CUDA_ARCH__ >= 900
    bool possible = size_t(at) % (4 * N) == 0;
    S2D_UNROLL for (int k = 0; k < N; k++) possible &= terms[k] != 0;
    if (!possible) return false;
    const size_t address = __cvta_generic_to_global(at);
    if constexpr (N == 2)
        asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(terms[0]), "f"(terms[1]));
    else
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(terms[0]),
                     "f"(terms[1]), "f"(terms[2]), "f"(terms[3]));
    return true;
#else
    return false;
#endif
}

template <int start = 0, int N = 16, class Run>
S2D_FUNCTION void s2d_add_terms(float* gradient, uint stride, const Run& run) {
    if constexpr (start < Run::length) {
        float* at = gradient + (run.first + Run::step(start) * stride);
        if constexpr (N == 1) {
            if (run.terms[start] != 0) s2d_reduce(at, run.terms[start]);
        } else {
            constexpr bool fits = N <= 4 && start + N <= Run::length;
            if constexpr (fits && Run::step(start + N - 1) == Run::step(start) + N - 1)
                if (stride == 1 && s2d_add_vector<N>(at, run.terms + start)) return;
            s2d_add_terms<start, N / 2>(gradient, stride, run);
            s2d_add_terms<start + N / 2, N / 2>(gradient, stride, run);
        }
    }
}

template <class Run> S2D_FUNCTION void s2d_add_run(S2DSums sums, uint stride, const Run& run) {
    if (!sums.copy) return s2d_add_terms(sums.gradient, stride, run);
    S2D_UNROLL for (int k = 0; k < Run::length; k++)
        if (run.terms[k] != 0) sums.add(run.first + Run::step(k) * stride, run.terms[k]);
}

#ifndef S2D_HOST

// The lane of rank k adds element k.
template <class Run>
S2D_FUNCTION void s2d_add_by_rank(S2DSums sums, uint stride, const Run& run, uint rank, float sum) {
    uint step = rank;
    if constexpr (Run::step(Run::length - 1) >= Run::length)
        S2D_UNROLL for (int k = 0; k < Run::length; k++) step = rank == k ? Run::step(k) : step;
    if (rank < Run::length && sum != 0) sums.add(run.first + step * stride, sum);
}

// As s2d_sum_fixed_point, for lanes that are all on one run and have one for each of its elements.
template <class Run>
S2D_FUNCTION bool s2d_sum_by_rank(uint active, const Run& run, uint rank, float& sum) {
#if __CUDA_ARCH__ >= 800
    uint largest = 0;
    int total = 0;
    S2D_UNROLL for (int k = 0; k < Run::length; k++) {
        const uint bound = __reduce_max_sync(active, __float_as_uint(run.terms[k]) & 0x7fffffff);
        const float scale = __uint_as_float((279u << 23) - (bound & 0x7f800000));
        const int part = __reduce_add_sync(active, __float2int_rn(run.terms[k] * scale));
        if (rank == k) largest = bound, total = part;
    }
    const uint exponent = largest >> 23;
    sum = largest ? float(total) * __uint_as_float((exponent - 25) << 23) : 0;
    return __all_sync(active, !largest || (exponent >= 26 && exponent < 255));
#else
    return false;
#endif
}

// Sorting lanes into groups is slow. It is worth it if half are on the run of the lane before them.
S2D_FUNCTION uint s2d_changes(uint active, uint first) {
    const uint before = active & s2d_lanes_below();
    const uint theirs = active == ~0u ? __shfl_up_sync(~0u, first, 1)
                                      : __shfl_sync(active, first, 31 - __clz(before ? before : active));
    return __popc(__ballot_sync(active, theirs != first));
}

template <class Run> S2D_FUNCTION void s2d_sum_in_groups(uint active, uint peers, Run& run) {
    s2d_sum_peers<Run::length>(active, peers, s2d_lanes_below(), run.terms);
    S2D_UNROLL for (float& term : run.terms) term = peers & s2d_lanes_below() ? 0 : term;
}

// Lanes that are on the same elements add up first. Each wave operation with a mask that is not a
// constant comes with a check of that mask, so a whole warp has code of its own.
template <class Run>
S2D_FUNCTION void s2d_add_crowded(S2DSums sums, uint stride, Run run, uint active, uint changes) {
    const uint rank = __popc(active & s2d_lanes_below());
    if (active == ~0u && !changes) {
        constexpr int N = Run::length > 8 ? 16 : Run::length > 4 ? 8 : Run::length > 2 ? 4 : Run::length;
        float terms[N] = {};
        S2D_UNROLL for (int k = 0; k < Run::length; k++) terms[k] = run.terms[k];
        return s2d_add_by_rank(sums, stride, run, rank, s2d_sum_by_lane<N>(terms, rank));
    }
    if (active == ~0u) {
        s2d_sum_in_groups(~0u, __match_any_sync(~0u, run.first), run);
    } else {
        int all_same;
        float sum;
        __match_all_sync(active, run.first, &all_same);
        if (all_same && __popc(active) >= Run::length && s2d_sum_by_rank(active, run, rank, sum))
            return s2d_add_by_rank(sums, stride, run, rank, sum);
        if (2 * s2d_changes(active, run.first) <= __popc(active) || sums.copy)
            s2d_sum_in_groups(active, __match_any_sync(active, run.first), run);
    }
    s2d_add_run(sums, stride, run);
}

// An odd lane's `a` changes places with the `b` of the lane before it.
template <class T> S2D_FUNCTION void s2d_trade(T& a, T& b) {
    uint odd = -(__popc(s2d_lanes_below()) % 2), x, y;
    asm("" : "+r"(odd));  // or the compiler branches on it, with a shuffle on each side
    memcpy(&x, &a, 4), memcpy(&y, &b, 4);
    const uint theirs = __shfl_xor_sync(~0u, (x & odd) | (y & ~odd), 1);
    a = s2d_from_bits<T>((theirs & odd) | (x & ~odd)), b = s2d_from_bits<T>((y & odd) | (theirs & ~odd));
}

template <class Run> static __device__ __noinline__ void s2d_call_add_crowded(
    S2DSums sums, uint stride, Run run, uint active, uint changes) {
    s2d_add_crowded(sums, stride, run, active, changes);
}

#endif

// `view` is that of the gradient.
template <class Run>
S2D_FUNCTION void s2d_send(S2DAxes<false> view, const Run& run, bool scattered = false) {
    if (!S2D_IN_RUNS(view.handle) || !s2d_present(view.s2d, view.handle)) return;
    const S2DSums sums(view.s2d, view.handle);
    const uint stride = s2d_step(view.s2d, view.handle, Run::places - 1);
#ifdef S2D_HOST
    s2d_add_run(sums, stride, run);
#else
    const uint active = __activemask();
    const uint changes = scattered ? 32 : active == ~0u ? s2d_changes(~0u, run.first) : 0;
    if (!sums.copy && (changes > 16 || __popc(active) <= 6)) s2d_add_terms(sums.gradient, stride, run);
    else if constexpr (S2D_FEW_RUNS) s2d_add_crowded(sums, stride, run, active, changes);
    else s2d_call_add_crowded(sums, stride, run, active, changes);
#endif
}

// Scattered atomics cost by the sectors of 32 bytes that each instruction touches. So if a lane's
// two runs often share one, it hands one of them to its neighbour, and they go out together.
template <class Run> S2D_FUNCTION void s2d_send(S2DAxes<false> view, Run a, Run b) {
    bool traded = false;
#ifndef S2D_HOST
    if (S2D_IN_RUNS(view.handle) && !view.s2d.args.shapes[view.handle / 2].copies && __activemask() == ~0u)
        traded = s2d_changes(~0u, a.first) > 16 && __popc(__ballot_sync(~0u, (a.first ^ b.first) < 8)) > 8;
    if (traded) {
        s2d_trade(a.first, b.first);
        S2D_UNROLL for (int k = 0; k < Run::length; k++) s2d_trade(a.terms[k], b.terms[k]);
    }
#endif
    s2d_send(view, a, traded), s2d_send(view, b, traded);
}

template <class Run> S2D_FUNCTION void s2d_release(S2DAxes<false> view, Run& held) {
    if (held.age) s2d_send(view, held);
    held = {};
}

// A long sum of floats would lose accuracy, so even a run that never moves is sent now and then.
template <class Run> S2D_FUNCTION void s2d_hold(S2DAxes<false> view, Run& held, const Run& run) {
    if (held.first != run.first || held.age == 256) s2d_release(view, held);
    held.first = run.first, held.age++;
    S2D_UNROLL for (int k = 0; k < Run::length; k++) held.terms[k] += run.terms[k];
}
