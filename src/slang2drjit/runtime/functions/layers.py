"""The layers of a network, for lowered code: cooperative vectors on the CPU, and loops on the GPU.

There, cooperative vectors would need halves, OptiX, and a copy of the weights in another layout.
A loop runs over the rows of the matrix. It turns a list by one place in each iteration, as that is
cheaper than an index into it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import drjit as dr
from drjit import nn


class Tracer(Protocol):
    """What this needs of a `runtime.Trace`."""

    types: tuple[Any, ...]

    def loop(self, entry: Any, body: Callable[..., Any], firsts: Sequence[Any]) -> Any: ...


class Matrix(NamedTuple):
    """In row-major order from the element `first`, and then a bias for each row if it has them."""

    data: Any
    first: int
    rows: int
    columns: int
    has_bias: bool

    @property
    def biases(self) -> int:
        return self.first + self.rows * self.columns


def has_cooperative_vectors(array: Any) -> bool:
    return dr.backend_v(array) == dr.JitBackend.LLVM


def _are_zero(values: Sequence[Any]) -> bool:
    return all(x.state == dr.VarState.Literal and x[0] == 0 for x in values)


def product(trace: Tracer, matrix: Matrix, transposed: bool, x: Sequence[Any]) -> list[Any]:
    if matrix.data is None or (not matrix.has_bias and _are_zero(x)):
        return [type(x[0])(0) for _ in range(matrix.columns if transposed else matrix.rows)]
    if has_cooperative_vectors(x[0]):
        return _cooperative_product(matrix, transposed, x)
    return (_transposed_in_a_loop if transposed else _product_in_a_loop)(trace, matrix, x)


def _cooperative_product(matrix: Matrix, transposed: bool, x: Sequence[Any]) -> list[Any]:
    def part(first: int, columns: int) -> nn.MatrixView:
        view = nn.MatrixView()
        view.buffer, view.dtype, view.layout = matrix.data, dr.VarType.Float32, "row_major"
        view.shape, view.stride = (matrix.rows, columns), columns
        view.offset, view.size = first, matrix.rows * columns
        return view

    bias = part(matrix.biases, 1) if matrix.has_bias else None
    return list(nn.matvec(part(matrix.first, matrix.columns), nn.CoopVec(*x), bias, transposed))


def _for_each_row(
    trace: Tracer, matrix: Matrix, entry: Any, step: Any, state: Sequence[Any]
) -> list[Any]:
    """`step` takes the row's number and the state, and returns the next state."""

    def body(row: Any, *state: Any) -> tuple[Any, ...]:
        return row + 1 < matrix.rows, row + 1, *step(row, list(state))

    return list(trace.loop(entry, body, (trace.types[2](0), *state))[1:])


def _row(matrix: Matrix, row: Any) -> list[Any]:
    start = row * matrix.columns + matrix.first
    return [dr.gather(type(matrix.data), matrix.data, start + k) for k in range(matrix.columns)]


def _product_in_a_loop(trace: Tracer, matrix: Matrix, x: Sequence[Any]) -> list[Any]:
    real = type(x[0])

    def step(row: Any, y: list[Any]) -> list[Any]:
        total = dr.gather(real, matrix.data, row + matrix.biases) if matrix.has_bias else real(0)
        for weight, value in zip(_row(matrix, row), x, strict=True):
            total = dr.fma(weight, value, total)
        return [*y[1:], total]

    return _for_each_row(trace, matrix, trace.types[0](True), step, [real(0)] * matrix.rows)


def _transposed_in_a_loop(trace: Tracer, matrix: Matrix, x: Sequence[Any]) -> list[Any]:
    def step(row: Any, state: list[Any]) -> list[Any]:
        (value, *waiting), totals = state[: matrix.rows], state[matrix.rows :]
        pairs = zip(_row(matrix, row), totals, strict=True)
        return [*waiting, value, *(dr.fma(weight, value, total) for weight, total in pairs)]

    state = [*x, *[type(x[0])(0)] * matrix.columns]
    return _for_each_row(trace, matrix, trace.types[0](True), step, state)[matrix.rows :]


def add_outer_product(trace: Tracer, matrix: Matrix, active: Any, sides: Sequence[Any]) -> None:
    """`sides` has a value for each row, and then one for each column."""
    left, right = sides[: matrix.rows], sides[matrix.rows :]
    if matrix.data is None or _are_zero(left):
        return

    def add(index: Any, term: Any, active: Any) -> None:
        # All lanes add to one place, which this mode does with one atomic. It would drop a NaN.
        term = dr.select(term == term, term, math.inf)
        dr.scatter_add(matrix.data, term, index, active, mode=dr.ReduceMode.Local)

    def step(row: Any, waiting: list[Any]) -> list[Any]:
        value, start = waiting[0], row * matrix.columns + matrix.first
        matters = ~(value == 0)
        for k, other in enumerate(right):
            add(start + k, value * other, matters)
        if matrix.has_bias:
            add(row + matrix.biases, value, matters)
        return [*waiting[1:], value]

    _for_each_row(trace, matrix, active, step, left)
