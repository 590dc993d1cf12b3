"""Arithmetic that shading languages lack or leave undefined, in terms of what they all have."""

import math
from collections.abc import Callable

from ...ir.builder import Builder
from ...ir.nodes import INTEGERS, Value, constant
from ..drjit.limits import Refusal

_SIGN, _INFINITY = 1 << 31, 0x7F800000
_PI_HIGH = 3.140625  # pi in so few bits that a multiple of it is exact
_REACH = 2.5  # of the series for the sine
# All that HLSL does in 64 bits. It would quietly take the sine of a double as a float.
_IN_64_BITS = """add sub mul div neg fma quotient modulo and or xor not shl shr eq ne lt le select
    cast abs min max fmin fmax""".split()  # noqa: SIM905


def computed(b: Builder, name: str, type_: str, *args: Value) -> Value:
    """`name` is a row of `drjit.operations.OPERATIONS`."""
    if all(x.known for x in args) and (folded := b(name, *args, type=type_)).known:
        return folded
    if name == "bitcast" and INTEGERS.issuperset((type_, args[0].type)):
        name = "cast"
    if args[0].type.endswith("64") and name not in _IN_64_BITS:
        what = "the bits" if name == "bitcast" else name.replace("_", " ")
        raise Refusal(f"shaders cannot take {what} of a 64-bit number", b.where)
    if name == "cast":
        return _converted(b, args[0], type_)
    if name == "bitcast":
        return _reinterpreted(b, args[0], type_)
    if type_ == "f16" and name in ("add", "sub", "mul", "div", "fma"):
        return _converted(b, b(name, *(b.cast(x, "f32") for x in args)), type_)
    return _FORMULAS[name](b, *args) if name in _FORMULAS else b(name, *args, type=type_)


def _bits(b: Builder, x: Value) -> Value:
    return b("bitcast", b.cast(x, "f32"), type="u32")


def _reinterpreted(b: Builder, x: Value, type_: str) -> Value:
    if type_ == "f32":
        return b("bitcast", b.cast(x, "u32"), type=type_)
    return b.cast(_bits(b, x), type_)


def _converted(b: Builder, x: Value, type_: str) -> Value:
    if type_ == "f16":
        return b.cast(_rounded_to_half(b, b.cast(x, "f32")), type_)
    return b.cast(x, type_)


def _rounded_to_half(b: Builder, x: Value) -> Value:
    """Halves are optional in most languages, so they are floats with this after each operation."""
    word, size = _bits(b, x), b("abs", x)
    nudged = b("add", b("add", word, 0xFFF), b("and", b("shr", word, 13), 1))
    normal = b("bitcast", b("and", nudged, ~0x1FFF), type="f32")
    small = b("mul", b("rint", b("mul", x, 2.0**24)), 2.0**-24)
    huge = b("bitcast", b("or", b("and", word, _SIGN), _INFINITY), type="f32")
    finite = b("select", b("lt", size, 2.0**-14), small, normal)
    return b("select", b("le", 65520, size), huge, finite)


def _equal(b: Builder, x: Value, y: Value) -> Value:
    """Compilers of shaders assume that there is no NaN, and drop a test for one."""
    if x is y and x.type in ("f16", "f32"):
        return b("le", b("and", _bits(b, x), ~_SIGN), _INFINITY)
    return b("eq", x, y)


def _power(b: Builder, x: Value, y: Value) -> Value:
    size = b("abs", x)
    at_zero = b("select", b("lt", y, 0), constant(x.type, math.inf), 0)
    result = b("select", b("eq", x, 0), at_zero, b("pow", size, y))
    result = b("select", b("eq", y, 0), 1, result)
    is_odd = b("eq", b("abs", b("fma", b("trunc", b("mul", y, 0.5)), -2, y)), 1)
    signed = b("select", is_odd, b("neg", result), result)
    negative = b("select", b("eq", b("trunc", y), y), signed, math.nan)
    return b("select", b("lt", x, 0), negative, result)


