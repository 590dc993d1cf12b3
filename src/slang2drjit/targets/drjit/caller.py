"""The Slang that calls a plain function, so that Slang writes CUDA for it."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from ...frontend.markers.shells import RULES_HERE
from ...frontend.sources import disguise
from ...model import signature as sig
from ...model.leaves import inputs, outputs
from ..cuda.wrapper import ENTRY

FIRST_OUTPUT = 2000  # a port that no shell or probe has


def own_parameters(function: sig.Function) -> list[sig.Variable]:
    return [p for p in function.parameters if not p.is_global]


def call_of(function: sig.Function, use_defaults: bool = False) -> list[str]:
    """Statements that take each input by its number, and keep each output at a port."""
    names = {p.name: f"s2d_{k}_of_call" for k, p in enumerate(function.parameters)}
    passed = [p for p in own_parameters(function) if not (use_defaults and p.has_default)]
    statements: list[str] = []
    for p in passed:
        type_, value = p.type.name, ""
        plain = _without_interfaces(p.type, statements)
        if p.direction != "out":
            value = f" = s2d_argument<S2DHeld<{plain} > >({inputs(function).index(p)}).value"
        if not _holds_interface(p.type):
            statements.append(f"{type_} {names[p.name]}{value};")
        else:
            given = f"{names[p.name]}_given"
            statements.append(f"{plain} {given}{value}; {type_} {names[p.name]};")
            statements += _copies(p.type, names[p.name], given)
    arguments, callee = [names[p.name] for p in passed], function.full_name
    if function.kind in ("method", "mutating"):
        callee = f"{arguments.pop(0)}.{function.name}"
    call = f"{callee}{function.suffix}({', '.join(arguments)});"
    statements.append(f"let s2d_result = {call}" if function.result else call)
    changed = (p for p in outputs(function)[bool(function.result) :] if p in passed)
    return statements + kept(
        ["s2d_result"] * bool(function.result) + [names[p.name] for p in changed]
    )


def _holds_interface(type_: sig.Type) -> TypeGuard[sig.Struct]:
    return isinstance(type_, sig.Struct) and any(
        field.for_interface or _holds_interface(field.type) for field in type_.fields
    )


def _without_interfaces(type_: sig.Type, statements: list[str]) -> str:
    """The name of a type with the very structs that Python passes. It may have to be declared."""
    if not _holds_interface(type_):
        return type_.name
    fields = " ".join(f"{_without_interfaces(f.type, statements)} {f.name};" for f in type_.fields)
    name = f"S2DGiven{len(statements)}"
    statements.append(f"struct {name} {{ {fields} }};")
    return name


def _copies(struct: sig.Struct, target: str, source: str) -> Iterator[str]:
    for field in struct.fields:
        to, of = f"{target}.{field.name}", f"{source}.{field.name}"
        if not _holds_interface(field.type):
            yield f"{to} = {of};"
        else:
            own = re.sub(r"\W", "_", to) + f"_{len(to)}"
            yield f"{field.type.name} {own};"
            yield from _copies(field.type, own, of)
            yield f"{to} = {own};"


def kept(expressions: Sequence[str]) -> list[str]:
    return [f"s2d_keep<{FIRST_OUTPUT + k}>({x});" for k, x in enumerate(expressions)]


def write_entry(
    subject: sig.Function | sig.Constant, statements: Sequence[str], for_shader: bool
) -> str:
    """It is on the subject's own line, so that is where an error points."""
    head = "export void s2d_body" if for_shader else f"[CUDAKernel] __extern_cpp void {ENTRY}"
    path, line = subject.location.path, subject.location.line
    file = "" if path == subject.module_path else f' "{disguise(path)}"'
    return (
        f"\n#undef CUDAKernel\n#line {max(line, 1)}{file}\n"
        f"{head}() {{ {RULES_HERE} {' '.join(statements)} }}\n"
    )
