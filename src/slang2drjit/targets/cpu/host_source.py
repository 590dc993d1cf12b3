"""Adapts CUDA C++ for a host compiler, and explains what that compiler says of it."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...frontend.sources import reveal_places
from ...model.errors import CompileError, UnsupportedCapability
from ..prelude import PRELUDE, streamlined
from .host_ptx import emulate

# Headers whose contents the shim already provides.
_BUILT_IN_HEADERS = ("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "math.h", "stdio.h")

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
_WARP_PTX = re.compile(r"Slang_CUDA_WMMA|S2D_STAGED_WORDS|__cvta_|\bmma\.sync|\bmovmatrix\.")
# The prelude has its cooperative matrices from this version of CUDA on.
_WITH_TENSOR_CORES = '#define CUDA_VERSION 12050\n#include "ptx.h"\n#line 1\n'
_MATRIX_STORE = re.compile(r"MMAStoreHelper<ElemT, layout, Row, Col>::exec\([^;]*;")
# These have a hundred overloads, which as templates are not parsed unless they are used.
_SELDOM_USED = re.compile(
    r"SLANG_FORCE_INLINE SLANG_CUDA_CALL Vector<T, N> _slang_select\("
    r"|__device__ __forceinline__[\s\\]+[\w#]+[\s\\]+_slang_wave\w*Rotate\("
)
_GPU_ONLY_NAMES = {
    r"tex(?:\dD|Cubemap)\w*": "a texture",
    r"Slang_CUDA_WMMA|nvcuda": "tensor cores",
    r"__nv_(?:bfloat16|fp8)\w*": "bfloat16 or 8-bit floats",
    r"optix\w+": "OptiX",
}
_GPU_ONLY_HEADERS = re.compile(
    r"(?:cuda|nv|optix|cub/|thrust/|curand|cooperative_groups|mma\.h|sm_\d|device_)"
)


def write_unit(folder: Path, source: str, headers: Mapping[str, str]) -> None:
    """Saves the source as kernel.cpp, and each header under a name of our own.

    So no include name, such as "../common.cuh", decides where anything is written.
    """
    headers = {**dict.fromkeys(_BUILT_IN_HEADERS, ""), **headers}
    if _WARP_PTX.search(source):
        source = _WITH_TENSOR_CORES + emulate(source)
        headers = {name: emulate(text) for name, text in headers.items()}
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
        (folder / file).write_bytes(text.encode("utf-8", "surrogateescape"))


def _adapt_prelude(text: str) -> str:
    text = _SELDOM_USED.sub(r"template <int = 0> \g<0>", streamlined(text))
    text = text.replace("__slang_atomic_reduce_", "s2d_replaced_reduce_")  # see atomics.h
    # slang.neural reads what a warp has stored with no barrier, as if its lanes ran in step.
    text = _MATRIX_STORE.sub(r"\g<0> __syncwarp();", text)
    return text.replace("asm volatile(", "S2D_PTX(").replace("asm(", "S2D_PTX(")


def explain(log: str, compiler: str, status: int) -> Exception:
    """The exception for a failed build: is the code wrong, or does it need a GPU?"""
    log = reveal_places(log.replace("\r\n", "\n"))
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
