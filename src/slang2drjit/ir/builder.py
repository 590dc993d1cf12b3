"""Write IR in order. Constants are folded, and a pure value that is at hand is used again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..model.signature import Location
from .folding import fold
from .nodes import (
    FALSE,
    TRUE,
    Call,
    Carried,
    Function,
    If,
    Loop,
    Memory,
    Node,
    Rules,
    Value,
    constant,
    undefined,
)
from .operations import COMPARISONS, PURE


class Builder:
    def __init__(self) -> None:
        self.body: list[Node] = []
        self.where: Location | None = None
        self._allocations: list[Value] = []  # of the innermost loop's body, or of the function
        self._made: dict[tuple[Any, ...], Value] = {}

    def __call__(
        self, op: str, *operands: Value | float, type: str = "", data: Any = None
    ) -> Value:
        """A number takes the type of the last argument that is a value; so does the result."""
        args: Any = operands
        like = args[-1] if args else None
        for operand in operands:
            if operand.__class__ is not Value:
                like = next(x for x in reversed(operands) if isinstance(x, Value))
                args = tuple(x if isinstance(x, Value) else constant(like.type, x) for x in args)
                break
        if not type:
            assert like
            type = "bool" if op in COMPARISONS else args[0].type if op[:2] == "sh" else like.type
        if folded := fold(self, op, type, args):
            return folded
        if op not in PURE:
            self.body.append(value := Value(op, type, args, data, self.where))
            return value
        key = (op, type, data, *args)
        if (found := self._made.get(key)) is None:
            self.body.append(found := Value(op, type, args, data, self.where))
            self._made[key] = found
        return found

    def cast(self, value: Value, type_: str) -> Value:
        return undefined(type_) if value.op == "undefined" else self("cast", value, type=type_)

    def alloc(self, type_: str, memory: Memory) -> Value:
        """It lives for the whole of the innermost iteration."""
        self._allocations.append(value := Value("alloc", type_, (), memory, self.where))
        return value

    def load(self, memory: Value, *at: Value) -> Value:
        return self("load", memory, *at, type=memory.type)

    def store(self, memory: Value, *at_and_value: Value) -> None:
        self("store", memory, *at_and_value, type="void")

    def variable(self, initial: Value) -> Value:
        self.store(memory := self.alloc(initial.type, Memory(())), initial)
        return memory

    def call(self, function: Function, rules: Rules, args: Sequence[Value]) -> list[Value]:
        results = [Value("result", x.type, where=self.where) for x in function.outputs]
        self.body.append(Call(function, rules, tuple(args), results, self.where))
        return results

    def finish(self) -> list[Node]:
        return [*self._allocations, *self.body]

    @contextmanager
    def inside(self, body: list[Node]) -> Iterator[None]:
        outer, self.body, known = self.body, body, len(self._made)
        try:
            yield
        finally:
            self.body = outer
            while len(self._made) > known:
                self._made.popitem()

    def branch(self, condition: Value) -> If:
        self.body.append(node := If(condition))
        return node

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        if condition is TRUE:
            yield
        else:
            with self.inside(self.branch(condition).then):
                yield

    @contextmanager
    def loop(self, entry: Value, bound: int | None = None) -> Iterator[Loop]:
        """Set its `again`, and the `next` of what it carries, before leaving."""
        loop = Loop(entry, FALSE, self.where, bound=bound)
        self.body.append(loop)
        outer, self._allocations = self._allocations, []
        try:
            with self.inside(loop.body):
                yield loop
            loop.body[:0] = self._allocations
        finally:
            self._allocations = outer

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """What is written within is kept only if no exception is raised."""
        length, known = len(self.body), len(self._made)
        try:
            yield
        except Exception:
            del self.body[length:]
            while len(self._made) > known:
                self._made.popitem()
            raise

    @contextmanager
    def count(self, length: int) -> Iterator[Value]:
        """A loop over the indices below `length`."""
        with self.loop(TRUE, length) as loop:
            counter = carry(loop, constant("u32", 0))
            yield counter.phi
            counter.next = self("add", counter.phi, 1)
            loop.again = self("lt", counter.next, length)

    def total(self, op: str, values: Sequence[Value]) -> Value:
        result = values[0]
        for value in values[1:]:
            result = self(op, result, value)
        return result


def carry(loop: Loop, first: Value) -> Carried:
    phi, result = (Value(op, first.type, where=loop.where) for op in ("phi", "result"))
    loop.carried.append(carried := Carried(first, phi, phi, result))
    return carried
