"""Compile CUDA C++ for the GPU. NVRTC itself needs no GPU."""

import marshal
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...frontend.sources import reveal_places
from ...model import toolkits
from ...model.errors import CompileError, UnsupportedCapability
from ...model.limits import compile_timeout
from ...model.platforms import WINDOWS
from ...model.processes import NO_CONSOLE, crash_of
from ...model.strict import refuse_if_strict
from ..prelude import PRELUDE, streamlined

# These need no contents, but CUDA's other headers include them.
_EMPTY_HEADERS = {"cuda.h": "", "cuda_runtime.h": ""}
_MISSING_HEADER = re.compile(r'open source file "(crt/[^"]*|cuda_(?:fp|bf)\d+\.h)"')
_NEEDS_TOOLKIT = re.compile(r"#define SLANG_CUDA_ENABLE_|#[ \t]*include[ \t]*<")


def compile_cuda(
    source: str, *, target: str, headers: Mapping[str, str], flags: Sequence[str], fast_math: bool
) -> bytes:
    """A cubin for a target such as `sm_90`, or PTX for one such as `compute_90`.

    Cubins are preferred, since a driver rejects the PTX of any NVRTC newer than itself.
    """
    refuse_if_strict("Building GPU code")
    toolkit = toolkits.choose(target)
    options = ["-std=c++17", f"-arch={target}", "-w", *["--use_fast_math"] * fast_math]
    if toolkit.version <= (13, 0):
        # 13.0 merges local arrays and keeps their old lifetimes, so live arrays come to overlap.
        # NVRTC 12 has the same pass.
        options += ["-Xnvvm=-Xopt", "-Xnvvm=-disable-reuse-local-memory"]
    own_headers = (text for name, text in headers.items() if name != PRELUDE)
    start, includes = _spelled_in_ascii(toolkit.includes) if WINDOWS else (None, toolkit.includes)
    if any(map(_NEEDS_TOOLKIT.search, (source, *own_headers))):
        options += [f"-I{x}" for folder in includes for x in (folder, folder / "cccl")]
    # NVRTC always optimises, and rejects the levels that are passed to nvcc.
    options += [flag for flag in flags if not re.fullmatch(r"-O\d", flag)]
    headers = {**_EMPTY_HEADERS, **headers}
    if PRELUDE in headers:
        headers[PRELUDE] = streamlined(headers[PRELUDE])
    succeeded, output = _run(
        toolkit,
        start,
        _encode(source),
        {_encode(name): _encode(text) for name, text in headers.items()},
        list(map(_encode, options)),
        "CUBIN" if target.startswith("sm_") else "PTX",
    )
    if succeeded:
        return output
    log = output.rstrip(b"\0").decode(errors="replace")[:4000]
    if "gpu-architecture" in log:
        raise UnsupportedCapability(f"{toolkit} cannot build for {target}.")
    if header := _MISSING_HEADER.search(log):
        raise CompileError(
            f"CUDA's header {header[1]}, which this kernel needs, is missing for {toolkit}. "
            f"Install it with: {toolkit.install}"
        )
    log = re.sub(r"^(.+)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE)
    raise CompileError(reveal_places(log).strip())


def _spelled_in_ascii(folders: Sequence[Path]) -> tuple[str | None, Sequence[Path]]:
    """A folder to run in, and the same folders from there.

    On Windows, NVRTC cannot open a path with other letters, such as those of a user's name.
    """
    foreign = [folder for folder in folders if not str(folder).isascii()]
    if not foreign:
        return None, folders
    start = os.path.commonpath([x for x in foreign if x.anchor == foreign[0].anchor])
    return start, [x.relative_to(start) if x.is_relative_to(start) else x for x in folders]


def _run(toolkit: toolkits.Toolkit, start: str | None, *request: Any) -> tuple[bool, bytes]:
    """See nvrtc_process.py."""
    # NVRTC asks for its builtins by name, and does not always look beside itself.
    libraries = [str(toolkit.builtins), str(toolkit.nvrtc)]
    script, limit = Path(__file__).with_name("nvrtc_process.py"), compile_timeout()
    try:
        result = subprocess.run(
            [sys.executable, "-I", "-S", str(script), str(os.getpid()), str(script.parents[3])],
            input=marshal.dumps((libraries, *request)),
            cwd=start,
            capture_output=True,
            timeout=limit,
            creationflags=NO_CONSOLE,
        )
    except subprocess.TimeoutExpired:
        raise CompileError(
            f"NVRTC did not finish in {limit:g} s. If it needs longer, set "
            "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
        ) from None
    except OSError as error:
        raise CompileError(f"NVRTC's process could not start: {error}") from None
    if crash := crash_of(result.returncode):
        raise CompileError(
            f"NVRTC crashed or was killed ({crash}). Writing the "
            "code another way, as with fewer nested loops, usually avoids that."
        )
    if result.returncode:
        last_words = result.stderr.decode(errors="replace")[-1500:]
        raise CompileError(f"{toolkit.nvrtc} could not run. Try: {toolkit.install}\n{last_words}")
    return marshal.loads(result.stdout)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
