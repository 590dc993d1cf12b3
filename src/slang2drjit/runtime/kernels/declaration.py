"""One declaration of a kernel: its layout, its passes, and how errors name its parts."""

from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import abi
from ...model.errors import ArgumentError, CompileError, GradientError
from .geometry import Sizes
from .outputs import OutputOptions
from .passes import Pass

OLD_BUNDLE = (
    "its bundle is from a release that needed [Differentiable] and IDifferentiable, and has to be "
    "built again"
)


class Declaration:
    def __init__(
        self, store: Store, index: int, mode: abi.Mode, options: CallOptions, outputs: OutputOptions
    ) -> None:
        self.store, self.index, self.mode = store, index, mode
        self.options, self.outputs = options, outputs
        self.kernel = store.kernel(index)
        self.name = self.kernel.name + {"primal": "", "forward": ".fwd", "backward": ".bwd"}[mode]
        self.place = self.kernel.location.short
        self.layout = abi.Layout(self.kernel)
        self.automatic_sizes: dict[tuple[Any, ...], Sizes] = {}  # until `tune` finds better
        self.has_warned_of_freezing = False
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
                    "DiffTensorView, and no buffer or texture of floats."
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

    def returned(self) -> list[int]:
        """The slots of the outputs."""
        return self.outputs.returned(self.layout, self.pass_for(self.mode).primal)

    def missing(self, name: str, advice: str = "") -> ArgumentError:
        if any(p.name == name and p.has_default for p in self.kernel.parameters):
            advice = "A kernel's default values are not applied."
        place = f"{self.kernel} ({self.place})"
        return ArgumentError(
            f"{self.name}() is missing the argument '{name}' of {place}. {advice}".strip()
        )
