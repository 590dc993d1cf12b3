"""The recording that `dr.freeze` is making, as launches see it.

A recording is replayed for inputs of other widths. But a launch's sizes, and the shapes of its
outputs, come from Python code that a replay does not run. So a recording with a launch in it is
tied to its widths, and at any others Dr.Jit records again.
"""

from collections.abc import Iterable
from typing import Any

import drjit as dr

from ...model.errors import warn
from ..devices import core
from ..functions.frozen import freezing_frames
from ..values.dtypes import DTYPES_BY_NUMBER, array_types, backend_of
from .plan import Plan

_KEY = "slang2drjit recording"
_LITERAL = dr.VarState.Literal.value


class Recording:
    """It is kept in the frame of the frozen call, and so ends with that."""

    def __init__(self, function: Any, inputs: Any) -> None:
        self.is_discarded = False
        self._function, self._inputs = function, inputs
        self._kept = function.n_cached_recordings
        self._widths: set[int] = set()

    @staticmethod
    def current() -> "Recording | None":
        """That of the outermost frozen function, since Dr.Jit inlines the others."""
        for frame in [*freezing_frames()][-1:]:
            if _KEY not in (names := frame.f_locals):
                names[_KEY] = Recording(names["self"], names["input"])
            return names[_KEY]
        return None

    def tie_to_widths(self, arrays: Iterable[Any], like: Any) -> None:
        """Those of `arrays` and of the inputs. Dr.Jit itself sees when equal widths part."""
        types, is_first = array_types(backend_of(like) or "", False), not self._widths
        if is_first:
            # Only a recording with a reduction has its sizes checked before it is replayed.
            dr.sum(_uninitialised(types.Float, 2))
            self._widths.add(1)
        for index in dr.detail.collect_indices([self._inputs if is_first else None, *arrays]):
            variable = core.describe(index) if (index := index & 0xFFFFFFFF) else None
            if not variable or variable.state == _LITERAL or variable.size in self._widths:
                continue
            if dtype := DTYPES_BY_NUMBER.get(variable.backend_and_type[1]):
                self._widths.add(variable.size)
                array = dr.detail.update_indices(getattr(types, dtype.flat)(0), [index])
                # Of the operations that refuse other widths, a dot product is the cheapest.
                array = array if dr.is_float_v(array) else types.Float(array)
                dr.eval(array)
                dr.dot(array, _uninitialised(type(array), len(array)))

    def __del__(self) -> None:
        """Drop a recording that took the place of one for other widths.

        Dr.Jit keeps such a one even if it was discarded. It also builds literal inputs into it,
        and then replays it for other values of them.
        """
        has_replaced = 0 < self._kept == self._function.n_cached_recordings
        if has_replaced and not any(freezing_frames()):
            self._function.clear()


def _uninitialised(type_: Any, width: int) -> Any:
    dr.make_opaque(array := dr.empty(type_, width))
    return array


def discard(plan: Plan, obstacle: str) -> None:
    """Dr.Jit cannot record a real launch, so the recording must not be replayed."""
    dr.detail.freeze_discard(plan.jit_backend, f"the Slang kernel {plan.name}() was launched")
    if recording := Recording.current():
        if recording.is_discarded:
            return
        recording.is_discarded = True
    if not plan.declaration.has_warned_of_freezing:
        plan.declaration.has_warned_of_freezing = True
        warn(
            f"{plan.name}() ({plan.declaration.place}) cannot be recorded by dr.freeze: "
            f"{obstacle}. The results are right, but the frozen function is not recorded, and runs "
            "in full at each call. Launch this kernel outside it to have the rest recorded.",
            RuntimeWarning,
        )
