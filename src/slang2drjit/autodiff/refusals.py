"""Why a derivative cannot be followed, and what to write instead."""

from ..ir.nodes import Mode

_IF_MEANT = "If no derivative is wanted there, pass the value through detach()."

BITS = (
    "the result depends on arithmetic on the bits of a float, which has no derivative. Write it "
    f"with floating-point operations, or give the function a custom derivative. {_IF_MEANT}"
)
RELOADED = (
    "this loads a value that the same launch stored to a plain view, buffer or pointer, which "
    "cannot hold its derivative. Keep it in a variable, or store it to a DiffTensorView and load "
    "it from that. If no derivative is wanted, store detach(value)."
)
BY_ADDRESS = (
    "this writes to a DiffTensorView by address, which has no derivative. Use a store, or "
    "InterlockedAdd on its .primal. If no derivative is wanted there, write to a TensorView."
)
BUFFER_BY_ADDRESS = (
    "this reaches a buffer through a pointer or a cast, which its gradient cannot follow. Index "
    f"the buffer itself. {_IF_MEANT}"
)
REPLACED = (
    "of the atomic operations on a DiffTensorView, only InterlockedAdd on its .primal has a "
    "derivative. If none is wanted there, use a TensorView."
)
ATOMIC = f"of the atomic operations, only adding a float has a derivative. {_IF_MEANT}"
ATOMIC_RESULT = (
    "the value that an atomic returns depends on the order of the threads, so it has no "
    f"derivative. Load the total after a barrier instead. {_IF_MEANT}"
)
HIDDEN_BARRIER = (
    "this may wait at barriers, which reverse mode has to repeat but cannot see. Call "
    "GroupMemoryBarrierWithGroupSync() in Slang instead."
)


def foreign(what: str) -> str:
    return (
        f"the result depends on {what}, which cannot be differentiated. Give the function a "
        f"[ForwardDerivative] and a [BackwardDerivative]. {_IF_MEANT}"
    )


def behind_rule(name: str) -> str:
    return (
        f"'{name}' has a custom derivative, and uses a static or groupshared variable whose "
        "derivative that rule cannot reach. Pass the value as an argument instead."
    )


def buffer_behind_rule(name: str) -> str:
    return (
        f"'{name}' has a custom derivative, which cannot reach the gradient of a buffer that it is "
        "passed. Read the buffer in the caller, or mark that parameter no_diff."
    )


def not_in_rule(name: str) -> str:
    return (
        f"'{name}' has a custom derivative, which cannot carry the derivative of a value that is "
        "passed in or out here, since its type is not IDifferentiable. Make that struct "
        f"IDifferentiable, and handle it in the rule; an interface has to become such a struct. "
        f"{_IF_MEANT}"
    )


def no_rule(name: str, mode: Mode, is_users: bool) -> str:
    other = "forward" if mode == "backward" else "backward"
    if not is_users:
        return (
            f"this calls the library's '{name}', which has no {mode} derivative. Use {other} mode, "
            "or for a network, slang2drjit.mlp."
        )
    source = "differentiate its body" if mode == "forward" else "work it out from the other"
    return (
        f"'{name}' has a custom {other} derivative, but no {mode} one. Add a "
        f"[{mode.title()}Derivative], or [{mode.title()}Differentiable] to {source}."
    )
