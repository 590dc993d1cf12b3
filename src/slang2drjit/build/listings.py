"""The IR of a kernel or a function as text, for `inspect --ir`."""

from collections.abc import Callable

from ..autodiff.derive import derive
from ..autodiff.request import Request
from ..frontend.cuda.lowering import Functions, views_among
from ..frontend.cuda.program import Program
from ..ir.nodes import is_structured
from ..ir.printer import show
from ..model import signature as sig
from ..model.abi import Mode
from ..targets.cuda.wrapper import ENTRY
from .functions import flat_function, refusing_by_name
from .kernels import deep_recursion, kernel_cuda
from .store.base import Source


def build_function_ir(source: Source, function: sig.Function, mode: Mode) -> bytes:
    with refusing_by_name(function):
        return show(flat_function(source, function, mode).function).encode()


def build_kernel_ir(source: Source, index: int, mode: Mode) -> bytes:
    """The primal is what gets differentiated. A launch runs Slang's own code instead."""
    kernel = source.kernel(index)
    with deep_recursion(kernel, mode):
        text, fields = kernel_cuda(source, index, True)
        assert fields
        program = Program(text, source.files.keys(), fields)
        entry, lowering = program.code.functions[ENTRY], Functions(program).lowering(True)
        lowering.build.where = kernel.location
        lowering.run(entry, [])
        arguments = lowering.arguments.values()
        inputs = [leaf for value in arguments for leaf in value.leaves]
        function = lowering.finish(inputs, [], entry, [])
        if mode != "primal":
            views = views_among([value.type for value in arguments], inputs)
            views |= {x: x for x in inputs if is_structured(x.type)}
            request = Request(mode, [], views, kernel=True, own_rule=lowering.own_rule)
            function = derive(function, request).function
        return show(function).encode()


PRODUCTS: dict[str, Callable[..., bytes]] = {
    "function_ir": build_function_ir,
    "kernel_ir": build_kernel_ir,
}
