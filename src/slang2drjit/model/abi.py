"""What the kernel compiler and the launcher agree on. `targets/cuda/include/view.h` is its twin.

A kernel's parameters are flattened into views and scalars. View number `slot` has two buffers,
its values and its gradient, each named by a `Handle`. One more slot, the last, holds the
derivatives of the scalars.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeGuard, TypeVar

from . import signature as sig
from .errors import UnsupportedCapability

MAX_RANK = 5
MERGED_BLOCKS = 4
TENSOR_CORE_TARGET = 80  # the first GPUs with `mma` of the shape that Slang uses
LONGEST_RECORDED_TABLE = 256  # of constants, which dr.freeze can hold only as a chain of selects
MAX_PARAMETER_BYTES = 32764  # CUDA's own limit

_T = TypeVar("_T")
Mode = Literal["primal", "forward", "backward"]
Path = tuple[str | int, ...]  # a parameter's name, then field names and indices

# What code can do to a buffer.
LOAD, STORE, ATOMIC, ADDRESS = "load", "store", "atomic", "address"
TANGENT, ACCUMULATE, TAKE, TAKE_ONCE = "tangent", "accumulate", "take", "take_once"
ONCE = "once"  # goes with a LOAD or STORE that promises not to be repeated

# S2DShape: sizes, rank, number of elements, flags, then copies and pitch of the striped sums.
SHAPE = struct.Struct("<10I")
FRESH, CONSTANT, WRITABLE = 1, 2, 4  # flags of the values; those of the gradient follow
GRADIENT_FLAGS_SHIFT = 3

# S2DReport: ready, kind, slot or site, number of indices, the indices, rank, sizes.
REPORT = struct.Struct("<15I")
OUT_OF_RANGE, TOO_FEW_INDICES, REPEATED, LOCAL_ARRAY, MAX_ITERS, NOT_FINITE = range(1, 7)


class Handle(int):
    """The number of a buffer, in generated code and in `Facts.uses`."""

    __slots__ = ()

    @property
    def slot(self) -> int:
        return self >> 1

    @property
    def is_gradient(self) -> bool:
        return bool(self & 1)


@cache
def values_of(slot: int) -> Handle:
    return Handle(2 * slot)


@cache
def gradient_of(slot: int) -> Handle:
    return Handle(2 * slot + 1)


def by_handle(items: Iterable[_T]) -> Iterator[tuple[Handle, _T]]:
    """`enumerate`, for what has an item for each buffer."""
    return ((Handle(number), item) for number, item in enumerate(items))


class Leaf(NamedTuple):
    path: Path
    type: sig.View | sig.Scalar
    differentiable: bool  # a scalar that has a derivative, a DiffTensorView, or a buffer of floats
    no_diff: bool  # the source says that it is to get no gradient

    @property
    def name(self) -> str:
        steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.path[1:])
        return f"{self.path[0]}{''.join(steps)}"


class Layout:
    """A kernel's views and scalars, in the order of their declaration."""

    def __init__(self, kernel: sig.Function) -> None:
        self.views: list[Leaf] = []
        self.scalars: list[Leaf] = []
        for parameter in kernel.parameters:
            where = f"{kernel.name}(): '{parameter.name}' ({kernel.location})"
            if parameter.direction != "in":
                raise UnsupportedCapability(
                    f"{where} is `{parameter.direction}`. A kernel returns results through views."
                )
            paired = None if kernel.needs_no_marks else True
            for leaf in _leaves(
                (parameter.name,), parameter.type, paired, parameter.no_diff, where
            ):
                (self.views if isinstance(leaf.type, sig.View) else self.scalars).append(leaf)
                if self.size > MAX_PARAMETER_BYTES:
                    raise UnsupportedCapability(
                        f"{where} takes the parameters past {MAX_PARAMETER_BYTES} bytes (8 for "
                        "each scalar, 64 for each view). Pass large arrays as views."
                    )
        # By slot. Code sees each as a view with one more axis, for the scalars of an element.
        self.buffers = {
            slot: leaf.type
            for slot, leaf in enumerate(self.views)
            if is_structured(leaf.type) and kernel.needs_no_marks
        }

    @property
    def slots(self) -> int:
        return len(self.views) + 1

    @property
    def handles(self) -> list[Handle]:
        return [*map(Handle, range(2 * self.slots))]

    @property
    def mask_words(self) -> int:
        """The length of the bit mask that says which scalars are passed by address."""
        return (len(self.scalars) + 63) // 64

    @property
    def size(self) -> int:
        """Of S2DArgs: buffers, sums and tape; scalars and mask; shapes; tape depth and report."""
        words = 3 * self.slots + 1 + len(self.scalars) + self.mask_words + 3
        return 8 * words + SHAPE.size * self.slots


