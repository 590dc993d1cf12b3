"""Arrays that a function reads through a view. `View`'s methods belong to the runtime interface."""

import math
from collections.abc import Callable
from typing import Any

import drjit as dr
import numpy as np

from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError, BoundsWarning, warn
from ...model.leaves import KINDS, TYPE_NAMES, FunctionLeaf
from ..values.dtypes import DTYPES, type_name
from ..values.textures import recorded_sizes
from ..values.views import check_shape, form_of


class View:
    """`data` is flat and row-major. The components of a vector element are not part of `shape`."""

    def __init__(self, title: str, data: Any, shape: tuple[int, ...], element_bytes: int) -> None:
        self.title, self.shape, self.rank = title, shape, len(shape)
        self.data = type(data)(dr.detach(data))
        self.tracked: Any = data if dr.grad_enabled(data) else None
        self.derivative: Any = None  # a tangent to read, or a gradient to add to
        self.raw = False  # its words are read as any type
        self.outer_axis = 0  # the first axis of the user's tensor; a texture's has ones before it
        self.recorded_extents: dict[int, Any] = {}  # of later axes, where a replay may have others
        self._index = dr.uint32_array_t(type(data))
        self._element_bytes = element_bytes

    def zeros(self) -> Any:
        """As long as `data`. `dr.freeze` has to see where that length is from."""
        if not dr.flag(dr.JitFlag.FreezingScope):
            return dr.zeros(type(self.data), len(self.data))
        return dr.select((self.data == 0) & (self.data != 0), self.data, 0)

    def extent(self, axis: int) -> Any:
        if axis == self.outer_axis and len(self.data) and dr.flag(dr.JitFlag.FreezingScope):
            # A recording is replayed for other lengths of the first axis.
            known = math.prod(self.shape[k] for k in (axis, *self.recorded_extents))
            row = math.prod(self.recorded_extents.values(), start=len(self.data) // known)
            return self._index(dr.opaque_width(self.data)) // row
        if axis in self.recorded_extents:
            return self._index(self.recorded_extents[axis])
        return self._index(self.shape[axis] if axis < self.rank else 0)

    def stride(self, axis: int) -> Any:
        size = math.prod(self.shape[axis + 1 :]) * self._element_bytes
        return self._index(size if axis < self.rank else 0)

    def spacing(self, indices: int) -> Any:
        """How many elements lie between neighbours along the last of the axes that are indexed."""
        spacing = math.prod(self.shape[indices:])
        if spacing > 1:
            warn(
                f"{self.title} has shape {self.shape}, but is read with {indices} of its "
                f"{self.rank} indices; the others are taken as zero.",
                BoundsWarning,
            )
        return self._index(spacing)

    def load(self, type_: Any, offset: Any, valid: Any) -> Any:
        if not len(self.data):
            return type_(0)
        value = dr.gather(type(self.data), self.data, offset, valid)
        if self.raw and dr.itemsize_v(type_) != 4:
            raise ArgumentError(f"{self.title}: a function reads such a buffer only by 4 bytes.")
        return dr.reinterpret_array(type_, value) if self.raw else type_(value)

    def tangent(self, type_: Any, offset: Any, valid: Any) -> Any:
        if self.derivative is None:
            return type_(0)
        return type_(dr.gather(type(self.data), self.derivative, offset, valid))

    def accumulate(self, offset: Any, active: Any, gradient: Any) -> None:
        if self.derivative is not None:
            dr.scatter_add(
                self.derivative, type(self.data)(gradient), offset, active & ~(gradient == 0)
            )


def view_maker(title: str, leaf: FunctionLeaf, family: Any, kind: type) -> Callable[[Any], View]:
    """What makes a View of any value of the Python type `kind`."""
    assert isinstance(leaf.type, sig.View)
    scalar, length = abi.element_of(leaf.type)
    dtype, declared = DTYPES[scalar.name], f"{title} is {leaf.type.name}"
    form = form_of(kind, abi.Leaf((leaf.path,), leaf.type, False, False), family, declared)

    def read(value: Any) -> tuple[Any, tuple[int, ...]]:
        if form.packs and dr.flag(dr.JitFlag.SymbolicScope):
            raise ArgumentError(
                f"{declared}, but got {type_name(kind)}, which has to be copied, and symbolic code "
                "cannot do that. Make a tensor of it beforehand: TensorXf(x, flip_axes=True)."
            )
        return form.read(value)

    def make_words(value: Any) -> View:
        flat, shape = read(value)
        if dr.itemsize_v(flat) != 4:
            raise ArgumentError(f"{declared}, so a function takes an array of 4-byte numbers.")
        view = View(title, getattr(family, type(flat).__name__)(flat), shape, 4 * length)
        view.raw = True
        return view

    def make(value: Any) -> View:
        if not dtype.suffix and isinstance(value, np.ndarray) and value.dtype == dtype.numpy:
            data = getattr(family, TYPE_NAMES[KINDS[scalar.name]])(
                value.astype(f"{value.dtype.kind}4").ravel()
            )
            shape = read(value)[1]
        elif not dtype.suffix:
            raise ArgumentError(f"{declared}, so it takes a NumPy array of {dtype.numpy}.")
        else:
            flat, shape = read(value)
            data = getattr(family, dtype.flat)(flat)
        check_shape(shape, length, declared)
        view = View(title, data, tuple(shape), dtype.size * length)
        if isinstance(leaf.type, sig.Holder) and leaf.type.kind == "texels":
            view.outer_axis = 3 - leaf.type.sizes[0]
            if dr.flag(dr.JitFlag.FreezingScope) and hasattr(value, "wrap"):
                inner = enumerate(recorded_sizes(value, family)[:-1])
                view.outer_axis = 4 - len(value.shape)
                view.recorded_extents = {2 - k: size for k, size in inner}
        return view

    return make_words if isinstance(leaf.type, sig.Buffer) and leaf.type.raw else make
