"""Compile CUDA C++ for the GPU. NVRTC itself needs no GPU."""

import marshal
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...model.errors import CompileError, UnsupportedCapability
from ...model.limits import compile_timeout
from ...model.platforms import find_library
from ...model.strict import refuse_if_strict
from ..cpu.host_source import PRELUDE, defer_operators

_INSTALL = 'Install it with: pip install "slang2drjit[cuda]"'
# These need no contents, but CUDA's other headers include them.
_EMPTY_HEADERS = {"cuda.h": "", "cuda_runtime.h": ""}
_NEEDS_TOOLKIT = re.compile(r"#define SLANG_CUDA_ENABLE_|#[ \t]*include[ \t]*<")


def load() -> Any:
    refuse_if_strict("Building GPU code")
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise CompileError(
            f"NVRTC, which builds GPU code, is missing ({error}). {_INSTALL}"
        ) from None
    return nvrtc


def compile_cuda(
    source: str, *, target: str, headers: Mapping[str, str], flags: Sequence[str], fast_math: bool
) -> bytes:
    """A cubin for a target such as `sm_90`, or PTX for one such as `compute_90`.

    Cubins are preferred, since a driver rejects the PTX of any NVRTC newer than itself.
    """
    nvrtc = load()
    options = ["-std=c++17", f"-arch={target}", "-w", *["--use_fast_math"] * fast_math]
    if tuple(nvrtc.nvrtcVersion()[1:]) == (13, 0):
        # It merges local arrays and keeps their old lifetimes, so live arrays come to overlap.
        options += ["-Xnvvm=-Xopt", "-Xnvvm=-disable-reuse-local-memory"]
    own_headers = (text for name, text in headers.items() if name != PRELUDE)
    if any(map(_NEEDS_TOOLKIT.search, (source, *own_headers))):
        options += _toolkit_includes()
    # NVRTC always optimises, and rejects the levels that are passed to nvcc.
    options += [flag for flag in flags if not re.fullmatch(r"-O\d", flag)]
    headers = {**_EMPTY_HEADERS, **headers}
    if PRELUDE in headers:
        headers[PRELUDE] = defer_operators(headers[PRELUDE])
    succeeded, output = _run(
        _encode(source),
        {_encode(name): _encode(text) for name, text in headers.items()},
        list(map(_encode, options)),
        "CUBIN" if target.startswith("sm_") else "PTX",
    )
    if succeeded:
        return output
    log = output.rstrip(b"\0").decode(errors="replace")[:4000]
    if "gpu-architecture" in log:
        raise UnsupportedCapability(f"The installed NVRTC cannot build for {target}.")
    if 'cannot open source file "crt/' in log:
        raise CompileError(f"CUDA's crt headers, which this kernel needs, are missing. {_INSTALL}")
    raise CompileError(re.sub(r"^(.+)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE).strip())


def _run(*request: Any) -> tuple[bool, bytes]:
    """See nvrtc_process.py."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = str(load_nvidia_dynamic_lib("nvrtc").abs_path)
    # NVRTC 13.0 asks for this by name, and does not look beside itself.
    builtins = find_library("nvrtc-builtins", Path(library).parent)
    libraries = [str(builtins), library] if builtins else [library]
    script, limit = Path(__file__).with_name("nvrtc_process.py"), compile_timeout()
    try:
        result = subprocess.run(
            [sys.executable, "-I", "-S", str(script), str(os.getpid())],
            input=marshal.dumps((libraries, *request)),
            capture_output=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise CompileError(
            f"NVRTC did not finish in {limit:g} s. If it needs longer, set "
            "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
        ) from None
    except OSError as error:
        raise CompileError(f"NVRTC's process could not start: {error}") from None
    if result.returncode < 0:
        raise CompileError(
            f"NVRTC crashed or was killed ({signal.strsignal(-result.returncode)}). Writing the "
            "code another way, as with fewer nested loops, usually avoids that."
        )
    if result.returncode:
        last_words = result.stderr.decode(errors="replace")[-1500:]
        raise CompileError(f"NVRTC could not run. {_INSTALL}\n{last_words}")
    return marshal.loads(result.stdout)


def _toolkit_includes() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    if (folder := find_nvidia_header_directory("cudart")) is None:
        raise CompileError(f"CUDA's headers, which this kernel needs, are missing. {_INSTALL}")
    # PyTorch brings the runtime's headers but not crt's, which a toolkit may then supply.
    others = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    spare = [] if Path(folder, "crt").is_dir() else [Path(root, "include") for root in others]
    return [f"-I{folder}", f"-I{folder}/cccl", *(f"-I{x}" for x in spare if x.is_dir())]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
