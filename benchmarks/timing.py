"""Check that the sides of a row agree, then time them in turns."""

import dataclasses
import gc
import time
import traceback
from typing import Any

import drjit as dr
import numpy as np

import slang2drjit

from . import peers
from .row import OURS, UNCHECKED, Context, Row, Side, Trial, check, failure, peer_of

ROUND_SECONDS, SEARCH_SECONDS = 0.02, 0.005
MOST_PREPARED = 16  # each prepared call holds its arrays until it runs
CHECKS_COST, GROWTH = 1.1, 11


def run(row: Row, context: Context) -> dict[str, Any]:
    threads = dr.thread_count()
    dr.set_thread_count(row.threads or threads)
    try:
        result = row.measure(context) if row.measure else _compare(row, context)
    finally:
        dr.set_thread_count(threads)
    sides = result["sides"]
    ratios = []
    for side in sides:
        if side != OURS and (ratio := _ratio(sides.get(OURS), sides[side], "seconds")):
            gpu_default = CHECKS_COST if side == UNCHECKED and context.backend == "cuda" else None
            ratios.append(check(f"time / {side}", ratio, row.targets.get(side, gpu_default)))
    return {**result, "checks": ratios + result["checks"]}


def warm(row: Row, context: Context) -> None:
    """Fill the caches of compiled code."""
    data = row.inputs(row.size)
    for side, (make, own_context) in _sides(row, context).items():
        trial = make(own_context, data)
        for setting in trial.settings:
            _seconds(side, trial, setting, 1)


def _compare(row: Row, context: Context) -> dict[str, Any]:
    sides = _time_sides(row, context, row.size, context.rounds)
    result, checks = {"size": row.size, "sides": sides}, []
    ours = sides[OURS]
    if row.reference and "error" in ours:
        checks.append(check("error against float64", ours["error"], row.tolerance))
    if ratio := _ratio(ours, sides.get("slangtorch"), "peak_bytes"):
        checks.append(check("memory / slangtorch", ratio, 1))
    if row.tenth:
        result["tenth"] = _time_sides(row, context, row.tenth, max(context.rounds // 3, 1))
        for what, key in (("time", "seconds"), ("memory", "peak_bytes")):
            if ratio := _ratio(ours, result["tenth"][OURS], key):
                checks.append(check(f"{what} / at a tenth", ratio, GROWTH))
    return {**result, "checks": checks}


def _ratio(top: dict[str, Any] | None, bottom: dict[str, Any] | None, key: str) -> float | None:
    """There is no ratio with a side that failed or gave other results."""
    if all(side and side.get(key) and "failure" not in side for side in (top, bottom)):
        return top[key] / bottom[key]
    return None


def _sides(row: Row, context: Context) -> dict[str, tuple[Side, Context]]:
    sides = {
        OURS: (row.sides[OURS], context),
        UNCHECKED: (row.sides[OURS], dataclasses.replace(context, bounds_check="off")),
        **{side: (make, context) for side, make in row.sides.items() if side != OURS},
    }
    if row.traffic:
        sides["copy"] = (lambda _, data: _copy(row.traffic(data) // 2), context)
    return {side: entry for side, entry in sides.items() if context.wants(side)}


def _copy(size: int) -> Trial:
    import torch

    source = torch.rand(size // 4, device="cuda")
    target = torch.empty_like(source)
    return Trial(lambda _: {"copy": target.copy_(source)})


def _time_sides(row: Row, context: Context, size: int, rounds: int) -> dict[str, dict[str, Any]]:
    data = row.inputs(size)
    expected = row.reference(context, data) if row.reference else None
    results, trials = {}, {}
    for side, (make, own_context) in _sides(row, context).items():
        if side in context.failed:
            results[side] = {"failure": context.failed[side]}
            continue
        context.announce(side)
        try:
            trials[side], results[side], values = _set_up(side, make, own_context, data)
            if side == OURS and expected is None:
                expected = values
            if side != "copy" and expected:
                tolerance = row.tolerance if peer_of(side) == OURS else row.peer_tolerance
                results[side] |= _agreement(values, expected, tolerance)
        except Exception as error:
            traceback.print_exc()
            trials.pop(side, None)
            results[side] = failure(error)
            # After a CUDA fault this raises too, and the run goes on in a new process.
            slang2drjit.synchronize()

    samples = {side: [] for side in trials}
    for turn in range(rounds):
        for side in list(trials)[:: -1 if turn % 2 else 1]:
            context.announce(side)
            setting, calls = results[side]["setting"], results[side]["calls"]
            samples[side].append(_seconds(side, trials[side], setting, calls))
    for side, seconds in samples.items():
        results[side] |= summary(seconds)
    return results


def summary(samples: list[float]) -> dict[str, Any]:
    """The median, and the range between the quartiles as a share of it."""
    low, median, high = map(float, np.percentile(samples, [25, 50, 75]))
    return {"seconds": median, "spread": (high - low) / median, "samples": samples}


def _set_up(
    side: str, make: Side, context: Context, data: Any
) -> tuple[Trial, dict[str, Any], dict[str, np.ndarray]]:
    gc.collect()
    before = peers.reset_peak(context, side)
    trial = make(context, data)
    search = []
    for setting in trial.settings:
        try:
            _seconds(side, trial, setting, 1)
        except Exception:
            # A block can be too large for a kernel's registers. The first setting must work.
            if not search:
                raise
            continue
        calls = _calls(trial, _seconds(side, trial, setting, 1), SEARCH_SECONDS)
        search.append((min(_seconds(side, trial, setting, calls) for _ in range(3)), setting))
    seconds, setting = min(search, key=lambda entry: entry[0])

    peers.reset_peak(context, side)
    arrays = trial.step(trial.prepare(setting) if trial.prepare else setting)
    peers.wait(side)
    result = {"setting": setting, "search": search, "calls": _calls(trial, seconds, ROUND_SECONDS)}
    if before is not None:
        result["peak_bytes"] = peers.peak(context, side) - before
    values = {} if side == "copy" else {name: peers.to_numpy(x) for name, x in arrays.items()}
    return trial, result, trial.comparable(values)


def _agreement(values: dict[str, Any], expected: dict[str, Any], limit: float) -> dict[str, Any]:
    errors = {}
    for name in values.keys() & expected.keys():
        wanted = peers.to_numpy(expected[name])
        errors[name] = float(np.linalg.norm(values[name] - wanted) / np.linalg.norm(wanted))
    if not errors:
        return {"failure": "it returns nothing that can be compared"}
    result = {"error": float(np.max(list(errors.values()))), "errors": errors}
    if not result["error"] <= limit:
        result["failure"] = f"results differ by more than {limit:g}: {errors}"
    return result


def _calls(trial: Trial, seconds: float, budget: float) -> int:
    calls = max(round(budget / seconds), 1)
    return min(calls, MOST_PREPARED) if trial.prepare else calls


def _seconds(side: str, trial: Trial, setting: Any, calls: int) -> float:
    """For one call, out of `calls` that are queued back to back and then waited for."""
    states = [trial.prepare(setting) if trial.prepare else setting for _ in range(calls)]
    step = trial.step
    peers.wait(side)
    gc.disable()
    try:
        start = time.perf_counter()
        while states:
            step(states.pop())
        peers.wait(side)
        return (time.perf_counter() - start) / calls
    finally:
        gc.enable()
