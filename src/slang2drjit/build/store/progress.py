"""Tell someone who is watching that a build is slow, so that it does not pass for a hang."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 3.0
_state = threading.local()


def _is_watched() -> bool:
    """A notebook's stream is no terminal, but shows what is written at once."""
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel.")
    return is_notebook or bool(stream and not stream.closed and stream.isatty())


@contextmanager
def announced_if_slow(subject: str) -> Iterator[None]:
    """A build that is part of another says nothing of its own."""
    if getattr(_state, "is_building", False) or not _is_watched():
        yield
        return
    start, has_spoken = time.perf_counter(), threading.Event()

    def announce() -> None:
        has_spoken.set()
        _say(f"building {subject}. This is done once, and then cached...")

    timer = threading.Timer(QUIET_SECONDS, announce)
    _state.is_building = timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        _state.is_building = False
        timer.cancel()
        timer.join()
    if has_spoken.is_set():
        _say(f"built {subject} in {time.perf_counter() - start:.0f} s.")


def _say(message: str) -> None:
    print(f"slang2drjit: {message}", file=sys.stderr, flush=True)
