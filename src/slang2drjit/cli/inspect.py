"""`slang2drjit inspect`."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..build.store.base import Store
from ..build.store.bundle import BundleStore
from ..model import abi
from ..model import signature as sig
from ..model.errors import ArgumentError, Error, suggest
from ..model.leaves import with_this
from ..pickling import Origin, restore_member
from ..runtime.functions.function import SlangFunction
from ..runtime.kernels.kernel import Kernel
from . import loading


def run(arguments: argparse.Namespace) -> None:
    origin = loading.load(arguments, bundles=True)
    if arguments.ir and not arguments.code:
        raise ArgumentError("--ir goes with --code NAME.")
    name = arguments.code
    lines = _code(origin, name, arguments.mode, arguments.ir) if name else _summary(origin)
    print("\n".join(lines))


def returned_views(origin: Origin, kernel: sig.Function) -> list[str] | None:
    """What a launch returns, or None if the kernel cannot be launched."""
    member = restore_member(origin, (*kernel.scope, kernel.name))
    try:
        for declaration in member._declarations if isinstance(member, Kernel) else ():
            if declaration.kernel == kernel:
                return [declaration.layout.views[slot].name for slot in declaration.returned()]
    except Error:
        pass
    return None


def callable_functions(store: Store) -> Iterator[sig.Function]:
    """Kernels and plain functions, each with the globals that it uses if it can be built."""
    structs = {(*x.scope, x.name): x.type for x in store.signature.types}
    for index, function in enumerate(store.signature.functions):
        if function.kind in ("torch_entry", "stage"):
            continue
        with suppress(Error):
            if function.kind == "kernel":
                function = store.kernel(index)
            else:
                owner = structs.get(function.scope)
                called = with_this(function, owner) if isinstance(owner, sig.Struct) else function
                used = store.with_globals(called).parameters[len(called.parameters) :]
                function = replace(function, parameters=(*function.parameters, *used))
        yield function


def _summary(origin: Origin) -> Iterator[str]:
    signature, functions = origin.store.signature, list(callable_functions(origin.store))
    kernels = [f for f in functions if f.kind == "kernel"]
    plain = [f for f in functions if f.kind != "kernel"]
    sections = {
        "Bundle": list(_bundle(origin.store)) if isinstance(origin.store, BundleStore) else [],
        "Kernels": [_line(str(k), k, returned_views(origin, k)) for k in kernels],
        "Entry points": [_line(str(entry), entry.header) for entry in signature.entry_points],
        "Functions": [_line(text, f) for text, f in {str(f): f for f in plain}.items()],
        "Generic functions": list(dict.fromkeys("::".join(path) for path in signature.generics)),
        "Types": [_type(declaration.type) for declaration in signature.types],
        "Constants": [_constant(origin, constant) for constant in signature.constants],
    }
    if not any(sections.values()):
        yield f"{origin.store.path} declares nothing."
    for title, lines in sections.items():
        if lines:
            yield from (title, *(f"  {line}" for line in lines))


def _line(text: str, function: sig.Function, returned: list[str] | None = None) -> str:
    notes = [function.location.short]
    notes += [f"numthreads{function.shader.threads}"] if function.shader else []
    notes += ["differentiable"] * function.differentiable
    notes += [f"returns {', '.join(returned)}"] if returned else []
    return f"{text}  // {'; '.join(notes)}"


def _type(type_: sig.Struct | sig.Enum) -> str:
    if isinstance(type_, sig.Enum):
        return f"enum {type_.name} {{ {', '.join(f'{n} = {v}' for n, v in type_.cases)} }}"
    return f"struct {type_.name} {{ {''.join(f'{f.type.name} {f.name}; ' for f in type_.fields)}}}"


def _constant(origin: Origin, constant: sig.Constant) -> str:
    path = (*constant.scope, constant.name)
    try:
        value = repr(restore_member(origin, path))
    except Error:
        return f"{constant.type.name} {'::'.join(path)}  // has no value in Python"
    return f"{constant.type.name} {'::'.join(path)} = {value[:200]}{'...' * (len(value) > 200)}"


def _bundle(store: BundleStore) -> Iterator[str]:
    manifest = store.manifest
    yield f"{manifest.path}, built by slang2drjit {manifest.release}"
    targets = (f"cpu ({manifest.machine})" if t == "cpu" else t for t in manifest.targets)
    yield f"targets: {', '.join(targets)}"
    yield f"boundsCheck: {manifest.bounds_check}"
    for entry in manifest.entries:
        if entry.request[0] == "instance" and not entry.error:
            _, name, types = entry.request
            yield f"instance: {name}{'' if types is None else '(' + ', '.join(types) + ')'}"
    failed = (entry for entry in manifest.entries if entry.error)
    yield from dict.fromkeys(
        f"left out: {_subject(store, *entry.request)}: {_reason(entry.message)}" for entry in failed
    )


def _subject(store: BundleStore, product: str, subject: Any, *details: Any) -> str:
    if product == "instance":
        return subject
    if isinstance(subject, int):
        subject = store.signature.functions[subject]
    target = f" for {details[-1]}" if product == "kernel" else ""
    return " ".join(("::".join((*subject.scope, subject.name)), *details[:1])) + target


def _reason(message: str) -> str:
    """A compiler's own words come after a line of ours that ends in a colon."""
    first, *rest = message.splitlines()
    return " ".join((first, *rest[:1])) if first.endswith(":") else first


def _code(origin: Origin, name: str, mode: abi.Mode, ir: bool) -> Iterator[str]:
    """CUDA C++ for a kernel, and Python for a function, or else the IR of either."""
    store, name = origin.store, name.replace("::", ".")
    names = [".".join((*function.scope, function.name)) for function in store.signature.functions]
    kernels = [i for i, f in enumerate(store.signature.functions) if f.kind == "kernel"]
    if ir and isinstance(store, BundleStore):
        raise ArgumentError("A bundle does not hold the IR. Inspect its source.")
    if name not in names and (*name.split("."),) in store.signature.generics:
        raise ArgumentError(f"'{name}' is generic. Give its arguments, as in 'blend<float, 3>'.")
    if name not in names and "<" not in name:
        raise ArgumentError(f"There is no kernel or function '{name}'. {suggest(name, names)}")
    for index in (index for index in kernels if names[index] == name):
        kernel = store.kernel(index)
        if isinstance(store, BundleStore):
            raise ArgumentError("A bundle holds only a kernel's machine code. Inspect its source.")
        if mode != "primal" and not kernel.has_derivatives:
            raise ArgumentError(f"{name}() has no derivatives. Mark it [Differentiable].")
        yield f"// {kernel}: {mode}"
        code = (
            store.fetch("kernel_ir", index, mode)
            if ir
            else store.fetch("generated", index, mode, False)
        )
        yield code.decode(errors="replace")
    member = origin.instance(name) if "<" in name else restore_member(origin, (*name.split("."),))
    if isinstance(member, type):
        raise ArgumentError(f"'{name}' is a struct. Name one of its methods, as in '{name}.NAME'.")
    declared = member._declared if isinstance(member, SlangFunction) else ()
    for function in map(store.with_globals, declared):
        yield f"# {function}: {mode}"
        yield store.fetch("function_ir" if ir else "function", function, mode).decode()
