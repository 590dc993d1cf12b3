"""Drop what no effect or output depends on. This changes the function in place."""

from collections import defaultdict
from collections.abc import Sequence

from .effects import must_run
from .nodes import Call, Function, If, Loop, Node, Value


def prune(function: Function) -> Function:
    needs: dict[Node, list[Node]] = defaultdict(list)
    pending: list[Node] = [*function.outputs]

    def visit(body: Sequence[Node], around: list[Node]) -> None:
        for node in body:
            if isinstance(node, If):
                needs[node] += node.condition, *around
                visit(node.then, [node])
                visit(node.otherwise, [node])
            elif isinstance(node, Loop):
                needs[node] += node.entry, node.again, *around
                for variable in node.carried:
                    needs[variable.phi] += variable.first, variable.next, node
                    needs[variable.result].append(variable.phi)
                visit(node.body, [node])
            else:
                needs[node] += *node.args, *around
                if isinstance(node, Call):
                    for result in node.results:
                        needs[result].append(node)
                if isinstance(node, Value) and _is_private_store(node):
                    needs[node.args[0]].append(node)
                elif must_run(node):
                    pending.append(node)

    visit(function.body, [])
    live: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += needs.get(node, ())

    def sweep(body: list[Node]) -> None:
        body[:] = [node for node in body if node in live]
        for node in body:
            if isinstance(node, If):
                sweep(node.then)
                sweep(node.otherwise)
            elif isinstance(node, Loop):
                node.carried = [variable for variable in node.carried if variable.phi in live]
                sweep(node.body)

    sweep(function.body)
    return function


def _is_private_store(value: Value) -> bool:
    """It matters only if the memory is read."""
    return value.op in ("store", "update", "clear") and value.args[0].op == "alloc"
