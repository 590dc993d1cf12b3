// The life of one CUDA thread. cuda/unit.py defines its steps before it includes this.
#pragma once

#if S2D_MERGED

// A kernel that only streams has too few loads in flight to keep memory busy. So each thread stands
// for the same thread of several blocks, and loads for all of them before it works for any.
S2D_FUNCTION void s2d_thread(const S2DArgs& args) {
    static_assert(S2D_MERGED == 4, "one for each block");
    S2DThread threads[] = {{args}, {args}, {args}, {args}};
    const uint blocks = args.scalars[S2D_SCALAR_WORDS];
#pragma unroll
    for (uint k = 0; k < S2D_MERGED; k++) {
        threads[k].block = make_uint3(blockIdx.x * S2D_MERGED + k, blockIdx.y, blockIdx.z);
        s2d_preload(threads[k]);
    }
    S2DThread faulty = {args};
#pragma unroll
    for (uint k = 0; k < S2D_MERGED; k++) {
        if (threads[k].block.x < blocks) s2d_work(threads[k]);
#pragma unroll
        for (int i = 0; i < 5; i++)
            if (threads[k].fault) faulty.fault_index[i] = threads[k].fault_index[i];
        if (threads[k].fault) faulty.fault = threads[k].fault;
    }
    s2d_finish(faulty, args);
}

#elif S2D_LOOPED

// To stage a network and to write out its gradient takes a block as long as its samples do. So only
// as many blocks start as run at once, and each stands for several.
S2D_FUNCTION void s2d_thread(const S2DArgs& args) {
    const uint64_t grid = args.scalars[S2D_SCALAR_WORDS];
    const uint across = uint(grid), down = grid >> 32 & 0xffff, blocks = across * down * (grid >> 48);
    s2d_open_block({args});
    S2D_ROLLED for (uint k = blockIdx.x; k < blocks; k += gridDim.x) {
        S2DThread s2d = {args};
        s2d.block = make_uint3(k % across, k / across % down, k / across / down);
        s2d_preload(s2d);
        s2d_work(s2d);
        s2d_finish(s2d, args);
        __syncwarp();
    }
    s2d_close_block({args});
}

#else

S2D_FUNCTION void s2d_thread(const S2DArgs& args) {
    S2DThread s2d = {args};
    s2d_preload(s2d);
    s2d_open_block(s2d);
    s2d_work(s2d);
    s2d_close_block(s2d);
    s2d_finish(s2d, args);
}

#endif

#if defined(S2D_HOST) && !S2D_COOPERATIVE

// With no checks and no sums in memory, the loop over interior threads can be vectorised.
template <> struct s2d::Run<S2DArgs, s2d_thread> {
    const S2DArgs &original, args = original;
    double sums[S2D_CARRIED + 1];

    bool is_interior() const { return s2d_is_interior({args}); }

    void thread(bool interior) {
        S2DThread s2d = {args};
        if (interior && !is_interior()) __builtin_unreachable();  // settles the kernel's own tests
        s2d.interior = interior, s2d.x = size_t(blockIdx.x * blockDim.x) + threadIdx.x;
        s2d_preload(s2d);
        s2d_work(s2d);
        s2d_finish(s2d, original);
#pragma unroll
        for (int k = 0; k < S2D_CARRIED; k++) sums[k] += s2d.carried[k];
    }

    void finish() {
        S2DThread s2d = {args};
#pragma unroll
        for (int k = 0; k < S2D_CARRIED; k++) s2d.carried[k] = sums[k];
        s2d_finish_run(s2d);
    }
};

#endif
