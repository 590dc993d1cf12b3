"""The products that a kernel is built through: generated CUDA, facts, then device code."""

import functools
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..frontend.cuda.globals import ShaderParameters
from ..frontend.markers.edits import HAS_RULE
from ..frontend.markers.fields import Fields
from ..frontend.sources import cuda_headers
from ..model import abi
from ..model.errors import CompileError, UnsupportedCapability
from ..model.signature import Function, Opaque, from_json, to_json
from ..targets.cuda.analysis import Analysis
from ..targets.cuda.derived import MAY_BE_MISWRITTEN, has_padded_buffers, with_derivatives
from ..targets.cuda.tables import with_static_tables
from ..targets.cuda.unit import write_unit
from ..targets.cuda.wrapper import ASKS_FOR_SHADER, ENTRY, NEEDS_SHADER, with_shader, write_wrapper
from ..targets.prelude import PRELUDE
from .store.base import Source

_INCLUDE = Path(__file__).parents[1] / "targets" / "cuda" / "include"
_MAX_PYTHON_DEPTH = 8000
# Only the assembler knows the total, after it has dropped what is unused.
_TOO_MUCH_SHARED = re.compile(r"too much shared data \((0x\w+) bytes, (0x\w+) max")
_SHADOWS = (
    "Each array that holds values with derivatives has a second array for those. Use smaller "
    "arrays, or mark those that need no derivative no_diff."
)


def build_slang_cuda(source: Source, kernel: int, derivative: bool) -> bytes:
    """Slang's code for a kernel, and its fields if it has markers. Both modes share it."""
    function = source.signature.functions[kernel]
    generate = functools.partial(source.slang, _subject(function, "primal"), "kernel")
    code, fields = generate({function.module_path: write_wrapper(function)}, derivative)
    shader, texts = function.shader, filter(None, source.files.values())
    if NEEDS_SHADER in code or (shader and any(map(ASKS_FOR_SHADER.search, texts))):
        wrapper = {function.module_path: write_wrapper(function, for_shader=True)}
        threads = shader.threads if shader else (1, 1, 1)
        code, fields = generate(with_shader(wrapper, source.path, threads), derivative)
    return pickle.dumps((code, fields))


def build_kernel_globals(source: Source, kernel: int) -> bytes:
    """Those that it uses, or that a custom derivative does."""
    abi.Layout(source.signature.functions[kernel])  # it names a bad parameter better than Slang
    has_rules = any(HAS_RULE.search(text) for text in source.files.values() if text)
    try:
        code, _ = pickle.loads(source.fetch("slang_cuda", kernel, has_rules))
    except CompileError as error:  # Slang's own textures lack some members in CUDA
        types = (x.type for x in source.signature.globals)
        causes = {x.cause for x in types if isinstance(x, Opaque) and x.cause}
        raise CompileError("\n".join((str(error), *causes))) from None
    with deep_recursion(source.signature.functions[kernel], "primal"):
        return to_json(ShaderParameters(code, source.signature.globals).used)


def kernel_cuda(source: Source, kernel: int, derivative: bool) -> tuple[str, Fields | None]:
    """Slang's code, in which globals are arguments."""
    code, fields = pickle.loads(source.fetch("slang_cuda", kernel, derivative))
    numbers = source.kernel(kernel).global_numbers
    return ShaderParameters(code, source.signature.globals).bound(ENTRY, numbers), fields


def build_generated(source: Source, kernel: int, mode: abi.Mode, scalars: bool) -> bytes:
    function, nan_check = source.kernel(kernel), source.unit.nan_check
    with deep_recursion(function, mode):
        text, fields = kernel_cuda(source, kernel, mode != "primal")
        if fields or nan_check or has_padded_buffers(function) or MAY_BE_MISWRITTEN.search(text):
            fields, files = fields or Fields({}), source.files.keys()
            text = with_derivatives(text, files, fields, function, mode, scalars, nan_check)
        return with_static_tables(text).encode(errors="surrogateescape")


def build_prelude(source: Source) -> bytes:
    return source.slang(source.path, "cuda_prelude")


