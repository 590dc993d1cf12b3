"""Load Slang source as a Python object."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..build.options import make_call_options, make_unit
from ..build.store import bundle_file
from ..build.store.bundle import BundleStore
from ..build.store.source import SourceStore
from ..model.errors import ArgumentError, suggest
from ..pickling import Origin
from ..runtime.functions.members import Lazy
from ..runtime.kernels.collect import collect_kernels
from . import waiting as waiting  # reports what is still due at exit

PathLike = str | os.PathLike[str]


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
        if name.startswith(("__", "_Namespace__")):
            raise AttributeError(name)
        if name in self.__lazy:
            return self.__lazy[name].get()
        raise AttributeError(f"{self.__title} has no '{name}'. {suggest(name, dir(self))}")

    def __dir__(self) -> Iterable[str]:
        return [*vars(self), *self.__lazy]

    def __repr__(self) -> str:
        return f"<{self.__title}: {', '.join(self.__dir__())}>"


def build_module(members: Origin) -> Any:
    store, options = members.store, members.options
    module = Namespace(f"Slang module '{os.path.basename(store.path)}'", members.instance)
    members.module = module
    members.label((), module)

    def place(scope: tuple[str, ...], name: str, value: object) -> None:
        owner: Any = module
        for depth, outer in enumerate(scope, 1):
            if outer not in vars(owner):
                instance = functools.partial(members.instance, scope=scope[:depth])
                setattr(owner, outer, Namespace(f"Slang namespace '{outer}'", instance))
                members.label(scope[:depth], getattr(owner, outer))
            owner = getattr(owner, outer)
        members.label((*scope, name), value)
        setattr(owner, name, value)

    for member in members:
        place(*member)
    for kernel in collect_kernels(store, options):
        place(*kernel)
    return module


def loadModule(
    path: PathLike,
    *,
    defines: Mapping[str, object] | None = None,
    includePaths: Sequence[PathLike] | None = None,
    extraSlangFlags: Sequence[str] | None = None,
    extraCudaFlags: Sequence[str] | None = None,
    outputArgs: Mapping[str, str | Sequence[str]] | None = None,
    outputShapes: Mapping[str, Mapping[str, int | Sequence[int]]] | None = None,
    hostAlloc: Mapping[str, Mapping[str, Callable[..., int | Sequence[int]]]] | None = None,
    backend: str | None = None,
    cudaFastMath: bool = False,
    boundsCheck: str = "warn",
    verbose: bool = False,
    **slangtorchOptions: Any,
) -> Any:
    """Load a `.slang` file. Its kernels, functions, types and constants become attributes.

    The source is checked now, and a snapshot taken of it and of all that it imports. Code is
    built from that snapshot on first use, and kept in the cache.
    """
    source = path if isinstance(path, _Text) else None
    unit = make_unit(
        source.path if source else path,
        source.text if source else None,
        defines,
        includePaths,
        extraSlangFlags,
        extraCudaFlags,
        cudaFastMath,
        slangtorchOptions,
        _OPTIONS,
    )
    options = make_call_options(outputArgs, outputShapes, hostAlloc, backend, boundsCheck)
    return build_module(Origin(SourceStore(unit, verbose), options))


_OPTIONS = list(inspect.signature(loadModule).parameters)[1:-1]


class _Text(os.PathLike[str]):
    """Source that stands in for a file."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text

    def __fspath__(self) -> str:
        return self.path


def loadSource(text: str, name: str = "source", **options: Any) -> Any:
    """Load Slang source from a string, as if from `name.slang` in the current folder."""
    if not isinstance(text, str) or not isinstance(name, str):
        raise ArgumentError("loadSource takes the source and its name as strings.")
    return loadModule(_Text(name.removesuffix(".slang") + ".slang", text), **options)


def loadBundle(
    path: PathLike,
    *,
    hostAlloc: Mapping[str, Mapping[str, Callable[..., int | Sequence[int]]]] | None = None,
    backend: str | None = None,
) -> Any:
    """Load a file that `slang2drjit bundle` made. It runs with no compiler.

    A bundle is code: load only one that you would trust as source.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(
            f"A bundle's path must be a str or a PathLike, not {type(path).__name__}."
        )
    name = os.fsdecode(path)
    store = BundleStore(bundle_file.read(name), name)
    return build_module(Origin(store, store.call_options(hostAlloc, backend)))
