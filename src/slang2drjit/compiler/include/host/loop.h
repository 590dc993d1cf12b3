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
static thread_local unsigned worker, no_threads, all_threads;

template <class Args, auto body>
static __attribute__((flatten)) Status run_blocks(const Launch& launch, Thread&, unsigned number,
                                                  const uint3& start, unsigned count) {
    // Local copies, which the kernel's stores cannot alias.
    const Args args = *(const Args*)launch.args;
    const uint3 grid = launch.grid, block = launch.block, first = start;
    const unsigned none = launch.no_threads, all = launch.all_threads;
    const int width = block.x % (2 * max_block);  // the same, but visibly small
    for (unsigned i = 0; i < count; i++)
        for (unsigned z = 0; z < block.z; z++)
            for (unsigned y = 0; y < block.y; y++)
#pragma clang loop vectorize(enable)  // which also lets sums over threads change their order
                for (int x = 0; x < width; x++) {
                    grid_size_x = grid.x, grid_size_y = grid.y, grid_size_z = grid.z;
                    block_size_x = block.x, block_size_y = block.y, block_size_z = block.z;
                    block_x = first.x + i, block_y = first.y, block_z = first.z;
                    thread_x = x, thread_y = y, thread_z = z;
                    worker = number, no_threads = none, all_threads = all;
                    body(args);
                }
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
    const unsigned none = s2d::no_threads, all = s2d::all_threads;
    return s2d::thread_x < (condition ? all : none);
}
