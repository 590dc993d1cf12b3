"""The functions that have a derivative which leaves no mark that reflection can see."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...model import signature as sig
from ..outline import Outline
from ..sources import Snapshot

GIVES = re.compile("DerivativeOf|PrimalSubstitute")
_TARGET = re.compile(r"(?:wardDerivative|PrimalSubstitute)Of ?\( ?(\w+(?: ?(?:\.|::) ?\w+)*)")
_PAIR = re.compile(r"DifferentialPair<(.*)>")
_SHAPED = re.compile(r"(?:vector|matrix)<(\w+), ?(\d)(?:, ?(\d))?[^<>]*>")

_Place = tuple[sig.Location, str]  # with the name, as functions may share a line


class Given:
    """By `[BackwardDerivativeOf(f)]` and its kin on another function, or `[PrimalSubstitute]`."""

    def __init__(self, files: Snapshot) -> None:
        self._targets: dict[_Place, list[list[str]]] = defaultdict(list)
        self._substituted: set[_Place] = set()
        for path, text in files.items():
            if not text or not GIVES.search(text):
                continue
            outline = Outline(text)
            for definition in outline.definitions:
                place = sig.Location(path, outline.line(definition.name_index)), definition.name
                named = _TARGET.findall(outline.one_line(definition.start, definition.name_index))
                self._targets[place] += (re.findall(r"\w+", x) for x in named)
                if "PrimalSubstitute" in definition.attributes:
                    self._substituted.add(place)

    def mark(
        self, functions: Sequence[sig.Function], generics: Sequence[tuple[str, ...]]
    ) -> tuple[sig.Function, ...]:
        """Only attributes of the declarations that Slang saw count."""
        found = set(self._resolved(functions))
        generic_names = {path[-1] for path in generics}
        by_generics = self._names(generic_names)
        return tuple(
            replace(f, differentiable=True)
            if f in found or f.name in by_generics or _place(f) in self._substituted
            else f
            for f in functions
        )

    def mark_instance(self, function: sig.Function) -> sig.Function:
        """Reflection has no list of generics to resolve a name in."""
        is_given = function.name in self._names(None) or _place(function) in self._substituted
        return replace(function, differentiable=function.differentiable or is_given)

    def _names(self, givers: set[str] | None) -> set[str]:
        chosen = (t for (_, name), t in self._targets.items() if givers is None or name in givers)
        return {target[-1] for targets in chosen for target in targets}

    def _resolved(self, functions: Sequence[sig.Function]) -> Iterator[sig.Function]:
        by_path, by_name = defaultdict(list), defaultdict(list)
        for function in functions if self._targets else ():
            by_path[(*function.scope, function.name)].append(function)
            by_name[function.name].append(function)
        for giver in functions:
            for target in self._targets.get(_place(giver), ()):
                paths = (
                    (*giver.scope[:depth], *target) for depth in range(len(giver.scope), -1, -1)
                )
                named = next((by_path[p] for p in paths if p in by_path), by_name[target[-1]])
                yield from [f for f in named if _fits(f, giver)] or named


def _place(function: sig.Function) -> _Place:
    return function.location, function.name


def _fits(function: sig.Function, derivative: sig.Function) -> bool:
    """Whether the parameters of a derivative are for this overload."""
    wanted = [_spelling(p.type) for p in function.parameters]
    given = [_spelling(p.type) for p in derivative.parameters]
    return given[: len(wanted)] == wanted and len(given) <= len(wanted) + 1


def _spelling(type_: sig.Type) -> str:
    name = _PAIR.sub(r"\1", type_.name)
    return _SHAPED.sub(lambda m: m[1] + "x".join(filter(None, m.groups()[1:])), name)