def _leaves(
    path: Path, type_: sig.Type, paired: bool | None, no_diff: bool, where: str
) -> Iterator[Leaf]:
    """`paired` is whether every struct on the way here is `IDifferentiable`, if that matters."""
    if type_ == sig.View(sig.Vector(sig.Scalar("half"), 3), False):
        raise UnsupportedCapability(
            f"{where}: CUDA pads a half3. Use a TensorView<half> of (N, 3)."
        )
    if is_structured(type_):
        has_floats = element_of(type_)[0].is_float and paired is None
        yield Leaf(path, type_, has_floats and not no_diff, no_diff)
    elif isinstance(type_, sig.View) and isinstance(type_.element, sig.Scalar | sig.Vector):
        yield Leaf(path, type_, type_.differentiable and not no_diff, no_diff)
    elif isinstance(type_, sig.Scalar):
        yield Leaf(path, type_, type_.is_float and paired is not False and not no_diff, no_diff)
    elif isinstance(type_, sig.Enum):
        yield Leaf(path, type_.base, False, no_diff)
    elif isinstance(type_, sig.Vector | sig.Array):
        for i in range(type_.length):
            yield from _leaves((*path, i), type_.element, paired, no_diff, where)
    elif isinstance(type_, sig.Matrix):
        rows = sig.Array(sig.Vector(type_.element, type_.columns), type_.rows)
        yield from _leaves(path, rows, paired, no_diff, where)
    elif isinstance(type_, sig.Struct):
        paired = paired and type_.differentiable
        for field in type_.fields:
            yield from _leaves(
                (*path, field.name), field.type, paired, no_diff or field.no_diff, where
            )
    else:
        raise UnsupportedCapability(
            f"{where}: a kernel cannot be passed a {type_.name}.{advice_for(type_)}"
        )


def is_structured(type_: sig.Type) -> TypeGuard[sig.Buffer]:
    return isinstance(type_, sig.Buffer) and type_.kind == "structured"


def texture_rank(type_: sig.Type) -> int:
    """Of an RW texture, without its channels. It is 0 for any other type."""
    return type_.dimensions if isinstance(type_, sig.Buffer) else 0


def advice_for(type_: sig.Type) -> str:
    """Why a type that looks as if it could be passed cannot."""
    if isinstance(type_, sig.Opaque) and type_.cause:
        return f" {type_.cause}"
    if re.match(r"(DescriptorHandle<)?((RW)?StructuredBuffer|Ptr)<", type_.name):
        return " Its elements must be numbers of one size, or have no padding between them."
    if re.match(r"(RW)?(Texture|Sampler)([123]D|Cube)(Array)?\b|SamplerState", type_.name):
        return " The module uses textures in a way that docs/resources.md does not list."
    return ""


def element_of(view: sig.View | sig.Scalar) -> tuple[sig.Scalar, int]:
    """A view's scalar type, and how many of them make one element."""
    element = view.element if isinstance(view, sig.View) else view
    if isinstance(element, sig.Vector):
        return element.element, element.length
    assert isinstance(element, sig.Scalar)
    return element, view.width if isinstance(view, sig.Buffer) else 1


@sig.record
@dataclass(frozen=True)
class Ownership:
    """Proof that each element of a buffer is touched by one thread at most.

    Every access has the thread's own global position at the same places in its index. `axes`
    has the axis of the grid for each such place, and -1 for the others. If those others are
    all constants, `cells` lists the combinations that occur.
    """

    axes: tuple[int, ...]
    cells: tuple[tuple[int, ...], ...]


@sig.record
@dataclass(frozen=True)
class Use:
    """All that one kernel's code does to one buffer."""

    operations: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()  # the numbers of indices that it is accessed with
    ownership: Ownership | None = None
    least: tuple[int, ...] = ()  # by axis, the size that its constant indices need
    uniform: bool = False  # every index is a constant, so the lanes of a warp agree on it
    overwritten: bool = False  # a store may follow a load
    read_back: bool = False  # a load may follow a store
    reread: bool = False  # the reverse sweep loads it

    def does(self, *operations: str) -> bool:
        return any(operation in self.operations for operation in operations)

    def only(self, *operations: str) -> bool:
        return all(operation in (*operations, ONCE) for operation in self.operations)

    @property
    def written(self) -> bool:
        return self.does(STORE, ATOMIC, ACCUMULATE, TAKE)

    @property
    def may_change(self) -> bool:
        """Code that takes an address may write through it."""
        return self.written or self.does(ADDRESS)

    @property
    def replayable(self) -> bool:
        """Written but never read, so a derivative pass need not write it again."""
        return self.written and self.only(STORE, ATOMIC)

    @property
    def summed(self) -> bool:
        """Only added to, so the terms can be gathered in any order and place."""
        return self.written and self.only(ACCUMULATE)

    @property
    def cell_operation(self) -> str | None:
        """Set if all accesses are of this one kind, and each cell can have a register."""
        if self.ownership and self.ownership.cells:
            for kinds in ((STORE,), (ACCUMULATE,), (TAKE, TAKE_ONCE)):
                if self.only(*kinds):
                    return kinds[0]
        return None


