"""Check and choose the block and grid sizes of a launch."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices.base import Triple

# CUDA's limits. They hold on the CPU too, so that what runs there runs on a GPU.
MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID = (1024, 1024, 64), 1024, (2**31 - 1, 65535, 65535)
MAX_COPIES = 128  # of a gradient that many threads add to

# The block and the grid. `tune` may add a third: the most copies to sum a gradient in.
Sizes = tuple[Triple, Triple] | tuple[Triple, Triple, int]


def unpack(sizes: Sizes) -> tuple[Triple, Triple, int]:
    return sizes if len(sizes) == 3 else (*sizes, MAX_COPIES)


def triple(value: Any, name: str, kernel: str, least: int) -> Triple:
    sized = isinstance(value, tuple | list) and len(value) == 3
    if not sized or not all(isinstance(n, numbers.Integral) for n in value):
        raise ArgumentError(f"{kernel}(): {name} must be a tuple of three ints, not {value!r}.")
    if min(value) < least:
        raise ArgumentError(
            f"{kernel}(): no part of {name} may be below {least}, but it is {value}."
        )
    return int(value[0]), int(value[1]), int(value[2])


def check(block: Any, grid: Any, kernel: str) -> tuple[Triple, Triple]:
    block, grid = triple(block, "blockSize", kernel, 1), triple(grid, "gridSize", kernel, 0)
    if math.prod(block) > MAX_BLOCK_THREADS or block[2] > MAX_BLOCK[2]:
        raise ArgumentError(
            f"{kernel}(): blockSize {block} is too large. A block has at most {MAX_BLOCK_THREADS} "
            f"threads, and at most {MAX_BLOCK[2]} along z."
        )
    if any(g > limit or g * b > 2**32 for g, b, limit in zip(grid, block, MAX_GRID, strict=True)):
        raise ArgumentError(
            f"{kernel}(): gridSize {grid} is too large. The limits are {MAX_GRID} blocks, and 2^32 "
            "threads along one axis."
        )
    return block, grid


def check_group(block: Triple, kernel: sig.Function) -> None:
    if kernel.shader and tuple(block) != kernel.shader.threads:
        raise ArgumentError(
            f"{kernel.name}() ({kernel.location.short}) has numthreads{kernel.shader.threads}, but "
            f"blockSize is {block}. Leave blockSize out."
        )


def check_warps(block: Triple, facts: abi.Facts, kernel: str) -> None:
    if facts.block_threads not in (0, math.prod(block)):
        raise ArgumentError(
            f"{kernel}() declares {facts.block_threads // 32} warps in its WaveTangledVectors, so "
            f"a block must have {facts.block_threads} threads, but blockSize is {block}."
        )


def covering(block: Any, total: Any, kernel: str) -> tuple[Triple, Triple]:
    block, total = triple(block, "blockSize", kernel, 1), triple(total, "totalSize", kernel, 0)
    return block, (-(-total[0] // block[0]), -(-total[1] // block[1]), -(-total[2] // block[2]))


def whole_size(shapes: Mapping[str, tuple[int, ...]], kernel: str) -> int:
    """The totalSize of an autoLaunch that gives none, from its first view and its outputs."""
    distinct = set(shapes.values())
    if len(distinct) != 1 or len(min(distinct)) != 1:
        listed = ", ".join(f"'{name}' is {shape}" for name, shape in shapes.items())
        raise ArgumentError(
            f"{kernel}(): autoLaunch needs a totalSize, unless the first view and all outputs have "
            f"rank 1 and one length. Here {listed or 'there is no view'}."
        )
    return min(distinct)[0]


def total_size(total: Any, kernel: str) -> Triple:
    parts = list(total) if isinstance(total, Sequence) else [total]
    if not 1 <= len(parts) <= 3 or not all(isinstance(n, numbers.Integral) for n in parts):
        raise ArgumentError(f"{kernel}(): totalSize must be n, (w, h) or (w, h, d), not {total!r}.")
    return triple(parts + [1] * (3 - len(parts)), "totalSize", kernel, 0)


def automatic(total: Triple, facts: abi.Facts, kernel: str, on_gpu: bool) -> tuple[Triple, Triple]:
    if facts.block_features:
        raise ArgumentError(
            f"{kernel}() uses {' and '.join(facts.block_features)}, so its result can depend on "
            "the block size. Choose one with launchTotal or launchRaw."
        )
    if not facts.single_block:
        return covering(_block_for(total, facts, on_gpu), total, kernel)
    if math.prod(total) > MAX_BLOCK_THREADS:
        raise ArgumentError(
            f"{kernel}() never reads cudaBlockIdx(), so it cannot cover more than one block. "
            "Index with cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()."
        )
    return covering([max(n, 1) for n in total], total, kernel)


def _block_for(total: Triple, facts: abi.Facts, on_gpu: bool) -> list[int]:
    """256 threads, most of them along the axis that is contiguous in memory."""
    owned = [use.ownership.axes for use in facts.uses if use.ownership]
    fastest = [axis for axis in owned[-1] if axis >= 0][-1] if owned else 0
    block, budget = [1, 1, 1], 256
    for axis in sorted(range(3), key=lambda axis: axis != fastest):
        # A GPU gains from square tiles, which share more of what they load.
        share = 32 if on_gpu and axis == fastest and math.prod(total) > total[axis] else budget
        needed = 1 << max(total[axis] - 1, 0).bit_length()
        block[axis] = min(share, budget, needed, MAX_BLOCK[axis])
        budget //= block[axis]
    return block
