"""The Slang kernel that calls a user's kernel, or one of its derivatives."""

from ...frontend.sources import disguise
from ...model import abi
from ...model import signature as sig
from ...model.errors import GradientError
from ..drjit.entries import REARRANGED

ENTRY = "s2d_kernel"


# Slang sets up `static` variables only in a shader's entry point, and for a kernel makes them a
# parameter. A shader's entry point must be in the main file, so it is used only where it must be.
NEEDS_SHADER = f"{ENTRY}(KernelContext".encode()
SHADER = f'\n[shader("compute")] [numthreads(1, 1, 1)] void {ENTRY}() {{ s2d_body(); }}\n'


def write_wrapper(
    kernel: sig.Function, mode: abi.Mode, scalar_derivatives: bool, for_shader: bool = False
) -> str:
    """It has no parameters: Slang would lay them out in its own way, and transposes matrices."""
    scalars = list(enumerate(abi.Layout(kernel).scalars))
    if scalar_derivatives and (struct := sig.find_rearranged(p.type for p in kernel.parameters)):
        raise GradientError(f"{kernel.location}: {REARRANGED.format(struct.name)}")
    before, after = [], []
    for number, parameter in enumerate(kernel.parameters):
        local, type_ = f"s2d_{number}_of_{kernel.name}", parameter.type.name
        value = f"s2d_argument<{type_} >({number})"
        if isinstance(parameter.type, sig.Array):
            value = f"s2d_argument<S2DBox<{type_} > >({number}).value"
        if mode == "primal" or not parameter.differentiable:
            before.append(f"let {local} = {value};")
            continue
        before += [f"var {local} = diffPair({value});", f"var {local}d = {local}.d;"]
        for index, leaf in scalars if scalar_derivatives else ():
            if leaf.differentiable and leaf.path[0] == parameter.name:
                part = leaf.name.removeprefix(parameter.name)
                if mode == "forward":
                    before.append(
                        f"{local}d{part} = s2d_scalar_tangent<{leaf.type.name}>({index});"
                    )
                else:
                    after.append(f"s2d_scalar_gradient({index}, {local}.d{part});")
        before.append(f"{local} = diffPair({local}.p, {local}d);")
    callee = {"primal": "{}", "forward": "fwd_diff({})", "backward": "bwd_diff({})"}[mode]
    arguments = ", ".join(
        f"s2d_{number}_of_{kernel.name}" for number in range(len(kernel.parameters))
    )
    call = f"{callee.format(kernel.full_name + kernel.suffix)}({arguments});"
    head = "public void s2d_body" if for_shader else f"[CUDAKernel] __extern_cpp void {ENTRY}"
    path = kernel.location.path
    file = "" if path == kernel.module_path else f' "{disguise(path)}"'
    # All on the kernel's own line, so that is where an error points.
    return (
        f"\n#undef CUDAKernel\n#line {kernel.location.line}{file}\n"
        f"{head}() {{ {' '.join((*before, call, *after))} }}\n"
    )
