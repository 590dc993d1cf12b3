"""What code that runs kernels and functions knows of where their code comes from."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from ...frontend.sources import Snapshot, Unit, digest
from ...model import signature as sig
from . import cache


class Store(ABC):
    path: str  # of the module's main file
    signature: sig.ModuleSignature
    specialises = True  # can build a kernel for the ranks and gradients of a call

    @abstractmethod
    def fetch(self, product: str, *arguments: object) -> bytes:
        """One built thing. `source.PRODUCTS` lists the kinds; the arguments are records."""

    def kernel(self, index: int) -> sig.Function:
        """With the globals that it uses as its last parameters."""
        return self._with_globals(self.signature.functions[index], "kernel_globals", index)

    def with_globals(self, function: sig.Function) -> sig.Function:
        """The same for a plain function, unless it cannot be called as it is."""
        if any(p.is_global or isinstance(p.type, sig.Opaque) for p in function.parameters):
            return function
        return self._with_globals(function, "function_globals", function)

    def _with_globals(self, function: sig.Function, *request: Any) -> sig.Function:
        if not self.signature.globals:
            return function
        taken = {p.name for p in function.parameters}
        used = (
            replace(x, name=f"{sig.GLOBAL}{x.name}") if x.name in taken else x
            for x in sig.from_json(self.fetch(*request))
        )
        return replace(function, parameters=(*function.parameters, *used))

    def identity(self) -> str:
        """Equal for stores that hold the same code. Only those that code is run from need one."""
        raise NotImplementedError

    def keep(self, key: object, data: bytes) -> None:
        """Put something that was measured of this module, such as a tuning result, in the cache."""
        cache.write(digest((self.identity(), "kept", key)), data)

    def recall(self, key: object) -> bytes | None:
        return cache.read(digest((self.identity(), "kept", key)))


class Source(Store):
    """What a product is built from."""

    unit: Unit
    files: Snapshot

    @abstractmethod
    def slang(self, subject: str, name: str, *arguments: Any) -> Any:
        """Ask the Slang compiler about the snapshot; see `frontend.slang.session.Session`."""
