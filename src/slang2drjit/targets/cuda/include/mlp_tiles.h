// HalfMLP on tensor cores. A warp takes its 32 samples through all layers in registers.
//
// Each block first stages the weights as tiles in shared memory. It sums their gradient there too,
// and adds that to the launch's once, after its last thread. cuda/resources.py lays this out.
#pragma once
#include "tiles.h"
#define S2D_HAS_TILES

#ifdef S2D_HOST
static __shared__ __align__(16) uint s2d_staged[S2D_STAGED_WORDS];
#else
extern __shared__ __align__(16) uint s2d_staged[];
#endif
static __shared__ uint s2d_finished[S2D_SLOTS];  // threads, for each network

// One network in shared memory. By layer, `staged` has tiles of weights and then float biases, and
// `sums` has a strip for each 16 outputs: tiles of floats, top and bottom in turn, and then biases.
struct S2DStage {
    const uint* staged;
    float* sums;
    bool has_sums;  // not if they do not fit, or are not wanted
    uint lane;

    __device__ __forceinline__ explicit S2DStage(int slot)
        : staged(s2d_staged + S2D_STAGED_AT(slot)),
          sums((float*)s2d_staged + S2D_STAGED_SUMS_AT(slot)),
          has_sums(S2D_STAGED_SUMS_AT(slot)),
          lane(s2d_thread_in_block() % 32) {}
};

template <class Net, int L> struct S2DLayer {
    enum : int {
        inputs = Net::in(L), outputs = Net::out(L), I = s2d_padded(inputs), O = s2d_padded(outputs),
        W = s2d_padded(Net::width), first = Net::first(L),
        strip = 16 * (I + 1), weights_before = L ? (s2d_padded(Net::inputs) + (L - 1) * W) * W : 0,
        staged_at = weights_before / 2 + L * W, sums_at = weights_before + L * W,
    };
    S2D_FUNCTION uint word(uint o, uint i) {
        return (o / 8 * (I / 8) + i / 8) * 32 + o % 8 * 4 + i % 8 / 2;
    }
    S2D_FUNCTION uint sum(uint o, uint i, bool is_bias) {
        const uint place = is_bias ? 16 * I + o % 16 : i / 8 * 128 + o % 16 * 8 + i % 8;
        return sums_at + o / 16 * strip + place;
    }
    // Two rows of two tiles, row by row.
    template <bool transposed>
    S2D_FUNCTION void load(uint (&tiles)[4], S2DStage stage, int row, int column) {
        const uint* first = stage.staged + staged_at + (row * (I / 8) + column) * 32;
        s2d_load_tiles<transposed>(tiles, first, 4 * I, stage.lane);
    }
    S2D_FUNCTION float bias(S2DStage stage, uint o) {
        return __uint_as_float(stage.staged[staged_at + O * I / 2 + o]);
    }
    S2D_FUNCTION float weight(S2DStage stage, uint o, uint i) {
        const S2DPair pair = s2d_wide(stage.staged[staged_at + word(o, i)]);
        return i % 2 ? pair.y : pair.x;
    }
    S2D_FUNCTION void add(S2DStage stage, S2DSums all, uint o, uint i, bool is_bias,
                          float term) {
        if (stage.has_sums)
            atomicAdd(stage.sums + sum(o, i, is_bias), term);
        else if (o < outputs && (is_bias || i < inputs))
            all.add(first + (is_bias ? outputs * inputs + o : o * inputs + i), term);
    }
};

// ---- Before and after a block's threads

