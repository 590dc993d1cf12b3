"""Run kernels on the CPU, on Dr.Jit's thread pool."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import threading
from collections.abc import Callable

import drjit as dr

from ...model.errors import LaunchError
from ...model.llvm_target import loaded_llvm_writes_coff
from ...model.platforms import architecture, physical_memory
from ...model.remedies import OLDEST_LLVM, PATCH_LLVM, install_llvm
from . import core
from .base import Device, LoadedCode, Triple
from .libraries import load_library

_FAILURES = {
    1: "some threads wait at a barrier or wave operation that others never reach",
    2: "there is not enough memory for its threads",
    3: "it touched memory that is not its own, or overflowed its stack",
    4: "not all 32 lanes of a warp reached a tensor-core instruction, as when some return early",
    5: "it was interrupted",  # Python has raised KeyboardInterrupt by then
}
_main_thread = threading.main_thread().ident  # kept, to spare each launch two calls


def _become_main_thread() -> None:
    global _main_thread
    _main_thread = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_main_thread)


class CpuProgram(LoadedCode):
    def __init__(self, code: bytes, kernel: str) -> None:
        self._kernel = kernel
        try:
            self._library = load_library(code)
        except OSError as error:
            raise LaunchError(f"{kernel}(): its CPU code could not be loaded: {error}") from None

    def starter(
        self, entry: str, block: Triple, grid: Triple, workers: int, arguments: int
    ) -> Callable[[], None]:
        function, sizes = getattr(self._library, entry), (ctypes.c_uint32 * 6)(*grid, *block)
        passed = ctypes.c_void_p(arguments), sizes, workers, core.submit_task, core.wait_for_task
        plain, interruptible = (*passed, 0), (*passed, 1)
        # Not the `signal` module's, which takes a microsecond to look for an enum.
        handler, default, sigint = _signal.getsignal, _signal.default_int_handler, _signal.SIGINT
        thread = threading.get_ident

        def start() -> None:
            dr.sync_thread()  # Dr.Jit's own kernels run in the background
            # Only then would Ctrl-C raise an exception here, so that no result is looked at.
            may_stop = handler(sigint) is default and thread() == _main_thread
            if status := function(*(interruptible if may_stop else plain)):
                raise LaunchError(f"{self._kernel}() failed: {_FAILURES[status]}.")

        return start


class Cpu(Device):
    backend = dr.JitBackend.LLVM
    product, target, waits = "library", "native", True

    def __init__(self) -> None:
        if not dr.has_backend(self.backend):
            raise LaunchError(f"Dr.Jit found no LLVM, which CPU arrays need. {install_llvm()}")
        if (version := dr.detail.llvm_version()[0]) in range(OLDEST_LLVM):
            raise LaunchError(
                f"Dr.Jit found LLVM {version}, with which some of its operations may end the "
                f"process. {install_llvm()}"
            )
        if loaded_llvm_writes_coff():
            raise LaunchError(
                "On Windows, Dr.Jit 1.5 corrupts memory when it compiles CPU code with LLVM as it "
                f"is installed. Use drjit.cuda arrays, or run: {PATCH_LLVM}"
            )
        self.memory_bytes = physical_memory()

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{architecture()} CPU, {self.workers()} threads"

    def load(self, code: bytes, kernel: str) -> LoadedCode:
        return CpuProgram(code, kernel)

    def shared_words(self, count: int) -> "ctypes.Array[ctypes.c_uint32]":
        return (ctypes.c_uint32 * count)()

    def synchronize(self) -> None:
        dr.sync_thread()

    def workers(self) -> int:
        return max(dr.thread_count(), 1)
