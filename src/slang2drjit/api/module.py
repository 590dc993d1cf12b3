"""Load Slang source as a Python object."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..build.options import make_call_options, make_unit
from ..build.store import bundle_file
from ..build.store.bundle import BundleStore
from ..build.store.source import SourceStore
from ..model.errors import ArgumentError
from ..pickling import Origin
from . import waiting as waiting  # reports what is still due at exit

PathLike = str | os.PathLike[str]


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
    nanCheck: bool = False,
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
        nanCheck,
    )
    options = make_call_options(outputArgs, outputShapes, hostAlloc, backend, boundsCheck)
    return Origin(SourceStore(unit, verbose), options).module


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
    return Origin(store, store.call_options(hostAlloc, backend)).module
