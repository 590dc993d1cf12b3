"""Bound integers, so that an index that cannot be out of range needs no test."""

import functools
import operator
from collections.abc import Callable

from ...ir import loops
from ...ir.nodes import INTEGERS, Function, Loop, Value, walk

Range = tuple[int, int]  # both ends are in it
_DEPTH = 12
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def _of_type(type_: str) -> Range:
    bits = int(type_[1:])
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if type_[0] == "i" else (0, (1 << bits) - 1)


class Ranges:
    def __init__(self, function: Function) -> None:
        self._counters: dict[Value, tuple[Value, int]] = {}  # the start, and how far it moves
        for loop in walk(function.body):
            if isinstance(loop, Loop) and loop.bound:
                for variable, step in loops.counters(loop).items():
                    self._counters[variable.phi] = variable.first, step * (loop.bound - 1)
        self._of = functools.cache(self._find)

    def is_below(self, index: Value, length: int) -> bool:
        low, high = self._of(index, _DEPTH)
        return low >= 0 and high < length

    def _find(self, value: Value, depth: int) -> Range:
        if value.known:
            return value.data, value.data
        least, most = _of_type(value.type)
        low, high = (depth and self._unwrapped(value, depth - 1)) or (least, most)
        return (low, high) if least <= low and high <= most else (least, most)

    def _unwrapped(self, value: Value, depth: int) -> Range | None:
        if value in self._counters:
            start, distance = self._counters[value]
            low, high = self._of(start, depth)
            return low + min(distance, 0), high + max(distance, 0)
        op, args = value.op, value.args[value.op == "select" :]
        if not args or not all(x.type in INTEGERS for x in args):
            return None
        first, last = self._of(args[0], depth), self._of(args[-1], depth)
        if op == "cast":
            return first
        if op == "select":
            return min(*first, *last), max(*first, *last)
        if op in _MONOTONIC:
            ends = [_MONOTONIC[op](a, b) for a in first for b in last]
            return min(ends), max(ends)
        if op == "and" and last[0] >= 0:
            return 0, last[1]
        if op in ("modulo", "quotient") and first[0] >= 0 and last[0] > 0:
            return 0, last[1] - 1 if op == "modulo" else first[1] // last[0]
        return None
