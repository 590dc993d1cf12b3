"""Where the gradients of a call go, given which of its arguments are tracked; and where not."""

from typing import Any

import drjit as dr

from ...model import abi
from ...model import signature as sig
from ...model.abi import Handle, values_of
from ...model.errors import GradientError, GradientWarning, warn
from ..devices import core
from ..values.views import components
from .declaration import OLD_BUNDLE
from .passes import Pass
from .plan import Plan
from .setup import GIVEN, NONE, ZEROS, Setup

_IF_MEANT = "If that is meant, use no_diff, dr.detach or dr.suspend_grad."


def _may_hold_floats(view: sig.View | sig.Scalar) -> bool:
    return abi.element_of(view)[0].is_float or (isinstance(view, sig.Buffer) and view.raw)


def warn_beside_pairs(plan: Plan, arrays: dict[Handle, Any], views: list[Any]) -> None:
    for slot, (leaf, view) in enumerate(zip(plan.leaves, views, strict=True)):
        if not (isinstance(view, tuple) or leaf.no_diff) and dr.grad_enabled(
            arrays.get(values_of(slot))
        ):
            warn(
                f"{plan.declaration.title(leaf)}. It is tracked, but a launch with a (value, grad) "
                f"pair records nothing, so it gets no gradient. {_IF_MEANT}",
                GradientWarning,
            )


