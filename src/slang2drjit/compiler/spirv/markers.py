"""The meaning of our own instructions, which builtins/markers.slang and read_views.slang emit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .ir import FLOATS, Value
from .limits import Refusal
from .memory import Leaves
from .reader import Type

if TYPE_CHECKING:
    from .inline import Inliner

MAX_RANK = 5
_PLAIN, _DIFFERENTIABLE, _TANGENT = range(3)
_SIZE, _STRIDE, _RANK = range(3)


def _done(run: Inliner) -> Leaves:
    return (run.build.const("i32", 0),)


def _number(operand: Any) -> int:
    if not operand.value[0].known:
        raise Refusal("[MaxIters] needs a constant")
    return int(operand.value[0].data)


def _input(run: Inliner, type_: Type, group: Any) -> Leaves:
    scalars = [
        Value(op, kind, data=number) for op, number, kind in run.context.inputs[_number(group)]
    ]
    if len(scalars) != sum(length or 1 for _, length in type_.leaves):
        raise Refusal("the type of a parameter, or its Differential, has members that are hidden")
    return run.memory.from_scalars(type_, iter(scalars))


def _output(run: Inliner, _: Type, group: Any, result: Any) -> Leaves:
    run.outputs[_number(group)] = list(run.memory.to_scalars(result.type, result.value))
    return _done(run)


def detached(run: Inliner, leaf: Value) -> Value:
    if leaf.type not in FLOATS:
        return leaf
    elements = [run.build("detach", x) for x in run.memory.elements(leaf)]
    return run.build.pack(elements) if leaf.length else elements[0]


def _iteration(run: Inliner, _: Type, bound: Any) -> Leaves:
    if run.loops:  # Slang removes a loop that cannot repeat
        b, cell, limit = run.build, run.loops[-1], _number(bound)
        (count,) = run.state[cell]
        run.declared_bounds[cell] = limit
        run.check(b("le", limit, count), b.const("u32", 0), "iterations", limit)
        run.state[cell] = (b("add", count, 1),)
    return _done(run)


def _view(operand: Any) -> Value:
    if operand.value[0].type != "view":
        raise Refusal("it reads a view that was never set")
    return operand.value[0]


def _address(run: Inliner, view: Value, indices: Leaves) -> tuple[Value, Value]:
    """The number of an element in row-major order, and whether there is such an element."""
    b = run.build
    offset, valid = b.const("u32", 0), b.true
    for axis, index in enumerate(indices):
        extent = b("extent", view, type="u32", data=axis)
        inside = b("lt", index, extent)
        run.check(b("not", inside), index, "view", view.data, axis)
        offset, valid = b("add", b("mul", offset, extent), index), b("and", valid, inside)
    # With fewer indices than axes, the others are zero.
    return b("mul", offset, b("spacing", view, type="u32", data=len(indices))), valid


def _elements(run: Inliner, type_: Type, view: Value, what: int, indices: Leaves) -> Leaves:
    b, (offset, valid) = run.build, _address(run, view, indices)
    first = b("mul", offset, len(type_.leaves))
    op = "tangent" if what == _TANGENT else "load"
    return tuple(
        b(op, view, b("add", first, i), valid, type=type_.scalar, data=what == _DIFFERENTIABLE)
        for i in range(len(type_.leaves))
    )


def _accumulate(run: Inliner, _: Type, view: Any, indices: Any, gradient: Any) -> Leaves:
    b, (offset, valid) = run.build, _address(run, _view(view), indices.value)
    value = b("select", b("eq", run.fault(), 0), gradient.value[0], math.nan)
    b("accumulate", _view(view), offset, b("and", b.active(), valid), value)
    return _done(run)


def _shape(run: Inliner, _: Type, operand: Any, what: Any, axis: Any) -> Leaves:
    b, view = run.build, _view(operand)
    if _number(what) == _RANK:
        return (b("rank", view, type="u32"),)
    result, op = b.const("u32", 0), "extent" if _number(what) == _SIZE else "stride"
    for i in range(MAX_RANK):
        result = b("select", b("eq", axis.value[0], i), b(op, view, type="u32", data=i), result)
    return (result,)


def _refuse(reason: str) -> Callable[..., NoReturn]:
    def rule(*_: Any) -> NoReturn:
        raise Refusal(reason)

    return rule


# Each rule takes the inliner, the result's type, and the operands.
RULES: dict[int, Callable[..., Leaves]] = {
    1000: _input,
    1001: _output,
    1002: lambda run, t, x: tuple(detached(run, leaf) for leaf in x.value),
    1003: _iteration,
    1004: lambda run, t, view, what, i: _elements(run, t, _view(view), _number(what), i.value),
    1005: _accumulate,
    1006: lambda run, t, view, i, last: _elements(
        run, t, _view(view), _PLAIN, i.value + last.value
    ),
    1007: _shape,
    1008: _refuse("it writes to a view, or reaches into its gradient"),
    1009: _refuse("it takes the address of a view"),
}
