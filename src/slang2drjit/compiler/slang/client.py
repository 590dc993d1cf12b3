"""Send requests to the compiler's process, and replace it when it fails."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from ...errors import CompileError
from ..limits import compile_timeout
from ..strict import refuse_if_strict
from .install import find_slang

_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]];"
    "from slang2drjit.compiler.slang.worker import main; main(sys.argv[2], int(sys.argv[3]))"
)


class _Worker:
    def __init__(self, library: Path) -> None:
        self.library = library
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        packages = Path(__file__).parents[3]
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _START, str(packages), str(library), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )

    def ask(self, subject: str, name: str, arguments: tuple[Any, ...]) -> Any:
        assert self.process.stdin and self.process.stdout
        limit, late = compile_timeout(), threading.Event()
        watchdog = threading.Timer(limit, lambda: (late.set(), self.process.kill()))
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump((name, arguments), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            if late.is_set():
                raise CompileError(
                    f"{subject}: Slang did not finish in {limit:g} s. If it needs longer, set "
                    "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
                ) from None
            raise CompileError(f"{subject}: {self._cause_of_death()}") from None
        finally:
            watchdog.cancel()

    def _cause_of_death(self) -> str:
        status = self.process.wait()
        self.log.seek(0)
        last_words = self.log.read()[-1500:].decode(errors="replace").strip()
        if status >= 0:
            return f"The Slang compiler ({self.library}) could not run:\n{last_words}"
        return (
            f"The Slang compiler crashed ({signal.strsignal(-status)}). This is a fault in Slang; "
            f"writing the code another way usually avoids it.\n{last_words}"
        ).strip()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self.log):
            try:  # noqa: SIM105 (closing flushes, which fails on a dead process)
                stream and stream.close()
            except OSError:
                pass


_lock = threading.RLock()
_worker: _Worker | None = None
_inherited: list[_Worker] = []


def request(subject: str, name: str, *arguments: Any) -> Any:
    """Run a method of `session.Session`. `subject` says, in errors, what was being compiled."""
    global _worker
    refuse_if_strict(subject)
    library = find_slang()
    with _lock:
        if _worker and (_worker.library != library or _worker.process.poll() is not None):
            stop()
        _worker = _worker or _Worker(library)
        try:
            reply = _worker.ask(subject, name, arguments)
        except BaseException:  # Ctrl-C too: a late reply would answer the next request
            stop()
            raise
    if isinstance(reply, Exception):
        raise reply
    return reply


@atexit.register
def stop() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker:
        worker.stop()


def _disown() -> None:
    """A forked child starts a worker of its own, and must not flush or close its parent's."""
    global _lock, _worker
    _inherited.extend(filter(None, [_worker]))
    _lock, _worker = threading.RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
