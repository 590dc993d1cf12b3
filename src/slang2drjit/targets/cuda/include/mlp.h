// What kernels run for the networks of modules/slang2drjit/mlp.slang. Each layer's weights are a
// row for each output, then the biases. The launcher has checked how many there are.
#pragma once

// Without fibers, the CPU's threads have no warp to work with.
#if defined(S2D_HOST) && !S2D_COOPERATIVE
#define S2D_HAS_WARPS 0
#else
#define S2D_HAS_WARPS 1
#endif

template <int In, int Width, int Out, int Depth, int Activation> struct S2DNetwork {
    enum : int { inputs = In, width = Width, outputs = Out, last = Depth, is_relu = !Activation };
    __device__ static constexpr int in(int layer) { return layer ? Width : In; }
    __device__ static constexpr int out(int layer) { return layer < Depth ? Width : Out; }
    __device__ static constexpr int first(int layer) {
        return layer ? (In + 1) * Width + (layer - 1) * (Width + 1) * Width : 0;
    }

    S2D_FUNCTION float activate(float x) {
        if (Activation == 2) return tanhf(x);
        if (Activation == 3) return 0.5f + 0.5f * tanhf(0.5f * x);
        return x > 0 ? x : Activation == 1 ? 0.01f * x : 0.0f;
    }
    // The gradient before the activation, given its result `y` and the gradient of that.
    S2D_FUNCTION float pull_back(float y, float d) {
        if (Activation == 2) return d * (1 - y * y);
        if (Activation == 3) return d * y * (1 - y);
        return y > 0 ? d : Activation == 1 ? 0.01f * d : 0.0f;
    }
};

template <int N> using S2DFloats = FixedArray<float, N>;

S2D_FUNCTION uint s2d_thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Whether all 32 lanes are here, with one network.
S2D_FUNCTION bool s2d_whole_warp(int handle) {
#if S2D_HAS_WARPS
    return __activemask() == ~0u && __all_sync(~0u, handle == __shfl_sync(~0u, handle, 0));
#else
    return false;
#endif
}

// ---- In float, a thread for each sample

// Adds the warp's sum of `scale * x[i]` to the gradient of weight `first + i`, for each i.
template <int N, int start = 0>
S2D_FUNCTION void s2d_add_row(S2DSums sums, uint first, float scale, const S2DFloats<N>& x) {
    constexpr int left = N - start, run = left > 16 ? 32 : left > 8 ? 16 : left > 4 ? 8 : 4;
    const uint lane = s2d_thread_in_block() % 32;
    float terms[run];
    S2D_UNROLL for (int k = 0; k < run; k++) terms[k] = k < left ? scale * x[start + k] : 0;
    const float sum = s2d_sum_by_lane<run>(terms, lane);
    if (lane < left) sums.add(first + start + lane, sum);
    if constexpr (left > 32) s2d_add_row<N, start + 32>(sums, first, scale, x);
}

template <int I, int O>
S2D_FUNCTION void s2d_add_outer_product(const S2DThread& s2d, int handle, uint first,
                                        const S2DFloats<I>& x, const S2DFloats<O>& d) {
    const S2DSums sums(s2d, handle);
    if (s2d_whole_warp(handle)) {
        S2D_ROLLED for (int o = 0; o < O; o++) s2d_add_row<I>(sums, first + o * I, d[o], x);
        return s2d_add_row<O>(sums, first + O * I, 1, d);
    }
#ifdef S2D_HOST
    for (int o = 0; o < O; o++) {
        if (d[o] == 0) continue;
        for (int i = 0; i < I; i++) sums.add(first + o * I + i, d[o] * x[i]);
        sums.add(first + O * I + o, d[o]);
    }
#else
    float row[I + 1];  // a copy, so that x itself can stay in registers
    S2D_UNROLL for (int i = 0; i <= I; i++) row[i] = i < I ? x[i] : 1;
    S2D_ROLLED for (int o = 0; o < O; o++)
        S2D_ROLLED for (int i = 0; i <= I; i++)
            s2d_add_shared<float>(s2d, handle + 1, first + (i < I ? o * I + i : O * I + o),
                                  d[o] * row[i]);
#endif
}

