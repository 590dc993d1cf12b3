"""Say which features a back end has on this machine."""

import drjit as dr

from ..model import toolkits
from ..model.abi import TENSOR_CORE_TARGET
from ..model.errors import ArgumentError, Error, LaunchError
from ..model.strict import refuse_if_strict
from ..runtime.devices.select import device_getter

_FUNCTIONS = {"functions", "half", "double", "buffers", "bindless", "textures"}
_KERNELS = {"kernels", "pointers", "atomics", "shared_memory", "wave_operations"}


def capabilities(backend: str) -> set[str]:
    """The features of "cuda" or "llvm" here; none if it is unusable. See docs/resources.md."""
    if backend not in ("cuda", "llvm"):
        raise ArgumentError(f'capabilities takes "cuda" or "llvm", not {backend!r}.')
    try:
        device_getter(backend)
    except LaunchError:
        return set()
    if not (_has_nvrtc() if backend == "cuda" else _has_host_compiler()):
        return set(_FUNCTIONS)
    found = _FUNCTIONS | _KERNELS
    if backend == "llvm":
        return found | {"cooperative_matrices"}
    recent = dr.detail.cuda_compute_capability() >= TENSOR_CORE_TARGET
    return found | {"inline_ptx"} | ({"cooperative_matrices", "tensor_cores"} if recent else set())


def _has_nvrtc() -> bool:
    try:
        refuse_if_strict("Building GPU code")
        toolkits.choose(f"sm_{dr.detail.cuda_compute_capability()}")
    except Error:
        return False
    return True


def _has_host_compiler() -> bool:
    from ..targets.cpu import host

    try:
        host.best_compiler()
    except Error:
        return False
    return True
