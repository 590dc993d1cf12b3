"""NumPy and DLPack arrays as read-only Dr.Jit tensors."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import drjit as dr

from ...model.errors import ArgumentError
from ..devices.core import unmasked
from .dtypes import DType

_CPU = 1  # DLDeviceType
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT = 2

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawMalloc", ctypes.pythonapi)
)
_FREE = ctypes.cast(ctypes.pythonapi.PyMem_RawFree, ctypes.c_void_p).value
_CAPSULE_NAME = b"dltensor"


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("owner", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


class _Exported:
    """Dr.Jit asks for a capsule more than once, and releases each that it gets."""

    def __init__(self, new_capsule: Callable[[], object], device: object) -> None:
        self._new_capsule, self._device = new_capsule, device

    def __dlpack__(self, **_: object) -> object:
        return self._new_capsule()

    def __dlpack_device__(self) -> object:
        return self._device


def is_foreign(type_: type) -> bool:
    return hasattr(type_, "__dlpack__")


def import_array(value: Any, dtype: DType, types: Any, title: str) -> tuple[Any, tuple[int, ...]]:
    """The flat array on the device of `types`, and the shape."""
    import numpy as np

    try:
        if isinstance(value, np.ndarray) or value.__dlpack_device__()[0] == _CPU:
            host = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
            _expect(host.dtype.name, dtype, title)
            # Dr.Jit would share the memory of a CPU array, and see later changes to it.
            dense = np.array(host, dtype.numpy, order="C").reshape(-1)
            flat = getattr(types, dtype.flat)
            return flat(dense if dtype.suffix else dense.view(np.float16)), host.shape
        if dr.backend_v(types.Float) != dr.JitBackend.CUDA:
            raise ArgumentError(f"{title}, but got a GPU array, while the others are on the CPU.")
        return _import_from_device(value, dtype, types, title)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"{title}, but the {type(value).__name__} passed cannot be read: {error} "
            "To differentiate through another framework's array, use dr.wrap."
        ) from None


def _import_from_device(
    value: Any, dtype: DType, types: Any, title: str
) -> tuple[Any, tuple[int, ...]]:
    capsule, device = value.__dlpack__(), value.__dlpack_device__()
    header = _DLManagedTensor.from_address(_capsule_pointer(capsule, _CAPSULE_NAME))
    kind = _KINDS.get(header.kind, "unknown")
    _expect(kind if kind == "bool" else f"{kind}{header.bits}", dtype, title)
    flat, shape = getattr(types, dtype.flat), tuple(header.shape[: header.rank])
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = header.strides[: header.rank] if header.strides else dense
    if not math.prod(shape):
        return flat(), shape
    if strides == dense and dtype.suffix:
        return dr.tensor_t(flat)(_Exported(value.__dlpack__, device)).array, shape

    # Dr.Jit imports only dense arrays. So show it the whole span of memory, and gather from that.
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    lowest = sum(reach for reach in reaches if reach < 0)
    span = lowest * dtype.size, sum(map(abs, reaches)) + 1, header.kind if dtype.suffix else _FLOAT
    memory = flat(_Exported(lambda: _span_capsule(header, *span), device))
    position, offset = dr.arange(types.Int64, math.prod(shape)), types.Int64(-lowest)
    for size, stride, step in zip(shape, strides, dense, strict=True):
        offset += position // step % size * stride
    with unmasked(flat):
        copy = dr.opaque(dr.gather(flat, memory, types.UInt(offset)))
    dr.sync_thread()  # the owner may free its memory once we return
    return copy, shape


def _span_capsule(header: _DLManagedTensor, start: int, length: int, kind: int) -> object:
    """A capsule for `length` elements, from `start` bytes into the array of `header`.

    Dr.Jit releases it some time later, on a thread of its own, so C has to own its memory.
    """
    size = ctypes.sizeof(header)
    address = _allocate(size + 8)
    ctypes.memmove(address, ctypes.addressof(header), size)
    span = _DLManagedTensor.from_address(address)
    span.data += span.byte_offset + start
    span.rank, span.kind, span.strides, span.byte_offset = 1, kind, None, 0
    span.shape = ctypes.cast(address + size, ctypes.POINTER(ctypes.c_int64))
    span.shape[0], span.deleter = length, _FREE
    return _new_capsule(address, _CAPSULE_NAME, None)


def _expect(found: str, dtype: DType, title: str) -> None:
    if found != dtype.numpy:
        raise ArgumentError(f"{title}, but got an array of {found}. Convert it to {dtype.numpy}.")
