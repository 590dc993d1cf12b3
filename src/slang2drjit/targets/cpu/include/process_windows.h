// process.h for Windows on x86-64. Nothing here outlives a launch but the stacks, which are
// plain memory, so a library can be unloaded whenever it is idle.
#pragma once
#include "windows_runtime.h"

namespace s2d {

namespace win {

struct alignas(16) Registers {  // a CONTEXT
    char head[0x78];
    struct { u64 rax, rcx, rdx, others[13], rip; } integers;
    char x87[0xa0];
    struct { char bytes[16 * 16]; } vectors;
    char tail[0x230];
};
struct Exception { const unsigned* code; Registers* registers; };
struct alignas(16) List { u64 words[2]; };  // an SLIST_HEADER, or an entry of one

// kernel32.dll forwards some of these, and the linker makes no stub for those.
#pragma clang attribute push(__attribute__((dllimport)), apply_to = function)
extern "C" {
void* AddVectoredExceptionHandler(unsigned first, int (*)(Exception*));
unsigned RemoveVectoredExceptionHandler(void*);
__attribute__((returns_twice)) void RtlCaptureContext(Registers*);
unsigned short RtlCaptureStackBackTrace(unsigned skipped, unsigned most, size_t*, unsigned*);
char* VirtualAlloc(void*, size_t, unsigned step, unsigned access);
int VirtualFree(void*, size_t, unsigned step);
int SetThreadStackGuarantee(unsigned*);
List* RtlInterlockedPopEntrySList(List*);
List* RtlInterlockedPushEntrySList(List*, List*);
int QueryPerformanceCounter(long long*);
int QueryPerformanceFrequency(long long*);
}
#pragma clang attribute pop

constexpr unsigned commit = 0x1000, reserve = 0x2000, release = 0x8000;
constexpr unsigned read_write = 4, guard = 0x100;
constexpr unsigned division_by_zero = 0xc0000094, division_overflow = 0xc0000095;

}  // namespace win

// The fields of the thread's TEB by which Windows grows a stack, and knows when it overflows.
struct StackBounds { size_t base, limit, bottom; };

S2D_INLINE void save_bounds(StackBounds& to) {
    __asm__ volatile("movq %%gs:8, %0\n movq %%gs:16, %1\n movq %%gs:0x1478, %2"
                     : "=r"(to.base), "=r"(to.limit), "=r"(to.bottom));
}
S2D_INLINE void load_bounds(const StackBounds& from) {
    __asm__ volatile("movq %0, %%gs:8\n movq %1, %%gs:16\n movq %2, %%gs:0x1478"
                     : : "r"(from.base), "r"(from.limit), "r"(from.bottom));
}
S2D_INLINE void switch_bounds(StackBounds& from, const StackBounds& to) {
    save_bounds(from), load_bounds(to);
}

constexpr size_t page_bytes = 1 << 12;
constexpr unsigned handler_bytes = 1 << 14;  // kept on each stack, for after it has overflowed

// Only the first pages of a stack are committed, since Windows counts those against its memory.
S2D_INLINE StackBounds fresh_bounds(const char* bottom, const char* top) {
    const size_t base = (size_t(top) + page_bytes - 1) & -page_bytes;
    return {base, base - 2 * page_bytes, size_t(bottom)};
}
S2D_INLINE StackBounds stack_bounds(char* stacks, unsigned i) {
    return fresh_bounds(stacks + i * stack_bytes, stack_top(stacks, i) + 64);
}

static inline bool commit_stack(const StackBounds& bounds) {
    constexpr size_t guard_bytes = 2 * page_bytes + handler_bytes;
    char* limit = (char*)bounds.limit;
    return win::VirtualAlloc(limit, bounds.base - bounds.limit, win::commit, win::read_write) &&
           win::VirtualAlloc(limit - guard_bytes, guard_bytes, win::commit,
                             win::read_write | win::guard);
}

// A worker takes one of these from the idle ones, and puts it back when it is done. It runs on a
// stack of ours too: an overflow uses up a stack's guard pages, and ours can be thrown away.
// Rename s2d_idle_stacks whenever this or the stacks' layout changes: old bundles hold this code.
struct StackSet {
    char fibers[max_block * stack_bytes], worker[8 * stack_bytes];
    win::List entry;
    unsigned usable_fibers;
};

static win::List own_idle_stacks;
// The loader points this at one list for all libraries.
extern "C" { __attribute__((dllexport, used)) win::List* s2d_idle_stacks = &own_idle_stacks; }

struct Thread {
    const win::Registers* volatile escape;  // where a fault goes; null outside kernels
    volatile bool has_failed;
    volatile Status failure;
    char* stacks;  // a StackSet
    StackBounds own_bounds;
};

static inline Thread* this_thread() {
    static thread_local Thread thread;
    return &thread;
}

static int on_exception(win::Exception* exception) {
    constexpr int resume = -1, pass_on = 0;
    Thread& thread = *this_thread();
    const unsigned code = *exception->code;
    const bool is_fault = code >> 31 && !(code >> 29 & 1);  // bit 29 marks a program's own codes
    if (!thread.escape || !is_fault) return pass_on;
    auto& integers = exception->registers->integers;
    if ((code == win::division_by_zero || code == win::division_overflow) &&
        skip_division(integers.rax, integers.rdx, integers.rip))
        return resume;
    integers = thread.escape->integers;
    exception->registers->vectors = thread.escape->vectors;
    thread.has_failed = true;
    load_bounds(thread.own_bounds);
    return resume;
}

// Installed anew for each launch, so it comes before Python's faulthandler.
struct FaultHandler {
    void* const handle = win::AddVectoredExceptionHandler(1, on_exception);
    ~FaultHandler() { if (handle) win::RemoveVectoredExceptionHandler(handle); }
    bool is_ready() const { return handle; }
};

S2D_INLINE StackBounds worker_bounds(const StackSet* set) {
    return fresh_bounds(set->worker, (const char*)&set->entry);
}

static inline StackSet* take_stacks() {
    if (win::List* idle = win::RtlInterlockedPopEntrySList(s2d_idle_stacks))
        return (StackSet*)((char*)idle - __builtin_offsetof(StackSet, entry));
    auto set = (StackSet*)win::VirtualAlloc(nullptr, sizeof(StackSet), win::reserve, win::read_write);
    if (!set) return nullptr;
    if (win::VirtualAlloc(&set->entry, 1, win::commit, win::read_write) &&
        commit_stack(worker_bounds(set)))
        return set;
    win::VirtualFree(set, 0, win::release);
    return nullptr;
}

// Calls `work(payload)` with `top` as the stack. The 32 bytes are the callee's, by convention.
__attribute__((naked)) static Status call_on_stack(const void* payload, Status (*work)(const void*),
                                                   size_t top) {
    __asm__("pushq %rbp\n movq %rsp, %rbp\n leaq -32(%r8), %rsp\n callq *%rdx\n leave\n ret");
}

template <class Work> static __noinline__ Status run_guarded(Thread& thread, const Work& work) {
    StackSet* const set = take_stacks();
    if (!set) return out_of_memory;
    unsigned guarantee = handler_bytes;
    win::SetThreadStackGuarantee(&guarantee);
    thread.stacks = set->fibers, thread.has_failed = false, thread.failure = fault;
    win::Registers place;
    win::RtlCaptureContext(&place);
    if (thread.has_failed) {
        thread.escape = nullptr;
        win::VirtualFree(thread.stacks, 0, win::release);
        return thread.failure;
    }
    const StackBounds bounds = worker_bounds(set);
    switch_bounds(thread.own_bounds, bounds);
    thread.escape = &place;
    const Status status =
        call_on_stack(&work, [](const void* work) { return (*(const Work*)work)(); }, bounds.base);
    thread.escape = nullptr;
    load_bounds(thread.own_bounds);
    win::RtlInterlockedPushEntrySList(s2d_idle_stacks, &set->entry);
    return status;
}

// Windows has no signals to stop a thread with, so a launch always runs to its end.
S2D_INLINE void catch_interrupts() {}
S2D_INLINE void set_runner(Thread&, unsigned, bool) {}
S2D_INLINE bool was_interrupted() { return false; }

static inline void abandon(Status status) {
    this_thread()->failure = status;
    __builtin_trap();
}

static inline bool prepare_stacks(Thread& thread, unsigned count) {
    if (count > max_block) return false;
    for (unsigned& i = ((StackSet*)thread.stacks)->usable_fibers; i < count; i++)
        if (!commit_stack(stack_bounds(thread.stacks, i))) return false;
    return true;
}

// Frame pointers form no chain here. A fiber's first return address is null.
S2D_INLINE size_t trace_calls(size_t* calls, size_t most) {
    const size_t found = win::RtlCaptureStackBackTrace(0, most, calls, nullptr);
    size_t depth = 0;
    while (depth < found && calls[depth]) depth++;
    return depth;
}

static inline long long nanoseconds() {
    long long ticks, rate;
    win::QueryPerformanceCounter(&ticks), win::QueryPerformanceFrequency(&rate);
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

}  // namespace s2d