template <class Net, int L>
S2D_FUNCTION S2DFloats<Net::out(L)> s2d_layer(const float* weights,
                                              const S2DFloats<Net::in(L)>& x) {
    constexpr int I = Net::in(L), O = Net::out(L);
    const float* w = weights + Net::first(L);
    S2DFloats<O> y;
    _Pragma("unroll 4") for (int o = 0; o < O; o++) {
        float sum = __ldg(w + O * I + o);
        S2D_UNROLL for (int i = 0; i < I; i++) sum += __ldg(w + o * I + i) * x[i];
        y[o] = L < Net::last ? Net::activate(sum) : sum;
    }
    return y;
}

template <class Net, int L = 0>
S2D_FUNCTION S2DFloats<Net::outputs> s2d_layers(const float* weights,
                                                const S2DFloats<Net::in(L)>& x) {
    if constexpr (L == Net::last) return s2d_layer<Net, L>(weights, x);
    else return s2d_layers<Net, L + 1>(weights, s2d_layer<Net, L>(weights, x));
}

// X is S2DFloats<Net::in(L)>, which NVRTC cannot substitute twice in one signature.
template <class Net, int L = 0, class X>
S2D_FUNCTION X s2d_layers_backward(const S2DThread& s2d, int handle, const X& x,
                                   const S2DFloats<Net::outputs>& dy) {
    constexpr int I = Net::in(L), O = Net::out(L);
    const float* weights = (const float*)s2d.args.buffers[handle];
    S2DFloats<O> d;
    if constexpr (L == Net::last) {
        d = dy;
    } else {
        const S2DFloats<O> y = s2d_layer<Net, L>(weights, x);
        const S2DFloats<O> after = s2d_layers_backward<Net, L + 1>(s2d, handle, y, dy);
        S2D_UNROLL for (int o = 0; o < O; o++) d[o] = Net::pull_back(y[o], after[o]);
    }
    if (s2d_present(s2d, handle + 1)) s2d_add_outer_product<I, O>(s2d, handle, Net::first(L), x, d);
    S2DFloats<I> dx = {};
    _Pragma("unroll 2") for (int o = 0; o < O; o++)
        S2D_UNROLL for (int i = 0; i < I; i++)
            dx[i] += __ldg(weights + Net::first(L) + o * I + i) * d[o];
    return dx;
}

// ---- What mlp.slang calls

// Float is faster on the CPU, so only a kernel that has warps anyway gets emulated tensor cores.
#if defined(S2D_STAGED_WORDS) && S2D_HAS_WARPS && (defined(S2D_HOST) || __CUDA_ARCH__ >= 800)
#include "mlp_tiles.h"
#else
template <class Net, int slot> S2D_FUNCTION void s2d_stage_network(const S2DThread&) {}
template <class Net, int slot> S2D_FUNCTION void s2d_flush_network(const S2DThread&) {}
#endif

template <int In, int Width, int Out, int Depth, int Activation, int Half>
S2D_FUNCTION void s2d_mlp_forward(S2DAxes<false> view, S2DFloats<In> x, S2DFloats<Out>* y) {
    typedef S2DNetwork<In, Width, Out, Depth, Activation> Net;
#ifdef S2D_HAS_TILES
    if constexpr (Half) *y = s2d_half_forward<Net>(view.handle, x);
    else
#endif
        *y = s2d_layers<Net>((const float*)view.s2d.args.buffers[view.handle], x);
}

template <int In, int Width, int Out, int Depth, int Activation, int Half>
S2D_FUNCTION void s2d_mlp_backward(S2DAxes<false> view, S2DFloats<In> x, S2DFloats<Out> dy,
                                   S2DFloats<In>* dx) {
    typedef S2DNetwork<In, Width, Out, Depth, Activation> Net;
#ifdef S2D_HAS_TILES
    if constexpr (Half) *dx = s2d_half_backward<Net>(view.s2d, view.handle, x, dy);
    else
#endif
        *dx = s2d_layers_backward<Net>(view.s2d, view.handle, x, dy);
}
