"""What `doctor` runs, each in a process of its own. A probe returns what it found, or raises."""

import json
import sys
import tempfile
from typing import Any

from ..model import toolkits
from ..model.errors import Error
from ..model.remedies import OLDEST_CUDA

_SOURCE = """
[CUDAKernel] [Differentiable]
void square(DiffTensorView input, DiffTensorView output)
{
    uint i = cudaThreadIdx().x + cudaBlockIdx().x * cudaBlockDim().x;
    if (i < input.size(0)) output[i] = input[i] * input[i];
}
float larger(float a, float b) { return max(a, b) * b; }
"""


class Absent(Error):
    """This machine has no such device, which is no fault."""


def cache() -> str:
    from ..build.store import cache

    cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache.folder()):
        return str(cache.folder())


def drjit() -> str:
    import drjit as dr

    from ..runtime.devices import core as core  # refuses a Dr.Jit that it cannot work with

    return dr.__version__


def slang() -> str:
    from ..frontend.slang.install import find_slang

    _module()
    return str(find_slang())


def llvm() -> str:
    import drjit as dr

    from ..runtime.devices.select import device_getter

    device_getter("llvm")
    _expect(dr.maximum(dr.llvm.Float(1, 3), 2), [2, 3])
    return ".".join(map(str, dr.detail.llvm_version()))


def host() -> str:
    import drjit as dr

    from ..targets.cpu.host import find_compilers

    ran = _run(dr.llvm.ad.Float)
    return f"{find_compilers()[0].path}; {ran}"


def driver() -> str:
    import ctypes

    import drjit as dr

    from ..model.platforms import CUDA_DRIVER

    if not (version := toolkits.driver_version()):
        raise Absent("no NVIDIA driver is installed")
    found = f"CUDA {toolkits.spelled(version)}"
    if version < OLDEST_CUDA:
        raise Error(f"The driver ({found}) is too old.")
    if ctypes.CDLL(CUDA_DRIVER).cuInit(0) == 100:  # CUDA_ERROR_NO_DEVICE
        raise Absent(f"the driver ({found}) sees no GPU")
    if not dr.has_backend(dr.JitBackend.CUDA):
        raise Error(f"There is a driver ({found}), but Dr.Jit cannot use it.")
    _expect(dr.maximum(dr.cuda.Float(1, 3), 2), [2, 3])
    return f"{found}, sm_{dr.detail.cuda_compute_capability()}"


def nvrtc() -> str:
    import drjit as dr

    from ..targets.cuda import nvrtc

    has_gpu = dr.has_backend(dr.JitBackend.CUDA)
    target = f"sm_{dr.detail.cuda_compute_capability() if has_gpu else 80}"
    source = '#include <cuda_fp16.h>\nextern "C" __global__ void k(__half* x) { *x = 1; }'
    nvrtc.compile_cuda(source, target=target, headers={}, flags=(), fast_math=False)
    toolkit = toolkits.choose(target)
    return f"{toolkits.spelled(toolkit.version)}, {toolkit.nvrtc}"


def gpu() -> str:
    import drjit as dr

    return _run(dr.cuda.ad.Float)


def _module() -> Any:
    from ..api.module import loadSource

    return loadSource(_SOURCE, "doctor")


def _run(Float: Any) -> str:
    import drjit as dr

    module, x = _module(), Float(1, 2, 3)
    dr.enable_grad(x)
    y = module.larger(0, module.square(input=x).autoLaunch())
    dr.backward(dr.sum(y))
    _expect(y, [1, 16, 81])
    _expect(dr.grad(x), [4, 32, 108])
    return "ran a kernel and a function, with gradients"


def _expect(array: Any, expected: list[int]) -> None:
    if list(array) != expected:
        raise Error(f"A test computed {list(array)}, and not {expected}.")


if __name__ == "__main__":
    try:
        verdict = "ok", globals()[sys.argv[1]]()
    except Absent as error:
        verdict = "absent", str(error)
    except Exception as error:
        verdict = "failed", str(error) if isinstance(error, Error) else repr(error)
    print(f"\nverdict {json.dumps(verdict)}", flush=True)
