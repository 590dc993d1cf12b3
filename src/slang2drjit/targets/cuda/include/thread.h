// The life of one CUDA thread. cuda/unit.py defines s2d_preload and s2d_work before it includes this.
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

#else

S2D_FUNCTION void s2d_thread(const S2DArgs& args) {
    S2DThread s2d = {args};
    s2d_preload(s2d);
    s2d_work(s2d);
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
