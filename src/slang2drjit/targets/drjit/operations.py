"""One row for each operation that Dr.Jit has: its Python, its value on constants, and its cost."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.builder import Builder
from ...ir.nodes import FLOATS, Value, constant
from ...ir.operations import ALL

# In the order of `Trace.types`.
NUMPY: dict[str, Any] = {"bool": np.bool_, "i32": np.int32, "u32": np.uint32, "i64": np.int64}
NUMPY |= {"u64": np.uint64, "f16": np.float16, "f32": np.float32, "f64": np.float64}


class Operation(NamedTuple):
    python: str  # {0}... are the operands, {rest} those it does not name, and {type} the result's
    fold: Callable[..., Any] | None = None  # on NumPy scalars; the IR folds the others itself
    cost: int = 1  # roughly, in additions
    numbers: Sequence[int] = ()  # the operands that are Python numbers, if they are constants


def _unsigned(a: Any) -> int:
    return int(a) % (1 << 8 * a.itemsize)


def _library(name: str, fold: Callable[..., Any], cost: int = 20) -> Operation:
    return Operation(f"dr.{name}({{0}})", fold, cost)


_PRODUCT = "({1}, {2}, {3}, {4}), {5}, {rest}"
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
OPERATIONS = {
    "add": Operation("{0} + {1}", operator.add),
    "sub": Operation("{0} - {1}", operator.sub),
    "mul": Operation("{0} * {1}", operator.mul),
    "div": Operation("{0} / {1}", operator.truediv, 4),
    "neg": Operation("-{0}"),
    "fma": Operation("dr.fma({0}, {1}, {2})", lambda a, b, c: float(a) * float(b) + float(c)),
    "fms": Operation("dr.fma({0}, {1}, -{2})"),
    "fnma": Operation("dr.fma(-{0}, {1}, {2})"),
    "quotient": Operation("{0} // {1}", cost=20),
    "modulo": Operation("{0} % {1}", cost=20),
    "and": Operation("{0} & {1}"),
    "or": Operation("{0} | {1}"),
    "xor": Operation("{0} ^ {1}"),
    "not": Operation("~{0}"),
    "shl": Operation("{0} << {1}"),
    "shr": Operation("{0} >> {1}"),
    "eq": Operation("{0} == {1}"),
    "ne": Operation("{0} != {1}"),
    "lt": Operation("{0} < {1}"),
    "le": Operation("{0} <= {1}"),
    "select": Operation("dr.select({0}, {1}, {2})"),
    "cast": Operation("{type}({0})", lambda a: a.item()),
    "bitcast": Operation("dr.reinterpret_array({type}, {0})", lambda a: a.tobytes()),
    "min": Operation("dr.minimum({0}, {1})"),
    "max": Operation("dr.maximum({0}, {1})"),
    "fmin": Operation("dr.fmin({0}, {1})", np.fmin),
    "fmax": Operation("dr.fmax({0}, {1})", np.fmax),
    **{name: _library(name, getattr(np, name), 1) for name in ("floor", "ceil", "trunc")},
    "abs": Operation("c.magnitude({0})", np.abs),
    "rint": _library("round", np.rint, 1),
    "popcount": _library("popcnt", lambda a: _unsigned(a).bit_count(), 2),
    "reverse": _library("brev", lambda a: int(f"{_unsigned(a):0{8 * a.itemsize}b}"[::-1], 2), 2),
    "leading_zeros": _library("lzcnt", lambda a: 8 * a.itemsize - _unsigned(a).bit_length(), 2),
    "trailing_zeros": _library("tzcnt", lambda a: (~_unsigned(a) & _unsigned(a) - 1).bit_length()),
    "sqrt": _library("sqrt", np.sqrt, 4),
    "rsqrt": _library("rsqrt", lambda a: 1 / np.sqrt(a), 4),
    **{n: _library(n, getattr(np, n)) for n in (*_CIRCULAR, "exp", "exp2", "log", "log2")},
    **{f"a{n}": _library(f"a{n}", getattr(np, f"arc{n}")) for n in _CIRCULAR},
    "atan2": Operation("dr.atan2({0}, {1})", np.arctan2, 25),
    "fmod": Operation("", np.fmod),  # only for folding; see formulas.py
    "pow": Operation("c.power({0}, {1})", np.power, 45),
    # Of views. The second operand of these three is an axis, or a number of indices.
    **{n: Operation(f"{{0}}.{n}({{1}})", None, 0, [1]) for n in ("extent", "stride", "spacing")},
    "lane": Operation("c.lane()"),
    "is_tracked": Operation("mask({0} in c.tracked)", None, 0, [0]),
    "rank": Operation("{type}({0}.rank)", cost=0),
    # These take an offset and a mask. In an effect on a view, the mask comes first.
    "gather": Operation("{0}.load({type}, {1}, {2})", cost=8),
    "gather_tangent": Operation("{0}.tangent({type}, {1}, {2})", cost=8),
    "accumulate": Operation("{0}.accumulate({2}, c.lanes & {1}, {3})", cost=30),
    # See layers.py.
    "product": Operation(f"c.product({{0}}.data, {_PRODUCT})", None, 1000, range(1, 6)),
    "tangent_product": Operation(
        f"c.product({{0}}.derivative, {_PRODUCT})", None, 1000, range(1, 6)
    ),
    "item": Operation("{0}[{1}]", None, 0, [1]),
    "outer_product": Operation(
        "c.add_outer_product({0}.derivative, {1}, ({2}, {3}, {4}, {5}), {rest})",
        None,
        1000,
        range(2, 6),
    ),
    # Of local and constant arrays: an offset, a mask, and for a store the value.
    "load": Operation("c.read({0}, {1}, {2})", None, 8, [1]),
    "store": Operation("c.write({0}, {1}, {2}, {3})", None, 8, [1]),
    "lookup": Operation("c.lookup({type}, {0}, {1}, {2})", cost=8),
}


# Unless fast math is allowed, these are `runtime/functions/elementary.py`'s.
_OF_ONE = (*_CIRCULAR, "atan", "asinh", "acosh", "atanh", "exp", "exp2", "log", "log2", "rsqrt")
EXACT = {name: f"c.exact.{name}({{0}})" for name in _OF_ONE}
EXACT |= {"div": "c.exact.divide({0}, {1})", "pow": "c.exact.power({0}, {1})"}
EXACT |= {"atan2": "c.exact.atan2({0}, {1})"}


def name_of(value: Value) -> str:
    """Its row in the table."""
    return value.data or value.op


class TargetBuilder(Builder):
    """Folds floats too. A row that is no operation of the IR becomes a `text` with its name."""

    def __call__(
        self, op: str, *operands: Value | float, type: str = "", data: Any = None
    ) -> Value:
        if op not in ALL:
            op, data = "text", op
        value = super().__call__(op, *operands, type=type, data=data)
        if value.args and all(x.known for x in value.args):
            return _folded(name_of(value), value.type, value.args) or value
        return value


def _folded(name: str, type_: str, args: Sequence[Value]) -> Value | None:
    if name not in OPERATIONS or not (fold := OPERATIONS[name].fold):
        return None
    with np.errstate(all="ignore"):
        number = fold(*(NUMPY[x.type](x.data) for x in args))
    if isinstance(number, bytes):
        number = np.frombuffer(number, NUMPY[type_])[0].item()
        # A Python float would not keep the bits of a NaN.
        return constant(type_, number) if number == number else None
    if type_ not in FLOATS and isinstance(number, float):  # saturates, as on a GPU
        limits = np.iinfo(NUMPY[type_])
        number = min(max(number, limits.min), limits.max) if number == number else 0
    return constant(type_, number)