@sig.record
@dataclass(frozen=True)
class Refusal:
    """A derivative pass would be wrong if any of these arguments had a derivative."""

    sources: tuple[int, ...]  # slots of views; scalar number `k` is `-1 - k`
    message: str


@sig.record
@dataclass(frozen=True)
class Facts:
    """What a kernel, or one of its derivatives, can do. Found in its source, not by running it."""

    uses: tuple[Use, ...]  # by handle
    axes: tuple[int, ...]  # the axes of the grid that every Ownership has
    block_features: tuple[str, ...]  # whatever makes the result depend on the block size
    single_block: bool  # never asks which block it is in
    cooperative: bool  # has barriers or wave operations
    draws: tuple[sig.Location, ...]  # the atomics whose results are used
    draws_per_thread: int  # at most; -1 if some are in a loop
    array_sites: tuple[sig.Location, ...]  # where local arrays are indexed; reports refer to these
    block_threads: int = 0  # if set, the one size of block that its WaveTangledVectors work in
    streams: bool = False  # does so little for each element that it only waits for memory
    refusals: tuple[Refusal, ...] = ()
    # The loops whose logs are spilled, to the buffer of the last slot's values. See derived.h.
    spills: tuple[sig.Location, ...] = ()
    nan_sites: tuple[tuple[sig.Location, bool], ...] = ()  # from number 1; see ir/blame.py
    staged_bytes: int = 0  # the shared memory that a launch on a GPU provides for HalfMLPs
    may_loop: bool = False  # it has those, and one block could do the work of several in turn

    def values(self, slot: int) -> Use:
        return self.uses[values_of(slot)]

    def gradient(self, slot: int) -> Use:
        return self.uses[gradient_of(slot)]

    def least_sizes(self, slot: int) -> list[int]:
        """For the values and the gradient of one view together."""
        values, gradient = self.values(slot), self.gradient(slot)
        return [max(pair) for pair in zip_longest(values.least, gradient.least, fillvalue=0)]

    def parallel_axes(self) -> list[list[tuple[int, int]]]:
        """By axis of the grid, the slots and axes of views that a thread's position indexes."""
        places: dict[int, set[tuple[int, int]]] = {axis: set() for axis in range(3)}
        for handle, use in by_handle(self.uses):
            for place, axis in enumerate(use.ownership.axes if use.ownership else ()):
                if axis >= 0:
                    places[axis].add((handle.slot, place))
        return [sorted(found) for found in places.values() if found]


@sig.record
@dataclass(frozen=True)
class Variant:
    """One build of a kernel. What is None is left for the code to find out as it runs."""

    kernel: int  # an index into the module's functions
    mode: Mode
    replay: bool  # a pass of Dr.Jit's AD, which leaves write-only views at their final values
    checks: str  # the boundsCheck option
    taped: bool  # records the results of atomics, or replays them
    scalar_derivatives: bool
    indirect_scalars: bool  # some scalars may be passed by address
    owned: bool  # the launch has one thread for each position, so Ownership holds
    ranks: tuple[int, ...] | None
    gradients: tuple[bool, ...] | None  # by slot: whether there is a gradient buffer
    block_threads: int = 0  # if set, spill registers as needed for blocks this large
    roomy: bool = False  # every view is as large as `Use.least`, so those indices need no check
    even: bool = False  # `Facts.parallel_axes` agree in size, so a guard on one view covers all
    rows: tuple[int, ...] = ()  # by slot, the size of a short last axis; 0 if it is left open
    flags: tuple[tuple[int, int], ...] = ()  # handles whose flags are settled, with those
    merged: bool = False  # each block does the work of MERGED_BLOCKS, with all loads first
    looped: bool = False  # a short row of blocks goes through the launch's grid


@sig.record
@dataclass(frozen=True)
class Write:
    """A store or an atomic add that each thread of a traced kernel makes at most once."""

    slot: int
    axes: tuple[int, ...] = ()  # as in Ownership; empty unless the other indices are constants
    is_read: bool = False  # the kernel also loads from the view, with indices of that form
    adds: bool = False
    where: str = ""  # tells it from the others


@sig.record
@dataclass(frozen=True)
class Traced:
    """One pass of a kernel as Python, for `dr.freeze`. See runtime/functions/runtime.py."""

    code: str = ""  # the kernel's own has three outputs for each write
    writes: tuple[Write, ...] = ()
    limits: str = ""  # code that gives, for each of `limited_axes`, where idle threads start
    limited_axes: tuple[int, ...] = ()
    obstacle: str = ""  # why there is no code


def dropped_handles(variant: Variant, facts: Facts, primal: Facts) -> set[Handle]:
    """The buffers whose stores a derivative pass leaves out.

    They hold their final values, or the reverse sweep needs the first ones and nothing the others.
    """
    pairs = by_handle(zip(primal.uses, facts.uses, strict=True)) if variant.replay else ()
    return {
        handle
        for handle, (launched, use) in pairs
        if not handle.is_gradient
        and not use.does(ADDRESS)
        and (
            launched.replayable or (launched.overwritten and use.reread and not launched.read_back)
        )
    }
