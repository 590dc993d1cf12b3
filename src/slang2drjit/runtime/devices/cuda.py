"""Run kernels on Dr.Jit's CUDA stream, so that they are ordered with its work and nothing waits.

This uses ctypes, so that a bundle needs nothing but the driver.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

import drjit as dr

from ...model.abi import TENSOR_CORE_TARGET
from ...model.errors import LaunchError, UnsupportedCapability
from ...model.platforms import CUDA_DRIVER
from ...model.remedies import install_extra
from ...model.toolkits import driver_version, spelled
from . import core
from .base import Device, LoadedCode, Triple

_MAX_THREADS_PER_BLOCK, _DECLARED_SHARED, _MAX_PROVIDED_SHARED = 0, 1, 8  # CUfunction_attribute
_MULTIPROCESSORS, _MAX_SHARED = 16, 97  # CUdevice_attribute
_PORTABLE_AND_MAPPED = 3  # flags of cuMemHostAlloc
_PINNED_BYTES = 1 << 16
_FAULTS = range(700, 720)  # after any of these, CUDA refuses all further work
_REJECTIONS = (200, 209, 218, 221, 222, 223)  # of a cubin or of PTX, when it is loaded
_ADVICE = {
    2: "The GPU is out of memory.",
    701: "Its block needs more registers or shared memory than there are; use a smaller blockSize.",
}


def rejection_advice(target: str) -> str:
    driver = driver_version() or (12, 0)
    older = f", using NVRTC 12 ({install_extra('cuda12')}, and set SLANG2DRJIT_NVRTC=12)"
    return (
        f"The driver supports CUDA {spelled(driver)}, and rejects PTX from any newer NVRTC, and "
        "cubins from a newer series. Update the driver, or rebuild the bundle with --target "
        f"{target}{older * (driver[0] == 12)}."
    )


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("sizes", c_uint * 6),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Gpu(Device):
    """One GPU. What we keep is in its primary context, which its green contexts share.

    Dr.Jit's own context and stream are never kept: `dr.cuda.green_context` replaces both for a
    while, and then destroys them.
    """

    backend = dr.JitBackend.CUDA
    product, waits = "cubin", False

    def __init__(self, number: int) -> None:
        self.driver = ctypes.CDLL(CUDA_DRIVER)
        self.target = f"sm_{dr.detail.cuda_compute_capability()}"
        self.last_kernel = ""
        self.unused_modules: list[c_void_p] = []
        self._number, self._primary, self._pinned = number, c_void_p(), range(0)
        self.check(self.driver.cuDevicePrimaryCtxRetain(byref(self._primary), number), "a kernel")
        total, name = c_size_t(), ctypes.create_string_buffer(128)
        self.driver.cuDeviceGetName(name, len(name), number)
        self.driver.cuDeviceTotalMem_v2(byref(total), number)
        self.name, self.memory_bytes = name.value.decode(), total.value
        multiprocessors, shared = c_int(), c_int()
        self.driver.cuDeviceGetAttribute(byref(multiprocessors), _MULTIPROCESSORS, number)
        self.driver.cuDeviceGetAttribute(byref(shared), _MAX_SHARED, number)
        self.multiprocessors, self.shared_bytes = multiprocessors.value, shared.value

    @contextmanager
    def current(self, context: int | None = None) -> Iterator[None]:
        """Dr.Jit makes its context current only for the length of its own calls."""
        outer = c_void_p()
        self.driver.cuCtxGetCurrent(byref(outer))
        self.driver.cuCtxSetCurrent(c_void_p(context) if context else self._primary)
        try:
            yield
        finally:
            # With none before, the primary one stays, as CUDA's runtime would have it.
            self.driver.cuCtxSetCurrent(outer or self._primary)

    def check(self, status: int, kernel: str) -> None:
        if not status:
            return
        text = c_char_p()
        self.driver.cuGetErrorString(status, byref(text))
        problem = f"{(text.value or b'unknown error').decode()} (CUDA error {status})"
        if status in _FAULTS and status not in _ADVICE:
            raise LaunchError(
                f"The GPU faulted in or before {self.last_kernel or kernel}(): {problem}. CUDA "
                'cannot be used again in this process. boundsCheck="raise" finds the very launch.'
            )
        advice = rejection_advice(self.target) if status in _REJECTIONS else _ADVICE.get(status, "")
        raise LaunchError(f"{kernel}() could not run: {problem}. {advice}".strip())

    def load(self, code: bytes, kernel: str) -> LoadedCode:
        self._unload_unused()
        return GpuProgram(self, code, kernel)

    def _unload_unused(self) -> None:
        """Their kernels may still be running, and the garbage collector is no place to wait."""
        with suppress(IndexError):
            while module := self.unused_modules.pop():
                self.synchronize()
                with self.current():
                    self.driver.cuModuleUnload(module)

    def shared_words(self, count: int) -> "ctypes.Array[ctypes.c_uint32]":
        if len(self._pinned) < 4 * count:
            block = c_void_p()
            with self.current():
                status = self.driver.cuMemHostAlloc(
                    byref(block), c_size_t(_PINNED_BYTES), _PORTABLE_AND_MAPPED
                )
            self.check(status, "loading a kernel")
            ctypes.memset(block, 0, _PINNED_BYTES)
            self._pinned = range(block.value or 0, (block.value or 0) + _PINNED_BYTES)
        start, self._pinned = self._pinned[0], self._pinned[4 * count :]
        return (ctypes.c_uint32 * count).from_address(start)

    def synchronize(self) -> None:
        # Not dr.sync_thread, which ends the process if a kernel has faulted.
        if core.cuda_device() == self._number:
            with self.current(core.cuda_context()):
                status = self.driver.cuStreamSynchronize(c_void_p(core.cuda_stream()))
            self.check(status, self.last_kernel)
        with self.current():  # for the streams that Dr.Jit has left since a launch
            self.check(self.driver.cuCtxSynchronize(), self.last_kernel)


class GpuProgram(LoadedCode):
    def __init__(self, gpu: Gpu, code: bytes, kernel: str) -> None:
        self._gpu, self._kernel = gpu, kernel
        self._module, limit = c_void_p(), c_int()
        with gpu.current():
            gpu.check(gpu.driver.cuModuleLoadData(byref(self._module), code), kernel)
            weakref.finalize(self, gpu.unused_modules.append, self._module)
            function = self._function("s2d_run")
            gpu.driver.cuFuncGetAttribute(byref(limit), _MAX_THREADS_PER_BLOCK, function)
        self.max_block_threads, self._shared_bytes = limit.value, 0

    def provide_shared(self, size: int) -> None:
        gpu, declared = self._gpu, c_int()
        if int(gpu.target[3:]) < TENSOR_CORE_TARGET:
            return  # its networks run in float, from global memory
        function = self._function("s2d_run")
        with gpu.current():
            gpu.driver.cuFuncGetAttribute(byref(declared), _DECLARED_SHARED, function)
            if (needed := size + declared.value) > gpu.shared_bytes:
                raise UnsupportedCapability(
                    f"{self._kernel}() needs {needed:,} bytes of shared memory with the weights of "
                    f"its HalfMLPs, and the {gpu.name} has {gpu.shared_bytes:,} for a block. Use a "
                    "smaller one, or MLP."
                )
            status = gpu.driver.cuFuncSetAttribute(function, _MAX_PROVIDED_SHARED, size)
        gpu.check(status, self._kernel)
        self._shared_bytes = size

    def blocks_at_once(self, block_threads: int) -> int:
        gpu, blocks, function = self._gpu, c_int(), self._function("s2d_run")
        with gpu.current():
            gpu.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                byref(blocks), function, block_threads, c_size_t(self._shared_bytes)
            )
        return max(blocks.value, 1) * gpu.multiprocessors

    def _function(self, entry: str) -> c_void_p:
        function = c_void_p()
        with self._gpu.current():
            status = self._gpu.driver.cuModuleGetFunction(
                byref(function), self._module, entry.encode()
            )
        self._gpu.check(status, self._kernel)
        return function

    def starter(
        self, entry: str, block: Triple, grid: Triple, workers: int, arguments: int
    ) -> Callable[[], None]:
        gpu, kernel, launch = self._gpu, self._kernel, self._gpu.driver.cuLaunchKernelEx
        shared_bytes = self._shared_bytes if entry == "s2d_run" else 0
        settings, stream = _LaunchConfig((*grid, *block), shared_bytes), core.cuda_stream
        config = byref(settings)
        # Converted here, or ctypes would do it at each launch.
        function = c_void_p.from_param(self._function(entry).value)
        parameters = byref(c_void_p(arguments))

        def start() -> None:
            settings.stream = stream()
            # Checking the context first would cost a call each time; it is nearly always right.
            if launch(config, function, parameters, None):
                with gpu.current(core.cuda_context()):
                    gpu.check(launch(config, function, parameters, None), kernel)
            gpu.last_kernel = self._kernel  # `self` also keeps the module loaded

        return start
