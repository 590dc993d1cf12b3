"""Reverse mode: run the function, then sweep through it backwards with the gradients."""

import functools
from collections.abc import Callable, Sequence

from ..ir.builder import carry
from ..ir.copier import inline
from ..ir.nodes import FLOATS, SCALARS, Call, Function, If, Loop, Node, Value, indices
from . import barriers, rules
from .activity import ADD, TAKE, Activity
from .replay import Replayer
from .request import Request
from .shadows import Shadows, zero

Gradients = dict[Value, Value]


class Reverse(Replayer):
    def __init__(
        self, request: Request, activity: Activity, rule_of: Callable[[Call], Function | None]
    ) -> None:
        super().__init__(request.frugal)
        self._request, self._activity, self._rule_of = request, activity, rule_of
        self._shadows = Shadows(self.build, activity)
        # One for each open branch, within the innermost loop.
        self._gradients: list[Gradients] = [{}]
        self._acts = functools.cache(self._find_if_acts)
        self._synchronises = self._counted = False

    def function(self, old: Function) -> Function:
        self._synchronises = barriers.passes_derivatives_on(old, self._request, self._activity)
        self._counted = self._synchronises and barriers.are_counted(old)
        self._shadows.allocate_globals(old, self._request)
        self.body(old.body)
        if self._counted:
            self.build("rendezvous", type="void")
        floats = [x for x in old.outputs if x.type in FLOATS]
        seeds = [Value("input", zero(x).type) for x in floats]
        for output, seed in zip(floats, seeds, strict=True):
            self._give(output, seed)
        self._sweep(old.body)
        gradients = [self._take(x) for x in self._request.wrt]
        return Function([*old.inputs, *seeds], self.build.finish(), gradients)

    def value(self, old: Value) -> None:
        if self._counted and barriers.is_block(old):
            old = Value("barrier", "void", data="counted")
        super().value(old)

    def _is_active(self, old: Value) -> bool:
        return old.type in SCALARS and self._activity.is_active(old)

    def _give(self, old: Value, term: Value) -> None:
        if self._is_active(old) and not term.is_(0):
            found, term = self._gradients[-1], self.build.cast(term, zero(old).type)
            found[old] = self.build("sum", found[old], term) if old in found else term

    def _take(self, old: Value) -> Value:
        terms = [found.pop(old) for found in self._gradients if old in found]
        return self.build.total("sum", terms) if terms else zero(old)

    def _find_if_acts(self, node: Node) -> bool:
        """Whether the sweep has anything to do there."""
        if isinstance(node, If):
            return any(map(self._acts, (*node.then, *node.otherwise)))
        if isinstance(node, Loop):
            carries = any(self._is_active(x.result) for x in node.carried)
            return carries or any(map(self._acts, node.body))
        if isinstance(node, Call):
            return self._activity.is_active(node)
        if node.op in ("view_store", "view_add"):
            return self._activity.has_gradient(node)
        if node.op in ("store", "update", "clear"):
            return self._shadows.has(node.args[0])
        if node.op in ("barrier", "rendezvous") or barriers.is_hidden(node):
            return self._synchronises
        return self._is_active(node)

    def _sweep(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Value) and node.op == "alloc" and self._shadows.has(node):
                self._shadows.allocate(node, zeroed=True)
        for node in filter(self._acts, reversed(body)):
            if isinstance(node, If):
                self._sweep_branch(node)
                continue
            self.build.where = node.where or self.build.where
            if isinstance(node, Loop):
                self._sweep_loop(node)
            elif isinstance(node, Call):
                self._sweep_call(node)
            elif node.op in _EFFECTS:
                self._sweep_effect(node)
            elif node.op != "alloc":
                self._sweep_value(node)

    def _sweep_branch(self, old: If) -> None:
        if (condition := self[old.condition]).known:
            return self._sweep(old.then if condition.data else old.otherwise)
        new, sides = self.build.branch(condition), []
        for source, target in ((old.then, new.then), (old.otherwise, new.otherwise)):
            self._gradients.append({})
            with self.build.inside(target):
                self._sweep(source)
            sides.append(self._gradients.pop())
        for value in sides[0] | sides[1]:
            terms = (side.get(value) or zero(value) for side in sides)
            self._give(value, self.build("select", new.condition, *terms))

    def _sweep_loop(self, old: Loop) -> None:
        build, tape = self.build, self.tapes[old]
        active = [x for x in old.carried if self._is_active(x.phi) or self._is_active(x.result)]
        starts = [self._take(x.result) for x in active]
        outer, self._gradients = self._gradients, [{}]
        with build.loop(self[old.entry], old.bound) as new:
            new.hint = old.hint
            left = carry(new, tape.iterations)
            left.next = build("sub", left.phi, 1)
            new.again = build("ne", left.next, 0)
            twins = [carry(new, start) for start in starts]
            self.replay(old, tape, left.phi)
            for variable, twin in zip(active, twins, strict=True):
                self._give(variable.next, twin.phi)
            self._sweep(old.body)
            for variable, twin in zip(active, twins, strict=True):
                twin.next = self._take(variable.phi)
            # What is left belongs to values from outside the loop.
            totals = {value: carry(new, zero(value)) for value in self._gradients[0]}
            for value, total in totals.items():
                total.next = build("sum", total.phi, self._take(value))
        self._gradients = outer
        for value, total in (*zip((x.first for x in active), twins, strict=True), *totals.items()):
            self._give(value, total.result)

    def _sweep_call(self, old: Call) -> None:
        seeds = [self._take(x) for x in old.results if x.type in FLOATS]
        if rule := self._rule_of(old):
            gradients = inline(self.build, rule, [*self.args(old), *seeds])
            floats = [x for x in old.args if x.type in FLOATS]
            for value, gradient in zip(floats, gradients, strict=True):
                self._give(value, gradient)

    def _sweep_effect(self, old: Value) -> None:
        build, op, args = self.build, old.op, self.args(old)
        if op in ("view_store", "view_add"):
            name = "take" if op == "view_store" else "tangent"
            once = "once" if old.data == "once" else ""
            self._give(old.args[-1], build(name, *args[1:-1], type=args[-1].type, data=once))
        elif op in ("barrier", "rendezvous", "foreign"):
            kind = "block" if op == "foreign" else old.data
            kind = "counted" if self._counted and kind == "block" else kind
            build(
                op if kind is None else "barrier", *args * (op != "foreign"), type="void", data=kind
            )
        elif op == "clear":
            build("clear", self._shadows[old.args[0]], type="void")
        else:
            self._sweep_write(old, [self[x] for x in indices(old)])

    def _sweep_write(self, old: Value, at: list[Value]) -> None:
        memory = old.args[0]
        if old.op == "store":
            self._give(old.args[-1], self._shadows.take(memory, at))
        elif old.data.text == ADD:
            self._give(old.args[-1], self.build.load(self._shadows[memory], *at))
        elif old.data.text == TAKE:
            self._shadows.take(memory, at)
            self._shadows.add(memory, at, self._take(old))

    def _sweep_value(self, old: Value) -> None:
        build, op, args, gradient = self.build, old.op, self.args(old), self._take(old)
        if gradient.is_(0):
            pass
        elif op == "load":
            self._shadows.add(old.args[0], args[1:], gradient)
        elif op == "view_load":
            build("accumulate", *args[1:], gradient, type="void", data=(old.type, old.data))
        elif op == "wave":
            for outer, linear, inner in rules.wave_terms(build, old.data, self[old], args):
                term, name = rules.times(build, gradient, outer), rules.TRANSPOSES[linear]
                term = build("wave", args[0], term, *args[2:], type=term.type, data=name)
                self._give(old.args[1], rules.times(build, term, inner))
        else:
            for value, slope in zip(
                old.args, rules.slopes(build, op, self[old], args), strict=True
            ):
                if slope is not None and self._is_active(value):
                    self._give(value, rules.times(build, gradient, slope))


_EFFECTS = {
    "view_store",
    "view_add",
    "store",
    "update",
    "clear",
    "barrier",
    "rendezvous",
    "foreign",
}
