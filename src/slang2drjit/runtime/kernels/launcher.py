"""Launch a call whose plan is known: run it, track its outputs, and hand back what changed."""

import functools
from collections.abc import Callable
from typing import Any

import drjit as dr

from ...model.abi import Handle, values_of
from ..devices import core
from ..values.dtypes import backend_of
from ..values.views import Shape
from . import autodiff
from .aliases import Aliases
from .geometry import Sizes
from .plan import Plan
from .shortcut import Shortcut
from .tracking import Tracking, warn_beside_pairs

SizeRule = Sizes | Callable[[Plan, tuple[Shape, ...]], Sizes]
Binding = tuple["Launcher", list[Any], list[Any]]  # with the values of the views and scalars


class Launcher:
    def __init__(
        self, plan: Plan, scalars: list[Any], bind: Callable[[dict[str, Any]], Binding]
    ) -> None:
        self.plan, self._backend = plan, plan.jit_backend.value
        self.shortcut = Shortcut(plan) if Shortcut.suits(plan, scalars) else None
        # Items taken from a flat array, a tensor or NumPy are copies, so a launch takes them anew.
        has_array_items = any(
            leaf.name.endswith("]") and (backend_of(type(value)) or hasattr(value, "dtype"))
            for leaf, value in zip(plan.declaration.layout.scalars, scalars, strict=True)
        )
        self.bind_again = bind if has_array_items else None
        self._may_alias = len(plan.changing) > 1
        self._trackings: dict[tuple[bool, ...], Tracking] = {}

    def rehearse(self, views: list[Any], scalars: list[Any], sizes: SizeRule) -> None:
        """Raise what a launch would before it runs the kernel."""
        plan = self.plan
        arrays, shapes = plan.read(views, {})
        if self._may_alias:
            Aliases.among(plan, views, arrays)
        plan.scalars.arrays(scalars)
        sizes = sizes if isinstance(sizes, tuple) else sizes(plan, shapes)
        if plan.records and plan.pass_.facts.draws:
            plan.check_sizes(shapes, sizes)  # which build it needs is not known yet
        else:
            plan.setup(shapes, sizes)

    def launch(
        self, views: list[Any], scalars: list[Any], arguments: dict[str, Any], sizes: SizeRule
    ) -> Any:
        """This runs on every launch, so it spends few calls on the usual one."""
        plan = self.plan
        is_frozen = core.is_freezing(plan.name)
        arrays, shapes = plan.read(views, arguments)
        aliases = Aliases.among(plan, views, arrays) if self._may_alias else None
        if not isinstance(sizes, tuple):
            sizes = sizes(plan, shapes)
        if core.has_no_lanes(self._backend, plan.types):
            sizes = sizes[0], (0, 0, 0)
        indirect = plan.scalars.arrays(scalars) if plan.scalars.indirect else []
        results = {}
        for handle, array in arrays.items():
            results[handle] = core.untracked(array)
        tracking = None
        if plan.records and dr.grad_enabled(*arrays.values(), *indirect):
            tracking = self._tracking(arrays, indirect)
            tracking.warn(arrays, views)
        elif plan.has_pairs and plan.declaration.mode == "primal":
            warn_beside_pairs(plan, arrays, views)
        if is_frozen and self._trace(tracking, (views, scalars), arrays, results, shapes, sizes):
            changed = plan.changing
        else:
            packed, held = self._pack(scalars, indirect) if scalars else (b"", indirect)
            if tracking:
                setup = autodiff.launch(
                    tracking, arrays, indirect, results, packed, held, shapes, sizes
                )
            else:
                setup = plan.setup(shapes, sizes)
                setup.run(results, packed)
            if self.shortcut:
                self.shortcut.learn(views, sizes, setup, tracking)
            changed = setup.changed
        for handle in aliases.to_write_back(changed, results) if aliases else changed:
            before, after = arrays[handle], results[handle]
            if after.index != before.index or before.index_ad or after.index_ad or plan.packs:
                self._write_back(handle, plan.by_handle(views)[handle], before, after)
        outputs = []
        for slot in plan.returned:
            if (view := views[slot]) is None:
                outputs.append(plan.allocated[slot](results[values_of(slot)], shapes[slot]))
            else:
                outputs.append(view[0] if isinstance(view, tuple) else view)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @functools.cached_property
    def _trace(self) -> Callable[..., bool]:
        # Imported only now, since it needs NumPy, and a first launch has no other use for that.
        from . import traceable, traced

        return functools.partial(traced.launch, traceable.Traceable(self.plan))

    def _tracking(self, arrays: dict[Handle, Any], indirect: list[Any]) -> Tracking:
        key = tuple(map(dr.grad_enabled, (*arrays.values(), *indirect)))
        if key not in self._trackings:
            slots = [handle.slot for handle, is_on in zip(arrays, key, strict=False) if is_on]
            places = [place for place, is_on in enumerate(key[len(arrays) :]) if is_on]
            self._trackings[key] = Tracking(self.plan, slots, places)
        return self._trackings[key]

    def _pack(self, scalars: list[Any], indirect: list[Any]) -> tuple[bytes, list[Any]]:
        """The scalars' bytes, and the arrays that must live as long as those are used."""
        if not indirect:
            return self.plan.scalars.pack(scalars), indirect
        indirect = list(map(core.untracked, indirect))
        dr.make_opaque(indirect)
        return self.plan.scalars.pack(scalars, list(map(core.address, indirect))), indirect

    def _write_back(self, handle: Handle, value: Any, before: Any, after: Any) -> None:
        # A write that AD does not see leaves the array's place in the graph as it is.
        plan = self.plan
        seen = plan.records and (plan.pass_.facts.uses[handle].written or after.index_ad)
        if write := plan.forms[handle].write:
            write(value, dr.replace_grad(after, before) if before.index_ad and not seen else after)
