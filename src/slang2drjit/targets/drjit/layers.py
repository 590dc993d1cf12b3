"""A dense layer as one operation of the IR, which the runtime carries out.

It is a call with custom derivatives. Those are made of such calls too, so they nest to any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ...ir.builder import Builder
from ...ir.nodes import NO_VIEW, VIEW, Foreign, Function, Mode, Value, constant

PRODUCT = Foreign("product", "a network", pure=True)  # (view, first, rows, columns, bias, ...)
OUTER_PRODUCT = Foreign("outer_product", "a network")


@dataclass
class Layer:
    """A matrix in row-major order from the weight numbered `first`, and then its biases."""

    first: int
    rows: int
    columns: int
    bias: bool = True
    transposed: bool = False  # and so with no bias

    def __post_init__(self) -> None:
        self.name, self.is_users, self.has_effects = "layer", False, False
        self.words = frozenset[int]()
        self.touches: frozenset[Value] = frozenset()

    def apply(
        self, build: Builder, view: Value, gradient: Value, x: Sequence[Value]
    ) -> list[Value]:
        """If `view` is itself a gradient view, the weights are their tangents."""
        body, inputs = Builder(), self._inputs()
        numbers = (*self._numbers(), constant("bool", self.transposed))
        whole = body("foreign", inputs[0], *numbers, *inputs[2:], type="layer", data=PRODUCT)
        outputs = [body("field", whole, type="f32", data=k) for k in range(self._length)]
        return build.call(Function(inputs, body.finish(), outputs), self, [view, gradient, *x])

    def source(self, mode: Mode) -> Literal["rule"]:
        return "rule"

    def gaps(self, mode: Mode, nested: bool) -> tuple[()]:
        return ()

    def rule(self, mode: Mode, nested: bool) -> Function:
        """In a `nested` derivative the weights are constants."""
        build, linear = Builder(), replace(self, bias=False)
        view, gradient, *x = inputs = self._inputs()
        if mode == "forward":
            seeds = [Value("input", "f32") for _ in x]
            tangents = linear.apply(build, view, gradient, seeds)
            if not nested:
                pairs = zip(tangents, self.apply(build, gradient, NO_VIEW, x), strict=True)
                tangents = [build("sum", *pair) for pair in pairs]
            outputs = [*self.apply(build, view, gradient, x), *tangents]
        else:
            seeds = [Value("input", "f32") for _ in range(self._length)]
            if not nested:
                sides = (*x, *seeds) if self.transposed else (*seeds, *x)
                build(
                    "foreign", gradient, *self._numbers(), *sides, type="void", data=OUTER_PRODUCT
                )
            transpose = replace(linear, transposed=not self.transposed)
            outputs = transpose.apply(build, view, gradient, seeds)
        return Function([*inputs, *seeds], build.finish(), outputs)

    @property
    def _length(self) -> int:
        return self.columns if self.transposed else self.rows

    def _inputs(self) -> list[Value]:
        count = self.rows + self.columns - self._length
        return [Value("input", type_) for type_ in (VIEW, VIEW, *["f32"] * count)]

    def _numbers(self) -> list[Value]:
        sizes = (constant("u32", x) for x in (self.first, self.rows, self.columns))
        return [*sizes, constant("bool", self.bias)]
