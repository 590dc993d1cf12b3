// CUDA's half precision. Arithmetic is done in float and rounded once more, which is exact for
// + - * / and sqrt, because float has more than twice half's digits.
#pragma once

namespace s2d {

#if defined(__aarch64__)
S2D_INLINE unsigned short narrow(float x) {
    const __fp16 rounded = x;
    return *(const unsigned short*)&rounded;
}
S2D_INLINE float widen(unsigned short bits) { return *(const __fp16*)&bits; }
#elif defined(__F16C__)
// Not _Float16: optimisers turn some of its uses into calls to a runtime that we do not link.
S2D_INLINE unsigned short narrow(float x) {
    __asm__("vcvtps2ph $0, %0, %0" : "+x"(x));
    return __float_as_uint(x);
}
S2D_INLINE float widen(unsigned short bits) {
    float x = __uint_as_float(bits);
    __asm__("vcvtph2ps %0, %0" : "+x"(x));
    return x;
}
#else
S2D_INLINE unsigned short narrow(float x) {
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000, size = __float_as_uint(fabsf(x));
    if (x != x) return 0x7fff;
    if (fabsf(x) >= 65520.0f) return sign | 0x7c00;
    // Floats just above 0.5 are spaced like subnormal halves, so the addition does the rounding.
    if (fabsf(x) < 0x1p-14f) return sign | (__float_as_uint(fabsf(x) + 0.5f) & 0x7ff);
    return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}
S2D_INLINE float widen(unsigned short bits) {
    const unsigned size = bits & 0x7fff, rebias = size >= 0x7c00 ? 224 : 112;
    const float x = size < 0x400 ? size * 0x1p-24f : __uint_as_float((size << 13) + (rebias << 23));
    return bits & 0x8000 ? -x : x;
}
#endif

// Rounding to nearest twice can land on the wrong side of a tie. Rounding to odd first cannot.
S2D_INLINE unsigned short narrow(double x) {
    const float near = float(x);
    const unsigned toward_zero = __float_as_uint(near) - (fabs(double(near)) > fabs(x));
    return narrow(__uint_as_float(toward_zero | (near != x)));
}

}  // namespace s2d

struct __half {
    unsigned short __x;

    __half() = default;
    __half(float x) : __x(s2d::narrow(x)) {}
    __half(double x) : __x(s2d::narrow(x)) {}
    template <class T, char = sizeof(char[s2d::is_integer<T> ? 1 : -1])>
    __half(T x) : __x(s2d::narrow(float(x))) {}
    operator float() const { return s2d::widen(__x); }
};
struct __align__(4) __half2 { __half x, y; };
typedef __half half;
typedef __half2 half2;

S2D_INLINE __half __float2half(float x) { return x; }
S2D_INLINE __half __float2half_rn(float x) { return x; }
S2D_INLINE __half __double2half(double x) { return x; }
S2D_INLINE __half __int2half_rn(int x) { return x; }
S2D_INLINE float __half2float(__half x) { return x; }
S2D_INLINE int __half2int_rn(__half x) { return __float2int_rn(x); }
S2D_INLINE int __half2int_rz(__half x) { return __float2int_rz(x); }
S2D_INLINE unsigned short __half_as_ushort(__half x) { return x.__x; }
S2D_INLINE short __half_as_short(__half x) { return x.__x; }
S2D_INLINE __half __ushort_as_half(unsigned short x) { return s2d::bits_as<__half>(x); }
S2D_INLINE __half __short_as_half(short x) { return s2d::bits_as<__half>(x); }

S2D_INLINE __half2 __halves2half2(__half x, __half y) { return {x, y}; }
S2D_INLINE __half2 make_half2(__half x, __half y) { return {x, y}; }
S2D_INLINE __half2 __half2half2(__half x) { return {x, x}; }
S2D_INLINE __half2 __float2half2_rn(float x) { return {x, x}; }
S2D_INLINE __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
S2D_INLINE __half2 __float22half2_rn(float2 v) { return {v.x, v.y}; }
S2D_INLINE float2 __half22float2(__half2 v) { return {v.x, v.y}; }
S2D_INLINE __half __low2half(__half2 v) { return v.x; }
S2D_INLINE __half __high2half(__half2 v) { return v.y; }
S2D_INLINE float __low2float(__half2 v) { return v.x; }
S2D_INLINE float __high2float(__half2 v) { return v.y; }

