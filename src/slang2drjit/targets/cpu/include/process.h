// What kernels need of the operating system. Each process_*.h defines:
//
//   FaultHandler         while one exists, run_guarded() can catch faults
//   Thread, this_thread  an OS thread's own state
//   run_guarded          runs work, and turns a fault in it into a Status
//   abandon              ends that work at once, with a Status
//   catch_interrupts     starts a launch that Ctrl-C may end
//   set_runner           notes that this thread works for that launch, or no longer does
//   was_interrupted      whether Ctrl-C has come since catch_interrupts()
//   prepare_stacks       makes that many of Thread::stacks usable by fibers
//   StackBounds, stack_bounds, switch_bounds
//                        what the system must be told when a fiber's stack comes into use
//   trace_calls          the return addresses that led here, innermost first
//   nanoseconds
#pragma once

namespace s2d {

enum Status { ok, deadlock, out_of_memory, fault, partial_warp, interrupted };

constexpr int max_block = 1024;
constexpr size_t stack_bytes = 1 << 20;  // twice what CUDA allows a thread

// Staggered, or the tops of all stacks would compete for the same few cache sets.
S2D_INLINE char* stack_top(char* stacks, unsigned i) {
    return stacks + (i + 1) * stack_bytes - i % 199 * 320 - 64;
}

// Steps over an x86 division that trapped, in code that host_source.py does not rewrite (`/=`, macros,
// matrices), and leaves all ones as its result.
static inline bool skip_division(u64& rax, u64& rdx, u64& rip) {
    const unsigned char* code = (const unsigned char*)rip;
    while ((*code & 0xf0) == 0x40 || (*code & 0xfc) == 0x64 || *code == 0x2e) code++;  // prefixes
    if ((*code & 0xfe) != 0xf6) return false;
    if (*code == 0xf6) rax |= 0xffff;
    else rax = rdx = code > (const unsigned char*)rip && (code[-1] & 0xf8) == 0x48 ? ~0ull : ~0u;
    const int mode = code[1] >> 6, operand = code[1] & 7, indexed = mode != 3 && operand == 4;
    const bool no_base = mode == 0 && (indexed ? code[2] & 7 : operand) == 5;
    rip = u64(code + 2 + indexed + (mode == 1 ? 1 : mode == 2 || no_base ? 4 : 0));
    return true;
}

}  // namespace s2d

#ifdef _WIN32
#include "process_windows.h"
#else
#include "process_linux.h"
#endif

S2D_INLINE long long clock64() { return s2d::nanoseconds(); }
S2D_INLINE long clock() { return s2d::nanoseconds(); }
