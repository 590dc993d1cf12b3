"""`slang2drjit patch-llvm`. model/llvm_target.py says why Windows needs it."""

import _ctypes
import argparse
import ctypes
import os
import sys
import tempfile
from pathlib import Path

import platformdirs

from ..model import llvm_target
from ..model.errors import ArgumentError, UnsupportedCapability
from ..model.platforms import WINDOWS
from ..model.remedies import install_llvm
from . import loading


def run(arguments: argparse.Namespace) -> None:
    if not WINDOWS:
        raise UnsupportedCapability("Only Windows needs its LLVM patched.")
    source = Path(arguments.dll or os.environ.get(llvm_target.VARIABLE) or llvm_target.USUAL_DLL)
    if not source.is_file():
        raise ArgumentError(f"{source} is not a file. Name LLVM's DLL. {install_llvm()}")
    usual = platformdirs.user_data_path("slang2drjit", appauthor=False) / "LLVM-C.dll"
    copy = Path(arguments.output or usual).absolute()
    patched = llvm_target.with_elf_target(source.read_bytes())
    _verify(patched, source)
    if not (copy.is_file() and copy.read_bytes() == patched):  # a running Python may have it open
        if arguments.output and copy.exists():
            raise ArgumentError(f"{copy} would be overwritten. Choose another name with -o.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        loading.write(copy, patched)
    print(f"The patched copy is {copy}. To have Dr.Jit use it, run this and open a new terminal:")
    print(f'setx {llvm_target.VARIABLE} "{copy}"')


def _verify(patched: bytes, source: Path) -> None:
    """The patch depends on how the DLL was compiled, so ask the result."""
    with tempfile.TemporaryDirectory(prefix="slang2drjit-") as folder:
        trial = Path(folder, "trial.dll")
        trial.write_bytes(patched)
        try:
            library = ctypes.CDLL(str(trial))
        except OSError:
            raise ArgumentError(f"{source} is not a 64-bit DLL that loads by itself.") from None
        try:
            target = llvm_target.default_target(library)
        except AttributeError:
            raise ArgumentError(f"{source} is not LLVM's library, LLVM-C.dll.") from None
        finally:
            if sys.platform == "win32":
                _ctypes.FreeLibrary(library._handle)
    if not target.endswith("-elf"):
        raise UnsupportedCapability(
            f"The patch does not fit {source}, whose target stays {target}. Use the GPU, or WSL."
        )
