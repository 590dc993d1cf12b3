"""Assemble one variant of a kernel into a translation unit for NVRTC or the host compiler."""

import math
import re
from collections.abc import Iterable, Sequence

from ...model import abi
from ...model import signature as sig
from .analysis import MAX_CELLS, Analysis
from .arguments import cuda_type
from .interior import Interior
from .resources import additions, retype_atomics
from .rewrite import rewrite

_FEATURES = {"HALF": r"__half|\bhalf\b|F16_", "BF16": "__nv_bfloat16", "FP8": "__nv_fp8"}
_FEW_CELLS = 8  # to read early or pass round a warp, either of which costs registers
_FEW_RUNS = 4  # to inline all of their code, which is faster but takes longer to build


def write_unit(
    analysis: Analysis, variant: abi.Variant, facts: abi.Facts, primal: abi.Facts
) -> str:
    layout = analysis.layout
    code, entry = rewrite(analysis, variant, primal.draws)
    code = retype_atomics(code)
    added = additions(layout, code + analysis.foreign_text, analysis.staging)
    elements = [leaf.type.element for leaf in layout.views if isinstance(leaf.type, sig.View)]
    types = [*map(cuda_type, elements), "double"]
    uses, gradients = dict(abi.by_handle(facts.uses)), variant.gradients
    present = [not (h.is_gradient and gradients) or gradients[h.slot] for h in uses]
    dropped = abi.dropped_handles(variant, facts, primal)
    owned = {
        handle: use
        for handle, use in uses.items()
        if variant.owned and use.ownership and present[handle] and handle not in dropped
    }
    summed = [h for h, use in uses.items() if use.summed and present[h] and h not in owned]
    taken_early = [h for h, use in owned.items() if _is_taken_early(use, variant)]
    long_rows = _long_rows(owned, types)
    cells, preloads, flushes = _cells(owned, long_rows, types, variant)
    interior = Interior(facts.uses, summed, types)
    settings = {
        "CARRIED": len(interior.carried),
        "SLOTS": layout.slots,
        "SCALAR_WORDS": len(layout.scalars) + layout.mask_words,
        "SCALARS": len(layout.scalars),
        "ARGUMENT_BYTES": layout.size,
        "CELLS": len(cells),
        "CHECKS": ("off", "warn", "raise").index(variant.checks),
        "BOUNDS": f"__launch_bounds__({variant.block_threads})" if variant.block_threads else "",
        "REPLAY": int(variant.replay),
        "MERGED": abi.MERGED_BLOCKS if variant.merged else 0,
        "LOOPED": int(variant.looped),
        "TAPED": int(variant.taped),
        "INDIRECT": int(variant.indirect_scalars),
        "FEW_RUNS": int(code.count("S2DRun<") <= _FEW_RUNS),
    }
    ranks = (f"slot == {slot} ? {rank} : " for slot, rank in enumerate(variant.ranks or ()))
    sizes = (f"slot == {slot} ? sizeof({type_}) : " for slot, type_ in enumerate(types))
    least = (
        f"slot == {slot} && axis == {axis} ? {size}u : "
        for slot in range(layout.slots if variant.roomy else 0)
        for axis, size in enumerate(facts.least_sizes(slot))
        if size
    )
    parallel = facts.parallel_axes() if variant.even else []
    even_sizes = (f"args.shapes[{slot}].sizes[{axis}]" for (slot, axis), *_ in parallel)
    even = (
        f"slot == {slot} && axis == {axis} ? s2d.even_sizes[{number}] : "
        for number, axes in enumerate(parallel)
        for slot, axis in axes
    )
    rows = (f"slot == {slot} ? {length}u : " for slot, length in enumerate(variant.rows) if length)
    flags = (f"handle == {handle} ? {bits} : " for handle, bits in variant.flags)
    known = [handle for handle in uses if gradients or not handle.is_gradient]
    textures = [slot for slot, buffer in layout.buffers.items() if buffer.dimensions]
    folds = (f"s2d_fold_copies<{types[h.slot]}>(args, {h});" for h in summed)
    stands_in = variant.merged or variant.looped
    # A HashGrid's length has been checked, and it masks its indices. With 2, its floats pair up.
    grids = (
        f"slot == {slot} ? {math.gcd(leaf.type.sizes[2], 2)} : "
        for slot, leaf in enumerate(layout.views)
        if isinstance(leaf.type, sig.Holder) and leaf.type.kind == "hash_grid"
    )
    lines = [
        *(
            f"#define SLANG_CUDA_ENABLE_{feature} 1"
            for feature, pattern in _FEATURES.items()
            if re.search(pattern, code + analysis.foreign_text + " ".join(types))
        ),
        *(f"#define S2D_{name} {value}" for name, value in settings.items()),
        f"#define S2D_RANK(slot) ({''.join(ranks)}0)",
        f"#define S2D_ELEMENT_BYTES(slot) ({''.join(sizes)}0)",
        f"#define S2D_EVEN_SIZES(args) {', '.join(even_sizes)}",
        f"#define S2D_SIZE(s2d, slot, axis) ({''.join(even)}s2d.args.shapes[slot].sizes[axis])",
        f"#define S2D_LEAST(slot, axis) ({''.join(least)}0u)",
        f"#define S2D_ROW(slot) ({''.join(rows)}0u)",
        f"#define S2D_IN_RANGE(slot) ({''.join(grids)}0)",
        f"#define S2D_FLAGS(handle) ({''.join(flags)}-1)",
        *interior.defines(),
        _predicate("UNIFORM", (handle for handle in summed if facts.uses[handle].uniform)),
        _predicate("PRESENT", (handle for handle in known if present[handle])),
        _predicate("ABSENT", (handle for handle in known if not present[handle])),
        _predicate("DROPPED", dropped),
        _predicate("QUIET", (h for h in uses if h.slot in textures)),
        _predicate("OWNED", owned),
        _predicate("SUMMED", summed),
        _predicate("IN_RUNS", set(summed) - analysis.chosen_at_run_time()),
        _predicate("LONG_ROW", long_rows),
        _predicate("TAKEN_EARLY", taken_early),
        f"#define S2D_CELL(handle, i) ({''.join(f'{c} ? {n} : ' for n, c in enumerate(cells))}-1)",
        *added.defines,
        *(f'#include "{header}"' for header in added.headers),
        f"#define blockIdx s2d.block\n{code}\n#undef blockIdx" if stands_in else code,
        '#line 1 "launch"',
        f"S2D_FUNCTION void s2d_preload(S2DThread& s2d) {{ {' '.join(preloads)} }}",
        f"S2D_FUNCTION void s2d_work(S2DThread& s2d) {{ {entry}(s2d); {' '.join(flushes)} }}",
        f"S2D_FUNCTION void s2d_open_block(const S2DThread& s2d) {{ {added.before} }}",
        f"S2D_FUNCTION void s2d_close_block(const S2DThread& s2d) {{ {added.after} }}",
        *interior.functions(),
        '#include "thread.h"',
        "S2D_ENTRY(s2d_run, S2DArgs, s2d_thread)",
    ]
    if summed:
        lines.append(f"S2D_FUNCTION void s2d_folds(const S2DArgs& args) {{ {' '.join(folds)} }}")
        lines.append("S2D_ENTRY(s2d_fold, S2DArgs, s2d_folds)")
    return "\n".join(lines) + "\n"


