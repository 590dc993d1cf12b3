"""Which of a launch's arguments are, or hold, the same Python array."""

from typing import Any

import drjit as dr


def parts(value: Any) -> list[Any]:
    """The flat arrays that show an update of a Dr.Jit array or tensor."""
    if dr.is_tensor_v(value):
        return [value.array]
    return [value] if dr.depth_v(value) == 1 else [p for item in value for p in parts(item)]
