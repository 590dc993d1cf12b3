"""Memory must stay flat over a long optimisation."""

import gc
import os
import time
from pathlib import Path
from typing import Any

from .. import kernel_sides, peers
from ..row import OURS, Context, Row, check
from ..timing import summary
from .square import SMALL, SQUARE

LAUNCHES, BATCHES = 100_000, 10
# Under 11 bytes a launch, which is less than any object that one could leak.
HOST_LIMIT_KIB = 1024


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure(context: Context) -> dict[str, Any]:
    if OURS in context.failed:
        return {"sides": {OURS: {"failure": context.failed[OURS]}}, "checks": []}
    trial = kernel_sides.ours(SQUARE, "sum", context, SQUARE.problem(SMALL))
    calls = LAUNCHES // BATCHES

    def batch() -> tuple[float, int, int]:
        context.announce(OURS)
        start = time.perf_counter()
        for _ in range(calls):
            trial.step(trial.settings[0])
        peers.wait(OURS)
        seconds = (time.perf_counter() - start) / calls
        gc.collect()
        return seconds, resident_bytes(), peers.reset_peak(context, OURS)

    _, host_before, device_before = batch()
    seconds, host, device = zip(*(batch() for _ in range(BATCHES)), strict=True)
    checks = [
        check("host growth, KiB", (host[-1] - host_before) / 1024, HOST_LIMIT_KIB),
        check("array growth, KiB", (device[-1] - device_before) / 1024, 0),
    ]
    side = summary(list(seconds)) | {"resident_bytes": host, "array_bytes": device}
    return {"sides": {OURS: side}, "checks": checks}


ROWS = [
    Row(
        "endurance",
        "memory over 100,000 launches of x² with gradients",
        backends=("cuda", "llvm"),
        measure=measure,
    )
]
