// Spreads a grid's blocks over Dr.Jit's thread pool.
#pragma once

namespace s2d {

// nanothread's task_submit_dep and task_wait_and_release.
typedef void* (*Submit)(void* pool, const void* parents, unsigned parent_count, unsigned size,
                        void (*work)(unsigned, void*), void* payload, unsigned payload_size,
                        void (*deleter)(void*), int always_async, int profile);
typedef void (*Wait)(void* task);

// What the lanes of a warp can do together.
enum Operation { op_ballot, op_shuffle, op_match, op_add, op_min, op_max, op_and, op_or, op_xor };

struct Launch {
    // Runs `count` blocks, from `first` on along x.
    Status (*run_blocks)(const Launch&, Thread&, unsigned worker, const uint3& first,
                         unsigned count);
    const void* args;
    uint3 grid, block;
    unsigned hidden_zero;  // from the optimiser, for s2d_uniform()
    u64 blocks, chunk;
    bool interruptible;
    alignas(64) u64 next_block;
    long long busy_nanoseconds;
    int status;
};

// Dr.Jit's threads flush subnormals to zero and Python's do not. A result must not depend on which
// of them ran its block, so we set the mode, as the GPU would: flushing only under fast math.
#ifdef __x86_64__
constexpr u64 kernel_float_mode = S2D_FAST_MATH ? 0x9fc0 : 0x1f80;
S2D_INLINE u64 swap_float_mode(u64 mode) {
    const u64 old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode);
    return old;
}
#else
constexpr u64 kernel_float_mode = S2D_FAST_MATH ? 1 << 24 : 0;
S2D_INLINE u64 swap_float_mode(u64 mode) {
    u64 old;
    __asm__ volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#endif

static __noinline__ Status take_blocks(Launch& launch, Thread& thread, unsigned worker) {
    if (launch.interruptible && was_interrupted()) return interrupted;  // before it was a runner
    while (__atomic_load_n(&launch.status, __ATOMIC_RELAXED) == ok) {
        u64 at = __atomic_fetch_add(&launch.next_block, launch.chunk, __ATOMIC_RELAXED);
        if (at >= launch.blocks) break;
        for (const u64 end = min(at + launch.chunk, launch.blocks); at < end;) {
            const u64 row = at / launch.grid.x;
            const uint3 first = {unsigned(at % launch.grid.x), unsigned(row % launch.grid.y),
                                 unsigned(row / launch.grid.y)};
            const unsigned count = min(end - at, launch.grid.x - first.x);
            const Status status = launch.run_blocks(launch, thread, worker, first, count);
            if (status) return status;
            at += count;
        }
    }
    return ok;
}

// A thread's first use of a library's thread_local variables allocates them, which can overwrite
// vector registers that LLVM takes to be safe (xmm16 and up). So that happens here, with none live.
static __noinline__ void allocate_thread_locals() {
    static thread_local volatile bool used;
    used = true;
}

static __noinline__ void work(unsigned worker, void* payload) {
    Launch& launch = *(Launch*)payload;
    Status status = out_of_memory;
    allocate_thread_locals();
    if (Thread* thread = this_thread()) {
        const u64 mode = swap_float_mode(kernel_float_mode);
        const long long start = nanoseconds();
        if (launch.interruptible) set_runner(*thread, worker, true);
        status = run_guarded(*thread, [&] { return take_blocks(launch, *thread, worker); });
        if (launch.interruptible) set_runner(*thread, worker, false);
        __atomic_fetch_add(&launch.busy_nanoseconds, nanoseconds() - start, __ATOMIC_RELAXED);
        swap_float_mode(mode);
    }
    if (status) __atomic_store_n(&launch.status, status, __ATOMIC_RELAXED);
}

// `pace` is what one thread of this entry took last time, in picoseconds; zero before that.
static __noinline__ int run_grid(decltype(Launch::run_blocks) run_blocks, const void* args,
                                 const unsigned* sizes, unsigned workers, Submit submit, Wait wait,
                                 bool interruptible, u64& pace) {
    constexpr double worth_a_worker = 20e6;  // picoseconds; waking one costs about as much
    const uint3 grid = {sizes[0], sizes[1], sizes[2]}, block = {sizes[3], sizes[4], sizes[5]};
    Launch launch = {run_blocks, args, grid, block};
    launch.blocks = u64(grid.x) * grid.y * grid.z;
    const double threads = double(launch.blocks) * block.x * block.y * block.z;
    if (threads == 0) return ok;
    const FaultHandler handler;
    if (block.x > max_block || !handler.is_ready()) return out_of_memory;
    if ((launch.interruptible = interruptible)) catch_interrupts();

    u64 tasks = min(workers, launch.blocks);
    if (const u64 known = __atomic_load_n(&pace, __ATOMIC_RELAXED))
        tasks = u64(min(double(tasks), known * threads / worth_a_worker));
    if (tasks > 1) {
        launch.chunk = max(launch.blocks / (16 * tasks), 1u);  // small enough to even out the load
        wait(submit(nullptr, nullptr, 0, tasks, work, &launch, 0, nullptr, 1, 0));
    } else {
        launch.chunk = launch.blocks;
        work(0, &launch);
    }
    __atomic_store_n(&pace, u64(launch.busy_nanoseconds * 1e3 / threads) + 1, __ATOMIC_RELAXED);
    if (S2D_PRINTS) fflush(nullptr);
    return launch.status;
}

}  // namespace s2d

// Defines the function that runs a whole grid of `body(args)`, and returns a Status.
// `sizes` is the grid's x, y and z, then the block's. Ctrl-C ends a launch that is `interruptible`,
// which only one at a time may be.
#define S2D_ENTRY(name, Args, body)                                                          \
    S2D_EXPORT int name(const Args* args, const unsigned* sizes, unsigned workers,           \
                        void* submit, void* wait, int interruptible) {                       \
        static s2d::u64 pace;                                                                \
        return s2d::run_grid(s2d::run_blocks<Args, body>, args, sizes, workers,              \
                             (s2d::Submit)submit, (s2d::Wait)wait, interruptible, pace);     \
    }
