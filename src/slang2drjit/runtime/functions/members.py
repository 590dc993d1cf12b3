"""The attributes that a module has for its types, plain functions and constants."""

import copy
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import signature as sig
from ...model.errors import ArgumentError, UnsupportedCapability
from ...model.leaves import leaves, with_this
from ..introspection import describe_class
from .function import SlangFunction, instantiate
from .library import Library
from .namesakes import Declaration, Namesakes, Path, shape


class Lazy:
    """An attribute that is worked out when it is first read."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.get: Callable[[], Any] = functools.cache(make)

    def __get__(self, *_: object) -> Any:
        return self.get()


class Ambiguous(Lazy):
    """A name that several imported modules declare."""


class Members(Library):
    def __init__(self, store: Store, options: CallOptions) -> None:
        super().__init__(store, options)
        self._instances: dict[str, Any] = {}
        self._functions: dict[Path, SlangFunction] = {}

    def __iter__(self) -> Iterator[tuple[Path, str, Any]]:
        """Scope, name and value. Each comes after the struct that it is part of."""
        signature, structs = self.store.signature, dict[Path, sig.Type]()
        namesakes = Namesakes(signature, self.store.path)
        for declaration in signature.types:
            scope = namesakes.scope(declaration)
            cls = self.declare(replace(declaration, scope=scope))
            if (*scope, declaration.name) not in structs:  # or two modules include its file
                structs[(*scope, declaration.name)] = declaration.type
                yield scope, declaration.name, cls
            elif isinstance(declaration.type, sig.Struct):
                self.share_class(declaration.type, structs[(*scope, declaration.name)])
        overloads: dict[Path, list[sig.Function]] = defaultdict(
            list, {p: [] for p in signature.generics}
        )
        for function in signature.functions:
            if function.kind in ("function", "method", "mutating"):
                scope = namesakes.scope(function)
                if isinstance(owner := structs.get(scope), sig.Struct):
                    function = with_this(function, owner)
                same = overloads[(*scope, function.name)]
                if shape(function) not in map(shape, same):  # or it had a prototype
                    same.append(function)
        generics = set(signature.generics)
        for path, declared in overloads.items():
            if path[:-1] not in namesakes.ambiguous:
                self._functions[path] = SlangFunction(self, path, declared, path in generics)
                yield path[:-1], path[-1], self._functions[path]
        for constant in signature.constants:
            lazy = _Copied if _holds_struct(constant.type) else Lazy
            value = lazy(functools.partial(self._value, constant))
            yield namesakes.scope(constant), constant.name, value
        for path, found in namesakes.ambiguous.items():
            yield path[:-1], path[-1], Ambiguous(functools.partial(self._agreed, path, found))

    def _agreed(self, path: Path, found: list[tuple[Declaration, Path]]) -> Any:
        """Many files have a `PI`, and it does not matter whose is taken."""
        constants = [x for x, _ in found if isinstance(x, sig.Constant)]
        values = list(map(self._value, constants)) if len(constants) == len(found) else []
        if values and all(value == values[0] for value in values):
            return values[0]
        listed = "".join(f"\n  module.{'.'.join(new)} for {x.location}" for x, new in found)
        raise ArgumentError(
            f"More than one imported file declares '{'.'.join(path)}'. Use:{listed}"
        )

    def declare(self, declaration: sig.TypeDeclaration) -> type:
        cls: Any = super().declare(declaration)
        describe_class(cls, declaration, self.store.signature)
        return cls

    def _value(self, constant: sig.Constant) -> Any:
        if constant.value is not None and constant.type.name == "int":
            return constant.value
        getter = sig.Function(constant.name, constant.scope, (), None, False, constant.location, "")
        leaves(getter, sig.Variable(constant.name, constant.type))  # refuses what has no value
        return self.evaluate("constant", constant, [constant.type])[0]

    def instance(self, name: str, scope: Path = ()) -> Any:
        """Such as `module["blend<float, 3>"]`, or one overload: `module["f(float, out int)"]`."""
        if not isinstance(name, str):
            raise ArgumentError(
                f"A module is indexed by a name such as 'blend<float>', not {name!r}."
            )
        if (name := ".".join((*scope, name))) not in self._instances:
            self._instances[name] = self._instantiate(name)
        return self._instances[name]

    def struct_named(self, name: str) -> sig.Struct:
        found = self.classes.get(name) or self.instance(name)
        if not isinstance(type_ := getattr(found, "_slang_type", None), sig.Struct):
            raise ArgumentError(f"'{name}' is not a struct.")
        return type_

    def _instantiate(self, name: str) -> Any:
        if call := re.fullmatch(r"([^()]+?) *(\(.*\)) *", name.replace("::", ".")):
            function = self._functions.get(tuple(call[1].split("."))) or self.instance(call[1])
            if isinstance(function, SlangFunction):
                return function.only(call[2])
        found = instantiate(self, name)
        if found.types:
            assert isinstance(found.types[0].type, sig.Struct)
            return self.struct_class(found.types[0].type)
        for function in (f for f in found.functions if f.kind in ("kernel", "stage")):
            raise UnsupportedCapability(
                f"{function.name}() ({function.location}) is a generic kernel, which cannot be "
                "launched. Write one that is not generic, and calls it with these arguments."
            )
        declared = [
            f if f.kind == "function" else with_this(f, self.struct_named(f.scope[0]))
            for f in found.functions
        ]
        owner, _, last = name.rpartition(".")
        path = (owner, last) if owner.endswith(">") and last.isidentifier() else (name,)
        return SlangFunction(self, path, declared, len(path) > 1 and bool(found.generics))

    def struct_class(self, type_: sig.Struct) -> type:
        is_new = type_.name not in self.classes
        cls = super().struct_class(type_)
        if is_new:  # an instance of a generic struct
            scope = tuple(type_.name.partition("<")[0].split("."))
            for path in self.store.signature.generics:
                if path[:-1] == scope:
                    method = functools.partial(self.instance, path[-1], (type_.name,))
                    setattr(cls, path[-1], _LazyMethod(method))
        return cls


class _Copied(Lazy):
    """Each read of a struct gives a copy, since a `[mutating]` method would change it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        once = functools.cache(make)
        self.get = lambda: copy.deepcopy(once())


class _LazyMethod(Lazy):
    def __get__(self, *owner: object) -> Any:
        return self.get().__get__(*owner)


def _holds_struct(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Array):
        return _holds_struct(type_.element)
    return isinstance(type_, sig.Struct)
