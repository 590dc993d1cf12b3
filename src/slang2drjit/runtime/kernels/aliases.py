"""Which of a launch's arguments are, or hold, the same Python array."""

from typing import Any

import drjit as dr

from ...model.abi import Handle
from ...model.errors import ArgumentError
from ..devices import core
from ..values.views import components
from .plan import Plan


class Aliases:
    """Each view that can change has storage of its own, and one array cannot show two.

    Code that takes a view's address may only read it, which shows once the kernel has run.
    """

    @staticmethod
    def among(plan: Plan, views: list[Any], arrays: dict[Handle, Any]) -> "Aliases | None":
        if not plan.packs and len({id(arrays[h]) for h in plan.changing}) == len(plan.changing):
            return None
        values = plan.by_handle(views)
        held = [(part, handle) for handle in plan.changing for part in components(values[handle])]
        groups: dict[int, list[Handle]] = {}
        for part, handle in held:
            groups.setdefault(id(part), []).append(handle)
        shared = [handles for handles in groups.values() if len(handles) > 1]
        return Aliases(plan, shared, arrays) if shared else None

    def __init__(self, plan: Plan, groups: list[list[Handle]], arrays: dict[Handle, Any]) -> None:
        self._plan, self._groups = plan, groups
        # These references also make the launch work on copies.
        self._starts = {h: core.untracked(arrays[h]) for handles in groups for h in handles}
        self._written = {h for h in self._starts if plan.pass_.facts.uses[h].written}
        self._refuse_two_of(self._written)

    def to_write_back(self, changed: list[Handle], results: dict[Handle, Any]) -> list[Handle]:
        """Leave out the aliases that the launch left as they were."""
        written = self._written | {
            handle
            for handle in self._starts.keys() - self._written
            if results[handle].index_ad or _differ(self._starts[handle], results[handle])
        }
        self._refuse_two_of(written)
        return [handle for handle in changed if handle in written or handle not in self._starts]

    def _refuse_two_of(self, written: set[Handle]) -> None:
        for handles in self._groups:
            names = [self._plan.leaves[h.slot].name for h in handles if h in written]
            if len(names) > 1:
                raise ArgumentError(
                    f"{self._plan.name}(): '{names[0]}' and '{names[1]}' are the same array, and "
                    "the kernel writes to both. Pass two arrays."
                )


def _differ(before: Any, after: Any) -> bool:
    if dr.is_float_v(before) and len(before):
        return bool(dr.any((before != after) & ~(dr.isnan(before) & dr.isnan(after))))
    return bool(len(before) and dr.any(before != after))
