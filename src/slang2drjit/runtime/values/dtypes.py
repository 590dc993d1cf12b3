"""Slang's scalar types in Dr.Jit, NumPy and `struct`."""

import functools
import importlib
from typing import Any, NamedTuple

import drjit as dr

from ...model.errors import UnsupportedCapability


class DType(NamedTuple):
    slang: str
    numpy: str
    code: str  # for the struct module
    size: int
    flat: str  # the Dr.Jit array that holds it
    suffix: str | None  # of Dr.Jit's tensor and vector types


DTYPES = {
    row[0]: DType(*row)
    for row in (
        ("bool", "bool", "?", 1, "Bool", "b"),
        ("int8_t", "int8", "b", 1, "Int8", "i8"),
        ("uint8_t", "uint8", "B", 1, "UInt8", "u8"),
        # Dr.Jit has no 16-bit integers. Their bits travel in an array of halves.
        ("int16_t", "int16", "h", 2, "Float16", None),
        ("uint16_t", "uint16", "H", 2, "Float16", None),
        ("int", "int32", "i", 4, "Int", "i"),
        ("uint", "uint32", "I", 4, "UInt", "u"),
        ("int64_t", "int64", "q", 8, "Int64", "i64"),
        ("uint64_t", "uint64", "Q", 8, "UInt64", "u64"),
        ("half", "float16", "e", 2, "Float16", "f16"),
        ("float", "float32", "f", 4, "Float", "f"),
        ("double", "float64", "d", 8, "Float64", "f64"),
    )
}
_BY_VARIABLE_TYPE = {
    dr.type_v(getattr(dr.llvm, dtype.flat)): dtype for dtype in DTYPES.values() if dtype.suffix
}
DTYPES_BY_NUMBER = {type_.value: dtype for type_, dtype in _BY_VARIABLE_TYPE.items()}
_BACKENDS = {dr.JitBackend.CUDA: "cuda", dr.JitBackend.LLVM: "llvm"}


def dtype_of(array_type: type) -> DType | None:
    return _BY_VARIABLE_TYPE.get(dr.type_v(array_type))


def is_texture(type_: type) -> bool:
    return getattr(type_, "IsTexture", False)


def array_type_of(type_: type) -> type:
    """A texture counts as an array of its family. Any other type is itself."""
    return importlib.import_module(type_.__module__).Float if is_texture(type_) else type_


def backend_of(type_: type) -> str | None:
    """None for anything but one of Dr.Jit's traced arrays or textures."""
    type_ = array_type_of(type_)
    if not dr.is_jit_v(type_):
        return None
    if (backend := dr.backend_v(type_)) not in _BACKENDS:
        raise UnsupportedCapability(
            f"{type_name(type_)} is an array of Dr.Jit's {backend.name} back end, which "
            "slang2drjit does not support. Import array types from drjit.llvm.ad, not drjit.auto; "
            "in Mitsuba, choose an llvm_ad variant."
        )
    return _BACKENDS[backend]


@functools.cache
def array_types(backend: str, ad: bool) -> Any:
    """`drjit.cuda.ad` or one of its three siblings."""
    return importlib.import_module(f"drjit.{backend}{'.ad' if ad else ''}")


def type_name(type_: type) -> str:
    module = "" if type_.__module__ == "builtins" else f"{type_.__module__}."
    return module + type_.__qualname__