template <class Net, int slot, int L = 0>
S2D_FUNCTION void s2d_stage_network(const S2DThread& s2d) {
    typedef S2DLayer<Net, L> Layer;
    constexpr uint I = Layer::I, O = Layer::O, inputs = Layer::inputs, outputs = Layer::outputs;
    const uint thread = s2d_thread_in_block(), threads = blockDim.x * blockDim.y * blockDim.z;
    const float* w = (const float*)s2d.args.buffers[2 * slot] + Layer::first;
    uint* staged = s2d_staged + S2D_STAGED_AT(slot) + Layer::staged_at;
    _Pragma("unroll 4") for (uint k = thread; k < O * I / 2 + O; k += threads) {
        const bool is_bias = k >= O * I / 2;
        const uint o = is_bias ? k - O * I / 2 : k / (I / 2), i = is_bias ? 0 : k % (I / 2) * 2;
        const float* at = w + (is_bias ? outputs * inputs + o : o * inputs + i);
        const S2DPair pair = {o < outputs && i < inputs ? at[0] : 0,
                              o < outputs && i + 1 < inputs && !is_bias ? at[1] : 0};
        staged[is_bias ? k : Layer::word(o, i)] =
            is_bias ? __float_as_uint(pair.x) : s2d_narrow(pair);
    }
    if (const S2DStage stage(slot); stage.has_sums)
        S2D_ROLLED for (uint k = thread; k < O * I + O; k += threads)
            stage.sums[Layer::sums_at + k] = 0;
    if (L == 0 && thread == 0) s2d_finished[slot] = 0;
    if constexpr (L < Net::last) s2d_stage_network<Net, slot, L + 1>(s2d);
    else __syncthreads();
}

template <class Net, int L = 0>
S2D_FUNCTION void s2d_flush_layers(S2DStage stage, S2DSums all, uint rank, uint lanes) {
    typedef S2DLayer<Net, L> Layer;
    constexpr uint inputs = Layer::inputs, matrix = Layer::outputs * inputs;
    _Pragma("unroll 4") for (uint k = rank; k < matrix + Layer::outputs; k += lanes) {
        const uint o = k < matrix ? k / inputs : k - matrix;
        all.add(Layer::first + k, stage.sums[Layer::sum(o, k % inputs, k >= matrix)]);
    }
    if constexpr (L < Net::last) s2d_flush_layers<Net, L + 1>(stage, all, rank, lanes);
}

// The lanes that finish last do this. A barrier would keep threads that returned early alive, and
// the kernel's own barriers and wave operations would then wait for them.
template <class Net, int slot> S2D_FUNCTION void s2d_flush_network(const S2DThread& s2d) {
    const S2DStage stage(slot);
    if (!stage.has_sums || !s2d_present(s2d, 2 * slot + 1)) return;
    const uint active = __activemask(), lanes = __popc(active);
    const uint rank = __popc(active & ((1u << stage.lane) - 1));
    __threadfence_block();
    __syncwarp(active);
    const uint before = rank ? 0 : atomicAdd(&s2d_finished[slot], lanes);
    const uint finished = __shfl_sync(active, before, __ffs(active) - 1) + lanes;
    if (finished < blockDim.x * blockDim.y * blockDim.z) return;
    __threadfence_block();
    s2d_flush_layers<Net>(stage, S2DSums(s2d, 2 * slot), rank, lanes);
}

// ---- A whole warp

template <class Net, int L, class Layer = S2DLayer<Net, L>>
S2D_FUNCTION S2DWideTiles<Layer::O> s2d_affine(S2DStage stage, const S2DTiles<Layer::I>& x) {
    S2DWideTiles<Layer::O> y;
    S2D_UNROLL for (int n = 0; n < Layer::O / 8; n += 2) {
        S2D_UNROLL for (int m = n; m < n + 2; m++) {
            const uint o = 8 * m + stage.lane % 4 * 2;
            S2D_UNROLL for (int s = 0; s < 4; s++)
                y.at[s][m] = {Layer::bias(stage, o), Layer::bias(stage, o + 1)};
        }
        S2D_UNROLL for (int k = 0; k < Layer::I / 8; k += 2) {
            uint w[4];
            Layer::template load<false>(w, stage, n, k);
            S2D_UNROLL for (int m = 0; m < 2 && 8 * (n + m) < Layer::outputs; m++)
                S2D_UNROLL for (int s = 0; s < 4; s += 2)
                    s2d_mma(y.at[s][n + m], y.at[s + 1][n + m], x.at[s][k], x.at[s + 1][k],
                            x.at[s][k + 1], x.at[s + 1][k + 1], w[2 * m], w[2 * m + 1]);
        }
    }
    return y;
}

