"""A kernel as a method of its module: pick the overload, and describe the signature."""

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError, Error
from ..introspection import docstring, python_signature
from ..reduction import pickles_as
from .declaration import Declaration
from .launchable import KernelCall
from .launcher import Binding
from .outputs import OutputOptions
from .overload import Overload


def refuse_positional(name: str, overloads: Sequence[sig.Function]) -> ArgumentError:
    example = ", ".join(f"{parameter.name}=..." for parameter in overloads[0].parameters)
    return ArgumentError(f"{name}() takes keyword arguments only, as in {name}({example}).")


class Kernel:
    def __init__(
        self,
        store: Store,
        indices: Sequence[int],
        options: CallOptions,
        outputs: OutputOptions,
        mode: abi.Mode = "primal",
    ) -> None:
        self._made_from = store, indices, options, outputs
        self._mode = mode
        self._declared = [store.signature.functions[index] for index in indices]
        # For calls that have nothing to take apart. Each keyword and then its type lead a level
        # down, and None to the launcher. That is quicker to follow than one key is to make.
        self._plain_launchers: dict[Any, Any] = {}
        self.__name__ = self._declared[0].name
        self.__doc__ = docstring(store.signature, self._declared)
        self.__doc__ += (
            "\n\nCall it by keyword, then .launchRaw(), .launchTotal() or .autoLaunch()."
        )

    @functools.cached_property
    def _functions(self) -> list[sig.Function]:
        """With their globals, which it takes a build to find."""
        return list(map(self._made_from[0].kernel, self._made_from[1]))

    @functools.cached_property
    def _view_names(self) -> list[str]:
        return [p.name for p in self._functions[0].parameters if isinstance(p.type, sig.View)]

    @functools.cached_property
    def _scalar_names(self) -> list[str]:
        return [p.name for p in self._functions[0].parameters if isinstance(p.type, sig.Scalar)]

    @property
    def __signature__(self) -> inspect.Signature:
        with suppress(Error):  # which a call then raises
            return python_signature((f.parameters for f in self._functions), False)
        return python_signature((f.parameters for f in self._declared), False)

    @functools.cached_property
    def _overloads(self) -> list[Overload]:
        """Made on first use, so that a kernel that cannot be called does not stop a load."""
        store, indices, options, outputs = self._made_from
        return [Overload(Declaration(store, i, self._mode, options, outputs)) for i in indices]

    @property
    def _declarations(self) -> list[Declaration]:
        return [overload.declaration for overload in self._overloads]

    @functools.cached_property
    def fwd(self) -> "Kernel":
        """The forward derivative, launched by hand on `(value, tangent)` pairs."""
        return pickles_as(Kernel(*self._made_from, "forward"), getattr, self, "fwd")

    @functools.cached_property
    def bwd(self) -> "Kernel":
        """The backward derivative, launched by hand on `(value, gradient)` pairs."""
        return pickles_as(Kernel(*self._made_from, "backward"), getattr, self, "bwd")

    def __get__(self, instance: object, owner: object = None) -> "Kernel":
        return self  # makes help() treat this as a routine, and show its signature

    def __repr__(self) -> str:
        return f"<Slang kernel {'; '.join(map(str, self._declared))}>"

    def __call__(self, /, *positional: Any, **arguments: Any) -> KernelCall:
        if positional:
            raise refuse_positional(self.__name__, self._functions)
        level = self._plain_launchers
        try:
            for name in arguments:
                level = level[name][type(arguments[name])]
            launcher = level[None]
        except KeyError:
            pass
        else:
            views = [arguments.get(name) for name in self._view_names]
            scalars = [arguments[name] for name in self._scalar_names] if self._scalar_names else []
            return KernelCall(launcher, views, scalars, arguments)
        if len(self._overloads) > 1:
            return KernelCall(*self._choose(lambda _: arguments), arguments)
        launcher, views, scalars = self._overloads[0].bind(arguments)
        plain = len(self._view_names) + len(self._scalar_names)
        has_parts = launcher.plan.has_pairs or any(isinstance(view, list) for view in views)
        if plain == len(self._functions[0].parameters) and not has_parts:
            level = self._plain_launchers
            for name, value in arguments.items():
                level = level.setdefault(name, {}).setdefault(type(value), {})
            level[None] = launcher
        return KernelCall(launcher, views, scalars, arguments)

    def _dispatch(self, values: Sequence[Any]) -> KernelCall:
        """A call from an entry point, which passes arguments by position."""

        def named(kernel: sig.Function) -> dict[str, Any]:
            names = [parameter.name for parameter in kernel.parameters]
            if len(names) != len(values):
                raise ArgumentError(f"{kernel} takes {len(names)} arguments, not {len(values)}.")
            return dict(zip(names, values, strict=True))

        if len(self._overloads) > 1:
            return KernelCall(*self._choose(named), {})
        return KernelCall(*self._overloads[0].bind(named(self._functions[0])), {})

    def _choose(self, arguments: Callable[[sig.Function], dict[str, Any]]) -> Binding:
        matches: list[Binding] = []
        reasons: dict[Declaration, str] = {}
        for overload in self._overloads:
            try:
                matches.append(overload.bind(arguments(overload.declaration.kernel)))
            except ArgumentError as error:
                reasons[overload.declaration] = str(error)
        # NumPy arrays show their element type only when they are read.
        for binding in matches.copy() if len(matches) > 1 else ():
            declaration = binding[0].plan.declaration
            if reason := _misfit(binding, arguments(declaration.kernel)):
                matches.remove(binding)
                reasons[declaration] = reason
        for is_preferred in (_leaves_nothing_out, _keeps_integers):
            if len(matches) > 1:
                matches = list(filter(is_preferred, matches)) or matches
        if len(matches) == 1:
            return matches[0]
        problem = "more than one overload fits" if matches else "no overload fits"
        candidates = [
            f"\n  {declaration.kernel} ({declaration.place}): {reasons.get(declaration, 'fits')}"
            for declaration in self._declarations
        ]
        raise ArgumentError(f"{self.__name__}(): {problem} these arguments:{''.join(candidates)}")


def _misfit(binding: Binding, arguments: dict[str, Any]) -> str | None:
    """Why the arguments' values or ranks do not suit an overload that takes their types."""
    launcher, views, scalars = binding
    plan = launcher.plan
    try:
        plan.scalars.arrays(scalars)
        plan.scalars.pack(scalars)
        shapes = plan.read(views, arguments)[1]
    except ArgumentError as error:
        return str(error)
    for slot, shape in enumerate(shapes):
        ranks = plan.pass_.primal.values(slot).ranks
        is_view = views[slot] is not None and slot not in plan.declaration.layout.buffers
        if is_view and ranks and len(shape) not in ranks:
            return f"it indexes '{plan.leaves[slot].name}' with rank {ranks[0]}, not {len(shape)}"
    return None


def _leaves_nothing_out(binding: Binding) -> bool:
    return all(view is not None for view in binding[1])


def _keeps_integers(binding: Binding) -> bool:
    """An integer can stand for a float, but prefers the overload that takes an integer."""
    plan, scalars = binding[0].plan, binding[2]
    return not any(
        (
            isinstance(value, numbers.Integral)
            and (leaf.type.name == "bool") != isinstance(value, bool)
        )
        or (isinstance(value, numbers.Integral) and abi.element_of(leaf.type)[0].is_float)
        for leaf, value in zip(plan.declaration.layout.scalars, scalars, strict=True)
    )