def _predicate(name: str, handles: Iterable[int]) -> str:
    tests = " || ".join(f"handle == {handle}" for handle in sorted(handles))
    return f"#define S2D_{name}(handle) ({tests or 'false'})"


def _is_taken_early(use: abi.Use, variant: abi.Variant) -> bool:
    assert use.ownership
    # By hand, the gradient of a storeOnce is read without a cell.
    takes = use.cell_operation == abi.TAKE and (variant.replay or use.only(abi.TAKE))
    return takes and len(use.ownership.cells) <= _FEW_CELLS


def _row_length(use: abi.Use) -> int:
    """The number of its cells, if they are the first places of the last axis."""
    assert use.ownership
    axes, cells = use.ownership.axes, use.ownership.cells
    return len(cells) * (axes[-1] < 0 and cells == tuple((k,) for k in range(len(cells))))


def _is_row(use: abi.Use, type_: str) -> bool:
    """Its cells are a short row of sums in float."""
    in_float = use.cell_operation == abi.ACCUMULATE and type_ != "double"
    return in_float and 2 < _row_length(use) <= _FEW_CELLS


def _long_rows(owned: dict[abi.Handle, abi.Use], types: Sequence[str]) -> dict[abi.Handle, int]:
    """The lengths of those that a thread loads when it starts, four floats at a time."""
    rows: dict[abi.Handle, int] = {}
    for handle, use in owned.items():
        length = _row_length(use) if use.only(abi.LOAD) and types[handle.slot] == "float" else 0
        if length % 4 == 0 and _FEW_CELLS <= length <= MAX_CELLS - sum(rows.values()):
            rows[handle] = length
    return rows


def _cells(
    owned: dict[abi.Handle, abi.Use],
    long_rows: dict[abi.Handle, int],
    types: Sequence[str],
    variant: abi.Variant,
) -> tuple[list[str], list[str], list[str]]:
    """The test for an access to each cell, and the calls that start and end a thread."""
    tests, preloads, flushes = [], [], []
    for handle, use in owned.items():
        assert use.ownership
        type_, cells = types[handle.slot], use.ownership.cells
        is_preloaded = variant.merged and use.only(abi.LOAD) and type_ == "float"
        for cell in cells if use.cell_operation or is_preloaded or handle in long_rows else ():
            constants = iter(cell)
            index, test = [], f"handle == {handle}"
            for place, axis in enumerate(use.ownership.axes):
                index.append(f"{next(constants)}u" if axis < 0 else f"s2d_position(s2d, {axis})")
                test += f" && i[{place}] == {index[-1]}" if axis < 0 else ""
            tests.append(test)
            arguments = f"s2d, {handle}, s2d_index({', '.join(index)})"
            if handle in long_rows:
                if cell == cells[0]:
                    preloads.append(f"s2d_preload_row<{len(cells)}>({arguments});")
            elif is_preloaded:
                preloads.append(f"s2d_preload_cell({arguments});")
            elif _is_taken_early(use, variant):
                preloads.append(f"s2d_preload_take<{type_}>({arguments});")
                flushes.append(f"s2d_flush_take<{type_}>({arguments});")
            elif _is_row(use, type_):
                if cell == cells[0]:
                    flushes.append(f"s2d_flush_row<{type_}, {len(cells)}>({arguments});")
            elif use.cell_operation != abi.TAKE:
                flushes.append(f"s2d_flush_{use.cell_operation}<{type_}>({arguments});")
    return tests, preloads, flushes
