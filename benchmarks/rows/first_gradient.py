"""From nothing to the first gradient of a hash grid and a network, in a new process.

Ours is a grid that its user has written out and unrolled. Imports, the CUDA context and the inputs
come before the clock starts, on both sides.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import drjit as dr
import numpy as np

from .. import peers
from ..row import OURS, SLANG, Context, Row, failure
from ..timing import summary
from .field import LEVELS, TABLE, tiny_model

COUNT = 1 << 20


def time_ours(points: np.ndarray) -> tuple[float, Any]:
    from drjit.cuda.ad import Float, TensorXf

    import slang2drjit

    rng = np.random.default_rng(1)
    grid, at = TensorXf(rng.random((LEVELS * TABLE, 2), np.float32)), TensorXf(points)
    dr.sync_thread()
    start = time.perf_counter()
    module = slang2drjit.loadModule(SLANG / "hash_grid.slang", cudaFastMath=peers.FAST_MATH)
    network = Float(np.float32(rng.normal(0, 0.1, module.WEIGHTS)))
    dr.enable_grad(grid, network)
    call = module.field(network=network, grid=grid, points=at, output=dr.empty(Float, COUNT))
    dr.backward(call.autoLaunch(COUNT))
    dr.eval(gradient := dr.grad(grid))
    dr.sync_thread()
    return time.perf_counter() - start, gradient


def time_tiny(points: np.ndarray) -> tuple[float, Any]:
    import tinycudann
    import torch

    tinycudann.modules.rtc_set_cache_dir("")
    at = peers.to_torch(points)
    start = time.perf_counter()
    model = tiny_model(has_grid=True)
    model(at).float().mean().backward()
    torch.cuda.synchronize()
    if not model.jit_fusion:
        raise RuntimeError("tiny-cuda-nn has turned its JIT fusion off")
    return time.perf_counter() - start, model.params.grad


def in_new_process(side: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        process = subprocess.run(
            [sys.executable, "-m", __name__, side],
            env=os.environ | {"SLANG2DRJIT_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"},
            cwd=SLANG.parent.parent,
            capture_output=True,
            text=True,
        )
    if process.returncode:
        return failure(RuntimeError(process.stderr[-2000:]))
    return summary([json.loads(process.stdout.splitlines()[-1])])


def measure(context: Context) -> dict[str, Any]:
    sides = filter(context.wants, (OURS, "tinycudann"))
    return {"sides": {side: in_new_process(side) for side in sides}, "checks": []}


ROWS = [
    Row(
        "first_gradient",
        "a hash grid and a network, first load to first gradient",
        targets={"tinycudann": 1.5},
        measure=measure,
    )
]

if __name__ == "__main__":
    timer = time_ours if sys.argv[1] == OURS else time_tiny
    seconds, found = timer(np.random.default_rng(0).random((COUNT, 3), np.float32))
    if not 0 < np.abs(peers.to_numpy(found)).max() < np.inf:
        raise RuntimeError("the gradient is zero, or not finite")
    print(json.dumps(seconds))
