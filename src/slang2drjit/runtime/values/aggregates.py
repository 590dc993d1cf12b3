"""Take vectors, matrices, arrays, enums and structs apart into scalars and views."""

from collections.abc import Mapping
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError, suggest
from ..devices.core import unmasked
from .dtypes import type_name
from .structs import StructValue, accepted_names, enum_value, fields_of, matrix_of
from .textures import as_texture, is_sampler, sampler_fields


def flatten(type_: sig.Type, value: Any, name: str, views: list[Any], scalars: list[Any]) -> None:
    """Append the leaves of `value`, in the order of `abi.Layout`. A view left out is None."""
    if isinstance(type_, sig.View):
        views.append(as_texture(type_, value))
    elif isinstance(type_, sig.Scalar):
        scalars.append(value)
    elif isinstance(type_, sig.Enum):
        scalars.append(enum_value(type_, value, f"'{name}'"))
    elif isinstance(type_, sig.Struct):
        for field, item in zip(type_.fields, _fields(type_, value, name), strict=True):
            flatten(field.type, item, f"{name}.{field.name}", views, scalars)
    else:
        assert isinstance(type_, sig.Vector | sig.Matrix | sig.Array)
        element, length = _rows(type_)
        value = matrix_of(value) if isinstance(type_, sig.Matrix) else value
        for i, item in enumerate(_items(type_, length, value, name)):
            flatten(element, item, f"{name}[{i}]", views, scalars)


def _rows(type_: sig.Vector | sig.Matrix | sig.Array) -> tuple[sig.Type, int]:
    if isinstance(type_, sig.Matrix):
        return sig.Vector(type_.element, type_.columns), type_.rows
    return type_.element, type_.length


def _items(type_: sig.Type, length: int, value: Any, name: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__getitem__"):
        raise ArgumentError(
            f"'{name}' is {type_.name}, but got {type_name(type(value))}. Pass a sequence."
        )
    try:
        count = len(value)
    except TypeError:  # an array of rank 0
        count = 0
    if count != length:
        raise ArgumentError(f"'{name}' is {type_.name}, which has {length} items, but got {count}.")
    if dr.is_tensor_v(value) and dr.is_jit_v(value):
        with unmasked(value):
            return [value[i] for i in range(length)]
    if dr.is_jit_v(value) and dr.depth_v(value) == 1:
        # Indexing would wait for the device, and lose the gradient.
        with unmasked(value):
            return [dr.gather(type(value), value, i) for i in range(length)]
    return [value[i] for i in range(length)]


def _fields(type_: sig.Struct, value: Any, name: str) -> list[Any]:
    names = [field.name for field in type_.fields]
    if is_sampler(type_):
        value = sampler_fields(type_, value, f"'{name}'")
    elif isinstance(value, StructValue) and value._slang_type.name not in accepted_names(type_):
        raise ArgumentError(f"'{name}' is {type_.name}, but got a {value._slang_type.name}.")
    if isinstance(value := fields_of(value, names), tuple | list):
        return _items(type_, len(names), value, name)
    if not isinstance(value, Mapping):
        raise ArgumentError(
            f"'{name}' is {type_.name}, but got {type_name(type(value))}. Pass a dict of its "
            "fields."
        )
    for field in value:
        if field not in names:
            raise ArgumentError(
                f"'{name}' is {type_.name}, which has no field '{field}'. {suggest(field, names)}"
            )
    for field in type_.fields:
        if field.name not in value and not isinstance(field.type, sig.View):
            raise ArgumentError(
                f"'{name}' is {type_.name}, and its field '{field.name}' is missing."
            )
    return [value.get(field) for field in names]
