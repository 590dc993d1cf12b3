"""Compiles CUDA C++ into a shared library that runs on the CPU.

The headers in include/host stand in for CUDA. They need no system header or library, so the
compiler is used bare, and zig never has to build a C++ runtime.
"""

import functools
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import CompileError, UnsupportedCapability
from .limits import compile_timeout

SHIM_FOLDER = Path(__file__).parent / "include" / "host"
PRELUDE = "slang-cuda-prelude.h"

# Headers whose contents the shim already provides.
_BUILT_IN_HEADERS = ("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "math.h", "stdio.h")

_FLAGS = (
    "-std=c++17 -O2 -fPIC -w -nostdinc -fvisibility=hidden -fno-exceptions -fno-rtti "
    "-fno-threadsafe-statics -fno-asynchronous-unwind-tables -fno-stack-protector "
    "-fcf-protection=none -fstack-clash-protection -fno-delete-null-pointer-checks "
    # What CUDA code takes for granted:
    "-fsigned-char -fwrapv -fno-strict-aliasing -ffp-contract=fast -fno-math-errno "
    "-fno-trapping-math"
)
_CLANG_FLAGS = (
    "-fno-strict-float-cast-overflow -fno-strict-return -fno-finite-loops -Wno-c++11-narrowing "
    "-fdelayed-template-parsing -fno-caret-diagnostics -fno-spell-checking -ferror-limit=5 "
    "-fbracket-depth=2048 -mllvm -inline-threshold=3000"
)
_GCC_FLAGS = (
    "-O3 -fwhole-program -fpermissive -Wno-narrowing -fno-finite-loops -fmax-errors=5 "
    "-fno-diagnostics-show-caret -ftrack-macro-expansion=0"
)

# What no macro can change: includes, `asm` statements and divisions. The last alternatives match
# other directives, comments and literals, so that nothing inside them is rewritten.
_TOKENS = re.compile(
    r"""^[ \t]*\#[ \t]*include[ \t]*["<](?P<include>[^">\n]*)[">]
      | (?P<asm> \b(?:asm|__asm|__asm__)\b(?:\s*(?:volatile|__volatile__))?(?=\s*\() )
      | (?P<divide> (?<=[ ])[/%](?=[ ]) )
      | ^[ \t]*\#(?:\\\n|[^\n])* | \boperator\s*[/%]
      | //[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_VECTOR_OPERATOR = re.compile(r"SLANG_FORCE_INLINE SLANG_CUDA_CALL \w+##n operator")
_GPU_ONLY_NAMES = {
    r"tex(?:\dD|Cubemap)\w*": "a texture",
    r"Slang_CUDA_WMMA|nvcuda": "tensor cores",
    r"optix\w+": "OptiX",
}
_GPU_ONLY_HEADERS = re.compile(
    r"(?:cuda|nv|optix|cub/|thrust/|curand|cooperative_groups|mma\.h|sm_\d|device_)"
)


class Compiler(NamedTuple):
    """A C++ compiler on this machine; `kind` is "zig", "clang++" or "g++"."""

    kind: str
    path: str


def find_compilers() -> list[Compiler]:
    """The compilers that are installed, best first."""
    package = importlib.util.find_spec("ziglang")
    folder = os.path.dirname(package.origin) if package and package.origin else None
    paths = {
        "zig": folder and shutil.which("zig", path=folder),
        "clang++": shutil.which("clang++"),
        "g++": shutil.which("g++"),
    }
    return [Compiler(kind, path) for kind, path in paths.items() if path]


def identity() -> str:
    """Names all that a library depends on besides its source, without starting a process."""
    compiler = "no compiler"
    for kind, path in find_compilers()[:1]:
        # The version is in the name of zig's metadata folder; size and date tell the others apart.
        status = os.stat(path)
        compiler = f"{kind} {os.path.realpath(path)} {status.st_size} {int(status.st_mtime)}"
    return f"{compiler}; {_machine()}"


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
    compiler = compiler or _best_compiler()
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
        *_code_flags(compiler, fast_math, cooperative, converges, portable),
        *(f"-DS2D_{name}={int(value)}" for name, value in switches.items()),
        *("-include", str(SHIM_FOLDER / "shim.h"), "-idirafter", str(SHIM_FOLDER)),
        *_preprocessor_flags(flags),
    ]
    with tempfile.TemporaryDirectory(prefix="slang2drjit-") as temporary:
        folder = Path(temporary)
        _write_unit(folder, source, headers)
        if compiler.kind == "zig":
            _run([compiler.path, "clang", *options, "-c", "kernel.cpp", "-o", "kernel.o"], folder)
            _run(
                [compiler.path, "ld.lld", "-shared", "-znodelete", "kernel.o", "-o", "out"], folder
            )
        else:
            link = ["-shared", "-nostdlib", "-Wl,-z,nodelete"]
            _run([compiler.path, *options, *link, "kernel.cpp", "-o", "out"], folder)
        return (folder / "out").read_bytes()


def _best_compiler() -> Compiler:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise UnsupportedCapability(
            "Kernels run on the CPU only under Linux on x86-64 or AArch64, "
            f"and this is {sys.platform} on {platform.machine()}."
        )
    compilers = find_compilers()
    if not compilers:
        raise CompileError(
            "Running a kernel on the CPU needs a C++ compiler, and none was found. "
            'Run `pip install "slang2drjit[cpu]"`, or install clang++ or g++.'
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
        features = platform.node()
    shim = b"".join(path.read_bytes() for path in sorted(SHIM_FOLDER.glob("*.h")))
    return f"{platform.machine()} {zlib.crc32(features.encode()):08x}; shim {zlib.crc32(shim):08x}"


def _code_flags(
    compiler: Compiler, fast_math: bool, cooperative: bool, converges: bool, portable: bool
) -> list[str]:
    gcc = compiler.kind == "g++"
    flags = [*_FLAGS.split(), *(_GCC_FLAGS if gcc else _CLANG_FLAGS).split()]
    if platform.machine() == "x86_64":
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


def _write_unit(folder: Path, source: str, headers: Mapping[str, str]) -> None:
    """Saves the source as kernel.cpp, and each header under a name of our own.

    So no include name, such as "../common.cuh", decides where anything is written.
    """
    headers = {**dict.fromkeys(_BUILT_IN_HEADERS, ""), **headers}
    files = {name: f"header{number}.h" for number, name in enumerate(headers)}

    def rewrite(token: re.Match[str]) -> str:
        if token["include"] in files:
            return f'#include "{files[token["include"]]}"'
        if token["asm"]:
            return "S2D_PTX" + "\n" * token[0].count("\n")
        return f"/ s2d::Guard() {token[0]}" if token["divide"] else token[0]  # see intrinsics.h

    texts = {"kernel.cpp": _TOKENS.sub(rewrite, source)}
    for name, text in headers.items():
        code = _adapt_prelude(text) if name == PRELUDE else _TOKENS.sub(rewrite, text)
        label = re.sub(r'[\0-\x1f"\\]', "_", name)
        texts[files[name]] = f'#line 1 "{label}"\n{code}'
    for file, text in texts.items():
        (folder / file).write_text(text, encoding="utf-8", errors="surrogateescape")


def _adapt_prelude(text: str) -> str:
    # As templates, its many vector operators are parsed only if used. That halves a build.
    text = _VECTOR_OPERATOR.sub(r"template <int = 0> \g<0>", text)
    text = text.replace("__slang_atomic_reduce_", "s2d_replaced_reduce_")  # see atomics.h
    return text.replace("asm volatile(", "S2D_PTX(").replace("asm(", "S2D_PTX(")


def _run(command: list[str], folder: Path) -> None:
    name, limit = os.path.basename(command[0]), compile_timeout()
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise CompileError(
            f"{name} did not finish in {limit:g} s. If it needs longer, set "
            "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
        ) from None
    except (OSError, ValueError) as error:
        raise CompileError(f"Could not run the C++ compiler {command[0]}: {error}") from None
    if result.returncode:
        raise _explain(result.stderr.decode(errors="replace"), name, result.returncode)


def _explain(log: str, compiler: str, status: int) -> Exception:
    """The exception for a failed build: is the code wrong, or does it need a GPU?"""
    errors = re.findall(r"^(?:(.*?:\d+)(?::\d+)?: )?(?:fatal )?error: (.*)$", log, re.MULTILINE)
    for place, message in errors:
        if feature := _gpu_only_feature(message):
            return UnsupportedCapability(
                f"{place + ': ' if place else ''}this kernel uses {feature}, which the CPU back "
                "end cannot run. Launch it on drjit.cuda arrays."
            )
    lines = [f"{place}: error: {message}".lstrip(": ") for place, message in errors]
    details = "\n".join(lines) or log.strip()[-2000:] or f"It ended with status {status}."
    return CompileError(f"{compiler} could not compile the kernel for the CPU:\n{details}")


def _gpu_only_feature(message: str) -> str | None:
    if re.search(
        r"\bin (?:inline )?'?asm\b|invalid instruction mnemonic|no such instruction", message
    ):
        return "inline PTX"  # from inside a macro, where it was not rewritten
    if missing := re.search(r"s2d-missing: (.*)", message):
        return missing[1]
    header = re.match(r"'(.*)' file not found|(.*): No such file", message)
    if header and _GPU_ONLY_HEADERS.match(name := header[1] or header[2]):
        return f"the CUDA header <{name}>"
    for pattern, feature in _GPU_ONLY_NAMES.items():
        if re.search(f"'(?:{pattern})'", message):
            return feature
    return None
