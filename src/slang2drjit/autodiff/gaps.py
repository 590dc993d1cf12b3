"""Find what a custom derivative leaves out. It has Slang's signature, in which only a value of
a differentiable type has a derivative, whereas we follow every float."""

from collections.abc import Sequence

from ..ir.nodes import FLOATS, SCALARS, Function, Value
from .activity import Activity
from .request import Request


def find_gaps(
    function: Function, inputs_reached: Sequence[bool], outputs_reached: Sequence[bool]
) -> list[tuple[Sequence[int], int | None]]:
    """As for `Rules.gaps`. An input counts only if the function's body makes use of it."""

    def sources(outputs: list[Value], among: Sequence[int]) -> list[int]:
        whole = Function(function.inputs, function.body, outputs)
        activity = Activity(whole, Request("forward", (), {}))
        return [k for k in among if activity.is_useful(function.inputs[k])]

    scalars = [k for k, x in enumerate(function.inputs) if x.type in SCALARS]
    outputs = list(zip(function.outputs, outputs_reached, strict=True))
    found: list[tuple[Sequence[int], int | None]] = [
        (sources([x], scalars), k)
        for k, (x, is_reached) in enumerate(outputs)
        if x.type in FLOATS and not is_reached
    ]
    if missed := [k for k in scalars if not inputs_reached[k]]:
        found.append((sources([x for x, is_reached in outputs if is_reached], missed), None))
    return found
