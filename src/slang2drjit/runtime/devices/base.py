"""What the launcher needs of a device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

Triple = tuple[int, int, int]


class LoadedCode(ABC):
    """Built code that is loaded on a device."""

    max_block_threads = 1024

    def provide_shared(self, size: int) -> None:  # noqa: B027
        """Give each block that many bytes of shared memory that the code does not declare."""

    def blocks_at_once(self, block_threads: int) -> int:
        return 1

    @abstractmethod
    def starter(
        self, entry: str, block: Triple, grid: Triple, workers: int, arguments: int
    ) -> Callable[[], None]:
        """A function that runs a grid on whatever S2DArgs is then at the address `arguments`."""


class Device(ABC):
    backend: Any  # a dr.JitBackend
    product: str  # what to ask a store for
    target: str
    name: str  # what tuning results are kept under
    memory_bytes: int
    waits: bool  # a launch has finished when it returns

    @abstractmethod
    def load(self, code: bytes, kernel: str) -> LoadedCode: ...

    @abstractmethod
    def shared_words(self, count: int) -> "ctypes.Array[ctypes.c_uint32]":
        """Zeroed memory that a running kernel can write and the host read, at one address."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def workers(self) -> int:
        """How many blocks run at once, where each has a copy of a sum to itself; else 0."""
        return 0
