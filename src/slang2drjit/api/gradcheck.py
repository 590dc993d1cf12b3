"""Compare the derivatives of a Python callable with central differences.

A probe moves one input along one direction. It tests the tangent of every output element, and one
more number: the gradient of a random sum of the outputs, along that direction.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import drjit as dr
import numpy as np

from ..model.errors import ArgumentError, BoundsError, GradientError
from .flat_function import FlatFunction, Numbers

_EVERY_ELEMENT_UP_TO, _RANDOM_DIRECTIONS = 64, 2
_MOST_STEPS = 14
_ROUNDINGS = 2  # how many units in its last place an output may be off by
_REVERSE = -1  # where a probe keeps the number that tests the gradient


@dataclass(frozen=True, repr=False)
class Report:
    """What `gradcheck` compared. Errors are relative, beyond what the differences leave open."""

    inputs: tuple[str, ...]
    backwardError: float
    forwardError: float | None  # None if there is no forward mode
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        forward = "not checked" if self.forwardError is None else f"{self.forwardError:.1e}"
        head = f"gradcheck passed for {', '.join(self.inputs)}."
        errors = f"Worst relative error: reverse mode {self.backwardError:.1e}, forward {forward}."
        return "\n".join((head, errors, *self.notes))


def gradcheck(fn: Callable[..., Any], *inputs: Any, rtol: float = 1e-2) -> Report:
    """Check both AD modes of `fn(*inputs)`. Raises `GradientError` if either is wrong.

    Every floating-point Dr.Jit array in `inputs` is checked, inside vectors, lists, tuples, dicts
    and structs too. `fn` gets copies, and has to give the same result for the same arguments.
    """
    if not callable(fn):
        raise ArgumentError(f"gradcheck(): 'fn' must be callable, but is {type(fn).__name__}.")
    if not isinstance(rtol, int | float) or not 0 < rtol < math.inf:
        raise ArgumentError(f"gradcheck(): 'rtol' must be a positive number, but is {rtol!r}.")
    with dr.resume_grad(), np.errstate(all="ignore"):
        return _Check(FlatFunction(fn, inputs), rtol).run()


class _Difference(NamedTuple):
    slope: Numbers
    doubt: Numbers  # how far rounding, or a kink within the step, can have moved it
    size: Numbers  # what an error in it is relative to


class _Finding(NamedTuple):
    error: float
    which: int
    direction: Numbers
    row: int
    claimed: float
    measured: float


class _Check:
    def __init__(self, function: FlatFunction, rtol: float) -> None:
        self._function, self._rtol = function, rtol
        self._random = np.random.default_rng(0)
        self._weights = self._scatter(function.value.size)
        self._gradients = function.gradients(self._weights)
        self._no_forward = ""
        self._unresolved: dict[str, None] = {}

    def run(self) -> Report:
        inputs, notes = self._function.inputs, []
        worst: dict[str, _Finding] = {}
        for which, leaf in enumerate(inputs):
            for direction in self._directions(which):
                for mode, found in self._probe(which, direction).items():
                    if mode not in worst or self._rank(found) > self._rank(worst[mode]):
                        worst[mode] = found
            if leaf.values.size > _EVERY_ELEMENT_UP_TO:
                notes.append(f"'{leaf.name}' is large, so it was checked along a few directions.")
        if wrong := [self._explain(*item) for item in worst.items() if item[1].error > self._rtol]:
            raise GradientError(
                "\n".join((f"gradcheck() failed, with rtol={self._rtol:g}.", *wrong))
            )
        if self._unresolved:
            notes.append(
                f"Differences could not settle every slope in {', '.join(self._unresolved)}: some "
                "are too small for the precision, or lie at a kink or a jump."
            )
        if self._no_forward:
            notes.append(f"There is no forward mode: {self._no_forward}")
        forward = None if self._no_forward else worst["forward"].error
        return Report(tuple(x.name for x in inputs), worst["reverse"].error, forward, tuple(notes))

    def _rank(self, found: _Finding) -> tuple[bool, float]:
        """A failure in a single element says more than one along a random direction."""
        return found.error > self._rtol and np.count_nonzero(found.direction) == 1, found.error

    def _scatter(self, size: int) -> Numbers:
        """Random numbers of either sign that are far from zero, and exact in half precision."""
        return self._random.integers(8, 17, size) / 16 * self._random.choice((-1, 1), size)

    def _directions(self, which: int) -> Iterator[Numbers]:
        values = self._function.inputs[which].values
        sizes = 2 ** np.floor(np.log2(np.maximum(np.abs(values), 1)))
        elements = set(range(min(values.size, _EVERY_ELEMENT_UP_TO)))
        if values.size > _EVERY_ELEMENT_UP_TO:
            elements = {0, values.size - 1}
            for _ in range(_RANDOM_DIRECTIONS):
                yield (direction := self._scatter(values.size) * sizes)
            elements |= self._suspects(which, direction)
        for element in sorted(elements):
            yield np.where(np.arange(values.size) == element, sizes, 0)

    def _suspects(self, which: int, direction: Numbers) -> set[int]:
        """For each mode, the element that halving a direction leads to, following the mismatch."""
        step, found = self._first_step(which), set()

        def mismatch(start: int, end: int, rows: slice) -> float:
            part = np.zeros_like(direction)
            part[start:end] = direction[start:end]
            seen = self._difference(which, part, step)
            claimed = self._claimed(which, part, forward=rows.start == 0)
            gaps = np.abs(claimed - np.nan_to_num(seen.slope))[rows]
            return float(np.nan_to_num(gaps, nan=math.inf).max())

        for rows in [slice(_REVERSE, None), slice(0, _REVERSE)][: 1 if self._no_forward else 2]:
            start, end = 0, direction.size
            while end - start > 1:
                middle = (start + end) // 2
                is_left = mismatch(start, middle, rows) >= mismatch(middle, end, rows)
                start, end = (start, middle) if is_left else (middle, end)
            found.add(start)
        return found

    def _claimed(self, which: int, direction: Numbers, forward: bool = True) -> Numbers:
        tangent = np.zeros_like(self._function.value)
        if forward and not self._no_forward:
            try:
                tangent = self._function.tangent(which, direction)
            except BoundsError:
                raise
            except Exception as error:  # the value and reverse mode have just worked
                while error.__cause__ and isinstance(error.__cause__, Exception):
                    error = error.__cause__
                self._no_forward = str(error) or type(error).__name__
        moved = direction != 0
        return np.append(tangent, self._gradients[which][moved] @ direction[moved])

    def _first_step(self, which: int) -> float:
        """Rounding and curvature cost about the same at the cube root of the precision."""
        epsilon = max(self._function.inputs[which].epsilon, self._function.epsilon.max())
        return float(2 ** round(math.log2(epsilon) / 3))

    def _difference(self, which: int, direction: Numbers, step: float) -> _Difference:
        function, leaf, weights = self._function, self._function.inputs[which], self._weights
        ends = [leaf.rounded(leaf.values + sign * step * direction) for sign in (1, -1)]
        ahead, behind = (function.at(which, end) for end in ends)
        # The ends are rounded, so the step taken is not quite the one asked for.
        taken = (ends[0] - ends[1])[direction != 0] / direction[direction != 0]
        slope, span = (ahead - behind) / taken.mean(), taken.mean()
        noise = _ROUNDINGS * function.epsilon * np.maximum(np.abs(ahead), np.abs(behind)) / span
        doubt = np.abs(ahead + behind - 2 * function.value) / span
        doubt += np.abs(slope) * taken.std() / span + noise * (slope != 0)
        size = np.abs(slope)
        floor = np.sqrt(function.epsilon) * np.nan_to_num(size, posinf=0).max()
        return _Difference(
            np.append(slope, weights @ slope),
            np.append(np.maximum(doubt, noise), max(np.linalg.norm(weights * doubt), noise.max())),
            np.append(np.maximum(size, floor), np.linalg.norm(weights * slope)),
        )

    def _ladder(self, which: int, direction: Numbers) -> Iterator[_Difference]:
        """Differences at ever smaller steps, then larger ones, each in doubt by its neighbour."""
        leaf, first = self._function.inputs[which], self._first_step(which)
        top = self._difference(which, direction, first)
        yield top._replace(doubt=np.full_like(top.doubt, math.inf))
        sizes = np.abs(leaf.values / direction)[direction != 0]
        least = max(np.median(sizes) * leaf.epsilon * 4, first / 4**_MOST_STEPS)
        smaller = [step for n in range(1, _MOST_STEPS) if (step := first / 4**n) >= least]
        for steps in (smaller, [first * 4**n for n in (1, 2, 3, 4) if first * 4**n < 1]):
            last = top
            for step in steps:
                seen = self._difference(which, direction, step)
                # The larger of two steps is the worse one, by a little more than they differ.
                change = np.abs(seen.slope - last.slope) * (2 if step > first else 1)
                yield seen._replace(doubt=seen.doubt + change)
                last = seen

    def _probe(self, which: int, direction: Numbers) -> dict[str, _Finding]:
        """A claim stands if some step confirms it. If not, the step in least doubt decides."""
        claimed = self._claimed(which, direction)
        errors, measured = np.zeros_like(claimed), np.full_like(claimed, math.nan)
        doubt, size = np.full_like(claimed, math.inf), np.zeros_like(claimed)
        relative = np.ones_like(claimed)  # the doubt as a share of the slope, up to 1
        open_ = np.ones(claimed.size, bool)
        open_[:_REVERSE] = not self._no_forward
        for rung, seen in enumerate(self._ladder(which, direction)):
            gap, scale = np.abs(claimed - seen.slope), np.maximum(seen.size, np.abs(claimed))
            # A tiny step may change nothing, which must not confirm a gradient that was lost.
            confirmed = open_ & ((gap < self._rtol * scale) | ((gap == 0) & (rung == 0)))
            share = np.fmin(seen.doubt / seen.size, 1)
            better = open_ & ((share < relative) | ((share == relative) & (seen.doubt < doubt)))
            measured[better], doubt[better] = seen.slope[better], seen.doubt[better]
            size[better], relative[better] = scale[better], share[better]
            errors[better] = np.fmax((gap - seen.doubt) / scale, 0)[better]
            errors[confirmed] = np.fmax(gap / scale, 0)[confirmed]
            open_ &= ~confirmed
            if not (open_ & (relative > self._rtol / 4)).any():
                break
        errors[open_ & ~np.isfinite(claimed)] = math.inf
        if (open_ & (errors == 0) & ~(doubt <= size / 2)).any():
            self._unresolved[f"'{self._function.inputs[which].name}'"] = None
        rows = {"reverse": _REVERSE, "forward": int(np.argmax(errors[:_REVERSE]))}
        return {
            mode: _Finding(float(errors[row]), which, direction, row, claimed[row], measured[row])
            for mode, row in rows.items()
        }

    def _explain(self, mode: str, found: _Finding) -> str:
        leaf, moved = self._function.inputs[found.which], np.flatnonzero(found.direction)
        subject = "a random sum of the outputs"
        unit = 1.0
        if mode == "forward" or self._weights.size == 1:
            subject = self._function.output(max(found.row, 0))
            unit = 1.0 if mode == "forward" else self._weights[0]
        place = f"along a random direction in {leaf.name}"
        if moved.size == 1:
            place = f"in {leaf.element(moved[0])} = {leaf.values[moved[0]]:.6g}"
            unit *= found.direction[moved[0]]
        return (
            f"In {mode} mode, the slope of {subject} {place} is {found.claimed / unit + 0:.6g}, "
            f"but central differences give {found.measured / unit + 0:.6g}."
        )