def build_facts(source: Source, kernel: int, mode: abi.Mode, scalars: bool) -> bytes:
    with _analysis(source, kernel, mode, scalars) as analysis:
        return to_json(analysis.facts())


def build_cubin(source: Source, variant: abi.Variant, target: str) -> bytes:
    from ..targets.cuda.nvrtc import compile_cuda

    unit = source.unit
    text, headers, _ = _translation_unit(source, variant)
    if "Slang_CUDA_WMMA" in text and int(re.sub(r"\D", "", target)) < abi.TENSOR_CORE_TARGET:
        subject = _subject(source.signature.functions[variant.kernel], variant.mode)
        raise UnsupportedCapability(
            f"{subject} uses cooperative matrices, which need sm_{abi.TENSOR_CORE_TARGET} or "
            f"later, and this GPU is {target}."
        )
    try:
        return compile_cuda(
            text, target=target, headers=headers, flags=unit.cuda_flags, fast_math=unit.fast_math
        )
    except CompileError as error:
        if not (found := _TOO_MUCH_SHARED.search(str(error))):
            raise
    needed, limit = (int(size, 16) for size in found.groups())
    subject = _subject(source.signature.functions[variant.kernel], variant.mode)
    raise UnsupportedCapability(
        f"{subject} needs {needed:,} bytes of groupshared memory, and a block has {limit:,}. "
        + (_SHADOWS if "s2d_shared0" in text else "Use smaller arrays.")
    )


def build_library(source: Source, variant: abi.Variant, target: str) -> bytes:
    """`target` is "native" for this machine's CPU, or "cpu" for any of its architecture."""
    from ..targets.cpu.host import compile_library

    text, headers, facts = _translation_unit(source, variant)
    return compile_library(
        text,
        headers=headers,
        flags=source.unit.cuda_flags,
        fast_math=source.unit.fast_math,
        cooperative=facts.cooperative,
        portable=target != "native",
    )


def _translation_unit(
    source: Source, variant: abi.Variant
) -> tuple[str, dict[str, str], abi.Facts]:
    which = (variant.kernel, variant.mode, variant.scalar_derivatives)
    facts = from_json(source.fetch("facts", *which))
    primal = from_json(source.fetch("facts", variant.kernel, "primal", False))
    with _analysis(source, *which) as analysis:
        text = write_unit(analysis, variant, facts, primal)
    headers = cuda_headers(source.unit, source.files)
    headers |= {path.name: path.read_text(encoding="utf-8") for path in _INCLUDE.glob("*.h")}
    return text, headers | {PRELUDE: source.fetch("prelude").decode()}, facts


@contextmanager
def _analysis(source: Source, kernel: int, mode: abi.Mode, scalars: bool) -> Iterator[Analysis]:
    function = source.kernel(kernel)
    text = source.fetch("generated", kernel, mode, scalars).decode(errors="surrogateescape")
    headers = tuple(cuda_headers(source.unit, source.files).items())
    with deep_recursion(function, mode):
        yield _analyse(text, function, headers)


@contextmanager
def deep_recursion(function: Function, mode: abi.Mode) -> Iterator[None]:
    # Not lowered again afterwards, since another thread may be deep in a build by then.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_PYTHON_DEPTH))
    try:
        yield
    except RecursionError:
        raise CompileError(f"{_subject(function, mode)}: the code nests too deeply.") from None


@functools.lru_cache(maxsize=2)
def _analyse(text: str, function: Function, headers: tuple[tuple[str, str], ...]) -> Analysis:
    return Analysis(text, function, dict(headers))


def _subject(function: Function, mode: abi.Mode) -> str:
    derivative = "" if mode == "primal" else f"the {mode} derivative of "
    return f"{function.location}: {derivative}{function.name}()"


PRODUCTS: dict[str, Callable[..., bytes]] = {
    "slang_cuda": build_slang_cuda,
    "kernel_globals": build_kernel_globals,
    "generated": build_generated,
    "prelude": build_prelude,
    "facts": build_facts,
    "cubin": build_cubin,
    "library": build_library,
}
