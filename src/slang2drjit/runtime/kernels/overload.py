"""Take the arguments of a call apart, and find the launcher for their types."""

from typing import Any

from ...model import signature as sig
from ...model.errors import ArgumentError, suggest
from ..values.aggregates import flatten
from .declaration import Declaration
from .launcher import Binding, Launcher
from .plan import Plan


class Overload:
    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self._parameters = {p.name: p for p in declaration.kernel.parameters}
        # So that one set of values can serve all the passes of an effect.
        self._accepted = {*self._parameters, *(x.name for x in declaration.store.signature.globals)}
        self._launchers: dict[tuple[Any, ...], Launcher] = {}

    def bind(self, arguments: dict[str, Any]) -> Binding:
        declaration = self.declaration
        if not arguments.keys() <= self._accepted:
            unknown = next(name for name in arguments if name not in self._accepted)
            raise ArgumentError(
                f"{declaration.name}() ({declaration.place}) has no parameter '{unknown}'. "
                f"{suggest(unknown, self._parameters)}"
            )
        views, scalars = self._flatten(arguments)
        pairs = [tuple(map(type, view)) for view in views if isinstance(view, tuple)]
        key = (*map(type, views + scalars), *pairs)
        if (launcher := self._launchers.get(key)) is None:
            launcher = Launcher(Plan(declaration, views, scalars), scalars, self.bind)
            launcher = self._launchers.setdefault(key, launcher)
        return launcher, views, scalars

    def _flatten(self, arguments: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        declaration, views, scalars = self.declaration, list[Any](), list[Any]()
        for name, parameter in self._parameters.items():
            value = arguments.get(name)
            if value is None and not isinstance(parameter.type, sig.View):
                raise declaration.missing(name)
            try:
                flatten(parameter.type, value, name, views, scalars)
            except ArgumentError as error:
                raise ArgumentError(
                    f"{declaration.name}() ({declaration.place}): {error}"
                ) from None
        return views, scalars
