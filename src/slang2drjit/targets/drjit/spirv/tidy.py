"""Take work out of loops that only serves to say how they were left, and fuse multiply-adds."""

from collections import Counter, defaultdict

from .builder import Builder
from .copier import Refolder
from .ir import Carried, Loop, Node, Program, Value, unpacked, walk
from .prune import prune
from .trips import assume

_MAX_EXITS = 4


def _uses(program: Program) -> Counter[Value]:
    uses = Counter(unpacked((*program.outputs, *program.fault)))
    for node in walk(program.body):
        if isinstance(node, Loop):
            ends = (x for v in node.carried for x in (v.first, v.next))
            uses.update(unpacked((node.entry, node.again, *ends)))
        else:
            uses.update(unpacked(node.args))
        uses.update(node.when)
    return uses


def _given(value: Value, condition: Value, outcome: bool) -> Value:
    """What `value` is in the lanes where `condition` has that outcome."""
    known: dict[Value, bool] = {}
    assume(known, condition, outcome)
    while value.op == "select" and value.args[0] in known:
        value = value.args[1 if known[value.args[0]] else 2]
    return value


def _variable(result: Value) -> Carried | None:
    if result.op != "result" or result.length or not isinstance(result.data, Loop):
        return None
    return next(v for v in result.data.carried if v.result is result)


class _Chooser(Refolder):
    """A choice between a loop's results by its exit, as after `break`, moves to those exits."""

    def __init__(self, program: Program) -> None:
        super().__init__(Builder())
        self.choices: dict[Loop, list[tuple[Value, list[Carried]]]] = defaultdict(list)
        for node in walk(program.body):
            if isinstance(node, Value) and node.op == "select" and node.args[0].op == "eq":
                (exit_, number), sides = node.args[0].args, node.args[1:]
                found = [v for x in (exit_, *sides) if x.data is exit_.data and (v := _variable(x))]
                if len(found) == 3 and number.known:
                    self.choices[exit_.data].append((node, found))

    def _pick(self, exit_: Value, number: int, a: Value, b: Value, depth: int = 0) -> Value:
        if a is b:
            return self[a]
        if exit_.op != "select" or depth > _MAX_EXITS:
            return self.build("select", self.build("eq", self[exit_], number), self[a], self[b])
        test = exit_.args[0]
        sides = (
            self._pick(side, number, _given(a, test, way), _given(b, test, way), depth + 1)
            for side, way in zip(exit_.args[1:], (True, False), strict=True)
        )
        return self.build("select", self[test], *sides)

    def loop_body(self, old: Loop, new: Loop) -> None:
        b = self.build
        super().loop_body(old, new)
        for choice, (exit_, first, second) in self.choices[old]:
            number = choice.args[0].args[1].data
            taken = b("eq", self[exit_.first], number)
            chosen = b.carry(new, b("select", taken, self[first.first], self[second.first]))
            with b.inside(new):
                chosen.next = self._pick(exit_.next, number, first.next, second.next)
            self.values[choice] = chosen.result

    def value(self, old: Value) -> None:
        if old not in self.values:
            super().value(old)


def tidy_loops(program: Program) -> Program:
    chooser = _Chooser(program)
    if chooser.choices:
        program = prune(chooser.program(program))
    loops = [node for node in walk(program.body) if isinstance(node, Loop)]
    if not loops:
        return program
    uses, twins = _uses(program), {}
    for loop in loops:
        scalars = [v for v in loop.carried if not v.phi.length]
        for variable in scalars:
            if not uses[variable.result]:  # only the next trip reads it
                variable.next = _given(variable.next, loop.again, True)
        read = {v.next: v for v in scalars if uses[v.phi]}
        for variable in scalars:
            twin = None if uses[variable.phi] else read.get(variable.next)
            if twin and (variable.first is twin.first or variable.first.op == "undefined"):
                twins[variable.result] = twin.result
    return prune(_Merger(twins).program(program) if twins else program)


class _Merger(Refolder):
    def __init__(self, twins: dict[Value, Value]) -> None:
        super().__init__(Builder())
        self._twins = twins

    def __getitem__(self, old: Value) -> Value:
        return super().__getitem__(self._twins.get(old, old))


def fuse(program: Program) -> Program:
    """A product that only one sum uses joins that sum, as it does in a kernel."""
    uses = _uses(program)

    def visit(body: list[Node]) -> None:
        products = set()
        for node in body:
            if isinstance(node, Loop):
                visit(node.body)
            elif not isinstance(node, Value) or node.type not in ("f32", "f64"):
                continue
            elif node.op == "mul" and uses[node] == 1:
                products.add(node)
            elif node.op in ("add", "sub"):
                a, b = node.args
                if b in products:
                    node.op, node.args = "fma" if node.op == "add" else "fnma", (*b.args, a)
                elif a in products:
                    node.op, node.args = "fma" if node.op == "add" else "fms", (*a.args, b)

    visit(program.body)
    return prune(program)
