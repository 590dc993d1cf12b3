"""Read a checked module's declarations through Slang's reflection API."""

import ctypes
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...model import signature as sig
from ...model.errors import CompileError
from ...model.limits import MAX_TYPE_DEPTH, MAX_TYPE_FIELDS
from ..comments import description
from ..declarations import Declarations, Declared, Scope, declarations_of
from ..expansion import COPY, PREPARED
from ..markers.shells import GENERATED
from ..prepare import OVERLOAD_MARK, prepare
from ..shaders import CBUFFER, STAGE, THREADS, supplied_values
from ..shipped import texture_modules
from ..sources import Snapshot, reveal
from .binding import Binding, SourceLocation, decode, method, release, take_blob
from .booleans import Booleans
from .parameters import read_globals, stage_and_threads
from .resources import buffer_named, holder_named

# Enumerations and virtual table slots from slang.h.
DECL_STRUCT, _DECL_FUNCTION, DECL_GENERIC, _DECL_VARIABLE = 1, 2, 4, 5
_DECL_NAMESPACE, _DECL_ENUM, _DECL_OTHER = 6, 7, 0
_STRUCT, _ARRAY, _MATRIX, _VECTOR, _SCALAR, _ENUM = 1, 2, 3, 4, 5, 20
_NO_DIFF, _STATIC, _CONST, _DIFFERENTIABLE, _MUTATING, _OUT, _INOUT = 1, 2, 3, 6, 7, 9, 10
_SCALARS = dict(enumerate(("bool", "int", "uint", "int64_t", "uint64_t", "half", "float"), 2))
_SCALARS |= dict(enumerate(("double", "int8_t", "uint8_t", "int16_t", "uint16_t"), 9))
_MODULE_COUNT, _MODULE_AT, _DECL_LOCATION = 17, 18, 23
_MODULE_PATH, _MODULE_DECL = 23, 28


def _holds_view(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Struct):
        return any(_holds_view(field.type) for field in type_.fields)
    return (
        _holds_view(type_.element) if isinstance(type_, sig.Array) else isinstance(type_, sig.View)
    )


