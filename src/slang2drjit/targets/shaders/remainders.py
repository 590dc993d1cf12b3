"""Compute `fmod` on the bits of its arguments.

Dr.Jit's formula needs a multiply-add that rounds once, which no shading language promises.
"""

import math

from ...ir.builder import Builder, carry
from ...ir.copier import Copier
from ...ir.nodes import Function, Value, constant

_SIGN, _INFINITY, _LEAST_NORMAL, _DIGITS = 1 << 31, 0x7F800000, 1 << 23, 23
_SPARE_BITS = 8  # of a word that holds a significand


def with_exact_fmod(function: Function) -> Function:
    return _Remainders().function(function)


class _Remainders(Copier):
    def value(self, old: Value) -> None:
        if old.op != "fmod" or old.type == "f64" or all(x.known for x in self.args(old)):
            return super().value(old)
        x, y = (self.build.cast(arg, "f32") for arg in self.args(old))
        self.values[old] = self.build.cast(_fmod(self.build, x, y), old.type)


def _fmod(b: Builder, x: Value, y: Value) -> Value:
    """Long division of the significands."""

    def significand(word: Value) -> Value:
        return b("or", b("and", word, _LEAST_NORMAL - 1), _LEAST_NORMAL)

    signed = b("bitcast", x, type="u32")
    size, unit = b("and", signed, ~_SIGN), b("and", b("bitcast", y, type="u32"), ~_SIGN)
    is_usual = b("and", b("le", _LEAST_NORMAL, unit), b("lt", size, _INFINITY))
    divides, divisor = b("and", is_usual, b("le", unit, size)), significand(unit)
    start = significand(size), b("sub", b("shr", size, _DIGITS), b("shr", unit, _DIGITS))
    with b.loop(divides) as loop:
        left, places = (carry(loop, first) for first in start)
        step = b("min", places.phi, _SPARE_BITS)
        left.next = b("modulo", b("shl", left.phi, step), divisor)
        places.next = b("sub", places.phi, step)
        loop.again = b("ne", places.next, 0)
    fraction = b("mul", b.cast(left.result, "f32"), 2.0**-_DIGITS)
    rest = b("mul", fraction, b("bitcast", b("and", unit, _INFINITY), type="f32"))
    is_smaller = b("and", b("lt", size, unit), b("le", unit, _INFINITY))
    other = b("select", is_smaller, x, constant("f32", math.nan))
    return b("select", divides, b("copysign", rest, x), other)
