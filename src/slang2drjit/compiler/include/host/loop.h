// Runs blocks whose threads never wait for each other, as a loop that the compiler can vectorise.
#pragma once

namespace s2d {

template <class Args, void (*body)(const Args&)>
static __attribute__((flatten)) Status run_blocks(const Launch& launch, Thread&, uint3 first,
                                                  unsigned count) {
    // Local copies, which the kernel's stores cannot alias.
    const Args args = *(const Args*)launch.args;
    const uint3 grid = launch.grid, block = launch.block;
    const unsigned worker = s2d_worker_number;
    for (unsigned i = 0; i < count; i++)
        for (unsigned z = 0; z < block.z; z++)
            for (unsigned y = 0; y < block.y; y++)
                for (unsigned x = 0; x < block.x; x++) {
                    // Set just before use, so that the optimiser forwards each to its readers.
                    gridDim = {grid.x, grid.y, grid.z};
                    blockDim = {block.x, block.y, block.z};
                    blockIdx = {first.x + i, first.y, first.z};
                    threadIdx = {x, y, z};
                    s2d_worker_number = worker;
                    body(args);
                }
    return ok;
}

// What warp.h builds on. The prelude mentions them, but a kernel in this mode must not reach them.
S2D_MISSING("a wave operation that was not foreseen") u64 meet(Operation, unsigned, u64, unsigned);
S2D_MISSING("a wave operation that was not foreseen") unsigned converge();
S2D_MISSING("a barrier that was not foreseen") unsigned barrier(bool);

}  // namespace s2d
