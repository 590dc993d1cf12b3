"""How long a compiler may run."""

import os

from ..errors import ArgumentError


def compile_timeout() -> float:
    setting = os.environ.get("SLANG2DRJIT_COMPILE_TIMEOUT") or "300"
    try:
        if 0 < (seconds := float(setting)) < 1e9:
            return seconds
    except ValueError:
        pass
    raise ArgumentError(
        f"SLANG2DRJIT_COMPILE_TIMEOUT must be a number of seconds, not '{setting}'."
    )