#define S2D_ARITHMETIC(op, name, pair)                                                \
    S2D_INLINE __half name(__half a, __half b) { return float(a) op float(b); }       \
    S2D_INLINE __half operator op(__half a, __half b) { return name(a, b); }          \
    S2D_INLINE __half& operator op##=(__half& a, __half b) { return a = name(a, b); } \
    S2D_INLINE __half2 pair(__half2 a, __half2 b) { return {a.x op b.x, a.y op b.y}; }
S2D_ARITHMETIC(+, __hadd, __hadd2)
S2D_ARITHMETIC(-, __hsub, __hsub2)
S2D_ARITHMETIC(*, __hmul, __hmul2)
S2D_ARITHMETIC(/, __hdiv, __h2div)
#undef S2D_ARITHMETIC

#define S2D_COMPARE(op, name)                                                         \
    S2D_INLINE bool name(__half a, __half b) { return float(a) op float(b); }         \
    S2D_INLINE bool operator op(__half a, __half b) { return name(a, b); }
S2D_COMPARE(==, __heq) S2D_COMPARE(<, __hlt) S2D_COMPARE(<=, __hle)
S2D_COMPARE(>, __hgt) S2D_COMPARE(>=, __hge)
#undef S2D_COMPARE
S2D_INLINE bool operator!=(__half a, __half b) { return !(a == b); }
S2D_INLINE bool __hne(__half a, __half b) { return a < b || a > b; }

S2D_INLINE __half __hneg(__half x) { return __ushort_as_half(x.__x ^ 0x8000); }
S2D_INLINE __half __habs(__half x) { return __ushort_as_half(x.__x & 0x7fff); }
S2D_INLINE __half operator-(__half x) { return __hneg(x); }
S2D_INLINE __half operator+(__half x) { return x; }
S2D_INLINE __half __hmin(__half a, __half b) { return fminf(a, b); }
S2D_INLINE __half __hmax(__half a, __half b) { return fmaxf(a, b); }
S2D_INLINE __half __hfma(__half a, __half b, __half c) { return double(a) * double(b) + double(c); }
S2D_INLINE bool __hisnan(__half x) { return isnan(float(x)); }
S2D_INLINE int __hisinf(__half x) { return (float(x) == INFINITY) - (float(x) == -INFINITY); }
S2D_INLINE __half2 __hneg2(__half2 v) { return {-v.x, -v.y}; }
S2D_INLINE __half2 __habs2(__half2 v) { return {__habs(v.x), __habs(v.y)}; }
S2D_INLINE __half2 __hmin2(__half2 a, __half2 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }
S2D_INLINE __half2 __hmax2(__half2 a, __half2 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
S2D_INLINE __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

#define S2D_FUNCTION(name)                                                            \
    S2D_INLINE __half h##name(__half x) { return name##f(x); }                        \
    S2D_INLINE __half2 h2##name(__half2 v) { return {name##f(v.x), name##f(v.y)}; }
S2D_FUNCTION(ceil) S2D_FUNCTION(floor) S2D_FUNCTION(trunc) S2D_FUNCTION(rint)
S2D_FUNCTION(sqrt) S2D_FUNCTION(rsqrt) S2D_FUNCTION(sin) S2D_FUNCTION(cos) S2D_FUNCTION(tanh)
S2D_FUNCTION(exp) S2D_FUNCTION(exp2) S2D_FUNCTION(exp10)
S2D_FUNCTION(log) S2D_FUNCTION(log2) S2D_FUNCTION(log10)
#undef S2D_FUNCTION
S2D_INLINE __half hrcp(__half x) { return 1 / float(x); }

S2D_INLINE __half2 atomicAdd(__half2* address, __half2 value) {
    return s2d::atomic_update(address, [=](__half2 old) { return __hadd2(old, value); });
}
