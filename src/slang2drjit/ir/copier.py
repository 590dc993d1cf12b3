"""The base of every pass: write a function again, with a method for each kind of node."""

from collections.abc import Iterator, Sequence

from .builder import Builder, carry
from .nodes import FALSE, Call, Function, If, Loop, Node, Value, undefined, walk


class Copier:
    def __init__(self, build: Builder | None = None) -> None:
        self.build = build or Builder()
        self.values: dict[Value, Value] = {}

    def __getitem__(self, old: Value) -> Value:
        """Constants, globals and inputs stand for themselves, unless they are replaced."""
        return self.values.get(old, old)

    def args(self, old: Value | Call) -> list[Value]:
        found = self.values.get
        return [found(x, x) for x in old.args]

    def function(self, old: Function) -> Function:
        self.body(old.body)
        return Function(old.inputs, self.build.finish(), [self[x] for x in old.outputs])

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, If):
                self.branch(node)
                continue
            self.build.where = node.where or self.build.where
            if isinstance(node, Value):
                self.value(node)
            elif isinstance(node, Loop):
                self.loop(node)
            else:
                self.call(node)

    def value(self, old: Value) -> None:
        if old.op == "alloc":
            self.values[old] = self.build.alloc(old.type, old.data)
        else:
            self.values[old] = self.build(old.op, *self.args(old), type=old.type, data=old.data)

    def branch(self, old: If) -> None:
        condition = self[old.condition]
        if condition.known:
            self.skip(old.otherwise if condition.data else old.then)
            return self.body(old.then if condition.data else old.otherwise)
        last = self.build.body[-1] if self.build.body else None
        goes_on = isinstance(last, If) and last.condition is condition
        new = last if isinstance(last, If) and goes_on else self.build.branch(condition)
        for source, target in ((old.then, new.then), (old.otherwise, new.otherwise)):
            if source:
                with self.build.inside(target):
                    self.body(source)

    def skip(self, nodes: Sequence[Node]) -> None:
        """Code that never runs. Later code may still name its values."""
        for value in defined_in(nodes):
            self.values[value] = undefined(value.type)

    def loop(self, old: Loop) -> None:
        if self[old.entry] is FALSE:
            self.values.update({x.result: self[x.first] for x in old.carried})
            return
        with self.build.loop(self[old.entry], old.bound) as new:
            new.hint = old.hint
            self.iteration(old, new)

    def iteration(self, old: Loop, new: Loop) -> None:
        pairs = []
        for variable in old.carried:
            first = self[variable.first]
            if variable.next is variable.phi or variable.next is variable.first:
                self.values[variable.phi] = self.values[variable.result] = first
            else:
                pairs.append((variable, twin := carry(new, first)))
                self.values[variable.phi], self.values[variable.result] = twin.phi, twin.result
        self.body(old.body)
        new.again = self[old.again]
        for variable, twin in pairs:
            twin.next = self[variable.next]

    def call(self, old: Call) -> None:
        results = self.build.call(old.function, old.rules, self.args(old))
        self.values.update(zip(old.results, results, strict=True))


def inline(build: Builder, function: Function, args: Sequence[Value]) -> list[Value]:
    copier, where = Copier(build), build.where
    copier.values.update(zip(function.inputs, args, strict=True))
    copier.body(function.body)
    build.where = where
    return [copier[x] for x in function.outputs]


def defined_in(nodes: Sequence[Node]) -> Iterator[Value]:
    for node in walk(nodes):
        if isinstance(node, Value):
            yield node
        elif isinstance(node, Loop):
            yield from (variable.result for variable in node.carried)
        elif isinstance(node, Call):
            yield from node.results
