"""Find what a custom derivative leaves out. It has Slang's signature, in which only a value of
a differentiable type has a derivative, whereas we follow every float."""

from collections.abc import Collection, Sequence

from ..ir.nodes import FLOATS, SCALARS, Function, Value
from .activity import Activity
from .request import Request


def find_gaps(
    function: Function,
    inputs_reached: Sequence[bool],
    outputs_reached: Sequence[bool],
    words: Collection[int],
) -> list[tuple[Sequence[int], int | None]]:
    """As for `Rules.gaps`. An input counts only if the function's body makes use of it.

    `words` are the places of the outputs in which an interface value keeps the bits of its fields.
    """

    packed = {function.outputs[k] for k in words}

    def sources(outputs: list[Value], among: Sequence[int]) -> list[int]:
        casts = [Value("bitcast", "f32", (x,)) for x in outputs if x.type == "u32" and x in packed]
        whole = Function(function.inputs, [*function.body, *casts], [*outputs, *casts])
        activity = Activity(whole, Request("forward", (), {}))
        return [k for k in among if activity.is_useful(function.inputs[k])]

    scalars = [k for k, x in enumerate(function.inputs) if x.type in SCALARS]
    outputs = list(zip(function.outputs, outputs_reached, strict=True))
    found: list[tuple[Sequence[int], int | None]] = [
        (sources([x], scalars), k)
        for k, (x, is_reached) in enumerate(outputs)
        if (x.type in FLOATS or k in words) and not is_reached
    ]
    if missed := [k for k in scalars if not inputs_reached[k]]:
        found.append((sources([x for x, is_reached in outputs if is_reached], missed), None))
    return found
