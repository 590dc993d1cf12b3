"""Compiles CUDA C++ into a shared library that runs on the CPU.

The headers in include/ stand in for CUDA. They need no system header or library, so the
compiler is used bare, and zig never has to build a C++ runtime.
"""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.errors import CompileError, UnsupportedCapability
from ...model.limits import compile_timeout
from ...model.platforms import WINDOWS, architecture, installed_version
from ...model.processes import NO_CONSOLE
from ...model.remedies import install_extra
from ...model.strict import refuse_if_strict
from ..prelude import PRELUDE
from .host_source import explain, write_unit

SHIM_FOLDER = Path(__file__).parent / "include"
_SYSTEMS = {("linux", "x86_64"), ("linux", "aarch64"), ("win32", "AMD64")}

_FLAGS = (
    "-std=c++17 -O2 -w -nostdinc -fvisibility=hidden -fno-exceptions -fno-rtti "
    "-fno-threadsafe-statics -fno-stack-protector -fcf-protection=none "
    "-fno-delete-null-pointer-checks "
    # What CUDA code takes for granted:
    "-fsigned-char -fwrapv -fno-strict-aliasing -ffp-contract=fast -fno-math-errno "
    "-fno-trapping-math"
)
_LINUX_FLAGS = "-fPIC -fno-asynchronous-unwind-tables -fstack-clash-protection"
# MinGW's flavour of Windows, which lays out structs as Linux does. trace_calls() needs the tables.
_WINDOWS_FLAGS = "--target=x86_64-pc-windows-gnu -mno-ms-bitfields -funwind-tables"
_WINDOWS_DLLS = ("ucrtbase.dll", "ntdll.dll", "kernel32.dll")
_CLANG_FLAGS = (
    "-fno-strict-float-cast-overflow -fno-strict-return -fno-finite-loops -Wno-c++11-narrowing "
    "-fdelayed-template-parsing -fno-caret-diagnostics -fno-spell-checking -ferror-limit=5 "
    "-fbracket-depth=2048 -mllvm -inline-threshold=20000"
)
# Bounds checks and sums into one place keep the loop over threads from vectorising. Two passes that
# LLVM does not run by default remove them: `irce` splits off the threads that pass every range
# check, and `loop-versioning-licm` keeps what all threads load or add to in registers. Only the
# linker takes a list of passes. Their options are private to LLVM, so one release gets them.
_TUNED_ZIG = "0.17."
_TUNED_BUILD = (
    "-flto=thin -mllvm -unroll-threshold=3000 "
    # No pointer can reach a global whose address is never taken, such as threadIdx.
    "-mllvm -enable-unsafe-globalsmodref-alias-results "
    "-mllvm -indvars-widen-indvars=false -mllvm -disable-lftr"  # leave loops as irce knows them
)
_TUNED_LINK = (
    "--thinlto-jobs=1 --lto-newpm-passes=function(lower-constant-intrinsics,instcombine,"
    "simplifycfg,loop-mssa(licm),irce,instcombine,simplifycfg,"
    "loop-mssa(licm,simple-loop-unswitch<nontrivial>),simplifycfg,loop(loop-versioning-licm)),"
    "default<O2> -mllvm -irce-skip-profitability-checks -mllvm -irce-loop-size-cutoff=512 "
    "-mllvm -licm-versioning-invariant-threshold=1 -mllvm -licm-versioning-max-depth-threshold=5 "
    "-mllvm -runtime-memory-check-threshold=128 "
    # Otherwise one sum in double halves the width of all the arithmetic in float.
    "-mllvm -vectorizer-maximize-bandwidth -mllvm -vectorizer-consider-reg-pressure=false"
)
_GCC_FLAGS = (
    "-O3 -fwhole-program -fpermissive -Wno-narrowing -fno-finite-loops -fmax-errors=5 "
    "-fno-diagnostics-show-caret -ftrack-macro-expansion=0"
)


class Compiler(NamedTuple):
    """A C++ compiler on this machine; `kind` is "zig", "clang++" or "g++"."""

    kind: str
    path: str
    version: str


