"""Unroll short loops. In Dr.Jit a loop costs more than in CUDA, and so does an array in memory."""

from collections.abc import Sequence

from ...ir.nodes import Function, If, Loop, Node, Value, walk
from ...ir.promote import Promoter, promotable
from ...ir.prune import prune
from ...ir.simplify import simplify

# The most iterations, and the most operations once unrolled.
_LEFT_EARLY, _COUNTED, _OVER_ARRAYS = (8, 512), (32, 2048), (256, 4096)
_ROUNDS = 3  # an inner loop's count may depend on the outer one's counter
_LARGE_FUNCTION = 30_000


def unrolled(function: Function) -> Function:
    for _ in range(_ROUNDS):
        if not (chosen := _worth_unrolling(function)):
            break
        function = simplify(
            prune(Promoter(function, promotable(function), chosen).function(function))
        )
    return function


def _worth_unrolling(function: Function) -> dict[Loop, int]:
    chosen: dict[Loop, int] = {}
    room = _LARGE_FUNCTION - sum(1 for _ in walk(function.body))

    def size(body: Sequence[Node]) -> int:
        nonlocal room
        total = len(body)
        for node in body:
            if isinstance(node, If):
                total += size(node.then) + size(node.otherwise)
            elif isinstance(node, Loop):
                inner, (longest, largest) = size(node.body), _allowance(node)
                count = node.bound
                if count and count <= longest and count * inner <= min(largest, room):
                    chosen[node], inner = count, count * inner
                    room -= inner
                total += inner
        return total

    size(function.body)
    return chosen


def _allowance(loop: Loop) -> tuple[int, int]:
    if loop.again.op not in ("lt", "le"):
        return _LEFT_EARLY
    values = (x for x in walk(loop.body) if isinstance(x, Value))
    has_arrays = any(x.op in ("load", "store") and x.args[0].op == "alloc" for x in values)
    return _OVER_ARRAYS if has_arrays else _COUNTED
