"""From `loadModule` to the first result, each time in a new process.

Imports and the creation of the CUDA context come before the clock starts, on both sides.
"""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ..row import OURS, SLANG, Context, Row, check, failure

INPUT, SIZES = [1.0, 2.0, 3.0], ((32, 1, 1), (1, 1, 1))


def time_ours(backend: str, path: str) -> dict[str, Any]:
    import drjit as dr

    x = importlib.import_module(f"drjit.{backend}.ad").Float(INPUT)
    x.numpy()
    started = []
    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))
    times = [time.perf_counter()]
    from slang2drjit import loadModule

    times.append(time.perf_counter())
    module = loadModule(path, cudaFastMath=True)
    times.append(time.perf_counter())
    y = module.square(input=x).launchRaw(*SIZES).numpy().tolist()
    dr.sync_thread()
    times.append(time.perf_counter())
    mapped = Path("/proc/self/maps").read_text()
    compilers = len(started) + sum(name in mapped for name in ("libnvrtc", "libslang"))
    return {"times": times, "result": y, "compilers": compilers}


def time_slangtorch(backend: str, path: str) -> dict[str, Any]:
    import torch

    x = torch.tensor(INPUT, device="cuda")
    x.cpu()
    times = [time.perf_counter()]
    from slangtorch import loadModule

    times.append(time.perf_counter())
    module = loadModule(path, cudaFastMath=True)
    times.append(time.perf_counter())
    y = torch.empty_like(x)
    module.square(input=x, output=y).launchRaw(*SIZES)
    y = y.tolist()
    times.append(time.perf_counter())
    return {"times": times, "result": y}


def in_new_process(side: str, context: Context, folder: Path) -> dict[str, Any]:
    """Every cache is under `folder`, or is turned off."""
    context.announce(side)
    path = folder / "square.slang"
    if not path.exists():
        shutil.copy(SLANG / path.name, path)
    caches = {"SLANG2DRJIT_CACHE_DIR": str(folder / "cache"), "CUDA_CACHE_DISABLE": "1"}
    process = subprocess.run(
        [sys.executable, "-m", __name__, side, context.backend, str(path)],
        env=os.environ | caches,
        cwd=SLANG.parent.parent,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(process.stderr[-2000:])
    run = json.loads(process.stdout.splitlines()[-1])
    if run["result"] != [x * x for x in INPUT]:
        raise RuntimeError(f"the squares of {INPUT} came back as {run['result']}")
    start, imported, loaded, done = run.pop("times")
    return run | {"import": imported - start, "load": loaded - imported, "total": done - imported}


def first_load(context: Context) -> dict[str, Any]:
    from ..timing import summary

    def cold(side: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            return in_new_process(side, context, Path(folder))

    sides = {}
    for side, count in ((OURS, 3), ("slangtorch", 1)):
        if side in context.failed:
            sides[side] = {"failure": context.failed[side]}
        elif context.wants(side):
            try:
                runs = [cold(side) for _ in range(count)]
                sides[side] = summary([run["total"] for run in runs]) | {"runs": runs}
            except RuntimeError as error:
                sides[side] = failure(error)
    return {"sides": sides, "checks": []}


def warm_load(context: Context) -> dict[str, Any]:
    from ..timing import summary

    with tempfile.TemporaryDirectory() as folder:
        _, *runs = (in_new_process(OURS, context, Path(folder)) for _ in range(4))
    load, total = (summary([run[key] for run in runs]) for key in ("load", "total"))
    checks = [
        check("load, ms", 1e3 * load["seconds"], 50),
        check("to first result, ms", 1e3 * total["seconds"], None),
        check("compilers started", max(run["compilers"] for run in runs), 0),
    ]
    return {"sides": {OURS: load | {"runs": runs}}, "checks": checks}


ROWS = [
    Row(
        "warm_load",
        "loadModule in a new process, from a warm cache",
        backends=("cuda", "llvm"),
        measure=warm_load,
    ),
    Row(
        "first_load",
        "first load to first result, with empty caches",
        targets={"slangtorch": 1 / 20},
        backends=("cuda", "llvm"),
        measure=first_load,
    ),
]

if __name__ == "__main__":
    timer = time_ours if sys.argv[1] == OURS else time_slangtorch
    print(json.dumps(timer(*sys.argv[2:])))
