"""Keep the outputs of a custom operation in Dr.Jit's AD graph for as long as any of them is.

Dr.Jit frees an operation once it has counted all its outputs as dropped. But it counts a dropped
one again after each traversal that reaches it, and so frees what a later traversal then calls.
"""

from typing import Any

import drjit as dr


class _Anchor(dr.CustomOp):
    """A zero that refers to the outputs, and passes no derivative on."""

    def eval(self, outputs: list[Any], like: int) -> Any:
        return dr.zeros(type(outputs[like]), len(outputs[like]))

    def forward(self) -> None:
        pass

    def backward(self) -> None:
        pass

    def name(self) -> str:
        return "slang2drjit anchor"


def together(outputs: list[Any]) -> list[Any]:
    """Flat arrays with the same data and derivatives, each of which keeps all the others."""
    if len(outputs) < 2:
        return outputs
    # One for each type and width, or Dr.Jit would cast and sum gradients that go nowhere.
    kinds = {(type(y), len(y)): i for i, y in enumerate(outputs) if len(y)}
    anchors = {kind: dr.custom(_Anchor, outputs, i) for kind, i in kinds.items()}
    return [dr.replace_grad(y, y + anchors[type(y), len(y)]) if len(y) else y for y in outputs]
