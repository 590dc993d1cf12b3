"""Pack a kernel's scalars: numbers by value, Dr.Jit arrays of one element by address."""

import numbers
import struct
from collections.abc import Sequence
from typing import Any

import drjit as dr

from ...model import abi
from ...model.errors import ArgumentError
from .dtypes import DTYPES, backend_of, dtype_of, type_name


class ScalarPacker:
    """For one combination of Python types."""

    def __init__(self, layout: abi.Layout, values: Sequence[Any], titles: Sequence[str]) -> None:
        self._leaves, self._titles = layout.scalars, titles
        self.indirect = [k for k, value in enumerate(values) if backend_of(type(value))]
        # These say nothing of their element type by their Python type.
        self._boxed = [
            k
            for k, value in enumerate(values)
            if hasattr(value, "__dlpack__") and k not in self.indirect
        ]
        codes = []
        for k, (leaf, value) in enumerate(zip(layout.scalars, values, strict=True)):
            dtype = DTYPES[leaf.type.name]
            if k not in self._boxed:
                self._check(k, type(value))
            codes.append("Q" if k in self.indirect else f"{dtype.code}{8 - dtype.size}x")
        self._codes = codes
        self._struct = struct.Struct("<" + "".join(codes))
        self._mask = sum(1 << k for k in self.indirect).to_bytes(8 * layout.mask_words, "little")

    def _check(self, k: int, type_: type) -> None:
        dtype = DTYPES[self._leaves[k].type.name]
        if backend_of(type_):
            fits = dtype_of(type_) == dtype and (dr.is_tensor_v(type_) or dr.depth_v(type_) == 1)
            advice = f"Pass a {dtype.flat} of one element, or a Python number"
        elif dtype.code in "efd":
            fits, advice = issubclass(type_, numbers.Real), "Pass a number"
        else:
            is_bool = dtype.code == "?" and type_.__name__ in ("bool", "bool_")
            fits = is_bool or issubclass(type_, numbers.Integral)
            advice = "Pass True or False" if dtype.code == "?" else "Pass an integer"
        if not fits:
            raise ArgumentError(f"{self._titles[k]}, but got {type_name(type_)}. {advice}.")

    def arrays(self, values: Sequence[Any]) -> list[Any]:
        """The flat arrays of the `indirect` scalars."""
        found = [values[k].array for k in self.indirect]
        for k, array in zip(self.indirect, found, strict=True):
            if len(array) != 1:
                raise ArgumentError(
                    f"{self._titles[k]}, but got {len(array)} elements. Declare a view to pass "
                    "many."
                )
        return found

    def pack(self, values: Sequence[Any], addresses: Sequence[int] = ()) -> bytes:
        if self.indirect or self._boxed:
            values = list(values)
            for k, address in zip(
                self.indirect, addresses or [0] * len(self.indirect), strict=True
            ):
                values[k] = address
            for k in self._boxed:
                if len(getattr(values[k], "shape", "?")) > 0 and tuple(values[k].shape) != (1,):
                    raise ArgumentError(
                        f"{self._titles[k]}, but got an array of shape {values[k].shape}."
                    )
                values[k] = values[k].item()
                self._check(k, type(values[k]))
        try:
            return self._struct.pack(*values) + self._mask
        except (struct.error, OverflowError):
            for title, code, value in zip(self._titles, self._codes, values, strict=True):
                try:
                    struct.pack("<" + code, value)
                except (struct.error, OverflowError):
                    raise ArgumentError(f"{title}, which cannot hold {value}.") from None
            raise
