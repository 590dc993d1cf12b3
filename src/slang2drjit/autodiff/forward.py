"""Forward mode: each active value gets a tangent, computed beside it."""

from ..ir.builder import carry
from ..ir.copier import Copier, inline
from ..ir.nodes import FLOATS, SCALARS, Call, Function, Loop, Value, indices
from . import rules
from .activity import ADD, TAKE, Activity
from .request import Request
from .shadows import Shadows, zero


class Forward(Copier):
    def __init__(self, request: Request, activity: Activity) -> None:
        super().__init__()
        self._request, self._activity = request, activity
        self._shadows = Shadows(self.build, activity)
        self._tangents = {x: Value("input", zero(x).type) for x in request.wrt}

    def function(self, old: Function) -> Function:
        inputs = [*old.inputs, *(self._tangents[x] for x in self._request.wrt)]
        self._shadows.allocate_globals(old, self._request)
        self.body(old.body)
        tangents = [self._tangent(x) for x in old.outputs if x.type in FLOATS]
        return Function(inputs, self.build.finish(), [*(self[x] for x in old.outputs), *tangents])

    def _tangent(self, old: Value) -> Value:
        return self._tangents.get(old) or zero(old)

    def _is_active(self, old: Value) -> bool:
        return old.type in SCALARS and self._activity.is_active(old)

    def value(self, old: Value) -> None:
        super().value(old)
        build, op, args = self.build, old.op, self.args(old)
        if op in ("view_store", "view_add"):
            if self._activity.has_gradient(old):
                tangent = build.cast(self._tangent(old.args[-1]), args[-1].type)
                name = "set_tangent" if op == "view_store" else "accumulate"
                build(name, *args[1:-1], tangent, type="void", data=(tangent.type, ""))
        elif op in ("store", "update", "clear"):
            if self._shadows.has(old.args[0]):
                self._write(old)
        elif not self._is_active(old):
            pass
        elif op == "alloc":
            self._shadows.allocate(old, zeroed=False)
        elif op == "load":
            self._tangents[old] = build.load(self._shadows[old.args[0]], *args[1:])
        elif op == "view_load":
            tangent = build("tangent", *args[1:], type=old.type)
            self._tangents[old] = build.cast(tangent, zero(old).type)
        else:
            self._tangents[old] = build.total("sum", [zero(old), *self._terms(old, args)])

    def _terms(self, old: Value, args: list[Value]) -> list[Value]:
        build, terms = self.build, []
        if old.op == "wave":
            for outer, linear, inner in rules.wave_terms(build, old.data, self[old], args):
                term = rules.times(build, self._tangent(old.args[1]), inner)
                term = build("wave", args[0], term, *args[2:], type=term.type, data=linear)
                terms.append(rules.times(build, term, outer))
            return terms
        for x, slope in zip(old.args, rules.slopes(build, old.op, self[old], args), strict=True):
            if slope is not None and x in self._tangents:
                tangent = build.cast(self._tangents[x], zero(old).type)
                terms.append(rules.times(build, tangent, slope))
        return terms

    def _write(self, old: Value) -> None:
        memory = old.args[0]
        if old.op == "clear":
            self.build("clear", self._shadows[memory], type="void")
            return
        at = [self[x] for x in indices(old)]
        if old.op == "store":
            self.build.store(self._shadows[memory], *at, self._tangent(old.args[-1]))
        elif old.data.text == ADD:
            self._shadows.add(memory, at, self._tangent(old.args[-1]))
        elif old.data.text == TAKE:
            self._tangents[old] = self._shadows.take(memory, at)

    def iteration(self, old: Loop, new: Loop) -> None:
        active = [x for x in old.carried if self._is_active(x.phi) or self._is_active(x.result)]
        twins = [carry(new, self._tangent(x.first)) for x in active]
        for variable, twin in zip(active, twins, strict=True):
            self._tangents[variable.phi], self._tangents[variable.result] = twin.phi, twin.result
        super().iteration(old, new)
        for variable, twin in zip(active, twins, strict=True):
            twin.next = self._tangent(variable.next)

    def call(self, old: Call) -> None:
        if not self._activity.is_active(old) or old.rules.source("forward") != "rule":
            return super().call(old)
        tangents = [self._tangent(x) for x in old.args if x.type in FLOATS]
        rule = old.rules.rule("forward", self._request.nested)
        results = inline(self.build, rule, [*self.args(old), *tangents])
        self.values.update(zip(old.results, results, strict=False))
        floats = [x for x in old.results if x.type in FLOATS]
        self._tangents.update(zip(floats, results[len(old.results) :], strict=True))
