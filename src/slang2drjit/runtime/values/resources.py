"""Python values as buffers, textures, samplers and the weights of networks."""

import math
from collections.abc import Callable
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices.core import unmasked
from .dtypes import is_texture, type_name

Shape = tuple[int, ...]
Reader = Callable[[Any], tuple[Any, Shape]]

SAMPLER_FIELDS = ["s2d_filter", "s2d_wrap"]
_FILTERS = {dr.FilterMode.Nearest: 0, dr.FilterMode.Linear: 1}  # as in textures.slang
_WRAPS = {dr.WrapMode.Repeat: 0, dr.WrapMode.Clamp: 1, dr.WrapMode.Mirror: 2}


def as_words(value: Any) -> Any:
    """The bytes of a NumPy array of any type, records included."""
    import numpy as np  # only here, since a first load has no other use for it

    if isinstance(value, np.ndarray) and not value.nbytes % 4 and not value.dtype.hasobject:
        return np.frombuffer(value.tobytes(), np.uint32)
    return value


def buffer_reader(read: Reader, buffer: sig.Buffer, title: str) -> Reader:
    """A buffer has rank 1, whatever the shape of its array."""
    assert isinstance(buffer.element, sig.Scalar)
    size = buffer.element.size * buffer.width

    def read_elements(value: Any) -> tuple[Any, Shape]:
        flat, shape = read(value)
        count, rest = divmod(len(flat) * dr.itemsize_v(flat), size)
        rows = {math.prod(shape[axis:]) for axis in range(1, len(shape))}
        if rest or (rows and buffer.width not in {1, *rows} and not buffer.raw):
            unit = f"{size} bytes" if buffer.raw else f"{buffer.width} numbers"
            raise ArgumentError(
                f"{title}, whose elements are {unit} each, but got shape {shape} of "
                f"{type_name(type(flat))}."
            )
        return flat, (count,)

    return read_elements


def check_weights(given: int, count: int, title: str) -> None:
    if given != count:
        raise ArgumentError(f"{title}, which has {count} weights, but got {given}.")


def weights_reader(read: Reader, holder: sig.Holder, title: str) -> Reader:
    count = holder.weight_count

    def read_weights(value: Any) -> tuple[Any, Shape]:
        flat, _ = read(value)
        check_weights(len(flat), count, title)
        return flat, (count,)

    return read_weights


def texture_reader(type_: type, holder: sig.Holder, types: Any, title: str) -> Reader:
    """Slang sees floats of shape (depth, height, width, channels)."""
    dimensions, channels = holder.sizes
    wanted = f"Texture{dimensions}f"

    def read_tensor(tensor: Any) -> tuple[Any, Shape]:
        if tensor.shape[dimensions:] != (channels,) or 0 in tensor.shape:
            raise ArgumentError(
                f"{title}, which has {channels} channels, but got shape {tensor.shape}."
            )
        return types.Float(tensor.array), (1,) * (3 - dimensions) + tensor.shape

    if dr.is_jit_v(type_) and dr.is_tensor_v(type_) and dr.type_v(type_) == dr.VarType.Float32:
        return read_tensor
    if not is_texture(type_) or type_.__name__.removeprefix(wanted) not in ("", "16", "8u"):
        raise ArgumentError(
            f"{title}, but got {type_name(type_)}. "
            f"Pass a Dr.Jit {wanted}, {wanted}16 or {wanted}8u, or a TensorXf."
        )

    def read(texture: Any) -> tuple[Any, Shape]:
        # The texture keeps what it works out here, which must not belong to a loop or a branch.
        is_symbolic = dr.flag(dr.JitFlag.SymbolicScope)
        with dr.scoped_set_flag(dr.JitFlag.SymbolicScope, False), unmasked(types.Float):
            tensor = texture.tensor()
            if is_symbolic:
                dr.eval(tensor)
        texels, shape = read_tensor(tensor)
        if type_.__name__.endswith("8u"):
            texels = _from_srgb(texels / 255, channels) if texture.srgb() else texels / 255
        return texels, shape

    return read


def _from_srgb(x: Any, channels: int) -> Any:
    is_alpha = dr.arange(dr.uint32_array_t(x), len(x)) % channels == 3
    return dr.select(is_alpha, x, dr.select(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4))


def sampler_fields(value: Any, subject: str) -> dict[str, int]:
    if not is_texture(type(value)):
        raise ArgumentError(
            f"{subject} is SamplerState, but got {type_name(type(value))}. Pass a Dr.Jit texture, "
            "whose filter and wrap modes it takes."
        )
    return {"s2d_filter": _FILTERS[value.filter_mode()], "s2d_wrap": _WRAPS[value.wrap_mode()]}
