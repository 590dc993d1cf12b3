"""The attributes that a module has for its types, plain functions and constants."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import signature as sig
from ...model.errors import ArgumentError, UnsupportedCapability
from ...model.leaves import leaves, with_this
from ..introspection import describe_class
from .function import SlangFunction, instantiate
from .library import Library

Path = tuple[str, ...]


class Lazy:
    """An attribute that is worked out when it is first read."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.get: Callable[[], Any] = functools.cache(make)

    def __get__(self, *_: object) -> Any:
        return self.get()


class Members(Library):
    def __init__(self, store: Store, options: CallOptions) -> None:
        super().__init__(store, options)
        self._instances: dict[str, Any] = {}

    def __iter__(self) -> Iterator[tuple[Path, str, Any]]:
        """Scope, name and value. Each comes after the struct that it is part of."""
        signature, structs = self.store.signature, {}
        for declaration in signature.types:
            structs[(*declaration.scope, declaration.name)] = declaration.type
            yield declaration.scope, declaration.name, self.declare(declaration)
        overloads: dict[Path, list[sig.Function]] = defaultdict(
            list, {p: [] for p in signature.generics}
        )
        for function in signature.functions:
            if function.kind in ("function", "method", "mutating"):
                if isinstance(owner := structs.get(function.scope), sig.Struct):
                    function = with_this(function, owner)
                same = overloads[(*function.scope, function.name)]
                if _shape(function) not in map(_shape, same):  # or it had a prototype
                    same.append(function)
        generics = set(signature.generics)
        for path, declared in overloads.items():
            yield path[:-1], path[-1], SlangFunction(self, path, declared, path in generics)
        for constant in signature.constants:
            lazy = _Copied if _holds_struct(constant.type) else Lazy
            yield constant.scope, constant.name, lazy(functools.partial(self._value, constant))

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
        """A generic function or struct, with its arguments: `module["blend<float, 3>"]`."""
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


def _shape(function: sig.Function) -> list[sig.Type]:
    return [p.type for p in function.parameters]
