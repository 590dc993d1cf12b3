"""The Slang kernel that calls a user's kernel."""

import re
from collections.abc import Iterator

from ...frontend.markers.shells import RULES_HERE
from ...frontend.sources import disguise
from ...model import signature as sig
from ...model.errors import UnsupportedCapability

ENTRY = "s2d_kernel"


# Slang sets up `static` variables only in a shader's entry point, and for a kernel makes them a
# parameter. A shader's entry point must be in the main file, so it is used only where it must be.
NEEDS_SHADER = f"{ENTRY}(KernelContext".encode()
ASKS_FOR_SHADER = re.compile(r"\bWorkgroupSize\s*\(")  # which Slang takes from the entry point

_THREAD = "cudaThreadIdx()"
_SYSTEM_VALUES = {
    "SV_DISPATCHTHREADID": f"({_THREAD} + cudaBlockIdx() * cudaBlockDim())",
    "SV_GROUPID": "cudaBlockIdx()",
    "SV_GROUPTHREADID": _THREAD,
    "SV_GROUPINDEX": f"uint3(({_THREAD}.z * {{1}} + {_THREAD}.y) * {{0}} + {_THREAD}.x)",
}


def with_shader(
    appended: dict[str, str], main: str, threads: tuple[int, int, int] = (1, 1, 1)
) -> dict[str, str]:
    """The text to append to each file, with a shader's entry point after that of `main`."""
    entry = f"""
extern void s2d_body();
static int s2d_anchor = 0;
export void s2d_use_statics() {{ s2d_anchor++; }}
[shader("compute")] [numthreads{threads}] void {ENTRY}() {{ s2d_body(); }}
"""
    return appended | {main: appended.get(main, "") + entry}


def _supplied(kernel: sig.Function, names: dict[str, str]) -> Iterator[str]:
    """Statements that set the parameters of a shader that Python does not pass."""
    if not (shader := kernel.shader):
        return
    if min(shader.threads) < 1:
        raise UnsupportedCapability(
            f"{kernel.name}() ({kernel.location}): numthreads must be positive constants that are "
            "known when the file is loaded."
        )
    # With a call that only CUDA has, Slang checks that the rest has CUDA code too. Otherwise it
    # leaves out whatever has none, and all that leads there, with no error.
    yield f"{_THREAD};"
    yield from (
        f"{p.type.name} {names[p.name]};" for p in shader.parameters if p not in kernel.parameters
    )
    for path, semantic, type_ in shader.semantics:
        length = type_.length if isinstance(type_, sig.Vector) else isinstance(type_, sig.Scalar)
        if semantic.upper() not in _SYSTEM_VALUES or not 0 < length <= 3:
            raise UnsupportedCapability(
                f"{kernel.name}() ({kernel.location}): '{path}' is {type_.name} : "
                f"{semantic or 'no system value'}. A compute shader can take SV_DispatchThreadID, "
                "SV_GroupID, SV_GroupThreadID and SV_GroupIndex, as up to three numbers. A struct "
                "that has one of those can have nothing else."
            )
        name, dot, fields = path.partition(".")
        value = _SYSTEM_VALUES[semantic.upper()].format(*shader.threads)
        yield f"{names[name]}{dot}{fields} = {type_.name}({value}.{'xyz'[:length]});"


def write_wrapper(kernel: sig.Function, for_shader: bool = False) -> str:
    """It has no parameters: Slang would lay them out in its own way, and transposes matrices."""
    declared = kernel.shader.parameters if kernel.shader else kernel.parameters
    names = {p.name: f"s2d_{number}_of_{kernel.name}" for number, p in enumerate(declared)}
    statements = [RULES_HERE, *_supplied(kernel, names)]
    for number, parameter in enumerate(kernel.parameters):
        value = f"s2d_argument<{parameter.type.name} >({number})"
        if isinstance(parameter.type, sig.Array):
            value = f"s2d_argument<S2DBox<{parameter.type.name} > >({number}).value"
        statements.append(f"let {names[parameter.name]} = {value};")
    statements.append(f"{kernel.full_name}{kernel.suffix}({', '.join(names.values())});")
    head = "export void s2d_body" if for_shader else f"[CUDAKernel] __extern_cpp void {ENTRY}"
    path = kernel.location.path
    file = "" if path == kernel.module_path else f' "{disguise(path)}"'
    # All on the kernel's own line, so that is where an error points.
    return (
        f"\n#undef CUDAKernel\n#line {kernel.location.line}{file}\n"
        f"{head}() {{ {' '.join(statements)} }}\n"
    )
