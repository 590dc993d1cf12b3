"""Differentiate code that has no derivative attribute, and so gets no derivative from Slang.

Dr.Jit's own tape would do for straight-line code, but it cannot go through local arrays, nor, on
the CPU, through a loop inside `dr.switch` or a BSDF. These passes follow its rules on the IR.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ....model.errors import GradientError
from .builder import Builder
from .copier import Copier
from .ir import FLOATS, Call, Loop, Mask, Node, Program, Value
from .limits import MAX_SCALARS
from .partials import PARTIALS, scaled
from .trips import MAX_TRIPS
from .varying import derivative_type, varying

# What has yet to be summed into each value's gradient, and the path on which each term is valid.
_Terms = defaultdict[Value, list[tuple[Mask, Value]]]


class _Derivative(Copier):
    def __init__(self, program: Program, inputs: Sequence[bool]) -> None:
        super().__init__(Builder())
        self.varying = varying(program, inputs)

    def partials(self, old: Value) -> Iterable[tuple[Value, object]]:
        partials = PARTIALS[old.op](self.build, self[old], *(self[x] for x in old.args))
        return ((x, p) for x, p in zip(old.args, partials, strict=True) if x in self.varying)

    def total(self, like: Value, terms: Iterable[Value]) -> Value:
        result = self.build.const(derivative_type(like), 0)
        for term in terms:
            result = self.build("add", result, self.build.cast(term, result.type))
        return result

    def unless_all_zero(self, seeds: Sequence[Value], results: list[Value]) -> list[Value]:
        """Slang's derivatives may multiply a zero by an infinity."""
        b = self.build
        idle = b.all([b("eq", seed, 0) for seed in seeds])
        return [b("select", idle, 0, x) for x in results]


class _Forward(_Derivative):
    def __init__(self, program: Program, inputs: Sequence[bool]) -> None:
        super().__init__(program, inputs)
        self._tangents: dict[Value, Value] = {}

    def tangent(self, old: Value) -> Value:
        if old not in self.varying or old.type == "view":
            return self.total(old, ())
        if old.op == "input":
            return self._tangents.setdefault(old, Value("seed", old.type, data=old.data))
        return self._tangents[old]

    def value(self, old: Value) -> None:
        super().value(old)
        b = self.build
        if old in self.varying and old.op == "load":
            args = (self[x] for x in old.args)
            self._tangents[old] = b("tangent", *args, type=derivative_type(old))
        elif old in self.varying:
            terms = [scaled(b, self.tangent(x), partial) for x, partial in self.partials(old)]
            self._tangents[old] = self.total(old, terms)

    def call(self, old: Call) -> None:
        super().call(old)
        if not self.varying.isdisjoint(old.results):
            seeds = [self.tangent(x) for x in old.args]
            results = self.inline(old.callee.program("forward"), [self[x] for x in old.args], seeds)
            if all(x.type != "view" for x in old.args):
                results = self.unless_all_zero(seeds, results)
            self._tangents.update(zip(old.results, results, strict=True))

    def loop_body(self, old: Loop, new: Loop) -> None:
        moving = [v for v in old.carried if v.phi in self.varying]
        pairs = [(v, self.build.carry(new, self.tangent(v.first))) for v in moving]
        self._tangents.update({v.phi: tangent.phi for v, tangent in pairs})
        super().loop_body(old, new)
        for variable, tangent in pairs:
            tangent.next = self.tangent(variable.next)
            self._tangents[variable.result] = tangent.result


