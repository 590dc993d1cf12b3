"""Take whole quarter turns off an angle exactly, however large it is.

The angle's digits are multiplied, as integers, by just those bits of 1 / 2pi that bear on the
fraction of a turn (the method of Payne and Hanek).
"""

import functools
import math
from itertools import pairwise
from typing import Any

import drjit as dr

_BITS = 1344  # of 1 / 2pi: enough for the largest double


def _arctangent_of_inverse(n: int, one: int) -> int:
    return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_BITS // 4))


@functools.cache
def _words(width: int) -> list[int]:
    """Of 1 / 2pi, after one of zeros."""
    one = 1 << _BITS + 64
    pi = 16 * _arctangent_of_inverse(5, one) - 4 * _arctangent_of_inverse(239, one)
    bits = (one << _BITS) // (2 * pi)
    return [bits >> shift & (1 << width) - 1 for shift in range(_BITS, -1, -width)]


def _high_product(a: Any, b: Any) -> Any:
    if dr.itemsize_v(a) == 4:
        return dr.mul_hi(a, b)
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)


def quarter_turns(x: Any) -> tuple[Any, Any]:
    """q and r, such that |x| is q * pi/2 + r and whole turns, with r at most pi/4 in size."""
    real, word, signed = type(x), dr.uint_array_t(type(x)), dr.int_array_t(type(x))
    width = 8 * dr.itemsize_v(real)
    digits, bias = (52, 1023) if width == 64 else (23, 127)
    size = dr.abs(x)
    bits = dr.reinterpret_array(word, size)
    mantissa = bits & (1 << digits) - 1 | 1 << digits
    # The first bit that matters: those before it only add whole turns.
    start = (bits >> digits) - (bias + digits - width)
    words = _words(width)
    window = [word(w) for w in words[:4]]
    for k in range(1, (bias - digits + width) // width + 1):
        is_later = start >= k * width
        window = [dr.select(is_later, words[k + j], w) for j, w in enumerate(window)]
    left = start & width - 1
    right = width - 1 - left
    a, b, c = (first << left | second >> 1 >> right for first, second in pairwise(window))
    middle = mantissa * b
    low = middle + _high_product(mantissa, c)
    high = mantissa * a + _high_product(mantissa, b) + word(low < middle)
    high += low >> width - 1  # since `low` is taken as signed
    quarters = high + (1 << width - 3) >> width - 2
    unit = 2 * math.pi / 2**width
    rest = real(signed(low)) * (unit / 2**width)
    rest = dr.fma(real(signed(high - (quarters << width - 2))), unit, rest)
    is_reduced = (size > math.pi / 4) & (size < math.inf)
    return dr.select(is_reduced, quarters, 0), dr.select(is_reduced, rest, size - size + size)
