"""One row for each instruction of GLSL.std.450: Slang's arithmetic library.

Where SPIR-V leaves a result open, such as for NaN, it is the one that CUDA gives a kernel.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from .builder import Builder
from .ir import FLOATS, Value
from .memory import Leaves
from .reader import Type

Rule = Callable[..., Leaves]


def rows(values: Sequence[Value], count: int) -> list[Leaves]:
    size = len(values) // count
    return [tuple(values[i * size : (i + 1) * size]) for i in range(count)]


def _wrapped(b: Builder, value: Value, bits: int) -> Value:
    if bits >= 32 or value.type not in ("i32", "u32"):
        return value
    if value.type == "u32":
        return b("and", value, (1 << bits) - 1)
    return b("shr", b("shl", value, 32 - bits), 32 - bits)


def narrowed(b: Builder, type_: Type, value: Value) -> Value:
    return _wrapped(b, value, type_.bits)


def seen_as(b: Builder, operand: Any, signedness: str) -> Leaves:
    """In SPIR-V it is the instruction, not the type, that says whether an integer is signed."""
    kind = operand.type.scalar
    if signedness not in ("i", "u") or kind[0] == signedness:
        return operand.value
    cast = (b.cast(x, signedness + kind[1:]) for x in operand.value)
    return tuple(narrowed(b, operand.type, x) for x in cast)


def each(function: Callable[..., Value], signedness: str = "") -> Rule:
    """A rule that works component by component. Scalar operands are broadcast."""

    def rule(b: Builder, type_: Type, *operands: Any) -> Leaves:
        sign = operands[0].type.scalar[0] if signedness == "same" else signedness
        columns = [seen_as(b, operand, sign) for operand in operands]
        columns = [x * len(type_.leaves) if len(x) == 1 else x for x in columns]
        results = [function(b, *values) for values in zip(*columns, strict=True)]
        if signedness:
            return tuple(narrowed(b, type_, b.cast(x, type_.scalar)) for x in results)
        return tuple(results)

    return rule


def _plain(op: str, signedness: str = "") -> Rule:
    return each(lambda b, *x: b(op, *x), signedness)


def _in_float(function: Callable[..., Value] | str) -> Rule:
    """Half has too few digits, and too little range, for the steps in between."""

    def apply(b: Builder, *values: Value) -> Value:
        wide = [b.cast(x, "f32") if x.type == "f16" else x for x in values]
        result = b(function, *wide) if isinstance(function, str) else function(b, *wide)
        return b.cast(result, values[0].type)

    return each(apply)


def dot(b: Builder, u: Sequence[Value], v: Sequence[Value]) -> Value:
    total = b("mul", u[0], v[0])
    for x, y in zip(u[1:], v[1:], strict=True):
        fused = x.type in FLOATS and not (x.known or y.known)
        total = b("fma", x, y, total) if fused else b("add", total, b("mul", x, y))
    return total


def with_sign(b: Builder, magnitude: Value, like: Value) -> Value:
    return b("select", b("lt", like, 0), b("neg", magnitude), magnitude)


def to_bits(b: Builder, x: Value, bits: int) -> Value:
    """The bits of a scalar, as a u32 or a u64."""
    if x.type != "f16":
        op = "bitcast" if x.type in FLOATS else "cast"
        return _wrapped(b, b(op, x, type=f"u{max(bits, 32)}"), bits)
    # Dr.Jit has no 16-bit integer to reinterpret a half as.
    wide = b.cast(x, "f32")
    word, size = b("bitcast", wide, type="u32"), b("abs", wide)
    normal = b("sub", b("shr", b("and", word, 0x7FFFFFFF), 13), 112 << 10)
    special = b("or", b("and", b("shr", word, 13), 0x3FF), 0x7C00)
    rest = b("select", b("lt", size, 2.0**-14), b.cast(b("mul", size, 2.0**24), "u32"), normal)
    rest = b("select", b("lt", size, math.inf), rest, special)
    return b("or", rest, b("and", b("shr", word, 16), 0x8000))


def _half_from_bits(b: Builder, word: Value) -> Value:
    """As a float."""
    size = b("and", word, 0x7FFF)
    bias = b("select", b("lt", size, 0x7C00), b.const("u32", 112 << 23), 224 << 23)
    normal = b("bitcast", b("add", b("shl", size, 13), bias), type="f32")
    value = b("select", b("lt", size, 0x400), b("mul", b.cast(size, "f32"), 2.0**-24), normal)
    return b("select", b("eq", b("and", word, 0x8000), 0), value, b("neg", value))


def from_bits(b: Builder, word: Value, type_: Type) -> Value:
    word = b.cast(word, f"u{max(type_.bits, 32)}")
    if type_.scalar == "f16":
        return b.cast(_half_from_bits(b, word), "f16")
    op = "bitcast" if type_.scalar in FLOATS else "cast"
    return narrowed(b, type_, b(op, word, type=type_.scalar))


def _round(b: Builder, x: Value) -> Value:
    """Halves go away from zero."""
    whole = b("trunc", x)
    away = b("add", whole, with_sign(b, b.const(x.type, 1), x))
    return b("select", b("le", 0.5, b("abs", b("sub", x, whole))), away, whole)


def _sign(b: Builder, x: Value) -> Value:
    return b("select", b("eq", x, 0), 0, with_sign(b, b.const(x.type, 1), x))


def power(b: Builder, x: Value, y: Value) -> Value:
    if not (y.known and y.data in range(-2, 9)) or x.known:
        return b("pow", x, y)
    result, exponent = b.const(x.type, 1), abs(int(y.data))
    for bit in f"{exponent:b}":
        result = b("mul", result, result)
        result = b("mul", result, x) if bit == "1" else result
    return b("div", 1, result) if y.data < 0 else result


def _clamp(low: str, high: str, signedness: str = "") -> Rule:
    return each(lambda b, x, lo, hi: b(high, b(low, x, lo), hi), signedness)


def _smoothstep(b: Builder, low: Value, high: Value, x: Value) -> Value:
    t = b("fmin", b("fmax", b("div", b("sub", x, low), b("sub", high, low)), 0), 1)
    return b("mul", b("mul", t, t), b("fma", t, -2, 3))


def _determinant(b: Builder, matrix: Sequence[Leaves]) -> Value:
    if len(matrix) == 1:
        return matrix[0][0]
    total = b.const(matrix[0][0].type, 0)
    for i, x in enumerate(matrix[0]):
        minor = _determinant(b, [row[:i] + row[i + 1 :] for row in matrix[1:]])
        total = b("sub" if i % 2 else "add", total, b("mul", x, minor))
    return total


def _length(b: Builder, v: Sequence[Value]) -> Leaves:
    return (b("abs", v[0]) if len(v) == 1 else b("sqrt", dot(b, v, v)),)


def _normalize(b: Builder, _: Type, v: Any) -> Leaves:
    scale = b("rsqrt", dot(b, v.value, v.value))
    return tuple(b("mul", x, scale) for x in v.value)


def _cross(b: Builder, _: Type, first: Any, second: Any) -> Leaves:
    u, v = first.value, second.value
    pairs = ((1, 2), (2, 0), (0, 1))
    return tuple(b("sub", b("mul", u[i], v[j]), b("mul", u[j], v[i])) for i, j in pairs)


def _face_forward(b: Builder, _: Type, n: Any, i: Any, reference: Any) -> Leaves:
    facing = b("lt", dot(b, reference.value, i.value), 0)
    return tuple(b("select", facing, x, b("neg", x)) for x in n.value)


def _reflect(b: Builder, _: Type, i: Any, n: Any) -> Leaves:
    scale = b("mul", dot(b, n.value, i.value), -2)
    return tuple(b("fma", scale, y, x) for x, y in zip(i.value, n.value, strict=True))


def _refract(b: Builder, type_: Type, i: Any, n: Any, ratio: Any) -> Leaves:
    eta, cosine = b.cast(ratio.value[0], type_.scalar), dot(b, n.value, i.value)
    k = b("sub", 1, b("mul", b("mul", eta, eta), b("sub", 1, b("mul", cosine, cosine))))
    scale = b("fma", eta, cosine, b("sqrt", k))
    return tuple(
        b("select", b("lt", k, 0), 0, b("sub", b("mul", eta, x), b("mul", scale, y)))
        for x, y in zip(i.value, n.value, strict=True)
    )


def _highest_bit(b: Builder, x: Value) -> Value:
    x = b("select", b("lt", x, 0), b("not", x), x) if x.type[0] == "i" else x
    return b("sub", int(x.type[1:]) - 1, b("leading_zeros", b.cast(x, f"u{x.type[1:]}")))


def _lowest_bit(b: Builder, x: Value) -> Value:
    return _highest_bit(b, b("and", x, b("add", b("not", x), 1)))


def _ldexp(b: Builder, x: Value, exponent: Value) -> Value:
    """In two exact steps, so that neither factor overflows when the result does not."""
    bits, bias, digits = (64, 1023, 52) if x.type == "f64" else (32, 127, 23)
    exponent = b("min", b("max", b.cast(exponent, f"i{bits}"), 2 - 2 * bias), 2 * bias)
    wide, half = b.cast(x, f"f{bits}"), b("shr", exponent, 1)
    for part in (half, b("sub", exponent, half)):
        wide = b("mul", wide, b("bitcast", b("shl", b("add", part, bias), digits), type=wide.type))
    return b.cast(wide, x.type)


def _frexp(b: Builder, values: Leaves) -> tuple[Leaves, Leaves]:
    def exponent(x: Value) -> Value:
        size = b("abs", b.cast(x, "f64"))
        tiny = b("lt", size, 2.0**-1000)
        bits = b("bitcast", b("select", tiny, b("mul", size, 2.0**100), size), type="i64")
        found = b.cast(b("shr", bits, 52), "i32")
        found = b("sub", found, b("select", tiny, b.const("i32", 1122), 1022))
        return b("select", b("and", b("lt", 0, size), b("lt", size, math.inf)), found, 0)

    exponents = tuple(map(exponent, values))
    pairs = zip(values, exponents, strict=True)
    return tuple(_ldexp(b, x, b("neg", e)) for x, e in pairs), exponents


def _modf(b: Builder, values: Leaves) -> tuple[Leaves, Leaves]:
    wholes = tuple(b("trunc", x) for x in values)
    return tuple(b("sub", x, whole) for x, whole in zip(values, wholes, strict=True)), wholes


def _pack(bits: int, encode: Callable[[Builder, Value], Value]) -> Rule:
    def rule(b: Builder, _: Type, v: Any) -> Leaves:
        fields = (_wrapped(b, b.cast(encode(b, x), "u32"), bits) for x in v.value)
        shifted = [b("shl", field, i * bits) for i, field in enumerate(fields)]
        return (reduce(lambda x, y: b("or", x, y), shifted),)

    return rule


def _pack_normalised(bits: int, signed: bool) -> Rule:
    def encode(b: Builder, x: Value) -> Value:
        scaled = b("mul", b("fmin", b("fmax", x, -signed), 1), (1 << bits - signed) - 1)
        return b.cast(_round(b, scaled), "i32")

    return _pack(bits, encode)


def _unpack(bits: int, decode: Callable[[Builder, Value], Value]) -> Rule:
    return lambda b, _, word: tuple(
        decode(b, b("shr", b.cast(word.value[0], "u32"), shift)) for shift in range(0, 32, bits)
    )


def _unpack_normalised(bits: int, signed: bool) -> Rule:
    def decode(b: Builder, word: Value) -> Value:
        number = b.cast(_wrapped(b, b.cast(word, "i32" if signed else "u32"), bits), "f32")
        return b("fmax", b("div", number, (1 << bits - signed) - 1), -1)

    return _unpack(bits, decode)


_ELEMENTARY = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"]
_ELEMENTARY += ["Asinh", "Acosh", "Atanh", "Atan2"]

RULES: dict[int, tuple[str, Rule]] = {
    1: ("Round", each(_round)),
    2: ("RoundEven", _plain("rint")),
    3: ("Trunc", _plain("trunc")),
    4: ("FAbs", _plain("abs")),
    5: ("SAbs", _plain("abs", "i")),
    6: ("FSign", each(_sign)),
    7: ("SSign", each(_sign, "i")),
    8: ("Floor", _plain("floor")),
    9: ("Ceil", _plain("ceil")),
    10: ("Fract", each(lambda b, x: b("sub", x, b("floor", x)))),
    11: ("Radians", each(lambda b, x: b("mul", x, math.pi / 180))),
    12: ("Degrees", each(lambda b, x: b("mul", x, 180 / math.pi))),
    **{number: (name, _in_float(name.lower())) for number, name in enumerate(_ELEMENTARY, 13)},
    18: ("Atan", _in_float(lambda b, x: b("select", b("eq", x, x), b("atan", x), x))),  # keeps NaN
    26: ("Pow", _in_float(power)),
    27: ("Exp", _in_float("exp")),
    28: ("Log", _in_float("log")),
    29: ("Exp2", _in_float("exp2")),
    30: ("Log2", _in_float("log2")),
    31: ("Sqrt", _in_float("sqrt")),
    32: ("InverseSqrt", _in_float("rsqrt")),
    33: ("Determinant", lambda b, t, m: (_determinant(b, rows(m.value, len(m.type.members))),)),
    37: ("FMin", _plain("fmin")),
    38: ("UMin", _plain("min", "u")),
    39: ("SMin", _plain("min", "i")),
    40: ("FMax", _plain("fmax")),
    41: ("UMax", _plain("max", "u")),
    42: ("SMax", _plain("max", "i")),
    43: ("FClamp", _clamp("fmax", "fmin")),
    44: ("UClamp", _clamp("max", "min", "u")),
    45: ("SClamp", _clamp("max", "min", "i")),
    46: ("FMix", each(lambda b, x, y, t: b("fma", b("sub", y, x), t, x))),
    48: ("Step", each(lambda b, edge, x: b("select", b("lt", x, edge), b.const(x.type, 0), 1))),
    49: ("SmoothStep", each(_smoothstep)),
    50: ("Fma", _plain("fma")),
    53: ("Ldexp", each(_ldexp)),
    54: ("PackSnorm4x8", _pack_normalised(8, True)),
    55: ("PackUnorm4x8", _pack_normalised(8, False)),
    56: ("PackSnorm2x16", _pack_normalised(16, True)),
    57: ("PackUnorm2x16", _pack_normalised(16, False)),
    58: ("PackHalf2x16", _pack(16, lambda b, x: to_bits(b, b.cast(x, "f16"), 16))),
    60: ("UnpackSnorm2x16", _unpack_normalised(16, True)),
    61: ("UnpackUnorm2x16", _unpack_normalised(16, False)),
    62: ("UnpackHalf2x16", _unpack(16, _half_from_bits)),
    63: ("UnpackSnorm4x8", _unpack_normalised(8, True)),
    64: ("UnpackUnorm4x8", _unpack_normalised(8, False)),
    66: ("Length", lambda b, t, v: _length(b, v.value)),
    67: ("Distance", lambda b, t, u, v: _length(b, _plain("sub")(b, u.type, u, v))),
    68: ("Cross", _cross),
    69: ("Normalize", _normalize),
    70: ("FaceForward", _face_forward),
    71: ("Reflect", _reflect),
    72: ("Refract", _refract),
    73: ("FindILsb", each(_lowest_bit, "u")),
    74: ("FindSMsb", each(_highest_bit, "i")),
    75: ("FindUMsb", each(_highest_bit, "u")),
    79: ("NMin", _plain("fmin")),
    80: ("NMax", _plain("fmax")),
    81: ("NClamp", _clamp("fmax", "fmin")),
}

# These have two results. The second goes through a pointer, or into a struct with the first.
WITH_OUTPUT = {
    35: ("Modf", _modf),
    36: ("ModfStruct", _modf),
    51: ("Frexp", _frexp),
    52: ("FrexpStruct", _frexp),
}
