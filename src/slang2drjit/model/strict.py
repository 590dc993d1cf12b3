"""`SLANG2DRJIT_STRICT_AOT`: a promise that this process runs only code built ahead of time."""

import os

from .errors import CompileError

VARIABLE = "SLANG2DRJIT_STRICT_AOT"


def refuse_if_strict(action: str) -> None:
    if os.environ.get(VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off"):
        raise CompileError(
            f"{action} needs a compiler, which {VARIABLE} forbids. Build a bundle with "
            "`slang2drjit bundle` and open it with loadBundle, or unset that variable."
        )
