"""`slang2drjit doctor`. A broken Dr.Jit or LLVM can end a process, so this one loads neither."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

from ..build.store import cache
from ..model import limits, strict
from ..model.processes import crash_of
from ..model.remedies import PATCH_LLVM, install_driver, install_extra, install_llvm
from ..model.version import DRJIT, SLANGPY, __version__

_SECONDS = 300
_START = (
    "import runpy, sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop()];"
    "runpy.run_module('slang2drjit.cli.probes', run_name='__main__')"
)


class Check(NamedTuple):
    probe: str  # a function of probes.py
    title: str
    backend: str | None
    needs: tuple[str, ...]
    fix: str  # empty if it depends on the driver, so that only the probe can give it


_CHECKS = (
    Check("cache", "Cache", None, (), "Set SLANG2DRJIT_CACHE_DIR to a folder that you can write."),
    Check("drjit", "Dr.Jit", None, (), f'pip install --force-reinstall "{DRJIT}"'),
    Check(
        "slang",
        "Slang",
        None,
        ("drjit",),
        f"Unset SLANGC_PATH if it is set, and run: pip install --force-reinstall {SLANGPY}",
    ),
    Check("llvm", "LLVM", "llvm", ("drjit",), install_llvm()),
    Check("host", "C++ compiler", "llvm", ("slang", "llvm"), install_extra("cpu")),
    Check("driver", "GPU driver", "cuda", ("drjit",), install_driver()),
    Check("nvrtc", "NVRTC", "cuda", ("drjit",), ""),
    Check("gpu", "GPU", "cuda", ("slang", "driver", "nvrtc"), install_driver()),
)


def run(arguments: argparse.Namespace) -> int:
    print(f"slang2drjit {__version__}, Python {platform.python_version()}, {platform.platform()}")
    limits.compile_timeout(), cache.limit_bytes()  # each names its variable if that is wrong
    titles = {check.probe: check.title for check in _CHECKS}
    states: dict[str, str] = {}
    for check in _CHECKS:
        if arguments.backend and check.backend not in (None, arguments.backend):
            continue
        print(f"{check.title:<14}", end="", flush=True)
        if lacking := [titles[need] for need in check.needs if states[need] != "ok"]:
            state, text = "skipped", f"needs {' and '.join(lacking)}"
        else:
            state, text = _probe(check.probe)
        if state == "absent" and arguments.backend:
            state = "failed"
        elif state == "failed" and check.probe == "nvrtc" and states["driver"] == "absent":
            state = "absent"  # with no GPU, only bundles need it
        if state in ("failed", "absent") and check.fix not in text and PATCH_LLVM not in text:
            text += f"\n{'Fix' if state == 'failed' else 'To get it'}: {check.fix}"
        states[check.probe] = state
        print(f"{state:<9}{textwrap.indent(text, ' ' * 23).lstrip()}", flush=True)
    failed = [titles[probe] for probe, state in states.items() if state == "failed"]
    print(f"Faults: {', '.join(failed)}." if failed else "No faults.")
    return int(bool(failed))


def _probe(name: str) -> tuple[str, str]:
    # With an empty cache, so that the compilers really run.
    with tempfile.TemporaryDirectory(prefix="slang2drjit-") as empty:
        changes = {} if name == "cache" else {"SLANG2DRJIT_CACHE_DIR": empty}
        try:
            done = subprocess.run(
                [sys.executable, "-c", _START, name, str(Path(__file__).parents[2])],
                env={**os.environ, **changes, strict.VARIABLE: ""},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return "failed", f"The check did not finish in {_SECONDS} s."
    _, found, verdict = done.stdout.rpartition("\nverdict ")
    if found and not done.returncode:
        state, text = json.loads(verdict.partition("\n")[0])
        return state, text
    status = done.returncode
    cause = crash_of(status) or f"status {status}"
    last_words = "\n".join(done.stderr.strip().splitlines()[-3:])[-600:]
    return "failed", f"The check crashed ({cause}).\n{last_words}".strip()
