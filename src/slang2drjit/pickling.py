"""Send a module, or anything that it holds, to a process that may lack its source file.

A pickle holds the snapshot of the source, or the bundle, and no built code. Users keep pickles, so
the functions here that they name keep their names and parameters in every later release.
"""

import enum
import functools
import uuid
import weakref
from collections import deque
from dataclasses import asdict, replace
from typing import Any

from .api.namespace import build_module
from .build.options import CallOptions
from .build.store.base import Store
from .build.store.bundle import BundleStore
from .build.store.bundle_paths import with_folders
from .build.store.source import SourceStore
from .frontend.shipped import STOCK_TEXTURES
from .frontend.sources import Snapshot, Unit
from .model import signature as sig
from .model.platforms import WINDOWS
from .runtime.functions.function import SlangFunction
from .runtime.functions.members import Members
from .runtime.reduction import pickles_as

# One load is one module in each process, however often it arrives, so its classes stay the same.
_by_token: "weakref.WeakValueDictionary[str, Origin]" = weakref.WeakValueDictionary()
_arrived: "deque[Origin]" = deque(maxlen=64)  # keeps their code loaded from one task to the next


class Origin(Members):
    """The members of a module, each of which pickles as the way to find it again."""

    def __init__(self, store: Store, options: CallOptions, token: str = "") -> None:
        super().__init__(store, options)
        self._token = token or uuid.uuid4().hex
        self.module = build_module(self, self._label)

    def __reduce__(self) -> tuple[Any, ...]:
        _by_token[self._token] = self
        if isinstance(self.store, BundleStore):
            code: dict[str, Any] = {"content": self.store.content, "name": self.store.name}
        else:
            assert isinstance(self.store, SourceStore)
            code = {"unit": asdict(self.store.unit), "files": self.store.files}
        return restore_origin, (self._token, code, vars(self.options))

    def __deepcopy__(self, _: object) -> "Origin":
        return self

    def _label(self, path: tuple[str, ...], value: Any) -> None:
        if not isinstance(value, type):
            pickles_as(value, restore_member, self, path)

    def instance(self, name: str, scope: tuple[str, ...] = ()) -> Any:
        found = super().instance(name, scope)
        if not isinstance(found, type):
            pickles_as(found, restore_instance, self, ".".join((*scope, name)))
        return found

    def declare(self, declaration: sig.TypeDeclaration) -> type:
        cls: Any = super().declare(declaration)

        def reduce(value: Any, _: int) -> tuple[Any, ...]:
            if isinstance(value, enum.Enum):
                return restore_member, (self, (*declaration.scope, declaration.name, value.name))
            return restore_struct, (self, sig.to_json(declaration.type)), vars(value)

        cls.__reduce_ex__ = reduce
        return cls


def restore_origin(token: str, code: dict[str, Any], options: dict[str, Any]) -> Origin:
    if (origin := _by_token.get(token)) is None:
        store = _source_store(**code) if "unit" in code else BundleStore(**code)
        origin = Origin(store, CallOptions(**options), token)
        _by_token[token] = origin
        _arrived.append(origin)
    return origin


def _source_store(unit: dict[str, Any], files: Snapshot) -> SourceStore:
    moved = replace(with_folders(Unit(**unit), _native), path=_native(unit["path"]))
    return SourceStore(moved, snapshot={_native(path): text for path, text in files.items()})


def _native(path: str) -> str:
    """A snapshot from Windows may arrive on Linux, or the reverse. Its paths are only names."""
    if path[1:] == STOCK_TEXTURES[1:]:
        return STOCK_TEXTURES
    if path.startswith("/") != WINDOWS:
        return path
    return "C:" + path.replace("/", "\\") if WINDOWS else "/" + path.replace("\\", "/").lstrip("/")


def restore_member(origin: Origin, path: tuple[str, ...]) -> Any:
    return functools.reduce(getattr, path, origin.module)


def restore_instance(origin: Origin, name: str) -> Any:
    return origin.instance(name)


def restore_gradient(function: SlangFunction, wrt: str) -> SlangFunction:
    return pickles_as(function.gradient(wrt), restore_gradient, function, wrt)


def restore_struct(origin: Origin, type_: bytes) -> Any:
    """An empty value, whose fields pickle fills in."""
    return origin.struct_class(sig.from_json(type_))()
