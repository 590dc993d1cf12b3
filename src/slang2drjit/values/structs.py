"""Python classes for Slang's structs and enums."""

import enum
from typing import Any, ClassVar

from .. import signature as sig
from ..errors import ArgumentError, suggest


class StructValue:
    """A struct's fields, as they were given. The parameter that it is passed to converts them."""

    _slang_type: ClassVar[sig.Struct]

    def __init__(self, *values: Any, **named: Any) -> None:
        title = f"{type(self).__name__}()"
        names = [field.name for field in self._slang_type.fields]
        if len(values) > len(names):
            raise ArgumentError(f"{title} has {len(names)} fields, but got {len(values)} values.")
        given = dict(zip(names, values, strict=False))
        for name, value in named.items():
            if name not in names:
                raise ArgumentError(f"{title} has no field '{name}'. {suggest(name, names)}")
            if name in given:
                raise ArgumentError(f"{title} got two values for the field '{name}'.")
            given[name] = value
        for name in names:
            if name not in given:
                raise ArgumentError(f"{title} is missing the field '{name}'.")
            setattr(self, name, given[name])

    def __repr__(self) -> str:
        fields = (f"{f.name}={getattr(self, f.name)!r}" for f in self._slang_type.fields)
        return f"{type(self).__name__}({', '.join(fields)})"


def python_class(declaration: sig.TypeDeclaration) -> type:
    type_ = declaration.type
    if isinstance(type_, sig.Enum):
        return enum.IntEnum(declaration.name, type_.cases)  # type: ignore[return-value]
    return type(declaration.name, (StructValue,), {"_slang_type": type_})
