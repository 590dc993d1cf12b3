// What all kernel libraries in a process share: one fault handler, and each OS thread's stacks.
// The constants and layouts are Linux's, and the same on x86-64 and AArch64.
#pragma once

// A "unique" symbol has one address in the process, even across libraries loaded privately.
// Change the number in its name whenever Process or Thread changes: old bundles hold this code.
__asm__(".pushsection .bss.s2d_process_1,\"aw\",%nobits\n"
        ".globl s2d_process_1\n"
        ".type s2d_process_1,%gnu_unique_object\n"
        ".size s2d_process_1,2048\n"
        ".balign 64\n"
        "s2d_process_1: .zero 2048\n"
        ".popsection");

namespace s2d {

enum Status { ok, deadlock, out_of_memory, fault, partial_warp };

struct SignalInfo { int number, error, code; };
struct SignalAction {
    void (*handler)(int, SignalInfo*, void*);
    u64 blocked[16];
    int flags;
    void* restorer;
};
struct SignalStack { void* base; int flags; size_t size; };
struct Time { long seconds, nanoseconds; };

namespace libc {
extern "C" {
int sigaction(int, const SignalAction*, SignalAction*);
int sigaltstack(const SignalStack*, SignalStack*);
int raise(int);
int fflush(void*);
__attribute__((returns_twice)) int save_place(void*, int) __asm__("__sigsetjmp");
[[noreturn]] void return_to(void*, int) __asm__("siglongjmp");
char* mmap(void*, size_t, int, int, int, long);
int munmap(void*, size_t);
int mprotect(void*, size_t, int);
int madvise(void*, size_t, int);
int clock_gettime(int, Time*);
int pthread_once(int*, void (*)());
int pthread_key_create(unsigned*, void (*)(void*));
void* pthread_getspecific(unsigned);
int pthread_setspecific(unsigned, const void*);
}
}  // namespace libc

constexpr int sig_ill = 4, sig_trap = 5, sig_bus = 7, sig_fpe = 8, sig_segv = 11;
constexpr int max_block = 1024;
constexpr size_t stack_bytes = 1 << 20;  // twice what CUDA allows a thread

struct Thread {
    void* escape;  // where a fault goes; null outside kernels
    char* stacks;  // room for max_block of them
    unsigned usable_stacks, guard_pages;
    alignas(64) char signal_stack[1 << 17];
};

struct Process {
    int once;
    unsigned thread_key, guard_pages;
    bool started;
    SignalAction previous[sig_segv + 1];
};
static_assert(sizeof(Process) <= 2048, "it must fit the symbol above");
extern __attribute__((visibility("default"))) Process process __asm__("s2d_process_1");

// Addresses only: a page takes memory once it is touched.
static inline char* reserve(size_t bytes) {
    constexpr int read_write = 3, private_anonymous_unreserved = 0x4022, no_huge_pages = 15;
    char* memory = libc::mmap(nullptr, bytes, read_write, private_anonymous_unreserved, -1, 0);
    if (memory == (char*)-1) return nullptr;
    libc::madvise(memory, bytes, no_huge_pages);
    return memory;
}

// Steps over an x86 division that trapped, in code that host_source.py does not rewrite (`/=`, macros,
// matrices), and leaves all ones as its result. AArch64 never traps on division.
static inline bool skip_division(void* context) {
#ifdef __x86_64__
    u64* registers = (u64*)context + 5;
    u64 &rdx = registers[12], &rax = registers[13], &rip = registers[16];
    const unsigned char* code = (const unsigned char*)rip;
    while ((*code & 0xf0) == 0x40 || (*code & 0xfc) == 0x64 || *code == 0x2e) code++;  // prefixes
    if ((*code & 0xfe) != 0xf6) return false;
    if (*code == 0xf6) rax |= 0xffff;
    else rax = rdx = code > (const unsigned char*)rip && (code[-1] & 0xf8) == 0x48 ? ~0ull : ~0u;
    const int mode = code[1] >> 6, operand = code[1] & 7, indexed = mode != 3 && operand == 4;
    const bool no_base = mode == 0 && (indexed ? code[2] & 7 : operand) == 5;
    rip = u64(code + 2 + indexed + (mode == 1 ? 1 : mode == 2 || no_base ? 4 : 0));
    return true;
#else
    return false;
#endif
}

static void on_signal(int number, SignalInfo* info, void* context) {
    const Thread* thread = (Thread*)libc::pthread_getspecific(process.thread_key);
    if (thread && thread->escape) {
        if (number == sig_fpe && info->code > 0 && skip_division(context)) return;
        libc::return_to(thread->escape, fault);
    }
    // Not a kernel's: behave as if we had never been here.
    const SignalAction& previous = process.previous[number];
    if (size_t(previous.handler) > 1) return previous.handler(number, info, context);
    libc::sigaction(number, &previous, nullptr);
    if (info->code <= 0 || number == sig_trap) libc::raise(number);  // a real fault repeats itself
}

static void catch_signals(bool replace_others) {
    constexpr int with_info = 4, on_signal_stack = 0x08000000, stay_unblocked = 0x40000000;
    static const SignalAction ours = {on_signal, {}, with_info | on_signal_stack | stay_unblocked};
    static const int numbers[] = {sig_ill, sig_trap, sig_bus, sig_fpe, sig_segv};
#pragma GCC unroll 1
    for (int number : numbers) {
        SignalAction current;
        libc::sigaction(number, nullptr, &current);
        if (current.handler && !replace_others) continue;
        process.previous[number] = current;
        libc::sigaction(number, &ours, nullptr);
    }
}

static void release_thread(void* data) {
    Thread* thread = (Thread*)data;
    SignalStack current, none = {nullptr, 2, 0};
    libc::sigaltstack(nullptr, &current);
    if (current.base == thread->signal_stack) libc::sigaltstack(&none, nullptr);
    if (thread->stacks) libc::munmap(thread->stacks, max_block * stack_bytes);
    __atomic_fetch_sub(&process.guard_pages, thread->guard_pages, __ATOMIC_RELAXED);
    libc::munmap(thread, sizeof(Thread));
}

static inline bool prepare_process() {
    libc::pthread_once(&process.once, [] {
        process.started = libc::pthread_key_create(&process.thread_key, release_thread) == 0;
        if (process.started) catch_signals(true);
    });
    // Python's faulthandler, when switched off, puts back the default that it once found.
    SignalAction current;
    libc::sigaction(sig_segv, nullptr, &current);
    if (process.started && !current.handler) catch_signals(false);
    return process.started;
}

static inline Thread* this_thread() {
    Thread* thread = (Thread*)libc::pthread_getspecific(process.thread_key);
    if (thread) return thread;
    thread = (Thread*)reserve(sizeof(Thread));
    if (!thread) return nullptr;
    libc::pthread_setspecific(process.thread_key, thread);
    // The handler needs a stack of its own to outlive an overflow.
    SignalStack current, ours = {thread->signal_stack, 0, sizeof(thread->signal_stack)};
    libc::sigaltstack(nullptr, &current);
    if (!current.size) libc::sigaltstack(&ours, nullptr);
    return thread;
}

static inline long long nanoseconds() {
    Time now;
    libc::clock_gettime(1, &now);
    return now.seconds * 1000000000ll + now.nanoseconds;
}

}  // namespace s2d

S2D_INLINE long long clock64() { return s2d::nanoseconds(); }
S2D_INLINE long clock() { return s2d::nanoseconds(); }
