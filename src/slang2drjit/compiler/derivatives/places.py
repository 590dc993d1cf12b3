"""Tell what a name in a function stands for, as far as the declarations around it show."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .outline import Definition, Outline, declared_name
from .program import Declared, Program
from .type_table import declarators

_NOT_TYPES = {"return", "else", "do", "case", "throw", "defer", "break", "continue", "no_diff"}
_HOLDS_NONE = {"no_diff", "groupshared", "static"}


class Variable(NamedTuple):
    type: str  # empty if it is not known
    words: list[str]  # of its declaration


class Places:
    """A place is a variable with the fields and subscripts that follow it."""

    def __init__(self, program: Program, outline: Outline, definition: Definition) -> None:
        self.program, self.outline, self.definition = program, outline, definition
        self._types, owner = program.types, definition.owner
        header = outline.constraints(definition.name_index, definition.body)
        self._constraints = self._types.constraints[owner] | header
        self.parameters = [self._variable(p) for p in outline.parameters(definition)]
        self._outer = {name: self._field(owner, name) for name in self._types.fields[owner]}
        self._outer |= {declared_name(p.words): p for p in self.parameters}
        self._outer |= {"this": Variable(owner, [])} if owner else {}
        self._locals: dict[str, list[tuple[range, Variable]]] = defaultdict(list)
        self._find_locals()

    def _variable(self, declaration: list[str]) -> Variable:
        return Variable(self._types.of(declaration, self._constraints), declaration)

    def _field(self, owner: str, name: str) -> Variable:
        words = self._types.fields[owner].get(name, [])
        return Variable(self._types.of(words, self._types.constraints[owner]), words)

    def _find_locals(self) -> None:
        outline, words, ends = self.outline, self.outline.words, [self.definition.end]
        for start in range(self.definition.body + 1, self.definition.end):
            while ends[-1] < start:
                ends.pop()
            ends += [outline.after(start) - 1] if words[start] == "{" else []
            begins = words[start - 1] in (";", "{", "}") or words[start - 2] == "for"
            if not begins or outline.tokens[start].kind != "name" or _is_use(outline, start):
                continue
            indices = outline.statement(start)
            for declaration in declarators([outline.spelling(i) for i in indices]):
                name = declared_name(declaration)
                at = next((i for i in indices[1:] if words[i] == name), start)
                variable = self._variable(declaration)
                if variable.type in ("var", "let"):
                    variable = variable._replace(type=self._type_of_value(at + 2))
                self._locals[name].append((range(at, ends[-1]), variable))

    def _type_of_value(self, start: int) -> str:
        """Of an initialiser that is a place, or a call of a constructor."""
        words = self.outline.words
        if words[start] in self._types.declared and self.outline.call_bracket(start):
            return words[start]
        end = self.outline.after_place(start)
        return self.type_of(start, end) if words[end] in (";", ",") else ""

    def root(self, index: int) -> Variable | None:
        """The variable that the name at `index` begins a place with."""
        name = self.outline.words[index]
        if self.outline.words[index - 1] in (".", "::"):
            return None
        visible = (v for scope, v in reversed(self._locals.get(name, ())) if index in scope)
        return next(visible, self._outer.get(name))

    def is_outer(self, index: int) -> bool:
        """Whether the name is of a field, `this`, or a parameter that is given back."""
        variable = self.root(index)
        if variable is None or variable is not self._outer.get(self.outline.words[index]):
            return False
        return variable not in self.parameters or bool({"out", "inout"} & set(variable.words))

    def path(self, start: int, end: int) -> list[Variable]:
        """The variable and each field; empty if the tokens are no place."""
        words, index = self.outline.words, start + 1
        found = [root] if (root := self.root(start)) else []
        while found and index < end:
            if words[index] == "[":
                index = self.outline.after(index)
            elif words[index] == ".":
                is_swizzle = found[-1].type not in self._types.fields and self._types.is_real(
                    found[-1].type
                )
                found += [] if is_swizzle else [self._field(found[-1].type, words[index + 1])]
                index += 2
            else:
                return []
        return found

    def type_of(self, start: int, end: int) -> str:
        path = self.path(start, end)
        return path[-1].type if path else ""

    def holds_derivative(self, start: int, end: int) -> bool:
        """True too if some type on the way is not known."""
        path = self.path(start, end)
        return bool(path) and all(
            self._types.may_be_real(step.type) and not _HOLDS_NONE & set(step.words)
            for step in path
        )

    def receiver(self, member: int) -> str:
        """The type whose member is named at this index, if it is known."""
        words = self.outline.words
        if words[member - 1] not in (".", "::"):
            return self.definition.owner
        if words[member - 2] in self._types.declared:
            return words[member - 2]
        return self.type_of(self.outline.place_start(member), member - 1)

    def calls(self) -> Iterator[tuple[int, list[Declared]]]:
        body = range(self.definition.body, self.definition.end)
        return ((index, callees) for index in body if (callees := self.callees(index)))

    def callees(self, index: int) -> list[Declared]:
        """The definitions that a call of the name at `index` may mean."""
        named = self.program.by_name.get(self.outline.words[index])
        if not (named and (bracket := self.outline.call_bracket(index))):
            return []
        types = [self.type_of(*argument) for argument in self.outline.arguments(bracket)]
        visible = self._visible(index, named)
        return [callee for callee in visible if self._fits(types, *callee)] or visible

    def _visible(self, index: int, named: list[Declared]) -> list[Declared]:
        words, receiver = self.outline.words, self.receiver(index)
        if own := receiver and self.program.by_owner[receiver, words[index]]:
            return named if receiver in self._types.interfaces else own
        if words[index - 1] not in (".", "::"):
            return self.program.by_owner["", words[index]] or named
        # It might as well be a method of a view.
        is_view = receiver.endswith("View") or not receiver
        return [] if is_view and words[index].startswith(("load", "store")) else named

    def _fits(self, types: list[str], outline: Outline, callee: Definition) -> bool:
        """False only if the arguments, of which some types are known, cannot be for it."""
        parameters = outline.parameters(callee)
        least = len(parameters) - outline.words[callee.parameters : callee.body].count("=")
        for given, parameter in zip(types, parameters, strict=False):
            wanted = self._types.of(parameter, {})
            is_exact = {"out", "inout"} & set(parameter) or wanted.endswith("View")
            is_exact = is_exact or wanted in self._types.declared
            if is_exact and given != wanted and all(map(self._types.is_concrete, (given, wanted))):
                return False
        return least <= len(types) <= len(parameters)


def _is_use(outline: Outline, start: int) -> bool:
    """Whether a statement that begins with a name declares nothing."""
    words = outline.words
    if words[start] in _NOT_TYPES:
        return words[start] != "no_diff" or _is_use(outline, start + 1)
    end = outline.after_place(start)
    return outline.tokens[end].kind != "name" and words[end] not in ("<", "::", "*")
