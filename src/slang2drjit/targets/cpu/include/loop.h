// Runs blocks whose threads never wait for each other, as a loop that the compiler can vectorise.
#pragma once

// Separate scalars, set just before each thread runs. Once the kernel is inlined, the optimiser
// forwards every one to its readers and drops the variables; it fails to with structs, and
// across a call into the C library.
#define S2D_INDEX(name) (uint3{s2d::name##_x, s2d::name##_y, s2d::name##_z})
#define threadIdx S2D_INDEX(thread)
#define blockIdx S2D_INDEX(block)
#define blockDim S2D_INDEX(block_size)
#define gridDim S2D_INDEX(grid_size)

namespace s2d {

static thread_local unsigned thread_x, thread_y, thread_z, block_size_x, block_size_y, block_size_z;
static thread_local unsigned block_x, block_y, block_z, grid_size_x, grid_size_y, grid_size_z;
static thread_local unsigned worker, hidden_zero;

// A worker's run of blocks. The threads of a row up to some x are *interior*, which lets a kernel
// that specialises this (see thread.h) leave out checks, and carry sums from one to the next.
template <class Args, auto body> struct Run {
    const Args &original, args = original;  // a local copy, which the kernel's stores cannot alias
    bool is_interior() const { return true; }
    void thread(bool interior) { body(args); }
    void finish() {}
};

template <class Args, auto body>
static __attribute__((flatten)) Status run_blocks(const Launch& launch, Thread&, unsigned number,
                                                  const uint3& start, unsigned count) {
    Run<Args, body> run = {*(const Args*)launch.args};
    const uint3 grid = launch.grid, block = launch.block, first = start;
    const unsigned zero = launch.hidden_zero;
    const int width = block.x % (2 * max_block);  // the same, but visibly small
    // One loop for all rows: nested ones would each be split in three for their range checks.
    for (unsigned i = 0, y = 0, z = 0; i < count;) {
        const auto become = [&](int x) __attribute__((always_inline)) {
            grid_size_x = grid.x, grid_size_y = grid.y, grid_size_z = grid.z;
            block_size_x = block.x, block_size_y = block.y, block_size_z = block.z;
            block_x = first.x + i, block_y = first.y, block_z = first.z;
            thread_x = x, thread_y = y, thread_z = z;
            worker = number, hidden_zero = zero;
        };
        int interior = width;
        if (become(width - 1), !run.is_interior()) {
            interior = 0;
            for (int step = max_block / 2; step; step /= 2)
                if (interior + step < width && (become(interior + step - 1), run.is_interior()))
                    interior += step;
        }
        interior = unsigned(interior + zero) % (2 * max_block);  // visibly small again
#pragma clang loop vectorize(enable)  // which also lets sums over threads change their order
        for (int x = 0; x < interior; x++) become(x), run.thread(true);
#pragma clang loop vectorize(disable) unroll(disable)
        for (int x = interior; x < width; x++) become(x), run.thread(false);
        const bool plane_ends = y + 1 == block.y, block_ends = plane_ends & (z + 1 == block.z);
        y = plane_ends ? 0 : y + 1;
        z = block_ends ? 0 : z + plane_ends;
        i += block_ends;
    }
    run.finish();
    return ok;
}

// What warp.h builds on. The prelude mentions them, but a kernel in this mode must not reach them.
S2D_MISSING("a wave operation that was not foreseen") u64 meet(Operation, unsigned, u64, unsigned);
S2D_MISSING("a wave operation that was not foreseen") unsigned converge();
S2D_MISSING("a barrier that was not foreseen") unsigned barrier(bool);

}  // namespace s2d

// Below `workers`, and not shared by two blocks of one launch that run at the same time.
S2D_INLINE unsigned s2d_worker() { return s2d::worker; }

// Returns `condition`, and hints that it is usually true and does not depend on threadIdx.x.
// Disguised as a range check on threadIdx.x, it is lifted out of the loop with the real ones.
S2D_INLINE bool s2d_uniform(bool condition) {
    return s2d::thread_x < (condition + s2d::hidden_zero) * s2d::max_block;
}

// `condition`, which is as for s2d_uniform(), and index[k] < sizes[k] for every k. A caller that
// returns early when this holds has no check left in the loop, if each index is threadIdx.x plus
// something fixed, a constant, or the thread's position along y or z.
template <int N>
S2D_INLINE bool s2d_in_bounds(bool condition, const unsigned* index, const unsigned* sizes) {
    const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    const unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
    if constexpr (N > 0) {
        const unsigned i = *index;
        // Not const: that would be settled here, before inlining shows what `i` is.
        bool fixed = __builtin_constant_p(i) | __builtin_constant_p(i - y) |
                     __builtin_constant_p(i - z);
        if (__builtin_expect(fixed ? s2d_uniform(i < *sizes) : i < *sizes, true))
            return s2d_in_bounds<N - 1>(condition, index + 1, sizes + 1);
    } else if (__builtin_expect(s2d_uniform(condition), true)) {
        return true;
    }
    unsigned no = 0;
    __asm__("" : "+r"(no) : "r"(s2d::thread_x));  // keeps this a branch: a select is not lifted
    return no;
}
