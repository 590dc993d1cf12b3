// Matrices as tensor cores want them, spread over the registers of a warp.
//
// A tile is 8 x 8 halves: lane 4 g + t has columns 2 t and 2 t + 1 of row g. The sample of lane
// 4 g + s is row g of the s-th of four rows of tiles.
#pragma once

struct S2DPair { float x, y; };  // a lane's share of a tile, widened
template <int N> struct S2DTiles { uint at[4][N / 8]; };
template <int N> struct S2DWideTiles { S2DPair at[4][N / 8]; };

S2D_FUNCTION uint s2d_narrow(S2DPair pair) {
    const __half2 halves = __floats2half2_rn(pair.x, pair.y);
    return *(const uint*)&halves;
}
S2D_FUNCTION S2DPair s2d_wide(uint tile) {
    const float2 pair = __half22float2(*(const __half2*)&tile);
    return {pair.x, pair.y};
}

S2D_FUNCTION uint s2d_transposed(uint tile) {
    uint result;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(tile));
    return result;
}

// Four tiles in shared memory, each with its 64 halves in order: two side by side, and two that
// start `below` words further on.
template <bool transposed>
S2D_FUNCTION void s2d_load_tiles(uint (&tiles)[4], const uint* first, uint below, uint lane) {
#ifdef S2D_HOST
    for (uint k = 0; k < 4; k++) {
        const uint* tile = first + k % 2 * 32 + k / 2 * below;
        const uint *column = tile + lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
        tiles[k] = transposed ? (column[0] >> shift & 0xffff) | column[4] >> shift << 16 : tile[lane];
    }
#else
    const uint row = __cvta_generic_to_shared(first + lane / 16 * below + lane % 16 * 4);
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3]) : "r"(row));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3]) : "r"(row));
#endif
}

// `tile`, with zeros where `test` is not above zero.
S2D_FUNCTION uint s2d_where_positive(uint test, uint tile) {
#ifdef S2D_HOST
    return tile & ((s2d_wide(test).x > 0 ? 0xffff : 0) | (s2d_wide(test).y > 0 ? 0xffff0000 : 0));
#else
    uint mask;
    asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(test), "r"(0));
    return tile & mask;
#endif
}

// top += a00 b0' + a01 b1', and bottom += a10 b0' + a11 b1', where ' is the transpose.
S2D_FUNCTION void s2d_mma(S2DPair& top, S2DPair& bottom, uint a00, uint a10, uint a01, uint a11,
                          uint b0, uint b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
                 : "r"(a00), "r"(a10), "r"(a01), "r"(a11), "r"(b0), "r"(b1));
}

// Within each four lanes, swaps v[t] of lane s with v[s] of lane t.
template <class T> S2D_FUNCTION void s2d_exchange(T (&v)[4], uint lane) {
    S2D_UNROLL for (int bit = 1; bit < 4; bit *= 2)
        S2D_UNROLL for (int k = 0; k < 4; k++) {
            if (k & bit) continue;
            const bool upper = lane & bit;
            const T got = __shfl_xor_sync(~0u, upper ? v[k] : v[k + bit], bit);
            v[k] = upper ? got : v[k];
            v[k + bit] = upper ? v[k + bit] : got;
        }
}

__device__ constexpr int s2d_padded(int size) { return (size + 15) / 16 * 16; }

template <int N>
S2D_FUNCTION S2DTiles<s2d_padded(N)> s2d_to_tiles(const S2DFloats<N>& x, float scale, uint lane) {
    S2DTiles<s2d_padded(N)> tiles = {};
    S2D_UNROLL for (int f = 0; 8 * f < N; f++) {
        uint v[4];
        S2D_UNROLL for (int t = 0, i = 8 * f; t < 4; t++, i += 2)
            v[t] = s2d_narrow({i < N ? x[i] * scale : 0, i + 1 < N ? x[i + 1] * scale : 0});
        s2d_exchange(v, lane);
        S2D_UNROLL for (int s = 0; s < 4; s++) tiles.at[s][f] = v[s];
    }
    return tiles;
}

template <int N> S2D_FUNCTION S2DFloats<N> s2d_from_tiles(const S2DWideTiles<s2d_padded(N)>& tiles,
                                                          float scale, uint lane) {
    S2DFloats<N> x;
    S2D_UNROLL for (int f = 0; 8 * f < N; f++)
        S2D_UNROLL for (int odd = 0; odd < 2; odd++) {
            float v[4];
            S2D_UNROLL for (int s = 0; s < 4; s++) v[s] = odd ? tiles.at[s][f].y : tiles.at[s][f].x;
            s2d_exchange(v, lane);
            S2D_UNROLL for (int t = 0, i = 8 * f + odd; t < 4; t++, i += 2)
                if (i < N) x[i] = v[t] * scale;
        }
    return x;
}
