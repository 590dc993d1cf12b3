"""When reverse mode has to repeat barriers, and how it keeps threads in step.

A thread that returns early no longer holds up barriers. In a derivative it has not ended, though:
it goes on to its reverse sweep, whose barriers would be taken for the later ones of the others.
So barriers that only some threads may reach are *counted*. Each thread goes through those that it
missed at a `rendezvous` after its forward run, and as many again before it sweeps.
"""

from ..ir.effects import effects
from ..ir.nodes import Call, Function, Value, walk
from .activity import Activity
from .request import Request


def passes_derivatives_on(function: Function, request: Request, activity: Activity) -> bool:
    """Whether one thread may load a derivative that another has stored."""
    reads: set[Value] = set()
    writes: set[Value] = set()
    for node in walk(function.body):
        if isinstance(node, Value | Call):
            found = effects(node)
            reads.update(activity.roots.of_all(found.reads))
            writes.update(activity.roots.of_all(found.writes))
    if any(x.op == "global" and x.data.space == "shared" and activity.is_active(x) for x in reads):
        return True
    written = set() if request.nested else writes.intersection(request.views)
    return bool(written & reads if request.kernel else written)


def are_counted(function: Function) -> bool:
    """Barriers that we cannot see cannot be counted, and do not mix with those that are."""
    values = [x for x in walk(function.body) if isinstance(x, Value)]
    certain = set(function.body)
    in_calls = (
        x for c in walk(function.body) if isinstance(c, Call) for x in walk(c.function.body)
    )
    hidden = [x for x in in_calls if isinstance(x, Value) and (is_block(x) or is_hidden(x))]
    if hidden or any(map(is_hidden, values)) or any(x.op == "rendezvous" for x in values):
        return False
    return any(is_block(x) and x not in certain for x in values)


def is_block(value: Value) -> bool:
    return value.op == "barrier" and value.data == "block"


def is_hidden(value: Value) -> bool:
    return value.op == "foreign" and bool(value.data.barrier)
