"""The networks of `slang2drjit.mlp`, as layers and activations."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...frontend.cuda.program import Program
from ...frontend.cuda.syntax import Definition
from ...frontend.cuda.types import stem
from ...frontend.shipped import is_shipped
from ...ir.builder import Builder
from ...ir.nodes import NO_VIEW, Value, constant
from .layers import Layer

_RELU, _LEAKY_RELU, _TANH, _SIGMOID = range(4)  # as in mlp.slang


class Shape(NamedTuple):
    inputs: int
    width: int
    outputs: int
    depth: int
    activation: int
    half: int


def shape_of(program: Program, definition: Definition) -> Shape | None:
    """If this is the function that runs a network."""
    if stem(definition.name) != "evaluate":
        return None
    if not is_shipped(program.code.location(definition.body.start).path):
        return None
    texts = " ".join(map(program.survey.text, program.survey.reach(definition)))
    found = re.search(r"s2d_mlp_forward<([^>]*)>", texts)
    return found and Shape(*map(int, re.findall(r"\d+", found[1])))


def evaluate(
    build: Builder, shape: Shape, weights: Sequence[Value], x: Sequence[Value]
) -> Sequence[Value]:
    """`weights` has the leaves of a DiffTensorView."""
    view, gradient, stopped = weights
    gradient, first = build("select", stopped, NO_VIEW, gradient), 0
    for layer, rows in enumerate([*[shape.width] * shape.depth, shape.outputs]):
        y = Layer(first, rows, len(x)).apply(build, view, gradient, x)
        first += rows * (len(x) + 1)
        x = [_activated(build, v, shape.activation) for v in y] if layer < shape.depth else y
    return x


def _activated(build: Builder, x: Value, activation: int) -> Value:
    if activation == _TANH:
        return build("tanh", x)
    if activation == _SIGMOID:
        return build("fma", build("tanh", build("mul", x, 0.5)), 0.5, 0.5)
    below = build("mul", x, 0.01) if activation == _LEAKY_RELU else constant("f32", 0)
    return build("select", build("lt", 0, x), x, below)
