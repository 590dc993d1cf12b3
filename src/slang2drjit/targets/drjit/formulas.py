"""The arithmetic that Dr.Jit lacks, in terms of what it has. Results are those of a kernel."""

import math
import re
from collections.abc import Callable

from ...ir.builder import Builder, carry
from ...ir.nodes import Value, constant

Formula = Callable[..., Value]
_FRACTION_BITS, _BIAS = {"f32": 23, "f64": 52}, {"f32": 127, "f64": 1023}


def _bits(b: Builder, x: Value) -> Value:
    return b("bitcast", x, type=f"u{x.type[1:]}")


def _copysign(b: Builder, size: Value, like: Value) -> Value:
    sign = b("and", _bits(b, like), 1 << int(like.type[1:]) - 1)
    return b("bitcast", b("or", _bits(b, b("abs", size)), sign), type=size.type)


def _with_sign(b: Builder, size: Value, like: Value) -> Value:
    return b("select", b("lt", like, 0), b("neg", size), size)


def _divide(b: Builder, x: Value, y: Value) -> Value:
    is_power_of_two = y.known and abs(math.frexp(y.data)[0]) == 0.5 and 1e-4 < abs(y.data) < 1e4
    return b("mul", x, 1 / y.data) if is_power_of_two else b("div", x, y)


def saturated(b: Builder, x: Value, type_: str, held: str) -> Value:
    """A float as an integer of `type_`. Past its range, LLVM's conversion gives any number."""
    end = 1 << int(type_[1:]) - (type_[0] == "i")
    least = -end if type_[0] == "i" else 0
    within = b("select", b("lt", x, end), b("fmax", x, least), 0)  # so a NaN gives zero
    return b("select", b("le", end, x), constant(held, end - 1), b.cast(within, held))


def shifted(b: Builder, op: str, x: Value, by: Value) -> Value:
    """As on a GPU, where all bits are gone once the count reaches the width."""
    width = int(x.type[1:])
    count = b.cast(by, f"u{width}")
    fits = b("lt", count, width)
    result = b(op, x, b.cast(b("min", count, width - 1), x.type))
    return result if op == "shr" and x.type[0] == "i" else b("select", fits, result, 0)


def _round(b: Builder, x: Value) -> Value:
    """Halves go away from zero."""
    whole = b("trunc", x)
    away = b("add", whole, _with_sign(b, constant(x.type, 1), x))
    return b("select", b("le", 0.5, b("abs", b("sub", x, whole))), away, whole)


def _rest(b: Builder, size: Value, unit: Value) -> Value:
    """Exact if the quotient is below 2^20, even where that is rounded the wrong way."""
    rest = b("fma", b("neg", b("trunc", b("div", size, unit))), unit, size)
    rest = b("select", b("lt", rest, 0), b("add", rest, unit), rest)
    return b("select", b("le", unit, rest), b("sub", rest, unit), rest)


def _fmod(b: Builder, x: Value, y: Value) -> Value:
    """A larger quotient is worked off in a loop, by multiples of `y` that are powers of two."""
    if x.known and y.known:
        return b("fmod", x, y)
    size, unit, digits = b("abs", x), b("abs", y), _FRACTION_BITS[x.type]
    limit, fraction = b("mul", unit, 2.0**20), (1 << digits) - 1
    is_usual = b("and", b("le", 2.0 ** (1 - _BIAS[x.type]), unit), b("lt", size, math.inf))
    with b.loop(b("and", is_usual, b("le", limit, size))) as loop:
        left = carry(loop, size)
        power = b("sub", b("and", _bits(b, left.phi), ~fraction), 19 << digits)
        multiple = b("bitcast", b("or", power, b("and", _bits(b, unit), fraction)), type=x.type)
        left.next = _rest(b, left.phi, multiple)
        loop.again = b("le", limit, left.next)
    return b("select", b("lt", size, unit), x, _copysign(b, _rest(b, left.result, unit), x))


def _next_after(b: Builder, x: Value, towards: Value) -> Value:
    word, grows = _bits(b, x), b("eq", b("lt", x, towards), b("lt", 0, x))
    moved = b("bitcast", b("select", grows, b("add", word, 1), b("sub", word, 1)), type=x.type)
    least = _copysign(b, b("bitcast", constant(word.type, 1), type=x.type), towards)
    differ = b("or", b("lt", x, towards), b("lt", towards, x))
    same = b("select", b("eq", x, x), towards, x)
    return b("select", differ, b("select", b("eq", x, 0), least, moved), same)


def _power(b: Builder, x: Value, y: Value) -> Value:
    if not (y.known and y.data in range(-2, 9)) or x.known:
        return b("pow", x, y)
    result = constant(x.type, 1)
    for bit in f"{abs(int(y.data)):b}":
        result = b("mul", result, result)
        result = b("mul", result, x) if bit == "1" else result
    return b("div", 1, result) if y.data < 0 else result


def _length(b: Builder, first: Value, *others: Value) -> Value:
    total = b("mul", first, first)
    for x in others:
        total = b("fma", x, x, total)
    return b("sqrt", total)


def _unit(b: Builder, x: Value, length: Value) -> Value:
    return b("mul", x, b("rsqrt", *length.args)) if length.op == "sqrt" else b("div", x, length)


def _min(b: Builder, x: Value, y: Value) -> Value:
    return b("select", b("or", b("le", x, y), b("not", b("eq", y, y))), x, y)