template <class Net> S2D_FUNCTION uint s2d_activated(S2DPair x) {
    if (Net::is_relu) return s2d_where_positive(s2d_narrow(x), s2d_narrow(x));
    return s2d_narrow({Net::activate(x.x), Net::activate(x.y)});
}

template <class Net> S2D_FUNCTION uint s2d_pulled_back(uint y, S2DPair d) {
    if (Net::is_relu) return s2d_where_positive(y, s2d_narrow(d));
    return s2d_narrow({Net::pull_back(s2d_wide(y).x, d.x), Net::pull_back(s2d_wide(y).y, d.y)});
}

template <class Net, int N> S2D_FUNCTION S2DTiles<N> s2d_activated(const S2DWideTiles<N>& x) {
    S2DTiles<N> y;
    S2D_UNROLL for (int s = 0; s < 4; s++)
        S2D_UNROLL for (int n = 0; n < N / 8; n++) y.at[s][n] = s2d_activated<Net>(x.at[s][n]);
    return y;
}

template <class Net, int L = 0>
S2D_FUNCTION S2DWideTiles<s2d_padded(Net::outputs)> s2d_warp_forward(
    S2DStage stage, const S2DTiles<S2DLayer<Net, L>::I>& x) {
    if constexpr (L == Net::last) return s2d_affine<Net, L>(stage, x);
    else
        return s2d_warp_forward<Net, L + 1>(stage,
                                            s2d_activated<Net>(s2d_affine<Net, L>(stage, x)));
}

template <int N> S2D_FUNCTION S2DTiles<N> s2d_transposed(S2DTiles<N> x) {
    S2D_UNROLL for (int s = 0; s < 4; s++)
        S2D_UNROLL for (int n = 0; n < N / 8; n++) x.at[s][n] = s2d_transposed(x.at[s][n]);
    return x;
}

// Adds four tiles to sums in shared memory. An atomic add of a float is a loop like this one there,
// but a loop for each float, which waits for the memory twice.
S2D_FUNCTION void s2d_add_tiles(float* sums, FixedArray<S2DPair, 4> terms, float scale) {
    typedef unsigned long long Both;
    Both *at = (Both*)sums, before[4];
    bool failed;
    do {
        failed = false;
        S2D_UNROLL for (int k = 0; k < 4; k++) before[k] = *(volatile Both*)(at + 32 * k);
        S2D_UNROLL for (int k = 0; k < 4; k++) {
            const float x = __uint_as_float(before[k]) + terms[k].x * scale;
            const float y = __uint_as_float(before[k] >> 32) + terms[k].y * scale;
            const Both after = Both(__float_as_uint(y)) << 32 | __float_as_uint(x);
            const bool done = atomicCAS(at + 32 * k, before[k], after) == before[k];
            terms[k] = done ? S2DPair() : terms[k];
            failed |= !done;
        }
    } while (__any_sync(~0u, failed));
}

// The same four, at output `o` and input `i`, for a network with no sums in shared memory.
template <class Layer> static __device__ __noinline__ void s2d_add_tiles(
    S2DSums all, uint o, uint i, FixedArray<S2DPair, 4> terms, float scale) {
    S2D_UNROLL for (uint k = 0; k < 4; k++) {
        const uint row = o + k % 2 * 8, column = i + k / 2 * 8;
        const S2DRun<1, 0, 1> run = {Layer::first + row * Layer::inputs + column, 0,
                                     {column < Layer::inputs ? terms[k].x * scale : 0,
                                      column + 1 < Layer::inputs ? terms[k].y * scale : 0}};
        if (row < Layer::outputs) s2d_add_run(all, 1, run);
    }
    __syncwarp();
}

