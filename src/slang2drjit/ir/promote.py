"""Turn local memory into values where its indices allow, and unroll short loops."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from . import loops
from .builder import carry
from .copier import Copier
from .nodes import (
    TRUE,
    Function,
    If,
    Loop,
    Node,
    Value,
    constant,
    indices,
    undefined,
    walk,
)

# Up to this size, an index that is not constant chooses among values.
_FEW_ELEMENTS = 4
# Slang's library loops over vectors and matrices. Unrolled, they need no tape.
_SHORT_LOOP, _UNROLLED_SIZE = 4, 3000

Slot = tuple[Value, tuple[int, ...]]


def promotable(function: Function) -> set[Value]:
    found, excluded = set(), set()
    for node in walk(function.body):
        if not isinstance(node, Value):
            continue
        if node.op == "alloc" and node.data.space == "local":
            found.add(node)
        elif node.op in ("load", "store"):
            if node.args[0].data.size > _FEW_ELEMENTS and not all(x.known for x in indices(node)):
                excluded.add(node.args[0])
        elif node.op in ("update", "logged"):
            excluded.update(node.args)
    return found - excluded


def unrollable(function: Function) -> dict[Loop, int]:
    found: dict[Loop, int] = {}

    def size(body: Sequence[Node]) -> int:
        total = len(body)
        for node in body:
            if isinstance(node, If):
                total += size(node.then) + size(node.otherwise)
            elif isinstance(node, Loop):
                inner, count = size(node.body), loops.bound(node)
                is_short = count and count <= _SHORT_LOOP and count * inner <= _UNROLLED_SIZE
                if count and (count == 1 or (is_short and node.entry is TRUE)):
                    found[node], inner = count, count * inner
                total += inner
        return total

    size(function.body)
    return found


class Promoter(Copier):
    def __init__(self, function: Function, memories: set[Value], unrolled: dict[Loop, int]) -> None:
        super().__init__()
        self._memories, self._unrolled = memories, unrolled
        self._state: dict[Value, dict[tuple[int, ...], Value]] = defaultdict(dict)
        self._before: dict[Slot, Value] = {}  # what the current branch has changed
        self._written: dict[Loop, dict[Slot, None]] = {}
        self._find_writes(function.body, {})

    def _find_writes(self, body: Sequence[Node], found: dict[Slot, None]) -> None:
        for node in body:
            if isinstance(node, If):
                self._find_writes(node.then, found)
                self._find_writes(node.otherwise, found)
            elif isinstance(node, Loop):
                self._find_writes(node.body, inner := dict[tuple[Value, tuple[int, ...]], None]())
                own = {x for x in node.body if isinstance(x, Value) and x.op == "alloc"}
                self._written[node] = {slot: None for slot in inner if slot[0] not in own}
                found |= self._written[node]
            elif isinstance(node, Value) and node.op == "store" and node.args[0] in self._memories:
                found |= dict.fromkeys(_candidates(node.args[0], indices(node)))

    def _get(self, slot: Slot) -> Value:
        memory, at = slot
        found = self._state[memory].get(at)
        return found or (constant(memory.type, 0) if memory.data.zeroed else undefined(memory.type))

    def _set(self, slot: Slot, value: Value) -> None:
        if slot not in self._before:
            self._before[slot] = self._get(slot)
        self._state[slot[0]][slot[1]] = value

    def value(self, old: Value) -> None:
        if old.op == "alloc" and old in self._memories:
            for at in list(self._state[old]):  # of an earlier copy of an unrolled loop
                del self._state[old][at]
        elif old.op in ("load", "store") and old.args[0] in self._memories:
            self._access(old, [self[x] for x in indices(old)])
        else:
            super().value(old)

    def _access(self, old: Value, at: list[Value]) -> None:
        """Out of range, a load gives zero and a store is dropped."""
        build, result = self.build, constant(old.args[0].type, 0)
        for slot in _candidates(old.args[0], at):
            tests = [build("eq", x, k) for x, k in zip(at, slot[1], strict=True) if not x.known]
            chosen = build.total("and", [TRUE, *tests])
            if old.op == "load":
                result = build("select", chosen, self._get(slot), result)
            else:
                # An element that was never set must not be taken for the one that is.
                kept = result if self._get(slot).op == "undefined" else self._get(slot)
                self._set(slot, build("select", chosen, self[old.args[-1]], kept))
        self.values[old] = result

    def _changes(self, source: Sequence[Node], target: list[Node]) -> dict[Slot, Value]:
        """Copy one side of a branch, and then undo its stores."""
        outer, self._before = self._before, {}
        with self.build.inside(target):
            self.body(source)
        changes = {slot: self._get(slot) for slot in self._before}
        for (memory, at), value in self._before.items():
            self._state[memory][at] = value
        self._before = outer
        return changes

    def branch(self, old: If) -> None:
        condition = self[old.condition]
        if condition.known:
            return super().branch(old)
        new = self.build.branch(condition)
        then = self._changes(old.then, new.then)
        otherwise = self._changes(old.otherwise, new.otherwise)
        for slot in then | otherwise:
            sides = (side.get(slot) or self._get(slot) for side in (then, otherwise))
            self._set(slot, self.build("select", condition, *sides))

    def loop(self, old: Loop) -> None:
        if old not in self._unrolled:
            return super().loop(old)
        running, state = self[old.entry], [self[x.first] for x in old.carried]
        for _ in range(self._unrolled[old]):
            self.values.update({x.phi: value for x, value in zip(old.carried, state, strict=True)})
            self.branch(If(running, old.body))
            state = [
                self.build("select", running, self[x.next], value)
                for x, value in zip(old.carried, state, strict=True)
            ]
            running = self.build("and", running, self[old.again])
        self.values.update({x.result: value for x, value in zip(old.carried, state, strict=True)})

    def iteration(self, old: Loop, new: Loop) -> None:
        variables = {slot: carry(new, self._get(slot)) for slot in self._written[old]}
        for slot, variable in variables.items():
            self._set(slot, variable.phi)
        outer, self._before = self._before, {}
        super().iteration(old, new)
        self._before = outer
        for slot, variable in variables.items():
            variable.next = self._get(slot)
            self._set(slot, variable.result)


def _candidates(memory: Value, at: Sequence[Value]) -> Iterator[Slot]:
    ranges = (
        ([x.data] if 0 <= x.data < length else []) if x.known else range(length)
        for x, length in zip(at, memory.data.shape, strict=True)
    )
    return ((memory, place) for place in product(*ranges))
