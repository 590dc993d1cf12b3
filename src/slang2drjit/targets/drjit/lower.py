"""From the IR of a function, or of its derivative, to Python over Dr.Jit operations."""

import functools
from collections.abc import Sequence

from ...autodiff.guards import with_guards
from ...frontend.sources import Unit
from ...ir.blame import Site, with_nan_checks
from ...ir.builder import Builder
from ...ir.effects import Roots
from ...ir.nodes import FALSE, TRUE, Function, If, Loop, Node, Value, constant, walk
from ...ir.prune import prune
from ...ir.simplify import inline_calls
from ...model.abi import Mode
from ...model.signature import Location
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


def to_python(flat: Flat, mode: Mode, unit: Unit, where: Location) -> str:
    check_size(function := prune(inline_calls(flat.function)))
    function, blamed = with_guards(function), dict[Site, int]()
    if unit.nan_check:
        wanted = functools.partial(_is_wanted, flat, mode, Roots(function))
        function = with_nan_checks(function, where, blamed, wanted)
    first = [("nan", str(site.where), site.is_given, mode) for site in blamed]
    function, sites = with_target_operations(function, flat.views, mode, first)
    check_size(function := fused(with_lane_masks(function)))
    inputs = {x: f"inputs[{k}]" for k, x in enumerate(flat.given)}
    inputs |= {x: f"seeds[{k}]" for k, x in enumerate(flat.seeds)}
    tables = {"SITES": tuple(sites), "REFUSALS": tuple(flat.refusals), "EXACT": not unit.fast_math}
    return emit(function, inputs, tables, derivative=mode != "primal")


def _is_wanted(flat: Flat, mode: Mode, roots: Roots, build: Builder, target: Value | int) -> Value:
    """Reverse mode has a gradient for every input, but only those of tracked ones are results."""
    if mode != "backward":
        return TRUE
    views = () if isinstance(target, int) else roots.of(target)
    numbers = (
        [target]
        if isinstance(target, int)
        else sorted(flat.views[x].number for x in views if x in flat.views)
    )
    tests = (build("text", constant("u32", k), type="bool", data="is_tracked") for k in numbers)
    return build.total("or", [FALSE, *tests])
