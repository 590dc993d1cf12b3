"""What the files of a module say about each other's functions and types."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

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
        self._prototypes: dict[tuple[object, ...], list[Declared]] = defaultdict(list)
        self.targets: dict[str, set[str]] = defaultdict(set)  # the chains of `shells.derivative`
        self.given: dict[str, dict[int, str]] = defaultdict(dict)  # each rule, and the giver's file
        self.instances: dict[int, list[instances.Instance]] = defaultdict(list)  # by `number`
        self.substitutes: dict[int, str] = {}  # by the number of the function that each stands for
        functions = [(path, f) for path, declared in files.items() for f in declared.functions]
        for number, (path, function) in enumerate(functions):
            function.number = number
            self._note(path, function)
        for path, function in functions:
            for attribute in (x for x in function.attributes if x.name == "PrimalSubstituteOf"):
                self._note_substitute(path, function, attribute)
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
            self._prototypes[_key(function)].append(function)
        for attribute in function.attributes:
            if attribute.name in GIVERS:
                self.given[last_name(attribute.argument)][GIVERS[attribute.name]] = path

    def _note_substitute(self, path: str, giver: Declared, attribute: Attribute) -> None:
        """Slang never sees the attribute, so the namesakes of its target are told apart here."""
        *qualifiers, name = _names(attribute.argument) or [""]
        named, home = [f for f in self.by_name.get(name, ()) if f.body], giver.scope.path
        scopes = ((*home[:depth], *qualifiers) for depth in range(len(home), -1, -1))
        visible = ([f for f in named if f.scope.path == scope] for scope in scopes)
        found = _closest(giver, next(filter(None, visible), named))
        if len(found) > 1:
            raise CompileError(
                f"{path}:{self._files[path].outline.line(attribute.bracket)}: error: More than one "
                f"function is named '{name}'. Put [PrimalSubstitute({giver.name})] on the one that "
                "is meant."
            )
        qualified = (*home * (not giver.scope.is_type), giver.name)
        self.substitutes |= {f.number: "::".join(qualified) for f in found}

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

    def with_prototypes(self, function: Declared) -> Declared:
        """With the attributes, and the `no_diff` parameters, that those have."""
        declared = [function, *self._prototypes.get(_key(function), ())]
        parameters = [
            p._replace(no_diff=any(f.parameters[k].no_diff for f in declared))
            for k, p in enumerate(function.parameters)
        ]
        attributes = [attribute for f in declared for attribute in f.attributes]
        return replace(function, attributes=attributes, parameters=parameters)

    def is_flat(self, function: Declared) -> bool:
        """An interface can say it for the implementations that have no attribute of their own."""
        if function.has(*MARKS) or function.name in self.given:
            return function.has("TreatAsDifferentiable")
        return any(
            x.name == "TreatAsDifferentiable"
            for required in self._requirements(function)
            for x in (*required.attributes, *required.scope.attributes)
        )

    def with_requirements(self, function: Declared) -> Declared:
        """With each `no_diff` that an interface has put on it."""
        count = len(function.parameters)
        required = [f for f in self._requirements(function) if len(f.parameters) == count]
        parameters = [
            p._replace(no_diff=p.no_diff or any(f.parameters[k].no_diff for f in required))
            for k, p in enumerate(function.parameters)
        ]
        modifiers = function.modifiers.union(*(f.modifiers & {"no_diff"} for f in required))
        more = [x for f in required for x in f.attributes if x.name == "NoDiffThis"]
        attributes = [*function.attributes, *more]
        return replace(function, parameters=parameters, modifiers=modifiers, attributes=attributes)

    def _requirements(self, function: Declared) -> list[Declared]:
        """The methods of interfaces that it implements."""
        if not function.scope.is_type:
            return []
        bases, named = self._ancestors(function.scope.path[-1:]), self.by_name[function.name]
        siblings = [x for x in named if x.scope is function.scope]
        return [
            f
            for f in named
            if f.scope.keyword == "interface" and f.scope.path[-1] in bases
            if any(own.number == function.number for own in _closest(f, siblings))
        ]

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


def _closest(model: Declared, overloads: list[Declared]) -> list[Declared]:
    """Those whose parameters are spelled most like the model's."""

    def likeness(function: Declared) -> tuple[bool, int]:
        pairs = zip(function.parameters, model.parameters, strict=False)
        alike = sum(p.type.replace(" ", "") == q.type.replace(" ", "") for p, q in pairs)
        return len(function.parameters) == len(model.parameters), alike

    best = max(map(likeness, overloads), default=None)
    return [function for function in overloads if likeness(function) == best]


def last_name(path: str) -> str:
    return "".join(_names(path)[-1:])


def _names(path: str) -> list[str]:
    """The parts of `a::b<c>.d`."""
    if "operator" in path:
        return [path[path.index("operator") :].replace(" ", "")]
    while (plain := re.sub(r"<[^<>]*>|\[[^\]]*\]", "", path)) != path:
        path = plain
    return re.findall(r"\w+", path)
