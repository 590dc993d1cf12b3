// process.h for Linux. All kernel libraries in a process share one fault handler, and each OS
// thread's stacks. The constants and layouts are the same on x86-64 and AArch64.
#pragma once

// A "unique" symbol has one address in the process, even across libraries loaded privately.
// Change the number in its name whenever Process or Thread changes: old bundles hold this code.
__asm__(".pushsection .bss.s2d_process_2,\"aw\",%nobits\n"
        ".globl s2d_process_2\n"
        ".type s2d_process_2,%gnu_unique_object\n"
        ".size s2d_process_2,16384\n"
        ".balign 64\n"
        "s2d_process_2: .zero 16384\n"
        ".popsection");

namespace s2d {

struct SignalInfo { int number, error, code; };
struct SignalAction {
    void (*handler)(int, SignalInfo*, void*);
    u64 blocked[16];
    int flags;
    void* restorer;
};
struct SignalStack { void* base; int flags; size_t size; };
struct SymbolInfo { const char* file; void* rest[3]; };
struct Time { long seconds, nanoseconds; };

namespace libc {
extern "C" {
int sigaction(int, const SignalAction*, SignalAction*);
int sigaltstack(const SignalStack*, SignalStack*);
int raise(int);
__attribute__((returns_twice)) int save_place(void*, int) __asm__("__sigsetjmp");
[[noreturn]] void return_to(void*, int) __asm__("siglongjmp");
char* mmap(void*, size_t, int, int, int, long);
int munmap(void*, size_t);
int mprotect(void*, size_t, int);
int madvise(void*, size_t, int);
int clock_gettime(int, Time*);
int dladdr(const void*, SymbolInfo*);
void* dlopen(const char*, int);
size_t pthread_self();
int pthread_kill(size_t, int);
int vprintf(const char*, __builtin_va_list);
int pthread_once(int*, void (*)());
int pthread_key_create(unsigned*, void (*)(void*));
void* pthread_getspecific(unsigned);
int pthread_setspecific(unsigned, const void*);
}
}  // namespace libc

constexpr int sig_int = 2, sig_ill = 4, sig_trap = 5, sig_bus = 7, sig_fpe = 8, sig_segv = 11;
constexpr int sig_urg = 23;  // which is ignored by default, so one that comes late does no harm
constexpr int with_info = 4, on_signal_stack = 0x08000000, stay_unblocked = 0x40000000;
constexpr unsigned max_runners = 1024;

struct Thread {
    void* escape;  // where a fault goes; null outside kernels
    char* stacks;  // room for max_block of them
    unsigned usable_stacks, guard_pages;
    volatile bool is_runner, is_printing;
    alignas(64) char signal_stack[1 << 17];
};

struct Process {
    int once;
    unsigned thread_key, guard_pages;
    bool started;
    SignalAction previous[sig_urg + 1];
    // These are in the first library that was launched, which is never unloaded.
    SignalAction on_fault, on_interrupt;
    SignalAction first_interrupt;  // what on_interrupt replaced the first time
    bool was_interrupted, is_passing_on;
    long long last_look;  // at the handler of SIGINT
    size_t runners[max_runners];  // the pthread of each worker of a launch that Ctrl-C may end
};
static_assert(sizeof(Process) <= 16384, "it must fit the symbol above");
extern __attribute__((visibility("default"))) Process process __asm__("s2d_process_2");

static inline long long nanoseconds() {
    Time now;
    libc::clock_gettime(1, &now);
    return now.seconds * 1000000000ll + now.nanoseconds;
}

// Addresses only: a page takes memory once it is touched.
static inline char* reserve(size_t bytes) {
    constexpr int read_write = 3, private_anonymous_unreserved = 0x4022, no_huge_pages = 15;
    char* memory = libc::mmap(nullptr, bytes, read_write, private_anonymous_unreserved, -1, 0);
    if (memory == (char*)-1) return nullptr;
    libc::madvise(memory, bytes, no_huge_pages);
    return memory;
}

static void on_signal(int number, SignalInfo* info, void* context) {
    const Thread* thread = (Thread*)libc::pthread_getspecific(process.thread_key);
    if (thread && thread->escape) {
#ifdef __x86_64__  // AArch64 never traps on division
        u64* registers = (u64*)context + 5;
        if (number == sig_fpe && info->code > 0 &&
            skip_division(registers[13], registers[12], registers[16]))
            return;
#endif
        libc::return_to(thread->escape, fault);
    }
    // Not a kernel's: behave as if we had never been here.
    const SignalAction& previous = process.previous[number];
    if (size_t(previous.handler) > 1) return previous.handler(number, info, context);
    libc::sigaction(number, &previous, nullptr);
    if (info->code <= 0 || number == sig_trap) libc::raise(number);  // a real fault repeats itself
}

static inline bool was_interrupted() {
    return __atomic_load_n(&process.was_interrupted, __ATOMIC_SEQ_CST);
}

static void stop_if_interrupted() {
    const Thread* thread = (Thread*)libc::pthread_getspecific(process.thread_key);
    if (thread && thread->escape && thread->is_runner && !thread->is_printing && was_interrupted())
        libc::return_to(thread->escape, interrupted);
}

static void pass_on(const SignalAction& action, int number, SignalInfo* info, void* context) {
    if (size_t(action.handler) > 1) action.handler(number, info, context);
}

static void on_stop(int number, SignalInfo* info, void* context) {
    pass_on(process.previous[number], number, info, context);
    stop_if_interrupted();
}

// Python's handler only notes the signal. The workers may be in an endless loop, so each is sent
// a signal of its own, from whose handler it leaves the kernel.
static void on_interrupt(int number, SignalInfo* info, void* context) {
    // Another library's handler may have been put over ours, and pass the signal back.
    if (__atomic_exchange_n(&process.is_passing_on, true, __ATOMIC_SEQ_CST))
        return pass_on(process.first_interrupt, number, info, context);
    pass_on(process.previous[number], number, info, context);
    __atomic_store_n(&process.was_interrupted, true, __ATOMIC_SEQ_CST);
    for (size_t& slot : process.runners) {
        const size_t runner = __atomic_load_n(&slot, __ATOMIC_SEQ_CST);
        if (!runner || runner == libc::pthread_self()) continue;
        SignalAction before, ours = {on_stop, {}, process.on_fault.flags};
        libc::sigaction(sig_urg, &ours, &before);
        if (before.handler != on_stop) process.previous[sig_urg] = before;
        libc::pthread_kill(runner, sig_urg);
    }
    __atomic_store_n(&process.is_passing_on, false, __ATOMIC_SEQ_CST);
    stop_if_interrupted();
}

// Each signal.signal() takes our handler away, and a notebook calls that for every cell. To look
// costs a system call, which small launches in quick succession share.
static inline void catch_interrupts() {
    __atomic_store_n(&process.was_interrupted, false, __ATOMIC_RELAXED);
    const long long now = nanoseconds();
    if (now - process.last_look < 100000) return;
    process.last_look = now;
    SignalAction current;
    libc::sigaction(sig_int, nullptr, &current);
    if (size_t(current.handler) <= 1 || current.handler == process.on_interrupt.handler) return;
    if (!process.first_interrupt.handler) process.first_interrupt = current;
    process.previous[sig_int] = current;
    libc::sigaction(sig_int, &process.on_interrupt, nullptr);
}

static inline void set_runner(Thread& thread, unsigned worker, bool is_runner) {
    thread.is_runner = is_runner;
    const size_t runner = is_runner ? libc::pthread_self() : 0;
    __atomic_store_n(&process.runners[worker % max_runners], runner, __ATOMIC_SEQ_CST);
}

// A thread that left a kernel from within printf would hold the lock of stdout for ever.
static inline int print(const char* format, ...) {
    Thread& thread = *(Thread*)libc::pthread_getspecific(process.thread_key);
    __builtin_va_list values;
    __builtin_va_start(values, format);
    thread.is_printing = true;
    const int count = libc::vprintf(format, values);
    thread.is_printing = false;
    __builtin_va_end(values);
    stop_if_interrupted();
    return count;
}
#define printf s2d::print

static void catch_signals(bool replace_others) {
    static const int numbers[] = {sig_ill, sig_trap, sig_bus, sig_fpe, sig_segv};
#pragma GCC unroll 1
    for (int number : numbers) {
        SignalAction current;
        libc::sigaction(number, nullptr, &current);
        if (current.handler && !replace_others) continue;
        process.previous[number] = current;
        libc::sigaction(number, &process.on_fault, nullptr);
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

// Installed by the first launch, and left in place.
struct FaultHandler {
    FaultHandler() {
        libc::pthread_once(&process.once, [] {
            constexpr int lazy_and_loaded_for_ever = 0x1005;
            SymbolInfo own;
            if (libc::dladdr((void*)on_signal, &own)) libc::dlopen(own.file, lazy_and_loaded_for_ever);
            constexpr int flags = with_info | on_signal_stack | stay_unblocked;
            process.on_fault = {on_signal, {}, flags};
            process.on_interrupt = {on_interrupt, {}, flags};
            process.started = libc::pthread_key_create(&process.thread_key, release_thread) == 0;
            if (process.started) catch_signals(true);
        });
        // Python's faulthandler, when switched off, puts back the default that it once found.
        SignalAction current;
        libc::sigaction(sig_segv, nullptr, &current);
        if (process.started && !current.handler) catch_signals(false);
    }
    bool is_ready() const { return process.started; }
};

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

template <class Work> static __noinline__ Status run_guarded(Thread& thread, const Work& work) {
    u64 place[64];  // a sigjmp_buf
    if (const int status = libc::save_place(place, 0)) {
        thread.escape = nullptr;
        return Status(status);
    }
    thread.escape = place;
    const Status status = work();
    thread.escape = nullptr;
    return status;
}

static inline void abandon(Status status) { libc::return_to(this_thread()->escape, status); }

// Stacks belong to the OS thread, and serve every kernel that it runs.
static inline bool prepare_stacks(Thread& thread, unsigned count) {
    constexpr size_t guard_bytes = 1 << 16;
    constexpr int install_guard = 102;  // Linux 6.13 and later
    // The older way splits the mapping, and Linux allows a process about 65,000 pieces. Past this
    // many, stacks go without a guard rather than starve the rest of the program.
    constexpr unsigned max_guard_pages = 16384;
    if (!thread.stacks) thread.stacks = reserve(max_block * stack_bytes);
    if (!thread.stacks || count > max_block) return false;
    for (; thread.usable_stacks < count; thread.usable_stacks++) {
        char* bottom = thread.stacks + thread.usable_stacks * stack_bytes;
        if (libc::madvise(bottom, guard_bytes, install_guard) == 0) continue;
        thread.guard_pages++;
        if (__atomic_fetch_add(&process.guard_pages, 1, __ATOMIC_RELAXED) < max_guard_pages)
            libc::mprotect(bottom, guard_bytes, 0);
    }
    return true;
}

// Linux need not be told which stack is in use.
struct StackBounds {};
S2D_INLINE StackBounds stack_bounds(char*, unsigned) { return {}; }
S2D_INLINE void switch_bounds(StackBounds&, const StackBounds&) {}

S2D_INLINE size_t trace_calls(size_t* calls, size_t most) {
    size_t depth = 0;
    for (void** frame = (void**)__builtin_frame_address(0); *frame && depth < most;
         frame = (void**)*frame)
        calls[depth++] = size_t(frame[1]);
    return depth;
}

}  // namespace s2d
