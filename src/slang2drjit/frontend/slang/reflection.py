"""Read a checked module's declarations through Slang's reflection API."""

import ctypes
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...model import signature as sig
from ..comments import description
from ..declarations import Declared
from ..expansion import COPY
from ..markers.shells import GENERATED
from ..prepare import OVERLOAD_MARK
from ..shaders import CBUFFER, STAGE, THREADS, supplied_values
from ..sources import Snapshot, reveal
from .binding import Binding, SourceLocation, decode, method, release
from .parameters import read_globals, stage_and_threads
from .type_reader import TypeReader

# Enumerations and virtual table slots from slang.h.
DECL_STRUCT, _DECL_FUNCTION, DECL_GENERIC, _DECL_VARIABLE = 1, 2, 4, 5
_DECL_NAMESPACE, _DECL_ENUM, _DECL_OTHER = 6, 7, 0
_STATIC, _CONST, _DIFFERENTIABLE, _MUTATING = 2, 3, 6, 7
_MODULE_COUNT, _MODULE_AT, _DECL_LOCATION = 17, 18, 23
_MODULE_PATH, _MODULE_DECL = 23, 28


def _holds_view(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Struct):
        return any(_holds_view(field.type) for field in type_.fields)
    return (
        _holds_view(type_.element) if isinstance(type_, sig.Array) else isinstance(type_, sig.View)
    )


