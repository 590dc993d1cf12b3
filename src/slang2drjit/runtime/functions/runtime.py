"""All that lowered code relies on, besides Dr.Jit and NumPy. Bundles keep it: only add here.

Lowered code is a Python module with:

    FORMAT    the version of this interface that it was written for
    SITES     its checks, from number 1: ("view" or "store", location, input, axis),
              ("array", location, length), ("iterations", location, bound)
              or ("nan", location, whether it was given, mode)
    REFUSALS  from version 2: (inputs, message) for each derivative that cannot be followed
    EXACT     from version 2: whether it runs with Dr.Jit's FastMath off
    run(c: Trace, inputs, seeds) -> (outputs, fault)

Inputs are flat arrays and `views.View`s. `fault` is None, or for each lane the number of a check
that failed (zero if none did) and the index at which it did.
"""

import functools
import gc
import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import drjit as dr

from ...model.abi import LONGEST_RECORDED_TABLE
from ...model.errors import BundleError, UnsupportedCapability
from ...model.leaves import TYPE_NAMES
from . import elementary, layers

FORMAT = 2

_SHORT_COLUMN = 8
_LONGEST_UNROLLED_FILL = 64
_FAST_MATH = dr.JitFlag.FastMath


class Code(NamedTuple):
    run: Callable[..., tuple[list[Any], Any]]
    sites: tuple[tuple[Any, ...], ...]
    refusals: tuple[tuple[tuple[int, ...], str], ...]
    is_exact: bool

    def call(self, trace: "Trace", inputs: list[Any], seeds: list[Any]) -> tuple[list[Any], Any]:
        if is_relaxed := self.is_exact and dr.flag(_FAST_MATH):
            dr.set_flag(_FAST_MATH, False)
        try:
            return self.run(trace, inputs, seeds)
        finally:
            if is_relaxed:
                dr.set_flag(_FAST_MATH, True)


def load(source: bytes, title: str) -> Code:
    names: dict[str, Any] = {}
    exec(compile(source, f"<lowered {title}>", "exec"), names)
    if names["FORMAT"] > FORMAT:
        raise BundleError(f"{title} was built by a newer slang2drjit. Upgrade, or build it again.")
    return Code(names["run"], names["SITES"], names.get("REFUSALS", ()), names.get("EXACT", False))


@contextmanager
def no_collection_while_recording() -> Iterator[None]:
    """Dr.Jit aborts if an array made from NumPy is freed while `dr.freeze` records.

    Lowering makes so many objects that it would collect any such garbage of the caller's.
    """
    if not (gc.isenabled() and dr.flag(dr.JitFlag.FreezingScope)):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@functools.cache
def types_of(family: Any) -> tuple[Any, ...]:
    return tuple(getattr(family, name) for name in TYPE_NAMES.values())


