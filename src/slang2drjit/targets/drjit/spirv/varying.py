"""Find the values that need a derivative.

An integer has one while it only carries the bits of a float. That is how Slang stores the fields
of an interface value whose type is chosen at run time.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .ir import FLOATS, Call, Loop, Program, Value, walk
from .partials import PARTIALS


def derivative_type(value: Value) -> str:
    return value.type if value.type in FLOATS else "f64" if value.type[1:] == "64" else "f32"


def varying(program: Program, inputs: Sequence[bool]) -> set[Value]:
    """The values that depend on a differentiable input."""
    edges: list[tuple[Value, Value]] = []
    sources: list[Value] = []
    for node in walk(program.body):
        if isinstance(node, Loop):
            for v in node.carried:
                edges += (v.first, v.phi), (v.next, v.phi), (v.phi, v.result)
        elif isinstance(node, Call):
            given = [x for x in node.args if x.type in (*FLOATS, "view")]
            edges += [(x, y) for x in given for y in node.results if y.type in FLOATS]
        elif node.op == "load" and node.data:
            sources.append(node)
        elif node.op in PARTIALS:
            edges += [(x, node) for x in node.args if _passes_on(x, node)]
    users, operands = defaultdict(list), defaultdict(list)
    for x, y in edges:
        users[x].append(y)
        operands[y].append(x)
    sources += [x for x in (*users, *program.outputs) if x.op == "input" and inputs[x.data]]
    useful = _reached([y for y in operands if y.type in FLOATS], operands)
    return {x for x in _reached(sources, users) if x.type in FLOATS or x in useful}


def _passes_on(x: Value, user: Value) -> bool:
    if x.type in FLOATS and user.type in FLOATS:
        return True
    if "bool" in (x.type, user.type):
        return False
    keeps_bits = user.op == "cast" and x.type[1:] == user.type[1:]
    are_integers = x.type not in FLOATS and user.type not in FLOATS
    return user.op in ("bitcast", "select") or (keeps_bits and are_integers)


def _reached(starts: Iterable[Value], steps: Mapping[Value, list[Value]]) -> set[Value]:
    found = set(pending := list(starts))
    while pending:
        new = [x for x in steps.get(pending.pop(), ()) if x not in found]
        found.update(new)
        pending += new
    return found
