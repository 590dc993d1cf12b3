// The commonest float functions without calls or branches, so that loops over them vectorise.
// Each is a Taylor series on a reduced range, within 2 ulp for all floats, special values included.
#pragma once

namespace s2d {

template <class T> S2D_INLINE T series(T, double last) { return T(last); }
template <class T, class... Rest> S2D_INLINE T series(T x, double first, Rest... rest) {
    return series(x, rest...) * x + T(first);
}

template <class T> S2D_INLINE T clamp_keeping_nan(T x, same<T> low, same<T> high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

constexpr double ln2 = 0.6931471805599453, log2e = 1.4426950408889634;
// ln2 in two parts. The first is short, so that its product with an exponent is exact.
constexpr float ln2_high = 0.693359375f, ln2_low = float(ln2 - 0.693359375);
// Adding this rounds a small float to an integer, and leaves that integer in its low bits.
constexpr float rounder = 0x1.8p23f;

// e^r - 1, for |r| <= ln2 / 2.
S2D_INLINE float small_expm1(float r) {
    return r + r * r * series(r, 1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040.);
}

// x * 2^n, where `rounded` is n + rounder. Two steps reach subnormals and infinity.
S2D_INLINE float scale(float x, float rounded) {
    const int n = __float_as_int(rounded) - __float_as_int(rounder), half = n >> 1;
    return x * __uint_as_float(unsigned(half + 127) << 23) *
           __uint_as_float(unsigned(n - half + 127) << 23);
}

S2D_INLINE float exp_float(float x) {
    x = clamp_keeping_nan(x, -105, 89);
    const float rounded = x * float(log2e) + rounder, n = rounded - rounder;
    return scale(1 + small_expm1(x - n * ln2_high - n * ln2_low), rounded);
}

S2D_INLINE float exp2_float(float x) {
    x = clamp_keeping_nan(x, -152, 129);
    const float rounded = x + rounder;
    return scale(1 + small_expm1((x - (rounded - rounder)) * float(ln2)), rounded);
}

S2D_INLINE float tanh_float(float x) {
    const float size = __builtin_fabsf(x), s = x * x;
    const float near_zero =
        size + size * s * series(s, -1 / 3., 2 / 15., -17 / 315., 62 / 2835., -1382 / 155925.,
                                 21844 / 6081075., -929569 / 638512875., 6404582 / 10854718875.);
    return __builtin_copysignf(size < 0.55f ? near_zero : 1 - 2 / (exp_float(2 * size) + 1), x);
}

// Splits a positive x into 2^exponent * (1 + rest), with 1 + rest between sqrt(1/2) and sqrt(2).
S2D_INLINE float split(float x, float& exponent) {
    const bool tiny = x < 0x1p-126f;
    const int bits = __float_as_int(x * (tiny ? 0x1p23f : 1)), n = (bits - 0x3f3504f3) >> 23;
    exponent = float(n - (tiny ? 23 : 0));
    return __uint_as_float(bits - (unsigned(n) << 23)) - 1;
}

// ln(1 + f) - f, from ln(1 + f) = 2 atanh(s) with s = f / (2 + f).
S2D_INLINE float log1p_correction(float f) {
    const float s = f / (2 + f), z = s * s;
    return s * (z * series(z, 2 / 3., 2 / 5., 2 / 7., 2 / 9.) - f);
}

template <class T> S2D_INLINE T with_log_limits(float x, T result) {
    result = x < __builtin_inff() ? result : T(x);
    result = x == 0 ? T(-__builtin_inff()) : result;
    return x < 0 ? T(__builtin_nanf("")) : result;
}

S2D_INLINE float log_float(float x) {
    float n, f = split(x, n);
    return with_log_limits(x, n * ln2_high + (f + (log1p_correction(f) + n * ln2_low)));
}

S2D_INLINE float log2_float(float x) {
    float n, f = split(x, n);
    return with_log_limits(x, n + (f * float(log2e) + log1p_correction(f) * float(log2e)));
}

S2D_INLINE float pow_float(float x, float y) {
    if (__builtin_constant_p(y)) {
        const double d = x;
        if (y == 1) return x;
        if (y == 2) return x * x;
        if (y == 3) return float(d * d * d);
        if (y == 4) return float(d * d * (d * d));
        if (y == 5) return float(d * d * (d * d) * d);
    }
    // The logarithm is taken in double, because y multiplies its error.
    const float size = __builtin_fabsf(x);
    float n;
    const double f = split(size, n), s = f / (2 + f);
    const double atanh = s * series(s * s, 1, 1 / 3., 1 / 5., 1 / 7., 1 / 9., 1 / 11.);
    const double log = n + atanh * (2 * log2e);
    const double power = clamp_keeping_nan(with_log_limits(size, log) * y, -152, 129);
    const float rounded = float(power) + rounder;
    float result = scale(1 + small_expm1(float((power - (rounded - rounder)) * ln2)), rounded);

    const bool whole = __builtin_truncf(y) == y, odd = whole & (__builtin_truncf(y / 2) != y / 2);
    result = (size == 1) & (y == y) ? 1 : result;
    result = odd ? __builtin_copysignf(result, x) : result;
    result = !whole & (x < 0) & (size < __builtin_inff()) ? __builtin_nanf("") : result;
    return (y == 0) | (x == 1) ? 1 : result;
}

S2D_INLINE double off_integer(double x) { return x - __builtin_rint(x); }

// x / 2pi, less whole turns. 1 / 2pi is cut into pieces of 28 bits, whose products with a float
// are exact, and there are enough of them for the largest float.
S2D_INLINE double turns(double x) {
    const double high = off_integer(x * 0xa2f9836p-30) + off_integer(x * 0xe4e4415p-58) +
                        off_integer(x * 0x29fc275p-86) + off_integer(x * 0x7d1f534p-114) +
                        off_integer(x * 0xddc0db6p-142);
    return off_integer(off_integer(high) + x * 0x1.4acc9e21c8210p-145);
}

// sin(2 pi t), for |t| <= 1/4.
S2D_INLINE float sin_of_turns(double t) {
    const double r = t * 6.283185307179586;
    return float(r * series(r * r, 1, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880., -1 / 39916800.,
                            1 / 6227020800.));
}

S2D_INLINE float sin_float(float x) {
    const double t = turns(x), mirrored = __builtin_copysign(0.5, t) - t;
    const float result = sin_of_turns(__builtin_fabs(t) > 0.25 ? mirrored : t);
    return x == 0 ? x : result;
}

S2D_INLINE float cos_float(float x) { return sin_of_turns(0.25 - __builtin_fabs(turns(x))); }

}  // namespace s2d
