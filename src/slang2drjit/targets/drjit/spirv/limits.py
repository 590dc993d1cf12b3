"""How much the lowering takes on, and how it says no."""

from ....model.errors import UnsupportedCapability

MAX_OPERATIONS = 500_000  # scalar operations in one function, after inlining and unrolling
MAX_STEPS = 3_000_000  # SPIR-V instructions visited on the way there
MAX_CALL_DEPTH = 64
MAX_LOOP_DEPTH = 16
MAX_SCALARS = 1 << 20  # in one value
MAX_FILLED = 1 << 21  # elements that are put into local arrays whole, as by a copy


class Refusal(UnsupportedCapability):
    """Code that cannot be inlined. Whoever knows the function and the line adds them."""

    location = ""


class TooLarge(Refusal):
    """Code past a limit of size."""


class Malformed(Exception):
    """The input breaks a rule of SPIR-V."""
