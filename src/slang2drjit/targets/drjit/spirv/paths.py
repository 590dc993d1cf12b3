"""Follow all paths through a function at once: join them with selects, and unroll or keep loops."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import NamedTuple

from .builder import opposite
from .ir import Carried, Loop, Mask, Value
from .memory import Leaves, Memory

State = dict[Hashable, Leaves]  # the value of each variable

# A loop whose trips are known is unrolled if it is short. One that indexes local arrays may be
# longer, since constant indices keep arrays in registers.
UNROLL_TRIPS, UNROLL_OPERATIONS, UNROLL_OPERATIONS_WITH_ARRAYS = 32, 400, 20_000


class Edge(NamedTuple):
    """Some lanes, on their way to a block."""

    mask: Mask
    state: State


class Paths:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.build = memory.build
        self.array_accesses = 0
        self._changed: dict[Hashable, set[tuple[Hashable, int, int]]] = {}  # by each kept loop

    def split(self, edge: Edge, condition: Value) -> tuple[Edge | None, Edge | None]:
        """The lanes for which `condition` holds, and the others."""
        self.build.when = edge.mask
        if (decided := self.build.decided(condition)) is not None:
            return (edge, None) if decided else (None, edge)
        negation = self.build("not", condition)
        return Edge((*edge.mask, condition), edge.state), Edge(
            (*edge.mask, negation), {**edge.state}
        )

    def join(self, edges: list[Edge]) -> Edge:
        """Edges that parted last meet first, so that their conditions cancel."""
        edges = edges.copy()
        order: dict[Value, int] = {}
        edges.sort(key=lambda edge: [order.setdefault(x, len(order)) for x in edge.mask])
        shared = [_shared(a.mask, b.mask) for a, b in pairwise(edges)]
        while shared:
            i = shared.index(max(shared))
            edges[i : i + 2] = [self._join_two(edges[i], edges[i + 1], shared.pop(i))]
        return edges[0]

    def _join_two(self, a: Edge, b: Edge, shared: int) -> Edge:
        build = self.build
        mask = build.when = a.mask[:shared]
        ours, theirs = a.mask[shared:], b.mask[shared:]
        apart = bool(ours and theirs) and opposite(ours[0], theirs[0])
        condition = ours[0] if apart else build.all(ours)
        state = b.state
        for cell, value in a.state.items():
            other = state.get(cell)
            if other is None:
                state[cell] = value
            elif other is not value and other != value:
                state[cell] = tuple(
                    x if x is y else self.memory.join(condition, x, y, (a.mask, b.mask))
                    for x, y in zip(value, other, strict=True)
                )
        either = build("or", build.all(ours), build.all(theirs))
        return Edge(mask if either is build.true else (*mask, either), state)

    def repeat(
        self, key: Hashable, location: str, edge: Edge, trip: Callable[[Edge], State]
    ) -> tuple[State, Loop | None]:
        """Make `trip`s while the variable `key` is true."""
        build = self.build
        if key not in self._changed:
            checkpoint, start, accesses = build.checkpoint(), build.count, self.array_accesses
            state = {**edge.state}
            for _ in range(UNROLL_TRIPS + 1):
                build.when = edge.mask
                if (again := build.decided(state[key][0])) is False:
                    return state, None
                indexes = self.array_accesses > accesses
                limit = UNROLL_OPERATIONS_WITH_ARRAYS if indexes else UNROLL_OPERATIONS
                if again is None or build.count - start > limit:
                    break
                state = trip(Edge(edge.mask, state))
            build.roll_back(checkpoint)
            self._changed[key] = set()
        build.when = edge.mask
        if edge.state[key][0] is build.false:
            return edge.state, None
        return self._keep(key, location, edge, trip)

    def _keep(
        self, key: Hashable, location: str, edge: Edge, trip: Callable[[Edge], State]
    ) -> tuple[State, Loop]:
        """Which scalars a loop changes shows only once its body has been followed: so, repeat."""
        build, changed = self.build, self._changed[key]
        while True:
            count, cells = build.count, {at[0] for at in changed}
            loop = build.new_loop(location)
            loop.entry = build("and", loop.entry, edge.state[key][0])
            carried = {
                at: build.carry(loop, leaf)
                for at, leaf in self._scalars({c: v for c, v in edge.state.items() if c in cells})
                if at in changed
            }
            before = self._replaced(edge.state, {at: v.phi for at, v in carried.items()})
            with build.inside(loop):
                after = trip(Edge((), {**before}))
            differing = {c: v for c, v in after.items() if c != key and before.get(c) != v}
            old = dict(self._scalars({c: before[c] for c in differing if c in before}))
            new = {at: x for at, x in self._scalars(differing) if old.get(at) is not x}
            if not (missed := {at for at in new if at in old and at not in carried}):
                break
            changed |= missed
            build.count = count
        for at, value in new.items():
            if at not in carried:  # set before it is used, so it needs no first value
                if value.known or (value.op == "pack" and value.data):
                    continue
                first = build.undefined(value.type)
                first = build.uniform(first, value.length) if value.length else first
                carried[at] = build.carry(loop, first)
            carried[at].next = value
        loop.again = after[key][0]
        build.add(loop)
        return self._replaced(after, _results(carried)), loop

    def _scalars(self, state: State) -> list[tuple[tuple[Hashable, int, int], Value]]:
        """Each thing that a loop can carry, by its variable, its leaf and its element."""
        found = []
        for cell, value in state.items():
            for i, leaf in enumerate(value):
                if leaf.length and self.memory.is_split(leaf):
                    found += [((cell, i, j), x) for j, x in enumerate(leaf.args)]
                else:
                    found.append(((cell, i, -1), leaf))
        return found

    def _replaced(self, state: State, values: dict[tuple[Hashable, int, int], Value]) -> State:
        result = {**state}
        for cell in dict.fromkeys(at[0] for at in values):
            result[cell] = tuple(
                self.build.pack([values.get((cell, i, j), x) for j, x in enumerate(leaf.args)])
                if leaf.length and self.memory.is_split(leaf)
                else values.get((cell, i, -1), leaf)
                for i, leaf in enumerate(state[cell])
            )
        return result


def _results(
    carried: dict[tuple[Hashable, int, int], Carried],
) -> dict[tuple[Hashable, int, int], Value]:
    return {at: v.first if v.next is v.phi else v.result for at, v in carried.items()}


def _shared(a: Mask, b: Mask) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x is not y), min(len(a), len(b)))
