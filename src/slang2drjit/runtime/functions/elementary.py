"""Elementary functions of floats and doubles, to a few ulps for every argument, on both devices.

Dr.Jit's own are approximations on the GPU, and fail for large arguments on the CPU. These use only
operations that round correctly. Lowered code calls them by name, so bundles keep those names.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import drjit as dr

from .angles import quarter_turns

_LN2 = Fraction("0.693147180559945309417232121458176568075500134")
_LN2_HIGH = float(Fraction(round(_LN2 * 2**15), 2**15))  # so short that its multiples are exact
_LN2_LOW = float(_LN2 - Fraction(_LN2_HIGH))


class _Format:
    def __init__(self, real: Any) -> None:
        self.real, self.int = real, dr.int_array_t(real)
        is_double = dr.itemsize_v(real) == 8
        self.digits, self.bias = (52, 1023) if is_double else (23, 127)
        self.sign = -(1 << 8 * dr.itemsize_v(real) - 1)
        # Adding this rounds a number to an integer, and leaves that integer in its low bits.
        self.rounder = 1.5 * 2**self.digits
        self.rounder_bits = (self.bias + self.digits << self.digits) + (1 << self.digits - 1)
        self.reach = self.bias + self.digits + 3.0  # of exponents; past it, all is 0 or infinite
        self.root_half_bits = int((self.bias - 2 + math.sqrt(2)) * 2**self.digits)
        # Taylor series, long enough for the reduced ranges.
        exp, log, sin, cos, atan = (14, 12, 9, 9, 21) if is_double else (8, 6, 5, 6, 9)
        self.exp = [1 / math.factorial(k) for k in range(2, exp)]
        self.log = [2 / (2 * k + 1) for k in range(1, log)]
        self.sin = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, sin)]
        self.cos = [(-1) ** k / math.factorial(2 * k) for k in range(1, cos)]
        self.atan = [(-1) ** k / (2 * k + 1) for k in range(1, atan)]

    def bits(self, x: Any) -> Any:
        return dr.reinterpret_array(self.int, x)

    def number(self, bits: Any) -> Any:
        return dr.reinterpret_array(self.real, bits)

    def with_sign(self, size: Any, like: Any) -> Any:
        return self.number(self.bits(size) ^ self.bits(like) & self.sign)

    def scaled(self, x: Any, rounded: Any) -> Any:
        """x * 2^n, where `rounded` is n + rounder. Two steps reach zero and infinity."""
        n = self.bits(rounded) - self.rounder_bits
        for part in (half := n >> 1, n - half):
            x = x * self.number(part + self.bias << self.digits)
        return x


_format_of: Callable[[Any], _Format] = functools.cache(_Format)


def _series(x: Any, coefficients: Sequence[float]) -> Any:
    total = dr.fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = dr.fma(total, x, coefficient)
    return total


def divide(x: Any, y: Any) -> Any:
    if y.state == dr.VarState.Literal:  # Dr.Jit would multiply by its reciprocal
        y = dr.select(x == x, y, math.nan)
    return x / y


def rsqrt(x: Any) -> Any:
    if dr.type_v(x) == dr.VarType.Float64:
        return 1 / dr.sqrt(x)
    with dr.scoped_set_flag(dr.JitFlag.FastMath):  # that one is within 2 ulps on a GPU, and 3 here
        return dr.rsqrt(x)


def _small_expm1(f: _Format, x: Any) -> Any:
    return dr.fma(x * x, _series(x, f.exp), x)


def _exp_parts(f: _Format, x: Any, rest: Any = 0) -> tuple[Any, Any]:
    """p and n + rounder, such that e^(x + rest) is (1 + p) * 2^n."""
    x = dr.minimum(dr.maximum(x, -f.reach * math.log(2)), f.reach * math.log(2))
    rounded = dr.fma(x, math.log2(math.e), f.rounder)
    n = rounded - f.rounder
    return _small_expm1(f, dr.fma(n, -_LN2_HIGH, x) + dr.fma(n, -_LN2_LOW, rest)), rounded


def exp(x: Any) -> Any:
    p, rounded = _exp_parts(f := _format_of(type(x)), x)
    return f.scaled(p + 1, rounded)


def exp2(x: Any) -> Any:
    f = _format_of(type(x))
    x = dr.minimum(dr.maximum(x, -f.reach), f.reach)
    rounded = x + f.rounder
    return f.scaled(_small_expm1(f, (x - (rounded - f.rounder)) * math.log(2)) + 1, rounded)


def _expm1(f: _Format, x: Any) -> Any:
    p, rounded = _exp_parts(f, x)
    power = f.scaled(f.real(1), rounded)
    return dr.fma(p, power, power - 1)


def tanh(x: Any) -> Any:
    f = _format_of(type(x))
    rise = _expm1(f, 2 * dr.minimum(dr.abs(x), 20))
    return f.with_sign(rise / (rise + 2), x)


def _half_exp(f: _Format, x: Any) -> Any:
    p, rounded = _exp_parts(f, x)
    return f.scaled(dr.fma(p, 0.5, 0.5), rounded)


def sinh(x: Any) -> Any:
    f, size = _format_of(type(x)), dr.abs(x)
    rise = _expm1(f, size)
    return f.with_sign(dr.select(size < 20, (rise + rise / (rise + 1)) / 2, _half_exp(f, size)), x)


def cosh(x: Any) -> Any:
    half = _half_exp(_format_of(type(x)), dr.abs(x))
    return half + 0.25 / half


def _split(f: _Format, x: Any) -> tuple[Any, Any]:
    """n and r, such that x is 2^n * (1 + r), with 1 + r between sqrt(1/2) and sqrt(2)."""
    bits = f.bits(x)
    n = bits - f.root_half_bits >> f.digits
    return f.real(dr.int32_array_t(n)(n)), f.number(bits - (n << f.digits)) - 1


def _log_parts(f: _Format, x: Any) -> tuple[Any, Any]:
    """n and ln(1 + r), which is 2 atanh(s) for s = r / (2 + r)."""
    n, r = _split(f, x)
    s = r / (r + 2)
    return n, dr.fma(s, dr.fma(z := s * s, _series(z, f.log), -r), r)


def _with_log_limits(f: _Format, x: Any, usual: Any) -> Any:
    usual = dr.select(x < math.inf, usual, x)
    return dr.select(x < 2.0 ** (1 - f.bias), dr.select(x < 0, math.nan, f.real(-math.inf)), usual)


def log(x: Any) -> Any:
    n, rest = _log_parts(f := _format_of(type(x)), x)
    return _with_log_limits(f, x, dr.fma(n, _LN2_HIGH, dr.fma(n, _LN2_LOW, rest)))


def log2(x: Any) -> Any:
    n, rest = _log_parts(f := _format_of(type(x)), x)
    return _with_log_limits(f, x, dr.fma(rest, math.log2(math.e), n))


def _log1p(x: Any) -> Any:
    total = x + 1
    return log(total) + dr.select(total < math.inf, (x - (total - 1)) / total, 0)


def _log_of_twice(x: Any, is_large: Any, less_one: Any) -> Any:
    """ln(2x) where that is all that counts, and else ln(1 + less_one)."""
    return _log1p(dr.select(is_large, x, less_one)) + dr.select(is_large, type(x)(math.log(2)), 0)


def asinh(x: Any) -> Any:
    size, square = dr.abs(x), x * x
    result = _log_of_twice(size, size > 2.0**60, size + square / (dr.sqrt(square + 1) + 1))
    return _format_of(type(x)).with_sign(result, x)


def acosh(x: Any) -> Any:
    over = dr.select(x < 1, math.nan, x - 1)
    return _log_of_twice(x, x > 2.0**60, over + dr.sqrt(over * (x + 1)))


def atanh(x: Any) -> Any:
    size = dr.select(dr.abs(x) > 1, math.nan, dr.abs(x))
    return _format_of(type(x)).with_sign(_log1p(2 * size / (1 - size)) / 2, x)


def _exact_sum(larger: Any, smaller: Any) -> tuple[Any, Any]:
    total = larger + smaller
    return total, smaller - (total - larger)


def _long_log(f: _Format, x: Any) -> tuple[Any, Any]:
    """ln(x) as a sum of two numbers."""
    n, r = _split(f, x)
    below, below_rest = _exact_sum(f.real(2), r)
    s = r / below
    s_rest = dr.fma(-s, below_rest, dr.fma(-s, below, r)) / below
    z = s * s
    rest = dr.fma(s * z, _series(z, f.log), dr.fma(n, _LN2_LOW, 2 * s_rest * (z + 1)))
    high, error = _exact_sum(n * _LN2_HIGH, 2 * s)
    return _exact_sum(high, rest + error)


def power(x: Any, y: Any) -> Any:
    """C's pow. The logarithm needs more digits, since y multiplies its error."""
    f, size = _format_of(type(x)), dr.abs(x)
    high, low = _long_log(f, size)
    product = _with_log_limits(f, size, high) * y
    rest = dr.fma(low, y, dr.fma(high, y, -product))
    p, rounded = _exp_parts(f, product, dr.select(dr.abs(product) < f.reach, rest, 0))
    result = dr.select((size == 1) & (y == y), 1, f.scaled(p + 1, rounded))
    is_whole = dr.trunc(y) == y
    is_odd = is_whole & ~(dr.trunc(y * 0.5) == y * 0.5)
    result = dr.select(is_odd, f.with_sign(result, x), result)
    result = dr.select(~is_whole & (x < 0) & (size < math.inf), math.nan, result)
    return dr.select((y == 0) | (x == 1), 1, result)


