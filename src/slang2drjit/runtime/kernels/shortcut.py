"""A launch that needs no evaluation or copy: only new addresses for sizes seen before.

In a loop of small launches, the general path's steps cost more than the launch. So this does the
least that is safe, and leaves whatever else turns up to `Launcher.launch`. All the conditions for
taking it are in this file.
"""

from collections.abc import Sequence
from typing import Any

from drjit import grad_enabled, make_opaque

from ...model import abi
from ..devices.core import EVALUATED, RECORDING, describe, flags, is_masked, untracked
from ..graph import join
from ..values.foreign import is_foreign
from ..values.views import FLAT
from .autodiff import Record
from .geometry import Sizes
from .memo import remember
from .plan import Plan
from .setup import Setup, allocate, is_shared
from .tracking import Tracking


class Shortcut:
    @staticmethod
    def suits(plan: Plan, scalars: list[Any]) -> bool:
        """Whether it has one output, its views are flat arrays, and its scalars are numbers."""
        is_flat = all(form is FLAT for form in plan.forms.values()) and not plan.has_pairs
        # The shortcut has the scalars as they were at the call, and an array can change since.
        are_numbers = not plan.scalars.indirect and not any(is_foreign(type(v)) for v in scalars)
        has_shapes = plan.declaration.outputs.has_shapes
        gives_flat = not any(
            has_shapes or abi.element_of(plan.leaves[slot].type)[1] > 1 for slot in plan.allocated
        )
        return is_flat and are_numbers and gives_flat and len(plan.returned) == 1

    def __init__(self, plan: Plan) -> None:
        self._device, self._output = plan.device, plan.returned[0]
        self._backend = plan.jit_backend.value
        self._handles = [*map(abi.values_of, range(len(plan.leaves)))]
        self._known: dict[tuple[Any, ...], tuple[Setup, Tracking | None]] = {}

    def learn(
        self, views: list[Any], sizes: Sizes, setup: Setup, tracking: Tracking | None
    ) -> None:
        is_allocated = views[self._output] is None
        if not setup.needs_only_addresses or len(setup.new) != is_allocated:
            return
        if tracking:
            has_more_to_do = tracking.starting_handles or tracking.may_warn or setup.changed
            if has_more_to_do or tracking.outputs != [self._output] or not tracking.inputs:
                return
        # Where gradients are suspended, an array may have an AD index and yet not be tracked.
        indexed = [slot for slot, x in enumerate(views) if x is not None and x.index_ad]
        if indexed == (tracking.inputs if tracking else []):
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
            slot = handle.slot
            if is_shared(views[slot], 1) or addresses.count(addresses[slot]) != 1:
                return None
            if is_masked(self._backend):
                return None
        output = views[self._output]
        for _, type_, size, fresh in setup.new:
            try:
                make_opaque(output := allocate(type_, size, fresh))
            except RuntimeError:
                return None
            addresses[self._output] = describe(output.index).data
        setup.run_in_place(addresses, scalars)
        if tracking is None:
            return output
        saved = {}
        for handle, array in zip(self._handles, views, strict=False):
            saved[handle] = output if array is None else untracked(array)
        return join(Record(tracking, setup, saved, scalars, [], None), inputs, [output])[0]
