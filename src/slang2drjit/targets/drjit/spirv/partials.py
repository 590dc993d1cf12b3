"""One row for each operation that has a derivative: its partials, from its result and operands.

A partial is a number, a value, a condition (one where it holds, else zero), or None.
"""

import math
from collections.abc import Callable
from typing import Any

from .builder import Builder
from .ir import Value


def _square(b: Builder, x: Value, sign: int, plus: int) -> Value:
    return b("fma", x if sign > 0 else b("neg", x), x, plus)


def _div(b: Builder, y: Value, _: Value, divisor: Value) -> tuple[Value, Value]:
    inverse = b("div", 1, divisor)
    return inverse, b("neg", b("mul", y, inverse))


def _extreme(b: Builder, y: Value, first: Value, _: Value) -> tuple[Value, Value]:
    return b("eq", y, first), b("not", b("eq", y, first))


def _atan2(b: Builder, _: Value, y: Value, x: Value) -> tuple[Value, Value]:
    size = b("fmax", b("abs", x), b("abs", y))  # the squares alone could leave the type's range
    u, v = b("div", y, size), b("div", x, size)
    scale = b("div", 1, b("mul", size, b("fma", u, u, b("mul", v, v))))
    return b("mul", v, scale), b("neg", b("mul", u, scale))


def _asinh(b: Builder, _: Value, x: Value) -> tuple[Value]:
    s = b("div", 1, b("fmax", b("abs", x), 1))
    xs = b("mul", x, s)
    return (b("mul", s, b("rsqrt", b("fma", xs, xs, b("mul", s, s)))),)


def _pow(b: Builder, y: Value, x: Value, e: Value) -> tuple[Value, Value]:
    by_base = b("select", b("eq", e, 0), 0, b("mul", e, b("pow", x, b("sub", e, 1))))
    return by_base, b("select", b("lt", 0, x), b("mul", y, b("log", x)), 0)


PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda b, y, p, q: (1, 1),
    "sub": lambda b, y, p, q: (1, -1),
    "neg": lambda b, y, x: (-1,),
    "mul": lambda b, y, p, q: (q, p),
    "fma": lambda b, y, p, q, r: (q, p, 1),
    "div": _div,
    "cast": lambda b, y, x: (1,),
    "bitcast": lambda b, y, x: (1,),
    "select": lambda b, y, c, p, q: (None, c, b("not", c)),
    "fmin": _extreme,
    "fmax": _extreme,
    "abs": lambda b, y, x: (b("select", b("lt", x, 0), b.const(x.type, -1), 1),),
    # At zero there is no derivative. Infinity would make that of sqrt(abs(x) - x) NaN for x > 0.
    "sqrt": lambda b, y, x: (b("select", b("eq", y, 0), 0, b("div", 0.5, y)),),
    "rsqrt": lambda b, y, x: (b("mul", b("mul", y, y), b("mul", y, -0.5)),),
    "sin": lambda b, y, x: (b("cos", x),),
    "cos": lambda b, y, x: (b("neg", b("sin", x)),),
    "tan": lambda b, y, x: (_square(b, y, 1, 1),),
    "sinh": lambda b, y, x: (b("cosh", x),),
    "cosh": lambda b, y, x: (b("sinh", x),),
    "tanh": lambda b, y, x: (_square(b, y, -1, 1),),
    "asin": lambda b, y, x: (b("rsqrt", _square(b, x, -1, 1)),),
    "acos": lambda b, y, x: (b("neg", b("rsqrt", _square(b, x, -1, 1))),),
    "atan": lambda b, y, x: (b("div", 1, _square(b, x, 1, 1)),),
    "asinh": _asinh,
    "acosh": lambda b, y, x: (b("mul", b("rsqrt", b("sub", x, 1)), b("rsqrt", b("add", x, 1))),),
    "atanh": lambda b, y, x: (b("div", 1, _square(b, x, -1, 1)),),
    "atan2": _atan2,
    "exp": lambda b, y, x: (y,),
    "exp2": lambda b, y, x: (b("mul", y, math.log(2)),),
    "log": lambda b, y, x: (b("div", 1, x),),
    "log2": lambda b, y, x: (b("div", 1 / math.log(2), x),),
    "pow": _pow,
}


def scaled(b: Builder, derivative: Value, partial: Any) -> Value:
    if isinstance(partial, int):
        return derivative if partial == 1 else b("neg", derivative)
    if partial.type == "bool":
        return b("select", partial, derivative, 0)
    product = b("mul", derivative, partial)
    if partial.known and math.isfinite(partial.data):
        return product if partial.data else partial
    # Zero wins over infinity and NaN. So a path that was not taken adds nothing, as in Dr.Jit, and
    # both modes agree on sqrt(x * y) where y is zero.
    return b("select", b("or", b("eq", derivative, 0), b("eq", partial, 0)), 0, product)
