"""The Python object that stands for a module."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from ..model.errors import suggest
from ..runtime.functions import frozen
from ..runtime.functions.members import Lazy, Members
from ..runtime.kernels.collect import collect_kernels

Label = Callable[[tuple[str, ...], Any], None]  # is told the path of each member


class Namespace:
    """A module or one of its namespaces. Its attributes are its Slang names and nothing else."""

    __slots__ = ("__dict__", "__instance", "__lazy", "__reduce_ex__", "__title")
    __iter__ = None  # in spite of __getitem__

    def __init__(self, title: str, instance: Callable[[str], Any]) -> None:
        self.__title, self.__instance = title, instance
        self.__lazy: dict[str, Lazy] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, Lazy):
            self.__lazy[name] = value
        elif name in ("__class__", "__dict__"):
            pass  # Python's own
        else:
            super().__setattr__(name, value)

    def __getitem__(self, name: str) -> Any:
        """A generic function or struct with its arguments, such as `"blend<float, 3>"`."""
        return self.__instance(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Namespace__", "DRJIT_STRUCT")):  # dr.freeze asks at each call
            raise AttributeError(name)
        if name in self.__lazy:
            return self.__lazy[name].get()
        raise AttributeError(f"{self.__title} has no '{name}'. {suggest(name, dir(self))}")

    def __dir__(self) -> Iterable[str]:
        return [*vars(self), *self.__lazy]

    def __repr__(self) -> str:
        return f"<{self.__title}: {', '.join(self.__dir__())}>"


def build_module(members: Members, label: Label) -> Any:
    store, options = members.store, members.options
    kind = frozen.offering(Namespace)
    module = kind(f"Slang module '{os.path.basename(store.path)}'", members.instance)
    label((), module)

    def place(scope: tuple[str, ...], name: str, value: object) -> None:
        owner: Any = module
        for depth, outer in enumerate(scope, 1):
            if outer not in vars(owner):
                instance = functools.partial(members.instance, scope=scope[:depth])
                inner = frozen.offering(Namespace)(f"Slang namespace '{outer}'", instance)
                setattr(owner, outer, inner)
                label(scope[:depth], getattr(owner, outer))
            owner = getattr(owner, outer)
        label((*scope, name), value)
        setattr(owner, name, value)

    for member in members:
        place(*member)
    for kernel in collect_kernels(store, options):
        place(*kernel)
    return module
