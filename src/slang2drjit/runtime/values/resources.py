"""Python values as buffers and the weights of networks."""

import math
from collections.abc import Callable
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError
from .dtypes import type_name

Shape = tuple[int, ...]
Reader = Callable[[Any], tuple[Any, Shape]]


def as_words(value: Any, dtype: str) -> Any:
    """The bytes of a NumPy array of any type, records included."""
    import numpy as np  # only here, since a first load has no other use for it

    if isinstance(value, np.ndarray) and not value.nbytes % 4 and not value.dtype.hasobject:
        return np.frombuffer(value.tobytes(), dtype)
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
