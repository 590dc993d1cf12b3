"""The layers of a network, for lowered code: cooperative vectors on the CPU, and loops on the GPU.

There, cooperative vectors would sum a weight's gradient in a half, which stops growing after a few
thousand terms. A loop runs over the rows of the matrix. What has a value for each row is in a local
array, which leaves the registers to what has one for each column.

A row is read, or added to, in packets. Dr.Jit has those only for an array whose length is a
multiple of theirs, so they go to one that ends with the matrix.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import drjit as dr
from drjit import nn

from ..devices import core

_LONGEST_PACKET = 32


class Tracer(Protocol):
    """What this needs of a `runtime.Trace`."""

    types: tuple[Any, ...]

    def blank(self, type_: Any, length: int) -> Any: ...

    def column(self, elements: Sequence[Any]) -> Any: ...

    def elements(self, column: Any) -> list[Any]: ...

    def read(self, column: Any, index: Any, valid: Any) -> Any: ...

    def write(self, column: Any, index: Any, active: Any, value: Any) -> Any: ...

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

    @property
    def packet(self) -> int:
        """How many weights are taken at once. A recording cannot follow the shorter array."""
        is_frozen = dr.flag(dr.JitFlag.FreezingScope)
        return 1 if is_frozen else math.gcd(self.first, self.columns, _LONGEST_PACKET)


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


def _for_each_row(trace: Tracer, matrix: Matrix, entry: Any, step: Any, first: Any) -> Any:
    """`step` takes a row's number and a state, and returns the next state."""

    def body(row: Any, state: Any) -> tuple[Any, ...]:
        return row + 1 < matrix.rows, row + 1, step(row, state)

    return trace.loop(entry, body, (trace.types[2](0), first))[1]


def _nested(matrix: Matrix) -> Any:
    return sys.modules[type(matrix.data).__module__].ArrayXf


def _reader(matrix: Matrix) -> Callable[[Any], Any]:
    """From the number of a row to its weights."""
    real, nested, data = type(matrix.data), _nested(matrix), matrix.data
    if not core.flags() & core.RECORDING:
        dr.eval(data)
    size = matrix.packet if data.state == dr.VarState.Evaluated else 1
    if size > 1:
        data = dr.reshape(real, data, matrix.biases, shrink=True)

    def row(number: Any) -> Any:
        start = number * (matrix.columns // size) + matrix.first // size
        places = (start + k for k in range(matrix.columns // size))
        if size == 1:
            return nested([dr.gather(real, data, place) for place in places])
        packets = [dr.gather(nested, data, place, shape=(size, len(place))) for place in places]
        return packets[0] if len(packets) == 1 else nested([x for some in packets for x in some])

    return row


def _product_in_a_loop(trace: Tracer, matrix: Matrix, x: Sequence[Any]) -> list[Any]:
    real, weights, vector = type(x[0]), _reader(matrix), _nested(matrix)(list(x))
    always = trace.types[0](True)

    def step(row: Any, y: Any) -> Any:
        total = dr.dot(weights(row), vector)
        if matrix.has_bias:
            total += dr.gather(real, matrix.data, row + matrix.biases)
        return trace.write(y, row, always, total)

    return trace.elements(
        _for_each_row(trace, matrix, always, step, trace.blank(real, matrix.rows))
    )


def _transposed_in_a_loop(trace: Tracer, matrix: Matrix, x: Sequence[Any]) -> list[Any]:
    weights, values, always = _reader(matrix), trace.column(x), trace.types[0](True)

    def step(row: Any, totals: Any) -> Any:
        return dr.fma(weights(row), trace.read(values, row, always), totals)

    zeros = _nested(matrix)([type(x[0])(0)] * matrix.columns)
    return list(_for_each_row(trace, matrix, always, step, zeros))


@functools.cache
def _never(mask: Any) -> Any:
    return dr.opaque(mask, False)


def add_outer_product(trace: Tracer, matrix: Matrix, active: Any, sides: Sequence[Any]) -> None:
    """`sides` has a value for each row, and then one for each column."""
    left, right = sides[: matrix.rows], sides[matrix.rows :]
    if matrix.data is None or _are_zero(left):
        return

    def add(target: Any, index: Any, term: Any, active: Any) -> None:
        # All lanes add to one place, which this mode does with one atomic.
        if dr.backend_v(target) == dr.JitBackend.LLVM:  # there it would drop a NaN
            term = dr.select(term == term, term, math.inf)
        dr.scatter_add(target, term, index, active, mode=dr.ReduceMode.Local)

    def add_nothing(term: Any) -> None:
        add(matrix.data, trace.types[2](0), term, _never(trace.types[0]))

    size = 1 if has_cooperative_vectors(matrix.data) else matrix.packet
    if size > 1:  # the gradient gets memory of its own, and its readers wait for the kernel
        add_nothing(type(matrix.data)(1))
    target = core.start_of(matrix.data, matrix.biases) if size > 1 else matrix.data
    pieces = [right[k : k + size] for k in range(0, matrix.columns, size)]
    packets = [_nested(matrix)(list(piece)) if size > 1 else piece[0] for piece in pieces]

    values, always = trace.column(left), trace.types[0](True)

    def step(row: Any, _: Any) -> tuple[()]:
        value, start = trace.read(values, row, always), row * len(packets) + matrix.first // size
        matters = ~(value == 0)
        for k, packet in enumerate(packets):
            add(target, start + k, packet * value, matters)
        if matrix.has_bias:
            add(matrix.data, row + matrix.biases, value, matters)
        return ()

    _for_each_row(trace, matrix, active, step, ())
    if size > 1:  # Dr.Jit drops writes to an array that nothing refers to
        add_nothing(dr.reshape(type(target), target, 1, shrink=True))
