"""The meaning of our own instructions, which builtins/markers.slang and read_views.slang emit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from ....model.abi import MAX_RANK
from .ir import FLOATS, Value
from .limits import Refusal
from .memory import Leaves
from .reader import Type

if TYPE_CHECKING:
    from .inline import Inliner

_PLAIN, _DIFFERENTIABLE, _TANGENT = range(3)


def _done(run: Inliner) -> Leaves:
    return (run.build.const("i32", 0),)


def _number(operand: Any) -> int:
    if not operand.value[0].known:
        raise Refusal("[MaxIters] needs a constant")
    return int(operand.value[0].data)


def _input(run: Inliner, type_: Type, group: Any) -> Leaves:
    """In Slang a view is a handle: here, one more than its number among the inputs."""
    scalars = [Value(op, kind, data=i) for op, i, kind in run.context.inputs[_number(group)]]
    if len(scalars) != sum(length or 1 for _, length in type_.leaves):
        raise Refusal("the type of a parameter, or its Differential, has members that are hidden")
    run.views |= {x.data + 1: x for x in scalars if x.type == "view"}
    handles = (run.build.const("i32", x.data + 1) if x.type == "view" else x for x in scalars)
    return run.memory.from_scalars(type_, handles)


def _output(run: Inliner, _: Type, group: Any, result: Any) -> Leaves:
    run.outputs[_number(group)] = list(run.memory.to_scalars(result.type, result.value))
    return _done(run)


def detached(run: Inliner, leaf: Value) -> Value:
    if leaf.type not in FLOATS:
        return leaf
    elements = [run.build("detach", x) for x in run.memory.elements(leaf)]
    return run.build.pack(elements) if leaf.length else elements[0]


def _iteration(run: Inliner, _: Type, bound: Any) -> Leaves:
    if run.starts_its_loop():
        b, cell, limit = run.build, run.loops[-1], _number(bound)
        (count,) = run.state[cell]
        run.declared_bounds[cell] = limit
        run.check(b("le", limit, count), b.const("u32", 0), "iterations", limit)
        run.state[cell] = (b("add", count, 1),)
    return _done(run)


def views_of(run: Inliner, handle: Value) -> list[tuple[Value, Value]]:
    """The views that a handle may stand for, each with the condition under which it does."""
    pending, seen, numbers = [handle], {handle}, set()
    while pending:
        value = pending.pop()
        if value.op == "select":
            pending += (x for x in value.args[1:] if x not in seen)
            seen.update(value.args)
        else:
            numbers |= {value.data} if value.known else set(run.views)
    found = sorted(numbers & set(run.views))
    if not found:
        raise Refusal("it reads a view that was never set")
    b = run.build
    return [(b("eq", handle, n) if len(found) > 1 else b.true, run.views[n]) for n in found]


def _addresses(run: Inliner, handle: Any, indices: Leaves) -> Iterator[tuple[Value, Value, Value]]:
    """A view, the number of an element in row-major order, and whether that is the one meant."""
    b = run.build
    for chosen, view in views_of(run, handle.value[0]):
        offset, valid = b.const("u32", 0), chosen
        for axis, index in enumerate(indices):
            extent = b("extent", view, type="u32", data=axis)
            inside = b("lt", index, extent)
            run.check(b("and", chosen, b("not", inside)), index, "view", view.data, axis)
            offset, valid = b("add", b("mul", offset, extent), index), b("and", valid, inside)
        # With fewer indices than axes, the others are zero.
        yield view, b("mul", offset, b("spacing", view, type="u32", data=len(indices))), valid


def _is_inner(run: Inliner) -> bool:
    """To a derivative that the code takes itself, a view is a constant."""
    if not run.context.is_derivative:
        run.context.inner_derivatives.append(run.location())
    return not run.context.is_derivative


def _read(run: Inliner, type_: Type, handle: Any, what: int, indices: Leaves) -> Leaves:
    b, result = run.build, run.memory.filled(type_, defined=False)
    if any(length for _, length in type_.leaves):
        raise Refusal("it reads a buffer whose elements hold arrays")
    if what == _TANGENT and _is_inner(run):
        return run.memory.filled(type_, defined=True)
    op, varies = "tangent" if what == _TANGENT else "load", what == _DIFFERENTIABLE
    for view, offset, valid in _addresses(run, handle, indices):
        first = b("mul", offset, len(result))
        result = tuple(
            b("select", valid, b(op, view, b("add", first, i), valid, type=x.type, data=varies), x)
            for i, x in enumerate(result)
        )
    return result


def _accumulate(run: Inliner, _: Type, handle: Any, indices: Any, gradient: Any) -> Leaves:
    if _is_inner(run):
        return _done(run)
    b = run.build
    values = [b("select", b("eq", run.fault(), 0), x, math.nan) for x in gradient.value]
    for view, offset, valid in _addresses(run, handle, indices.value):
        first, active = b("mul", offset, len(values)), b("and", b.active(), valid)
        for i, value in enumerate(values):
            b("accumulate", view, b("add", first, i), active, value)
    return _done(run)


def _shape(run: Inliner, _: Type, handle: Any, what: Any, axis: Any) -> Leaves:
    b, op = run.build, ("extent", "stride", "rank")[_number(what)]
    result = b.const("u32", 0)
    for chosen, view in views_of(run, handle.value[0]):
        for i in range(MAX_RANK):
            meant = b("and", chosen, b("eq", axis.value[0], i))
            result = b("select", meant, b(op, view, type="u32", data=i), result)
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
    1004: lambda run, t, view, what, i: _read(run, t, view, _number(what), i.value),
    1005: _accumulate,
    1006: lambda run, t, view, i, last: _read(run, t, view, _PLAIN, i.value + last.value),
    1007: _shape,
    1008: _refuse("it writes to a view, or reaches into its gradient"),
    1009: _refuse("it takes an address in a view. For `b[i][k]` of a buffer, write `b.Load(i)[k]`"),
}
