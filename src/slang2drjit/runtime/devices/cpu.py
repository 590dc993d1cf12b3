"""Run kernels on the CPU, on Dr.Jit's thread pool."""

import ctypes
import itertools
import os
import platform
import tempfile
from collections.abc import Callable

import drjit as dr

from ...model.errors import LaunchError, warn
from . import core
from .base import Device, LoadedCode, Triple

OLDEST_LLVM = 19  # with 15, `dr.maximum` ends the process; 16 to 18 are untried

_FAILURES = {
    1: "some threads wait at a barrier or wave operation that others never reach",
    2: "there is not enough memory for its threads",
    3: "it touched memory that is not its own, or overflowed its stack",
    4: "not all 32 lanes of a warp reached a tensor-core instruction, as when some return early",
}
_loads = itertools.count()


class CpuProgram(LoadedCode):
    def __init__(self, code: bytes, kernel: str) -> None:
        self._kernel = kernel
        try:
            self._library = _load_library(code)
        except OSError as error:
            raise LaunchError(f"{kernel}(): its CPU code could not be loaded: {error}") from None

    def starter(
        self, entry: str, block: Triple, grid: Triple, workers: int, arguments: int
    ) -> Callable[[], None]:
        function, sizes = getattr(self._library, entry), (ctypes.c_uint32 * 6)(*grid, *block)
        passed = ctypes.c_void_p(arguments), sizes, workers, core.submit_task, core.wait_for_task

        def start() -> None:
            dr.sync_thread()  # Dr.Jit's own kernels run in the background
            if status := function(*passed):
                raise LaunchError(f"{self._kernel}() failed: {_FAILURES[status]}.")

        return start


def _load_library(code: bytes) -> ctypes.CDLL:
    if not hasattr(os, "memfd_create"):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(code)
            file.flush()
            return ctypes.CDLL(file.name)
    # From memory, which needs no folder that is both writable and executable. The loader would
    # answer a path that it has seen with the old library, so each load spells its path anew.
    with open(os.memfd_create("slang2drjit"), "wb") as memory:
        memory.write(code)
        memory.flush()
        spelling = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
        return ctypes.CDLL(f"/proc/self/fd/{spelling}{memory.fileno()}")


class Cpu(Device):
    backend = dr.JitBackend.LLVM
    product, target, waits = "library", "native", True

    def __init__(self) -> None:
        advice = (
            "Install LLVM 19 or later (Debian and Ubuntu: sudo apt-get install libllvm19), or set "
            "DRJIT_LIBLLVM_PATH to its library."
        )
        if not dr.has_backend(self.backend):
            raise LaunchError(f"Dr.Jit found no LLVM, which it needs for CPU arrays. {advice}")
        self.memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (version := dr.detail.llvm_version()[0]) in range(OLDEST_LLVM):
            warn(
                f"With LLVM {version}, some of Dr.Jit's operations may abort. {advice}",
                RuntimeWarning,
            )

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{platform.machine()} CPU, {self.workers()} threads"

    def load(self, code: bytes, kernel: str) -> LoadedCode:
        return CpuProgram(code, kernel)

    def shared_words(self, count: int) -> "ctypes.Array[ctypes.c_uint32]":
        return (ctypes.c_uint32 * count)()

    def synchronize(self) -> None:
        dr.sync_thread()

    def workers(self) -> int:
        return max(dr.thread_count(), 1)
