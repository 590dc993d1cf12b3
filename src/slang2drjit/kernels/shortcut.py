"""A launch that needs no evaluation, copy or AD: only new addresses for sizes seen before.

In a loop of small launches, the general path's steps cost more than the launch. So this does the
least that is safe, and leaves whatever else turns up to `Plan.launch`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import drjit as dr

from ..devices import core
from .geometry import Sizes
from .memo import remember
from .setup import Setup

if TYPE_CHECKING:
    from .plan import Plan

_EVALUATED = dr.VarState.Evaluated


class Shortcut:
    """For a plan whose views are all passed, as flat arrays, and whose scalars are numbers."""

    def __init__(self, plan: "Plan") -> None:
        self._device: Callable[[], Any] = plan.device
        self._setups: dict[tuple[Any, ...], Setup] = {}

    def learn(self, views: list[Any], sizes: Sizes, setup: Setup) -> None:
        if setup.needs_only_addresses:
            remember(self._setups, (self._device(), sizes, *map(len, views)), setup)

    def launch(self, views: list[Any], scalars: bytes, sizes: Any) -> bool:
        """False if nothing was done."""
        setup = self._setups.get((self._device(), sizes, *map(len, views)))
        if setup is None or core.is_recording():
            return False
        indices = []
        for array in views:
            if array.index_ad or array.state is not _EVALUATED:
                return False
            indices.append(array.index)
        for handle in setup.changed:
            index = indices[handle >> 1]
            if core.references(index) != 1 or indices.count(index) != 1:
                return False
        setup.run_in_place(indices, scalars)
        return True
