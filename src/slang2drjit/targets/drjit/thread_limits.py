"""Find the tests with which a kernel turns away the threads past its last element.

Those threads need no lanes. An output then has one element for each lane, and needs no scatter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...ir.copier import Copier
from ...ir.nodes import INTEGERS, Function, If, Loop, Node, Value, walk
from ...ir.operations import PURE
from ...ir.prune import prune
from .flat import Flat
from .threads import GEOMETRY, positions, without_casts

Below = tuple[Value, Value]  # the first is less than the second
_PRIVATE = {*PURE, "alloc", "load", "store"}


def find_limits(flat: Flat) -> tuple[list[int], Flat]:
    """Axes, and a function that gives for each a position from which threads do nothing."""
    geometry, shared = flat.given[-3 * len(GEOMETRY) :], Copier()
    uniform = set(flat.function.inputs) - set(geometry)
    for node in walk(flat.function.body):
        if not isinstance(node, Value) or node.op not in PURE:
            continue
        if all(x.known or x in uniform for x in node.args):
            uniform.add(node)
            shared.body([node])
    first, *others = [*_known_at_effects(flat.function.body, [])] or [[]]
    axes = {position: axis for axis, position in enumerate(positions(flat))}
    found = [
        (axes[index], shared[limit])
        for index, limit in first
        if index in axes and limit.type in INTEGERS and (limit.known or limit in uniform)
        if all((index, limit) in known for known in others)
    ]
    function = Function(flat.function.inputs, shared.build.finish(), [x for _, x in found])
    return [axis for axis, _ in found], replace(flat, function=prune(function))


def _known_at_effects(body: Sequence[Node], known: list[Below]) -> Iterator[list[Below]]:
    """Loads count too, since they are checked."""
    for node in body:
        if isinstance(node, If):
            for side, holds in ((node.then, True), (node.otherwise, False)):
                yield from _known_at_effects(side, [*known, *_implied(node.condition, holds)])
        elif isinstance(node, Loop):
            yield from _known_at_effects(node.body, [*known, *_implied(node.entry, True)])
        elif not isinstance(node, Value) or node.op not in _PRIVATE:
            yield known


def _implied(condition: Value, holds: bool) -> Iterator[Below]:
    seen, pending = set(), [(condition, holds)]
    while pending:
        if (claim := pending.pop()) in seen:
            continue
        seen.add(claim)
        value, holds = claim
        if value.op == "not":
            pending.append((value.args[0], not holds))
        elif value.op == ("and" if holds else "or"):
            pending += ((x, holds) for x in value.args)
        elif value.op == ("lt" if holds else "le"):
            index, limit = value.args if holds else value.args[::-1]
            yield without_casts(index), limit
