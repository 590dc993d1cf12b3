"""The threads of a traced launch as Dr.Jit's lanes, and its views as they see them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import drjit as dr

from ..devices.base import Triple
from ..functions.runtime import Trace
from ..functions.views import View
from ..values.views import Shape

# With this many lanes for each element, a gradient is summed in double, as in a real launch.
_CROWDED = 64


class Grid(NamedTuple):
    block: Triple
    blocks: Triple
    lanes: Sequence[int]  # along each axis; the threads past those do nothing
    order: Sequence[int]  # of the axes, the slowest first


class Lanes(Trace):
    def __init__(self, family: Any, grid: Grid) -> None:
        self.number = dr.arange(family.UInt, math.prod(grid.lanes))
        super().__init__(family, self.number)
        self._depth, step = 0, self.width
        positions = [family.UInt(0)] * 3
        # Equal to `number`. Dr.Jit shares it with the offset of a lane's own element.
        self._own = positions[0]
        for axis in (axis for axis in grid.order if grid.lanes[axis] > 1):
            is_slowest, step = step == self.width, step // (count := grid.lanes[axis])
            row = self.number // step if step > 1 else self.number
            positions[axis] = row if is_slowest else row % count
            self._own = self._own * family.UInt(count) + positions[axis]
        self.geometry = [  # see GEOMETRY in targets/drjit/threads.py
            *positions,
            *(x % size for x, size in zip(positions, grid.block, strict=True)),
            *(x // size for x, size in zip(positions, grid.block, strict=True)),
            *map(family.UInt, (*grid.block, *grid.blocks)),
        ]

    def is_dense(self, offset: Any, length: int) -> bool:
        """Whether each lane reaches the element with its own number, and there are no others."""
        return length == self.width and offset.index == self._own.index

    def branch(self, condition: Any, body: Callable[[], Any], types: Sequence[Any]) -> Any:
        """The outermost is nearly always the test of the index, which every lane passes."""
        self._depth += 1
        try:
            return body() if self._depth == 1 else super().branch(condition, body, types)
        finally:
            self._depth -= 1


def _scatter_add(array: Any, value: Any, offset: Any, active: Any) -> None:
    if dr.backend_v(array) == dr.JitBackend.LLVM:  # there Dr.Jit would drop a NaN
        value = dr.select(value == value, value, math.inf)
    dr.scatter_add(array, value, offset, active)


class LaunchView(View):
    """Its shape is constant, since the recording is tied to it."""

    def __init__(self, title: str, data: Any, shape: Shape, element_bytes: int) -> None:
        super().__init__(title, data, shape, element_bytes)
        self.lanes: Lanes
        self._dense_gradient: Any = None

    def extent(self, axis: int) -> Any:
        return self._index(self.shape[axis] if axis < self.rank else 1)

    def stride(self, axis: int) -> Any:
        return self._index(math.prod(self.shape[axis + 1 :]) * self._element_bytes)

    def load(self, type_: Any, offset: Any, valid: Any) -> Any:
        if self.lanes.is_dense(offset, len(self.data)):
            return type_(self.data) & valid
        return super().load(type_, offset, valid)

    def start_gradient(self, may_widen: bool) -> None:
        kind = type(self.data)
        if may_widen and self.lanes.width >= _CROWDED * len(self.data):
            kind = dr.float64_array_t(kind)
        elif may_widen and dr.itemsize_v(kind) == 2:
            kind = dr.float32_array_t(kind)
        self.derivative, self._dense_gradient = dr.zeros(kind, len(self.data)), kind(0)

    def accumulate(self, offset: Any, active: Any, gradient: Any) -> None:
        if self.derivative is None:
            return
        gradient = type(self.derivative)(gradient)
        if self.lanes.is_dense(offset, len(self.data)) and not dr.flag(dr.JitFlag.SymbolicScope):
            self._dense_gradient = self._dense_gradient + (gradient & active)
        else:
            _scatter_add(self.derivative, gradient, offset, active & ~(gradient == 0))

    @property
    def gradient_terms(self) -> tuple[Any, Any]:
        return self.derivative, self._dense_gradient


class Place(NamedTuple):
    """Where the lanes write, for one `abi.Write`."""

    active: Any
    offset: Any
    is_dense: bool
    adds: bool
    is_cell: bool  # no other write of the launch meets it, so Dr.Jit need not keep their order

    def read(self, array: Any) -> Any:
        if self.is_dense:
            return array & self.active
        return dr.gather(type(array), array, self.offset, self.active)

    def written(self, array: Any, value: Any) -> Any:
        """It may change `array`."""
        value = type(array)(value)
        if self.is_dense:
            return dr.select(self.active, array + value if self.adds else value, array)
        if self.adds:
            _scatter_add(array, value, self.offset, self.active)
        else:
            mode = dr.ReduceMode.Permute if self.is_cell else dr.ReduceMode.Auto
            dr.scatter(array, value, self.offset, self.active, mode)
        return array

    def with_one_writer(self, lanes: Lanes, length: int) -> "Place":
        """Of the lanes that store to one element, only one may get its gradient."""
        writers = dr.zeros(type(lanes.number), length)
        dr.scatter(writers, lanes.number, self.offset, self.active)
        return self._replace(active=self.active & (self.read(writers) == lanes.number))
