"""What a module's files say about derivatives, by the names of functions."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from ..outline import MARKS, Declared, Definition, Outline
from ..sources import Snapshot
from ..tokens import Edit, apply_edits
from .calls import Body, Lower, find_bodies
from .type_table import Types

DERIVED = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable"}
ASSIGNMENT = re.compile(r"[-+*/]?=")
_SHARED = re.compile(r"\bgroupshared (?:static )?(?:float|half|double)\w* (\w+)")
_GIVEN = re.compile(r"(\w+)Of\s*\((?:\s*(\w+)\s*(?:\.|::))*\s*(\w+)")


class Program:
    """Without `lower`, it knows the declarations but no calls."""

    def __init__(self, files: Snapshot, lower: Lower | None = None) -> None:
        self.outlines = {path: Outline(text) for path, text in files.items() if text}
        self.by_name: dict[str, list[Declared]] = defaultdict(list)
        self.by_owner: dict[tuple[str, str], list[Declared]] = defaultdict(list)  # and by name
        # By name: each [BackwardDerivativeOf(name)] or its kin, and the scope to look in first.
        self._given: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.shared: set[str] = set()  # the groupshared variables that hold real numbers
        for outline in self.outlines.values():
            code = " ".join(outline.words)
            self.shared.update(_SHARED.findall(code))
            for definition in outline.definitions:
                self.by_name[definition.name].append((outline, definition))
                self.by_owner[definition.owner, definition.name].append((outline, definition))
                if any(attribute.endswith("Of") for attribute in definition.attributes):
                    header = outline.one_line(definition.start, definition.name_index)
                    for attribute, scope, name in _GIVEN.findall(header):
                        self._given[name].append((attribute, scope or definition.owner))
        self.required = {name for outline in self.outlines.values() for name in outline.required}
        self.types = Types(self.outlines.values())
        self.bodies: dict[Declared, Body] = defaultdict(Body)
        self.bodies.update(find_bodies(self.outlines, lower) if lower else {})

    def inserted(self, outline: Outline, edits: Iterable[Edit]) -> Outline:
        """The outline after edits that only add to bodies, in which the calls are still known."""
        if not (edits := sorted(edits, key=lambda edit: edit[0])):
            return outline
        edited = Outline(apply_edits(outline.text, edits))
        starts = [start for start, _, _ in edits]
        shifts = [0, *accumulate(len(text) for _, _, text in edits)]
        indices = {token.start: index for index, token in enumerate(edited.tokens)}
        moved = [indices.get(t.start + shifts[bisect(starts, t.start)], 0) for t in outline.tokens]
        by_body = {definition.body: definition for definition in edited.definitions}
        for definition in (d for d in outline.definitions if moved[d.body] in by_body):
            old = self.bodies[outline, definition]
            new = self.bodies[edited, by_body[moved[definition.body]]]
            new.calls = [call._replace(token=moved[call.token]) for call in old.calls]
            new.types = old.types
        return edited

    def is_required(self, definition: Definition) -> bool:
        """Whether an interface of its owner may declare it with no mark."""
        bases = self.types.bases[definition.owner]
        return definition.name in self.required and not self.types.interfaces.isdisjoint(bases)

    def given_to(self, definition: Definition) -> set[str]:
        """The attributes by which other functions give it a derivative."""
        return {
            attribute
            for attribute, scope in self._given.get(definition.name, ())
            if definition.owner == (scope if self.by_owner[scope, definition.name] else "")
        }

    def is_unmarked(self, definition: Definition) -> bool:
        return not (MARKS.search(" ".join(definition.attributes)) or self.given_to(definition))
