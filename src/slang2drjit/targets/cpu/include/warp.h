// CUDA's barriers and warp operations, on top of barrier(), meet() and converge().
#pragma once

namespace s2d {

S2D_INLINE unsigned lane_id() {
    return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % warpSize;
}

template <class T> S2D_INLINE u64 to_bits(T value) {
    static_assert(sizeof(T) <= 8, "a warp operation moves at most 8 bytes");
    u64 bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    return bits;
}

template <class T> S2D_INLINE T shuffle(unsigned mask, T value, unsigned source) {
    const u64 bits = meet(op_shuffle, mask, to_bits(value), source % warpSize);
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
}

}  // namespace s2d

S2D_INLINE void __syncthreads() { s2d::barrier(false); }
S2D_INLINE int __syncthreads_count(int vote) { return s2d::barrier(vote); }
S2D_INLINE int __syncthreads_or(int vote) { return s2d::barrier(vote) != 0; }
S2D_INLINE int __syncthreads_and(int vote) { return s2d::barrier(!vote) == 0; }

S2D_INLINE unsigned __activemask() { return s2d::converge(); }
S2D_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
    return s2d::meet(s2d::op_ballot, mask, vote != 0, 0);
}
S2D_INLINE void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
S2D_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
S2D_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
S2D_INLINE int __uni_sync(unsigned mask, int vote) {
    return __all_sync(mask, vote) | !__any_sync(mask, vote);
}

// A match gives the lanes with an equal value, and above them all the lanes that took part.
template <class T> S2D_INLINE unsigned __match_any_sync(unsigned mask, T value) {
    return s2d::meet(s2d::op_match, mask, s2d::to_bits(value), 0);
}
template <class T> S2D_INLINE unsigned __match_all_sync(unsigned mask, T value, int* same) {
    const s2d::u64 lanes = s2d::meet(s2d::op_match, mask, s2d::to_bits(value), 0);
    *same = unsigned(lanes) == lanes >> 32;
    return *same ? unsigned(lanes) : 0;
}

template <class T> S2D_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return s2d::shuffle(mask, value, (s2d::lane_id() & -width) | (source & (width - 1)));
}
template <class T>
S2D_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32) {
    const unsigned lane = s2d::lane_id();
    by %= warpSize;
    return s2d::shuffle(mask, value, (lane & (width - 1)) >= by ? lane - by : lane);
}
template <class T>
S2D_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32) {
    const unsigned lane = s2d::lane_id();
    by %= warpSize;
    return s2d::shuffle(mask, value, (lane & (width - 1)) + by < width ? lane + by : lane);
}
template <class T> S2D_INLINE T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const unsigned lane = s2d::lane_id(), source = lane ^ (flip & 31);
    return s2d::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

// Values are widened with their sign, so one 64-bit comparison serves both types.
#define S2D_REDUCE(name)                                                              \
    S2D_INLINE int __reduce_##name##_sync(unsigned mask, int value) {                 \
        return s2d::meet(s2d::op_##name, mask, (long long)value, 0);                  \
    }                                                                                 \
    S2D_INLINE unsigned __reduce_##name##_sync(unsigned mask, unsigned value) {       \
        return s2d::meet(s2d::op_##name, mask, value, 0);                             \
    }
S2D_REDUCE(add) S2D_REDUCE(min) S2D_REDUCE(max) S2D_REDUCE(and) S2D_REDUCE(or) S2D_REDUCE(xor)
#undef S2D_REDUCE
