"""Check the options of `loadModule`, and sort them into what builds and what calls need."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..frontend.sources import Unit
from ..model.errors import ArgumentError, suggest, warn

# slangtorch's keywords that do nothing here, and why.
_WITHOUT_MEANING = {
    "skipSlang": "the cache decides what to rebuild",
    "skipNinjaCheck": "Ninja is not used",
    "slangGenLineInfo": "line numbers are always kept, for error messages",
}
# Right values depend on the levels of debug information and optimisation that we ask Slang for.
_LEVEL = re.compile(r"-[gO](?:\d|none|minimal|standard|default|high|maximal)?(?:-\w+)?")
_OWN_SLANG_FLAGS = {"-o", "-target", "-entry", "-stage", "-E", "-no-codegen", "-depfile", "--"}
_OWN_SLANG_FLAGS |= {
    "-h",
    "-help",
    "--help",
    "-v",
    "-version",
    "-obfuscate",
    "-line-directive-mode",
}
# Line breaks, NUL, and the surrogates that stand for no byte of a file's name.
_NOT_TEXT = re.compile("[\0\r\n\ud800-\udc7f\udd00-\udfff]")


@dataclass(frozen=True)
class CallOptions:
    """The options that shape calls, not code."""

    output_args: Mapping[str, Any] = field(default_factory=dict)
    output_shapes: Mapping[str, Any] = field(default_factory=dict)
    host_alloc: Mapping[str, Any] = field(default_factory=dict)
    backend: str | None = None
    bounds_check: str = "warn"


def make_unit(
    path: object,
    text: str | None,
    defines: object,
    include_paths: object,
    slang_flags: object,
    cuda_flags: object,
    fast_math: object,
    others: Mapping[str, Any],
    known: Iterable[str],
    nan_check: object = False,
) -> Unit:
    for name in others:
        if name in _WITHOUT_MEANING:
            warn(f"'{name}' has no meaning here: {_WITHOUT_MEANING[name]}.", UserWarning)
        elif name != "cudaGenLineInfo":
            raise ArgumentError(f"There is no option '{name}'. {suggest(name, known)}")
    line_info = ("--generate-line-info",) if others.get("cudaGenLineInfo") else ()
    return Unit(
        _path("The module's path", path),
        text,
        tuple(sorted(_define(*item) for item in _mapping("defines", defines).items())),
        tuple(_path("Each of includePaths", p) for p in _list("includePaths", include_paths)),
        _slang_flags(slang_flags),
        _flags("extraCudaFlags", cuda_flags) + line_info,
        _switch("cudaFastMath", fast_math),
        _switch("nanCheck", nan_check),
    )


def make_call_options(
    output_args: object, output_shapes: object, host_alloc: object, backend: Any, bounds_check: Any
) -> CallOptions:
    if backend not in (None, "cuda", "llvm"):
        raise ArgumentError(f'backend must be "cuda", "llvm" or None, not {backend!r}.')
    if bounds_check not in ("warn", "raise", "off"):
        raise ArgumentError(f'boundsCheck must be "warn", "raise" or "off", not {bounds_check!r}.')
    return CallOptions(
        _mapping("outputArgs", output_args),
        _mapping("outputShapes", output_shapes),
        _mapping("hostAlloc", host_alloc),
        backend,
        bounds_check,
    )


def _switch(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{option} must be True or False, not {value!r}.")
    return value


def _mapping(option: str, value: object) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ArgumentError(f"{option} must be a dict, not {type(value).__name__}.")
    return dict(value or {})


def _list(option: str, value: object) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable | None):
        raise ArgumentError(f"{option} must be a list, not {type(value).__name__}.")
    return [] if value is None else list(value)


def _path(what: str, value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ArgumentError(f"{what} must be a str or a PathLike, not {type(value).__name__}.")
    path = os.fsdecode(value)
    if _NOT_TEXT.search(path):
        raise ArgumentError(
            f"{what} holds a line break or NUL: {path[:60]!r}. For text, use loadSource."
        )
    return os.path.abspath(path)


def _flags(option: str, value: object) -> tuple[str, ...]:
    """Each include folder comes out as `-I/absolute`: builds happen later, and from elsewhere."""
    words = _list(option, value)
    if not all(isinstance(word, str) and not _NOT_TEXT.search(word) for word in words):
        raise ArgumentError(f"{option} must be a list of one-line strings, not {value!r}.")
    flags, rest = [], iter(words)
    for flag in rest:
        if found := re.fullmatch(r"(?:-I|--include-path)[= ]?(.*)", flag):
            if not (folder := found[1] or next(rest, "")):
                raise ArgumentError(f"{option}: '{flag}' must be followed by a folder.")
            flag = f"-I{os.path.abspath(folder)}"
        flags.append(flag)
    return tuple(flags)


def _slang_flags(value: object) -> tuple[str, ...]:
    flags = _flags("extraSlangFlags", value)
    for flag in flags:
        if flag in _OWN_SLANG_FLAGS:
            raise ArgumentError(
                f"extraSlangFlags: '{flag}' cannot be used, since slang2drjit chooses what Slang "
                "writes, and where. Remove it."
            )
    return tuple(flag for flag in flags if not _LEVEL.fullmatch(flag))


def _define(name: object, value: object) -> tuple[str, str]:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ArgumentError(f"defines: {name!r} is not a macro name.")
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:  # a NumPy scalar
        value = value.item()
    if not isinstance(value, str | int | float | None):
        raise ArgumentError(f"defines: '{name}' must be a string or a number, not {value!r}.")
    text = "1" if value is None else format(int(value) if isinstance(value, int) else value)
    if _NOT_TEXT.search(text):
        raise ArgumentError(f"defines: the value of '{name}' must be one line, not {text!r}.")
    return name, text
