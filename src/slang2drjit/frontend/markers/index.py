"""What the files of a module say about each other's functions and types."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ...model.errors import CompileError
from ..declarations import Attribute, Declarations, Declared
from . import instances, operators, shells
from .attributes import GIVERS, MARKS

_NOT_REAL = re.compile(
    r"(?:vector<|matrix<|Array<)? ?(?:u?int|bool|void|\w*TensorView|\w*Buffer|Ptr\b)|.*\*"
)
_TYPE_NAME = re.compile(
    r"\b(?:typealias|associatedtype|typename|enum) (\w+)|\btypedef [^;]* (\w+) ;"
    r"|[<,] ([A-Z]\w*) (?=[:,>])"
)


class Index:
    """Functions go by their names alone. Slang tells overloads apart later."""

    def __init__(self, files: Mapping[str, Declarations]) -> None:
        self._files = files
        self.by_name: dict[str, list[Declared]] = defaultdict(list)
        self._bases: dict[str, set[str]] = defaultdict(set)
        self._prototypes: dict[tuple[object, ...], list[Attribute]] = defaultdict(list)
        self.targets: dict[str, set[str]] = defaultdict(set)  # the chains of `shells.derivative`
        self.given: dict[str, dict[int, str]] = defaultdict(dict)  # each rule, and the giver's file
        self.instances: dict[int, list[instances.Instance]] = defaultdict(list)  # by `number`
        self.substitutes: dict[str, str] = {}
        functions = [(path, f) for path, declared in files.items() for f in declared.functions]
        for number, (path, function) in enumerate(functions):
            function.number = number
            self._note(path, function)
        self._type_names = {"This"}
        for declared in files.values():
            for scope in (scope for scope in declared.scopes if scope.path):
                self._bases[scope.path[-1]].update(scope.bases)
            self._type_names.update(map("".join, _TYPE_NAME.findall(" ".join(declared.words))))
        self.types = self._bases.keys()
        scopes = (scope for declared in files.values() for scope in declared.scopes)
        self._interfaces = {scope.path[-1] for scope in scopes if scope.keyword == "interface"}
        for path, declared in files.items():
            for use in operators.uses(declared.outline):
                self._note_use(path, use)

    def _note(self, path: str, function: Declared) -> None:
        self.by_name[function.name].append(function)
        if not function.body and function.scope.keyword != "interface":
            self._prototypes[_key(function)] += function.attributes
        for attribute in function.attributes:
            if attribute.name in GIVERS:
                self.given[last_name(attribute.argument)][GIVERS[attribute.name]] = path
            elif attribute.name == "PrimalSubstituteOf":
                self.substitutes[last_name(attribute.argument)] = function.name

    def _note_use(self, path: str, use: operators.Use) -> None:
        if use.name not in self.by_name:
            raise CompileError(
                f"{path}:{self._files[path].outline.line(use.start)}: error: There is no function "
                f"'{use.name}' to differentiate. For a lambda, or one of Slang's own functions, "
                "write a function that calls it."
            )
        if use.rule:
            self.given[use.name][use.rule] = path
            function, *overloads = self.by_name[use.name]
            if not overloads:
                known = self.instances[function.number]
                found = instances.of_rule(self._files[path].outline, use, function)
                known += (x for x in found if x not in known)
        else:
            self.targets[use.name].add(shells.BOUND * bool(self.receiver(path, use)) + use.inner)

    def receiver(self, path: str, use: operators.Use) -> str:
        """The object whose method is the target, if there is one."""
        declared, named = self._files[path], self.by_name[use.name]
        if use.rule or not any(function.has_this for function in named):
            return ""
        if use.start < use.tokens[0]:
            return operators.receiver(declared.outline, use, self._type_names | self.types)
        around = [f.scope.path for f in declared.functions if f.body < use.start < f.end and f.body]
        return "this" * any(f.has_this and [f.scope.path] == around for f in named)

    def attributes(self, function: Declared) -> list[Attribute]:
        """With those of its prototype."""
        return [*function.attributes, *self._prototypes.get(_key(function), ())]

    def is_flat(self, function: Declared) -> bool:
        """An interface can say it for the implementations that have no attribute of their own."""
        if function.has(*MARKS) or function.name in self.given:
            return function.has("TreatAsDifferentiable")
        bases = self._ancestors(function.scope.bases)
        scopes = (
            (f, f.scope) for f in self.by_name[function.name] if f.scope.keyword == "interface"
        )
        required = (
            (*f.attributes, *scope.attributes) for f, scope in scopes if scope.path[-1] in bases
        )
        return any(x.name == "TreatAsDifferentiable" for found in required for x in found)

    def _ancestors(self, names: Iterable[str]) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._bases.get(name, ())
        return found

    def is_real(self, type_: str) -> bool:
        """Whether Slang passes it as a pair. A wrong guess gives an error, and is never silent."""
        if (name := last_name(type_)) in self.types:
            return "IDifferentiable" in self._ancestors([name])
        return not _NOT_REAL.match(type_)

    def is_interface(self, type_: str) -> bool:
        return last_name(type_) in self._interfaces

    def module_of(self, path: str) -> str:
        """The file that includes this one, and is not itself included."""
        name = re.escape(os.path.basename(path).partition(".")[0]).replace("\\-", "[-_]")
        includes = re.compile(rf"(?:#\s*|__)include[^\n;]*\b{name}\b")
        others = (
            p for p, x in self._files.items() if p != path and includes.search(x.outline.text)
        )
        order = list(self._files)
        includer = next((p for p in others if order.index(p) < order.index(path)), None)
        return self.module_of(includer) if includer else path


def _key(function: Declared) -> tuple[object, ...]:
    return function.scope.path, function.name, *(p.type for p in function.parameters)


def last_name(path: str) -> str:
    if "operator" in path:
        return path[path.index("operator") :].replace(" ", "")
    while (plain := re.sub(r"<[^<>]*>|\[[^\]]*\]", "", path)) != path:
        path = plain
    return "".join(re.findall(r"\w+", path)[-1:])
