"""A product that only one sum uses joins that sum, as it does in a kernel."""

from collections import Counter
from collections.abc import Sequence

from ...ir.nodes import Function, If, Loop, Node, Value, walk
from ...ir.prune import prune


def count_uses(function: Function) -> Counter[Value]:
    uses = Counter(function.outputs)
    for node in walk(function.body):
        if isinstance(node, If):
            uses[node.condition] += 1
        elif isinstance(node, Loop):
            uses.update((node.entry, node.again))
            uses.update(x for variable in node.carried for x in (variable.first, variable.next))
        else:
            uses.update(node.args)
    return uses


def fused(function: Function) -> Function:
    """This changes the function in place."""
    uses = count_uses(function)

    def visit(body: Sequence[Node]) -> None:
        products = set()
        for node in body:
            if isinstance(node, If | Loop):
                visit(node.then if isinstance(node, If) else node.body)
            elif not isinstance(node, Value) or node.type not in ("f32", "f64"):
                continue
            elif node.op == "mul" and uses[node] == 1:
                products.add(node)
            elif node.op in ("add", "sub") and not products.isdisjoint(node.args):
                a, b = node.args
                subtracting, product, other = ("fnma", b, a) if b in products else ("fms", a, b)
                node.data = "fma" if node.op == "add" else subtracting
                node.op, node.args = "text", (*product.args, other)

    visit(function.body)
    return prune(function)