class Reflection(TypeReader):
    def __init__(
        self, slang: Binding, request: int, files: Snapshot, expanded: Callable[[], Snapshot]
    ) -> None:
        super().__init__(slang, request, files, expanded)
        self._request = request
        self._session = slang.output("spCompileRequest_getSession", request)
        release(self._session)  # the request keeps it alive
        self._functions: list[sig.Function] = []
        self._types: list[sig.TypeDeclaration] = []
        self._constants: list[sig.Constant] = []
        self._generics: list[tuple[str, ...]] = []
        self._homes: dict[int, str] = {}  # of each global: its namespace, or else its module
        self._comments: list[tuple[tuple[str, ...], int, str]] = []
        self._has_comments = self._mentions("///")
        self._extensions: list[tuple[int, tuple[str, ...], str]] = []  # with scope and module

    def module(self, why_no_textures: str = "") -> sig.ModuleSignature:
        """All that the main file and the user's modules that it imports declare."""
        self._why_no_textures = why_no_textures
        main = self._slang.output("spCompileRequest_getModule", self._request, 0)
        release(main)
        count = method(self._session, _MODULE_COUNT, "size")
        loaded = [method(self._session, _MODULE_AT, "pointer", i) for i in range(count)]
        modules = []
        for module in dict.fromkeys((main, *loaded)):
            path = reveal(decode(method(module, _MODULE_PATH, "text")))
            path = next(iter(self._files)) if module == main else os.path.abspath(path)
            if self._files.get(path) is not None:
                modules.append((path, method(module, _MODULE_DECL, "pointer")))
        counts = Counter[tuple[str, ...]]()
        for _, decl in modules if len(modules) > 1 else ():
            self._number_namesakes(decl, (), counts)
        for self._path, decl in modules:
            self._walk(decl, (), in_struct=False)
        self._walk_extensions()
        return sig.ModuleSignature(
            tuple(self._functions),
            tuple(self._types),
            tuple(self._constants),
            tuple(self._generics),
            comments=tuple(self._comments),
            globals=read_globals(self._slang, self._layout, self._homes, self._variable),
        )

    def _children(self, decl: int) -> Iterator[int]:
        for i in range(self._slang.integer("spReflectionDecl_getChildrenCount", decl)):
            yield self._slang.pointer("spReflectionDecl_getChild", decl, i)

    def _number_namesakes(
        self, parent: int, scope: tuple[str, ...], counts: Counter[tuple[str, ...]]
    ) -> None:
        """Before any type is read, since a module may use a struct of one that is walked later."""
        for decl in self._children(parent):
            kind = self._slang.integer("spReflectionDecl_getKind", decl)
            name = self._slang.text("spReflectionDecl_getName", decl)
            if kind == DECL_STRUCT:
                handle = self._slang.pointer("spReflection_getTypeFromDecl", decl)
                self._namesakes[handle] = number = counts[(*scope, name)]
                self._struct_files[(*scope, name), number] = self._location(decl).path
                counts[(*scope, name)] += 1
            if kind in (DECL_STRUCT, _DECL_NAMESPACE):
                self._number_namesakes(decl, (*scope, name), counts)
            elif kind == _DECL_OTHER and not scope and self._is_included_file(decl, name):
                self._number_namesakes(decl, scope, counts)

    def _walk(self, parent: int, scope: tuple[str, ...], in_struct: bool) -> None:
        slang = self._slang
        for decl in self._children(parent):
            kind = slang.integer("spReflectionDecl_getKind", decl)
            name = slang.text("spReflectionDecl_getName", decl)
            if GENERATED.search(name) or name.startswith(CBUFFER):
                continue
            if self._has_comments:
                self._note_comments(decl, scope)
            if kind == _DECL_FUNCTION and name.isidentifier():
                self._functions.append(self._function(decl, name, scope, in_struct))
            elif kind == _DECL_NAMESPACE:
                self._walk(decl, (*scope, name), in_struct=False)
            elif kind in (DECL_STRUCT, _DECL_ENUM) and name.isidentifier():
                if in_struct and name == "Differential":
                    continue
                self._declare_type(decl, name, scope)
                if kind == DECL_STRUCT:
                    self._walk(decl, (*scope, name), in_struct=True)
            elif kind == DECL_GENERIC:
                generic = slang.pointer("spReflectionDecl_castToGeneric", decl)
                inner = slang.pointer("spReflectionGeneric_GetInnerDecl", generic)
                if slang.integer("spReflectionDecl_getKind", inner) == DECL_STRUCT:
                    self._declare_generic_struct(inner, name, scope)
                    self._generics += [(*scope, name, x) for x in self._method_names(inner)]
                elif self._is_function(decl):
                    self._generics.append((*scope, name))
            elif kind == _DECL_VARIABLE and self._has(decl, _STATIC) and self._has(decl, _CONST):
                self._constants.append(self._constant(decl, name, scope))
            elif kind == _DECL_VARIABLE and not in_struct:
                home = ".".join(scope) or os.path.basename(self._path).partition(".")[0]
                self._homes[slang.pointer("spReflectionDecl_castToVariable", decl)] = home
            elif kind == _DECL_OTHER and not scope and self._is_included_file(decl, name):
                self._walk(decl, scope, in_struct)
            elif kind == _DECL_OTHER and not in_struct and not name:
                self._extensions.append((decl, scope, self._path))

    def _note_comments(self, decl: int, scope: tuple[str, ...]) -> None:
        """With those of an enum's cases and a generic struct's members, which are not walked."""
        slang = self._slang
        name = slang.text("spReflectionDecl_getName", decl).partition(OVERLOAD_MARK)[0]
        kind = slang.integer("spReflectionDecl_getKind", decl)
        if kind == DECL_GENERIC:
            generic = slang.pointer("spReflectionDecl_castToGeneric", decl)
            decl = slang.pointer("spReflectionGeneric_GetInnerDecl", generic)
        place = self._location(decl)
        if text := description(self._files.get(COPY.sub("", place.path)) or "", name, place.line):
            self._comments.append(((*scope, name), place.line, text))
        if kind == _DECL_ENUM or (kind == DECL_GENERIC and not self._is_function(decl)):
            for member in self._children(decl):
                self._note_comments(member, (*scope, name))

    def _walk_extensions(self) -> None:
        """Last, since the struct may be declared further on, or in another file."""
        structs = {(*t.scope, t.name) for t in self._types if isinstance(t.type, sig.Struct)}
        for decl, scope, path in self._extensions:
            # Reflection has neither its name nor its place, so go by its first method.
            self._path, methods = path, filter(self._is_function, self._children(decl))
            method = next(filter(None, map(self._as_written, methods)), None)
            if method and method.scope.keyword == "extension" and not method.scope.generics:
                name = method.scope.path[len(scope) :]
                nearest_first = ((*scope[:depth], *name) for depth in range(len(scope), -1, -1))
                if owner := next((x for x in nearest_first if x in structs), None):
                    self._walk(decl, owner, in_struct=True)

    def _as_written(self, function: int) -> Declared | None:
        location, column = self._location(function), self._place(function).column
        declared = self._declarations(location.path)
        name = self._slang.text("spReflectionDecl_getName", function)
        outline = declared.outline

        def distance(found: Declared) -> tuple[int, int]:
            start = outline.tokens[found.name_at].start
            own = start - outline.text.rfind("\n", 0, start)
            return abs(outline.line(found.name_at) - location.line), abs(own - column)

        return min(declared.named.get(name, ()), key=distance, default=None)

    def _is_function(self, decl: int) -> bool:
        """Generic or not, but with a name that Python can spell."""
        slang = self._slang
        if slang.integer("spReflectionDecl_getKind", decl) == DECL_GENERIC:
            generic = slang.pointer("spReflectionDecl_castToGeneric", decl)
            decl = slang.pointer("spReflectionGeneric_GetInnerDecl", generic)
        is_function = slang.integer("spReflectionDecl_getKind", decl) == _DECL_FUNCTION
        name = slang.text("spReflectionDecl_getName", decl)
        return is_function and name.isidentifier() and not GENERATED.search(name)

    def _method_names(self, struct: int) -> list[str]:
        methods = filter(self._is_function, self._children(struct))
        return [self._slang.text("spReflectionDecl_getName", decl) for decl in methods]

    def _is_included_file(self, decl: int, name: str) -> bool:
        """Of the kinds that reflection cannot tell apart, only this one has a name but no line."""
        return bool(name) and not name.startswith("$") and self._location(decl).line <= 0

    def _has(self, decl: int, modifier: int) -> bool:
        return bool(self._slang.pointer("spReflectionDecl_findModifier", decl, modifier))

    def _place(self, decl: int) -> SourceLocation:
        found = SourceLocation()
        method(self._session, _DECL_LOCATION, "int", decl, ctypes.byref(found))
        return found

    def _location(self, decl: int) -> sig.Location:
        found = self._place(decl)
        path = os.path.abspath(reveal(decode(found.path))) if found.path else self._path
        return sig.Location(path, found.line)

    def _declare_type(self, decl: int, name: str, scope: tuple[str, ...]) -> None:
        type_ = self._type(self._slang.pointer("spReflection_getTypeFromDecl", decl))
        if isinstance(type_, sig.Struct | sig.Enum):
            self._types.append(
                sig.TypeDeclaration(name, scope, type_, self._location(decl), self._path)
            )

    def _declare_generic_struct(self, decl: int, name: str, scope: tuple[str, ...]) -> None:
        """Field names only: asking for the length of an array of generic size aborts Slang."""
        fields = tuple(
            sig.Variable(
                self._slang.text("spReflectionVariable_GetName", field), sig.UNINSTANTIATED
            )
            for field in self._fields(self._slang.pointer("spReflection_getTypeFromDecl", decl))
        )
        struct = sig.Struct(".".join((*scope, name)), fields)
        self._types.append(
            sig.TypeDeclaration(name, scope, struct, self._location(decl), self._path)
        )

    def _constant(self, decl: int, name: str, scope: tuple[str, ...]) -> sig.Constant:
        variable = self._slang.pointer("spReflectionDecl_castToVariable", decl)
        type_ = self._variable(variable).type
        is_integer = isinstance(type_, sig.Scalar) and not type_.is_float
        value = self._integer(variable) if is_integer else None
        return sig.Constant(name, scope, type_, value, self._location(decl), self._path)

    def _function(
        self, decl: int, name: str, scope: tuple[str, ...], in_struct: bool, instance: int = 0
    ) -> sig.Function:
        slang = self._slang
        function = instance or slang.pointer("spReflectionDecl_castToFunction", decl)
        handles = (
            slang.pointer("spReflectionFunction_GetUserAttribute", function, i)
            for i in range(slang.integer("spReflectionFunction_GetUserAttributeCount", function))
        )
        attributes = {slang.text("spReflectionUserAttribute_GetName", x): x for x in handles}
        kind: sig.FunctionKind = "function"
        if "S2DKernel" in attributes:
            kind = "kernel"
        elif "S2DTorchEntry" in attributes:
            kind = "torch_entry"
        elif in_struct and not self._has(decl, _STATIC):
            kind = "mutating" if self._has(decl, _MUTATING) else "method"
        parameters = tuple(
            self._variable(slang.pointer("spReflectionFunction_GetParameter", function, i))
            for i in range(slang.integer("spReflectionFunction_GetParameterCount", function))
        )
        location = self._location(decl)
        if any(_holds_view(p.type) for p in parameters) and (marked := self._written_no_diff(decl)):
            parameters = tuple(
                replace(p, no_diff=True) if p.name in marked and _holds_view(p.type) else p
                for p in parameters
            )
        result = self._type(slang.pointer("spReflectionFunction_GetResultType", function))
        name, mark, number = name.partition(OVERLOAD_MARK)
        if shader := self._shader(decl, attributes, parameters):
            kind = "kernel" if shader.stage == "compute" else "stage"
            supplied = {path.partition(".")[0] for path, _, _ in shader.semantics}
            parameters = tuple(p for p in parameters if p.name not in supplied)
        return sig.Function(
            name,
            scope,
            parameters,
            None if result.name == "void" else result,
            self._has(decl, _DIFFERENTIABLE) or "S2DMarked" in attributes,
            location,
            self._path,
            kind,
            mark + number,
            needs_no_marks=kind != "torch_entry",
            shader=shader,
        )

    def _shader(
        self, decl: int, attributes: dict[str, int], parameters: tuple[sig.Variable, ...]
    ) -> sig.Shader | None:
        if STAGE not in attributes and THREADS not in attributes:
            return None
        semantics = supplied_values(parameters, self._as_written(decl), self._semantics)
        return sig.Shader(*stage_and_threads(self._slang, attributes), parameters, tuple(semantics))

    def _semantics(self, struct: sig.Struct) -> Iterator[tuple[sig.Variable, str]]:
        """Of each field, and of those that it inherits."""
        scope = self._scope_of(struct.name, struct.namesake)
        if scope.bases and isinstance(base := self._type_named(scope.bases[0]), sig.Struct):
            yield from self._semantics(base)
        yield from ((field, scope.semantics.get(field.name, "")) for field in struct.fields)

    def _written_no_diff(self, function: int) -> set[str]:
        """Among its parameters. Reflection cannot tell, as Slang adds some by itself."""
        found = self._as_written(function) if self._says_no_diff else None
        return {p.name for p in found.parameters if p.no_diff} if found else set()
