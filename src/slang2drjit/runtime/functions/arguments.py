"""Take Python values apart into a function's flat inputs, and put its outputs together."""

import functools
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import drjit as dr
import numpy as np

from ...model import signature as sig
from ...model.errors import ArgumentError, suggest
from ...model.leaves import TYPE_NAMES, FunctionLeaf, parts
from ..devices.select import device_getter
from ..values.dtypes import array_type_of, array_types, backend_of, type_name
from ..values.structs import (
    StructValue,
    accepted_names,
    drjit_type,
    enum_value,
    fields_of,
    matrix_of,
)
from ..values.textures import as_texture, is_sampler, sampler_fields
from . import tensors
from .views import view_maker

Splitter = Callable[[Any, list[Any]], None]  # appends the leaves of a value
Joiner = Callable[[Iterator[Any]], Any]


def describe(value: Any) -> str:
    return value._slang_type.name if isinstance(value, StructValue) else type_name(type(value))


@functools.cache
def _is_scalar(kind: Any) -> bool:
    flat = dr.is_jit_v(kind) and dr.depth_v(kind) == 1
    return flat or issubclass(kind, numbers.Number | np.bool_) or dr.is_tensor_v(kind)


def splitter(title: str, path: str, type_: sig.Type) -> Splitter:
    def refuse(got: str) -> ArgumentError:
        return ArgumentError(f"{title}: '{path}' is {type_.name}, but got {got}.")

    if isinstance(type_, sig.Struct):
        fields = [(f.name, splitter(title, f"{path}.{f.name}", f.type)) for f in type_.fields]
        names = [name for name, _ in fields]
        accepted, takes_modes = accepted_names(type_), is_sampler(type_)

        def split_struct(value: Any, found: list[Any]) -> None:
            if takes_modes:
                value = sampler_fields(type_, value, f"{title}: '{path}'")
            elif isinstance(value, StructValue):
                if value._slang_type.name not in accepted:
                    raise refuse(value._slang_type.name)
                value = fields_of(value, names)
            elif not isinstance(value := fields_of(value, names), Mapping):
                raise refuse(describe(value))
            elif unknown := [key for key in value if key not in names]:
                raise refuse(f"a field '{unknown[0]}'. {suggest(unknown[0], names)}".rstrip("."))
            for name, split in fields:
                if name not in value:
                    raise refuse(f"no field '{name}'")
                split(value[name], found)

        return split_struct
    if isinstance(type_, sig.Enum):
        return lambda value, found: found.append(enum_value(type_, value, f"{title}: '{path}'"))
    if isinstance(type_, sig.Holder):
        return lambda value, found: found.append(as_texture(type_, value))
    if not isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
        return lambda value, found: found.append(value)
    members = [splitter(title, path + step, part) for step, part in parts(type_)]
    count, is_vector = len(members), isinstance(type_, sig.Vector)
    indices = range(count)

    def split_sequence(value: Any, found: list[Any]) -> None:
        if _is_scalar(value.__class__):
            if dr.is_tensor_v(value) and not isinstance(type_, sig.Array):
                shape = (count,) if isinstance(type_, sig.Vector) else (count, type_.columns)
                if value.shape[-len(shape) :] != shape:
                    ending = ", ".join(map(str, shape))
                    raise refuse(f"a tensor of shape {value.shape}, and not (..., {ending})")
                found += tensors.components(value, shape)
            elif is_vector:
                found += [value] * count  # as in Slang
            else:
                raise refuse(describe(value))
            return
        value = value if is_vector else matrix_of(value)
        if (
            isinstance(value, str | Mapping)
            or not hasattr(value, "__len__")
            or getattr(value, "ndim", 1) == 0
        ):
            raise refuse(describe(value))
        if len(value) != count:
            raise refuse(f"{describe(value)} of length {len(value)}")
        if is_vector:
            found += [value[i] for i in indices]
        else:
            for i in indices:
                members[i](value[i], found)

    return split_sequence


