"""The object format of the LLVM that Dr.Jit uses on Windows.

There LLVM's default target is COFF, in which each float constant gets a symbol of its own. Dr.Jit
1.5 does not set up LLVM's JIT to accept those, so it corrupts the heap or aborts. ELF has no such
symbols. Dr.Jit asks for the default target when it is imported, so only another DLL can change it.
"""

import ctypes
import os
import sys

VARIABLE = "DRJIT_LIBLLVM_PATH"
USUAL_DLL = r"C:\Program Files\LLVM\bin\LLVM-C.dll"


def with_elf_target(dll: bytes) -> bytes:
    """Code may hold "x86_64-pc-windows-msvc" in pieces, of which this is the last."""
    return dll.replace(b"ows-msvc", b"ows-elf\0")


def default_target(library: ctypes.CDLL) -> str:
    ask = library.LLVMGetDefaultTargetTriple
    ask.restype = ctypes.c_char_p
    return ask().decode()


def loaded_llvm_writes_coff() -> bool:
    if sys.platform == "win32":
        find = ctypes.CDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        for path in filter(None, (os.environ.get(VARIABLE), USUAL_DLL)):
            if handle := find(os.path.basename(path)):
                return not default_target(ctypes.CDLL(path, handle=handle)).endswith("-elf")
    return False
