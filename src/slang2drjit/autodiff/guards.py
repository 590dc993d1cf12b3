"""Spell out `sum`, `scale` and `chain`, so that zero times infinity is zero at little cost.

A product's slope is infinite only if its result is, and that cannot reach a finite output through
more sums and products alone. So along such a run, the test that a derivative is not zero is made
once, and applied when the run ends.
"""

import math

from ..ir.copier import Copier
from ..ir.nodes import Function, Value
from ..ir.prune import prune


def with_guards(function: Function) -> Function:
    """Last of all: the result cannot be differentiated again."""
    return prune(_Guards().function(function))


class _Guards(Copier):
    def __init__(self) -> None:
        super().__init__()
        # A value is `raw` where `guard` holds, and else zero.
        self._guarded: dict[Value, tuple[Value, Value]] = {}
        self._in_run: set[Value] = set()  # its guard will do for further products

    def value(self, old: Value) -> None:
        if old.op in ("scale", "chain"):
            self._product(old)
        elif old.op == "sum":
            self._sum(old)
        elif old.op == "neg" and old.args[0] in self._guarded:
            guard, raw = self._guarded[old.args[0]]
            self._set(old, guard, self.build("neg", raw), old.args[0] in self._in_run)
        elif old.op in ("stop", "carry", "tie"):
            self.values[old] = self[old.args[0]]
        else:
            super().value(old)

    def _set(self, old: Value, guard: Value, raw: Value, in_run: bool) -> None:
        self._guarded[old] = guard, raw
        self.values[old] = self.build("select", guard, raw, 0)
        if in_run:
            self._in_run.add(old)

    def _product(self, old: Value) -> None:
        build, (derivative, factor), source = self.build, self.args(old), old.args[0]
        is_safe = factor.known and math.isfinite(factor.data)
        if source in self._in_run and (old.op == "scale" or is_safe):
            guard, raw = self._guarded[source]
            self._set(old, guard, build("mul", raw, factor), True)
        elif is_safe:
            self.values[old] = build("mul", derivative, factor)
        else:
            guard = build("ne", derivative, 0)
            if old.op == "chain":
                guard = build("and", guard, build("ne", factor, 0))
            self._set(old, guard, build("mul", derivative, factor), old.op == "scale")

    def _sum(self, old: Value) -> None:
        build, (a, b) = self.build, old.args
        if b not in self._guarded:
            a, b = b, a
        if b not in self._guarded:
            self.values[old] = build("add", self[a], self[b])
            return
        guard, raw = self._guarded[b]
        if a in self._guarded and self._guarded[a][0] is guard:
            self._set(old, guard, build("add", self._guarded[a][1], raw), {a, b} <= self._in_run)
        else:  # in this form a GPU needs only a predicate on its multiply-add
            self.values[old] = build("select", guard, build("add", self[a], raw), self[a])
