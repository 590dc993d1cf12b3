// CUDA's integer, bit and conversion intrinsics, and integer division that cannot trap.
#pragma once

namespace s2d {

typedef unsigned long long u64;

template <class To, class From> S2D_INLINE To bits_as(From value) {
    static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
    To result;
    __builtin_memcpy(&result, &value, sizeof(To));
    return result;
}

// Keeps a parameter out of template deduction, so that its argument converts as in a plain call.
template <class T> struct Same { typedef T type; };
template <class T> using same = typename Same<T>::type;

// A GPU divides by zero and carries on. In C++ that traps, or lets the optimiser delete the checks
// around it. So host_source.py rewrites `a / b` as `a / s2d::Guard() / b`, which has the same precedence
// and hands both operands to the functions below. `%` is treated alike.
struct Guard {};
template <class T> struct Dividend { T value; };

template <class T, class = void> constexpr bool is_integer = false;
template <class T> constexpr bool is_integer<T, decltype(void(1 << T()))> = !__is_class(T);
template <class T, class = void> constexpr bool is_integer_vector = false;
template <class T>
constexpr bool is_integer_vector<T, decltype(void(_slang_vector_get_element(T(), 0)))> =
    is_integer<decltype(T::x)>;

template <bool remainder, class A, class B> S2D_INLINE constexpr auto divide(A a, B b) {
    if constexpr (is_integer<A> && is_integer<B>) {
        typedef decltype(a / b) T;
        if (T(b) == 0) return T(-1);
        if (T(-1) < 0 && T(b) == T(-1)) return remainder ? T(0) : T(0 - u64(a));
        return remainder ? a % b : a / b;
    } else if constexpr (__is_same(A, B) && is_integer_vector<A>) {
        for (unsigned i = 0; i < sizeof(a) / sizeof(a.x); i++)
            (&a.x)[i] = divide<remainder>((&a.x)[i], (&b.x)[i]);
        return a;
    } else if constexpr (remainder) {
        return a % b;
    } else {
        return a / b;
    }
}

template <class T> S2D_INLINE constexpr Dividend<T> operator/(T a, Guard) { return {a}; }
template <class A, class B> S2D_INLINE constexpr auto operator/(Dividend<A> a, B b) {
    return divide<false>(a.value, b);
}
template <class A, class B> S2D_INLINE constexpr auto operator%(Dividend<A> a, B b) {
    return divide<true>(a.value, b);
}

// CUDA's conversions saturate, and turn NaN into zero.
template <class T, class F> S2D_INLINE T saturate_to(F x) {
    constexpr T low = T(-1) < 0 ? T(u64(1) << (8 * sizeof(T) - 1)) : 0, high = ~low;
    return x != x ? 0 : x <= F(low) ? low : x >= F(high) ? high : T(x);
}

}  // namespace s2d

S2D_INLINE int __float_as_int(float x) { return s2d::bits_as<int>(x); }
S2D_INLINE unsigned __float_as_uint(float x) { return s2d::bits_as<unsigned>(x); }
S2D_INLINE float __int_as_float(int x) { return s2d::bits_as<float>(x); }
S2D_INLINE float __uint_as_float(unsigned x) { return s2d::bits_as<float>(x); }
S2D_INLINE long long __double_as_longlong(double x) { return s2d::bits_as<long long>(x); }
S2D_INLINE double __longlong_as_double(long long x) { return s2d::bits_as<double>(x); }
S2D_INLINE int __double2loint(double x) { return int(__double_as_longlong(x)); }
S2D_INLINE int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
S2D_INLINE double __hiloint2double(int high, int low) {
    return s2d::bits_as<double>(s2d::u64(high) << 32 | unsigned(low));
}

#define S2D_TO_INTEGER(name, T, F)                                                    \
    S2D_INLINE T name##_rn(F x) { return s2d::saturate_to<T>(__builtin_rint(x)); }    \
    S2D_INLINE T name##_rd(F x) { return s2d::saturate_to<T>(__builtin_floor(x)); }   \
    S2D_INLINE T name##_ru(F x) { return s2d::saturate_to<T>(__builtin_ceil(x)); }    \
    S2D_INLINE T name##_rz(F x) { return s2d::saturate_to<T>(x); }
S2D_TO_INTEGER(__float2int, int, float)
S2D_TO_INTEGER(__float2uint, unsigned, float)
S2D_TO_INTEGER(__float2ll, long long, float)
S2D_TO_INTEGER(__float2ull, s2d::u64, float)
S2D_TO_INTEGER(__double2int, int, double)
S2D_TO_INTEGER(__double2uint, unsigned, double)
S2D_TO_INTEGER(__double2ll, long long, double)
S2D_TO_INTEGER(__double2ull, s2d::u64, double)
#undef S2D_TO_INTEGER
S2D_INLINE float __int2float_rn(int x) { return float(x); }
S2D_INLINE float __uint2float_rn(unsigned x) { return float(x); }
S2D_INLINE float __double2float_rn(double x) { return float(x); }

S2D_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
S2D_INLINE int __popcll(s2d::u64 x) { return __builtin_popcountll(x); }
S2D_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
S2D_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
S2D_INLINE int __ffs(int x) { return __builtin_ffs(x); }
S2D_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
S2D_INLINE unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
S2D_INLINE s2d::u64 __brevll(s2d::u64 x) { return s2d::u64(__brev(x)) << 32 | __brev(x >> 32); }
S2D_INLINE unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    const s2d::u64 bytes = s2d::u64(y) << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
S2D_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (s2d::u64(high) << 32 | low) << (shift & 31) >> 32;
}
S2D_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (s2d::u64(high) << 32 | low) >> (shift & 31);
}
S2D_INLINE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
S2D_INLINE unsigned __umulhi(unsigned a, unsigned b) { return s2d::u64(a) * b >> 32; }
S2D_INLINE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
S2D_INLINE s2d::u64 __umul64hi(s2d::u64 a, s2d::u64 b) { return (unsigned __int128)a * b >> 64; }
S2D_INLINE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
S2D_INLINE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }

template <class T> S2D_INLINE T __ldg(const T* address) { return *address; }
S2D_INLINE void __trap() { __builtin_trap(); }
S2D_INLINE void __brkpt() { __builtin_trap(); }
