"""Every exception and warning that the package raises."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of all of slang2drjit's exceptions."""


class CompileError(Error):
    """Source did not compile, or a compiler is missing or failed."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument or option does not fit what it is passed to."""


class LaunchError(Error):
    """A kernel could not be started, or failed while it ran."""


class BoundsError(Error):
    """An index was out of range, under `boundsCheck="raise"`."""


class NaNError(Error):
    """A NaN or an infinity reached a result, under `nanCheck=True`."""


class GradientError(Error):
    """A derivative cannot be computed, or would be wrong."""


class UnsupportedCapability(Error):
    """The code needs something that this device, or this way of calling it, does not have."""


class BundleError(Error):
    """A bundle is damaged, too new, or lacks what was asked of it."""


class BoundsWarning(RuntimeWarning):
    """An index was out of range: the load gave zero, or the store was dropped."""


class GradientWarning(RuntimeWarning):
    """A tracked array will not get the gradient that its owner probably expects."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line of the call stack that is outside this package."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them if none is near."""
    known = list(dict.fromkeys(choices))
    nearest = difflib.get_close_matches(str(name), known, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known[:20])}." if known else "There are none."


def nan_error(title: str, where: object, is_given: bool, mode: str, thread: str) -> NaNError:
    verb = "was given" if is_given else "made"
    advice = (
        "Look at the arrays that were passed in"
        if is_given
        else "Keep the operation's arguments where it and its slope are finite, as in "
        "sqrt(max(x, 0.0)) or a / max(b, 1e-8)"
    )
    return NaNError(
        f"{where}: this line {verb} a NaN or an infinity that reaches a result of {title}, in the "
        f"{mode} pass, in {thread}. {advice}."
    )