def _sides(f: _Format, x: Any) -> tuple[Any, Any, Any]:
    """The whole quarter turns in |x|, and the sine and cosine of the rest."""
    quarters, rest = quarter_turns(x)
    z = rest * rest
    return quarters, dr.fma(rest * z, _series(z, f.sin), rest), dr.fma(z, _series(z, f.cos), 1)


def _sine_after(quarters: Any, sine: Any, cosine: Any) -> Any:
    size = dr.select(quarters & 1 == 0, sine, cosine)
    return dr.select(quarters & 2 == 0, size, -size)


def sin(x: Any) -> Any:
    f = _format_of(type(x))
    return f.with_sign(_sine_after(*_sides(f, x)), x)


def cos(x: Any) -> Any:
    quarters, sine, cosine = _sides(_format_of(type(x)), x)
    return _sine_after(quarters + 1, sine, cosine)


def tan(x: Any) -> Any:
    quarters, sine, cosine = _sides(f := _format_of(type(x)), x)
    is_even = quarters & 1 == 0
    return f.with_sign(dr.select(is_even, sine, -cosine) / dr.select(is_even, cosine, sine), x)


def _angle(f: _Format, up: Any, across: Any) -> Any:
    """Of a point in the first quadrant."""
    low, high = dr.minimum(across, up), dr.maximum(across, up)
    slope = dr.select(low == high, f.real(high > 0), divide(low, high))
    is_steep = slope > math.tan(math.pi / 8)
    slope = dr.select(is_steep, (slope - 1) / (slope + 1), slope)
    angle = dr.fma(slope * (z := slope * slope), _series(z, f.atan), slope)
    angle = dr.select(is_steep, angle + math.pi / 4, angle)
    return dr.select(up > across, math.pi / 2 - angle, angle)


def atan(x: Any) -> Any:
    f = _format_of(type(x))
    return f.with_sign(_angle(f, dr.abs(x), f.real(1)), x)


def atan2(y: Any, x: Any) -> Any:
    angle = _angle(f := _format_of(type(x)), dr.abs(y), dr.abs(x))
    return f.with_sign(dr.select(f.bits(x) < 0, math.pi - angle, angle), y)
