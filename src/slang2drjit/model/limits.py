"""How large and deep a source may be, and how long a compiler may run."""

import os

from .errors import ArgumentError

MAX_SOURCE_BYTES = 16 << 20  # of one file
MAX_FILES = 2000
MAX_NESTING = 256  # of brackets, of includes and imports, and of macros
MAX_EXPANSION = 1_000_000  # the tokens that a macro, or the files that an include, expands to
MAX_TYPE_DEPTH = 64
MAX_TYPE_FIELDS = 100_000  # those of nested structs included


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
