"""What lets the CPU vectorise a kernel: the indices that one test covers, and sums to carry.

A thread is *interior* if the furthest element that it can reach in each buffer is in range. Such
threads need no checks of the places in an index that are constants or their own position.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import product

from ...model import abi

_MAX_CARRIED = 32  # each takes a vector register, or a place on the stack


class Interior:
    def __init__(
        self, uses: Sequence[abi.Use], summed: Iterable[int], types: Sequence[str]
    ) -> None:
        self._types = types
        self._corners = {h: corner for h, use in enumerate(uses) if (corner := _corner(use))}
        self.carried: list[tuple[int, tuple[int, ...]]] = []  # handles and indices
        for handle in summed:
            if uses[handle].uniform and handle in self._corners:
                box = uses[handle].least[: len(self._corners[handle])]
                if len(self.carried) + math.prod(box) <= _MAX_CARRIED:
                    self.carried += [(handle, index) for index in product(*map(range, box))]

    def defines(self) -> list[str]:
        masks = (
            f"handle == {handle} ? {sum(1 << k for k, place in enumerate(corner) if place)} : "
            for handle, corner in self._corners.items()
        )
        along = (
            f"handle == {handle} ? {corner.index(_position(0))} : "
            for handle, corner in self._corners.items()
            if _position(0) in corner
        )
        carriers = (
            f"handle == {handle}{''.join(f' && i[{k}] == {n}u' for k, n in enumerate(index))} "
            f"? {number} : "
            for number, (handle, index) in enumerate(self.carried)
        )
        return [
            f"#define S2D_BOUNDED(handle) ({''.join(masks)}0)",
            f"#define S2D_ALONG(handle) ({''.join(along)}-1)",
            f"#define S2D_CARRIER(handle, i) ({''.join(carriers)}-1)",
        ]

    def functions(self) -> list[str]:
        tests = (
            f" & s2d_is_element(s2d, {handle}, s2d_index({', '.join(x or '0' for x in corner)}))"
            for handle, corner in self._corners.items()
        )
        flushes = (
            f"s2d_flush_carried<{self._types[abi.Handle(handle).slot]}>"
            f"(s2d, {handle}, s2d_index({', '.join(map(str, index))}));"
            for handle, index in self.carried
        )
        return [
            "#ifdef S2D_HOST",
            "S2D_FUNCTION bool s2d_is_interior(const S2DThread& s2d) {",
            f"return 1{''.join(tests)}; }}",
            f"S2D_FUNCTION void s2d_finish_run(S2DThread& s2d) {{ {' '.join(flushes)} }}",
            "#endif",
        ]


def _position(axis: int) -> str:
    return f"s2d_position(s2d, {axis})"


def _corner(use: abi.Use) -> list[str]:
    """The furthest index. A place is "" if it is not known, and the list is empty if none is."""
    if use.ownership:
        furthest = (f"{max(column)}u" for column in zip(*use.ownership.cells, strict=True))
        axes = use.ownership.axes
        return [next(furthest, "") if axis < 0 else _position(axis) for axis in axes]
    if use.uniform and len(use.ranks) == 1 and use.least:
        return [f"{size - 1}u" for size in use.least[: use.ranks[0]]]
    return []
