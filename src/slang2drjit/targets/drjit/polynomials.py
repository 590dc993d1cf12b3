"""Find the inputs that a function only adds, multiplies and selects, as a BSDF does its colours.

Dr.Jit's own rules for those operations are the same as ours, so its AD can follow such an input
through the primal code. That is much quicker to trace than a custom operation.
"""

from ...ir.nodes import Call, Function, If, Loop, Value, walk
from ...ir.operations import COMPARISONS

# Which arguments of each operation may carry a derivative.
_FOLLOWED = {"add": (0, 1), "sub": (0, 1), "mul": (0, 1), "fma": (0, 1, 2), "neg": (0,)}
_FOLLOWED |= {"div": (0,), "select": (1, 2)}


def polynomial_inputs(function: Function, given: list[Value]) -> list[int]:
    """Their places in `given`. `function` must still have its `detach`es and custom derivatives."""
    sources = {x: frozenset((k,)) for k, x in enumerate(given) if x.type == "f32"}
    found = {k for (k,) in sources.values()}
    for node in walk(function.body):
        if isinstance(node, Loop):
            return []
        if isinstance(node, If) or (isinstance(node, Value) and node.op in COMPARISONS):
            continue
        followed = () if isinstance(node, Call) else _FOLLOWED.get(node.op, ())
        for place, argument in enumerate(node.args):
            if argument not in sources:
                continue
            if place in followed and isinstance(node, Value):
                sources[node] = sources.get(node, frozenset()) | sources[argument]
            else:
                found -= sources[argument]
    return sorted(found)
