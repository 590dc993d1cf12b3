"""A module loaded from source: a snapshot, and what is built from it through the cache."""

import functools
import importlib
import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..compiler.slang.install import find_slang
from ..compiler.sources import Snapshot, Unit, digest
from ..compiler.strict import refuse_if_strict
from ..errors import CompileError
from ..platforms import installed_version
from ..signature import ModuleSignature, from_json, to_json
from ..version import __version__
from . import cache
from .base import Store

# For each product, the module under `compiler/` and its function
# `build(source: SourceStore, *arguments) -> bytes`. None is imported before a miss.
PRODUCTS = {
    "generated": ("kernels", "build_generated"),
    "prelude": ("kernels", "build_prelude"),
    "facts": ("kernels", "build_facts"),
    "cubin": ("kernels", "build_cubin"),
    "library": ("kernels", "build_library"),
    "function": ("functions", "build_function"),
    "defaults": ("functions", "build_defaults"),
    "constant": ("functions", "build_constant"),
    "instance": ("functions", "build_instance"),
}


@dataclass(frozen=True)
class _SnapshotUnit(Unit):
    """Reads an earlier snapshot, and never the disk."""

    files: Snapshot = field(default_factory=dict)

    def read(self, path: str) -> str | None:
        return self.files.get(path)


class SourceStore(Store):
    def __init__(self, unit: Unit, verbose: bool = False, snapshot: Snapshot | None = None) -> None:
        refuse_if_strict(f"Loading {unit.path}")  # even if the cache could answer today
        self.unit = unit
        self._reader = unit if snapshot is None else _SnapshotUnit(**vars(unit), files=snapshot)
        self.path = unit.path
        self.files: Snapshot
        self._verbose = verbose
        self._fetched: dict[str, bytes] = {}
        text = self._reader.read(unit.path)
        if text is None:
            problem = "is a folder" if os.path.isdir(unit.path) else "does not exist"
            raise CompileError(f"{unit.path} {problem}. Pass the path of a .slang file.")
        library = find_slang()
        manifest = digest((_package_identity(), _file_identity(library), unit, text))
        self.signature, self.files = self._recall(manifest) or self._describe(manifest)
        if snapshot is not None:  # CUDA headers were looked for on the disk
            self.files = {path: snapshot.get(path) for path in (*self.files, *snapshot)}
        self._identity = digest((manifest, sorted(self.files.items())))

    def _recall(self, manifest: str) -> tuple[ModuleSignature, Snapshot] | None:
        """The last description of this unit, if every path that it read is as it was then."""
        if (entry := cache.read(manifest)) is None:
            return None
        signature, digests = from_json(entry)
        files = {path: self._reader.read(path) for path, _ in digests}
        if any(digest(files[path]) != expected for path, expected in digests):
            return None
        self._say("signatures are from the cache")
        return signature, files

    def _describe(self, manifest: str) -> tuple[ModuleSignature, Snapshot]:
        from ..compiler.slang.client import request

        signature, files, warnings = request(self.path, "describe", self._reader)
        cache.write(manifest, to_json((signature, [(p, digest(t)) for p, t in files.items()])))
        self._say(f"checked\n{warnings}".strip())
        return signature, files

    def slang(self, subject: str, name: str, *arguments: Any) -> Any:
        """Ask the Slang compiler about the snapshot; see `compiler.slang.session.Session`."""
        from ..compiler.slang.client import request

        return request(subject, name, self.unit, self.files, *arguments)

    def fetch(self, product: str, *arguments: object) -> bytes:
        key = digest((self._identity, product, arguments, _toolchain(product)))
        data = self._fetched.get(key) or cache.read(key)
        if data is None:
            module, function = PRODUCTS[product]
            build = getattr(importlib.import_module(f"..compiler.{module}", __package__), function)
            start = time.perf_counter()
            data = build(self, *arguments)
            self._say(f"built {product} in {time.perf_counter() - start:.2f} s")
            cache.write(key, data)
        self._fetched[key] = data
        return data

    def _say(self, message: str) -> None:
        if self._verbose:
            print(f"slang2drjit: {self.path}: {message}", file=sys.stderr)


def _toolchain(product: str) -> str:
    if product == "library":
        from ..compiler import host

        return host.identity()
    return installed_version("nvidia-cuda-nvrtc") if product == "cubin" else ""


def _file_identity(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


@functools.cache
def _package_identity() -> str:
    """The version alone would not change in a checkout that is being edited."""
    package = Path(__file__).parent.parent
    files = [p for p in package.rglob("*") if p.suffix in (".py", ".h", ".slang")]
    inputs = [p for p in files if p.parent == package or package / "compiler" in p.parents]
    return digest((__version__, installed_version("drjit"), sorted(map(_file_identity, inputs))))
