"""All that can be decided about a launch from its shapes and sizes, and the launch itself."""

import ctypes
import functools
import math
import struct
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import drjit as dr

from ...model import abi
from ...model import signature as sig
from ...model.abi import Handle, gradient_of, values_of
from ...model.errors import LaunchError
from ..devices import core
from ..devices.base import Device
from ..devices.core import describe
from ..values.dtypes import DTYPES
from ..values.views import Shape
from .geometry import Sizes, unpack
from .passes import Pass
from .spill import Spill

# What a launch is told of each buffer, as one letter for each handle.
NONE = "-"  # there is none; if the code needs one, it gets zeros
ZEROS = "0"  # make one of zeros, and return it
GIVEN = "g"
LITERAL = "l"  # given, and one number throughout
KEPT = "k"  # given, and wanted back as the code leaves it

_SCALAR_DERIVATIVES = abi.Leaf(("scalars",), sig.Scalar("double"), True, False)
_READS_OF_DERIVATIVES = (abi.TANGENT, abi.TAKE, abi.TAKE_ONCE)
_MOST_TURNS = 64  # of a looped block, which sums the gradient of its networks in float
_VECTOR_ALIGNMENT = 16  # bytes: the most that a load or store asks for


class Circumstances(NamedTuple):
    device: Device
    types: Any  # the Dr.Jit module whose arrays new buffers are
    roles: str
    shapes: tuple[Shape, ...]  # by view
    sizes: Sizes
    indirect_scalars: bool
    taped: bool


