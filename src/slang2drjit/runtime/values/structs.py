"""Python classes for Slang's structs and enums."""

import enum
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ...model import signature as sig
from ...model.errors import ArgumentError, suggest
from ...model.leaves import KINDS, TYPE_NAMES

_RESERVED = re.compile(r"_\w*_|mro")  # by Python's enums; such a case is passed as a string
REPORTS = "_slang_reports"  # a field that only `dr.freeze` sees, and sets in a struct that it makes


class StructValue:
    """A struct's fields, as they were given. The parameter that it is passed to converts them."""

    _slang_type: ClassVar[sig.Struct]
    _slang_title: ClassVar[str]
    _initial_values: ClassVar[Any]  # returns a dict of the fields that have one

    def __init__(self, /, *values: Any, **named: Any) -> None:
        names = [field.name for field in self._slang_type.fields]
        if not named and len(values) == len(names):
            vars(self).update(zip(names, values, strict=True))
            return
        if not named and not values:
            # Dr.Jit makes a PyTree empty and then fills it, which must not start a build.
            vars(self).update({f.name: None for f in self._slang_type.fields if not f.has_default})
            return
        title = self._slang_title
        if len(values) > len(names):
            raise ArgumentError(f"{title} has {len(names)} fields, but got {len(values)} values.")
        given = dict(zip(names, values, strict=False))
        for name, value in named.items():
            if name not in names:
                raise ArgumentError(f"{title} has no field '{name}'. {suggest(name, names)}")
            if name in given:
                raise ArgumentError(f"{title} got two values for the field '{name}'.")
            given[name] = value
        for field in self._slang_type.fields:
            if field.name not in given and not field.has_default:
                raise ArgumentError(f"{title} is missing the field '{field.name}'.")
        initial = self._initial_values() if len(given) < len(names) else {}
        vars(self).update({name: given.get(name, initial.get(name)) for name in names})

    def __getattr__(self, name: str) -> Any:
        """A field that has not been set has its initial value."""
        if any(field.name == name and field.has_default for field in self._slang_type.fields):
            return vars(self).setdefault(name, self._initial_values()[name])
        raise AttributeError(f"{type(self).__name__} has no field or method '{name}'.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == REPORTS:
            return
        if name not in vars(self):
            names = [field.name for field in self._slang_type.fields]
            if name not in names:
                raise ArgumentError(
                    f"{type(self).__name__} has no field '{name}'. {suggest(name, names)}"
                )
        vars(self)[name] = value

    def __repr__(self) -> str:
        fields = (f"{f.name}={getattr(self, f.name)!r}" for f in self._slang_type.fields)
        return f"{type(self).__name__}({', '.join(fields)})"


class _FieldTypes:
    """`DRJIT_STRUCT`, made when Dr.Jit first asks for it."""

    def __init__(self, make: Callable[[], dict[str, Any]]) -> None:
        self._make = functools.cache(make)

    def __get__(self, *_: object) -> dict[str, Any]:
        return self._make()

    def __reduce__(self) -> tuple[Any, ...]:  # Ray's pickler copies a class that a closure holds
        return dict, (self._make(),)


def drjit_type(type_: sig.Type, family: Any) -> Any:
    """The array type in `family`, such as `drjit.cuda.ad`, that stands for a Slang type, if any."""
    element = type_.base if isinstance(type_, sig.Enum) else getattr(type_, "element", type_)
    if not isinstance(element, sig.Scalar) or isinstance(type_, sig.Array | sig.View):
        return None
    kind = KINDS[element.name]
    suffix = "b" if kind == "bool" else kind.removesuffix("32")
    if isinstance(type_, sig.Vector):
        return getattr(family, f"Array{type_.length}{suffix}")
    if isinstance(type_, sig.Matrix):  # Dr.Jit's are square, and of floats
        return (
            getattr(family, f"Matrix{type_.rows}{suffix}", None)
            if type_.rows == type_.columns
            else None
        )
    return getattr(family, TYPE_NAMES[kind])


def python_class(
    declaration: sig.TypeDeclaration,
    backend: str | None,
    classes: Callable[[sig.Struct], type],
    initial_values: Callable[[], dict[str, Any]],
) -> type:
    """`classes` gives those of nested structs."""
    type_ = declaration.type
    if isinstance(type_, sig.Enum):
        cases = [case for case in type_.cases if not _RESERVED.fullmatch(case[0])]
        return enum.IntEnum(declaration.name, cases)  # type: ignore[return-value]

    def field_types() -> dict[str, Any]:
        """Only functions that make a value, such as `dr.zeros`, look at the types."""
        import drjit as dr

        on_gpu = backend == "cuda" if backend else dr.has_backend(dr.JitBackend.CUDA)
        family = dr.cuda.ad if on_gpu else dr.llvm.ad
        return {
            f.name: classes(f.type)
            if isinstance(f.type, sig.Struct)
            else drjit_type(f.type, family) or list
            for f in type_.fields
        }

    members = {"_slang_type": type_, "DRJIT_STRUCT": _FieldTypes(field_types)}
    where = f" ({declaration.location})" if declaration.location else ""
    members["_slang_title"] = f"{declaration.name}(){where}"
    members["_initial_values"] = staticmethod(initial_values)
    return type(declaration.name, (StructValue,), members)


def fields_of(value: Any, names: list[str]) -> Any:
    """A mapping, if `value` has named fields. Of one such as `mi.Ray3f`, only those in `names`."""
    if isinstance(value, StructValue):
        return {field.name: getattr(value, field.name) for field in value._slang_type.fields}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if own := getattr(value, "DRJIT_STRUCT", None):
        return {name: getattr(value, name) for name in names if name in own}
    if own := getattr(value, "__dataclass_fields__", None):
        return {name: getattr(value, name) for name in own}
    return value


def matrix_of(value: Any) -> Any:
    """A transform of Mitsuba's stands for its matrix."""
    return getattr(value, "matrix", value) if hasattr(value, "inverse_transpose") else value


def as_given(type_: sig.Type, value: Any) -> sig.Type:
    """With the type of the struct that `value` has for each interface; else `type_` itself."""
    if isinstance(type_, sig.Opaque) and isinstance(value, StructValue):
        type_ = value._slang_type
    if not isinstance(type_, sig.Struct) or not _has_interface(type_):
        return type_
    if not isinstance(given := fields_of(value, [f.name for f in type_.fields]), Mapping):
        return type_
    fields = (
        replace(
            f,
            type=as_given(f.type, given.get(f.name)),
            for_interface=isinstance(f.type, sig.Opaque),
        )
        for f in type_.fields
    )
    return replace(type_, fields=tuple(fields))


def _has_interface(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Struct):
        return any(_has_interface(field.type) for field in type_.fields)
    return isinstance(type_, sig.Opaque) and type_ != sig.UNINSTANTIATED


def accepted_names(type_: sig.Struct) -> tuple[str, str]:
    """A value that was made without generic arguments suits any."""
    return type_.name, type_.name.partition("<")[0]


def enum_value(type_: sig.Enum, value: Any, subject: str) -> Any:
    cases = dict(type_.cases)
    if isinstance(value, str):
        if value not in cases:
            raise ArgumentError(
                f"{subject} is {type_.name}, which has no case '{value}'. {suggest(value, cases)}"
            )
        return cases[value]
    if isinstance(value, enum.Enum) and cases.get(value.name) != value.value:
        raise ArgumentError(f"{subject} is {type_.name}, but got {value!r}.")
    return value.value if isinstance(value, enum.Enum) else value
