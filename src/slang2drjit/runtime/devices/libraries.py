"""Load a shared library from its bytes."""

import _ctypes
import contextlib
import ctypes
import functools
import itertools
import os
import sys
import tempfile
import weakref
from pathlib import Path

from ...model.platforms import WINDOWS

_loads = itertools.count()


def load_library(code: bytes) -> ctypes.CDLL:
    """It is unloaded once neither it nor any of its functions is referred to."""
    library = _load_dll(code) if WINDOWS else _load_shared_object(code)
    unloading = weakref.finalize(library, _unload, library._handle, library._name)
    unloading.atexit = False  # a daemon thread may still be in a kernel
    return library


def _unload(handle: int, path: str) -> None:
    if sys.platform == "win32":
        _ctypes.FreeLibrary(handle)
        with contextlib.suppress(OSError):
            os.unlink(path)
    else:
        _ctypes.dlclose(handle)


def _load_shared_object(code: bytes) -> ctypes.CDLL:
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


def _load_dll(code: bytes) -> ctypes.CDLL:
    descriptor, path = tempfile.mkstemp(suffix=".dll", dir=_dll_folder())
    # Windows loads no file that is open for writing. One that is open for reading is safe from
    # another process's clean-up.
    with open(path, "rb"):
        with open(descriptor, "wb") as file:
            file.write(code)
        library = ctypes.CDLL(path)
    ctypes.c_void_p.in_dll(library, "s2d_idle_stacks").value = _idle_stacks()
    return library


@functools.cache
def _dll_folder() -> Path:
    """Windows cannot delete a DLL while it is loaded, so a later process deletes those left."""
    folder = Path(tempfile.gettempdir(), "slang2drjit-libraries")
    folder.mkdir(mode=0o700, exist_ok=True)
    for old in folder.glob("*.dll"):
        with contextlib.suppress(OSError):
            old.unlink()
    return folder


@functools.cache
def _idle_stacks() -> int:
    """An empty list for process_windows.h. It is never freed, since kernels can outlast Python."""
    allocate = ctypes.CDLL("ucrtbase").calloc
    allocate.restype = ctypes.c_void_p
    return allocate(1, 16)
