"""The commands that errors give for what pip does not install, on this system."""

import sys

OLDEST_LLVM = 16  # with 15, `dr.maximum` ends the process. 19 is the oldest that has been tried
OLDEST_CUDA = (12, 2)  # of a driver that Dr.Jit can use: release 535

_LLVM = {
    "linux": "sudo apt-get install libllvm19 (or: conda install -c conda-forge libllvm19)",
    "darwin": "brew install llvm",
    "win32": "winget install LLVM.LLVM",
}
_LLVM_LIBRARY = {
    "linux": "/usr/lib/x86_64-linux-gnu/libLLVM-19.so",
    "darwin": "/opt/homebrew/opt/llvm/lib/libLLVM.dylib",
    "win32": r"C:\Program Files\LLVM\bin\LLVM-C.dll",
}
_DRIVER = {
    "linux": "on Ubuntu, run: sudo ubuntu-drivers install",
    "darwin": "macOS has none",
    "win32": "from https://www.nvidia.com/drivers",
}


def _here(choices: dict[str, str]) -> str:
    return choices.get(sys.platform, choices["linux"])


def install_extra(name: str) -> str:
    return f'pip install "slang2drjit[{name}]"'


def install_llvm() -> str:
    return (
        f"Install LLVM 19 or later: {_here(_LLVM)}. If Dr.Jit does not pick it up, set "
        f"DRJIT_LIBLLVM_PATH to its library, such as {_here(_LLVM_LIBRARY)}."
    )


def install_driver() -> str:
    return f"Install a driver from NVIDIA, release 535 or later ({_here(_DRIVER)})."