def _sine(b: Builder, x: Value, shift: float = 0) -> Value:
    """Of x + shift * pi. WebGPU and Vulkan allow theirs an error of 5e-4, and more past pi."""
    half_turns = b("rint", b("fma", x, 1 / math.pi, shift))
    whole = b("sub", half_turns, shift) if shift else half_turns
    rest = b("fma", whole, _PI_HIGH - math.pi, b("fma", whole, -_PI_HIGH, x))
    rest = b("select", b("lt", _REACH, b("abs", rest)), 1, rest)  # past 1e7, no digit is left
    is_even = b("eq", b("floor", half := b("mul", half_turns, 0.5)), half)
    rest = b("select", is_even, rest, b("neg", rest))
    square, series = b("mul", rest, rest), constant(x.type, -1 / math.factorial(11))
    for k in reversed(range(5)):
        series = b("fma", series, square, (-1) ** k / math.factorial(2 * k + 1))
    return b("mul", rest, series)


def _other_side(b: Builder, x: Value) -> Value:
    """Of a right triangle in the unit circle."""
    return b("sqrt", b("mul", b("sub", 1, x), b("add", 1, x)))


def _area(b: Builder, x: Value, offset: int) -> Value:
    """log(x + sqrt(x^2 + offset)), also where the square overflows."""
    usual = b("log", b("add", x, b("sqrt", b("fma", x, x, offset))))
    return b("select", b("lt", 2.0**20, x), b("add", b("log", x), math.log(2)), usual)


def _asinh(b: Builder, x: Value) -> Value:
    size = _area(b, b("abs", x), 1)
    return b("select", b("lt", x, 0), b("neg", size), size)


def _atan2(b: Builder, y: Value, x: Value) -> Value:
    """Drivers disagree on the axes: Chromium's gives pi for (-0, 1)."""
    angle = b("select", b("eq", x, 0), math.pi / 2, b("atan2", b("abs", y), b("abs", x)))
    angle = b("select", b("eq", y, 0), 0, angle)
    angle = b("select", b("le", _SIGN, _bits(b, x)), b("sub", math.pi, angle), angle)
    return b("select", b("le", _SIGN, _bits(b, y)), b("neg", angle), angle)


def _divisor(b: Builder, y: Value) -> Value:
    """Compilers refuse one that they can tell is zero, even in code that never runs."""
    return b("select", b("eq", y, 0), 1, y)


def _quotient(b: Builder, x: Value, y: Value) -> Value:
    return b("quotient", x, _divisor(b, y))


def _modulo(b: Builder, x: Value, y: Value) -> Value:
    """GLSL's is undefined for negative numbers."""
    if x.type[0] == "u":
        return b("modulo", x, _divisor(b, y))
    return b("sub", x, b("mul", _quotient(b, x, y), y))


def _shift(name: str) -> Callable[[Builder, Value, Value], Value]:
    return lambda b, x, by: b(name, x, b.cast(by, "u32"))


def _of_word(name: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.cast(b(name, b.cast(x, "u32")), x.type)


_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _shift(name) for name in ("shl", "shr")},
    **{name: _of_word(name) for name in ("popcount", "reverse", "leading_zeros")},
    **{"eq": _equal, "pow": _power, "atan2": _atan2, "asinh": _asinh},
    **{"quotient": _quotient, "modulo": _modulo},
    "sin": _sine,
    "cos": lambda b, x: _sine(b, x, 0.5),
    "tan": lambda b, x: b("div", _sine(b, x), _sine(b, x, 0.5)),
    "neg": lambda b, x: b("sub", 0, x) if x.type in INTEGERS else b("neg", x),
    "trailing_zeros": lambda b, x: computed(
        b, "popcount", x.type, b("and", b("not", x), b("sub", x, 1))
    ),
    # Some drivers' are wrong in the fourth digit.
    "asin": lambda b, x: _atan2(b, x, _other_side(b, x)),
    "acos": lambda b, x: _atan2(b, _other_side(b, x), x),
    # Some drivers' overflow.
    "tanh": lambda b, x: b("tanh", b("fmin", b("fmax", x, -10), 10)),
    "acosh": lambda b, x: _area(b, x, -1),
    "atanh": lambda b, x: b("mul", b("log", b("div", b("add", 1, x), b("sub", 1, x))), 0.5),
}