def _max(b: Builder, x: Value, y: Value) -> Value:
    return b("select", b("or", b("le", y, x), b("not", b("eq", y, y))), x, y)


# LLVM turns `fmin` of widened halves into a library call, on which Dr.Jit ends the process.
OF_HALVES: dict[str, Formula] = {"min": _min, "max": _max}
OF_HALVES["round"] = lambda b, x: b.cast(b("rint", b.cast(x, "f32")), "f16")  # as CUDA's does
OF_HALVES["clamp"] = lambda b, x, low, high: _min(b, _max(b, x, low), high)

# By operation of the IR, for floats and doubles.
OF_FLOATS: dict[str, Formula] = {
    "min": lambda b, x, y: b("fmin", x, y),
    "max": lambda b, x, y: b("fmax", x, y),
    "clamp": lambda b, x, low, high: b("fmin", b("fmax", x, low), high),
    "atan": lambda b, x: b("select", b("eq", x, x), b("atan", x), x),  # Dr.Jit's drops a NaN
    "frac": lambda b, x: b("sub", x, b("floor", x)),
    "log10": lambda b, x: b("mul", b("log2", x), math.log10(2)),
    "remainder": lambda b, x, y: b("fma", b("neg", b("rint", b("div", x, y))), y, x),
    **{"round": _round, "fmod": _fmod, "pow": _power, "copysign": _copysign},
    **{"div": _divide, "length": _length, "unit": _unit},
}


def _highest_bit(b: Builder, x: Value) -> Value:
    x = b("select", b("lt", x, 0), b("not", x), x) if x.type[0] == "i" else x
    return b("sub", int(x.type[1:]) - 1, b("leading_zeros", _bits(b, x)))


def _exponent(b: Builder, x: Value) -> Value:
    """As `frexp` gives it."""
    field = b.cast(b("shr", _bits(b, b("abs", x)), _FRACTION_BITS[x.type]), "i32")
    is_usual = b("and", b("ne", x, 0), b("lt", b("abs", x), math.inf))
    return b("select", is_usual, b("sub", field, _BIAS[x.type] - 1), 0)


def _two_to(b: Builder, power: Value, type_: str = "f64") -> Value:
    field = b.cast(b("add", power, _BIAS[type_]), f"u{type_[1:]}")
    return b("bitcast", b("shl", field, _FRACTION_BITS[type_]), type=type_)


def _as_double(b: Builder, low: Value, high: Value) -> Value:
    word = b("or", b("shl", b.cast(high, "u64"), 32), b.cast(low, "u64"))
    return b("bitcast", word, type="f64")


# The functions of Slang's prelude that the IR keeps as text. The caller converts the result.
_OF_PRELUDE: dict[str, Formula] = {
    "isnan": lambda b, x: b("not", b("eq", x, x)),
    "isinf": lambda b, x: b("eq", b("abs", x), math.inf),
    "isfinite": lambda b, x: b("lt", b("abs", x), math.inf),
    "sign": lambda b, x: b("select", b("eq", x, 0), 0, _with_sign(b, constant("i32", 1), x)),
    "countbits": lambda b, x: b("popcount", _bits(b, x)),
    "reversebits": lambda b, x: b("reverse", _bits(b, x)),
    "firstbithigh": _highest_bit,
    "firstbitlow": lambda b, x: _highest_bit(b, _bits(b, b("and", x, b("neg", x)))),
    "asdouble": _as_double,
    "nextafter": _next_after,
    "exponent": _exponent,
    "two_to": _two_to,
    "float_two_to": lambda b, power: _two_to(b, power, "f32"),
}


def of_prelude(b: Builder, text: str, bits: int, *args: Value) -> Value | None:
    """`bits` is the width that the first argument has in the source."""
    found = re.match(r"(?:[FIU]\d+_)?(\w+)\(", text)
    if not found or (name := found[1]) not in _OF_PRELUDE:
        return None
    if bits < 32 and name in ("countbits", "reversebits"):
        word = b("and", _bits(b, args[0]), (1 << bits) - 1)
        args = (b("shl", word, 32 - bits),)
    return _OF_PRELUDE[name](b, *args)


def half_to_bits(b: Builder, x: Value) -> Value:
    """Dr.Jit has no 16-bit integer to reinterpret a half as."""
    wide = b.cast(x, "f32")
    word, size = _bits(b, wide), b("abs", wide)
    normal = b("sub", b("shr", b("and", word, 0x7FFFFFFF), 13), 112 << 10)
    special = b("or", b("and", b("shr", word, 13), 0x3FF), 0x7C00)
    rest = b("select", b("lt", size, 2.0**-14), b.cast(b("mul", size, 2.0**24), "u32"), normal)
    rest = b("select", b("lt", size, math.inf), rest, special)
    return b("or", rest, b("and", b("shr", word, 16), 0x8000))


def half_from_bits(b: Builder, word: Value) -> Value:
    size = b("and", word, 0x7FFF)
    bias = b("select", b("lt", size, 0x7C00), constant("u32", 112 << 23), 224 << 23)
    normal = b("bitcast", b("add", b("shl", size, 13), bias), type="f32")
    value = b("select", b("lt", size, 0x400), b("mul", b.cast(size, "f32"), 2.0**-24), normal)
    return b.cast(b("select", b("eq", b("and", word, 0x8000), 0), value, b("neg", value)), "f16")