// The sum over samples of d times x, from their transposes. A tile of ones gives the biases'.
template <class Layer>
S2D_FUNCTION void s2d_warp_outer_product(S2DStage stage, S2DSums all, float scale,
                                         const S2DTiles<Layer::I>& x, const S2DTiles<Layer::O>& d) {
    constexpr uint ones = 0x3c003c00;
    const uint g = stage.lane / 4, t = stage.lane % 4;
    S2D_UNROLL for (int m = 0; m < Layer::O / 8; m += 2) {
        S2DPair top = {}, bottom = {};
        S2D_UNROLL for (int s = 0; s < 4; s += 2)
            s2d_mma(top, bottom, d.at[s][m], d.at[s][m + 1], d.at[s + 1][m], d.at[s + 1][m + 1], ones, ones);
        if (t < 2) Layer::add(stage, all, 8 * m + g + 8 * t, 0, true, (t ? bottom.x : top.x) * scale);
        __syncwarp();  // lanes leave the loop of that atomic one by one
        S2D_UNROLL for (int n = 0; n < Layer::I / 8; n += 2) {
            FixedArray<S2DPair, 4> terms = {};
            S2D_UNROLL for (int k = 0; k < 2; k++)
                S2D_UNROLL for (int s = 0; s < 4; s += 2)
                    s2d_mma(terms[2 * k], terms[2 * k + 1], d.at[s][m], d.at[s][m + 1],
                            d.at[s + 1][m], d.at[s + 1][m + 1], x.at[s][n + k], x.at[s + 1][n + k]);
            float* sums = stage.sums + Layer::sum(8 * m, 8 * n, false) + 2 * stage.lane;
            if (stage.has_sums) s2d_add_tiles(sums, terms, scale);
            else s2d_add_tiles<Layer>(all, 8 * m + g, 8 * n + 2 * t, terms, scale);
        }
    }
}

// `scale` undoes the one that dy was given.
template <class Net, int L = 0, class Layer = S2DLayer<Net, L>>
S2D_FUNCTION S2DWideTiles<Layer::I> s2d_warp_backward(
    S2DStage stage, S2DSums all, bool wanted, float scale, const S2DTiles<Layer::I>& x,
    const S2DTiles<s2d_padded(Net::outputs)>& dy) {
    S2DTiles<Layer::O> d;
    if constexpr (L == Net::last) {
        d = dy;
    } else {
        const auto y = s2d_activated<Net>(s2d_affine<Net, L>(stage, x));
        const auto after = s2d_warp_backward<Net, L + 1>(stage, all, wanted, scale, y, dy);
        S2D_UNROLL for (int s = 0; s < 4; s++)
            S2D_UNROLL for (int n = 0; n < Layer::O / 8; n++)
                d.at[s][n] = s2d_pulled_back<Net>(y.at[s][n], after.at[s][n]);
    }
    if (wanted)
        s2d_warp_outer_product<Layer>(stage, all, scale, s2d_transposed(x), s2d_transposed(d));
    S2DWideTiles<Layer::I> dx = {};
    S2D_UNROLL for (int n = 0; n < Layer::I / 8; n += 2)
        S2D_UNROLL for (int k = 0; k < Layer::O / 8; k += 2) {
            uint w[4];
            Layer::template load<true>(w, stage, k, n);
            S2D_UNROLL for (int m = 0; m < 2; m++)
                S2D_UNROLL for (int s = 0; s < 4; s += 2)
                    s2d_mma(dx.at[s][n + m], dx.at[s + 1][n + m], d.at[s][k], d.at[s + 1][k],
                            d.at[s][k + 1], d.at[s + 1][k + 1], w[m], w[m + 2]);
        }
    return dx;
}

// ---- A lane whose warp is not all there. It rounds where a warp would, and is small, not fast.

S2D_FUNCTION float s2d_rounded(float x) { return __half2float(__float2half_rn(x)); }

template <class Net, int L, class Layer = S2DLayer<Net, L>>
S2D_FUNCTION S2DFloats<Net::out(L)> s2d_lane_layer(S2DStage stage, const S2DFloats<Net::in(L)>& x) {
    S2DFloats<Net::out(L)> y;
    S2D_ROLLED for (int o = 0; o < Layer::outputs; o++) {
        float sum = Layer::bias(stage, o);
        _Pragma("unroll 8") for (int i = 0; i < Layer::inputs; i++)
            sum += Layer::weight(stage, o, i) * s2d_rounded(x[i]);
        y[o] = L < Net::last ? s2d_rounded(Net::activate(sum)) : sum;
    }
    return y;
}

