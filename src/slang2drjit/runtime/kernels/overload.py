"""One declaration of a kernel: take its arguments apart, and find the plan for their types."""

from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError, CompileError, GradientError, suggest
from ..values.aggregates import flatten
from .outputs import OutputOptions
from .passes import Pass
from .plan import Plan
from .tracking import OLD_BUNDLE


class Overload:
    def __init__(
        self, store: Store, index: int, mode: abi.Mode, options: CallOptions, outputs: OutputOptions
    ) -> None:
        self.store, self.index, self.mode = store, index, mode
        self.options, self.outputs = options, outputs
        self.kernel = store.signature.functions[index]
        self.name = self.kernel.name + {"primal": "", "forward": ".fwd", "backward": ".bwd"}[mode]
        self.place = self.kernel.location.short
        self.layout = abi.Layout(self.kernel)
        self._names = {parameter.name for parameter in self.kernel.parameters}
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._passes: dict[tuple[abi.Mode, bool, bool], Pass] = {}

    def title(self, leaf: abi.Leaf) -> str:
        return f"{self.name}(): '{leaf.name}' is {leaf.type.name} ({self.place})"

    def pass_for(
        self, mode: abi.Mode, replay: bool = False, scalar_derivatives: bool = False
    ) -> Pass:
        key = mode, replay, scalar_derivatives
        if key not in self._passes:
            if mode != "primal" and not self.kernel.has_derivatives:
                raise GradientError(f"{self.kernel.name}() ({self.place}): {OLD_BUNDLE}.")
            leaves = (*self.layout.views, *self.layout.scalars * scalar_derivatives)
            if mode != "primal" and not (
                self.kernel.differentiable or any(x.differentiable for x in leaves)
            ):
                raise GradientError(
                    f"{self.kernel.name}() ({self.place}) has no derivatives, since it takes no "
                    "DiffTensorView."
                )
            try:
                self._passes[key] = Pass(self.store, self.index, *key, self.options.bounds_check)
            except CompileError as error:
                if mode == "primal":
                    raise
                raise CompileError(
                    f"The {mode} derivative of {self.kernel.name}() failed to build:\n{error}"
                ) from None
        return self._passes[key]

    def bind(self, arguments: dict[str, Any]) -> tuple[Plan, list[Any], list[Any]]:
        """The plan, and the values of the views and scalars."""
        if not arguments.keys() <= self._names:
            unknown = next(name for name in arguments if name not in self._names)
            names = [parameter.name for parameter in self.kernel.parameters]
            raise ArgumentError(
                f"{self.name}() ({self.place}) has no parameter '{unknown}'. "
                f"{suggest(unknown, names)}"
            )
        views, scalars = self._flatten(arguments)
        pairs = [tuple(map(type, view)) for view in views if isinstance(view, tuple)]
        key = (*map(type, views + scalars), *pairs)
        plan = self._plans.get(key) or self._plans.setdefault(key, Plan(self, views, scalars))
        return plan, views, scalars

    def forget_sizes(self) -> None:
        for plan in self._plans.values():
            plan.automatic_sizes.clear()

    def _flatten(self, arguments: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        views: list[Any] = []
        scalars: list[Any] = []
        for parameter in self.kernel.parameters:
            value = arguments.get(parameter.name)
            if value is None and not isinstance(parameter.type, sig.View):
                raise self.missing(parameter.name)
            try:
                flatten(parameter.type, value, parameter.name, views, scalars)
            except ArgumentError as error:
                raise ArgumentError(f"{self.name}() ({self.place}): {error}") from None
        return views, scalars

    def missing(self, name: str, advice: str = "") -> ArgumentError:
        if any(p.name == name and p.has_default for p in self.kernel.parameters):
            advice = "A kernel's default values are not applied."
        place = f"{self.kernel} ({self.place})"
        return ArgumentError(
            f"{self.name}() is missing the argument '{name}' of {place}. {advice}".strip()
        )
