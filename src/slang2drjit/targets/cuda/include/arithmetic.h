// Arithmetic that Slang's header lacks, or on which the two devices would differ.
#pragma once

// Slang calls these, and its own header lacks them.
#define S2D_SMALL(prefix, T)                                             \
    S2D_FUNCTION T prefix##_min(T a, T b) { return a < b ? a : b; }      \
    S2D_FUNCTION T prefix##_max(T a, T b) { return a < b ? b : a; }      \
    S2D_FUNCTION T prefix##_abs(T a) { return a < 0 ? T(-a) : a; }
S2D_SMALL(I8, int8_t) S2D_SMALL(U8, uint8_t) S2D_SMALL(I16, int16_t) S2D_SMALL(U16, uint16_t)

#define F64_asinh(x) ::asinh(double(x))
#define F64_acosh(x) ::acosh(double(x))
#define F64_atanh(x) ::atanh(double(x))
#define F64_log10(x) ::log10(double(x))  // its own is only a float's

// A GPU would convert a float to 32 bits, and keep the low ones. This saturates, as the CPU does.
template <class T> constexpr bool s2d_is_whole = true;
template <> constexpr bool s2d_is_whole<float> = false;
template <> constexpr bool s2d_is_whole<double> = false;
template <class Small, class T> S2D_FUNCTION Small s2d_small(T x) {
    constexpr bool is_signed = Small(-1) < 0;
    constexpr int end = 1 << (8 * sizeof(Small) - is_signed), least = is_signed ? -end : 0;
    if constexpr (__is_class(T)) return s2d_small<Small>(float(x));
    else if constexpr (s2d_is_whole<T>) return Small(x);
    else return Small(max(min(int(x), end - 1), least));
}

// C++ leaves a shift by the width or more undefined. These do as the GPU's instructions do.
template <class T, class N> S2D_FUNCTION auto s2d_shift_left(T x, N by) {
    if constexpr (__is_class(T)) {
        for (uint k = 0; k < sizeof(T) / sizeof(x.x); k++) (&x.x)[k] = s2d_shift_left((&x.x)[k], (&by.x)[k]);
        return x;
    } else return (unsigned long long)by < 8 * sizeof(+x) ? x << by : 0;
}
template <class T, class N> S2D_FUNCTION auto s2d_shift_right(T x, N by) {
    if constexpr (__is_class(T)) {
        for (uint k = 0; k < sizeof(T) / sizeof(x.x); k++) (&x.x)[k] = s2d_shift_right((&x.x)[k], (&by.x)[k]);
        return x;
    } else return (unsigned long long)by < 8 * sizeof(+x) ? x >> by : x >> (8 * sizeof(+x) - 1) >> 1;
}
