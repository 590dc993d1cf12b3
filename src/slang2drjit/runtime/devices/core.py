"""The one place that calls Dr.Jit's C++ functions, by their mangled names.

Its Python API has no cheap way to an array's address, nor any to its CUDA stream. A C++ exception
cannot pass through ctypes, so call these only where Dr.Jit has no reason to throw.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from pathlib import Path
from typing import Any

import drjit as dr

from ...model.errors import UnsupportedCapability
from ...model.platforms import WINDOWS, find_library
from ...model.version import DRJIT

# What Microsoft's compiler calls each function that others know by the name on the left.
_ON_WINDOWS = {
    "_Z12jit_var_infoj": "?jit_var_info@@YA?AUVarInfo@@I@Z",
    "_Z7ad_predjj": "?ad_pred@@YAIII@Z",
    "_Z10ad_var_refm": "?ad_var_ref@@YAI_K@Z",
    "_Z9jit_flagsv": "?jit_flags@@YAIXZ",
    "_Z11jit_var_refj": "?jit_var_ref@@YAII@Z",
    "_Z15jit_cuda_streamv": "?jit_cuda_stream@@YAPEAXXZ",
    "_Z19jit_cuda_device_rawv": "?jit_cuda_device_raw@@YAHXZ",
    "_Z21jit_cuda_device_countv": "?jit_cuda_device_count@@YAHXZ",
    "_Z16jit_cuda_contextv": "?jit_cuda_context@@YAPEAXXZ",
    "_Z17jit_var_mask_peek10JitBackend": "?jit_var_mask_peek@@YAIW4JitBackend@@@Z",
    "_Z16jit_var_mask_pop10JitBackend": "?jit_var_mask_pop@@YAXW4JitBackend@@@Z",
    "_Z17jit_var_mask_push10JitBackendj": "?jit_var_mask_push@@YAXW4JitBackend@@I@Z",
    "_Z15jit_var_mem_map10JitBackend7VarTypePvmi": (
        "?jit_var_mem_map@@YAIW4JitBackend@@W4VarType@@PEAX_KH@Z"
    ),
    "_Z20jit_var_dec_ref_implj": "?jit_var_dec_ref_impl@@YAXI@Z",
}


def _function(library: str, symbol: str, result: Any) -> Any:
    if WINDOWS and symbol.startswith("_Z"):
        symbol = _ON_WINDOWS[symbol]
    path = find_library(library, Path(dr.__file__).parent)
    if (
        not dr.__version__.startswith("1.5.")
        or not path
        or not hasattr(ctypes.CDLL(str(path)), symbol)
    ):
        raise UnsupportedCapability(
            f"slang2drjit cannot work with this Dr.Jit ({dr.__version__}). "
            f'Install one that it can with: pip install "{DRJIT}"'
        )
    # These return at once, so they keep the GIL, as Dr.Jit's own bindings do; it halves the cost.
    function = getattr(ctypes.PyDLL(str(path)), symbol)
    function.restype = result
    return function


class _VarInfo(ctypes.Structure):
    _fields_ = (
        ("backend_and_type", ctypes.c_uint32 * 2),
        ("state", ctypes.c_uint32),
        ("size", ctypes.c_size_t),
        ("data", ctypes.c_uint64),
        ("flags", ctypes.c_bool * 3),
    )


describe = _function("drjit-core", "_Z12jit_var_infoj", _VarInfo)  # never of index 0
_predecessor = _function("drjit-extra", "_Z7ad_predjj", ctypes.c_int)
_ad_references = _function("drjit-extra", "_Z10ad_var_refm", ctypes.c_int)
flags = _function("drjit-core", "_Z9jit_flagsv", ctypes.c_int)
references = _function("drjit-core", "_Z11jit_var_refj", ctypes.c_int)
cuda_stream = _function("drjit-core", "_Z15jit_cuda_streamv", c_void_p)
cuda_device = _function("drjit-core", "_Z19jit_cuda_device_rawv", ctypes.c_int)
gpu_count = _function("drjit-core", "_Z21jit_cuda_device_countv", ctypes.c_int)
cuda_context = _function("drjit-core", "_Z16jit_cuda_contextv", c_void_p)
_top_mask = _function("drjit-core", "_Z17jit_var_mask_peek10JitBackend", ctypes.c_int)
_pop_mask = _function("drjit-core", "_Z16jit_var_mask_pop10JitBackend", None)
_push_mask = _function("drjit-core", "_Z17jit_var_mask_push10JitBackendj", None)
_map = _function("drjit-core", "_Z15jit_var_mem_map10JitBackend7VarTypePvmi", ctypes.c_int)
_release = _function("drjit-core", "_Z20jit_var_dec_ref_implj", None)
submit_task = _function("nanothread", "task_submit_dep", c_void_p)
wait_for_task = _function("nanothread", "task_wait_and_release", None)

_SYMBOLIC = int(dr.JitFlag.SymbolicScope)
RECORDING = _SYMBOLIC | int(dr.JitFlag.FreezingScope)
EVALUATED = dr.VarState.Evaluated.value


def address(array: Any) -> int:
    """Of a flat array that has been through `dr.make_opaque`; null if it is empty."""
    if not (index := array.index):
        return 0
    variable = describe(index)
    assert variable.state == EVALUATED
    return variable.data


def start_of(array: Any, length: int) -> Any:
    """Some first elements of a flat array that has memory, in place.

    Unlike what `dr.reshape` gives, this holds no reference, which would make a write copy `array`.
    """
    memory = c_void_p(address(dr.reshape(type(array), array, length, shrink=True)))
    index = _map(
        dr.backend_v(array).value, dr.type_v(array).value, memory, ctypes.c_size_t(length), 0
    )
    start = dr.detail.update_indices(type(array)(0), [index])
    _release(index)
    return start


def untracked(array: Any) -> Any:
    """A new object for the same data. `dr.detach` returns its very argument if that has no AD."""
    return dr.detach(array) if array.index_ad else type(array)(array)


def ad_references(array: Any) -> int:
    """How many objects, edges and traversals refer to its variable in the AD graph."""
    return _ad_references(ctypes.c_uint64(array.index_ad << 32))


def is_leaf(array: Any) -> bool:
    """Whether a tracked array depends on no other."""
    return not _predecessor(array.index_ad, 0)


@contextmanager
def unmasked(like: Any) -> Iterator[None]:
    """A loop or branch masks all gathers and scatters, but ours are not of its lanes.

    Within symbolic code, that is lifted only if the flag is too: for arrays from outside it.
    """
    backend, masks = dr.backend_v(like).value, []
    while not flags() & _SYMBOLIC and (mask := _top_mask(backend)):
        masks.append(mask)
        _pop_mask(backend)
    try:
        yield
    finally:
        for mask in reversed(masks):
            _push_mask(backend, mask)
            _release(mask)


def is_masked(backend: int) -> bool:
    """Whether this is inside a loop or branch that Dr.Jit evaluates step by step."""
    if mask := _top_mask(backend):
        _release(mask)
    return bool(mask)


def has_no_lanes(backend: int, types: Any) -> bool:
    """Dr.Jit runs both sides of an evaluated branch, even one that no lane takes."""
    if not (index := _top_mask(backend)):
        return False
    mask = dr.detail.update_indices(types.Bool(False), [index])
    _release(index)
    with unmasked(mask):
        return not dr.any(mask)


def is_freezing(kernel: str) -> bool:
    """Whether `dr.freeze` is recording. Raises if symbolic code is, where no kernel can run."""
    if (recording := flags() & RECORDING) & _SYMBOLIC:
        raise UnsupportedCapability(
            f"{kernel}() is a kernel, and cannot be launched inside a symbolic loop, branch or "
            "call, such as a Mitsuba plugin. Make it a plain Slang function, which is inlined."
        )
    return bool(recording)
