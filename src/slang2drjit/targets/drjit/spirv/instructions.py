"""One row for each SPIR-V opcode that computes something."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

from . import library, markers
from .builder import Builder
from .ir import FLOATS, Value
from .library import dot, each, rows
from .limits import Refusal
from .memory import Leaves, Place
from .mend import STORE, STORE_SUM
from .reader import Type

if TYPE_CHECKING:
    from .inline import Inliner

_COPY_MEMORY = 63


def _plain(op: str, signedness: str = "", swap: bool = False) -> library.Rule:
    return each(lambda b, *x: b(op, *(x[::-1] if swap else x)), signedness)


def _unordered(opposite: str, swap: bool = False) -> library.Rule:
    return each(lambda b, *x: b("not", b(opposite, *(x[::-1] if swap else x))))


def _divide(op: str, signedness: str) -> library.Rule:
    return each(lambda b, x, y: b(op, x, y), signedness)


def _shift(op: str, signedness: str) -> library.Rule:
    def shift(b: Builder, x: Value, count: Value) -> Value:
        return b(op, x, b("and", b.cast(count, x.type), int(x.type[1:]) - 1))

    return each(shift, signedness)


def _floored(b: Builder, remainder: Value, y: Value) -> Value:
    """From a remainder with the sign of the dividend, the one with the sign of the divisor."""
    differs = b("and", b("ne", remainder, 0), b("xor", b("lt", remainder, 0), b("lt", y, 0)))
    return b("select", differs, b("add", remainder, y), remainder)


def _float_remainder(b: Builder, x: Value, y: Value) -> Value:
    whole = b("trunc", b("div", x, y))
    rest = b("fma", b("neg", whole), y, x)
    # The quotient may have been rounded to the wrong side of a whole number.
    unit = library.with_sign(b, b("abs", y), x)
    rest = b("select", b("lt", b("mul", rest, unit), 0), b("add", rest, unit), rest)
    rest = b("select", b("le", b("abs", y), b("abs", rest)), b("sub", rest, unit), rest)
    return b("select", b("lt", b("abs", x), b("abs", y)), x, rest)


def _to_integer(b: Builder, type_: Type, x: Any) -> Leaves:
    """Out of range, the result saturates and NaN gives zero, as on a GPU."""
    kind = type_.scalar
    bits = int(kind[1:]) - (kind[0] == "i")
    low = -(1 << bits) if kind[0] == "i" else 0

    def convert(value: Value) -> Value:
        value = b.cast(value, "f32") if value.type == "f16" else value
        result = b.cast(b("fmax", value, low), kind)
        result = b("select", b("le", float(1 << bits), value), (1 << bits) - 1, result)
        return library.narrowed(b, type_, b("select", b("eq", value, value), result, 0))

    return tuple(map(convert, x.value))


def _convert(signedness: str = "") -> library.Rule:
    def convert(b: Builder, type_: Type, x: Any) -> Leaves:
        values = library.seen_as(b, x, signedness)
        return tuple(library.narrowed(b, type_, b.cast(v, type_.scalar)) for v in values)

    return convert


def _bitcast(b: Builder, type_: Type, x: Any) -> Leaves:
    if not type_.leaves or not x.value:
        raise Refusal("it uses a pointer")
    old, new = x.type.bits, type_.bits
    if old == new >= 32:
        integers = "f" not in x.type.scalar + type_.scalar
        return tuple(b("cast" if integers else "bitcast", v, type=type_.scalar) for v in x.value)
    words, wide = [library.to_bits(b, v, old) for v in x.value], f"u{max(old, new, 32)}"
    if old > new:
        words = [b("shr", word, shift) for word in words for shift in range(0, old, new)]
    else:
        words = [b("shl", b.cast(word, wide), i * old % new) for i, word in enumerate(words)]
        groups = rows(words, len(type_.leaves))
        words = [reduce(lambda p, q: b("or", p, q), group) for group in groups]
    return tuple(library.from_bits(b, word, type_) for word in words)


def _field_mask(b: Builder, count: Value, like: Value) -> Value:
    count, bits = b.cast(count, like.type), int(like.type[1:])
    ones = b("sub", b("shl", 1, b("and", count, bits - 1)), 1)
    return b("select", b("le", bits, count), -1, ones)


def _extract_bits(b: Builder, x: Value, offset: Value, count: Value) -> Value:
    mask = _field_mask(b, count, x)
    field = b("and", b("shr", x, b("and", b.cast(offset, x.type), int(x.type[1:]) - 1)), mask)
    if x.type[0] == "u":
        return field
    top = b("xor", mask, b.cast(b("shr", b.cast(mask, f"u{x.type[1:]}"), 1), x.type))
    return b("sub", b("xor", field, top), top)


def _insert_bits(b: Builder, x: Value, new: Value, offset: Value, count: Value) -> Value:
    offset = b("and", b.cast(offset, x.type), int(x.type[1:]) - 1)
    mask = b("shl", _field_mask(b, count, x), offset)
    return b("or", b("and", x, b("not", mask)), b("and", b("shl", new, offset), mask))


def _reverse_bits(b: Builder, type_: Type, x: Any) -> Leaves:
    reversed_ = [b("reverse", v) for v in library.seen_as(b, x, "u")]
    shifted = (b("shr", v, max(32 - type_.bits, 0)) for v in reversed_)
    return tuple(library.narrowed(b, type_, b.cast(v, type_.scalar)) for v in shifted)


def _columns(x: Any) -> list[Leaves]:
    return rows(x.value, len(x.type.members))


def _combine(b: Builder, matrix: Any, weights: Leaves) -> Leaves:
    return tuple(dot(b, row, weights) for row in zip(*_columns(matrix), strict=True))


# Each rule takes the builder, the result's type, and the operands.
RULES: dict[int, tuple[str, library.Rule]] = {
    83: ("CopyObject", lambda b, t, x: x.value),
    84: ("Transpose", lambda b, t, m: sum(zip(*_columns(m), strict=True), ())),
    109: ("ConvertFToU", _to_integer),
    110: ("ConvertFToS", _to_integer),
    111: ("ConvertSToF", _convert("i")),
    112: ("ConvertUToF", _convert("u")),
    113: ("UConvert", _convert("u")),
    114: ("SConvert", _convert("i")),
    115: ("FConvert", _convert()),
    116: ("QuantizeToF16", each(lambda b, x: b.cast(b.cast(x, "f16"), x.type))),
    124: ("Bitcast", _bitcast),
    126: ("SNegate", _plain("neg", "i")),
    127: ("FNegate", _plain("neg")),
    128: ("IAdd", _plain("add", "same")),
    129: ("FAdd", _plain("add")),
    130: ("ISub", _plain("sub", "same")),
    131: ("FSub", _plain("sub")),
    132: ("IMul", _plain("mul", "same")),
    133: ("FMul", _plain("mul")),
    134: ("UDiv", _divide("quotient", "u")),
    135: ("SDiv", _divide("quotient", "i")),
    136: ("FDiv", _plain("div")),
    137: ("UMod", _divide("remainder", "u")),
    138: ("SRem", _divide("remainder", "i")),
    139: ("SMod", each(lambda b, x, y: _floored(b, b("remainder", x, y), y), "i")),
    140: ("FRem", each(_float_remainder)),
    141: ("FMod", each(lambda b, x, y: _floored(b, _float_remainder(b, x, y), y))),
    142: ("VectorTimesScalar", _plain("mul")),
    143: ("MatrixTimesScalar", _plain("mul")),
    144: ("VectorTimesMatrix", lambda b, t, v, m: tuple(dot(b, v.value, c) for c in _columns(m))),
    145: ("MatrixTimesVector", lambda b, t, m, v: _combine(b, m, v.value)),
    146: (
        "MatrixTimesMatrix",
        lambda b, t, m, n: sum((_combine(b, m, c) for c in _columns(n)), ()),
    ),
    147: (
        "OuterProduct",
        lambda b, t, u, v: tuple(b("mul", x, y) for y in v.value for x in u.value),
    ),
    148: ("Dot", lambda b, t, u, v: (dot(b, u.value, v.value),)),
    154: ("Any", lambda b, t, v: (reduce(lambda x, y: b("or", x, y), v.value),)),
    155: ("All", lambda b, t, v: (b.all(v.value),)),
    156: ("IsNan", each(lambda b, x: b("not", b("eq", x, x)))),
    157: ("IsInf", each(lambda b, x: b("eq", b("abs", x), float("inf")))),
    164: ("LogicalEqual", each(lambda b, x, y: b("not", b("xor", x, y)))),
    165: ("LogicalNotEqual", _plain("xor")),
    166: ("LogicalOr", _plain("or")),
    167: ("LogicalAnd", _plain("and")),
    168: ("LogicalNot", _plain("not")),
    170: ("IEqual", _plain("eq", "same")),
    171: ("INotEqual", _plain("ne", "same")),
    172: ("UGreaterThan", _plain("lt", "u", swap=True)),
    173: ("SGreaterThan", _plain("lt", "i", swap=True)),
    174: ("UGreaterThanEqual", _plain("le", "u", swap=True)),
    175: ("SGreaterThanEqual", _plain("le", "i", swap=True)),
    176: ("ULessThan", _plain("lt", "u")),
    177: ("SLessThan", _plain("lt", "i")),
    178: ("ULessThanEqual", _plain("le", "u")),
    179: ("SLessThanEqual", _plain("le", "i")),
    180: ("FOrdEqual", _plain("eq")),
    182: ("FOrdNotEqual", _unordered("eq")),  # Slang means `!=` by it, which NaN satisfies
    183: ("FUnordNotEqual", _unordered("eq")),
    184: ("FOrdLessThan", _plain("lt")),
    185: ("FUnordLessThan", _unordered("le", swap=True)),
    186: ("FOrdGreaterThan", _plain("lt", swap=True)),
    187: ("FUnordGreaterThan", _unordered("le")),
    188: ("FOrdLessThanEqual", _plain("le")),
    189: ("FUnordLessThanEqual", _unordered("lt", swap=True)),
    190: ("FOrdGreaterThanEqual", _plain("le", swap=True)),
    191: ("FUnordGreaterThanEqual", _unordered("lt")),
    194: ("ShiftRightLogical", _shift("shr", "u")),
    195: ("ShiftRightArithmetic", _shift("shr", "i")),
    196: ("ShiftLeftLogical", _shift("shl", "u")),
    197: ("BitwiseOr", _plain("or", "same")),
    198: ("BitwiseXor", _plain("xor", "same")),
    199: ("BitwiseAnd", _plain("and", "same")),
    200: ("Not", _plain("not", "same")),
    201: ("BitFieldInsert", each(_insert_bits, "u")),
    202: ("BitFieldSExtract", each(_extract_bits, "i")),
    203: ("BitFieldUExtract", each(_extract_bits, "u")),
    204: ("BitReverse", _reverse_bits),
    205: ("BitCount", _plain("popcount", "u")),
    400: ("CopyLogical", lambda b, t, x: x.value),
    4450: ("SDot", lambda b, t, u, v: (dot(b, u.value, v.value),)),
    4451: ("UDot", lambda b, t, u, v: (dot(b, u.value, v.value),)),
}


def _at(run: Inliner, type_: Type, path: tuple[int, ...]) -> Place:
    place = run.memory.whole(type_)
    for index in path:
        place = run.memory.step(place, run.build.const("u32", index))
    return place


def _extract(run: Inliner, _: Type, composite: int, *path: int) -> Leaves:
    type_, value = run.get(composite)
    return run.memory.load(value, _at(run, type_, path))


def _insert(run: Inliner, type_: Type, part: int, composite: int, *path: int) -> Leaves:
    return run.memory.store(run.get(composite).value, _at(run, type_, path), run.get(part).value)


def _component(run: Inliner, vector: int, index: int) -> Place:
    return run.step(run.memory.whole(run.get(vector).type), run.get(index).value[0], True)


def _extract_dynamic(run: Inliner, _: Type, vector: int, index: int) -> Leaves:
    return run.memory.load(run.get(vector).value, _component(run, vector, index))


def _insert_dynamic(run: Inliner, _: Type, vector: int, part: int, index: int) -> Leaves:
    place = _component(run, vector, index)
    return run.memory.store(run.get(vector).value, place, run.get(part).value)


def _shuffle(run: Inliner, _: Type, first: int, second: int, *picks: int) -> Leaves:
    both = run.get(first).value + run.get(second).value
    return tuple(both[pick] for pick in picks)


def _construct(run: Inliner, type_: Type, *parts: int) -> Leaves:
    return run.memory.construct(type_, [run.get(part).value for part in parts])


def _select(run: Inliner, type_: Type, *ids: int) -> Leaves:
    conditions, first, second = (run.get(id_).value for id_ in ids)
    conditions *= len(first) // len(conditions)
    return tuple(map(run.memory.choose, conditions, first, second))


def _extended(run: Inliner, type_: Type, set_: int, number: int, *ids: int) -> Leaves:
    if (name := run.module.names[set_]) != "GLSL.std.450":
        raise Refusal(f"it uses {'printf' if 'Printf' in name else name}")
    operands = [run.get(id_) for id_ in ids]
    if number in markers.RULES:
        return markers.RULES[number](run, type_, *operands)
    if number in library.WITH_OUTPUT:
        result, other = library.WITH_OUTPUT[number][1](run.build, operands[0].value)
        if len(operands) == 1:
            return result + other
        kind = operands[1].place.type.scalar
        run.store(operands[1], tuple(run.build.cast(x, kind) for x in other))
        return result
    if number not in library.RULES:
        raise Refusal(f"it uses a library function that only shaders have (number {number})")
    return library.RULES[number][1](run.build, type_, *operands)


# These need more than their operands' values. Each takes the inliner, the type, and raw words.
STRUCTURAL: dict[int, tuple[str, Callable[..., Leaves]]] = {
    1: ("Undef", lambda run, type_: run.memory.filled(type_, defined=False)),
    12: ("ExtInst", _extended),
    61: ("Load", lambda run, _, pointer, *hints: run.load(run.get(pointer))),
    77: ("VectorExtractDynamic", _extract_dynamic),
    78: ("VectorInsertDynamic", _insert_dynamic),
    79: ("VectorShuffle", _shuffle),
    80: ("CompositeConstruct", _construct),
    81: ("CompositeExtract", _extract),
    82: ("CompositeInsert", _insert),
    169: ("Select", _select),
}

_REFUSED = (
    (range(86, 108), "a texture"),
    ((67, 117, 120), "a pointer"),
    (range(207, 216), "a screen-space derivative"),
    (range(224, 226), "a barrier"),
    ((*range(227, 243), 6035), "an atomic operation"),
    (range(333, 367), "a wave operation"),
    ((*range(4456, 4461), 4463, *range(5288, 5304)), "a cooperative matrix or vector"),
)


def execute(run: Inliner, opcode: int, words: tuple[int, ...]) -> Leaves | None:
    """The result of an instruction, if it has one."""
    if opcode == STORE_SUM:
        target, (type_, part) = run.get(words[0]), run.get(words[1])
        old, new = (run.memory.to_scalars(type_, x) for x in (run.load(target), part))
        sums = (
            run.build("add", x, y) if y.type in FLOATS else y for x, y in zip(old, new, strict=True)
        )
        run.store(target, run.memory.from_scalars(type_, sums))
        return None
    if opcode in (STORE, _COPY_MEMORY):
        source = run.get(words[1])
        if opcode == STORE and not hasattr(source, "value"):
            raise Refusal("it keeps a pointer in a variable")
        run.store(run.get(words[0]), source.value if opcode == STORE else run.load(source))
        return None
    if opcode in RULES:
        operands = map(run.get, words[2:])
        return RULES[opcode][1](run.build, run.module.types[words[0]], *operands)
    if opcode in STRUCTURAL:
        return STRUCTURAL[opcode][1](run, run.module.types[words[0]], *words[2:])
    reasons = (reason for opcodes, reason in _REFUSED if opcode in opcodes)
    raise Refusal(f"it uses {next(reasons, f'an operation that needs a kernel (opcode {opcode})')}")
