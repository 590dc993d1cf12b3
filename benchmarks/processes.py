"""Run rows in a child process, so that a crash, a CUDA fault or a hang costs only one side."""

import dataclasses
import functools
import importlib
import multiprocessing
import os
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from . import peers, rows, timing
from .row import Context, Row, failure

SILENCE_SECONDS = 300
_spawn = multiprocessing.get_context("spawn")


@functools.cache
def find_rows() -> dict[str, Row]:
    found = {}
    for module in pkgutil.iter_modules(rows.__path__):
        try:
            listed = importlib.import_module(f"{rows.__name__}.{module.name}").ROWS
        except Exception as error:
            measure = functools.partial(_raise, error)
            listed = [Row(module.name, "did not load", backends=("cuda", "llvm"), measure=measure)]
        found |= {row.name: row for row in listed}
    return found


def _raise(error: Exception, context: Context) -> Any:
    raise error


def build(chosen: list[Row], choices: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Build slangtorch's modules side by side, and ours meanwhile. Returns failures by row."""
    failed = {row.name: {} for row in chosen}
    sources = {source for row in chosen for source in row.builds}
    if "slangtorch" not in choices["peers"] or not sources:
        return failed
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        work = choices["work"]
        builds = {s: pool.submit(_succeeds, peers.load_slangtorch, work, s) for s in sources}
        for row in chosen:
            if row.sides:
                pool.submit(_succeeds, _warm, row.name, choices)
    for row in chosen:
        if not all(builds[source].result() for source in row.builds):
            sides = [side for side in row.sides if side.startswith("slangtorch")]
            failed[row.name] = dict.fromkeys(sides, "its build failed; see the output above")
    return failed


def _succeeds(function: Callable[..., Any], *arguments: Any) -> bool:
    process = _spawn.Process(target=function, args=arguments)
    process.start()
    process.join(SILENCE_SECONDS)
    process.kill()
    process.join()
    return process.exitcode == 0


def _warm(name: str, choices: dict[str, Any]) -> None:
    others = tuple(peer for peer in choices["peers"] if peer == "drjit")
    timing.warm(find_rows()[name], Context(**{**choices, "peers": others}))


def run(
    failed: dict[str, dict[str, str]], choices: dict[str, Any]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the result of each row in `failed`, which holds the sides to leave out."""
    left = dict(failed)
    while left:
        receiver, sender = _spawn.Pipe(duplex=False)
        process = _spawn.Process(target=_serve, args=(left, choices, sender))
        process.start()
        sender.close()
        side, reason = None, f"no answer in {SILENCE_SECONDS} s"
        try:
            while left and receiver.poll(SILENCE_SECONDS):
                kind, content = receiver.recv()
                if kind == "side":
                    side = content
                elif kind == "error":
                    reason = content
                    break
                else:
                    name, side = next(iter(left)), None
                    del left[name]
                    yield name, content
            process.join(0 if left else 10)
        except EOFError:
            process.join(10)
            reason = f"the process ended with status {process.exitcode}"
        finally:
            process.kill()
            process.join()
        if left:
            name = next(iter(left))
            if side is None or side in left[name]:
                del left[name]
                yield name, {"failure": reason, "sides": {}, "checks": []}
            else:
                left[name] = {**left[name], side: reason}


def _serve(left: dict[str, dict[str, str]], choices: dict[str, Any], sender: Connection) -> None:
    context = Context(**choices, announce=lambda side: sender.send(("side", side)))
    try:
        for name, failed in left.items():
            result = timing.run(find_rows()[name], dataclasses.replace(context, failed=failed))
            sender.send(("result", result))
    except Exception as error:
        traceback.print_exc()
        sender.send(("error", failure(error)["failure"]))


def prepare_environment(work: Path) -> None:
    # With no list, torch builds for this GPU alone, which is its quickest.
    os.environ.pop("TORCH_CUDA_ARCH_LIST", None)
    os.environ.setdefault("SLANG2DRJIT_CACHE_DIR", str(work / "slang2drjit"))