def find_compilers() -> list[Compiler]:
    """The compilers that are installed, best first."""
    package = importlib.util.find_spec("ziglang")
    folder = os.path.dirname(package.origin) if package and package.origin else None
    # With a folder in the name, since Windows would try the current folder before any other.
    zig = folder and shutil.which(os.path.join(folder, "zig.exe" if WINDOWS else "zig"))
    paths = {"zig": zig} | {name: shutil.which(name) for name in ("clang++", "g++") if not WINDOWS}
    return [Compiler(kind, path, _version(kind, path)) for kind, path in paths.items() if path]


def _version(kind: str, path: str) -> str:
    """From pip's records for zig. Asking the others would take a process, so use size and date."""
    if kind == "zig" and (version := installed_version("ziglang", [Path(path).parents[1]])):
        return version
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {int(status.st_mtime)}"


def identity() -> str:
    """Names all that a library depends on besides its source, without starting a process."""
    names = [f"{compiler.kind} {compiler.version}" for compiler in find_compilers()]
    return f"{names[0] if names else 'no compiler'}; {_machine()}"


def compile_library(
    source: str,
    *,
    headers: Mapping[str, str],
    flags: Sequence[str],
    fast_math: bool,
    cooperative: bool,
    portable: bool = False,
    compiler: Compiler | None = None,
) -> bytes:
    """Builds a translation unit, with one exported function for each `S2D_ENTRY` in it.

    `cooperative` gives each CUDA thread a fiber, which barriers and wave operations need.
    `portable` avoids instructions that other machines of this architecture may lack.
    """
    refuse_if_strict("Building CPU code")
    compiler = compiler or best_compiler()
    own_code = "\n".join([source, *(text for name, text in headers.items() if name != PRELUDE)])
    converges = cooperative and bool(
        re.search("__activemask|_getActiveMask|_waveIsFirst", own_code)
    )
    switches = {
        "COOPERATIVE": cooperative,
        "CONVERGES": converges,
        "FAST_MATH": fast_math,
        "PRINTS": "printf" in own_code,
    }
    options = [
        *_code_flags(compiler, fast_math, converges, portable),
        *(f"-DS2D_{name}={int(value)}" for name, value in switches.items()),
        *("-include", str(SHIM_FOLDER / "shim.h"), "-idirafter", str(SHIM_FOLDER)),
        *_preprocessor_flags(flags),
    ]
    with tempfile.TemporaryDirectory(prefix="slang2drjit-") as temporary:
        folder = Path(temporary)
        write_unit(folder, source, headers)
        _build(compiler, options, cooperative, folder)
        return (folder / "out").read_bytes()


def _build(compiler: Compiler, options: list[str], cooperative: bool, folder: Path) -> None:
    """Turns kernel.cpp into the library `out`."""
    if compiler.kind != "zig":
        bare = ["-shared", "-nostdlib"]
        _run([compiler.path, *options, *bare, "kernel.cpp", "-o", "out"], folder)
        return
    build = [compiler.path, "clang", *options, "-c", "kernel.cpp", "-o", "kernel.o"]
    link = [compiler.path, "ld.lld", "-shared", "kernel.o", "-o", "out"]
    tuned_links = [link + _TUNED_LINK.split()]
    if WINDOWS:  # its linker takes no list of passes, so Linux's runs them and links nothing
        optimise = [*tuned_links[0], "--lto-emit-llvm", "-o", "tuned.bc"]
        tuned_links = [optimise, _windows_link(compiler, "tuned.bc")]
        link = _windows_link(compiler, "kernel.o")
    if not cooperative and compiler.version.startswith(_TUNED_ZIG):
        _run(build + _TUNED_BUILD.split(), folder)
        # The linker's errors name no line, so leave it to the plain build to report them.
        if all(_run(command, folder, check=False) for command in tuned_links):
            return
    _run(build, folder)
    _run(link, folder)


