"""Tensors for a function's scalars, vectors and matrices: each pixel of an image is a lane."""

import math
from collections.abc import Iterable
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices.core import unmasked

Shape = tuple[int, ...]


def components(tensor: Any, element: Shape) -> list[Any]:
    """A tensor for each scalar of the vector or matrix that its last axes are."""
    count, flat, shape = math.prod(element), tensor.array, tensor.shape[: -len(element)]
    with unmasked(flat):
        starts = count * dr.arange(dr.uint32_array_t(flat), math.prod(shape))
        return [type(tensor)(dr.gather(type(flat), flat, starts + k), shape) for k in range(count)]


def common_shape(title: str, tensors: Iterable[tuple[str, Any]]) -> Shape | None:
    """That of the lanes. A tensor of one element is a single value, and has no say."""
    shapes = {x.shape: name for name, x in tensors if len(x.array) != 1}
    if len(shapes) > 1:
        listed = ", ".join(f"'{name}' has {shape}" for shape, name in shapes.items())
        raise ArgumentError(f"{title}: tensors must have one shape of lanes, but {listed}.")
    return next(iter(shapes), None)


def as_tensor(type_: sig.Type, value: Any, shape: Shape) -> Any:
    """A result, with the axes of a vector or matrix last. A struct gets a tensor in each field."""
    if isinstance(type_, sig.Struct):
        vars(value).update(
            {f.name: as_tensor(f.type, vars(value)[f.name], shape) for f in type_.fields}
        )
        return value
    if isinstance(type_, sig.Array):
        return [as_tensor(type_.element, x, shape) for x in value]
    if isinstance(type_, sig.Matrix):
        element: Shape = type_.rows, type_.columns
        parts = [value[i][j] for i in range(type_.rows) for j in range(type_.columns)]
    elif isinstance(type_, sig.Vector):
        element, parts = (type_.length,), list(value)
    else:
        return dr.tensor_t(value)(value, shape)
    with unmasked(parts[0]):
        interleaved = dr.zeros(type(parts[0]), len(parts) * math.prod(shape))
        starts = len(parts) * dr.arange(dr.uint32_array_t(interleaved), math.prod(shape))
        for k, part in enumerate(parts):
            dr.scatter(interleaved, part, starts + k)
    return dr.tensor_t(interleaved)(interleaved, (*shape, *element))
