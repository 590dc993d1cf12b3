"""Drop what no output or side effect needs."""

from collections.abc import Iterable

from .ir import Call, Carried, Loop, Node, Program, Value
from .limits import MAX_FILLED, TooLarge


def prune(program: Program) -> Program:
    parents: dict[Node, Loop | None] = {}
    variables: dict[Value, tuple[Loop, Carried]] = {}
    pending: list[Node] = [*program.outputs, *program.fault]

    def index(body: Iterable[Node], parent: Loop | None) -> None:
        for node in body:
            parents[node] = parent
            if isinstance(node, Loop):
                variables.update({x: (node, v) for v in node.carried for x in (v.phi, v.result)})
                index(node.body, node)
            elif isinstance(node, Value) and node.op == "accumulate":
                pending.append(node)

    index(program.body, None)
    live: set[Node] = set()
    filled = 0
    while pending:
        if (node := pending.pop()) in live:
            continue
        live.add(node)
        if isinstance(node, Value) and node.op == "pack":
            if not node.data:  # a table of constants reads nothing
                pending += dict.fromkeys(node.args)
                if (filled := filled + node.length) > MAX_FILLED:
                    raise TooLarge(f"it copies more than {MAX_FILLED:,} elements of local arrays")
        elif isinstance(node, Value) and node in variables:
            loop, variable = variables[node]
            pending += (loop, variable.phi, variable.first, variable.next)
        elif isinstance(node, Value) and isinstance(node.data, Call):
            pending.append(node.data)
        else:
            pending += (node.entry, node.again) if isinstance(node, Loop) else node.args
            pending += node.when
            pending += filter(None, [parents.get(node)])

    def sweep(body: list[Node]) -> list[Node]:
        kept = [node for node in body if node in live]
        for node in kept:
            if isinstance(node, Loop):
                node.carried = [variable for variable in node.carried if variable.phi in live]
                node.body = sweep(node.body)
        return kept

    return Program(sweep(program.body), program.outputs, program.fault)
