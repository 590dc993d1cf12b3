"""Make the Python objects for all of a module's kernels and entry points."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ...build.options import CallOptions
from ...build.store.base import Store
from ...model import signature as sig
from ...model.errors import UnsupportedCapability
from .entry_point import EntryPoint, outputs_by_entry_point
from .kernel import Kernel
from .outputs import OutputOptions, check_kernel_names

_FOR_PYTORCH = (
    "is a [TorchEntryPoint], which is host code for PyTorch. Launch its kernel directly, or port "
    "it: make it a [DrJitEntryPoint] that takes and returns views, and allocates with DrJitTensor "
    "instead of TorchTensor."
)
_OTHER_STAGE = (
    "is the entry point of a {} shader, and only compute shaders can be launched. The functions "
    "that it calls can be called from Python."
)


def collect_kernels(
    store: Store, options: CallOptions
) -> Iterator[tuple[tuple[str, ...], str, Any]]:
    """The scope, name and object of each."""
    functions = store.signature.functions
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, function in enumerate(functions):
        if function.kind == "kernel":
            groups[(*function.scope, function.name)].append(index)
        elif function.kind == "torch_entry":
            yield function.scope, function.name, _refusing(function, _FOR_PYTORCH)
        elif function.kind == "stage" and function.shader:
            reason = _OTHER_STAGE.format(function.shader.stage)
            yield function.scope, function.name, _refusing(function, reason)
    entries: dict[tuple[str, ...], list[sig.EntryPoint]] = defaultdict(list)
    for entry in store.signature.entry_points:
        entries[(*entry.header.scope, entry.header.name)].append(entry)
    by_kernel = options.output_args, options.output_shapes, options.host_alloc
    check_kernel_names([".".join(path) for path in (*groups, *entries)], *by_kernel)
    callers: dict[str, list[tuple[sig.EntryPoint, sig.Step]]] = defaultdict(list)
    for entry in store.signature.entry_points:
        for step in entry.steps:
            if step.kind == "dispatch":
                callers[step.name.rpartition(".")[2]].append((entry, step))
    kernels: dict[tuple[str, ...], Kernel] = {}
    for path, indices in groups.items():
        name, overloads = ".".join(path), [functions[index] for index in indices]
        given = [None if path in entries else option.get(name) for option in by_kernel]
        if any(option is not None for option in given):  # they may name globals
            overloads = list(map(store.kernel, indices))
        if given[0] is None:
            given[0] = outputs_by_entry_point(overloads, callers[path[-1]])
        kernels[path] = Kernel(store, indices, options, OutputOptions(name, overloads, *given))
        yield path[:-1], path[-1], kernels[path]
    for path, found in entries.items():
        yield path[:-1], path[-1], EntryPoint(found, kernels, options, store.signature)


def _refusing(function: sig.Function, reason: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise UnsupportedCapability(f"{function.name}() ({function.location}) {reason}")

    refuse.__name__, refuse.__doc__ = function.name, f"{function}  // not callable from Dr.Jit"
    return refuse
