// Runs blocks whose threads wait for each other: each CUDA thread is a fiber with its own stack.
//
// A fiber runs until it has to wait, then hands the core straight to the next one that can run.
// A warp keeps the core for as long as it makes progress.
#pragma once

#define threadIdx (uint3(s2d::running->fiber->index))
#define blockIdx (uint3(s2d::running->index))
#define blockDim (uint3(s2d::running->launch->block))
#define gridDim (uint3(s2d::running->launch->grid))

namespace s2d {

struct Context {
    void *stack, *resume, *frame;
    [[no_unique_address]] StackBounds bounds;
};

struct Fiber {
    Context context;
    u64 value;  // what it brings to a warp operation, then what it takes away
    unsigned bit, mask, source;
    Operation operation;
    uint3 index;
};

// Sets of lanes. A live lane that is in none of the others is running, or at the barrier.
struct Warp {
    Fiber* lanes;
    unsigned live, ready, meeting, converging;
};

struct Block {
    Fiber* fiber;  // the running one
    Warp* warp;    // and its warp
    unsigned worker, warp_count, live, at_barrier, votes, last_votes, turns;
    Context scheduler;
    const Launch* launch;
    uint3 index;
    Warp warps[max_block / warpSize];
    Fiber fibers[max_block];
};

static thread_local Block* running;

// Declaring every register clobbered makes the compiler save just the ones in use.
S2D_INLINE void switch_context(Context* from, Context* to) {
    switch_bounds(from->bounds, to->bounds);
#ifdef __x86_64__
    __asm__ volatile(
        "leaq 1f(%%rip), %%rax\n movq %%rsp, (%0)\n movq %%rax, 8(%0)\n movq %%rbp, 16(%0)\n"
        "movq (%1), %%rsp\n movq 16(%1), %%rbp\n jmpq *8(%1)\n1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
          "xmm12", "xmm13", "xmm14", "xmm15",
#ifdef __AVX512F__
          "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25",
          "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5",
          "k6", "k7",
#endif
#ifdef __APX_F__
          "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27", "r28",
          "r29", "r30", "r31",
#endif
          "memory", "cc");
#else
    register Context* x0 __asm__("x0") = from;
    register Context* x1 __asm__("x1") = to;
    __asm__ volatile(
        "mov x2, sp\n adr x3, 1f\n stp x2, x3, [x0]\n str x29, [x0, 16]\n"
        "ldp x2, x3, [x1]\n ldr x29, [x1, 16]\n mov sp, x2\n br x3\n1:"
        : "+r"(x0), "+r"(x1)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
          "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
          "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12",
          "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",
          "v26", "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#endif
}

#define S2D_EACH_LANE(lane, set) \
    for (unsigned rest = (set), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

// Completes the warp operation that `asker` waits in, if every live lane that it names has come.
static __noinline__ void try_to_complete(Warp& warp, const Fiber& asker) {
    Fiber* lanes = warp.lanes;
    const unsigned group = asker.mask & warp.live;
    const Operation operation = asker.operation;
    if (group & ~warp.meeting) return;
    u64 values[warpSize];
    unsigned votes = 0;
    S2D_EACH_LANE(lane, group) {
        if ((lanes[lane].mask & warp.live) != group || lanes[lane].operation != operation) return;
        values[lane] = lanes[lane].value;
        votes |= unsigned(values[lane] & 1) << lane;
    }
    if (operation == op_shuffle) {
        // CUDA leaves a read from an absent lane undefined. Zero is what GPUs tend to give.
        S2D_EACH_LANE(lane, group)
            lanes[lane].value = group >> lanes[lane].source & 1 ? values[lanes[lane].source] : 0;
    } else if (operation == op_match) {
        for (unsigned left = group, equal; left; left &= ~equal) {
            const u64 first = values[__builtin_ctz(left)];
            equal = 0;
            S2D_EACH_LANE(lane, left) equal |= unsigned(values[lane] == first) << lane;
            S2D_EACH_LANE(lane, equal) lanes[lane].value = u64(group) << 32 | equal;
        }
    } else {
        long long total = operation == op_ballot ? votes : values[__builtin_ctz(group)];
        S2D_EACH_LANE(lane, operation == op_ballot ? 0 : group & (group - 1)) {
            const long long x = values[lane];
            total = operation == op_add   ? total + x
                    : operation == op_min ? min(total, x)
                    : operation == op_max ? max(total, x)
                    : operation == op_and ? total & x
                    : operation == op_or  ? total | x
                                          : total ^ x;
        }
        S2D_EACH_LANE(lane, group) lanes[lane].value = total;
    }
    warp.meeting &= ~group;
    warp.ready |= group;
}

// The return addresses that lead to a call of __activemask(), outermost first.
struct Path { size_t calls[32], depth; };

static inline int compare(const Path& a, const Path& b) {
    for (size_t i = 1; i <= a.depth && i <= b.depth; i++) {
        const size_t x = a.calls[a.depth - i], y = b.calls[b.depth - i];
        if (x != y) return x < y ? -1 : 1;
    }
    return 0;
}

// Lets go of the lanes that wait at the earliest __activemask(): they may yet catch up the others.
static inline void release_earliest(Warp& warp) {
    Fiber* lanes = warp.lanes;
    const Path* earliest = nullptr;
    unsigned group = 0;
    S2D_EACH_LANE(lane, warp.converging) {
        const Path* path = (const Path*)lanes[lane].value;
        const int order = earliest ? compare(*path, *earliest) : -1;
        if (order < 0) earliest = path, group = 0;
        if (order <= 0) group |= 1u << lane;
    }
    S2D_EACH_LANE(lane, group) lanes[lane].value = group;
    warp.converging &= ~group;
    warp.ready |= group;
}

// Moves to a warp with a lane that can run. If there is none, the block is done or deadlocked.
static __noinline__ bool find_warp(Block& block) {
    if (block.at_barrier == block.live) {
        for (unsigned i = 0; i < block.warp_count; i++) block.warps[i].ready = block.warps[i].live;
        block.last_votes = block.votes;
        block.at_barrier = block.votes = 0;
        block.warp = block.warps;
    }
    for (unsigned tried = 0; tried < block.warp_count; tried++) {
        Warp& warp = *block.warp;
        if (S2D_CONVERGES && !warp.ready) release_earliest(warp);
        if (warp.ready) return true;
        if (++block.warp == block.warps + block.warp_count) block.warp = block.warps;
    }
    return false;
}

// Picks the next fiber that can run, or the scheduler if none can.
S2D_INLINE Context* pick_next(Block& block) {
    if (!block.warp->ready && !find_warp(block)) return &block.scheduler;
    Warp& warp = *block.warp;
    block.fiber = warp.lanes + __builtin_ctz(warp.ready);
    warp.ready &= warp.ready - 1;
    return &block.fiber->context;
}

static __noinline__ Context* arrive(Block& block, Operation operation, unsigned mask, u64 value,
                                    unsigned source) {
    Fiber& self = *block.fiber;
    Warp& warp = *block.warp;
    self.operation = operation, self.value = value, self.source = source;
    if (!(mask & self.bit)) return pick_next(block);  // a GPU faults, and here it waits for ever
    self.mask = mask;
    warp.meeting |= self.bit;
    if (!(self.mask & warp.live & ~warp.meeting)) {
        try_to_complete(warp, self);
        // Now and then give way, in case this warp is polling for another one's result.
        if (++block.turns % 1024 == 0 && ++block.warp == block.warps + block.warp_count)
            block.warp = block.warps;
    }
    return pick_next(block);
}

// Waits until the live lanes in `mask` all ask for the same operation with the same mask. As on
// the GPU, they may do so from different places, which Slang's code for branches relies on.
// The switch is inlined: from inside a shared function, every return would be mispredicted.
S2D_INLINE u64 meet(Operation operation, unsigned mask, u64 value, unsigned source) {
    Block& block = *running;
    Fiber& self = *block.fiber;
    switch_context(&self.context, arrive(block, operation, mask, value, source));
    return self.value;
}

// Waits for all live threads of the block, and counts their votes.
S2D_INLINE unsigned barrier(bool vote) {
    Block& block = *running;
    Fiber& self = *block.fiber;
    block.at_barrier++;
    block.votes += vote;
    switch_context(&self.context, pick_next(block));
    return block.last_votes;
}

// Waits until no lane of the warp can run, and gives the lanes that came here by the same calls.
static __device__ __noinline__ unsigned converge() {
    Block& block = *running;
    Path path;
    path.depth = trace_calls(path.calls, 32);
    Fiber& self = *block.fiber;
    self.value = u64(&path);
    block.warp->converging |= self.bit;
    switch_context(&self.context, pick_next(block));
    return self.value;
}

// A thread that has ended no longer holds up barriers or warp operations.
static __noinline__ Context* retire(Block& block) {
    Warp& warp = *block.warp;
    warp.live &= ~block.fiber->bit;
    block.live--;
    S2D_EACH_LANE(lane, warp.meeting) try_to_complete(warp, warp.lanes[lane]);
    return pick_next(block);
}

template <class Args, auto body> static void fiber_main() {
    Block& block = *running;
    body(*(const Args*)block.launch->args);
    Context ended;
    switch_context(&ended, retire(block));
    __builtin_trap();
}

static __noinline__ Status run_fibers(const Launch& launch, Thread& thread, unsigned worker,
                                      const uint3& first, unsigned count, void (*start)()) {
    const uint3 size = launch.block;
    const unsigned threads = size.x * size.y * size.z;
    if (!prepare_stacks(thread, threads)) return out_of_memory;
    Block block;
    running = &block;
    block.launch = &launch;
    block.worker = worker;
    block.warp_count = (threads + warpSize - 1) / warpSize;
    for (unsigned i = 0; i < threads; i++) {
        block.fibers[i].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
        block.fibers[i].bit = 1u << i % warpSize;
    }

    for (unsigned b = 0; b < count; b++) {
        block.index = {first.x + b, first.y, first.z};
        for (unsigned i = 0; i < threads; i++) {
            char* top = stack_top(thread.stacks, i);
#ifdef __x86_64__
            top -= 8;  // where a call would have put its return address
#endif
            block.fibers[i].context = {top, (void*)start, nullptr, stack_bounds(thread.stacks, i)};
        }
        for (unsigned i = 0; i < block.warp_count; i++) {
            const unsigned lanes = ~0u >> (warpSize - min(threads - i * warpSize, warpSize));
            block.warps[i] = {block.fibers + i * warpSize, lanes, lanes};
        }
        block.warp = block.warps;
        block.live = threads;
        block.at_barrier = block.votes = block.turns = 0;
        switch_context(&block.scheduler, pick_next(block));
        if (block.live) return deadlock;
    }
    return ok;
}

template <class Args, auto body>
static Status run_blocks(const Launch& launch, Thread& thread, unsigned worker, const uint3& first,
                         unsigned count) {
    return run_fibers(launch, thread, worker, first, count, fiber_main<Args, body>);
}

#undef S2D_EACH_LANE

}  // namespace s2d

// loop.h describes these.
S2D_INLINE unsigned s2d_worker() { return s2d::running->worker; }
S2D_INLINE bool s2d_uniform(bool condition) { return condition; }
template <int N>
S2D_INLINE bool s2d_in_bounds(bool condition, const unsigned* index, const unsigned* sizes) {
    for (int k = 0; k < N; k++) condition &= index[k] < sizes[k];
    return condition;
}
