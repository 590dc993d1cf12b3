"""What differs between systems about the child processes that compilers run in."""

import os
import signal
import sys
import time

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


def wait_while_alive(parent: int) -> None:
    """For a child to call: a busy or hung compiler would not notice that its input has closed."""
    if sys.platform == "win32":  # where a venv's launcher stands between the two
        import _winapi

        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.25)
