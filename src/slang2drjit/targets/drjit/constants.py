"""Run a function that has no inputs, to find the value of a constant or a default argument."""

from typing import Any

from ...ir.nodes import Function, If, Loop, Value, constant, indices
from ...ir.simplify import inline_calls
from . import limits
from .arithmetic import Arithmetic, held
from .limits import Refusal


def evaluate(function: Function) -> list[Any]:
    """A number for each output."""
    runner = _Runner()
    runner.body((function := inline_calls(function)).body)
    return [runner.number(x) for x in function.outputs]


class _Runner(Arithmetic):
    def __init__(self) -> None:
        super().__init__()
        self._memory: dict[Value, dict[tuple[int, ...], Value]] = {}
        self._steps = 0

    def number(self, old: Value) -> Any:
        new = self[old]
        if new.op == "bitcast" and new.args[0].known:  # only a NaN is left unfolded
            return float("nan")
        if new.op not in ("const", "undefined"):
            raise Refusal("its value is not a constant", old.where)
        return constant(new.type, new.data or 0).data

    def value(self, old: Value) -> None:
        if old.op == "alloc":
            self._memory[old] = {}
        elif old.op in ("load", "store") and old.args[0].data.space != "shared":
            memory, at = old.args[0], tuple(map(self.number, indices(old)))
            elements = self._memory.setdefault(memory, {})
            if old.op == "store":
                elements[at] = self[old.args[-1]]
            else:
                number = element_of(memory, at)
                self.values[old] = elements.get(at) or constant(held(old.type), number)
        elif old.op != "check":
            super().value(old)

    def branch(self, old: If) -> None:
        taken = self.number(old.condition)
        self.skip(old.otherwise if taken else old.then)
        self.body(old.then if taken else old.otherwise)

    def loop(self, old: Loop) -> None:
        state, again = [self[x.first] for x in old.carried], self.number(old.entry)
        while again:
            self._steps += len(old.body) + 1
            if self._steps > limits.MAX_STEPS:
                raise Refusal("its value takes too long to work out", old.where)
            self.values.update(zip((x.phi for x in old.carried), state, strict=True))
            self.body(old.body)
            state, again = [self[x.next] for x in old.carried], self.number(old.again)
        self.values.update(zip((x.result for x in old.carried), state, strict=True))


def element_of(memory: Value, at: tuple[int, ...]) -> Any:
    """Of a constant array. Zero if the indices are outside it."""
    offset = 0
    for index, length in zip(at, memory.data.shape, strict=True):
        if not 0 <= index < length or not memory.data.contents:
            return 0
        offset = offset * length + index
    return memory.data.contents[offset] if memory.data.contents else 0