class Reflection:
    """`expanded` gives the files with no macros, for what only their text shows."""

    def __init__(
        self, slang: Binding, request: int, files: Snapshot, expanded: Callable[[], Snapshot]
    ) -> None:
        self._expanded = expanded
        self._slang = slang
        self._request = request
        self._files = files
        self._session = slang.output("spCompileRequest_getSession", request)
        release(self._session)  # the request keeps it alive
        self._layout = slang.pointer("spGetReflection", request)
        self._differentiable = slang.pointer(
            "spReflection_FindTypeByName", self._layout, "IDifferentiable"
        )
        self._booleans = Booleans(files)
        self._known: dict[int, sig.Type] = {}
        self._namesakes: dict[int, int] = {}  # by handle
        self._struct_files: dict[tuple[tuple[str, ...], int], str] = {}  # by path and namesake
        self._pointed_to: set[int] = set()
        self._extents: dict[int, tuple[int, int]] = {}  # by id: a type's depth and fields
        self._depth = 0
        self._path = self._why_no_textures = ""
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

    def _mentions(self, word: str) -> bool:
        return any(word in text for text in filter(None, self._files.values()))

    def _declarations(self, path: str) -> Declarations:
        text = self._expanded().get(path) or self._files.get(COPY.sub("", path)) or ""
        return declarations_of(text if PREPARED in text else prepare(text))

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

    def _integer(self, variable: int) -> int | None:
        value = ctypes.c_int64()
        status = self._slang.integer(
            "spReflectionVariable_GetDefaultValueInt", variable, ctypes.byref(value)
        )
        return value.value if status >= 0 else None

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

    def _scope_of(self, struct: str, namesake: int) -> Scope:
        """As it is written. It is empty for a struct that is not the user's."""
        path = tuple(re.sub("<.*>", "", struct).split("."))
        files = (self._struct_files.get((path, namesake), ""), *self._files)
        scopes = (scope for file in files if file for scope in self._declarations(file).scopes)
        own = (scope for scope in scopes if scope.path == path and scope.keyword == "struct")
        return next(own, Scope("struct", path))

    def _variable(self, variable: int) -> sig.Variable:
        slang = self._slang

        def has(modifier: int) -> bool:
            return bool(slang.pointer("spReflectionVariable_FindModifier", variable, modifier))

        type_ = self._type(slang.pointer("spReflectionVariable_GetType", variable))
        return sig.Variable(
            slang.text("spReflectionVariable_GetName", variable),
            type_,
            # Slang adds `no_diff` by itself to whatever cannot be differentiated.
            no_diff=has(_NO_DIFF) and sig.is_differentiable(type_),
            direction="inout" if has(_INOUT) else "out" if has(_OUT) else "in",
            has_default=slang.flag("spReflectionVariable_HasDefaultValue", variable),
        )

    def _type(self, handle: int) -> sig.Type:
        if handle not in self._known:
            self._depth += 1
            if self._depth > MAX_TYPE_DEPTH:
                raise CompileError(f"{self._path}: types may nest at most {MAX_TYPE_DEPTH} deep.")
            self._known[handle] = self._read_type(handle)
            self._depth -= 1
            self._measure(self._known[handle])
        return self._known[handle]

    def _measure(self, type_: sig.Type) -> None:
        """Structs that share parts are cheap to declare, but not to spell out."""
        if isinstance(type_, sig.Struct):
            parts = [field.type for field in type_.fields]
        else:
            parts = [type_.element] if isinstance(type_, sig.Array) else []
        extents = [self._extents.get(id(part), (0, 0)) for part in parts]
        depth = max((below + 1 for below, _ in extents), default=0)
        fields = sum(count + 1 for _, count in extents)
        if depth > MAX_TYPE_DEPTH or fields > MAX_TYPE_FIELDS:
            raise CompileError(
                f"{self._path}: error: '{type_.name}' is too large. Types may nest at most "
                f"{MAX_TYPE_DEPTH} deep, with {MAX_TYPE_FIELDS:,} fields in all."
            )
        self._extents[id(type_)] = depth, fields

    def _written_no_diff(self, function: int) -> set[str]:
        """Among its parameters. Reflection cannot tell, as Slang adds some by itself."""
        found = self._as_written(function) if self._says_no_diff else None
        return {p.name for p in found.parameters if p.no_diff} if found else set()

    @functools.cached_property
    def _says_no_diff(self) -> bool:
        return self._mentions("no_diff")

    @functools.cached_property
    def _members(self) -> set[tuple[str, str]]:
        """Each field with a [DerivativeMember], and the field of the Differential that it names."""
        paths = self._files if self._mentions("DerivativeMember") else ()
        scopes = (scope for path in paths for scope in self._declarations(path).scopes)
        return {pair for scope in scopes for pair in scope.members.items()}

    def _read_type(self, handle: int) -> sig.Type:
        slang = self._slang
        kind = slang.integer("spReflectionType_GetKind", handle)
        name = decode(take_blob(slang.output("spReflectionType_GetFullName", handle)))
        name = re.sub(r", ?S2DGradient<\w+>", "", name)  # as the user would write it
        name = self._booleans.restore(name)
        if buffer := buffer_named(name, functools.partial(self._element, handle)):
            return buffer
        if kind == _SCALAR:
            scalar = _SCALARS.get(slang.integer("spReflectionType_GetScalarType", handle))
            return sig.Scalar(scalar) if scalar else sig.Opaque(name)
        if kind == _STRUCT:
            found = self._struct(handle, name)
            number = self._namesakes.get(handle, 0)
            return replace(found, namesake=number) if isinstance(found, sig.Struct) else found
        if kind not in (_ARRAY, _VECTOR, _MATRIX, _ENUM):
            return sig.Opaque(name, self._why_no_textures * bool(texture_modules(name)))
        element = self._type(slang.pointer("spReflectionType_GetElementType", handle))
        length = slang.size("spReflectionType_GetSpecializedElementCount", handle, self._layout)
        if kind == _ARRAY and 0 < length < 1 << 32:
            return sig.Array(element, length)
        if not isinstance(element, sig.Scalar) or kind == _ARRAY:
            return sig.Opaque(name)
        if kind == _VECTOR:
            return sig.Vector(element, length)
        if kind == _MATRIX:
            rows = slang.integer("spReflectionType_GetRowCount", handle)
            return sig.Matrix(
                element, rows, slang.integer("spReflectionType_GetColumnCount", handle)
            )
        cases = [
            (slang.text("spReflectionVariable_GetName", case), self._integer(case) or 0)
            for case in self._fields(handle)
        ]
        return sig.Enum(name, element, tuple(cases))

    def _element(self, buffer: int, name: str) -> sig.Type | None:
        """Two modules may have a struct of that name, but a pointer has no other way to tell."""
        own = self._slang.pointer("spReflectionType_GetResourceResultType", buffer)
        return self._type_named(name, own if own in self._namesakes else 0)

    def _type_named(self, name: str, handle: int = 0) -> sig.Type | None:
        """None if it points to itself, as the node of a list does."""
        handle = handle or self._slang.pointer("spReflection_FindTypeByName", self._layout, name)
        if not handle or handle in self._pointed_to:
            return None
        self._pointed_to.add(handle)
        element = self._type(handle)
        self._pointed_to.remove(handle)
        return element

    def _fields(self, handle: int) -> Iterator[int]:
        for i in range(self._slang.integer("spReflectionType_GetFieldCount", handle)):
            yield self._slang.pointer("spReflectionType_GetFieldByIndex", handle, i)

    def _generic_argument(self, handle: int) -> sig.Type:
        generic = self._slang.pointer("spReflectionType_GetGenericContainer", handle)
        first = self._slang.pointer("spReflectionGeneric_GetTypeParameter", generic, 0)
        concrete = self._slang.pointer("spReflectionGeneric_GetConcreteType", generic, first)
        return self._type(concrete) if concrete else sig.Opaque("T")

    def _struct(self, handle: int, name: str) -> sig.Type:
        plain_name = self._slang.text("spReflectionType_GetName", handle)
        if plain_name in ("TensorView", "DiffTensorView"):
            return sig.View(self._generic_argument(handle), plain_name == "DiffTensorView")
        if plain_name in ("TorchTensor", "DescriptorHandle"):
            return sig.Opaque(name)
        fields = [self._variable(field) for field in self._fields(handle)]
        if holder := holder_named(name, fields):
            return holder
        if any(isinstance(f.type, sig.Buffer) for f in fields) and self._says_no_diff:
            marked = self._scope_of(name, self._namesakes.get(handle, 0)).no_diff
            fields = [replace(f, no_diff=f.no_diff or f.name in marked) for f in fields]
        if not self._slang.flag(
            "spReflection_isSubType", self._layout, handle, self._differentiable
        ):
            return sig.Struct(name, tuple(fields))
        differential = self._slang.pointer(
            "spReflection_FindTypeByName", self._layout, f"{name}.Differential"
        )
        if not differential:
            return sig.Struct(name, tuple(fields), differentiable=True)
        varying = {
            self._slang.text("spReflectionVariable_GetName", f) for f in self._fields(differential)
        }
        # A field's `no_diff` shows only in its absence from the differential type.
        varying |= {ours for ours, theirs in self._members if theirs in varying}
        fields = [
            replace(f, no_diff=f.name not in varying) if sig.is_differentiable(f.type) else f
            for f in fields
        ]
        return sig.Struct(name, tuple(fields), differentiable=True)
