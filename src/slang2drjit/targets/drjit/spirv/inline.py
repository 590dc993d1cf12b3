"""Run the entry point on symbols. That inlines calls, and splits values into scalars."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import reader as spv
from .builder import Builder
from .flow import Cycle, Flow, analyse, switch_cases
from .instructions import execute
from .ir import Program, Value
from .limits import MAX_CALL_DEPTH, MAX_LOOP_DEPTH, MAX_STEPS, Malformed, Refusal, TooLarge
from .memory import Leaves, Memory, Place
from .paths import Edge, Paths, State
from .reader import Function, Instruction, Module, Type

FAULT, _RETURNED = "fault", -1
_PRIVATE, _SHARED = 6, 4  # storage classes


class Pointer(NamedTuple):
    cell: Hashable
    place: Place


class Operand(NamedTuple):
    type: Type
    value: Leaves


@dataclass
class Context:
    """What the lowering has to know of the world outside the SPIR-V."""

    # For each group that the code asks for, the op, number and type of its scalars.
    inputs: Sequence[Sequence[tuple[str, int, str]]]
    locate: Callable[[tuple[str, int]], str] = lambda line: f"{line[0]}:{line[1]}"
    # Checks, numbered from 1: kind, location, and a view's input and axis, or a length.
    sites: list[tuple[Any, ...]] = field(default_factory=list)
    checked: tuple[str, ...] = ("view", "array")
    # Set if we are to differentiate the result. It may stand in for a call, or else give None.
    intercept: Callable[[Inliner, Function, list[Any]], Leaves | None] | None = None
    is_derivative: bool = False
    # The places where other code reaches for a view's derivative, with fwd_diff or bwd_diff.
    inner_derivatives: list[str] = field(default_factory=list)


@dataclass
class _Frame:
    number: int  # the same each time that the same chain of calls is followed
    function: Function
    flow: Flow
    values: dict[int, Operand | Pointer] = field(default_factory=dict)


class Inliner:
    def __init__(self, module: Module, context: Context) -> None:
        self.module, self.context = module, context
        self.build = Builder()
        self.memory = Memory(self.build, scalars_only=context.intercept is not None)
        self.outputs: dict[int, list[Value]] = {}
        self.views: dict[int, Value] = {}  # by handle
        self.state: State = {FAULT: (self.build.const("u32", 0),) * 2}
        self.loops: list[Hashable] = []  # those around the current block
        self.declared_bounds: dict[Hashable, int] = {}
        self._loop_markers: dict[Hashable, Hashable] = {}
        self._words: tuple[int, ...] = ()  # of the current instruction
        self._paths = Paths(self.memory)
        self._frames: list[_Frame] = []
        self._lines: list[tuple[str, int]] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._flows: dict[Function, Flow] = {}
        self._globals: dict[int, Operand | Pointer] = {}
        self._steps = 0

    def run(self) -> Program:
        try:
            for id_, instruction in self.module.globals.items():
                if instruction.opcode == spv.VARIABLE and instruction.words[2] == _PRIVATE:
                    self._globals[id_] = self.declare((0, id_), instruction)
            self.inline(0, self.module.functions[self.module.entry], [])
        except Refusal as refusal:
            refusal.location = refusal.location or self.location()
            raise
        outputs = [x for _, group in sorted(self.outputs.items()) for x in group]
        site, index = self.state[FAULT]
        return Program(self.build.body, outputs, (site, index))

    def location(self) -> str:
        """The line that is being followed; in a library function, the line that called it."""
        return next(filter(None, map(self.context.locate, reversed(self._lines))), "")

    def fault(self) -> Value:
        """The last check that has failed so far, or zero."""
        return self.state[FAULT][0]

    def check(self, failed: Value, index: Value, kind: str, *details: Any) -> None:
        """Note the lanes that have `failed`, with no effect on anything else."""
        if kind in self.context.checked and failed is not self.build.false:
            site, sites, b = (kind, self.location(), *details), self.context.sites, self.build
            if site not in sites:
                sites.append(site)
            fault = b.const("u32", sites.index(site) + 1), index
            pairs = zip(fault, self.state[FAULT], strict=True)
            self.state[FAULT] = tuple(b("select", failed, new, old) for new, old in pairs)

    # Values and pointers.

    def get(self, id_: int) -> Any:
        """An Operand or a Pointer."""
        frame = self._frames[-1] if self._frames else None
        if frame and id_ in frame.flow.chains:
            _, _, base, *indices = frame.flow.chains[id_].words
            cell, place = self.get(base)
            for index in indices:
                place = self.step(place, self.get(index).value[0], index not in self.module.globals)
            return Pointer(cell, place)
        if frame and (found := frame.values.get(id_)):
            if id_ in frame.flow.escaping and isinstance(found, Operand):
                return Operand(found.type, self.state[frame.number, id_])
            return found
        if id_ not in self._globals:
            self._globals[id_] = self._global(self.module.globals[id_])
        return self._globals[id_]

    def step(self, place: Place, index: Value, variable: bool) -> Place:
        b, length = self.build, place.type.count or len(place.type.members)
        if index.type in ("i64", "u64"):  # one that does not fit must not wrap round into range
            fits = b("eq", b.cast(b.cast(index, "i32"), index.type), index)
            index = b("select", fits, index, b.const(index.type, 2**31 - 1))
        index = b.cast(index, "u32")
        if variable or (index.known and index.data >= length):
            self._paths.array_accesses += 1
            self.check(b("not", b("lt", index, length)), index, "array", length)
        return self.memory.step(place, index)

    def declare(self, cell: Hashable, variable: Instruction) -> Pointer:
        type_, _, _, *first = variable.words
        content = self.module.types[type_].members[0]
        self.state[cell] = self.get(first[0]).value if first else self.memory.filled(content, False)
        return Pointer(cell, self.memory.whole(content))

    def load(self, pointer: Pointer) -> Leaves:
        return self.memory.load(self.state[pointer.cell], pointer.place)

    def store(self, pointer: Pointer, value: Leaves) -> None:
        self.state[pointer.cell] = self.memory.store(self.state[pointer.cell], pointer.place, value)

    def _global(self, instruction: Instruction) -> Operand:
        opcode, (type_id, id_, *words), _ = instruction
        if opcode == spv.VARIABLE:
            name = self.module.names.get(id_, "")
            if words[0] == _SHARED:
                raise Refusal(f"it uses shared memory ('{name}')")
            raise Refusal(f"it reads the shader parameter or built-in '{name}'. Pass a value")
        type_ = self.module.types[type_id]
        if opcode in (41, 42, 48, 49):  # true and false
            return Operand(type_, (self.build.const("bool", opcode in (41, 48)),))
        if opcode in (43, 50):
            bits = struct.pack(f"<{len(words)}I", *words)[: int(type_.scalar[1:]) // 8]
            return Operand(type_, (self.build.const(type_.scalar, bits),))
        if opcode in (44, 51):
            return Operand(type_, self.memory.construct(type_, [self.get(w).value for w in words]))
        if opcode in (1, 46):
            return Operand(type_, self.memory.filled(type_, defined=opcode == 46))
        raise Refusal("it computes with a specialisation constant")

    def _define(self, id_: int, result: Operand | Pointer) -> None:
        frame = self._frames[-1]
        frame.values[id_] = result
        if id_ in frame.flow.escaping and isinstance(result, Operand):
            self.state[frame.number, id_] = result.value

    # Calls, blocks and loops.

    def starts_its_loop(self) -> bool:
        """Slang removes a loop that cannot repeat, and leaves its marker in the one around it."""
        here = self._frames[-1].number, self._words
        return bool(self.loops) and self._loop_markers.setdefault(self.loops[-1], here) == here

    def inline(self, site: int, function: Function, arguments: list[Any]) -> Leaves:
        if any(frame.function is function for frame in self._frames):
            raise Refusal(f"'{function.name}' is recursive")
        if len(self._frames) > MAX_CALL_DEPTH:
            raise Refusal(f"its calls nest more than {MAX_CALL_DEPTH} deep")
        if function not in self._flows:
            self._flows[function] = analyse(function)
        caller = self._frames[-1].number if self._frames else 0
        number = self._numbers.setdefault((caller, site), len(self._numbers) + 1)
        frame = _Frame(number, function, self._flows[function])
        frame.values.update(zip((id_ for _, id_ in function.parameters), arguments, strict=True))
        self._frames.append(frame)
        self._lines.append(function.line)
        mask, cells = self.build.when, len(self.state)
        outer = list(self.state)
        ends = self._follow(frame.flow.order, next(iter(function.blocks)), Edge(mask, self.state))
        if _RETURNED not in ends:
            raise Refusal(f"'{function.name}' never returns")
        state = self._paths.join(ends[_RETURNED]).state
        self.state = state if len(state) == cells else {cell: state[cell] for cell in outer}
        self.build.when = mask
        self._frames.pop()
        self._lines.pop()
        return state.get((number, _RETURNED), ())

    def _follow(self, order: list[int | Cycle], start: int, edge: Edge) -> dict[int, list[Edge]]:
        """Run blocks in order. Returns the edges that lead elsewhere, or back."""
        pending = defaultdict(list, {start: [edge]})
        for item in order:
            label = item.header if isinstance(item, Cycle) else item
            if label in pending:
                edge = self._paths.join(pending.pop(label))
                self.build.when, self.state = edge
                leaving = self._loop(item, edge) if isinstance(item, Cycle) else self._block(label)
                for target, out in leaving:
                    pending[target].append(out)
        return pending

    def _block(self, label: int) -> list[tuple[int, Edge]]:
        frame, types = self._frames[-1], self.module.types
        *body, last = frame.function.blocks[label]
        self._steps += len(body) + 1
        if self._steps > MAX_STEPS:
            raise TooLarge(f"it has more than {MAX_STEPS:,} instructions once inlined")
        for instruction in body:
            opcode, words, line = instruction
            self._words = words
            if line[1]:
                self._lines[-1] = line
            if opcode == spv.VARIABLE:
                self._define(words[1], self.declare((frame.number, words[1]), instruction))
            elif opcode == spv.PHI:
                incoming = self.state.pop((frame.number, -words[1] - 1))
                self._define(words[1], Operand(types[words[0]], incoming))
            elif opcode == spv.CALL:
                self._define(words[1], Operand(types[words[0]], self._call(*words[1:])))
            elif (
                opcode != spv.ACCESS_CHAIN and (result := execute(self, opcode, words)) is not None
            ):
                self._define(words[1], Operand(types[words[0]], result))
        leaving = [(target, edge) for target, edge in self._leave(last) if edge]
        for target, edge in leaving:
            self.build.when, self.state = edge
            for opcode, words, _ in frame.function.blocks.get(target, ()):
                if opcode != spv.PHI:
                    break
                source = words[2::2][words[3::2].index(label)]
                self.state[frame.number, -words[1] - 1] = self.get(source).value
        return leaving

    @property
    def depth(self) -> int:
        """Of calls: 1 in the entry point."""
        return len(self._frames)

    def _call(self, site: int, callee: int, *ids: int) -> Leaves:
        function, arguments = self.module.functions[callee], [self.get(id_) for id_ in ids]
        intercept = self.context.intercept
        result = intercept(self, function, arguments) if intercept else None
        return self.inline(site, function, arguments) if result is None else result

    def _leave(self, last: Instruction) -> list[tuple[int, Edge | None]]:
        opcode, words, _ = last
        edge = Edge(self.build.when, self.state)
        if opcode == spv.BRANCH:
            return [(words[0], edge)]
        if opcode == spv.BRANCH_IF:
            sides = self._paths.split(edge, self.get(words[0]).value[0])
            return list(zip(words[1:3], sides, strict=True))
        if opcode == spv.SWITCH:
            (selector,) = self.get(words[0]).value
            tests: dict[int, Value] = defaultdict(lambda: self.build.false)
            for number, target in switch_cases(last, wide=selector.type.endswith("64")):
                tests[target] = self.build("or", tests[target], self.build("eq", selector, number))
            tests.pop(words[1], None)
            return self._dispatch(edge, tests, words[1])
        if opcode == spv.RETURN_VALUE:
            self.state[self._frames[-1].number, _RETURNED] = self.get(words[0]).value
        elif opcode == spv.UNREACHABLE:
            return []
        elif opcode != spv.RETURN:
            raise Refusal("it ends the thread")
        return [(_RETURNED, edge)]

    def _dispatch(
        self, edge: Edge | None, tests: dict[int, Value], otherwise: int
    ) -> list[tuple[int, Edge | None]]:
        leaving = []
        for target, test in tests.items():
            taken, edge = self._paths.split(edge, test) if edge else (None, None)
            leaving.append((target, taken))
        return [*leaving, (otherwise, edge)]

    def _loop(self, cycle: Cycle, edge: Edge) -> list[tuple[int, Edge]]:
        """Variables say whether a lane goes on, and if not, by which exit it has left."""
        b = self.build
        key, exit_, count = ((self._frames[-1].number, cycle.header, x) for x in range(3))
        exits: dict[int, Value] = {}
        if len(self.loops) >= MAX_LOOP_DEPTH:
            raise Refusal(f"its loops nest more than {MAX_LOOP_DEPTH} deep")

        def trip(edge: Edge, order: list[int | Cycle] = cycle.body, at: int = cycle.head) -> State:
            ends = self._follow(order, at, edge)
            if not ends:
                raise Malformed("a loop leads nowhere")
            for target, edges in ends.items():
                for _, state in edges:
                    state[key] = (b.const("bool", target == cycle.head),)
                    if target != cycle.head:
                        state[exit_] = (exits.setdefault(target, b.const("u32", len(exits))),)
            return self._paths.join([x for edges in ends.values() for x in edges]).state

        self.loops.append(count)
        self._lines[-1] = cycle.line
        location = self.location()
        edge.state.update({exit_: (b.undefined("u32"),), count: (b.const("u32", 0),)})
        edge = Edge(edge.mask, trip(edge, cycle.test, cycle.header))
        state, loop = self._paths.repeat(key, location, edge, trip)
        if loop:
            loop.declared_bound = self.declared_bounds.get(count)
        self.loops.pop()
        b.when, (taken,) = edge.mask, state.pop(exit_)
        del state[key], state[count]
        if not exits:
            raise Refusal("a loop never ends")
        *others, last = exits
        tests = {target: b("eq", taken, exits[target]) for target in others}
        return [(t, e) for t, e in self._dispatch(Edge(edge.mask, state), tests, last) if e]
