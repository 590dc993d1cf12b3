"""From the IR of a function, or of its derivative, to Python over Dr.Jit operations."""

from collections.abc import Sequence

from ...autodiff.guards import with_guards
from ...frontend.sources import Unit
from ...ir.nodes import Function, If, Loop, Node, walk
from ...ir.prune import prune
from ...ir.simplify import inline_calls
from ...model.abi import Mode
from . import limits
from .accesses import with_target_operations
from .emit import emit
from .flat import Flat
from .fusing import fused
from .masking import with_lane_masks


def check_size(function: Function) -> None:
    if sum(1 for _ in walk(function.body)) > limits.MAX_OPERATIONS:
        raise limits.too_large()


def check_nesting(body: Sequence[Node], depth: int = 0) -> None:
    for node in body:
        if isinstance(node, If):
            check_nesting([*node.then, *node.otherwise], depth)
        elif isinstance(node, Loop):
            if depth == limits.MAX_LOOP_DEPTH:
                raise limits.Refusal(f"its loops nest more than {depth} deep", node.where)
            check_nesting(node.body, depth + 1)


def to_python(flat: Flat, mode: Mode, unit: Unit) -> str:
    check_size(function := prune(inline_calls(flat.function)))
    function, sites = with_target_operations(with_guards(function), flat.views, mode)
    check_size(function := fused(with_lane_masks(function)))
    inputs = {x: f"inputs[{k}]" for k, x in enumerate(flat.given)}
    inputs |= {x: f"seeds[{k}]" for k, x in enumerate(flat.seeds)}
    tables = {"SITES": tuple(sites), "REFUSALS": tuple(flat.refusals), "EXACT": not unit.fast_math}
    return emit(function, inputs, tables, derivative=mode != "primal")
