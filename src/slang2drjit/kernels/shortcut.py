"""A launch that needs no evaluation, copy or AD: only new addresses for sizes seen before.

In a loop of small launches, the general path's steps cost more than the launch. So this does the
least that is safe, and leaves whatever else turns up to `Plan.launch`.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..devices.core import EVALUATED, RECORDING, describe, flags, references
from .geometry import Sizes
from .memo import remember
from .setup import Setup

if TYPE_CHECKING:
    from .plan import Plan


class Shortcut:
    """For a plan whose views are all passed, as flat arrays, and whose scalars are numbers."""

    def __init__(self, plan: "Plan") -> None:
        self._device: Callable[[], Any] = plan.device
        self._setups: dict[tuple[Any, ...], Setup] = {}

    def learn(self, views: list[Any], sizes: Sizes, setup: Setup) -> None:
        if setup.needs_only_addresses:
            remember(self._setups, (self._device(), sizes, *map(len, views)), setup)

    def launch(self, views: Sequence[Any], scalars: bytes, sizes: Any) -> bool:
        """False if nothing was done."""
        key, addresses = [self._device(), sizes], []
        for array in views:
            index = array.index
            if not index or array.index_ad or (variable := describe(index)).state != EVALUATED:
                return False
            key.append(variable.size)
            addresses.append(variable.data)
        setup = self._setups.get(tuple(key))
        if setup is None or flags() & RECORDING:
            return False
        for handle in setup.changed:
            slot = handle >> 1
            if references(views[slot].index) != 1 or addresses.count(addresses[slot]) != 1:
                return False
        setup.run_in_place(addresses, scalars)
        return True