template <class Net, int L = 0>
static __device__ __noinline__ S2DFloats<Net::outputs> s2d_lane_forward(int slot,
                                                                        S2DFloats<Net::in(L)> x) {
    if constexpr (L == Net::last) return s2d_lane_layer<Net, L>(S2DStage(slot), x);
    else return s2d_lane_forward<Net, L + 1>(slot, s2d_lane_layer<Net, L>(S2DStage(slot), x));
}

template <class Net, int L = 0, class X>
static __device__ __noinline__ X s2d_lane_backward(
    int slot, S2DSums all, bool wanted, X x, S2DFloats<Net::outputs> dy) {
    typedef S2DLayer<Net, L> Layer;
    const S2DStage stage(slot);
    S2DFloats<Net::out(L)> d;
    if constexpr (L == Net::last) {
        d = dy;
    } else {
        const auto y = s2d_lane_layer<Net, L>(stage, x);
        d = s2d_lane_backward<Net, L + 1>(slot, all, wanted, y, dy);
        S2D_ROLLED for (int o = 0; o < Layer::outputs; o++) d[o] = Net::pull_back(y[o], d[o]);
    }
    // Straight to device memory, since an add to shared memory would have to be waited for. Each lane
    // starts at another weight, so that their adds do not meet.
    constexpr uint I = Layer::inputs, O = Layer::outputs;
    S2D_ROLLED for (uint o = 0; wanted && o < O; o++) {
        if (d[o] == 0) continue;
        all.add(Layer::first + O * I + o, d[o]);
        _Pragma("unroll 4") for (uint step = 0; step < I; step++) {
            const uint i = (step + stage.lane) % I;
            all.add(Layer::first + o * I + i, d[o] * s2d_rounded(x[i]));
        }
    }
    X dx;
    S2D_ROLLED for (uint i = 0; i < I; i++) {
        float sum = 0;
        _Pragma("unroll 8") for (uint o = 0; o < O; o++) sum += Layer::weight(stage, o, i) * d[o];
        dx[i] = sum;
    }
    return dx;
}

// ---- Either

template <class Net>
S2D_FUNCTION S2DFloats<Net::outputs> s2d_half_forward(int handle, const S2DFloats<Net::inputs>& x) {
    if (!s2d_whole_warp(handle)) return s2d_lane_forward<Net>(handle / 2, x);
    const S2DStage stage(handle / 2);
    const auto y = s2d_warp_forward<Net>(stage, s2d_to_tiles<Net::inputs>(x, 1, stage.lane));
    return s2d_from_tiles<Net::outputs>(y, 1, stage.lane);
}

template <class Net>
S2D_FUNCTION S2DFloats<Net::inputs> s2d_half_backward(const S2DThread& s2d, int handle,
                                                      const S2DFloats<Net::inputs>& x,
                                                      const S2DFloats<Net::outputs>& dy) {
    const S2DSums all(s2d, handle);
    const bool wanted = s2d_present(s2d, handle + 1);
    if (!s2d_whole_warp(handle)) return s2d_lane_backward<Net>(handle / 2, all, wanted, x, dy);
    // The gradient of a mean is too small for a half, so the warp scales its largest to near 1.
    float largest = 0;
    S2D_UNROLL for (int o = 0; o < Net::outputs; o++) largest = fmaxf(largest, fabsf(dy[o]));
    const uint exponent =
        min(max(__reduce_max_sync(~0u, __float_as_uint(largest) >> 23), 1u), 253u);
    const float up = __uint_as_float((254 - exponent) << 23),
                down = __uint_as_float(exponent << 23);
    const S2DStage stage(handle / 2);
    const auto dx = s2d_warp_backward<Net>(stage, all, wanted, down,
                                           s2d_to_tiles<Net::inputs>(x, 1, stage.lane),
                                           s2d_to_tiles<Net::outputs>(dy, up, stage.lane));
    return s2d_from_tiles<Net::inputs>(dx, down, stage.lane);
}