class _Reverse(_Derivative):
    """A loop tapes its variables at the top of each trip. Going back, each trip is run again."""

    def __init__(self, program: Program, inputs: Sequence[bool]) -> None:
        super().__init__(program, inputs)
        self._tapes: dict[Loop, tuple[Value, list[Value]]] = {}  # trips made, and the columns

    def loop_body(self, old: Loop, new: Loop) -> None:
        b = self.build
        # The test at the top of a loop may count as one more trip.
        bounds = (old.bound, old.declared_bound and old.declared_bound + 1)
        length = min(filter(None, bounds), default=0)
        if 0 < length <= MAX_SCALARS:
            trips = b.carry(new, b.const("u32", 0))
            tapes = [b.carry(new, b.uniform(b.undefined(v.phi.type), length)) for v in old.carried]
            self._tapes[old] = trips.result, [tape.result for tape in tapes]
            with b.inside(new):
                trips.next, fits = b("add", trips.phi, 1), b("lt", trips.phi, length)
                for variable, tape in zip(old.carried, tapes, strict=True):
                    tape.next = b("write", tape.phi, trips.phi, fits, self[variable.phi])
        super().loop_body(old, new)

    def sweep(self, body: list[Node], terms: _Terms) -> None:
        b, base = self.build, self.build.when
        for node in reversed(body):
            self.enter(base, node)
            if isinstance(node, Loop):
                if any(v.result in terms for v in node.carried):
                    self._sweep_loop(node, terms)
            elif isinstance(node, Call):
                if any(x in terms for x in node.results):
                    self._sweep_call(node, terms)
            elif node in terms:
                gradient = self.take(terms, node)
                if node.op == "load":
                    view, offset, valid = (self[x] for x in node.args)
                    b("accumulate", view, offset, b("and", b.active(), valid), gradient)
                else:
                    for x, partial in self.partials(node):
                        self.give(terms, x, scaled(b, gradient, partial))
        b.when = base

    def give(self, terms: _Terms, old: Value, gradient: Value) -> None:
        if old in self.varying and old.type != "view":
            terms[old].append((self.build.when, gradient))

    def take(self, terms: _Terms, old: Value) -> Value:
        """A value's gradient. Off its own path, a term may hold anything."""
        b, by_path = self.build, defaultdict(list)
        for path, term in terms.pop(old, ()):
            by_path[tuple(x for x in path if x not in b.when)].append(term)
        sums = [b("select", b.all(path), self.total(old, x), 0) for path, x in by_path.items()]
        return self.total(old, sums)

    def _sweep_call(self, old: Call, terms: _Terms) -> None:
        seeds = [self.take(terms, x) for x in old.results]
        results = self.inline(old.callee.program("backward"), [self[x] for x in old.args], seeds)
        for x, gradient in zip(old.args, self.unless_all_zero(seeds, results), strict=True):
            self.give(terms, x, gradient)

    def _sweep_loop(self, old: Loop, terms: _Terms) -> None:
        if old not in self._tapes and old.declared_bound:
            raise GradientError(
                f"{old.location}: reverse mode keeps every trip of this loop, so its [MaxIters] "
                f"must be below {MAX_SCALARS:,}."
            )
        if old not in self._tapes:
            raise GradientError(
                f"{old.location}: reverse mode needs to know how often this loop can run. Put "
                f"[MaxIters(n)] before it, or give it a constant count of at most {MAX_TRIPS}. "
                "If this is a bwd_diff of a function with a loop, use fwd_diff or [ForceUnroll]."
            )
        b, (trips, tapes) = self.build, self._tapes[old]
        new = b.new_loop(old.location)
        new.entry = b("and", new.entry, b("lt", 0, trips))
        left = b.carry(new, trips)
        moving = [v for v in old.carried if v.phi in self.varying]
        pairs = [(v, b.carry(new, self.take(terms, v.result))) for v in moving]
        inner: _Terms = defaultdict(list)
        with b.inside(new):
            left.next = b("sub", left.phi, 1)
            new.again = b("lt", 0, left.next)
            for variable, tape in zip(old.carried, tapes, strict=True):
                taped = b("lt", left.next, tape.length)
                self.values[variable.phi] = b("read", tape, left.next, taped, type=tape.type)
            self.body(old.body)
            for variable, gradient in pairs:
                self.give(inner, variable.next, gradient.phi)
            self.sweep(old.body, inner)
            for variable, gradient in pairs:
                gradient.next = self.take(inner, variable.phi)
            for outer in list(inner):
                sum_ = b.carry(new, self.total(outer, ()))
                sum_.next = self.total(outer, (sum_.phi, self.take(inner, outer)))
                terms[outer].append((new.when, sum_.result))
        b.add(new)
        for variable, gradient in pairs:
            self.give(terms, variable.first, gradient.result)


def forward(program: Program, inputs: Sequence[bool]) -> Program:
    """`inputs` says which are differentiable."""
    derivative = _Forward(program, inputs)
    copy = derivative.program(program)
    return Program(copy.body, [derivative.tangent(x) for x in program.outputs], copy.fault)


def backward(program: Program, inputs: Sequence[bool]) -> Program:
    derivative = _Reverse(program, inputs)
    copy, b = derivative.program(program), derivative.build
    terms: _Terms = defaultdict(list)
    for number, output in enumerate(program.outputs):
        if output.type in FLOATS:
            seed = Value("seed", output.type, data=number)
            derivative.give(terms, output, b("select", b("eq", copy.fault[0], 0), seed, math.nan))
    derivative.sweep(program.body, terms)
    gradients = {x.data: derivative.take(terms, x) for x in list(terms)}
    zero = b.const("f32", 0)
    return Program(b.body, [gradients.get(i, zero) for i in range(len(inputs))], copy.fault)
