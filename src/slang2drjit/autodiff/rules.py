"""The derivative of each operation. Forward and reverse mode both read these tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..ir.builder import Builder
from ..ir.nodes import FLOATS, Value, constant


def derivative_type(type_: str) -> str:
    """Those of halves are kept in float. An integer has one while it holds the bits of a float."""
    return "f64" if type_.endswith("64") else "f32"


class _Term:
    """A value with operators, so that a rule reads as a formula."""

    def __init__(self, build: Builder, value: Value) -> None:
        self.build, self.value = build, value

    def __call__(self, op: str, *args: Any, **options: Any) -> _Term:
        """Any operation, of any arguments."""
        values = (x.value if isinstance(x, _Term) else x for x in args)
        return _Term(self.build, self.build(op, *values, **options))

    def number(self, value: Any) -> _Term:
        if isinstance(value, _Term):
            return value
        return _Term(self.build, constant(self.value.type, value))

    def where(self, condition: _Term, a: Any, b: Any) -> _Term:
        return self("select", condition, self.number(a), self.number(b))

    def equals(self, other: Any) -> _Term:
        return self("eq", self, other)

    def __add__(self, other: Any) -> _Term:
        return self("add", self, other)

    def __sub__(self, other: Any) -> _Term:
        return self("sub", self, other)

    def __rsub__(self, other: Any) -> _Term:
        return self("sub", other, self)

    def __mul__(self, other: Any) -> _Term:
        return self("mul", self, other)

    def __truediv__(self, other: Any) -> _Term:
        return self("div", self, other)

    def __rtruediv__(self, other: float) -> _Term:
        if self.value.known and self.value.data:
            return self.number(other / self.value.data)
        return self("div", other, self)

    def __neg__(self) -> _Term:
        return self("neg", self)

    def __lt__(self, other: Any) -> _Term:
        return self("lt", self, other)

    def __le__(self, other: Any) -> _Term:
        return self("le", self, other)

    def __gt__(self, other: Any) -> _Term:
        return self("lt", other, self)

    def __and__(self, other: _Term) -> _Term:
        return self("and", self, other)

    def __or__(self, other: _Term) -> _Term:
        return self("or", self, other)

    def __invert__(self) -> _Term:
        return self("not", self)


class Factor(NamedTuple):
    """A slope that is an argument of a product, and so is finite if the result is."""

    term: _Term


def _shares(result: _Term, *candidates: _Term) -> list[_Term]:
    """Those that tie for a minimum or maximum share its slope. A NaN never ties."""
    if len(candidates) == 2:
        share = result.where(candidates[0].equals(candidates[1]), 0.5, 1)
    else:
        ones = [result.where(result.equals(x), 1, 0) for x in candidates]
        share = 1 / sum(ones[1:], ones[0])
    return [result.where(result.equals(x), share, 0) for x in candidates]


def _clamp(_: _Term, x: _Term, low: _Term, high: _Term) -> list[_Term]:
    inside = (low <= x) & (x <= high)
    return [inside, ~(low <= x) & (low <= high), (high < x) | (high < low)]


def _power(r: _Term, x: _Term, y: _Term) -> list[_Term]:
    if y.value.is_(2):
        return [x + x, r.where(x > 0, r * r("log", x), 0)]
    # Where `y` is zero so is this slope, but not its own slope in `y`.
    slope = r("chain", r("pow", x, y - 1), y)
    return [r.where(x.equals(0) & (y < 1), 0, slope), r.where(x > 0, r * r("log", x), 0)]


def _atan2(r: _Term, y: _Term, x: _Term) -> list[_Term]:
    scale = r("max", r("abs", x), r("abs", y))  # so that no square overflows
    u, v = y / scale, x / scale
    size = (u * u + v * v) * scale
    return [r.where(scale.equals(0), 0, v / size), r.where(scale.equals(0), 0, -u / size)]


def _asinh(r: _Term, x: _Term) -> list[_Term]:
    s = 1 / r("max", r("abs", x), 1)
    return [s * r("rsqrt", (x * s) * (x * s) + s * s)]


def _sign(x: _Term) -> _Term:
    return x.where(x > 0, 1, x.where(x < 0, -1, 0))


def _inverse_or_zero(x: _Term) -> _Term:
    return x.where(x.equals(0), 0, 1 / x)


# By operation: from the result and the arguments, the slope in each argument. That is a number,
# a bool for 1 or 0, or None where there is no derivative to pass on.
SLOPES: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda r, x, y: (1, 1),
    "sum": lambda r, x, y: (1, 1),
    "sub": lambda r, x, y: (1, -1),
    "neg": lambda r, x: (-1,),
    "mul": lambda r, x, y: (Factor(y), Factor(x)),
    "fma": lambda r, x, y, z: (Factor(y), Factor(x), 1),
    "scale": lambda r, x, y: (y, x),
    "chain": lambda r, x, y: (y, x),
    "div": lambda r, x, y: (1 / y, -r * (1 / y)),
    "unit": lambda r, x, y: (_inverse_or_zero(y), r.where(y.equals(0), 0, -r * (1 / y))),
    "length": lambda r, *xs: [x * _inverse_or_zero(r) for x in xs],
    "fmod": lambda r, x, y: (1, (r - x) / y),
    "remainder": lambda r, x, y: (1, (r - x) / y),
    "frac": lambda r, x: (1,),
    "abs": lambda r, x: (_sign(x),),
    "copysign": lambda r, x, y: (r.where(x.equals(0), 0, r.where(r.equals(x), 1, -1)), None),
    "min": _shares,
    "max": _shares,
    "tie": lambda r, y, *xs: (None, *_shares(r, *xs)),
    "clamp": _clamp,
    "sqrt": lambda r, x: (r.where(r.equals(0), 0, 0.5 / r),),
    "rsqrt": lambda r, x: (r * -0.5 * r * r,),
    "pow": _power,
    "exp": lambda r, x: (r,),
    "exp2": lambda r, x: (r * math.log(2),),
    "log": lambda r, x: (1 / x,),
    "log2": lambda r, x: (math.log2(math.e) / x,),
    "log10": lambda r, x: (math.log10(math.e) / x,),
    "sin": lambda r, x: (r("cos", x),),
    "cos": lambda r, x: (-r("sin", x),),
    "tan": lambda r, x: (r * r + 1,),
    "asin": lambda r, x: (r("rsqrt", (1 - x) * (x + 1)),),
    "acos": lambda r, x: (-r("rsqrt", (1 - x) * (x + 1)),),
    "atan": lambda r, x: (1 / (x * x + 1),),
    "atan2": _atan2,
    "sinh": lambda r, x: (r("cosh", x),),
    "cosh": lambda r, x: (r("sinh", x),),
    "tanh": lambda r, x: (1 - r * r,),
    "asinh": _asinh,
    "acosh": lambda r, x: (r("rsqrt", x - 1) * r("rsqrt", x + 1),),
    "atanh": lambda r, x: (1 / ((1 - x) * (x + 1)),),
}
FLAT = frozenset(("floor", "ceil", "round", "trunc", "stop"))
_WITHOUT_SLOPE = {"copysign": 1, "tie": 0}


def followed(value: Value) -> Sequence[Value] | None:
    """The arguments whose derivatives a value takes on. None if no rule covers it."""
    op, args = value.op, value.args
    if op in FLAT or value.type == "bool":
        return ()
    if op in ("select", "carry"):
        return args[1:]
    if op in ("bitcast", "logged"):
        return args[:1]
    if op == "cast":
        source = args[0].type
        if source in FLOATS or source == "bool":
            return args if value.type in FLOATS else ()
        return args if value.type not in FLOATS and source[1:] == value.type[1:] else None
    if op in SLOPES and value.type in FLOATS:
        return [x for k, x in enumerate(args) if k != _WITHOUT_SLOPE.get(op)]
    return None


def slopes(build: Builder, op: str, result: Value, args: Sequence[Value]) -> Sequence[Any]:
    """For an operation that `followed` covers."""
    if op == "select":
        return None, _Term(build, args[0]), ~_Term(build, args[0])
    if op not in SLOPES:
        return (None, 1) if op == "carry" else (1, None, None)[: len(args)]
    wide = derivative_type(result.type)
    return SLOPES[op](*(_Term(build, build.cast(x, wide)) for x in (result, *args)))


def times(build: Builder, derivative: Value, slope: Any) -> Value:
    if isinstance(slope, Factor):
        return build("scale", derivative, slope.term.value)
    if not isinstance(slope, _Term):
        return build("scale", derivative, slope)
    if slope.value.type == "bool":
        return build("select", slope.value, derivative, 0)
    return build("chain", derivative, slope.value)


# Wave operations that are linear, with the transpose of each.
TRANSPOSES = {"sum": "sum", "shuffle": "unshuffle", "prefix_sum": "suffix_sum"}
TRANSPOSES |= {transpose: name for name, transpose in TRANSPOSES.items()}


def wave_terms(
    build: Builder, name: str, result: Value, args: Sequence[Value]
) -> list[tuple[Any, str, Any]]:
    """The derivative is the sum of `outer * linear(inner * dx)` for each of these triples."""
    if name in TRANSPOSES:
        return [(1, name, 1)]
    r, x = (_Term(build, build.cast(v, derivative_type(v.type))) for v in (result, args[1]))

    def wave(name: str, term: _Term) -> _Term:
        return term("wave", args[0], term, data=name)

    if name in ("min", "max"):
        return [(1 / wave("sum", r.where(x.equals(r), 1, 0)), "sum", x.equals(r))]
    linear = name.replace("product", "sum")
    zeros, nonzero = wave(linear, r.where(x.equals(0), 1, 0)), r.where(x.equals(0), 1, x)
    product = wave(name, nonzero)
    return [
        (r.where(zeros.equals(0), product, 0), linear, 1 / nonzero),
        (r.where(zeros.equals(1), product, 0), linear, x.equals(0)),
    ]
