"""Search for the fastest way to launch one call, and have `autoLaunch` use it."""

import math
import statistics
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError, GradientWarning
from ..devices.base import Triple
from ..values.dtypes import backend_of
from ..values.views import components
from . import geometry
from .automatic import default_sizes, total_size, tuning_key
from .geometry import Sizes
from .launchable import KernelCall

_ROUNDS, _ROUND_SECONDS = 5, 0.002
_LEAST_GAIN = 0.97  # anything closer to the default is noise
_TOLERANCES = {dr.VarType.Float16: 1e-2, dr.VarType.Float32: 1e-4, dr.VarType.Float64: 1e-10}


@dataclass(frozen=True)
class Candidate:
    blockSize: Triple
    gradientCopies: int  # the most copies that a shared gradient is summed in; 0 for none
    seconds: float | None  # None if its results differ from the default's

    def __str__(self) -> str:
        result = "results differ" if self.seconds is None else f"{self.seconds * 1e6:.1f} us"
        return f"block {self.blockSize!s:14} copies {self.gradientCopies:<4} {result}"


@dataclass(frozen=True)
class TuningReport:
    kernel: str
    device: str
    default: Candidate
    best: Candidate  # the default, unless another beat it twice
    candidates: tuple[Candidate, ...]

    def __str__(self) -> str:
        rows = [f"  {candidate}" for candidate in self.candidates]
        summary = [f"default: {self.default}", f"chosen:  {self.best}"]
        return "\n".join([f"{self.kernel}() on {self.device}", *rows, *summary])


def tune(call: Any, totalSize: int | tuple[int, ...] | None = None) -> TuningReport:
    """Time `module.kernel(...)` with several block sizes and ways of summing gradients.

    If an argument is tracked, the backward pass is timed too. The winner is kept in the cache, for
    `autoLaunch` on these shapes and this device. The call's own arrays are not changed.
    """
    if not isinstance(call, KernelCall):
        if hasattr(call, "launchRaw"):
            call._pending = False
        raise ArgumentError("tune takes a kernel's call that is not launched: tune(module.k(x=x)).")
    call._pending = False
    plan, trial = call.launcher.plan, _Trial(call)
    shapes = plan.read(call.views, call.arguments)[1]
    total = total_size(plan, totalSize, shapes)
    default = default_sizes(plan, total)
    expected = trial.run(default)
    times: dict[Sizes, float | None] = {}

    def measure(*choices: Sizes) -> Sizes:
        right = [s for s in choices if s == default or _agree(trial.run(s), expected)]
        times.update(dict.fromkeys(choices) | trial.time(right))
        return min(right, key=lambda sizes: times[sizes] or 0.0)

    is_fixed = plan.pass_.primal.single_block or plan.declaration.kernel.shader
    blocks = () if is_fixed else _blocks(total)
    # Along an axis that the default fits exactly, the kernel need not have tested its index.
    exact = [axis for axis in range(3) if total[axis] % default[0][axis] == 0]
    others = (block for block in blocks if all(total[axis] % block[axis] == 0 for axis in exact))
    best = measure(
        *dict.fromkeys([default, *(geometry.covering(b, total, plan.name) for b in others)])
    )
    if trial.differentiates:
        copies = (0,) if plan.device().waits else (0, 8, 32, 512)
        best = measure(best, *((best[0], best[1], count) for count in copies))
    # The fastest of many is partly the luckiest, so it must win again on its own.
    final = trial.time([default, best])
    best = best if final[best] < _LEAST_GAIN * final[default] else default
    plan.declaration.store.keep(tuning_key(plan, total, shapes), sig.to_json(best))
    plan.declaration.automatic_sizes.clear()

    listed = {s: Candidate(s[0], geometry.unpack(s)[2], seconds) for s, seconds in times.items()}
    chosen = [replace(listed[sizes], seconds=final[sizes]) for sizes in (default, best)]
    return TuningReport(plan.name, plan.device().name, chosen[0], chosen[1], tuple(listed.values()))


def _blocks(total: Triple) -> Iterator[Triple]:
    for threads in (64, 128, 256, 512, 1024):
        widths = (2, 8, 16, 32, threads) if total[0] > 1 < total[1] * total[2] else (threads,)
        for width in widths if total[0] > 1 else (1,):
            rest = threads // width
            depth = 1 if total[2] == 1 else min(rest, 4 if total[1] > 1 else 64)
            yield width, rest // depth if total[1] > 1 else 1, depth


class _Trial:
    """Runs a call on stand-ins: new Python objects, so that a write goes to a copy."""

    def __init__(self, call: KernelCall) -> None:
        self._call = call
        self.differentiates = call.launcher.plan.records and dr.grad_enabled(
            call.views, call.scalars
        )

    def run(self, sizes: Sizes) -> list[Any]:
        """All that the call produces: its outputs, the views that it updates, and gradients."""
        call = self._call
        leaves: list[Any] = []

        def stand_in(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(stand_in, value))
            if not backend_of(type(value)) or not dr.is_array_v(value):
                return value
            copy = dr.copy(dr.detach(value))
            if self.differentiates and dr.grad_enabled(value):
                dr.enable_grad(copy)
                leaves.append(dr.copy(copy))
            return copy

        views, scalars = list(map(stand_in, call.views)), list(map(stand_in, call.scalars))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GradientWarning)  # a stand-in is always a leaf
            outputs = call.launcher.launch(views, scalars, call.arguments, sizes)
        produced = _flat_arrays([outputs, views])
        inputs = {array.index_ad for array in _flat_arrays(leaves)}
        tracked = [array for array in produced if array.index_ad not in {0, *inputs}]
        for array in tracked:
            dr.set_grad(array, 1)
        if tracked:
            dr.enqueue(dr.ADMode.Backward, *tracked)
            dr.traverse(dr.ADMode.Backward)
        results = dr.detach(produced) + _flat_arrays(dr.grad(leaves))
        dr.eval(results)
        return results

    def time(self, choices: list[Sizes]) -> dict[Sizes, float]:
        """The median seconds a run, from rounds that take the choices in turn."""
        repeats = math.ceil(_ROUND_SECONDS / self._seconds(choices[0], 1))
        rounds = [{s: self._seconds(s, repeats) for s in choices} for _ in range(_ROUNDS)]
        return {sizes: statistics.median(found[sizes] for found in rounds) for sizes in choices}

    def _seconds(self, sizes: Sizes, repeats: int) -> float:
        device = self._call.launcher.plan.device()
        device.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            self.run(sizes)
        device.synchronize()
        return (time.perf_counter() - start) / repeats


def _flat_arrays(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [array for item in value for array in _flat_arrays(item)]
    return components(value) if dr.is_array_v(value) and backend_of(type(value)) else []


def _agree(results: list[Any], expected: list[Any]) -> bool:
    import numpy as np

    for result, wanted in zip(results, expected, strict=True):
        if result.index == wanted.index:  # an input
            continue
        actual, reference = result.numpy(), wanted.numpy()
        if tolerance := _TOLERANCES.get(dr.type_v(result)):
            scale = float(np.abs(reference[np.isfinite(reference)]).max(initial=0))
            if not np.allclose(actual, reference, 0, tolerance * scale, equal_nan=True):
                return False
        elif not np.array_equal(actual, reference):
            return False
    return True
