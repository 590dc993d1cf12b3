"""What a module's files say about derivatives, by the names of functions."""

import re
from collections import defaultdict

from ..sources import Snapshot
from .outline import MARKS, Definition, Outline
from .type_table import Types

Declared = tuple[Outline, Definition]

DERIVED = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable"}
ASSIGNMENT = re.compile(r"[-+*/]?=")
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:\\\n|.)*)")
_SHARED = re.compile(r"\bgroupshared (?:static )?(?:float|half|double)\w* (\w+)")
_GIVEN = re.compile(r"(\w+)Of\s*\((?:\s*(\w+)\s*(?:\.|::))*\s*(\w+)")


class Program:
    def __init__(self, files: Snapshot, defines: tuple[tuple[str, str], ...]) -> None:
        self.outlines = {path: Outline(text) for path, text in files.items() if text}
        self.by_name: dict[str, list[Declared]] = defaultdict(list)
        self.by_owner: dict[tuple[str, str], list[Declared]] = defaultdict(list)  # and by name
        self.accessors: dict[str, list[Declared]] = defaultdict(list)
        # By name: each [BackwardDerivativeOf(name)] or its kin, and the scope to look in first.
        self._given: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.shared: set[str] = set()  # the groupshared variables that hold real numbers
        macros = list(defines)
        for outline in self.outlines.values():
            code = " ".join(outline.words)
            self.shared.update(_SHARED.findall(code))
            macros += _MACRO.findall(outline.text)
            for definition in outline.definitions:
                self.by_name[definition.name].append((outline, definition))
                self.by_owner[definition.owner, definition.name].append((outline, definition))
                if definition.property:
                    self.accessors[definition.property].append((outline, definition))
                if any(attribute.endswith("Of") for attribute in definition.attributes):
                    header = outline.one_line(definition.start, definition.name_index)
                    for attribute, scope, name in _GIVEN.findall(header):
                        self._given[name].append((attribute, scope or definition.owner))
        self.marking_macros = {name for name, value in macros if MARKS.search(value)}
        self.required = {name for outline in self.outlines.values() for name in outline.required}
        self.types = Types(self.outlines.values())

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

    def is_unmarked(self, outline: Outline, definition: Definition) -> bool:
        header = outline.words[definition.start : definition.name_index]
        return not (
            MARKS.search(" ".join(definition.attributes))
            or self.given_to(definition)
            or self.marking_macros.intersection(header)
        )
