"""A module loaded from source: a snapshot, and what is built from it through the cache."""

import contextlib
import functools
import gc
import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...frontend.slang.install import find_slang
from ...frontend.sources import Snapshot, Unit, digest
from ...model import toolkits
from ...model.errors import CompileError
from ...model.platforms import installed_version
from ...model.signature import Constant, Function, ModuleSignature
from ...model.strict import refuse_if_strict
from ...model.version import __version__
from . import cache
from .base import Source
from .progress import announced_if_slow

_COMPILER = ("model", "ir", "autodiff", "frontend", "targets", "build")


@dataclass(frozen=True)
class _SnapshotUnit(Unit):
    """Reads an earlier snapshot, and never the disk."""

    files: Snapshot = field(default_factory=dict, hash=False)

    def read(self, path: str) -> str | None:
        return self.files.get(path)


class SourceStore(Source):
    def __init__(self, unit: Unit, verbose: bool = False, snapshot: Snapshot | None = None) -> None:
        refuse_if_strict(f"Loading {unit.path}")  # even if the cache could answer today
        self.unit = unit
        self._reader = unit if snapshot is None else _SnapshotUnit(**vars(unit), files=snapshot)
        self.path = unit.path
        self._verbose = verbose
        self._fetched: dict[str, bytes] = {}
        text = self._reader.read(unit.path)
        if text is None:
            problem = "is a folder" if os.path.isdir(unit.path) else "does not exist"
            raise CompileError(f"{unit.path} {problem}. Pass the path of a .slang file.")
        self.library = find_slang()
        self._compilers = digest((_package_identity(), _file_identity(self.library)))
        manifest = digest((self._compilers, unit, text))
        self.signature, self.files = self._recall(manifest) or self._describe(manifest)
        if snapshot is not None:  # CUDA headers were looked for on the disk
            self.files = {path: snapshot.get(path) for path in (*self.files, *snapshot)}
        self._identity = digest((manifest, sorted(self.files.items())))

    def identity(self) -> str:
        return self._identity

    def _recall(self, manifest: str) -> tuple[ModuleSignature, Snapshot] | None:
        """The last description of this unit, if every path that it read is as it was then."""
        if (entry := cache.read(manifest)) is None:
            return None
        signature, digests = pickle.loads(entry)
        try:
            files = {path: self._reader.read(path) for path, _ in digests}
        except CompileError:  # perhaps of a file that is no longer used
            return None
        if any(digest(files[path]) != expected for path, expected in digests):
            return None
        self._say("signatures are from the cache")
        return signature, files

    def _describe(self, manifest: str) -> tuple[ModuleSignature, Snapshot]:
        from ...frontend.slang.client import request

        with self._announced(()):
            signature, files, warnings = request(
                self.path, "describe", self._reader, library=self.library, meanwhile=self._get_ready
            )
        # Unlike JSON, a pickle holds a struct once, however many functions take it.
        cache.write(manifest, pickle.dumps((signature, [(p, digest(t)) for p, t in files.items()])))
        self._say(f"checked\n{warnings}".strip())
        return signature, files

    def _get_ready(self) -> None:
        """Load what the first launch will need, in the time that Slang takes to start."""
        if re.search("cudakernel|numthreads", self._reader.read(self.path) or "", re.I):
            from .. import kernels  # noqa: F401

    def slang(self, subject: str, name: str, *arguments: Any) -> Any:
        from ...frontend.slang.client import request

        return request(subject, name, self.unit, self.files, *arguments, library=self.library)

    def fetch(self, product: str, *arguments: object) -> bytes:
        origin = self._compilers if product == "prelude" else self._identity
        key = digest((origin, product, arguments, _toolchain(product, arguments)))
        data = self._fetched.get(key) or cache.read(key)
        if data is None:
            build, start = _builder(product), time.perf_counter()
            with _without_collection(), self._placed(arguments), self._announced(arguments):
                data = build(self, *arguments)
            self._say(f"built {product} in {time.perf_counter() - start:.2f} s")
            cache.write(key, data)
        self._fetched[key] = data
        return data

    def _subject(self, arguments: tuple[object, ...]) -> Function | Constant | None:
        """A product's first argument says what it is of."""
        subject = arguments[0] if arguments else None
        if isinstance(number := getattr(subject, "kernel", subject), int):
            subject = self.signature.functions[number]
        return subject if isinstance(subject, Function | Constant) else None

    def _announced(self, arguments: tuple[object, ...]) -> AbstractContextManager[None]:
        if not (subject := self._subject(arguments)):
            return announced_if_slow(os.path.basename(self.path))
        modes = (getattr(x, "mode", x) for x in arguments)
        mode = next((x for x in modes if x in ("forward", "backward")), None)
        derivative = f"the {mode} derivative of " if mode else ""
        return announced_if_slow(f"{derivative}'{subject.name}' ({subject.location.short})")

    def _placed(self, arguments: tuple[object, ...]) -> AbstractContextManager[None]:
        from ..failures import placed

        if not (subject := self._subject(arguments)):
            return nullcontext()
        return placed(subject.location, subject.name, self.files.keys())

    def _say(self, message: str) -> None:
        if self._verbose:
            print(f"slang2drjit: {self.path}: {message}", file=sys.stderr)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A build keeps millions of small objects, and searching them for cycles took a third of it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _builder(product: str) -> Callable[..., bytes]:
    """Imported only now, so that a module that is in the cache loads at once."""
    from .. import kernels

    if product in kernels.PRODUCTS:
        return kernels.PRODUCTS[product]
    from .. import functions, listings, traced

    return (functions.PRODUCTS | listings.PRODUCTS | traced.PRODUCTS)[product]


def _toolchain(product: str, arguments: tuple[object, ...]) -> object:
    if product == "library":
        from ...targets.cpu import host

        return host.identity()
    if product == "cubin":
        return [*map(_file_identity, toolkits.choose(str(arguments[-1])).files())]
    return ""


def _file_identity(path: Path | str) -> tuple[str, int, int]:
    status = os.stat(path)
    return str(path), status.st_size, status.st_mtime_ns


@functools.cache
def _package_identity() -> str:
    """The version alone would not change in a checkout that is being edited."""
    package = Path(__file__).parents[2]
    folders = [found for part in _COMPILER for found in os.walk(package / part)]
    inputs = [
        os.path.join(folder, name)
        for folder, _, names in folders
        for name in names
        if name.endswith((".py", ".h", ".slang"))
    ]
    return digest((__version__, installed_version("drjit"), sorted(map(_file_identity, inputs))))
