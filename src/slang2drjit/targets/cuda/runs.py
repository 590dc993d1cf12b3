"""Find gradient adds that can be made together. include/runs.h makes them.

A *run* is some adds to one view, in one block of code, whose indices differ only by constants on
the last axis: the channels of a texel, or the corners of a cell. A run in a loop may be *held*,
and summed in registers for as long as it stays on the same elements.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir import loops
from ...ir.copier import defined_in
from ...ir.nodes import FLOATS, Function, If, Loop, Node, Value, walk
from ...ir.operations import PURE

# Each term takes a register until it is sent.
_LONGEST_RUN, _MOST_WAITING, _MOST_HELD = 16, 32, 32
_MOST_VARIABLES = 8
_WIDEST_PAIRED = 4  # elements, so that two such runs can lie in one sector of memory
_WORD = 1 << 32


class _Linear(NamedTuple):
    """An index, as a sum of multiples of other values and a constant, modulo 2^32."""

    multiples: frozenset[tuple[Value, int]]
    constant: int = 0


@dataclass(eq=False)
class Run:
    constants: dict[Value, int] = field(default_factory=dict)  # of each add, in order
    loop: Loop | None = None  # the one in which it is held
    earlier: "Run | None" = None  # one of the same shape, which is sent together with it
    waits: bool = False  # it is the earlier one of such a pair

    @property
    def adds(self) -> list[Value]:
        return [*self.constants]

    @property
    def steps(self) -> list[int]:
        """How far each of its elements is from the first."""
        return sorted({self.step(add) for add in self.constants})

    def step(self, add: Value) -> int:
        return self.constants[add] - min(self.constants.values())


def find_runs(function: Function) -> list[Run]:
    return [*_Finder(function).runs(function.body, None)]


def _pair(runs: list[Run]) -> None:
    """A hash may keep neighbouring corners close in memory, which only shows at run time."""
    for first, second in itertools.pairwise(runs):
        (view, *at), (other_view, *other_at) = first.adds[0].args, second.adds[0].args
        alike = view is other_view and len(at) == len(other_at) and first.steps == second.steps
        if alike and first.steps[-1] < _WIDEST_PAIRED and not first.earlier:
            first.waits, second.earlier = True, first


class _Finder:
    def __init__(self, function: Function) -> None:
        self._forms: dict[Value, _Linear] = {}
        self._rounded: set[Value] = set()  # these come from a float that was made an integer
        for node in walk(function.body):
            if isinstance(node, Value) and node.op in PURE and node.type not in FLOATS:
                is_rounding = node.op == "cast" and node.args[0].type in FLOATS
                if is_rounding or not self._rounded.isdisjoint(node.args):
                    self._rounded.add(node)
                if form := self._derived_form(node):
                    self._forms[node] = form

    def _form(self, index: Value) -> _Linear:
        if index.known:
            return _Linear(frozenset(), int(index.data) % _WORD)
        return self._forms.get(index) or _Linear(frozenset({(index, 1)}))

    def _is_even(self, index: Value) -> bool:
        multiples, constant = self._form(index)
        return constant % 2 == 0 and all(times % 2 == 0 for _, times in multiples)

    def _derived_form(self, value: Value) -> _Linear | None:
        if any(x.type not in ("i32", "u32") for x in (value, *value.args)) or not value.args:
            return None
        op, first, last = value.op, value.args[0], value.args[-1]
        if op in ("add", "sub"):
            parts = [(first, 1), (last, 1 if op == "add" else -1)]
        elif op == "or" and last.is_(1) and self._is_even(first):
            parts = [(first, 1), (last, 1)]
        elif (op == "or" and last.is_(0)) or op in ("cast", "bitcast"):
            parts = [(first, 1)]
        elif op == "mul" and (first.known or last.known):
            parts = [(first, last.data) if last.known else (last, first.data)]
        elif op == "shl" and last.known and 0 <= last.data < 32:
            parts = [(first, 1 << last.data)]
        else:
            return None
        multiples: dict[Value, int] = {}
        for part, factor in parts:
            for variable, times in self._form(part).multiples:
                multiples[variable] = (multiples.get(variable, 0) + factor * times) % _WORD
        constant = sum(factor * self._form(part).constant for part, factor in parts) % _WORD
        kept = frozenset(pair for pair in multiples.items() if pair[1])
        return _Linear(kept, constant) if len(kept) <= _MOST_VARIABLES else None

    def runs(self, body: Sequence[Node], loop: Loop | None) -> Iterator[Run]:
        """Those of a function's body, or of one iteration."""
        found = []
        blocks = [body]
        for block in blocks:
            found.append(self._in_block(block))
            for node in block:
                if isinstance(node, If):
                    blocks += node.then, node.otherwise
                elif isinstance(node, Loop):
                    yield from self.runs(node.body, node)
        if loop and any(found):
            self._hold([*itertools.chain(*found)], loop)
        for runs in found:
            _pair([run for run in runs if not run.loop and len(run.constants) > 1])
            yield from (run for run in runs if run.loop or len(run.constants) > 1)

    def _in_block(self, block: Sequence[Node]) -> list[Run]:
        found: list[Run] = []
        growing: dict[object, Run] = {}
        for add in block:
            if not (isinstance(add, Value) and add.op == "accumulate"):
                continue
            view, *at, term = add.args
            if add.data[0] != "f32" or add.data[1] == "once" or term.type != "f32":
                continue
            *leading, last = map(self._form, at)
            key = view, *leading, last.multiples
            if key not in growing or len(growing[key].constants) == _LONGEST_RUN:
                growing.pop(key, None)
                found.append(growing.setdefault(key, Run()))
            growing[key].constants[add] = (last.constant + _WORD // 2) % _WORD
            if sum(len(run.constants) for run in growing.values()) > _MOST_WAITING:
                del growing[next(iter(growing))]
        order = {node: place for place, node in enumerate(block)} if found else {}
        return sorted(found, key=lambda run: order[run.adds[-1]])

    def _hold(self, runs: list[Run], loop: Loop) -> None:
        """Holding pays if the index stays, or is the cell of a position, which may move slowly.

        Else it does harm, since lanes that add to the same elements would do so at different times.
        """
        changing = {*defined_in(loop.body), *(x.phi for x in loop.carried)}
        counters = {x.phi for x in loops.counters(loop)}
        room = _MOST_HELD
        for run in runs:
            view, *at, _ = run.adds[0].args
            moving = {x for index in at for x, _ in self._form(index).multiples} & changing
            may_stay = not moving or (moving & self._rounded and not moving & counters)
            if may_stay and view not in changing and len(run.steps) <= room:
                run.loop, room = loop, room - len(run.steps)
