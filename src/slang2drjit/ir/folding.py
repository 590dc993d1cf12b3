"""Operations whose result is a constant or one of their arguments.

The user's floating-point arithmetic is left alone, so that it rounds as it does in the launch.
"""

import operator
from collections.abc import Callable
from typing import Any

from .nodes import FALSE, FLOATS, INTEGERS, NO_VIEW, SCALARS, TRUE, Value, constant, is_structured

Make = Callable[..., Value]


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_EXACT: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "neg")
}
_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "abs")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "min": min, "max": max},
    **{"shl": operator.lshift, "shr": operator.rshift, "quotient": _quotient},
    "modulo": lambda a, b: a - b * _quotient(a, b),
}


def fold(make: Make, op: str, type_: str, args: tuple[Value, ...]) -> Value | None:
    if op in _IDENTITIES and (found := _IDENTITIES[op](make, type_, *args)):
        return found
    if not args or not all(x.op == "const" and x.type in SCALARS for x in args):
        return None
    numbers = [x.data for x in args]
    if op in _EXACT:
        return constant(type_, _EXACT[op](*numbers))
    if op == "cast" and (args[0].type not in FLOATS or type_ not in INTEGERS):
        return constant(type_, numbers[0])
    if op in _OF_INTEGERS and type_ in INTEGERS:
        if op in ("shl", "shr") and not 0 <= numbers[1] < int(type_[1:]):
            return None
        if op in ("quotient", "modulo") and not numbers[1]:
            return None
        return constant(type_, _OF_INTEGERS[op](*numbers))
    return None


def _select(make: Make, type_: str, condition: Value, a: Value, b: Value) -> Value | None:
    if condition.known:
        return a if condition.data else b
    if a is b or b.op == "undefined":
        return a
    if a.op == "undefined":
        return b
    if condition.op == "not":
        return make("select", condition.args[0], b, a)
    if a.op == "select" and a.args[0] is condition:
        return make("select", condition, a.args[1], b)
    if b.op == "select" and b.args[0] is condition:
        return make("select", condition, a, b.args[2])
    if type_ != "bool":
        return None
    if b is FALSE or b is condition:
        return make("and", condition, a)
    if a is TRUE or a is condition:
        return make("or", condition, b)
    if a is FALSE:
        return make("and", make("not", condition), b)
    return make("or", make("not", condition), a) if b is TRUE else None


def _logical(neutral: Value) -> Callable[..., Value | None]:
    def identity(_: Make, type_: str, a: Value, b: Value) -> Value | None:
        if type_ != "bool":
            return None
        if a is neutral or a is b or (b.known and b is not neutral):
            return b
        return a if b is neutral or a.known else None

    return identity


def _not(_: Make, type_: str, x: Value) -> Value | None:
    if type_ == "bool" and x.known:
        return constant("bool", not x.data)
    return x.args[0] if x.op == "not" else None


def _add(_: Make, type_: str, a: Value, b: Value) -> Value | None:
    return _sum(_, type_, a, b) if type_ in INTEGERS else None


def _sum(_: Make, __: str, a: Value, b: Value) -> Value | None:
    return a if b.is_(0) else b if a.is_(0) else None


def _product(make: Make, type_: str, derivative: Value, factor: Value) -> Value | None:
    if derivative.is_(0) or factor.is_(0):
        return constant(type_, 0)
    if factor.is_(1) or factor.is_(-1):
        return derivative if factor.is_(1) else make("neg", derivative)
    return None


def _neg(_: Make, type_: str, x: Value) -> Value | None:
    return x.args[0] if x.op == "neg" else None


def _stop(_: Make, type_: str, x: Value) -> Value | None:
    has_none = x.op in ("const", "undefined", "stop") or not (
        type_ in FLOATS | INTEGERS or is_structured(type_)
    )
    return x if has_none else None


def _null(_: Make, type_: str, view: Value, *__: Value) -> Value | None:
    """A null view reads as zero, and drops what is written."""
    return constant(type_, 0) if view is NO_VIEW else None


def _mul(_: Make, type_: str, a: Value, b: Value) -> Value | None:
    return a if b.is_(1) else b if a.is_(1) else None


def _conversion(_: Make, type_: str, x: Value) -> Value | None:
    return x if x.type == type_ else None


_VIEW_OPERATIONS = ("view_load", "view_store", "view_add", "tangent", "set_tangent", "accumulate")
_IDENTITIES: dict[str, Callable[..., Value | None]] = {
    "select": _select,
    "and": _logical(TRUE),
    "or": _logical(FALSE),
    "not": _not,
    "neg": _neg,
    "add": _add,
    "mul": _mul,
    "sum": _sum,
    "scale": _product,
    "chain": _product,
    "stop": _stop,
    "cast": _conversion,
    "bitcast": _conversion,
    "check": lambda _, type_, failed, index: constant(type_, 0) if failed is FALSE else None,
    "carry": lambda make, _, x, y: make("stop", x) if y.op in ("const", "undefined") else None,
}
_IDENTITIES |= dict.fromkeys((*_VIEW_OPERATIONS, "take"), _null)
