"""Where things are: library file names for each system, and installed packages."""

import contextlib
import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

_LIBRARIES = {
    "linux": {
        "slang": ("libslang-compiler.so*", "libslang.so*"),
        "drjit-core": ("libdrjit-core.so",),
        "drjit-extra": ("libdrjit-extra.so",),
        "nanothread": ("libnanothread.so",),
        "nvrtc": ("libnvrtc.so.[0-9][0-9]",),
        "nvrtc-builtins": ("libnvrtc-builtins.so.*",),
    },
    "darwin": {
        "slang": ("libslang-compiler*.dylib", "libslang.dylib"),
        "drjit-core": ("libdrjit-core.dylib",),
        "drjit-extra": ("libdrjit-extra.dylib",),
        "nanothread": ("libnanothread.dylib",),
    },
    "win32": {
        "slang": ("slang-compiler.dll", "slang.dll"),
        "drjit-core": ("drjit-core.dll",),
        "drjit-extra": ("drjit-extra.dll",),
        "nanothread": ("nanothread.dll",),
        "nvrtc": ("nvrtc64_*_0.dll",),
        "nvrtc-builtins": ("nvrtc-builtins64_*.dll",),
    },
}
WINDOWS = sys.platform == "win32"
CUDA_DRIVER = "nvcuda.dll" if WINDOWS else "libcuda.so.1"


def find_library(name: str, *folders: Path) -> Path | None:
    for pattern in _LIBRARIES.get(sys.platform, _LIBRARIES["linux"]).get(name, ()):
        for folder in folders:
            if found := sorted(folder.glob(pattern)):
                return found[-1]
    return None


def architecture() -> str:
    """As `platform.machine()`, which on Windows starts a shell."""
    if sys.platform == "win32":
        return "AMD64" if "AMD64" in sys.version else "ARM64"
    return os.uname().machine


def physical_memory() -> int:
    """In bytes."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its size
        ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def package_folder(name: str) -> Path | None:
    """The folder of a top-level package, which is not imported."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def installed_version(distribution: str, folders: Iterable[str | Path] | None = None) -> str:
    """A distribution's version, or "". `importlib.metadata` takes longer than a whole warm load."""
    prefix, suffix = distribution.replace("-", "_") + "-", ".dist-info"
    for folder in sys.path if folders is None else folders:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.startswith(prefix) and name.endswith(suffix):
                    return name[len(prefix) : -len(suffix)]
    return ""
