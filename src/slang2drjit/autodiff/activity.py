"""Find the values that need a derivative, and the places where one cannot be followed.

A value is *varied* if it depends on an input that has a derivative, *useful* if an output depends
on it, and *active* if it is both. A *cut* is a step for which there is no rule.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..ir.effects import Roots, effects
from ..ir.nodes import (
    FLOATS,
    INTEGERS,
    NO_VIEW,
    SCALARS,
    Call,
    Function,
    If,
    Loop,
    Node,
    Value,
    is_structured,
)
from ..ir.operations import PURE
from ..model.signature import Location
from . import refusals, rules
from .request import Refusal, Request

ADD, TAKE = "atomicAdd", "s2d_exchange_zero"  # the atomics on shared memory that have rules
_OWN_SOURCE = 1  # a custom rule may keep derivatives in memory of its own


class _Cut(NamedTuple):
    inputs: Sequence[Any]
    output: Any  # None if it matters wherever it leads
    where: Location | None
    problem: str
    by_bits: bool = False  # an integer that comes of it matters only if it becomes a float's bits


class Activity:
    def __init__(self, function: Function, request: Request) -> None:
        self._request, self.roots = request, Roots(function)
        self._users: dict[Any, list[Any]] = defaultdict(list)
        self._needs: dict[Any, list[Any]] = defaultdict(list)
        self._conversions: dict[Value, Value] = {}  # of integers to floats
        self._cuts: list[_Cut] = []
        self._calls: list[Call] = []
        self._sinks: list[Any] = [x for x in function.outputs if x.type in FLOATS]
        # By root of a plain view or pointer: when each store to it comes, and all stored so far.
        self._stored: dict[Value, tuple[list[int], list[object]]] = defaultdict(lambda: ([], []))
        self._loaded: list[tuple[Value, Value | Call, list[int]]] = []
        self._time = 0
        self._sources = [*request.wrt, *(() if request.nested else request.views.values())]
        self._varied: dict[Any, int] = {x: 2 << k for k, x in enumerate(self._sources)}
        self._visit(function.body, None)
        self._link_plain_memory()
        self._spread()
        self._useful = self._find_useful(through_conversions=True)

    def is_active(self, node: Value | Call) -> bool:
        return node in self._varied and node in self._useful

    def is_useful(self, value: Value) -> bool:
        return value in self._useful

    def has_gradient(self, access: Value) -> bool:
        """Whether an access to a view is one to its gradient too."""
        gradient = access.args[1]
        if is_structured(gradient.type) and not self._is_tracked_buffer(gradient):
            return False
        return gradient is not NO_VIEW and not self._request.nested

    def _is_tracked_buffer(self, value: Value) -> bool:
        return any(is_structured(x.type) and x in self._request.views for x in self.roots.of(value))

    def refusals(self) -> list[Refusal]:
        as_bits = self._find_useful(through_conversions=False)
        found: dict[str, int] = defaultdict(int)
        for cut in (*self._cuts, *self._gaps_in_rules()):
            if cut.output is None or cut.output in (as_bits if cut.by_bits else self._useful):
                for source in cut.inputs:
                    found[f"{cut.where}: {cut.problem}"] |= self._varied.get(source, 0)
        return [
            Refusal([x for k, x in enumerate(self._sources) if mask & 2 << k], message)
            for message, mask in found.items()
            if mask & ~_OWN_SOURCE
        ]

    def _gaps_in_rules(self) -> Iterator[_Cut]:
        """Only for active calls, since asking has their rules read."""
        for call in filter(self.is_active, self._calls):
            for places, result in call.rules.gaps(self._request.mode, self._request.nested):
                output = call if result is None else call.results[result]
                problem = refusals.not_in_rule(call.rules.name)
                yield _Cut([call.args[k] for k in places], output, call.where, problem)

    def _link(self, sources: Iterable[Any], target: Any) -> None:
        for source in sources:
            self._users[source].append(target)
            self._needs[target].append(source)

    def _cut(self, inputs: Sequence[Any], output: Any, at: Value | Call, problem: str) -> None:
        by_bits = isinstance(output, Value) and output.op in ("foreign", "text", "output")
        self._cuts.append(_Cut(inputs, output, at.where, problem, by_bits))
        if isinstance(output, Value) and output.op == "cast" and output.type in FLOATS:
            self._conversions[output] = inputs[0]
        elif output is not None:
            self._needs[output] += inputs

    def _visit(self, body: Sequence[Node], horizon: list[int] | None) -> None:
        """`horizon` will hold the time at which the outermost loop ends."""
        for node in body:
            self._time += 1
            if isinstance(node, If):
                self._visit(node.then, horizon)
                self._visit(node.otherwise, horizon)
            elif isinstance(node, Loop):
                for variable in node.carried:
                    self._link((variable.first, variable.next), variable.phi)
                    self._link((variable.first, variable.next), variable.result)
                self._visit(node.body, end := horizon or [0])
                end[0] = self._time
            elif isinstance(node, Call):
                self._call(node)
            elif node.op in PURE or node.op == "logged":
                self._pure(node)
            else:
                # An atomic sees what other threads have done in that same operation.
                self._other(node, horizon or [self._time - (node.op != "view_add")])

    def _pure(self, value: Value) -> None:
        if value.type not in SCALARS:
            self._link(value.args * (value.op != "stop"), value)
        elif (followed := rules.followed(value)) is not None:
            self._link(followed, value)
        elif value.op in ("text", "field"):
            numbers = [x for x in value.args if x.type in SCALARS or value.op == "field"]
            self._cut(numbers, value, value, refusals.foreign("inline CUDA"))
        else:
            self._cut(value.args, value, value, refusals.BITS)

    def _other(self, value: Value, horizon: list[int]) -> None:
        op, args = value.op, value.args
        if op == "load":
            self._link(args[:1], value)
        elif op == "store":
            self._link(args[-1:], args[0])
        elif op == "update":
            self._update(value)
        elif op == "wave":
            if value.type in INTEGERS and value.data != "shuffle":
                self._cut(args[1:2], value, value, refusals.BITS)
            else:
                self._link(args[1:2], value)
        elif op == "view_load" and self.has_gradient(value):
            self._link(args[1:2], value)
        elif op == "output":
            self._foreign_result(args[0], value)
            self._needs[value].append(args[0])
        elif op not in ("alloc", "clear"):
            self._global_access(value, horizon)

    def _update(self, value: Value) -> None:
        memory, operands = value.args[0], value.args[1 + len(value.args[0].data.shape) :]
        if value.data.text == TAKE:
            return self._link([memory], value)
        self._cut([memory], value, value, refusals.ATOMIC_RESULT)
        if value.data.text == ADD and memory.type in FLOATS:
            self._link(operands, memory)
        else:
            self._cut([memory, *operands], memory, value, refusals.ATOMIC)

    def _foreign_result(self, foreign: Value, result: Value) -> None:
        inputs = [*foreign.args, *foreign.data.touches]
        self._cut(inputs, result, result, refusals.foreign(foreign.data.what))

    def _global_access(self, value: Value, horizon: list[int]) -> None:
        op, (reads, writes, _) = value.op, effects(value)
        stored = [*value.args, *value.data.touches] if op == "foreign" else value.args[-1:]
        is_followed = op in ("view_store", "view_add") and self.has_gradient(value)
        if is_followed:
            self._sinks += stored
            for gradient in self.roots.of(value.args[1]):
                self._link(stored, gradient)
        if op == "foreign":
            self._foreign_result(value, value)
        if op in ("view_load", "view_store", "view_add") and is_structured(value.args[0].type):
            # Nothing is known of a buffer that comes out of an interface value.
            self._needs[value].append(value.args[0])
            if op != "view_load" and not self.roots.of(value.args[0]):
                self._cut(stored, None, value, refusals.BUFFER_BY_ADDRESS)
        if op == "read":
            buffers = [x for x in reads if self._is_tracked_buffer(x)]
            self._cut(buffers, value, value, refusals.BUFFER_BY_ADDRESS)
        for root in self.roots.of_all(reads):
            self._loaded.append((root, value, horizon))
        for root in self.roots.of_all(writes):
            if root.op == "global":
                self._cut(stored, root, value, refusals.foreign(value.data.what))
            elif not is_followed or value.data not in ("", "once"):
                times, totals = self._stored[root]
                self._link([*stored, *totals[-1:]], total := object())
                times.append(self._time)
                totals.append(total)
            is_exempt = is_followed or self._request.nested or all(x.op == "stop" for x in writes)
            if root in self._request.views and not is_exempt:
                self._write_by_address(value, stored, self._request.views[root])

    def _write_by_address(self, write: Value, stored: Sequence[Value], gradient: Value) -> None:
        is_atomic = write.op == "foreign" and write.data.what == "an atomic"
        if write.op == "write" or (is_atomic and not write.data.text.startswith(ADD)):
            stored = [*stored, gradient]  # what it replaces would keep its derivative
        self._cut(stored, None, write, refusals.REPLACED if is_atomic else refusals.BY_ADDRESS)

    def _link_plain_memory(self) -> None:
        for root, load, (horizon,) in self._loaded:
            times, totals = self._stored[root]
            if count := bisect.bisect_right(times, horizon):
                is_atomic = isinstance(load, Value) and load.op == "view_add"
                problem = refusals.ATOMIC_RESULT if is_atomic else refusals.RELOADED
                self._cut(totals[count - 1 : count], load, load, problem)

    def _call(self, call: Call) -> None:
        found, name = effects(call), call.rules.name
        self._calls.append(call)
        self._link(call.args, call)
        for place, result in enumerate(call.results):
            if result.type in FLOATS:
                self._link([call], result)
            elif place in call.rules.words:  # no rule reaches one, but its gap has to be found
                self._needs[result].append(call)
        source = call.rules.source(self._request.mode)
        # Under `fwd_diff`, a rule may make up a tangent where no argument has one.
        may_seed = self._request.in_source and (self._request.mode, source) == ("forward", "rule")
        if call.rules.has_effects or (may_seed and call.rules.is_users):
            self._varied[call] = _OWN_SOURCE
        writes_out = any(x.op != "global" for x in found.writes)
        if writes_out or not call.results or self._request.own_rule:
            self._sinks.append(call)
        variables = [x for x in found.reads if x.op == "global"]
        self._cuts.append(_Cut(variables, call, call.where, problem := refusals.behind_rule(name)))
        for variable in (x for x in found.writes if x.op == "global"):
            self._cuts.append(_Cut([variable, *call.args], variable, call.where, problem))
        buffers = [x for x in call.args if is_structured(x.type)]
        self._cuts.append(_Cut(buffers, call, call.where, refusals.buffer_behind_rule(name)))
        if source in ("none", "transpose"):
            hidden = [x for x in call.args if source == "none" or x.type not in SCALARS]
            problem = refusals.no_rule(name, self._request.mode, call.rules.is_users)
            self._cuts.append(_Cut(hidden, call, call.where, problem))

    def _spread(self) -> None:
        varied, pending = self._varied, list(self._varied)
        while pending:
            mask = varied[source := pending.pop()]
            for user in self._users.get(source, ()):
                if mask & ~varied.get(user, 0):
                    varied[user] = varied.get(user, 0) | mask
                    pending.append(user)

    def _find_useful(self, through_conversions: bool) -> set[Any]:
        found, pending = set(), list(self._sinks)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self._needs.get(node, ())
                if through_conversions and node in self._conversions:
                    pending.append(self._conversions[node])
        return found
