"""Choose an NVRTC and headers that suit each other, the driver and the GPU.

It goes by the files on disk, and never by what the process has loaded: PyTorch loads its own NVRTC.
"""

import ctypes
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .errors import ArgumentError, CompileError, UnsupportedCapability
from .platforms import CUDA_DRIVER, find_library
from .remedies import install_extra

Version = tuple[int, int]

VARIABLE = "SLANG2DRJIT_NVRTC"
_OLDEST = (12, 1)
_EXTRAS = {12: "cuda12", 13: "cuda"}
_FIRST_NVRTC = {100: (12, 8), 103: (12, 9), 110: (13, 0), 120: (12, 8), 121: (12, 9)}
_OLDEST_GPU_OF_13 = 75
_LIBRARY_FOLDERS = ("lib64", "lib", "bin/x86_64", "bin/x64", "bin")
_INCLUDE_FOLDERS = ("include", "targets/x86_64-linux/include", "targets/sbsa-linux/include")


class Toolkit(NamedTuple):
    version: Version
    nvrtc: Path
    builtins: Path
    includes: tuple[Path, ...]

    def __str__(self) -> str:
        return f"NVRTC {spelled(self.version)}"

    def builds_for(self, target: str) -> bool:
        gpu = _capability(target)
        is_dropped = self.version[0] >= 13 and gpu < _OLDEST_GPU_OF_13
        return self.version >= _FIRST_NVRTC.get(gpu, _OLDEST) and not is_dropped

    def files(self) -> list[Path]:
        """One of these changes whenever the compiler or its headers do."""
        headers = [folder / name for folder in self.includes for name in ("cuda_fp16.h", "crt")]
        return [self.nvrtc, *filter(Path.exists, headers)]

    @property
    def install(self) -> str:
        return install_extra(_EXTRAS.get(self.version[0], "cuda"))


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


@functools.cache
def driver_version() -> Version | None:
    """The newest CUDA that the NVIDIA driver supports, if there is one. This starts no GPU."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(CUDA_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def install_nvrtc(target: str = "sm_80") -> str:
    """The command for the extra that suits this driver and GPU."""
    driver = driver_version()
    is_older = (driver and driver[0] < 13) or _capability(target) < _OLDEST_GPU_OF_13
    return install_extra(_EXTRAS[12 if is_older else 13])


def choose(target: str = "sm_80") -> Toolkit:
    """A driver runs cubins from any NVRTC of its own series or an earlier one."""
    found = suitable = [toolkit for toolkit in installed() if toolkit.version >= _OLDEST]
    if wanted := os.environ.get(VARIABLE):
        suitable = [t for t in found if wanted in (str(t.version[0]), spelled(t.version))]
        if not suitable:
            raise ArgumentError(
                f"{VARIABLE} is '{wanted}', but no such NVRTC is installed. Found: "
                f"{', '.join(spelled(t.version) for t in found) or 'none'}."
            )
    elif not found:
        raise CompileError(
            f"NVRTC {spelled(_OLDEST)} or later, which builds GPU code, is missing. "
            f"Install it with: {install_nvrtc(target)}"
        )
    elif driver := driver_version():
        suitable = [toolkit for toolkit in found if toolkit.version[0] <= driver[0]]
        if not suitable:
            raise CompileError(
                f"{found[0]} is too new for this NVIDIA driver, which supports CUDA "
                f"{spelled(driver)}. Install one that suits it with: {install_nvrtc(target)}"
            )
    if able := [toolkit for toolkit in suitable if toolkit.builds_for(target)]:
        return max(able, key=lambda toolkit: toolkit.version[0])  # the first of the newest series
    if first := _FIRST_NVRTC.get(_capability(target)):
        package = "nvidia-cuda-nvrtc" + "-cu12" * (first[0] == 12)
        fix = f'{spelled(first)} or later: pip install "{package}>={spelled(first)}"'
    else:
        fix = f"12: {install_nvrtc(target)}"
    raise UnsupportedCapability(f"{suitable[0]} cannot build for {target}. That needs NVRTC {fix}")


def installed() -> list[Toolkit]:
    """pip's first, then those of conda and of the system."""
    found = []
    for home, *others in _homes():
        folders = [home / name for name in _LIBRARY_FOLDERS]
        builtins = find_library("nvrtc-builtins", *folders)
        nvrtc = builtins and find_library("nvrtc", builtins.parent)
        if builtins and nvrtc and (digits := re.search(r"(?:so\.|_)(\d\d)\.?(\d+)", builtins.name)):
            includes = (root / name for root in (home, *others) for name in _INCLUDE_FOLDERS)
            version = int(digits[1]), int(digits[2])
            found.append(Toolkit(version, nvrtc, builtins, tuple(filter(Path.is_dir, includes))))
    return [toolkit._replace(includes=_with_spares(toolkit)) for toolkit in found]


def _with_spares(toolkit: Toolkit) -> tuple[Path, ...]:
    """PyTorch brings NVRTC and the runtime's headers but not crt's, which a toolkit may supply."""
    if any((folder / "crt").is_dir() for folder in toolkit.includes):
        return toolkit.includes
    spares = (home / name for home, *_ in _homes() for name in _INCLUDE_FOLDERS)
    matching = (x for x in spares if (x / "crt").is_dir() and _series(x) == toolkit.version[0])
    return (*toolkit.includes, *[*matching][:1])


def _series(include: Path) -> int | None:
    header = include / "cuda_runtime_api.h"
    found = header.is_file() and re.search(rb"#define CUDART_VERSION +(\d\d)", header.read_bytes())
    return int(found[1]) if found else None


def _homes() -> Iterator[tuple[Path, ...]]:
    """Each is a folder that may hold NVRTC, and then any others that hold its headers."""
    for nvidia in filter(Path.is_dir, (Path(entry, "nvidia").absolute() for entry in sys.path)):
        yield (nvidia / "cu13",)
        yield nvidia / "cuda_nvrtc", nvidia / "cuda_runtime", nvidia / "cuda_nvcc"
    conda = sys.prefix, os.path.join(sys.prefix, "Library")
    system = os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"
    yield from ((Path(home),) for home in (*conda, *system) if home)


def _capability(target: str) -> int:
    return int(re.sub(r"\D", "", target) or 0)
