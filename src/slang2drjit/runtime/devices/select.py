"""The device that Dr.Jit is using for a back end."""

import functools
from collections.abc import Callable

import drjit as dr

from ...model.errors import LaunchError
from ...model.remedies import OLDEST_CUDA, install_driver
from ...model.toolkits import driver_version, spelled
from . import core
from .base import Device
from .cpu import Cpu
from .cuda import Gpu

_gpus: dict[int, Gpu] = {}


@functools.cache
def _cpu() -> Device:
    return Cpu()


def _current_gpu() -> Device:
    number = core.cuda_device()
    return _gpus.get(number) or _gpus.setdefault(number, Gpu(number))


def device_getter(backend: str) -> Callable[[], Device]:
    """A function, since Dr.Jit's current GPU can change between launches."""
    if backend == "llvm":
        _cpu()
        return _cpu
    if not dr.has_backend(dr.JitBackend.CUDA):
        driver, problem = driver_version(), "Dr.Jit found no NVIDIA GPU or driver."
        if driver and driver < OLDEST_CUDA:
            problem = f"The NVIDIA driver supports only CUDA {spelled(driver)}, which is too old."
        raise LaunchError(f"{problem} {install_driver()} Or use drjit.llvm arrays, on the CPU.")
    return _current_gpu if core.gpu_count() > 1 else functools.cache(_current_gpu)


def gpus_in_use() -> list[Gpu]:
    return list(_gpus.values())
