"""Wait for the devices, and hear what their checks found."""

import atexit
import contextlib

import drjit as dr

from ..model.errors import Error
from ..runtime.devices.select import gpus_in_use
from ..runtime.values import reports


def synchronize() -> None:
    """Wait for all launches, then give any `BoundsWarning` or error that is still due."""
    for gpu in gpus_in_use():
        gpu.synchronize()
    dr.sync_thread()
    reports.poll_all()


@atexit.register
def _report_at_exit() -> None:
    """A program that never synchronises still gets its warnings."""
    with contextlib.suppress(Error):
        synchronize()
