"""Signatures of generic functions and structs, once their arguments are known."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import replace

from ...model import signature as sig
from ...model.errors import ArgumentError
from .reflection import DECL_GENERIC, DECL_STRUCT, Reflection


class Instances(Reflection):
    def find(self, name: str, argument_types: Sequence[str] | None) -> sig.ModuleSignature:
        """`name` is such as `blend<float,3>`. With `argument_types`, Slang infers the rest."""
        slang, self._path = self._slang, next(iter(self._files))
        handle = self._find_type(name) if argument_types is None else 0
        if handle and isinstance(type_ := self._type(handle), sig.Struct):
            return sig.ModuleSignature((), (sig.TypeDeclaration(name, (), type_),), ())
        found = slang.pointer("spReflection_FindFunctionByName", self._layout, name)
        if found and argument_types is not None:
            handles = [self._find_type(type_name) for type_name in argument_types]
            array = (ctypes.c_void_p * len(handles))(*handles)
            specialise = "spReflectionFunction_specializeWithArgTypes"
            found = all(handles) and slang.pointer(specialise, found, len(handles), array)
        if not found:
            given = "" if argument_types is None else f"({', '.join(argument_types)})"
            raise ArgumentError(
                f"{self._path}: no function or struct fits '{name}{given}'. Generic arguments are "
                'given as in module["blend<float, 3>"].'
            )
        overloads = [found]
        if slang.flag("spReflectionFunction_isOverloaded", found):
            count = slang.integer("spReflectionFunction_getOverloadCount", found)
            overloads = [
                slang.pointer("spReflectionFunction_getOverload", found, i) for i in range(count)
            ]
        complete = argument_types is not None or name.endswith(">")
        functions = [
            self._instance(x, name) for x in overloads if complete or not self._is_generic(x)
        ]
        generics = ((name,),) if len(functions) < len(overloads) else ()
        return sig.ModuleSignature(tuple(functions), (), (), generics)

    def _find_type(self, name: str) -> int:
        return self._slang.pointer("spReflection_FindTypeByName", self._layout, name)

    def _parent_kinds(self, function: int) -> list[int]:
        decl, kinds = self._slang.pointer("spReflectionFunction_asDecl", function), []
        while decl := self._slang.pointer("spReflectionDecl_getParent", decl):
            kinds.append(self._slang.integer("spReflectionDecl_getKind", decl))
        return kinds

    def _is_generic(self, function: int) -> bool:
        return self._parent_kinds(function)[:1] == [DECL_GENERIC]

    def _instance(self, function: int, spelling: str) -> sig.Function:
        decl = self._slang.pointer("spReflectionFunction_asDecl", function)
        name = self._slang.text("spReflectionDecl_getName", decl)
        # The last mention of the name that is not among generic arguments.
        mentions = re.finditer(rf"(?:^|\.){re.escape(name)}\b", spelling)
        at = [
            m
            for m in mentions
            if spelling.count("<", 0, m.start()) == spelling.count(">", 0, m.start())
        ][-1]
        scope = (spelling[: at.start()],) if at.start() else ()
        in_struct = DECL_STRUCT in self._parent_kinds(function)
        found = self._function(decl, name, scope, in_struct, function)
        # Slang adds `no_diff` by itself where a generic type need not be differentiable.
        written = self._written_no_diff(decl)
        parameters = tuple(
            replace(p, no_diff=p.no_diff and p.name in written) for p in found.parameters
        )
        return replace(found, parameters=parameters, suffix=spelling[at.end() :])
