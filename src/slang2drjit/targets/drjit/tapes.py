"""Reverse mode for Dr.Jit, where all memory has a length that is known when the code is traced."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...autodiff.derive import derive
from ...autodiff.request import Derivative, Request
from ...ir.builder import carry
from ...ir.copier import Copier
from ...ir.nodes import Function, If, Loop, Memory, Node, Value, constant, walk
from ...ir.promote import Promoter
from ...ir.prune import prune
from ...ir.simplify import simplify, with_local_statics
from ...model.errors import GradientError

_LONGEST_LOG = 1 << 16
_LONGEST_CARRIED_ARRAY = 256


def derive_in_fixed_memory(function: Function, request: Request) -> Derivative:
    """A log has an entry for each iteration, so a loop with no bound cannot have one.

    The arrays that such a loop writes become variables of the loop instead, which have checkpoints.
    If they are too large for that, the loop has to keep to its [MaxIters].
    """
    request = replace(request, frugal=True)
    derivative = derive(function, request)
    if not _size_logs(derivative.function):
        return derivative
    function = with_local_statics(function)
    promoter = Promoter(function, _small_arrays_with_logs(function), {})
    derivative = derive(simplify(prune(promoter.function(function))), request)
    if _size_logs(derivative.function):
        derivative = derive(with_declared_bounds(function), request)
    for log in _size_logs(derivative.function):
        raise GradientError(
            f"{log.where}: this loop reads and writes an array of more than "
            f"{_LONGEST_CARRIED_ARRAY} scalars, so reverse mode has to keep what each iteration "
            f"read. Give it and the loops around it a [MaxIters], for at most {_LONGEST_LOG:,} "
            "iterations in all, or call the function from a kernel."
        )
    return derivative


def _size_logs(function: Function) -> list[Value]:
    """Gives each log a length if its loops have bounds. Returns a store to each of the others."""
    depths: dict[Value, int] = {}
    lengths: dict[Value, tuple[float, Value]] = {}

    def visit(body: Sequence[Node], bounds: tuple[float, ...]) -> None:
        for node in body:
            if isinstance(node, If):
                visit([*node.then, *node.otherwise], bounds)
            elif isinstance(node, Loop):
                visit(node.body, (*bounds, node.bound or math.inf))
            elif isinstance(node, Value) and node.op == "alloc" and node.data.space == "spilled":
                depths[node] = len(bounds)
            elif isinstance(node, Value) and node.op == "store" and node.args[0] in depths:
                log = node.args[0]
                length = math.prod(bounds[depths[log] :])
                lengths[log] = max(length, lengths.get(log, (0,))[0]), node

    visit(function.body, ())
    for log, (length, _) in lengths.items():
        if length <= _LONGEST_LOG:
            log.data = Memory((int(length),), zeroed=log.data.zeroed)
    return [store for length, store in lengths.values() if length > _LONGEST_LOG]


def _small_arrays_with_logs(function: Function) -> set[Value]:
    """Those that are written in a loop, or after a loop that reads them."""
    loops = (x for x in walk(function.body) if isinstance(x, Loop))
    in_loops = {x for loop in loops for x in walk(loop.body)}
    read, found = set(), set()
    for x in walk(function.body):
        if isinstance(x, Value) and x.op == "load" and x in in_loops:
            read.add(x.args[0])
        elif isinstance(x, Value) and x.op == "store" and (x in in_loops or x.args[0] in read):
            found.add(x.args[0])
    return {x for x in found if x.op == "alloc" and x.data.size <= _LONGEST_CARRIED_ARRAY}


def with_declared_bounds(function: Function) -> Function:
    """Stop each loop at its [MaxIters], with a report, so that its tape can be that short."""
    loops = (x for x in walk(function.body) if isinstance(x, Loop))
    return simplify(_Bounder().function(function)) if any(map(_limit, loops)) else function


def _limit(loop: Loop) -> int | None:
    """A loop whose test is not at its end starts one more iteration than it finishes."""
    if not loop.hint or loop.hint >= _LONGEST_LOG or (loop.bound or math.inf) <= loop.hint + 1:
        return None
    return loop.hint + 1


class _Bounder(Copier):
    def iteration(self, old: Loop, new: Loop) -> None:
        super().iteration(old, new)
        if limit := _limit(old):
            build, count = self.build, carry(new, constant("u32", 0))
            build.where, count.next = old.where, build("add", count.phi, 1)
            within = build("lt", count.next, limit)
            overruns = build("and", new.again, build("not", within))
            build("check", overruns, constant("u32", 0), type="void", data=("iterations", old.hint))
            new.again, new.bound = build("and", new.again, within), limit