def _windows_link(zig: Compiler, code: str) -> list[str]:
    """MinGW's mode links straight to the system's DLLs, so no SDK is needed."""
    system = Path(os.environ["SYSTEMROOT"], "System32")
    options = "-lldmingw -dll -entry:s2d_start -nodefaultlib -noimplib -brepro -out:out"
    already_optimised = "-opt:lldlto=0,lldltocgo=2"
    dlls = (str(system / name) for name in _WINDOWS_DLLS)
    return [zig.path, "lld-link", *options.split(), already_optimised, code, *dlls]


def best_compiler() -> Compiler:
    if (sys.platform, architecture()) not in _SYSTEMS:
        raise UnsupportedCapability(
            "Kernels run on the CPU only under Linux on x86-64 or AArch64, and Windows on x86-64. "
            f"This is {sys.platform} on {architecture()}."
        )
    compilers = find_compilers()
    if not compilers:
        raise CompileError(
            "Running a kernel on the CPU needs a C++ compiler, and none was found. "
            f"Run `{install_extra('cpu')}`{'' if WINDOWS else ', or install clang++ or g++'}."
        )
    return compilers[0]


@functools.cache
def _machine() -> str:
    """The architecture, with checksums of this CPU's features and of the shim."""
    wanted = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")
    features = ""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            # Stop after the first core: reading all of them is slow on a large machine.
            for line in iter(lambda: lines.readline().strip(), ""):
                features += line if line.startswith(wanted) else ""
    except OSError:
        features = os.environ.get("PROCESSOR_IDENTIFIER", "") + os.environ.get("COMPUTERNAME", "")
    shim = b"".join(path.read_bytes() for path in sorted(SHIM_FOLDER.glob("*.h")))
    return f"{architecture()} {zlib.crc32(features.encode()):08x}; shim {zlib.crc32(shim):08x}"


def _code_flags(compiler: Compiler, fast_math: bool, converges: bool, portable: bool) -> list[str]:
    gcc = compiler.kind == "g++"
    flags = [*_FLAGS.split(), *(_GCC_FLAGS if gcc else _CLANG_FLAGS).split()]
    flags += (_WINDOWS_FLAGS if WINDOWS else _LINUX_FLAGS).split()
    if architecture() != "aarch64":
        flags += ["-march=x86-64-v2" if portable else "-march=native"]
    else:
        # The plain baseline: switch_context() does not save SVE registers.
        flags += ["-march=armv8-a", "-mno-outline-atomics", "-mbranch-protection=none"]
    if fast_math:
        flags += ["-freciprocal-math"]  # not -ffast-math: on the GPU, NaN and infinity still work
    if converges:
        # __activemask() tells places apart by return address, so keep the code in source order.
        flags += ["-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"]
        if gcc:
            flags += ["-O1", "-fno-reorder-blocks", "-fno-thread-jumps", "-fno-tree-dominator-opts"]
        else:
            flags += ["-mllvm", "-disable-block-placement"]
    return flags


def _preprocessor_flags(flags: Sequence[str]) -> list[str]:
    """The defines and include paths among NVRTC's flags. The rest mean nothing on the CPU."""
    names = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
    kept = []
    rest = iter(flags)
    for flag in rest:
        name, _, value = flag.partition("=")
        option, value = (names[name], value) if name in names else (flag[:2], flag[2:])
        if option in names.values() and (value := value.strip() or next(rest, "")):
            kept.append(option + (os.path.abspath(value) if option == "-I" else value))
    return kept


def _run(command: list[str], folder: Path, check: bool = True) -> bool:
    name, limit = os.path.basename(command[0]), compile_timeout()
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit,
            creationflags=NO_CONSOLE,
        )
    except subprocess.TimeoutExpired:
        raise CompileError(
            f"{name} did not finish in {limit:g} s. If it needs longer, set "
            "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
        ) from None
    except (OSError, ValueError) as error:
        raise CompileError(f"Could not run the C++ compiler {command[0]}: {error}") from None
    if result.returncode and check:
        raise explain(result.stderr.decode(errors="replace"), name, result.returncode)
    return result.returncode == 0
