"""NumPy and DLPack arrays as read-only Dr.Jit tensors."""

import ctypes
from typing import Any

import drjit as dr

from ..errors import ArgumentError
from .dtypes import DType

_CPU = 1  # DLDeviceType
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT = 2

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """Only as far as the element type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Exported:
    """A DLPack capsule that has been looked at, offered again."""

    def __init__(self, capsule: object, device: object) -> None:
        self._capsule, self._device = capsule, device

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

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
        return _import_from_device(value, dtype, types, title)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(
            f"{title}, but the {type(value).__name__} passed cannot be read: {error} "
            "To differentiate through another framework's array, use dr.wrap."
        ) from None


def _import_from_device(
    value: Any, dtype: DType, types: Any, title: str
) -> tuple[Any, tuple[int, ...]]:
    if dr.backend_v(types.Float) != dr.JitBackend.CUDA:
        raise ArgumentError(f"{title}, but got a GPU array, while the others are on the CPU.")
    capsule = value.__dlpack__()
    header = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    kind = _KINDS.get(header.kind, "unknown")
    _expect(kind if kind == "bool" else f"{kind}{header.bits}", dtype, title)
    if not dtype.suffix:
        header.kind = _FLOAT
    tensor = getattr(types, f"TensorX{dtype.suffix or 'f16'}")(
        _Exported(capsule, value.__dlpack_device__())
    )
    return tensor.array, tensor.shape


def _expect(found: str, dtype: DType, title: str) -> None:
    if found != dtype.numpy:
        raise ArgumentError(f"{title}, but got an array of {found}. Convert it to {dtype.numpy}.")
