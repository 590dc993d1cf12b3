"""The Slang that calls a plain function, so that Slang writes CUDA for it."""

from collections.abc import Sequence

from ...frontend.markers.shells import RULES_HERE
from ...frontend.sources import disguise
from ...model import signature as sig
from ...model.leaves import inputs, outputs
from ..cuda.wrapper import ENTRY

FIRST_OUTPUT = 2000  # a port that no shell or probe has


def call_of(function: sig.Function, use_defaults: bool = False) -> list[str]:
    """Statements that take each input by its number, and keep each output at a port."""
    names = {p.name: f"s2d_{k}_of_call" for k, p in enumerate(function.parameters)}
    passed = [p for p in function.parameters if not (use_defaults and p.has_default)]
    statements = []
    for p in passed:
        type_, value = p.type.name, ""
        if p.direction != "out":
            value = f" = s2d_argument<S2DHeld<{type_} > >({inputs(function).index(p)}).value"
        statements.append(f"{type_} {names[p.name]}{value};")
    arguments, callee = [names[p.name] for p in passed], function.full_name
    if function.kind in ("method", "mutating"):
        callee = f"{arguments.pop(0)}.{function.name}"
    call = f"{callee}{function.suffix}({', '.join(arguments)});"
    statements.append(f"let s2d_result = {call}" if function.result else call)
    changed = (p for p in outputs(function)[bool(function.result) :] if p in passed)
    return statements + kept(
        ["s2d_result"] * bool(function.result) + [names[p.name] for p in changed]
    )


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
