"""How much a function may hold, and how it is refused."""

from ...model.errors import UnsupportedCapability
from ...model.signature import Location

MAX_OPERATIONS = 150_000  # after inlining. LLVM takes about a minute for this many
MAX_CALLS, MAX_CALL_DEPTH = 100_000, 150
MAX_LOOP_DEPTH = 16
MAX_SCALARS = 1 << 21  # in all local arrays together
MAX_STEPS = 1_000_000  # operations that are run to find the value of a constant


class Refusal(UnsupportedCapability):
    """Code that cannot be inlined. Whoever knows the function adds its name."""

    def __init__(self, reason: str, where: Location | None = None) -> None:
        super().__init__(reason)
        self.where = where


def too_large() -> Refusal:
    return Refusal(
        f"it has more than {MAX_OPERATIONS:,} operations once inlined. Write repeated work as a "
        "loop with no [ForceUnroll], or call it from a kernel"
    )
