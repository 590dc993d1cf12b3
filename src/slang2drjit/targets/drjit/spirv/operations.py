"""One row for each scalar operation: its Python, its value on constants, and its cost."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

NUMPY: dict[str, Any] = {
    "bool": np.bool_,
    "i32": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}


class Operation(NamedTuple):
    python: str  # {0}... are the operands, {type} is the result's, {data} is the value's data
    fold: Callable[..., Any] | None = None  # on NumPy scalars
    cost: int = 1  # roughly, in additions


def _quotient(a: Any, b: Any) -> int:
    a, b = int(a), int(b) or 1
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _unsigned(a: Any) -> int:
    return int(a) % (1 << 8 * a.itemsize)


def _library(name: str, fold: Callable[..., Any], cost: int = 20) -> Operation:
    return Operation(f"dr.{name}({{0}})", fold, cost)


OPERATIONS = {
    "add": Operation("{0} + {1}", operator.add),
    "sub": Operation("{0} - {1}", operator.sub),
    "mul": Operation("{0} * {1}", operator.mul),
    "div": Operation("{0} / {1}", operator.truediv, 4),
    "neg": Operation("-{0}", operator.neg),
    "fma": Operation("dr.fma({0}, {1}, {2})", lambda a, b, c: float(a) * float(b) + float(c)),
    "fms": Operation("dr.fma({0}, {1}, -{2})"),
    "fnma": Operation("dr.fma(-{0}, {1}, {2})"),
    "quotient": Operation("{0} // {1}", _quotient, 20),
    "remainder": Operation("{0} % {1}", lambda a, b: int(a) - _quotient(a, b) * (int(b) or 1), 20),
    "and": Operation("{0} & {1}", operator.and_),
    "or": Operation("{0} | {1}", operator.or_),
    "xor": Operation("{0} ^ {1}", operator.xor),
    "not": Operation("~{0}", operator.invert),
    "shl": Operation("{0} << {1}", operator.lshift),
    "shr": Operation("{0} >> {1}", operator.rshift),
    "eq": Operation("{0} == {1}", operator.eq),
    "ne": Operation("{0} != {1}", operator.ne),
    "lt": Operation("{0} < {1}", operator.lt),
    "le": Operation("{0} <= {1}", operator.le),
    "select": Operation("dr.select({0}, {1}, {2})", lambda c, a, b: a if c else b),
    "cast": Operation("{type}({0})", lambda a: a.item()),
    "bitcast": Operation("dr.reinterpret_array({type}, {0})", lambda a: a.tobytes()),
    "detach": Operation("{0}", lambda a: a, 0),
    "min": Operation("dr.minimum({0}, {1})", min),
    "max": Operation("dr.maximum({0}, {1})", max),
    "fmin": Operation("dr.fmin({0}, {1})", np.fmin),
    "fmax": Operation("dr.fmax({0}, {1})", np.fmax),
    "abs": _library("abs", abs, 1),
    "floor": _library("floor", np.floor, 1),
    "ceil": _library("ceil", np.ceil, 1),
    "trunc": _library("trunc", np.trunc, 1),
    "rint": _library("round", np.rint, 1),
    "popcount": _library("popcnt", lambda a: _unsigned(a).bit_count(), 2),
    "reverse": _library("brev", lambda a: int(f"{_unsigned(a):0{8 * a.itemsize}b}"[::-1], 2), 2),
    "leading_zeros": _library("lzcnt", lambda a: 8 * a.itemsize - _unsigned(a).bit_length(), 2),
    "sqrt": _library("sqrt", np.sqrt, 4),
    "rsqrt": _library("rsqrt", lambda a: 1 / np.sqrt(a), 4),
    **{n: _library(n, getattr(np, n)) for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{n: _library(n, getattr(np, n)) for n in ("exp", "exp2", "log", "log2")},
    **{
        f"a{n}": _library(f"a{n}", getattr(np, f"arc{n}"))
        for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "atan2": Operation("dr.atan2({0}, {1})", np.arctan2, 25),
    "pow": Operation("c.power({0}, {1})", np.power, 45),
    # Local arrays: column, index, mask, and for a write the value.
    "read": Operation("c.read({0}, {1}, {2})", cost=8),
    "write": Operation("c.write({0}, {1}, {2}, {3})", cost=8),
    "lookup": Operation("c.lookup({type}, {0}, {1}, {2})", cost=8),
    # Views: `data` is an axis, or a number of indices. Accesses take offset, mask and value.
    "extent": Operation("{0}.extent({data})", cost=0),
    "stride": Operation("{0}.stride({data})", cost=0),
    "spacing": Operation("{0}.spacing({data})", cost=0),
    "rank": Operation("{type}({0}.rank)", cost=0),
    "load": Operation("{0}.load({type}, {1}, {2})", cost=8),
    "tangent": Operation("{0}.tangent({type}, {1}, {2})", cost=8),
    "accumulate": Operation("{0}.accumulate({1}, c.lanes & {2}, {3})", cost=30),
}
COMPARISONS = ("eq", "ne", "lt", "le")


def as_type(type_: str, number: Any) -> Any:
    """The Python number that `number` becomes in `type_`. Bytes are taken as its bits."""
    kind = NUMPY[type_]
    if isinstance(number, bytes):
        return np.frombuffer(number, kind)[0].item()
    if type_ == "bool":
        return bool(number)
    if type_[0] == "f":
        with np.errstate(all="ignore"):
            return kind(number).item()
    low, span = (-(1 << int(type_[1:]) - 1) if type_[0] == "i" else 0), 1 << int(type_[1:])
    if isinstance(number, float):  # saturates, as on a GPU
        return 0 if number != number else int(min(max(number, low), low + span - 1))
    return (int(number) - low) % span + low


def fold(op: str, type_: str, arguments: Sequence[tuple[str, Any]]) -> Any:
    """The value of an operation on (type, number) pairs, or None if it has none."""
    if (function := OPERATIONS[op].fold) is None:
        return None
    with np.errstate(all="ignore"):
        result = as_type(type_, function(*(NUMPY[t](number) for t, number in arguments)))
    # A Python float would not keep the bits of a NaN.
    return None if op == "bitcast" and result != result else result
