"""Which views a launch returns, and the shapes of those that it allocates."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError, suggest
from ..values.views import Shape

_OPTIONS = ("outputArgs", "outputShapes", "hostAlloc")


class OutputOptions:
    """The output options of one kernel name, checked against its overloads."""

    def __init__(self, name: str, overloads: Sequence[sig.Function], *options: Any) -> None:
        names, shapes, allocators = options
        self.kernel = name
        self.names: tuple[str, ...] | None = None
        self.shapes: dict[str, Shape] = {}
        self.allocators: dict[str, tuple[Callable[..., Any], list[str]]] = {}
        if all(option is None for option in options):
            return
        self._views = [leaf.name for kernel in overloads for leaf in abi.Layout(kernel).views]
        parameters = [p.name for kernel in overloads for p in kernel.parameters]
        if names is not None:
            self.names = tuple(self._view("outputArgs", view) for view in listed(name, names))
        for view, shape in self._by_view("outputShapes", shapes).items():
            self.shapes[view] = as_shape(shape, f"outputShapes['{name}']['{view}']")
        for view, function in self._by_view("hostAlloc", allocators).items():
            title = f"hostAlloc['{name}']['{view}']"
            self.allocators[view] = function, _inputs_named(function, parameters, title)

    @property
    def has_shapes(self) -> bool:
        return bool(self.allocators or self.shapes)

    def _view(self, option: str, view: object) -> str:
        if not isinstance(view, str) or view not in self._views:
            raise ArgumentError(
                f"{option}: {self.kernel}() has no view {view!r}. {suggest(view, self._views)}"
            )
        return view

    def _by_view(self, option: str, value: object) -> dict[str, Any]:
        if value is not None and not isinstance(value, Mapping):
            raise ArgumentError(
                f"{option}['{self.kernel}'] must be a dict by view name, not {value!r}."
            )
        return {self._view(option, view): item for view, item in (value or {}).items()}

    def returned(self, layout: abi.Layout, facts: abi.Facts) -> list[int]:
        """The slots of the outputs."""
        slots = {leaf.name: slot for slot, leaf in enumerate(layout.views)}
        if self.names is not None and (not self.names or slots.keys() & set(self.names)):
            return [slots[name] for name in self.names if name in slots]
        stored = [slot for slot in slots.values() if facts.values(slot).written]
        return (stored or list(slots.values()))[-1:]


def listed(kernel: str, names: object) -> Sequence[Any]:
    """The items of one value of `outputArgs`."""
    items = (names,) if isinstance(names, str) else names
    if not isinstance(items, Sequence) or len(set(map(str, items))) != len(items):
        raise ArgumentError(f"outputArgs['{kernel}'] must list views, each once, not {names!r}.")
    return items


def _inputs_named(function: object, parameters: list[str], title: str) -> list[str]:
    if not callable(function):
        raise ArgumentError(f"{title} must be a function of the inputs, not {function!r}.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{title} must name the inputs that it takes, and {function!r} does not. Use a lambda."
        ) from None
    names = []
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD:
            return parameters
        if parameter.name in parameters:
            names.append(parameter.name)
        elif parameter.default is parameter.empty:
            raise ArgumentError(
                f"{title} takes '{parameter.name}', which the kernel does not. "
                f"{suggest(parameter.name, parameters)}"
            )
    return names


def as_shape(value: Any, title: str) -> Shape:
    sizes = value if isinstance(value, Sequence) and not isinstance(value, str) else (value,)
    if not all(
        isinstance(n, numbers.Integral) and not isinstance(n, bool) and int(n) >= 0 for n in sizes
    ):
        raise ArgumentError(
            f"{title} is {value!r}, but a shape is made of whole numbers, none negative."
        )
    if len(sizes) > abi.MAX_RANK:
        raise ArgumentError(f"{title} is {value!r}, but the highest rank is {abi.MAX_RANK}.")
    return tuple(map(int, sizes)) or (1,)


class SeenAs:
    """An argument whose own shape is not the one that the kernel sees."""

    def __init__(self, value: Any, shape: Shape) -> None:
        self._value, self.shape, self.ndim = value, shape, len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._value, name)


def check_kernel_names(kernels: Sequence[str], *options: Mapping[str, Any]) -> None:
    for option, given in zip(_OPTIONS, options, strict=True):
        for name in given:
            if name not in kernels:
                raise ArgumentError(
                    f"{option} names {name!r}, which is no kernel. {suggest(name, kernels)}"
                )
