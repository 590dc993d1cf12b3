"""Take work out of loops that only serves to say how they were left."""

from ...ir.copier import Copier
from ...ir.loops import _conjuncts, _given
from ...ir.nodes import TRUE, Call, Function, Loop, Value, walk
from ...ir.prune import prune
from ...ir.simplify import simplify
from .fusing import count_uses


def with_plain_exits(function: Function) -> Function:
    if not any(isinstance(node, Loop) for node in walk(function.body)):
        return function
    function = prune(_OpenFlags().function(function))
    uses = count_uses(function)
    for loop in (node for node in walk(function.body) if isinstance(node, Loop)):
        facts = _conjuncts(loop.again)
        for variable in loop.carried:
            if not uses[variable.result]:  # only the next iteration reads it
                variable.next = _given(variable.next, facts)
    return simplify(function)


class _OpenFlags(Copier):
    """A flag that `break` or `return` closes is open in every iteration that starts."""

    def __init__(self) -> None:
        super().__init__()
        self._open: set[Value] = set()

    def __getitem__(self, old: Value) -> Value:
        return TRUE if old in self._open else super().__getitem__(old)

    def args(self, old: Value | Call) -> list[Value]:
        return [self[x] for x in old.args]

    def iteration(self, old: Loop, new: Loop) -> None:
        facts = _conjuncts(old.again)
        flags = [x for x in old.carried if x.next in facts and self[x.first] is TRUE]
        self._open |= {x.phi for x in flags}
        super().iteration(old, new)
