// What a C runtime's static library would add to a DLL. We link only to Windows' own DLLs.
#pragma once

// The table by which Windows gives each thread its own copy of thread_local variables.
__asm__(".section .tls,\"dw\"\n .balign 16\n s2d_tls_start: .zero 16\n"
        ".section .tls$ZZZ,\"dw\"\n s2d_tls_end: .zero 8\n"
        ".data\n .balign 8\n .globl _tls_index\n _tls_index: .quad 0\n"
        ".globl _tls_used\n _tls_used: .quad s2d_tls_start, s2d_tls_end, _tls_index, 0, 0\n"
        ".text");

// The compiler calls this before a function takes rax bytes of stack. A stack grows only if its
// pages are touched in order.
__asm__(".text\n .globl ___chkstk_ms\n ___chkstk_ms:\n"
        "leaq 8(%rsp), %r10\n movq %r10, %r11\n subq %rax, %r10\n"
        "1: subq $4096, %r11\n cmpq %r10, %r11\n cmovbq %r10, %r11\n testb %al, (%r11)\n"
        "cmpq %r10, %r11\n ja 1b\n ret");

extern "C" {

extern void (*__CTOR_LIST__[])();  // from the linker: -1, the constructors last first, and null

__attribute__((used)) int s2d_start(void*, unsigned reason, void*) {
    constexpr unsigned loaded = 1;
    unsigned count = 0;
    while (reason == loaded && __CTOR_LIST__[count + 1]) count++;
    while (count) __CTOR_LIST__[count--]();
    return true;
}

void* __acrt_iob_func(unsigned);
int __stdio_common_vfprintf(s2d::u64, void*, const char*, void*, __builtin_va_list);

int printf(const char* format, ...) {
    __builtin_va_list values;
    __builtin_va_start(values, format);
    return __stdio_common_vfprintf(0, __acrt_iob_func(1), format, nullptr, values);
}

}

// The compiler calls these, and ucrtbase.dll lacks them. `volatile` keeps it from turning each
// back into a call of itself.
#define S2D_SUPPLY(result, name, ...)                              \
    result supplied_##name(__VA_ARGS__) __asm__(#name);            \
    __attribute__((used)) result supplied_##name(__VA_ARGS__)
namespace s2d {
S2D_SUPPLY(float, hypotf, float x, float y) { volatile double z = y; return hypot(x, z); }
S2D_SUPPLY(float, ldexpf, float x, int power) { volatile double z = x; return ldexp(z, power); }
S2D_SUPPLY(float, frexpf, float x, int* power) { volatile double z = x; return frexp(z, power); }
S2D_SUPPLY(void, sincos, volatile double x, double* s, double* c) { *s = sin(x), *c = cos(x); }
S2D_SUPPLY(void, sincosf, volatile float x, float* s, float* c) {
    *s = sin(double(x)), *c = cos(double(x));
}
}  // namespace s2d
#undef S2D_SUPPLY
