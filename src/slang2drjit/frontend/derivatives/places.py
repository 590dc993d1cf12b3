"""Tell what a name in a function stands for, as far as the declarations around it show."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..outline import Definition, Outline, declared_name
from .calls import Call
from .program import Program
from .type_table import BUILT_IN_REAL, declarators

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
        self.body = program.bodies[outline, definition]
        self._calls: dict[int, list[Call]] = defaultdict(list)
        for call in self.body.calls:
            self._calls[call.token].append(call)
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
            ends += [min(_loop_end(outline, start), ends[-1])] if words[start] == "for" else []
            begins = words[start - 1] in (";", "{", "}") or words[start - 2] == "for"
            begins |= outline.is_label(start - 1)
            if not begins or outline.tokens[start].kind != "name" or _is_use(outline, start):
                continue
            indices = outline.statement(start)
            for declaration in declarators([outline.spelling(i) for i in indices]):
                name = declared_name(declaration)
                at = next((i for i in indices[1:] if words[i] == name), start)
                variable = self._variable(declaration)
                if variable.type in ("var", "let"):
                    variable = variable._replace(type=self._inferred(name, at + 2))
                self._locals[name].append((range(at, ends[-1]), variable))

    def _inferred(self, name: str, start: int) -> str:
        """One that only copies a place leaves no trace in Slang's IR."""
        end = self.outline.after_place(start)
        if self.outline.words[end] in (";", ",") and (copied := self.type_of(start, end)):
            return copied
        found = self.body.types.get(name, ())
        return next(iter(found)) if len(found) == 1 else ""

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

    def is_member(self, index: int) -> bool:
        """Whether the name is of a field, or `this`."""
        return self.is_outer(index) and self.root(index) not in self.parameters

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

    def is_of_array(self, bracket: int) -> bool:
        """Whether a subscript is Slang's own, of an array, vector or matrix with derivatives."""
        outline = self.outline
        path = self.path(outline.subscripted(bracket), bracket)
        if not path or not self._types.is_real(path[-1].type):
            return False
        depth, index = 0, bracket - 1
        while outline.opener(index) != index:
            depth, index = depth + 1, outline.opener(index) - 1
        type_ = path[-1].type
        is_own = BUILT_IN_REAL.fullmatch(type_) or depth < path[-1].words.count("[")
        # `Array<T, 2>` and an alias go by their elements, which may have no subscript themselves.
        is_own = is_own or self._types.lacks_subscript(type_)
        return bool(is_own) and len(outline.arguments(bracket)) == 1

    def is_constant(self, start: int, end: int) -> bool:
        """Whether an expression has only numbers, apart from what is detached."""
        meant, tokens = self.outline.waived(start, end), self.outline.tokens
        return all(i in meant or tokens[i].kind != "name" for i in range(start, end))

    def arguments(self, call: Call) -> list[tuple[int, int]]:
        bracket = call.is_spelled and self.outline.call_bracket(call.token)
        return self.outline.arguments(bracket) if bracket else []

    def calls_in(self, start: int, end: int) -> Iterator[Call]:
        return (call for index in range(start, end) for call in self._calls.get(index, ()))


def _loop_end(outline: Outline, index: int) -> int:
    """The last token of the `for` at `index`."""
    index = outline.after(index + 1)
    while index < len(outline.words) - 1 and outline.words[index] not in (";", "{"):
        index = outline.after(index)
    return outline.after(index) - 1


def _is_use(outline: Outline, start: int) -> bool:
    """Whether a statement that begins with a name declares nothing."""
    words = outline.words
    if words[start] in _NOT_TYPES:
        return words[start] != "no_diff" or _is_use(outline, start + 1)
    end = outline.after_place(start)
    return outline.tokens[end].kind != "name" and words[end] not in ("<", "::", "*")
