"""What differs between systems about the child processes that compilers run in."""

import os
import signal
import sys
import time
from typing import NoReturn

# On Windows, a child with no console opens no window, and leaves Ctrl-C for its parent to act on.
NO_CONSOLE = 0x08000000 if sys.platform == "win32" else 0

_WINDOWS_CRASHES = {0xC0000005: "Access violation", 0xC00000FD: "Stack overflow"}


def crash_of(status: int) -> str | None:
    """The signal or exception that ended a process with this exit status, if one did."""
    if status < 0:
        return signal.strsignal(-status)
    if status >= 0x80000000:
        return _WINDOWS_CRASHES.get(status, f"Exception {status:#x}")
    return None


def exit_with(error: BaseException) -> NoReturn:
    """End a child. On Windows, ctypes turns a crash in a library into an OSError."""
    for status, name in _WINDOWS_CRASHES.items():
        if isinstance(error, OSError) and str(error).startswith(f"exception: {name.lower()}"):
            os._exit(status - (1 << 32))
    sys.excepthook(type(error), error, error.__traceback__)
    os._exit(1)


def wait_while_alive(parent: int) -> None:
    """For a child to call: a busy or hung compiler would not notice that its input has closed."""
    if sys.platform == "win32":  # where a venv's launcher stands between the two
        import _winapi

        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.25)
