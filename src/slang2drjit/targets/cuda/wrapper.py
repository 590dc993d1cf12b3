"""The Slang kernel that calls a user's kernel."""

from ...frontend.markers.shells import RULES_HERE
from ...frontend.sources import disguise
from ...model import signature as sig

ENTRY = "s2d_kernel"


# Slang sets up `static` variables only in a shader's entry point, and for a kernel makes them a
# parameter. A shader's entry point must be in the main file, so it is used only where it must be.
NEEDS_SHADER = f"{ENTRY}(KernelContext".encode()
SHADER = f"""
extern void s2d_body();
static int s2d_anchor = 0;
export void s2d_use_statics() {{ s2d_anchor++; }}
[shader("compute")] [numthreads(1, 1, 1)] void {ENTRY}() {{ s2d_body(); }}
"""


def write_wrapper(kernel: sig.Function, for_shader: bool = False) -> str:
    """It has no parameters: Slang would lay them out in its own way, and transposes matrices."""
    names = [f"s2d_{number}_of_{kernel.name}" for number in range(len(kernel.parameters))]
    statements = [RULES_HERE]
    for number, parameter in enumerate(kernel.parameters):
        value = f"s2d_argument<{parameter.type.name} >({number})"
        if isinstance(parameter.type, sig.Array):
            value = f"s2d_argument<S2DBox<{parameter.type.name} > >({number}).value"
        statements.append(f"let {names[number]} = {value};")
    statements.append(f"{kernel.full_name}{kernel.suffix}({', '.join(names)});")
    head = "export void s2d_body" if for_shader else f"[CUDAKernel] __extern_cpp void {ENTRY}"
    path = kernel.location.path
    file = "" if path == kernel.module_path else f' "{disguise(path)}"'
    # All on the kernel's own line, so that is where an error points.
    return (
        f"\n#undef CUDAKernel\n#line {kernel.location.line}{file}\n"
        f"{head}() {{ {' '.join(statements)} }}\n"
    )
