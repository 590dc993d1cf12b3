"""What the launcher needs of a device."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

Triple = tuple[int, int, int]
Start = Callable[[bytes], None]  # runs a grid on packed S2DArgs


class Program(ABC):
    """Built code that is loaded on a device."""

    max_block_threads = 1024

    @abstractmethod
    def starter(self, entry: str, block: Triple, grid: Triple, workers: int) -> Start: ...


class Device(ABC):
    backend: Any  # a dr.JitBackend
    product: str  # what to ask a store for
    target: str
    waits: bool  # a launch has finished when it returns

    @abstractmethod
    def load(self, code: bytes, kernel: str) -> Program: ...

    @abstractmethod
    def shared_words(self, count: int) -> "ctypes.Array[ctypes.c_uint32]":
        """Zeroed memory that a running kernel can write and the host read, at one address."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def workers(self) -> int:
        """How many blocks run at once, where each has a copy of a sum to itself; else 0."""
        return 0

    def check_memory(self, size: int, kernel: str) -> None:  # noqa: B027
        """Refuse an allocation that Dr.Jit would not survive failing."""
