"""What code that runs kernels and functions knows of where their code comes from."""

from abc import ABC, abstractmethod
from typing import Any

from ...frontend.sources import Snapshot, Unit, digest
from ...model.signature import ModuleSignature
from . import cache


class Store(ABC):
    path: str  # of the module's main file
    signature: ModuleSignature
    specialises = True  # can build a kernel for the ranks and gradients of a call

    @abstractmethod
    def fetch(self, product: str, *arguments: object) -> bytes:
        """One built thing. `source.PRODUCTS` lists the kinds; the arguments are records."""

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
