"""The device that Dr.Jit is using for a back end."""

import functools
from collections.abc import Callable

import drjit as dr

from ...model.errors import LaunchError
from . import core
from .base import Device
from .cpu import Cpu
from .cuda import Gpu

_gpus: dict[int, Gpu] = {}


@functools.cache
def _cpu() -> Device:
    return Cpu()


def _current_gpu() -> Device:
    stream = core.cuda_stream()
    return _gpus.get(stream) or _gpus.setdefault(stream, Gpu(stream))


def device_getter(backend: str) -> Callable[[], Device]:
    """A function, since Dr.Jit's current GPU can change between launches."""
    if backend == "llvm":
        _cpu()
        return _cpu
    if not dr.has_backend(dr.JitBackend.CUDA):
        raise LaunchError(
            "Dr.Jit found no NVIDIA GPU or driver. Install a driver for CUDA 13 (580 or later), "
            "or use drjit.llvm arrays to run on the CPU."
        )
    return _current_gpu if core.gpu_count() > 1 else functools.cache(_current_gpu)


def gpus_in_use() -> list[Gpu]:
    return list(_gpus.values())
