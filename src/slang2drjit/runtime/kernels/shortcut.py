"""A launch that needs no evaluation or copy: only new addresses for sizes seen before.

In a loop of small launches, the general path's steps cost more than the launch. So this does the
least that is safe, and leaves whatever else turns up to `Plan.launch`.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from drjit import empty, grad_enabled, make_opaque, opaque

from ..devices.core import EVALUATED, RECORDING, describe, flags, references, untracked
from .autodiff import Record, attach
from .geometry import Sizes
from .memo import remember
from .setup import Setup
from .tracking import Tracking

if TYPE_CHECKING:
    from .plan import Plan


class Shortcut:
    """For a plan with one output, whose views are flat arrays and whose scalars are numbers."""

    def __init__(self, plan: "Plan") -> None:
        self._device: Callable[[], Any] = plan.device
        self._output: int = plan.returned[0]
        self._known: dict[tuple[Any, ...], tuple[Setup, Tracking | None]] = {}

    def learn(
        self, views: list[Any], sizes: Sizes, setup: Setup, tracking: Tracking | None
    ) -> None:
        is_allocated = views[self._output] is None
        if not setup.needs_only_addresses or len(setup.new) != is_allocated:
            return
        # Where gradients are suspended, an array may have an AD index and yet not be tracked.
        indexed = [slot for slot, x in enumerate(views) if x is not None and x.index_ad]
        if indexed == (tracking.inputs if tracking else []) and not (tracking and setup.changed):
            widths = (-len(x) if x.index_ad else len(x) for x in views if x is not None)
            remember(self._known, (self._device(), sizes, *widths), (setup, tracking))

    def launch(self, views: Sequence[Any], scalars: bytes, sizes: Any) -> Any:
        """The output, or None if nothing was done."""
        key, addresses = [self._device(), sizes], []
        for array in views:
            if array is None:
                addresses.append(0)
            elif (index := array.index) and (variable := describe(index)).state == EVALUATED:
                key.append(-variable.size if array.index_ad else variable.size)
                addresses.append(variable.data)
            else:
                return None
        known = self._known.get(tuple(key))
        if known is None or flags() & RECORDING:
            return None
        setup, tracking = known
        if tracking:
            inputs = [*map(views.__getitem__, tracking.inputs)]
            if not all(map(grad_enabled, inputs)):
                return None
        for handle in setup.changed:
            slot = handle >> 1
            if references(views[slot].index) != 1 or addresses.count(addresses[slot]) != 1:
                return None
        output = views[self._output]
        for _, type_, size, fresh in setup.new:
            try:
                make_opaque(output := empty(type_, size) if fresh else opaque(type_, 0, size))
            except RuntimeError:
                return None
            addresses[self._output] = describe(output.index).data
        setup.run_in_place(addresses, scalars)
        if tracking is None:
            return output
        saved = {}
        for slot, array in enumerate(views):
            saved[2 * slot] = output if array is None else untracked(array)
        return attach(inputs, [output], Record(tracking, setup, saved, scalars, [], None))[0]
