"""The forms in which Python can hold a view: how each is read as flat data, and written back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import drjit as dr

from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices.core import unmasked
from . import resources, textures
from .dtypes import DTYPES, backend_of, dtype_of, is_texture, type_name
from .foreign import import_array, is_foreign
from .resources import Reader
from .resources import Shape as Shape


class Form(NamedTuple):
    read: Reader  # the flat array, and the shape as the kernel sees it
    write: Callable[[Any, Any], None] | None  # make the Python object show a new flat array
    is_tensor: bool = False
    packs: bool = False  # the flat array is a copy, so a change in place must be written back too


def _read_flat(array: Any) -> tuple[Any, Shape]:
    return array, (len(array),)


def _write_flat(array: Any, new: Any) -> None:
    array[:] = new


def _read_tensor(tensor: Any) -> tuple[Any, Shape]:
    return tensor.array, tensor.shape or (1,)


def _write_tensor(tensor: Any, new: Any) -> None:
    tensor.array[:] = new


def components(value: Any) -> list[Any]:
    """The flat arrays that a Dr.Jit array or tensor is made of, which show an update of it."""
    if dr.is_tensor_v(value):
        return [value.array]
    return [value] if dr.depth_v(value) == 1 else [c for part in value for c in components(part)]


def _read_nested(value: Any) -> tuple[Any, Shape]:
    parts, width = components(value), dr.width(value)
    flat = dr.zeros(type(parts[0]), width * len(parts))
    first = dr.arange(dr.uint32_array_t(flat), width) * len(parts)
    with unmasked(flat):
        for number, part in enumerate(parts if width else ()):
            dr.scatter(flat, part, first + number, mode=dr.ReduceMode.Permute)
    return flat, (width, *value.shape[:-1])


def _write_nested(value: Any, new: Any) -> None:
    parts = components(value)
    first = dr.arange(dr.uint32_array_t(new), len(new) // len(parts)) * len(parts)
    with unmasked(new):
        for number, part in enumerate(parts):
            part[:] = dr.gather(type(new), new, first + number, mode=dr.ReduceMode.Permute)


FLAT = Form(_read_flat, _write_flat)
_TENSOR = Form(_read_tensor, _write_tensor, is_tensor=True)
_NESTED = Form(_read_nested, _write_nested, packs=True)


def form_of(type_: type, leaf: abi.Leaf, types: Any, title: str) -> Form:
    """`title` starts an error: which parameter this is, and of what type."""
    scalar, length = abi.element_of(leaf.type)
    dtype, view = DTYPES[scalar.name], leaf.type
    if isinstance(view, sig.Holder) and view.kind == "texels":
        return Form(textures.texture_reader(type_, view, types, title), None)
    raw = isinstance(view, sig.Buffer) and view.raw
    if backend_of(type_) and not is_texture(type_):
        if (found := dtype_of(type_)) != dtype and not raw:
            declared = leaf.type.name.replace(scalar.name, found.slang if found else "...")
            kind = f"TensorX{dtype.suffix}" if dr.is_tensor_v(type_) else dtype.flat
            conversion = (
                f"Convert it with {kind}({leaf.name})" if dtype.suffix else "Pass a NumPy array"
            )
            if found and not sig.Scalar(found.slang).is_float:
                declared = declared.removeprefix("Diff")
            raise ArgumentError(
                f"{title}, but got {type_name(type_)}. {conversion}, or declare {declared}."
            )
        form = _TENSOR if dr.is_tensor_v(type_) else _NESTED if dr.depth_v(type_) > 1 else FLAT
    elif is_foreign(type_):

        def read(value: Any) -> tuple[Any, Shape]:
            value = resources.as_words(value, dtype.numpy) if raw else value
            flat, shape = import_array(value, dtype, types, title)
            return flat, shape or (1,)

        form = Form(read, None)
    else:
        raise ArgumentError(f"{title}, but got {type_name(type_)}. Pass a Dr.Jit array or tensor.")
    if isinstance(view, sig.Buffer) and view.dimensions:
        return form._replace(read=textures.image_reader(form.read, view, title))
    if isinstance(view, sig.Buffer):
        return form._replace(read=resources.buffer_reader(form.read, view, title))
    if isinstance(view, sig.Holder):
        return form._replace(read=resources.weights_reader(form.read, view, title))
    return form if length == 1 else form._replace(read=_vector_reader(form.read, length, title))


def _vector_reader(read: Reader, length: int, title: str) -> Reader:
    def read_vectors(value: Any) -> tuple[Any, Shape]:
        flat, shape = read(value)
        if shape[-1] != length:
            raise ArgumentError(
                f"{title}, but got shape {shape}. Pass vectors of {length} components, or a tensor "
                f"whose last axis has that length."
            )
        return flat, shape[:-1] or (1,)

    return read_vectors


def wrapper_of(leaf: abi.Leaf, types: Any, like_tensor: bool) -> Callable[[Any, Shape], Any]:
    """What makes the Python value of an output that was allocated."""
    scalar, length = abi.element_of(leaf.type)
    suffix = DTYPES[scalar.name].suffix
    tensor = getattr(types, f"TensorX{suffix}")

    def wrap(flat: Any, shape: Shape) -> Any:
        if abi.texture_rank(leaf.type):
            return tensor(flat, (*shape, length))
        if like_tensor or len(shape) > 1 or length > 4:
            return tensor(flat, shape if length == 1 else (*shape, length))
        if length == 1:
            return flat
        with unmasked(flat):
            return dr.unravel(getattr(types, f"Array{length}{suffix}"), flat)

    return wrap


def check_shape(shape: Shape, length: int, title: str) -> None:
    if len(shape) > abi.MAX_RANK:
        raise ArgumentError(f"{title}, and has shape {shape}. The highest rank is {abi.MAX_RANK}.")
    if max(math.prod(shape) * length, *shape) >> 32:
        raise ArgumentError(
            f"{title}, and has shape {shape}. Dr.Jit holds fewer than 2^32 numbers."
        )