def family_of(title: str, values: list[Any], backend: str | None) -> Any:
    """The module, such as `drjit.cuda.ad`, whose types a call runs on."""
    arrays = [kind for kind in map(array_type_of, map(type, values)) if dr.is_jit_v(kind)]
    backends = sorted({str(backend_of(array)) for array in arrays})
    if len(backends) > 1:
        raise ArgumentError(f"{title} got both drjit.cuda and drjit.llvm arrays. Use one kind.")
    if backend and backends and backends != [backend]:
        raise ArgumentError(
            f"{title} got drjit.{backends[0]} arrays, but its module has backend='{backend}'."
        )
    if not backends and not backend:
        raise ArgumentError(
            f"{title} has no Dr.Jit array among its arguments to choose a device by. "
            "Pass one, or load the module with backend='cuda' or backend='llvm'."
        )
    device_getter(backend or backends[0])  # says what to install, if that device is not usable
    differentiable = not arrays or any(map(dr.is_diff_v, arrays))
    return array_types(backend or backends[0], differentiable)


def converter(
    title: str, leaf: FunctionLeaf, family: Any, value: Any
) -> Callable[[Any], Any] | None:
    """What makes an input out of anything that has the type of `value`; None if it is one."""
    subject = f"{title}: '{leaf.path}'"
    if isinstance(leaf.type, sig.View):
        return view_maker(subject, leaf, family, type(value))
    wanted, name = getattr(family, TYPE_NAMES[leaf.kind]), leaf.type.name
    bits = 8 if "8" in name else 16 if "16" in name else int(leaf.kind[1:] if name != "bool" else 1)
    low = -(1 << bits - 1) if leaf.kind[0] == "i" else 0

    def from_integer(number: Any) -> Any:
        if not low <= int(number) < low + (1 << bits):
            raise ArgumentError(f"{subject} is {name}, which cannot hold {number}.")
        return wanted(int(number))

    def from_tensor(tensor: Any) -> Any:
        return wanted(tensor.array)

    if dr.is_jit_v(type(value)) and _is_scalar(value.__class__):
        given, small = dr.type_v(value), bits < 32 and leaf.kind[0] in "iu"
        if given == dr.type_v(wanted) and dr.is_tensor_v(value):
            return from_tensor
        if given == dr.type_v(wanted) and small:
            return lambda x: wanted(x) << 32 - bits >> 32 - bits
        if given == dr.type_v(wanted) or (bits == 8 and given.name.lower() == name[:-2]):
            return None if type(value) is wanted else wanted
        advice = f"Convert it with {wanted.__name__}(...)"
        if dr.is_tensor_v(value):
            advice = f"Convert the tensor with {dr.tensor_t(wanted).__name__}(...)"
        elif leaf.path.endswith("]"):
            advice = f"Give '{leaf.path.rpartition('[')[0]}' elements of type {wanted.__name__}"
        raise ArgumentError(f"{subject} is {name}, but got {describe(value)}. {advice}.")
    if isinstance(value, bool | np.bool_):
        if name == "bool":
            return lambda x: wanted(bool(x))
    elif isinstance(value, numbers.Real) and leaf.type.is_float:
        return lambda x: wanted(float(x))
    elif isinstance(value, numbers.Integral) and name != "bool":
        return from_integer
    raise ArgumentError(f"{subject} is {name}, but got {describe(value)}.")


def joiner(type_: sig.Type, family: Any, classes: Callable[[sig.Struct], type]) -> Joiner:
    if isinstance(type_, sig.Struct):
        cls, members = classes(type_), [joiner(f.type, family, classes) for f in type_.fields]
        return lambda found: cls(*[join(found) for join in members])
    if not isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
        return next
    members = [joiner(part, family, classes) for _, part in parts(type_)]
    if cls := drjit_type(type_, family):
        return lambda found: cls(*[join(found) for join in members])
    return lambda found: [join(found) for join in members]