class Trace:
    """One run of lowered code, with the types of a `family` such as `drjit.cuda.ad`."""

    exact = elementary

    def __init__(self, family: Any, widest: Any, tracked: Container[int] = ()) -> None:
        self.types, self.tracked = types_of(family), tracked
        self.width = 1 if widest is None else len(widest)
        self._widest = widest
        self.is_symbolic = dr.flag(dr.JitFlag.SymbolicScope)
        self._tables: dict[int, Any] = {}
        if self.is_symbolic and "cuda" in family.__name__:
            # With this, Dr.Jit ends the process on a virtual call that runs out of registers. It is
            # read when the caller evaluates, so it has to stay off.
            dr.set_flag(dr.JitFlag.SpillToSharedMemory, False)

    @functools.cached_property
    def lanes(self) -> Any:
        """True in each lane. Not a literal, so that `dr.freeze` sees where its width is from."""
        mask, x = self.types[0], self._widest
        if x is None:
            return mask(True)
        if not dr.is_mask_v(x):
            x = x == 0
        return x | ~x

    def lane(self) -> Any:
        """Each lane's number. A recording cannot tell how many there will be."""
        is_frozen = dr.flag(dr.JitFlag.FreezingScope)
        return dr.arange(self.types[2], 1 if is_frozen else self.width)

    def print(self, text: str, active: Any, *numbers: Any, where: str = "") -> None:
        """A call that no lane reaches prints nothing."""
        if dr.flag(dr.JitFlag.FreezingScope):
            raise UnsupportedCapability(
                f"{where}: dr.freeze cannot record printf. Remove it, or pass enabled=False to "
                "dr.freeze while you debug."
            )
        active &= self.lanes
        if not self.is_symbolic and not dr.any(active):
            return
        dr.print(text, *map(self.widened, numbers), active=active, end="")

    def widened(self, x: Any) -> Any:
        return dr.select(self.lanes, x, type(x)(0))

    @staticmethod
    def copy(x: Any) -> Any:
        return type(x)(x)

    @staticmethod
    def magnitude(x: Any) -> Any:
        """LLVM 19 takes `fabs(x) > 0` to prove that x is positive, so it must not see a `fabs`."""
        if not dr.is_float_v(x) or dr.backend_v(x) != dr.JitBackend.LLVM:
            return dr.abs(x)
        word = dr.reinterpret_array(dr.uint_array_t(x), x)
        return dr.reinterpret_array(type(x), word & (1 << 8 * dr.itemsize_v(x) - 1) - 1)

    @staticmethod
    def divisor(x: Any, y: Any) -> Any:
        """`y`, or 1 where a CPU would trap on `x / y`, as it does even in a lane that is off."""
        traps = y == 0
        if dr.is_signed_v(y):
            traps |= (y == -1) & (x == -(1 << 8 * dr.itemsize_v(y) - 1))
        return dr.select(traps, 1, y)

    @staticmethod
    def power(x: Any, y: Any) -> Any:
        """C's pow: Dr.Jit's has no value for a negative base."""
        size = dr.abs(x)
        result = dr.select((y == 0) | (size == 1), 1, dr.exp2(dr.log2(size) * y))
        odd = dr.abs(y - 2 * dr.trunc(y * 0.5)) == 1
        negative = dr.select(dr.trunc(y) == y, dr.select(odd, -result, result), math.nan)
        return dr.select((x < 0) & (odd | (size < math.inf)), negative, result)

    def branch(self, condition: Any, body: Callable[[], Any], types: Sequence[Any]) -> Any:
        """The results of `body` where `condition` holds, and zero elsewhere."""
        results = dr.if_stmt(
            (), condition & self.lanes, body, lambda: tuple(t(0) for t in types), mode="symbolic"
        )
        # Where both sides give zero, Dr.Jit returns a literal that is defined only in one of them.
        return [type(x)(x[0]) if x.state == dr.VarState.Literal else x for x in results]

    def loop(self, entry: Any, body: Callable[..., Any], firsts: Sequence[Any]) -> Any:
        """`body` takes the variables, and returns whether to go on, then their new values."""

        def private(values: Sequence[Any]) -> tuple[Any, ...]:  # Dr.Jit updates them in place
            return tuple(x if isinstance(x, dr.Local) else dr.copy(x) for x in values)

        # Lowering has dropped what does not change. Dr.Jit's own search for it can raise, when a
        # zero seed makes a variable constant in one recording and another zero in the next.
        with dr.scoped_set_flag(dr.JitFlag.OptimizeLoops, False):
            return dr.while_loop(
                private((entry & self.lanes, *firsts)),
                lambda again, *_: again,
                lambda _, *variables: private(body(*variables)),
                mode="symbolic",
            )[1:]

    # A column of a local array is a `dr.Local`, or else a list. `write` may change its argument.

    @functools.cached_property
    def _has_local_memory(self) -> bool:
        """On the CPU, local memory within `dr.switch` or a virtual call ends the process."""
        on_cpu = dr.backend_v(self.types[0]) == dr.JitBackend.LLVM
        return not (on_cpu and self.is_symbolic)

    def blank(self, type_: Any, length: int) -> Any:
        if length <= _SHORT_COLUMN or not self._has_local_memory:
            return [type_(0) for _ in range(length)]
        return dr.alloc_local(type_, length)

    def zeros(self, type_: Any, length: int) -> Any:
        column = self.blank(type_, length)
        if isinstance(column, list):
            return column
        if length <= _LONGEST_UNROLLED_FILL:
            return self.assign(column, [type_(0)] * length)
        mask, index = self.types[0], self.types[2]

        def fill(i: Any, column: Any) -> tuple[Any, ...]:
            return i + 1 < length, i + 1, self.write(column, i, mask(True), type_(0))

        return self.loop(mask(True), fill, (index(0), column))[1]

    def column(self, elements: Sequence[Any]) -> Any:
        return self.assign(self.blank(type(elements[0]), len(elements)), elements)

    def elements(self, column: Any) -> list[Any]:
        return [column[i] for i in range(len(column))]

    def assign(self, column: Any, elements: Sequence[Any]) -> Any:
        if isinstance(column, list):
            return list(elements)
        for i, element in enumerate(elements):
            column.write(element, i, self.lanes)
        return column

    def read(self, column: Any, index: Any, valid: Any) -> Any:
        if not isinstance(column, list):
            return column.read(index, valid & self.lanes)
        result = column[index if isinstance(index, int) else 0]
        for i in range(1, 0 if isinstance(index, int) else len(column)):
            result = dr.select(index == i, column[i], result)
        return dr.select(valid, result, type(result)(0))

    def write(self, column: Any, index: Any, active: Any, value: Any) -> Any:
        if not isinstance(column, list):
            column.write(value, index, active & self.lanes)
            return column
        if isinstance(index, int):
            return [*column[:index], dr.select(active, value, column[index]), *column[index + 1 :]]
        return [dr.select(active & (index == i), value, old) for i, old in enumerate(column)]

    def lookup(self, type_: Any, table: Any, index: Any, valid: Any) -> Any:
        """An element of a constant NumPy array."""
        if dr.flag(dr.JitFlag.FreezingScope):  # a recording can read only its inputs
            if len(table) > LONGEST_RECORDED_TABLE:
                raise UnsupportedCapability(
                    f"dr.freeze cannot record a Slang function that indexes a constant array of "
                    f"{len(table)} elements, over {LONGEST_RECORDED_TABLE}. Pass it as a view."
                )
            return self.read([type_(x) for x in table.tolist()], index, valid)
        if id(table) not in self._tables:
            self._tables[id(table)] = type_(table)
        return dr.gather(type_, self._tables[id(table)], index, valid)

    # The layers of a network. `place` has the fields of a `layers.Matrix` that follow its data.

    def product(self, data: Any, place: Any, transposed: bool, *x: Any) -> list[Any]:
        return layers.product(self, layers.Matrix(data, *place), transposed, x)

    def add_outer_product(self, data: Any, active: Any, place: Any, *sides: Any) -> None:
        layers.add_outer_product(self, layers.Matrix(data, *place), active, sides)
