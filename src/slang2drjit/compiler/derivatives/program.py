"""What a module's files say about derivatives, by the names of functions."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ..sources import Snapshot
from .outline import Definition, Outline

DERIVED = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable"}
_MARKS = re.compile(r"Differentiable|Derivative|PrimalSubstitute")
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:\\\n|.)*)")
_DIFFERENTIABLE_TYPE = re.compile(r"\b(?:struct|extension) (\w+)[^{;]*:[^{;]*\bIDifferentiable\b")
_SHARED = re.compile(r"\bgroupshared (?:static )?(?:float|half|double)\w* (\w+)")
_GIVEN = re.compile(r"(\w+)Of\s*\((?:\s*\w+\s*(?:\.|::))*\s*(\w+)")


class Program:
    def __init__(self, files: Snapshot, defines: tuple[tuple[str, str], ...]) -> None:
        self.outlines = {path: Outline(text) for path, text in files.items() if text}
        self.by_name: dict[str, list[tuple[Outline, Definition]]] = defaultdict(list)
        self.given: dict[str, set[str]] = defaultdict(set)  # by [BackwardDerivativeOf(name)]
        self.types: set[str] = set()  # the structs that are differentiable
        self.shared: set[str] = set()  # the groupshared variables that hold real numbers
        macros = list(defines)
        for outline in self.outlines.values():
            code = " ".join(outline.words)
            self.types.update(_DIFFERENTIABLE_TYPE.findall(code))
            self.shared.update(_SHARED.findall(code))
            macros += _MACRO.findall(outline.text)
            for definition in outline.definitions:
                self.by_name[definition.name].append((outline, definition))
                if any(attribute.endswith("Of") for attribute in definition.attributes):
                    header = outline.one_line(definition.start, definition.name_index)
                    for attribute, name in _GIVEN.findall(header):
                        self.given[name].add(attribute)
        self.marking_macros = {name for name, value in macros if _MARKS.search(value)}

    def is_unmarked(self, outline: Outline, definition: Definition) -> bool:
        header = outline.words[definition.start : definition.name_index]
        return not (
            _MARKS.search(" ".join(definition.attributes))
            or definition.name in self.given
            or self.marking_macros.intersection(header)
        )

    def unmarked_calls(
        self, outline: Outline, caller: Definition
    ) -> Iterator[tuple[int, list[tuple[Outline, Definition]]]]:
        """The calls that cannot be differentiated whichever overload they mean, with those."""
        for index in range(caller.body, caller.end):
            callees = self.by_name.get(outline.words[index], [])
            if not callees or not outline.call_bracket(index):
                continue
            # After a dot it might as well be a method of a view.
            is_builtin = outline.words[index - 1] == "." and outline.words[index].startswith(
                ("load", "store")
            )
            if not is_builtin and all(self.is_unmarked(*callee) for callee in callees):
                yield index, callees
