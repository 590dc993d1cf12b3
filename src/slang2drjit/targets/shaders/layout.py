"""Where each value lies, in `data.bin` and in a row of the inputs or outputs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model import signature as sig
from ...model.abi import element_of
from ...model.leaves import KINDS, parts

FORMAT = 1
WORD = 4  # bytes
# How a kind is kept in memory. A row has 4 bytes for every scalar, so a double is a float there.
_STORED = {"bool": "u32", "f16": "f32"}
_IN_ROWS = _STORED | {"f64": "f32"}


class Interface(NamedTuple):
    name: str
    inputs: Sequence[sig.Variable]  # the parameters that stay open
    outputs: Sequence[sig.Variable]

    @property
    def result(self) -> sig.Type:
        """Not every language can return an array, or has `out` parameters."""
        first = self.outputs[0].type
        if len(self.outputs) == 1 and not isinstance(first, sig.Array | sig.Matrix):
            return first
        return sig.Struct("results", tuple(self.outputs))


class Stored(NamedTuple):
    """The value of one leaf. A view has a shape, in elements."""

    numbers: NDArray[Any]
    shape: tuple[int, ...] = ()


class Placed(NamedTuple):
    """A stored leaf, as the shader finds it."""

    first: int  # word
    kind: str
    count: int  # type: ignore[assignment]  # of scalars
    shape: tuple[int, ...]
    step: int  # words from one scalar to the next


def stored_kind(kind: str) -> str:
    return _STORED.get(kind, kind)


def row_kind(kind: str) -> str:
    return _IN_ROWS.get(kind, kind)


def scalar_of(type_: sig.Type) -> sig.Scalar:
    if isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
        return scalar_of(type_.element)
    assert isinstance(type_, sig.Scalar | sig.Enum)
    return type_.base if isinstance(type_, sig.Enum) else type_


def shape_of(type_: sig.Type) -> tuple[int, ...] | None:
    """If it is all of one scalar type."""
    if isinstance(type_, sig.Scalar | sig.Enum):
        return ()
    if isinstance(type_, sig.Matrix):
        return type_.rows, type_.columns
    if isinstance(type_, sig.Vector | sig.Array) and (inner := shape_of(type_.element)) is not None:
        return type_.length, *inner
    return None


def is_sampler(type_: sig.Type) -> bool:
    return isinstance(type_, sig.Struct) and any(f.name == "s2d_filter" for f in type_.fields)


def fields(name: str, type_: sig.Type) -> Iterator[tuple[str, sig.Type]]:
    """The parts that have an entry each: views, samplers, and blocks of one scalar type."""
    if isinstance(type_, sig.Struct) and not is_sampler(type_):
        for field in type_.fields:
            yield from fields(f"{name}.{field.name}" if name else field.name, field.type)
    elif isinstance(type_, sig.Array) and shape_of(type_) is None:
        for step, part in parts(type_):
            yield from fields(name + step, part)
    else:
        yield name, type_


def prefix_of(parameter: sig.Variable, function: sig.Function) -> str:
    """A field of the object goes by its own name, unless a parameter has that name too."""
    if parameter.name != "this" or not isinstance(parameter.type, sig.Struct):
        return parameter.name
    names = {p.name for p in function.parameters}
    return "this" if any(field.name in names for field in parameter.type.fields) else ""


def _entry(name: str, type_: str, kind: str, shape: Sequence[int], word: int) -> dict[str, Any]:
    return {"name": name, "type": type_, "scalar": kind, "shape": [*shape], "offset": WORD * word}


def _row(variables: Iterable[sig.Variable]) -> dict[str, Any]:
    entries, words = [], 0
    for name, type_ in (field for x in variables for field in fields(x.name, x.type)):
        kind, shape = row_kind(KINDS[scalar_of(type_).name]), shape_of(type_) or ()
        entries.append(_entry(name, type_.name, kind, shape, words))
        words += math.prod(shape)
    return {"stride": WORD * words, "fields": entries}


def described(interface: Interface, data: "Data") -> dict[str, Any]:
    """The start of `layout.json`."""
    return {
        "format": FORMAT,
        "function": interface.name,
        "threads": 64,
        "group": 0,
        "data": {"binding": 0, "size": WORD * max(data.words, 1), "fields": data.entries},
        "inputs": {"binding": 1, **_row(interface.inputs)},
        "outputs": {"binding": 2, **_row(interface.outputs)},
    }


class Data:
    """The contents of `data.bin`."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.words = 0
        self._arrays: list[NDArray[Any]] = []

    def add(self, name: str, type_: str, kind: str, shape: Sequence[int], numbers: Any) -> Placed:
        kind = stored_kind(kind)
        array = np.ascontiguousarray(numbers, f"<{kind[0]}{int(kind[1:]) // 8}")
        placed = Placed(self.words, kind, array.size, tuple(shape), array.itemsize // WORD)
        self.entries.append(_entry(name, type_, kind, shape, self.words))
        self._arrays.append(array)
        self.words += array.nbytes // WORD
        return placed

    def store(self, name: str, type_: sig.Type, values: Iterator[Stored]) -> Iterator[Placed | int]:
        """For each leaf, its place. A sampler's modes go into the shader as numbers instead."""
        for path, part in fields(name, type_):
            if isinstance(part, sig.Struct):
                yield from (int(next(values).numbers[0]) for _ in part.fields)
            elif isinstance(part, sig.View):
                yield self._view(path, part, next(values))
            else:
                shape, kind = shape_of(part) or (), KINDS[scalar_of(part).name]
                numbers = [next(values).numbers[0] for _ in range(math.prod(shape))]
                first, kind, count, _, step = self.add(path, part.name, kind, shape, numbers)
                yield from (Placed(first + k * step, kind, 1, (), step) for k in range(count))

    def _view(self, name: str, view: sig.View, value: Stored) -> Placed:
        (scalar, width), numbers = element_of(view), value.numbers
        kind = KINDS[scalar.name]
        if isinstance(view, sig.Buffer) and view.raw:
            kind, numbers = "u32", numbers.view(np.uint32)
        shape = value.shape + (width,) * (width > 1)
        return self.add(name, view.name, kind, shape, numbers)._replace(shape=value.shape)

    def content(self) -> bytes:
        """Never empty, since a buffer cannot be."""
        return b"".join(array.tobytes() for array in self._arrays) or bytes(WORD)
