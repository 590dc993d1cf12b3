"""Run code forwards, keeping what is needed to run any iteration of its loops again.

The variables of a loop are saved at the start of each iteration, on a tape. A loop that may be
long gets checkpoints instead: a slot for each of the latest few iterations, and then for every
16th of those blocks, every 16th of these, and so on. Going backwards into a block runs it again
from its checkpoint. So about 150 slots serve for 2^32 iterations, at one more run for each level.

A frugal tape has only the slots that a short [MaxIters] asks for. Should the loop run longer, going
backwards into a block runs it again from its very start.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..ir import loops
from ..ir.builder import Builder, carry
from ..ir.copier import Copier
from ..ir.effects import must_run
from ..ir.nodes import Call, Carried, Loop, Memory, Value, constant, undefined

_DIGIT_BITS = 4
_TAPE_BYTES = 4096  # for the latest iterations of one loop
_LEAST_RECENT, _USUAL_RECENT, _ALWAYS_WHOLE = 16, 32, 128


class Schedule(NamedTuple):
    recent: int  # slots for single iterations; a power of two if there are levels
    levels: int
    restarts: bool = False

    @staticmethod
    def of(loop: Loop, saved: list[Carried], frugal: bool) -> "Schedule":
        # A loop whose test is not at its end starts one more iteration than it finishes.
        promised = (loop.hint or _ALWAYS_WHOLE + 1) + 1
        if frugal and saved and promised <= min(_ALWAYS_WHOLE + 1, (loop.bound or math.inf) - 1):
            return Schedule(promised, 0, restarts=True)
        width = sum(8 if x.phi.type.endswith("64") else 4 for x in saved)
        most = max(_TAPE_BYTES // max(width, 1), _LEAST_RECENT)
        if not saved or (loop.bound and loop.bound <= max(most, _ALWAYS_WHOLE)):
            return Schedule(loop.bound or 0, 0)
        wanted = max(loop.bound or loop.hint or _USUAL_RECENT, _LEAST_RECENT)
        bits = min((wanted - 1).bit_length(), most.bit_length() - 1)
        total = min((loop.bound - 1).bit_length(), 32) if loop.bound else 32
        return Schedule(1 << bits, -((bits - total) // _DIGIT_BITS))

    @property
    def length(self) -> int:
        return self.recent + (self.levels << _DIGIT_BITS)

    def block_shift(self, build: Builder, iteration: Value) -> Value:
        """The logarithm of the largest block that starts at this multiple of `recent`."""
        bits = self.recent.bit_length() - 1
        top = 1 << self.levels * _DIGIT_BITS - 1
        zeros = build("trailing_zeros", build("or", build("shr", iteration, bits), top))
        return build("add", build("and", zeros, -_DIGIT_BITS), bits)

    def slot(self, build: Builder, iteration: Value) -> Value:
        if not self.levels:
            return build("modulo", iteration, self.recent) if self.restarts else iteration
        shift = self.block_shift(build, iteration)
        digit = build("and", build("shr", iteration, shift), (1 << _DIGIT_BITS) - 1)
        level = build("quotient", build("sub", shift, self.recent.bit_length() - 1), _DIGIT_BITS)
        upper = build("add", build("add", build("shl", level, _DIGIT_BITS), digit), self.recent)
        low = build("and", iteration, self.recent - 1)
        return build("select", build("eq", low, 0), upper, low)


class Tape(NamedTuple):
    schedule: Schedule
    columns: dict[Carried, Value]
    counters: dict[Carried, int]  # these are worked out from the iteration's number instead
    iterations: Value


class Replayer(Copier):
    def __init__(self, frugal: bool) -> None:
        super().__init__()
        self._frugal = frugal
        self.tapes: dict[Loop, Tape] = {}  # of the latest run of each loop
        self._fresh: set[Value] | None = None  # in a replay, the memory that it has allocated

    def value(self, old: Value) -> None:
        fresh = self._fresh
        if old.op == "logged":
            value, log, position = self.args(old)
            is_real = fresh is None or old.args[1] in fresh
            value = value if is_real else self.build.load(log, position)
            self.values[old] = self.values[old.args[0]] = value  # its rule may need its result
        elif fresh is not None and must_run(old) and not fresh.intersection(old.args[:1]):
            self.values[old] = undefined(old.type)
        else:
            super().value(old)
            if fresh is not None and old.op == "alloc":
                fresh.add(old)

    def call(self, old: Call) -> None:
        if self._fresh is not None and must_run(old):
            self.values.update({x: undefined(x.type) for x in old.results})
        else:
            super().call(old)

    def loop(self, old: Loop) -> None:
        build, counters = self.build, loops.counters(old)
        saved = [x for x in old.carried if x not in counters]
        schedule = Schedule.of(old, saved, self._frugal)
        columns = {x: build.alloc(x.phi.type, Memory((schedule.length,))) for x in saved}
        with build.loop(self[old.entry], old.bound) as new:
            new.hint = old.hint
            count = carry(new, constant("u32", 0))
            count.next = build("add", count.phi, 1)
            twins = {x: carry(new, self[x.first]) for x in old.carried}
            self._save(Tape(schedule, columns, counters, count.result), count.phi, twins)
            self.values.update({x.phi: twin.phi for x, twin in twins.items()})
            self.body(old.body)
            new.again = self[old.again]
            for variable, twin in twins.items():
                twin.next, self.values[variable.result] = self[variable.next], twin.result
        self.tapes[old] = Tape(schedule, columns, counters, count.result)

    def _save(self, tape: Tape, iteration: Value, twins: Mapping[Carried, Carried]) -> None:
        slot = tape.schedule.slot(self.build, iteration)
        for variable, column in tape.columns.items():
            self.build.store(column, slot, twins[variable].phi)

    def _saved(self, tape: Tape, iteration: Value) -> dict[Carried, Value]:
        slot = tape.schedule.slot(self.build, iteration)
        return {x: self.build.load(column, slot) for x, column in tape.columns.items()}

    def replay(self, old: Loop, tape: Tape, following: Value) -> None:
        """Work out the values of the iteration before `following`. Call this in falling order."""
        if tape.schedule.levels or tape.schedule.restarts:
            self._refill(old, tape, following)
        iteration = self.build("sub", following, 1)
        self._run(old, tape, iteration, self._saved(tape, iteration))

    def _run(self, old: Loop, tape: Tape, iteration: Value, state: Mapping[Carried, Value]) -> None:
        build = self.build
        self.values.update({x.phi: value for x, value in state.items()})
        for variable, step in tape.counters.items():
            moved = build("mul", build.cast(iteration, variable.phi.type), step)
            self.values[variable.phi] = build("add", self[variable.first], moved)
        outer, self._fresh = self._fresh, set()
        self.body(old.body)
        self._fresh = outer

    def _refill(self, old: Loop, tape: Tape, following: Value) -> None:
        """On entering a block from its end, run it again: later ones have used its slots."""
        build, schedule = self.build, tape.schedule
        at_edge = build("eq", build("modulo", following, schedule.recent), 0)
        entering = build("and", at_edge, build("ne", following, tape.iterations))
        with build.when(entering):
            if schedule.restarts:
                start, first = constant("u32", 0), {x: self[x.first] for x in tape.columns}
            else:
                size = build("shl", constant("u32", 1), schedule.block_shift(build, following))
                first = self._saved(tape, start := build("sub", following, size))
            with build.loop(constant("bool", True)) as again:
                count = carry(again, start)
                count.next = build("add", count.phi, 1)
                twins = {x: carry(again, value) for x, value in first.items()}
                self._save(tape, count.phi, twins)
                self._run(old, tape, count.phi, {x: twin.phi for x, twin in twins.items()})
                for variable, twin in twins.items():
                    twin.next = self[variable.next]
                again.again = build("lt", count.next, following)
