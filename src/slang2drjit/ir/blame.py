"""Trace each NaN and infinity that reaches a result back to the operation that made it.

Every float gets an *origin*: zero while it is finite, and else the number of the first site whose
result was not. It follows the value through selects, loops, memory and wave operations.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model.signature import Location
from .builder import Builder, carry
from .copier import Copier
from .nodes import FLOATS, TRUE, Function, Loop, Memory, Value, constant, indices
from .prune import prune

NAN = ("nan", 0)  # the data of its `check`, whose index is an origin
# Whether anything comes of a write to this gradient view, or of the output with this number.
Wanted = Callable[[Builder, Value | int], Value]

_NONE = constant("u32", 0)
_GIVEN = ("view_load", "tangent", "take", "read")
_RESULTS = ("view_store", "view_add", "set_tangent", "accumulate", "write")
_CONTAINERS = ("pack", "foreign", "output")


class Site(NamedTuple):
    where: Location
    is_given: bool  # it came from outside


def with_nan_checks(
    function: Function, where: Location, sites: dict[Site, int], wanted: Wanted
) -> Function:
    """It must have no calls. Its sites are added to `sites`; `where` is that of its inputs."""
    blamer = _Blamer(sites, wanted)
    blamer.build.where = where
    for given in function.inputs:
        blamer.note(given, [], is_given=True)
    blamer.body(function.body)
    for number, output in enumerate(function.outputs):
        blamer.check(output, number)
    outputs = [blamer[x] for x in function.outputs]
    return prune(Function(function.inputs, blamer.build.finish(), outputs))


class _Blamer(Copier):
    def __init__(self, sites: dict[Site, int], wanted: Wanted) -> None:
        super().__init__()
        self._sites, self._wanted = sites, wanted
        self._origins: dict[Value, Value] = {}
        self._shadows: dict[Value, Value] = {}

    def _origin(self, old: Value) -> Value:
        return self._origins.get(old, _NONE)

    def _first(self, origins: Sequence[Value], otherwise: Value) -> Value:
        for origin in reversed(origins):
            otherwise = self.build("select", self.build("ne", origin, 0), origin, otherwise)
        return otherwise

    def _blamed(self, value: Value, sources: Sequence[Value], is_given: bool = False) -> Value:
        build = self.build
        assert build.where
        site = self._sites.setdefault(Site(build.where, is_given), len(self._sites) + 1)
        is_finite = build("lt", build("abs", value), math.inf)
        return build("select", is_finite, _NONE, self._first(sources, constant("u32", site)))

    def note(self, old: Value, sources: Sequence[Value], is_given: bool = False) -> None:
        if old.type in FLOATS:
            self._origins[old] = self._blamed(self[old], sources, is_given)
        elif old.op in _CONTAINERS:
            self._origins[old] = self._first(sources, _NONE)

    def check(self, old: Value, target: Value | int | None) -> None:
        build, origin = self.build, self._origin(old)
        if old.type in FLOATS:  # a constant has no origin yet
            origin = self._blamed(self[old], [origin])
        is_wanted = TRUE if target is None else self._wanted(build, target)
        failed = build("and", is_wanted, build("ne", origin, 0))
        build("check", failed, origin, type="void", data=NAN)

    def _shadow(self, memory: Value) -> Value:
        if memory not in self._shadows:  # a global, since `alloc` makes the others
            is_shared = memory.data.space == "shared"
            shadow = Memory(memory.data.shape, "shared" if is_shared else "static")
            self._shadows[memory] = Value("global", "u32", data=shadow)
        return self._shadows[memory]

    def value(self, old: Value) -> None:
        super().value(old)
        build, op, args = self.build, old.op, self.args(old)
        sources = [self._origin(x) for x in old.args]
        if op == "alloc":
            if old.type in FLOATS:
                self._shadows[old] = build.alloc("u32", old.data)
            return
        if op in ("load", "store", "update"):
            sources = self._through_memory(old, sources[-1])
        elif op == "select":
            sources = [build("select", args[0], *sources[1:])]
        elif op == "wave" and old.type in FLOATS:
            name = "shuffle" if old.data == "shuffle" else "max"
            lanes = args[2:] * (name == "shuffle")
            sources = [build("wave", args[0], sources[1], *lanes, type="u32", data=name)]
        elif op in _RESULTS:
            self.check(old.args[-1], old.args[0] if op in ("set_tangent", "accumulate") else None)
        elif op == "foreign" and not (old.data.pure or old.data.text.startswith("printf")):
            for argument in old.args if old.type == "void" else ():
                self.check(argument, None)
        self.note(old, sources, is_given=op in _GIVEN)

    def _through_memory(self, old: Value, stored: Value) -> list[Value]:
        build, memory, at = self.build, old.args[0], [self[x] for x in indices(old)]
        if memory.type not in FLOATS or memory.data.space == "constant":
            return []
        shadow = self._shadow(memory)
        if old.op == "store":
            build.store(shadow, *at, stored)
            return []
        held = build.load(shadow, *at)
        if old.op == "update":
            with build.when(build("ne", stored, 0)):
                build.store(shadow, *at, stored)
        return [held]

    def iteration(self, old: Loop, new: Loop) -> None:
        reals = [x for x in old.carried if x.phi.type in FLOATS]
        twins = [carry(new, self._origin(x.first)) for x in reals]
        for variable, twin in zip(reals, twins, strict=True):
            self._origins[variable.phi], self._origins[variable.result] = twin.phi, twin.result
        super().iteration(old, new)
        for variable, twin in zip(reals, twins, strict=True):
            twin.next = self._origin(variable.next)
