"""Copy IR through a builder, which folds it again. The derivative passes extend this."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .builder import Builder
from .ir import Call, Loop, Mask, Node, Program, Value


class Copier:
    def __init__(self, build: Builder, facts: Mapping[Value, bool] | None = None) -> None:
        """`facts` are comparisons whose outcome is known."""
        self.build = build
        self.values: dict[Any, Value] = {}  # the copy of each; inputs go by op and number
        self._facts = facts or {}

    def __getitem__(self, old: Value) -> Value:
        if old in self.values:
            return self.values[old]
        if old.op == "const":
            return self.build.const(old.type, old.data)
        if old.op == "undefined":
            return self.build.undefined(old.type)
        if old.op == "pack":
            copies = {x: self[x] for x in dict.fromkeys(old.args)}  # a long one repeats itself
            new = self.build.pack([*map(copies.__getitem__, old.args)])
            return self.values.setdefault(old, new) if old.data else new
        if old.op not in ("input", "seed"):
            raise KeyError(old.op)
        return self.values.setdefault((old.op, old.data), old)

    def program(self, program: Program) -> Program:
        self.body(program.body)
        site, index = program.fault
        return Program(
            self.build.body, [self[x] for x in program.outputs], (self[site], self[index])
        )

    def body(self, nodes: Iterable[Node]) -> None:
        base = self.build.when
        for node in nodes:
            self.enter(base, node)
            if isinstance(node, Loop):
                self.loop(node)
            elif isinstance(node, Call):
                self.call(node)
            else:
                self.value(node)
        self.build.when = base

    def enter(self, base: Mask, node: Node) -> None:
        conditions = (self[x] for x in node.when)
        self.build.when = (*base, *(x for x in conditions if x is not self.build.true))

    def value(self, old: Value) -> None:
        b, args = self.build, [self[x] for x in old.args]
        if old in self._facts:
            self.values[old] = b.const("bool", self._facts[old])
            return
        if old.op == "accumulate":
            args[2] = b("and", b.active(), args[2])
        self.values[old] = b(old.op, *args, type=old.type, data=old.data)

    def call(self, old: Call) -> None:
        results = self.inline(old.callee.program("primal"), [self[x] for x in old.args])
        self.values.update(zip(old.results, results, strict=True))

    def inline(
        self, program: Program, inputs: Sequence[Value], seeds: Sequence[Value] = ()
    ) -> list[Value]:
        copier = Copier(self.build)
        copier.values |= {("input", i): x for i, x in enumerate(inputs)}
        copier.values |= {("seed", i): x for i, x in enumerate(seeds)}
        return copier.program(program).outputs

    def loop(self, old: Loop) -> None:
        b = self.build
        new = b.new_loop(old.location)
        new.entry = b("and", new.entry, self[old.entry])
        new.bound, new.declared_bound = old.bound, old.declared_bound
        pairs = [(v, b.carry(new, self[v.first])) for v in old.carried]
        self.values.update({v.phi: copy.phi for v, copy in pairs})
        self.loop_body(old, new)
        for variable, copy in pairs:
            copy.next, self.values[variable.result] = self[variable.next], copy.result
        new.again = self[old.again]
        b.add(new)

    def loop_body(self, old: Loop, new: Loop) -> None:
        with self.build.inside(new):
            self.body(old.body)


class Refolder(Copier):
    """Keeps calls whole."""

    def call(self, old: Call) -> None:
        results = self.build.call(
            old.callee, [self[x] for x in old.args], [x.type for x in old.results]
        )
        self.values.update(zip(old.results, results, strict=True))
