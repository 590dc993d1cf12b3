// CUDA's mathematical functions.
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

// Each comes as `namef(float)`, `name(float)` and `name(double)`. The template takes integers and
// mixed arguments, which would otherwise be ambiguous.
#define S2D_UNARY(name, single)                                                       \
    S2D_INLINE float name##f(float x) { return single(x); }                           \
    S2D_INLINE float name(float x) { return single(x); }                              \
    S2D_INLINE double name(double x) { return __builtin_##name(x); }                  \
    template <class T, class = decltype(T() % 1)>                                     \
    S2D_INLINE double name(T x) { return __builtin_##name(x); }
#define S2D_BINARY(name, single)                                                      \
    S2D_INLINE float name##f(float x, float y) { return single(x, y); }               \
    S2D_INLINE float name(float x, float y) { return single(x, y); }                  \
    template <class A, class B, class = decltype(double(A()) + double(B()))>          \
    S2D_INLINE double name(A x, B y) { return __builtin_##name(x, y); }
#define S2D_LIBM1(name) S2D_UNARY(name, __builtin_##name##f)
#define S2D_LIBM2(name) S2D_BINARY(name, __builtin_##name##f)

S2D_LIBM1(fabs) S2D_LIBM1(ceil) S2D_LIBM1(floor) S2D_LIBM1(trunc) S2D_LIBM1(round)
S2D_LIBM1(rint) S2D_LIBM1(nearbyint) S2D_LIBM1(sqrt) S2D_LIBM1(cbrt)
S2D_LIBM1(tan) S2D_LIBM1(asin) S2D_LIBM1(acos) S2D_LIBM1(atan)
S2D_LIBM1(sinh) S2D_LIBM1(cosh) S2D_LIBM1(asinh) S2D_LIBM1(acosh) S2D_LIBM1(atanh)
S2D_LIBM1(expm1) S2D_LIBM1(log1p) S2D_LIBM1(log10) S2D_LIBM1(logb)
S2D_LIBM1(erf) S2D_LIBM1(erfc) S2D_LIBM1(tgamma) S2D_LIBM1(lgamma)
S2D_LIBM2(fmin) S2D_LIBM2(fmax) S2D_LIBM2(fdim) S2D_LIBM2(fmod) S2D_LIBM2(remainder)
S2D_LIBM2(atan2) S2D_LIBM2(hypot) S2D_LIBM2(copysign) S2D_LIBM2(nextafter)
S2D_UNARY(exp, s2d::exp_float) S2D_UNARY(exp2, s2d::exp2_float) S2D_UNARY(tanh, s2d::tanh_float)
S2D_UNARY(log, s2d::log_float) S2D_UNARY(log2, s2d::log2_float) S2D_BINARY(pow, s2d::pow_float)
S2D_UNARY(sin, s2d::sin_float) S2D_UNARY(cos, s2d::cos_float)
#undef S2D_UNARY
#undef S2D_BINARY
#undef S2D_LIBM1
#undef S2D_LIBM2

#define S2D_OTHERS(T, f, builtin)                                                            \
    S2D_INLINE T fma##f(T a, T b, T c) { return __builtin_fma##builtin(a, b, c); }           \
    S2D_INLINE T frexp##f(T x, int* power) { return __builtin_frexp##builtin(x, power); }    \
    S2D_INLINE T ldexp##f(T x, int power) { return __builtin_ldexp##builtin(x, power); }     \
    S2D_INLINE T scalbn##f(T x, int power) { return __builtin_ldexp##builtin(x, power); }    \
    S2D_INLINE T modf##f(T x, T* whole) { return __builtin_modf##builtin(x, whole); }        \
    S2D_INLINE T rsqrt##f(T x) { return 1 / sqrt(x); }                                       \
    S2D_INLINE T rcbrt##f(T x) { return 1 / cbrt(x); }                                       \
    S2D_INLINE T exp10##f(T x) { return pow(T(10), x); }                                     \
    S2D_INLINE T sinpi##f(T x) { return sin(remainder(double(x), 2.0) * 3.141592653589793); } \
    S2D_INLINE T cospi##f(T x) { return cos(remainder(double(x), 2.0) * 3.141592653589793); } \
    S2D_INLINE T normcdf##f(T x) { return 0.5 * erfc(x * -0.7071067811865476); }             \
    S2D_INLINE void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }
S2D_OTHERS(float, f, f)
S2D_OTHERS(float, , f)
S2D_OTHERS(double, , )
#undef S2D_OTHERS

#define S2D_CLASSIFY(T)                                                               \
    S2D_INLINE bool isnan(T x) { return x != x; }                                     \
    S2D_INLINE bool isinf(T x) { return fabs(x) == INFINITY; }                        \
    S2D_INLINE bool isfinite(T x) { return fabs(x) < INFINITY; }                      \
    S2D_INLINE bool signbit(T x) { return __builtin_signbit(x); }                     \
    S2D_INLINE T abs(T x) { return fabs(x); }                                         \
    S2D_INLINE T min(T a, T b) { return fmin(a, b); }                                 \
    S2D_INLINE T max(T a, T b) { return fmax(a, b); }
S2D_CLASSIFY(float)
S2D_CLASSIFY(double)
#undef S2D_CLASSIFY

S2D_INLINE int abs(int x) { return x < 0 ? -x : x; }
S2D_INLINE long abs(long x) { return x < 0 ? -x : x; }
S2D_INLINE long long abs(long long x) { return x < 0 ? -x : x; }
S2D_INLINE long labs(long x) { return abs(x); }
S2D_INLINE long long llabs(long long x) { return abs(x); }
template <class A, class B, class T = decltype(A() + B()), class = decltype(double(T()))>
S2D_INLINE T min(A a, B b) { return T(b) < T(a) || a != a ? T(b) : T(a); }
template <class A, class B, class T = decltype(A() + B()), class = decltype(double(T()))>
S2D_INLINE T max(A a, B b) { return T(b) > T(a) || a != a ? T(b) : T(a); }

// The GPU's quick approximations get the accurate function. They are macros because compilers
// reserve some of these names.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
S2D_INLINE float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
S2D_INLINE float __fdividef(float a, float b) { return a / b; }
S2D_INLINE float fdividef(float a, float b) { return a / b; }
S2D_INLINE float __frsqrt_rn(float x) { return float(rsqrt(double(x))); }
S2D_INLINE float __fmaf_rn(float a, float b, float c) { return fma(a, b, c); }
S2D_INLINE double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

// CUDA promises never to fuse these into a multiply-add; a volatile value keeps that promise.
#define S2D_ROUNDED(T, p)                                                             \
    S2D_INLINE T __##p##add_rn(T a, T b) { volatile T x = a, y = b; return x + y; }   \
    S2D_INLINE T __##p##sub_rn(T a, T b) { volatile T x = a, y = b; return x - y; }   \
    S2D_INLINE T __##p##mul_rn(T a, T b) { volatile T product = a * b; return product; } \
    S2D_INLINE T __##p##div_rn(T a, T b) { volatile T y = b; return a / y; }          \
    S2D_INLINE T __##p##rcp_rn(T x) { return 1 / x; }                                 \
    S2D_INLINE T __##p##sqrt_rn(T x) { return sqrt(x); }
S2D_ROUNDED(float, f)
S2D_ROUNDED(double, d)
#undef S2D_ROUNDED