class Tracking:
    def __init__(self, plan: Plan, tracked_views: list[int], tracked_places: list[int]) -> None:
        self.plan = plan
        self.setups: dict[tuple[Any, ...], Setup] = {}  # of its derivative passes
        layout, facts, uses = plan.declaration.layout, plan.pass_.facts, plan.pass_.facts.uses
        views, self.scalar_slot = layout.views, len(layout.views)
        named = plan.returned if plan.declaration.outputs.names else ()
        written = [
            slot
            for slot in range(len(views))
            if facts.values(slot).written
            or (slot in named and facts.values(slot).does(abi.ADDRESS))
        ]
        differentiable = plan.declaration.kernel.has_derivatives
        able = {slot for slot, x in enumerate(views) if x.differentiable} - plan.without_gradients
        self.outputs = [slot for slot in written if slot in able and differentiable]
        self.inputs = [slot for slot in tracked_views if slot in able]
        scalars = {place: plan.scalars.indirect[place] for place in tracked_places}
        self.scalar_places = [p for p, k in scalars.items() if layout.scalars[k].differentiable]
        self.scalar_numbers = [scalars[place] for place in self.scalar_places]
        self.is_differentiated = bool(self.outputs and (self.inputs or self.scalar_places))
        is_mixed = self.is_differentiated and not plan.declaration.kernel.needs_no_marks
        for slot in (*self.inputs, *self.outputs) if is_mixed else ():
            if facts.gradient(slot).does(abi.TANGENT, abi.ACCUMULATE, abi.TAKE, abi.TAKE_ONCE):
                raise GradientError(
                    f"{plan.declaration.title(views[slot])}. The kernel reaches its derivative by "
                    "itself, as fwd_diff and bwd_diff do, and that would be mixed with Dr.Jit's. "
                    "Build the bundle again with this release, which keeps the two apart."
                )

        # What a derivative pass sees of each view.
        handles = [*map(values_of, range(len(views)))]
        changed = [h for h in handles if uses[h].may_change]
        restarted = [h for h in changed if not uses[h].replayable]
        self.final_handles = [h for h in handles if h not in restarted]
        self.starting_handles = [h for h in restarted if h in plan.forms]
        self.value_roles = [NONE] * len(uses)
        for handle in handles:
            self.value_roles[handle] = (
                ZEROS if handle in restarted and handle not in plan.forms else GIVEN
            )

        self._overwritten = [
            slot for slot in tracked_views if slot in written and not views[slot].no_diff
        ]
        self._lost: list[str] = []
        if any(_may_hold_floats(views[h.slot].type) for h in changed):
            leaves = [views[slot] for slot in tracked_views] + [
                layout.scalars[k] for k in scalars.values()
            ]
            for leaf in leaves:
                if not leaf.no_diff and (cause := self._cause_of_loss(leaf)):
                    self._lost.append(
                        f"{plan.declaration.title(leaf)}. It is tracked, but gets no gradient: "
                        f"{cause}. {_IF_MEANT}"
                    )
                    self._overwritten = [slot for slot in self._overwritten if views[slot] != leaf]
        for slot in plan.without_gradients.intersection(written) if self.is_differentiated else ():
            if views[slot].differentiable:
                self._lost.append(
                    f"{plan.declaration.title(views[slot])}. The floats that are stored to it may "
                    f"have gradients, which only an array of float32 can carry. {_IF_MEANT}"
                )
        self.may_warn = bool(self._lost or self._overwritten)

    def _cause_of_loss(self, leaf: abi.Leaf) -> str | None:
        if not self.plan.declaration.kernel.has_derivatives:
            return OLD_BUNDLE
        if not leaf.differentiable and isinstance(leaf.type, sig.View):
            return "only a DiffTensorView, a texture or a structured buffer of floats has one"
        if not leaf.differentiable:
            return OLD_BUNDLE
        if any(self.plan.leaves[slot] == leaf for slot in self.plan.without_gradients):
            return "a struct of several scalar types has one only in an array of float32"
        if not self.outputs:
            return (
                "the kernel stores to no DiffTensorView, and to no buffer or texture of floats "
                "(if it does by address, use outputArgs)"
            )
        return None

    def warn(self, arrays: dict[Handle, Any], views: list[Any]) -> None:
        for message in self._lost:
            warn(message, GradientWarning)
        for slot in self.outputs if self.is_differentiated else ():
            if values_of(slot) in arrays and not dr.is_diff_v(arrays[values_of(slot)]):
                warn(
                    f"{self.plan.declaration.title(self.plan.leaves[slot])}. What is stored to it "
                    "has a gradient, which the array passed cannot carry. Pass one of an AD "
                    f"type. {_IF_MEANT}",
                    GradientWarning,
                )
        for slot in self._overwritten:
            if any(dr.grad_enabled(x) and core.is_leaf(x) for x in components(views[slot])):
                warn(
                    f"{self.plan.declaration.title(self.plan.leaves[slot])}. The kernel writes to "
                    "it in place, so that array stops being a leaf: its gradient will read as "
                    "zero, and an optimiser will no longer move it. Pass a copy such as `x * 1`. "
                    f"{_IF_MEANT}",
                    GradientWarning,
                )

    def warn_of_pass(self, pass_: Pass) -> None:
        """Of what shows only in the code of a derivative."""
        pass_.refuse_for([*self.inputs, *(-1 - number for number in self.scalar_numbers)])
        facts = pass_.facts
        if not any(facts.gradient(slot).operations for slot in self.outputs):
            warn(
                f"{self.plan.name}(): no derivative passes through its outputs, as when they are "
                "written only by address. Give the function that writes them a custom "
                "derivative, or launch under dr.suspend_grad if that is meant.",
                GradientWarning,
            )
        for slot, view in enumerate(pass_.layout.views):
            launched, gradient = pass_.primal.values(slot), facts.gradient(slot)
            if (
                launched.overwritten
                and facts.values(slot).reread
                and values_of(slot) not in pass_.dropped
            ):
                raise GradientError(
                    f"{self.plan.declaration.title(view)}. A custom derivative "
                    "reads it in the reverse sweep, when the kernel may have stored over "
                    "the values that it read before. Write to another view."
                )
            is_replaced = launched.operations and launched.only(abi.STORE)
            if is_replaced and slot in self.inputs and gradient.operations == (abi.LOAD,):
                raise GradientError(
                    f"{self.plan.declaration.title(view)}. The kernel stores over its tracked "
                    "values, but the custom derivative does not clear their gradient, so they "
                    "would get it. Set each gradient to zero once it is read, or pass an "
                    "untracked array."
                )
