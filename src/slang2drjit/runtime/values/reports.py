"""Deliver the results of checks, which devices find out about after the call has returned."""

from collections.abc import Callable

from ...model.errors import BoundsError, BoundsWarning, warn

_watched: dict[Callable[[], None], None] = {}


def watch(poll: Callable[[], None]) -> None:
    """Have every `poll_all` call this."""
    _watched[poll] = None


def poll_all() -> None:
    for poll in list(_watched):
        poll()


def report(message: str, mode: str) -> None:
    """`mode` is the module's boundsCheck option."""
    if mode == "raise":
        raise BoundsError(message)
    warn(message, BoundsWarning)
