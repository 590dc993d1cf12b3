"""The product that lets `dr.freeze` record a kernel: Python that traces it as Dr.Jit operations."""

from collections.abc import Callable

from ..frontend.markers.fields import Fields
from ..ir.nodes import Function, Value, walk
from ..ir.simplify import inline_calls
from ..model import abi
from ..model import signature as sig
from ..targets.drjit import flat
from ..targets.drjit.limits import Refusal
from ..targets.drjit.lower import check_nesting, check_size, to_python
from ..targets.drjit.thread_limits import find_limits
from ..targets.drjit.threads import ThreadReader, read_thread
from ..targets.drjit.writes import refuse_hidden_loads, with_writes_as_results
from .kernels import deep_recursion, kernel_cuda
from .store.base import Source


def build_traced_kernel(source: Source, index: int, mode: abi.Mode) -> bytes:
    """An `abi.Traced`. A kernel that cannot be traced is still launched, so that is no error."""
    try:
        with deep_recursion(source.kernel(index), mode):
            return sig.to_json(_traced(source, index, mode))
    except Refusal as refusal:
        where = f", at {refusal.where.short}" if refusal.where else ""
        return sig.to_json(abi.Traced(obstacle=f"{refusal}{where}"))


def _traced(source: Source, index: int, mode: abi.Mode) -> abi.Traced:
    if source.unit.nan_check:
        raise Refusal("its module has nanCheck=True")
    kernel, is_primal = source.kernel(index), mode == "primal"
    text, fields = kernel_cuda(source, index, not is_primal)
    reader = ThreadReader(text, source.files.keys(), fields or Fields({}), is_primal)
    thread = read_thread(reader, kernel, differentiated=not is_primal)
    check_size(thread.function)
    check_nesting(thread.function.body)
    pure, writes = with_writes_as_results(thread)
    pure = pure if mode == "primal" else flat.derivative(pure, mode)
    refuse_hidden_loads(pure, writes)
    _refuse_unrecordable(inline_calls(pure.function))
    code = to_python(pure, mode, source.unit, kernel.location)
    if not is_primal:
        return abi.Traced(code, tuple(writes))
    axes, limits = find_limits(thread)
    limits_code = to_python(limits, mode, source.unit, kernel.location)
    return abi.Traced(code, tuple(writes), limits_code, tuple(axes))


def _refuse_unrecordable(function: Function) -> None:
    for node in (x for x in walk(function.body) if isinstance(x, Value)):
        if node.op == "foreign" and node.data.text.startswith("printf("):
            raise Refusal("it prints", node.where)
        if node.op == "foreign" and node.data.what == "an atomic":
            raise Refusal("it has an atomic other than the addition of floats", node.where)
        if node.op == "check" and node.data[0] == "iterations":
            raise Refusal("its reverse mode would have to rely on [MaxIters]", node.where)
        is_lookup = node.op == "load" and not all(x.known for x in node.args[1:])
        if is_lookup and len(node.args[0].data.contents) > abi.LONGEST_RECORDED_TABLE:
            raise Refusal("it indexes a long constant array", node.where)


PRODUCTS: dict[str, Callable[..., bytes]] = {"traced_kernel": build_traced_kernel}
