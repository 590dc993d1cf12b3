"""Send requests to the compiler's process, and replace it when it fails."""

import atexit
import contextlib
import errno
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...model.errors import CompileError
from ...model.limits import compile_timeout
from ...model.processes import NO_CONSOLE, crash_of
from ...model.strict import refuse_if_strict
from ...model.version import SLANGPY
from .install import find_slang

# Slang's start fills 200 MB. With huge pages, that takes a third less time.
_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=33554432:glibc.malloc.arena_max=1"
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)  # the second is how Windows says it


def _dependencies() -> list[str]:
    """Where the packages that the worker imports are. It starts without `site`, to save time."""
    found = importlib.util.find_spec("charset_normalizer")
    return [str(Path(found.origin).parents[1])] if found and found.origin else []


class _Worker:
    def __init__(self, library: Path) -> None:
        self.library = library
        here = Path(__file__).absolute()
        arguments = here.with_name("worker.py"), library, os.getpid(), here.parents[3]
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-S", *map(str, arguments), *_dependencies()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env={"GLIBC_TUNABLES": _MALLOC, **os.environ},
                creationflags=NO_CONSOLE,
            )
        except OSError:
            self.log.close()
            raise

    def ask(self, subject: str, message: bytes, limit: float, meanwhile: Callable[[], None]) -> Any:
        assert self.process.stdin and self.process.stdout
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.process.kill()

        watchdog = threading.Timer(limit, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            self.process.stdin.write(message)
            self.process.stdin.flush()
            meanwhile()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            if isinstance(error, OSError) and error.errno not in _CLOSED_PIPE:
                raise
            cause = self._cause_of_death()
            if late.is_set():
                cause = (
                    f"Slang did not finish in {limit:g} s. If it needs longer, set "
                    "SLANG2DRJIT_COMPILE_TIMEOUT to more seconds."
                )
            raise CompileError(f"{subject}: {cause}") from None
        finally:
            watchdog.cancel()

    def _cause_of_death(self) -> str:
        status = self.process.wait()
        self.log.seek(max(os.fstat(self.log.fileno()).st_size - 1500, 0))
        last_words = self.log.read().decode(errors="replace").strip()
        if not (crash := crash_of(status)):
            return (
                f"The Slang compiler ({self.library}) could not run. Unset SLANGC_PATH if it is "
                f"set, or run: pip install --force-reinstall {SLANGPY}\n{last_words}"
            )
        if sys.platform != "win32" and -status in (signal.SIGKILL, signal.SIGTERM):
            return "The Slang compiler was killed, perhaps for lack of memory. Try again."
        return (
            f"The Slang compiler crashed ({crash}). This is a fault in Slang; "
            f"writing the code another way usually avoids it.\n{last_words}"
        ).strip()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in filter(None, (self.process.stdin, self.process.stdout, self.log)):
            with contextlib.suppress(OSError):  # closing flushes, which fails on a dead process
                stream.close()


_lock = threading.RLock()
_worker: _Worker | None = None
_inherited: list[_Worker] = []


def request(
    subject: str,
    name: str,
    *arguments: Any,
    library: Path | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Any:
    """Run a method of `session.Session`. `subject` says, in errors, what was being compiled.

    `meanwhile` is work for this thread to do while Slang does its own.
    """
    global _worker
    refuse_if_strict(subject)
    library, limit = library or find_slang(), compile_timeout()
    message = pickle.dumps((name, arguments))
    with _lock:
        if _worker and (_worker.library != library or _worker.process.poll() is not None):
            stop()
        try:
            _worker = _worker or _Worker(library)
        except OSError as error:
            raise CompileError(f"{subject}: Slang's process could not start: {error}") from None
        try:
            reply = _worker.ask(subject, message, limit, meanwhile)
        except BaseException:  # Ctrl-C too: a late reply would answer the next request
            stop()
            raise
    if isinstance(reply, RecursionError):
        raise CompileError(f"{subject}: The source nests too deeply.")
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
    """A forked child starts a worker of its own, and must not flush a request to its parent's."""
    global _lock, _worker
    if _worker:
        _inherited.append(_worker)  # closing its streams would wait for another thread's lock
        with open(os.devnull, "r+b") as nothing:
            for stream in filter(None, (_worker.process.stdin, _worker.process.stdout)):
                os.dup2(nothing.fileno(), stream.fileno(), inheritable=False)
    _lock, _worker = threading.RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
