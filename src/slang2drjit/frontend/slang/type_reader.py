"""Read the types of variables through Slang's reflection API."""

import ctypes
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...model import signature as sig
from ...model.errors import CompileError
from ...model.limits import MAX_TYPE_DEPTH, MAX_TYPE_FIELDS
from ..declarations import Declarations, Scope, declarations_of
from ..expansion import COPY, PREPARED
from ..prepare import prepare
from ..shipped import texture_modules
from ..sources import Snapshot
from .binding import Binding, decode, take_blob
from .booleans import Booleans
from .resources import buffer_named, holder_named

# Enumerations from slang.h.
_STRUCT, _ARRAY, _MATRIX, _VECTOR, _SCALAR, _ENUM = 1, 2, 3, 4, 5, 20
_NO_DIFF, _OUT, _INOUT = 1, 9, 10
_SCALARS = dict(enumerate(("bool", "int", "uint", "int64_t", "uint64_t", "half", "float"), 2))
_SCALARS |= dict(enumerate(("double", "int8_t", "uint8_t", "int16_t", "uint16_t"), 9))


class TypeReader:
    """`expanded` gives the files with no macros, for what only their text shows."""

    def __init__(
        self, slang: Binding, request: int, files: Snapshot, expanded: Callable[[], Snapshot]
    ) -> None:
        self._expanded = expanded
        self._slang = slang
        self._files = files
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

    def _mentions(self, word: str) -> bool:
        return any(word in text for text in filter(None, self._files.values()))

    def _declarations(self, path: str) -> Declarations:
        text = self._expanded().get(path) or self._files.get(COPY.sub("", path)) or ""
        return declarations_of(text if PREPARED in text else prepare(text))

    def _integer(self, variable: int) -> int | None:
        value = ctypes.c_int64()
        status = self._slang.integer(
            "spReflectionVariable_GetDefaultValueInt", variable, ctypes.byref(value)
        )
        return value.value if status >= 0 else None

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
