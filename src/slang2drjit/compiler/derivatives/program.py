"""What a module's files say about derivatives, by the names of functions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..sources import Snapshot
from .outline import Definition, Outline, declared_name

DERIVED = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable"}
ASSIGNMENT = re.compile(r"[-+*/]?=")
_MARKS = re.compile(r"Differentiable|Derivative|PrimalSubstitute")
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:\\\n|.)*)")
_REAL = re.compile(r"(?:float|half|double)(?:\d(?:x\d)?)?|float(?:16|32|64)_t\d?|vector|matrix")
_SHARED = re.compile(r"\bgroupshared (?:static )?(?:float|half|double)\w* (\w+)")
_ACCESS = re.compile(r"\[|\.load|\.store")
_ALIAS = re.compile(r"\btypealias (\w+) = (\w+)|\btypedef (\w+) [^;]*?(\w+) ;")
_GIVEN = re.compile(r"(\w+)Of\s*\((?:\s*(\w+)\s*(?:\.|::))*\s*(\w+)")


class Program:
    def __init__(self, files: Snapshot, defines: tuple[tuple[str, str], ...]) -> None:
        self.outlines = {path: Outline(text) for path, text in files.items() if text}
        self.by_name: dict[str, list[tuple[Outline, Definition]]] = defaultdict(list)
        self.accessors: dict[str, list[tuple[Outline, Definition]]] = defaultdict(list)
        # By name: each [BackwardDerivativeOf(name)] or its kin, and the scope to look in first.
        self._given: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.shared: set[str] = set()  # the groupshared variables that hold real numbers
        macros = list(defines)
        aliases: list[tuple[str, str]] = []  # a type, and another name for it
        for outline in self.outlines.values():
            code = " ".join(outline.words)
            self.shared.update(_SHARED.findall(code))
            aliases += ((a or c, b or d) for b, a, c, d in _ALIAS.findall(code))
            macros += _MACRO.findall(outline.text)
            for definition in outline.definitions:
                self.by_name[definition.name].append((outline, definition))
                if definition.property:
                    self.accessors[definition.property].append((outline, definition))
                if any(attribute.endswith("Of") for attribute in definition.attributes):
                    header = outline.one_line(definition.start, definition.name_index)
                    for attribute, scope, name in _GIVEN.findall(header):
                        self._given[name].append((attribute, scope or definition.owner))
        self.marking_macros = {name for name, value in macros if _MARKS.search(value)}
        types = [body for outline in self.outlines.values() for body in outline.types]
        interfaces = [body for body in types if body.keyword == "interface"]
        self.required = {word for i in interfaces for words in i.declarations for word in words}
        self.fields: dict[str, list[list[str]]] = defaultdict(list)  # the words of each, by type
        self.no_diff_fields: set[str] = set()
        for body in types:
            for field in (field for words in body.declarations for field in _declared(words)):
                if "no_diff" in field:
                    self.no_diff_fields.add(declared_name(field))
                else:
                    self.fields[body.name].append(field)
        kinds = [*aliases, *((base, body.name) for body in types for base in body.bases)]
        reals = {base for base, _ in kinds if _REAL.fullmatch(base)}
        self._differentiable = _reached({"IDifferentiable", "IFloat", *reals}, kinds)
        parts = [(w, name) for name, fields in self.fields.items() for f in fields for w in f]
        self._holders = _reached({"DiffTensorView"}, parts)  # of views, however deep

    def is_real(self, type_name: str) -> bool:
        """Whether a value of this type has a derivative."""
        return bool(_REAL.fullmatch(type_name)) or type_name in self._differentiable

    def view_used(self, outline: Outline, definition: Definition) -> str | None:
        """A `DiffTensorView` that the body loads from or stores to, as a parameter or a field."""
        parameters = outline.parameters(definition)
        names = self._holders_among([*self.fields[definition.owner], *parameters])
        names["this"] = definition.owner
        words = outline.words
        for start in range(definition.body, definition.end):
            type_name, index = words[start - 1] != "." and names.get(words[start]), start + 1
            while type_name and type_name != "DiffTensorView" and words[index] in (".", "["):
                if words[index] == ".":
                    type_name = self._holders_among(self.fields[type_name]).get(words[index + 1])
                index = index + 2 if words[index] == "." else outline.after(index)
            if type_name and words[index] == "[" and words[outline.after(index)] == ".":
                index = outline.after(index)  # one of an array of views
            if type_name == "DiffTensorView" and _ACCESS.match("".join(words[index : index + 2])):
                return outline.one_line(start, index).strip()
        return None

    def _holders_among(self, declarations: Iterable[list[str]]) -> dict[str, str | None]:
        """The type of each, if that holds views."""
        return {
            declared_name(d): next(
                (w for w in d if w in self._holders and "no_diff" not in d), None
            )
            for d in declarations
        }

    def given_to(self, definition: Definition) -> set[str]:
        """The attributes by which other functions give it a derivative."""
        namesakes = self.by_name[definition.name] if definition.name in self._given else ()
        owners = {other.owner for _, other in namesakes}
        return {
            attribute
            for attribute, scope in self._given.get(definition.name, ())
            if definition.owner == (scope if scope in owners else "")
        }

    def is_unmarked(self, outline: Outline, definition: Definition) -> bool:
        header = outline.words[definition.start : definition.name_index]
        return not (
            _MARKS.search(" ".join(definition.attributes))
            or self.given_to(definition)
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


def _declared(words: list[str]) -> list[list[str]]:
    """The words of each field in `float a = 1, b`, and none for a method."""
    first, *others = [item.partition(" = ")[0].split() for item in " ".join(words).split(" , ")]
    if "(" in first or not (name := declared_name(first)):
        return []
    return [first, *([*first[: first.index(name)], *other] for other in others)]


def _reached(start: set[str], steps: Iterable[tuple[str, str]]) -> set[str]:
    following = defaultdict(list)
    for source, target in steps:
        following[source].append(target)
    found, pending = set(start), list(start)
    while pending:
        new = set(following[pending.pop()]) - found
        found |= new
        pending += new
    return found
