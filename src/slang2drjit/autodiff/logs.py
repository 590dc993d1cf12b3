"""Record what a replay of a loop could not work out again.

Reverse mode runs each iteration a second time, with no effects. By then memory may have changed,
and the other threads are elsewhere. So each result of an effect, and each load from memory that is
written later, goes into a log. Logs that the derivative turns out not to read are pruned.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.copier import Copier
from ..ir.effects import ANYWHERE, Roots, effects
from ..ir.nodes import FLOATS, Call, Function, If, Loop, Memory, Node, Value
from ..ir.operations import PURE
from ..ir.simplify import simplify
from .request import Request

_LOCAL_ENTRIES = 2048  # a longer log, or one of unknown length, is spilled
_AFTERWARDS = math.inf  # when the reverse sweep writes


class _Entry(NamedTuple):
    owner: Loop | None  # whose every iteration starts the log afresh
    loops: tuple[Loop, ...]  # around the value, within the owner


def with_logs(function: Function, request: Request) -> Function:
    entries = dict(_Finder(function, request).entries())
    return simplify(_Recorder(entries).function(function)) if entries else function


class _Finder:
    def __init__(self, function: Function, request: Request) -> None:
        self._roots, self._distinct, self._time = Roots(function), request.kernel, 0
        gradients = (x for view, x in request.views.items() if x is not view)
        self._last_write: dict[Value, float] = dict.fromkeys(gradients, _AFTERWARDS)
        self._last_global_write = 0
        self._starts: dict[Loop, int] = {}
        self._depths: dict[Value, int] = {}  # of allocations
        self._in_loops: list[tuple[Value | Call, tuple[Loop, ...]]] = []
        self._meetings = 0  # barriers and wave operations so far
        self._conditions: list[Value] = []  # that decide which threads come to those
        self._sources: dict[Value, Sequence[Value]] = {}  # of the variables of loops
        self._rounded: dict[Value, tuple[Loop, ...]] = {}  # what rounding may change
        self._visit(function.body, ())

    def _visit(self, body: Sequence[Node], loops: tuple[Loop, ...]) -> None:
        for node in body:
            self._time, meetings = self._time + 1, self._meetings
            if isinstance(node, If):
                self._visit(node.then, loops)
                self._visit(node.otherwise, loops)
                self._conditions += [node.condition] * (self._meetings > meetings)
            elif isinstance(node, Loop):
                self._starts[node] = self._time
                self._visit(node.body, (*loops, node))
                for x in node.carried:
                    self._sources[x.phi] = self._sources[x.result] = x.first, x.next
                is_replayed = bool(loops) and self._meetings > meetings
                self._conditions += [node.entry, node.again] * is_replayed
            elif isinstance(node, Value) and node.op == "alloc":
                self._depths[node] = len(loops)
            elif isinstance(node, Call) or node.op not in PURE:
                self._note_writes(node)
                self._in_loops += [(node, loops)] * bool(loops)
                self._meetings += isinstance(node, Value) and node.op in ("wave", "barrier")
            elif loops and (node.type in FLOATS or any(x.type in FLOATS for x in node.args)):
                self._rounded[node] = loops

    def _fragile(self) -> Iterator[tuple[Value, _Entry]]:
        """A replay may round otherwise. If it then went another way, threads would hang."""
        seen, pending = set(), self._conditions
        while pending:
            if (value := pending.pop()) in seen or value.type in FLOATS:
                continue
            seen.add(value)
            if value in self._rounded:
                yield value, _Entry(None, self._rounded[value])
            elif value.op in PURE or value in self._sources:
                pending += self._sources.get(value, value.args)

    def _note_writes(self, node: Value | Call) -> None:
        for root in self._roots.of_all(effects(node).writes):
            self._last_write[root] = max(self._last_write.get(root, 0), self._time)
            if root.op == "input":
                self._last_global_write = self._time
        if isinstance(node, Call):
            self._last_write |= dict.fromkeys(node.rules.touches, _AFTERWARDS)

    def _written_after(self, root: Value, time: int) -> bool:
        last = self._last_write.get(root, 0)
        if root.op == "input":
            overlaps = root is ANYWHERE or not self._distinct
            others = self._last_global_write if overlaps else self._last_write.get(ANYWHERE, 0)
            last = max(last, others)
        return last > time

    def entries(self) -> Iterator[tuple[Value, _Entry]]:
        yield from self._fragile()
        for node, loops in self._in_loops:
            # The rule finds the lane that gave the result by comparing the two.
            if isinstance(node, Value) and node.op == "wave" and node.data in ("min", "max"):
                given = node.args[1]
                yield from [(given, _Entry(None, at))] if (at := self._rounded.get(given)) else ()
            source = node.args[0] if isinstance(node, Value) and node.op == "output" else node
            reads, _, once = effects(source)
            is_local = isinstance(node, Value) and node.op == "load"
            depth = self._depths.get(node.args[0], 0) if is_local else 0
            if depth == len(loops):
                continue
            start = self._starts[loops[depth]]
            if once or any(self._written_after(x, start) for x in self._roots.of_all(reads)):
                entry = _Entry(loops[depth - 1] if depth else None, loops[depth:])
                results = node.results if isinstance(node, Call) else [node]
                yield from ((x, entry) for x in results if x.type != "void")


class _Recorder(Copier):
    def __init__(self, entries: dict[Value, _Entry]) -> None:
        super().__init__()
        self._entries = entries
        self._owned: dict[Loop | None, list[Value]] = defaultdict(list)
        for value, entry in entries.items():
            self._owned[entry.owner].append(value)
        self._logs: dict[Value, Value] = {}
        # For each loop and owner, a variable that counts the loop's iterations, and its value.
        self._counters: dict[Loop, dict[Loop | None, Value]] = defaultdict(dict)
        self._positions: dict[tuple[Loop, Loop | None], Value] = {}
        self._allocate(None)

    def _allocate(self, owner: Loop | None) -> None:
        for value in self._owned[owner]:
            loops = self._entries[value].loops
            length = math.prod(loop.bound or _LOCAL_ENTRIES + 1 for loop in loops)
            memory = Memory((length,)) if length <= _LOCAL_ENTRIES else Memory((0,), "spilled")
            self._logs[value] = self.build.alloc(value.type, memory)
            if owner not in self._counters[loops[-1]]:
                self._counters[loops[-1]][owner] = self.build.alloc("u32", Memory((), zeroed=True))

    def iteration(self, old: Loop, new: Loop) -> None:
        self._allocate(old)
        for owner, counter in self._counters[old].items():
            position = self._positions[old, owner] = self.build.load(counter)
            self.build.store(counter, self.build("add", position, 1))
        super().iteration(old, new)

    def value(self, old: Value) -> None:
        if old.op == "output":  # it reads the operation itself, and not its log
            source = self[old.args[0]]
            source = source.args[0] if source.op == "logged" else source
            self.values[old] = self.build("output", source, type=old.type, data=old.data)
        else:
            super().value(old)
        self._record(old)

    def call(self, old: Call) -> None:
        super().call(old)
        for result in old.results:
            self._record(result)

    def _record(self, old: Value) -> None:
        if entry := self._entries.get(old):
            log, position = self._logs[old], self._positions[entry.loops[-1], entry.owner]
            self.build.store(log, position, self[old])
            self.values[old] = self.build("logged", self[old], log, position, type=old.type)
