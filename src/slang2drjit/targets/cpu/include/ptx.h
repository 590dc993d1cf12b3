// Stand-ins for the PTX of tensor cores and shared memory; host_ptx.py writes the calls. Operands
// come in the instruction's order. The fragment layouts are those of the PTX manual, in which a
// lane is 4 g + t.
#pragma once
#include "cuda_fp16.h"

// A shared address has 32 bits. Ours count from a variable that lies beside the others.
static thread_local char s2d_shared_origin;
S2D_INLINE size_t __cvta_generic_to_shared(const void* at) {
    return size_t(at) - size_t(&s2d_shared_origin);
}
S2D_INLINE void* __cvta_shared_to_generic(size_t at) {
    return (void*)(size_t(&s2d_shared_origin) + int(at));
}

namespace s2d::ptx {

template <class... T> S2D_INLINE void store_shared(unsigned address, T... values) {
    char* at = (char*)__cvta_shared_to_generic(address);
    ((__builtin_memcpy(at, &values, sizeof(T)), at += sizeof(T)), ...);
}
template <class T> S2D_INLINE void load_shared(T& a, unsigned address) {
    __builtin_memcpy(&a, __cvta_shared_to_generic(address), sizeof(T));
}
template <class T> S2D_INLINE void load_shared(T& a, T& b, unsigned address) {
    load_shared(a, address), load_shared(b, address + sizeof(T));
}
template <class T> S2D_INLINE void load_shared(T& a, T& b, T& c, T& d, unsigned address) {
    load_shared(a, b, address), load_shared(c, d, address + 2 * sizeof(T));
}
template <class T> S2D_INLINE void generic_address(T& result, size_t address) {
    result = T(__cvta_shared_to_generic(address));
}

// The registers that each lane of a warp brings to an instruction. One meeting is enough, because
// instructions take turns with two sets: no lane can be two instructions ahead of another.
struct Registers { unsigned of[warpSize][6]; };
static thread_local Registers offers[max_block / warpSize][2];
static thread_local unsigned char turns[max_block];

template <class... T> static inline const Registers& offer(T... registers) {
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    Registers& all = offers[thread / warpSize][turns[thread / warpSize] % 2];
    unsigned* mine = all.of[thread % warpSize];
    ((*mine++ = bits_as<unsigned>(registers)), ...);
    // The first lane to go on moves the turn, before any can come to the next instruction.
    const unsigned char turn = turns[thread / warpSize];
    if (__ballot_sync(~0u, 1) != ~0u) {
        abandon(partial_warp);
    }
    turns[thread / warpSize] = turn + 1;
    return all;
}

static __noinline__ unsigned transposed(unsigned tile) {
    const Registers& all = offer(tile);
    const unsigned g = lane_id() / 4, t = lane_id() % 4, shift = g % 2 * 16;
    return (all.of[8 * t + g / 2][0] >> shift & 0xffff) | all.of[8 * t + 4 + g / 2][0] >> shift
                                                                                              << 16;
}
template <class T> S2D_INLINE void movmatrix(T& result, unsigned tile) {
    result = transposed(tile);
}

// Adds this lane's four elements of A B: rows g and g + 8, columns 2 t and 2 t + 1.
static __noinline__ void multiply(float (&sums)[4], unsigned a0, unsigned a1, unsigned a2,
                                  unsigned a3, unsigned b0, unsigned b1) {
    const Registers& all = offer(a0, a1, a2, a3, b0, b1);
    const unsigned g = lane_id() / 4, t = lane_id() % 4;
    for (int e = 0; e < 4; e++)
        for (int k = 0; k < 8; k++) {
            const unsigned a = all.of[4 * g + k % 4][e / 2 + k / 4 * 2];
            const unsigned b = all.of[4 * (2 * t + e % 2) + k % 4][4 + k / 4];
            sums[e] += widen(a) * widen(b) + widen(a >> 16) * widen(b >> 16);
        }
}

template <class T, class C>
S2D_INLINE void mma_f32(T& d0, T& d1, T& d2, T& d3, unsigned a0, unsigned a1, unsigned a2,
                        unsigned a3, unsigned b0, unsigned b1, C c0, C c1, C c2, C c3) {
    float sums[4] = {bits_as<float>(c0), bits_as<float>(c1), bits_as<float>(c2),
                     bits_as<float>(c3)};
    multiply(sums, a0, a1, a2, a3, b0, b1);
    d0 = bits_as<T>(sums[0]), d1 = bits_as<T>(sums[1]), d2 = bits_as<T>(sums[2]),
    d3 = bits_as<T>(sums[3]);
}

S2D_INLINE void mma_f16(unsigned& d0, unsigned& d1, unsigned a0, unsigned a1, unsigned a2,
                        unsigned a3, unsigned b0, unsigned b1, unsigned c0, unsigned c1) {
    float sums[4] = {widen(c0), widen(c0 >> 16), widen(c1), widen(c1 >> 16)};
    multiply(sums, a0, a1, a2, a3, b0, b1);
    d0 = narrow(sums[0]) | unsigned(narrow(sums[1])) << 16;
    d1 = narrow(sums[2]) | unsigned(narrow(sums[3])) << 16;
}

template <class Byte> struct Bytes {
    template <class T, class C> static void mma(T& d0, T& d1, T& d2, T& d3, unsigned a0,
                                                unsigned a1, unsigned b0, C c0, C c1, C c2, C c3) {
        const Registers& all = offer(a0, a1, b0);
        const unsigned g = lane_id() / 4, t = lane_id() % 4;
        int sums[4] = {int(c0), int(c1), int(c2), int(c3)};
        for (int e = 0; e < 4; e++)
            for (int k = 0; k < 16; k++)
                sums[e] += Byte(all.of[4 * g + k / 4][e / 2] >> k % 4 * 8) *
                           Byte(all.of[4 * (2 * t + e % 2) + k / 4][2] >> k % 4 * 8);
        d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];
    }
};
template <class... A> S2D_INLINE void mma_s8(A&&... a) { Bytes<signed char>::mma(a...); }
template <class... A> S2D_INLINE void mma_u8(A&&... a) { Bytes<unsigned char>::mma(a...); }

}  // namespace s2d::ptx