class Setup:
    def __init__(self, pass_: Pass, given: Circumstances) -> None:
        self.circumstances, self._pass = given, pass_
        self._name, self._device = pass_.kernel.name, given.device
        self._leaves = [*pass_.layout.views, _SCALAR_DERIVATIVES]
        self._shapes = [*given.shapes, (len(pass_.layout.scalars),)]
        for slot, buffer in pass_.layout.buffers.items():
            shape = given.shapes[slot] if buffer.dimensions else [math.prod(given.shapes[slot])]
            self._shapes[slot] = (*shape, buffer.width)
        self._block, self._grid, self._max_copies = unpack(given.sizes)
        self._extent = [b * g for b, g in zip(self._block, self._grid, strict=True)]
        self.threads = math.prod(self._extent)
        self._workers = given.device.workers()
        unused_axes = [n for axis, n in enumerate(self._extent) if axis not in pass_.facts.axes]
        self._owned = pass_.store.specialises and all(n <= 1 for n in unused_axes)
        checks = pass_.variant.checks
        # A failed call, and a derivative pass, leave the caller's arrays as they were.
        self._always_copy = pass_.variant.replay or checks == "raise" or bool(pass_.facts.spills)
        self._spill = (
            Spill(pass_, given.device, given.types, self.threads) if pass_.facts.spills else None
        )
        self._must_wait = (
            checks == "raise" or bool(pass_.facts.nan_sites)
        ) and not given.device.waits

        self.new: list[tuple[Handle, Any, int, bool]] = []  # handle, type, size, needs no fill
        self._constants: dict[Handle, str] = {}  # by handle, the format of its word
        self._given: list[Handle] = []
        self.changed: list[Handle] = []  # the given buffers that the code may change
        self._scratch: list[tuple[int, int]] = []  # place among the pointers, offset in bytes
        self._scratch_words = 0
        flags = [self._plan_buffer(handle) for handle in pass_.layout.handles]
        self._wide = [handle for handle in self._given if self._has_wide_accesses(handle)]
        self._present = sorted({*self._given, *(new[0] for new in self.new)})
        self._present += [self._spill.handle] if self._spill else []
        sums = [self._plan_scratch(slot) for slot in range(len(self._leaves))]
        self._lay_out(flags, sums)
        sizes = (size * dr.itemsize_v(type_) for _, type_, size, _ in self.new)
        # On the CPU, Dr.Jit does not survive a failed allocation.
        if (needed := sum(sizes) + 8 * self._scratch_words) > given.device.memory_bytes:
            raise LaunchError(
                f"{self._name}() is out of memory: it needs {needed / 2**30:.1f} GiB."
            )
        needs_care = (
            self._spill or self._scratch or self._wide or (self._always_copy and self.changed)
        )
        is_empty = not (
            self.threads and all(math.prod(self._shapes[h.slot]) for h in self._present)
        )
        self.needs_only_addresses = not (needs_care or is_empty or given.taped)
        if self.threads:
            striped = [s for s, (copies, _) in zip(self._shapes, sums, strict=True) if copies]
            self._load(flags, [math.prod(shape) for shape in striped])

    def _plan_buffer(self, handle: Handle) -> int:
        """Decide where one buffer comes from, and return its flags."""
        role, use = self.circumstances.roles[handle], self._pass.facts.uses[handle]
        scalar, length = abi.element_of(self._leaves[handle.slot].type)
        dtype, shape = DTYPES[scalar.name], self._shapes[handle.slot]
        length = 1 if handle.slot in self._pass.layout.buffers else length
        cells = use.cell_operation if self._owned and handle not in self._pass.dropped else None
        changes = use.may_change and handle not in self._pass.dropped
        if self._pass.variant.replay and use.operations and use.only(abi.TAKE, abi.TAKE_ONCE):
            changes = role == KEPT or (use.written and not cells)
        if role == NONE and use.only(abi.ACCUMULATE, abi.TANGENT):
            return 0
        if role in (NONE, ZEROS):
            fresh = cells in (abi.STORE, abi.ACCUMULATE) and self._covers(use, shape)
            # By hand, loadOnce stores its gradient without a cell.
            fresh &= cells == abi.STORE or self._pass.variant.replay
            type_ = getattr(self.circumstances.types, dtype.flat)
            self.new.append((handle, type_, math.prod(shape) * length, fresh))
            return abi.WRITABLE | (abi.FRESH if fresh else 0)
        if role == LITERAL and not changes and use.only(*_READS_OF_DERIVATIVES):
            self._constants[handle] = f"{dtype.code}{8 - dtype.size}x"
            return abi.CONSTANT
        self._given.append(handle)
        if changes:
            self.changed.append(handle)
        return abi.WRITABLE if changes else 0

    def _has_wide_accesses(self, handle: Handle) -> bool:
        """Whether the code may move several of a buffer's numbers with one instruction."""
        view = self._leaves[handle.slot].type
        is_plain = type(view) is sig.View and isinstance(view.element, sig.Scalar)
        return not is_plain or self._pass.facts.uses[handle].does(abi.ADDRESS)

    def _covers(self, use: abi.Use, shape: Shape) -> bool:
        """Whether every element is a cell of some thread of this launch."""
        assert use.ownership
        if len(shape) != len(use.ownership.axes) or not self.threads:
            return False
        places = list(zip(use.ownership.axes, shape, strict=True))
        fixed = [size for axis, size in places if axis < 0]
        inside = [c for c in use.ownership.cells if all(map(int.__lt__, c, fixed))]
        reached = all(size <= self._extent[axis] for axis, size in places if axis >= 0)
        return reached and len(inside) == math.prod(fixed)

    def _plan_scratch(self, slot: int) -> tuple[int, int]:
        """Reserve the striped sums or the marks of one view. Returns the copies and their pitch."""
        values, gradient = self._pass.facts.values(slot), self._pass.facts.gradient(slot)
        count = math.prod(self._shapes[slot])
        pitch, copies, words = -(-count // 16) * 16, 0, 0
        variant, is_shared = self._pass.variant, not (self._owned and gradient.ownership)
        if values.does(abi.ONCE) and variant.mode == "primal" and variant.checks == "raise":
            words = pitch // 2
        elif gradient.summed and gradient_of(slot) in self._present and count and is_shared:
            is_half = abi.element_of(self._leaves[slot].type)[0].name == "half"
            copies = _copies(count, self.threads, self._workers, self._max_copies, is_half)
            words = copies * pitch
        if words:
            self._scratch.append((len(self.circumstances.roles) + slot, 8 * self._scratch_words))
            self._scratch_words += words
        return copies, pitch if copies else 0

    def _lay_out(self, flags: Sequence[int], sums: Sequence[tuple[int, int]]) -> None:
        """One S2DArgs serves every launch, which fills in only the addresses and scalars."""
        layout = self._pass.layout
        self._words, self._lock = (ctypes.c_uint64 * (layout.size // 8))(), threading.RLock()
        # Constants take the place of an address, and the two are written at once.
        codes = dict.fromkeys(self._present, "Q") | self._constants
        self._buffers = sorted(codes)
        format_ = "".join(codes.get(handle, "8x") for handle in layout.handles)
        raw = memoryview(self._words).cast("B")
        self._write_buffers = functools.partial(struct.Struct(f"<{format_}").pack_into, raw, 0)
        self._tape_place = 3 * layout.slots
        self._tape_depth_place = self._tape_place + 1 + len(layout.scalars) + layout.mask_words
        self._scalar_bytes = raw[8 * self._tape_place + 8 : 8 * self._tape_depth_place]
        for slot, shape in enumerate(self._shapes):
            abi.SHAPE.pack_into(
                self._words,
                8 * self._tape_depth_place + 8 + slot * abi.SHAPE.size,
                *(*shape, 1, 1, 1, 1, 1)[: abi.MAX_RANK],
                len(shape),
                math.prod(shape),
                flags[values_of(slot)] | flags[gradient_of(slot)] << abi.GRADIENT_FLAGS_SHIFT,
                *sums[slot],
            )

    def _load(self, flags: Sequence[int], striped_counts: Sequence[int]) -> None:
        given = self.circumstances
        variant = replace(self._pass.variant, taped=given.taped, indirect_scalars=True)
        facts, grid = self._pass.facts, self._grid
        if self._pass.store.specialises:
            padded = [(*shape, *[1] * abi.MAX_RANK) for shape in self._shapes]
            needs = (
                zip(facts.least_sizes(slot), shape, strict=False)
                for slot, shape in enumerate(padded)
            )
            sizes = ({padded[slot][axis] for slot, axis in axes} for axes in facts.parallel_axes())
            # On the CPU, a vector access to a constant's "address" is slow even with all lanes off.
            seeds = [h for h, use in enumerate(facts.uses) if use.does(*_READS_OF_DERIVATIVES)]
            fits_loop = math.prod(grid) < 1 << 31
            variant = replace(
                variant,
                flags=tuple((h, flags[h]) for h in seeds if self._workers),
                indirect_scalars=given.indirect_scalars,
                owned=self._owned,
                roomy=all(least <= size for need in needs for least, size in need),
                even=all(len(along) == 1 for along in sizes),
                rows=tuple(map(self._row, range(len(self._shapes)))),
                merged=facts.streams and self._owned and not self._workers and not given.taped,
                looped=facts.may_loop and fits_loop and not self._workers and not given.taped,
                ranks=tuple(map(len, self._shapes)),
                gradients=tuple(gradient_of(s) in self._buffers for s in range(len(self._leaves))),
            )
        program, self._mailbox = self._pass.program(self._device, variant, math.prod(self._block))
        self._words[-2] = ctypes.addressof(self._mailbox.words)
        shared = self._workers, ctypes.addressof(self._words)
        if variant.merged:
            self._words[self._tape_depth_place] = grid[0]
            grid = (-(-grid[0] // abi.MERGED_BLOCKS), *grid[1:])
        if variant.looped:
            self._words[self._tape_depth_place] = grid[0] | grid[1] << 32 | grid[2] << 48
            blocks, at_once = math.prod(grid), program.blocks_at_once(math.prod(self._block))
            grid = (min(blocks, at_once * -(-blocks // (at_once * _MOST_TURNS))), 1, 1)
        self._starts = [program.starter("s2d_run", self._block, grid, *shared)]
        if striped_counts:
            threads, run = (1, 4096) if self._workers else (64, 1)
            blocks = -(-max(striped_counts) // (threads * run))
            self._starts.append(
                program.starter("s2d_fold", (threads, 1, 1), (blocks, 1, 1), *shared)
            )

    def _row(self, slot: int) -> int:
        """The size of a last axis of channels. As a constant, it lets the CPU vectorise."""
        facts, shape = self._pass.facts, self._shapes[slot]
        if slot in self._pass.layout.buffers:
            return shape[-1]
        uses = facts.values(slot), facts.gradient(slot)
        patterns = [use.ownership.axes for use in uses if use.ownership]
        if not any(len(axes) == len(shape) and axes[-1] < 0 for axes in patterns):
            return 0
        # Only a few sizes are taken, since each costs a build.
        return shape[-1] if shape[-1] <= 4 or shape[-1] in facts.least_sizes(slot) else 0

    def run(self, buffers: dict[Handle, Any], scalars: bytes, tape: Any = None) -> None:
        """Launch. `buffers` has, by handle, detached arrays that are ours to replace.

        Afterwards it also has the new ones, and for each in `changed` the one that was written:
        the same storage if only the caller and this dict referred to it, else a copy.
        """
        if not (self._spill and self.threads):
            return self._run_once(buffers, scalars, tape)
        while True:
            tried = buffers | {self._spill.handle: self._spill.allocate()}
            self._run_once(tried, scalars, tape)
            if self._spill.was_enough(tried.pop(self._spill.handle)):
                return buffers.update(tried)

    def _run_once(self, buffers: dict[Handle, Any], scalars: bytes, tape: Any) -> None:
        constants = {}
        try:
            for handle in self._constants:
                constant = buffers.pop(handle)
                constants[handle] = constant[0] if len(constant) else 0
            for handle, type_, size, fresh in self.new:
                buffers[handle] = allocate(type_, size, fresh)
            dr.make_opaque(*buffers.values())
            for handle in self.changed:
                if self._always_copy or is_shared(buffers[handle], holders=2):
                    buffers[handle] = dr.opaque(buffers[handle])
            for handle in self._wide:
                # Dr.Jit uses a slice of a NumPy or torch array in place, wherever it starts.
                if core.address(buffers[handle]) % _VECTOR_ALIGNMENT:
                    buffers[handle] = dr.opaque(buffers[handle])
            scratch = (
                dr.opaque(self.circumstances.types.Float64, 0, self._scratch_words)
                if self._scratch
                else None
            )
        except RuntimeError as error:
            cause = error.__cause__ or error
            raise LaunchError(f"{self._name}(): its arrays could not be made: {cause}") from error
        if self.needs_only_addresses:
            found = []
            for h in self._buffers:
                found.append(constants[h] if h in constants else describe(buffers[h].index).data)
            self.run_in_place(found, scalars)
        elif self.threads:
            self._run_with_extras(buffers, constants, scalars, scratch, tape)

    def _run_with_extras(
        self,
        buffers: dict[Handle, Any],
        constants: dict[Handle, Any],
        scalars: bytes,
        scratch: Any,
        tape: Any,
    ) -> None:
        words, address = self._words, core.address
        found = [constants[h] if h in constants else address(buffers[h]) for h in self._buffers]
        with self._lock:
            for place, offset in self._scratch:
                words[place] = address(scratch) + offset
            if tape is not None:
                words[self._tape_place] = address(tape)
                words[self._tape_depth_place] = (len(tape) - 1) // self.threads - 1
            self.run_in_place(found, scalars)

    def run_in_place(self, buffers: list[Any], scalars: bytes) -> None:
        """Launch on the address or constant of each buffer, in the order of handles."""
        mailbox = self._mailbox
        with self._lock:
            self._write_buffers(*buffers)
            if scalars:
                self._scalar_bytes[:] = scalars
            self._words[-1] = mailbox.epoch
            for start in self._starts:
                start()
        if self._must_wait:
            self._device.synchronize()
        if mailbox.words[0]:
            mailbox.poll()


def allocate(type_: Any, size: int, needs_no_fill: bool) -> Any:
    return dr.empty(type_, size) if needs_no_fill else dr.opaque(type_, 0, size)


def is_shared(array: Any, holders: int) -> bool:
    """Whether a write in place would show in more arrays than the `holders` that expect it."""
    return core.references(array.index) > holders


def _copies(count: int, threads: int, workers: int, most: int, is_half: bool) -> int:
    """How many copies, in double, a gradient of `count` elements is summed in; 0 for none.

    Halves always get one, since a sum of them stops growing at 2048 equal terms.
    """
    if workers:
        worthwhile = most and count * workers <= min(4 * threads + 4096, 1 << 24)
        return workers if worthwhile or (is_half and count * workers <= 1 << 27) else 0
    wanted = min(threads // (32 * count), (1 << 17) // count, most) if threads >= 8192 else 0
    return 1 << wanted.bit_length() - 1 if wanted > 1 else int(is_half)
