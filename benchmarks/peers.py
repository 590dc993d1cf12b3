"""Load, wait for and weigh each library. Nothing is imported before it is used."""

import functools
import importlib.util
import shutil
from pathlib import Path
from typing import Any

import drjit as dr
import numpy as np

import slang2drjit

from .row import OURS, Context, Source, peer_of

# The back ends on which each peer is measured, and the packages that it needs.
PEERS = {
    "slangtorch": (("cuda",), ("torch", "slangtorch")),
    "slangpy": (("cuda",), ("torch", "slangpy")),
    "copy": (("cuda",), ("torch",)),
    "torch": (("cuda",), ("torch",)),
    "torch.compile": (("cuda",), ("torch", "triton")),
    "gsplat": (("cuda",), ("torch", "gsplat")),
    "tinycudann": (("cuda",), ("torch", "tinycudann")),
    "drjit": (("cuda", "llvm"), ()),
    "mitsuba": (("cuda", "llvm"), ("mitsuba",)),
    "warp": (("llvm",), ("warp",)),
}
FAST_MATH = True  # slangtorch's default


def missing(peer: str) -> list[str]:
    return [name for name in PEERS[peer][1] if importlib.util.find_spec(name) is None]


def load_ours(context: Context, source: Source, **options: Any) -> Any:
    return slang2drjit.loadModule(
        source.path,
        defines=dict(source.defines),
        boundsCheck=context.bounds_check,
        **{"cudaFastMath": FAST_MATH} | options,
    )


def stage(work: Path, source: Source) -> Path:
    """A copy of the source, since slangtorch builds beside it. The times of the files are kept."""
    folder = work / "-".join([source.path.stem, *(f"{k}{v}" for k, v in source.defines)])
    folder.mkdir(parents=True, exist_ok=True)
    for path in source.path.parent.glob("*.slang"):
        shutil.copy2(path, folder)
    return folder / source.path.name


@functools.cache
def load_slangtorch(work: Path, source: Source) -> Any:
    import slangtorch

    return slangtorch.loadModule(
        str(stage(work, source)),
        defines=dict(source.defines),
        cudaFastMath=FAST_MATH,
        skipNinjaCheck=True,
    )


@functools.cache
def slangpy_device() -> Any:
    """It shares the CUDA context that the other sides use."""
    import slangpy
    import torch

    torch.zeros(1, device="cuda")
    return slangpy.create_torch_device(slangpy.DeviceType.cuda, enable_hot_reload=False)


@functools.cache
def warp() -> Any:
    import warp

    warp.config.log_level = warp.LOG_WARNING
    warp.init()
    warp.set_device("cpu")
    return warp


def to_drjit(context: Context, array: np.ndarray) -> Any:
    return (context.ad.Float if array.ndim == 1 else context.ad.TensorXf)(array)


def to_torch(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array).cuda()


def to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "is_cuda"):
        array = array.detach().cpu()
    if not isinstance(array, np.ndarray):
        array = array.to_numpy() if hasattr(array, "to_numpy") else array.numpy()
    return array.ravel()


def wait(side: str) -> None:
    peer = peer_of(side)
    if peer in (OURS, "drjit"):
        dr.sync_thread()
    elif peer == "slangpy":
        slangpy_device().wait()
    elif peer != "warp":
        import torch

        torch.cuda.synchronize()


def reset_peak(context: Context, side: str) -> int | None:
    """Return cached memory, and start a new peak. Gives the bytes in use, if they can be known."""
    if peer_of(side) in (OURS, "drjit"):
        dr.sync_thread()
        dr.flush_malloc_cache()
        dr.detail.malloc_clear_statistics()
    elif peer_of(side) == "slangtorch":
        import torch

        torch.cuda.reset_peak_memory_stats()
    return peak(context, side)


def peak(context: Context, side: str) -> int | None:
    """Dr.Jit's figure includes its rounding and its cache; torch's is only what tensors hold."""
    if peer_of(side) in (OURS, "drjit"):
        return dr.detail.malloc_watermark(getattr(dr.JitBackend, context.backend.upper()))
    if peer_of(side) == "slangtorch":
        import torch

        return torch.cuda.max_memory_allocated()
    return None
