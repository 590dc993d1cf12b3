"""For `gradcheck`: a callable of PyTrees, seen as a function of flat float64 NumPy arrays."""

import inspect
from collections.abc import Callable
from typing import Any

import drjit as dr
import numpy as np
from numpy.typing import NDArray

from ..model.errors import ArgumentError, GradientError
from ..runtime.values.trees import map_arrays, real_arrays

Numbers = NDArray[np.float64]

_PRECISIONS = {dr.VarType.Float16: "f2", dr.VarType.Float32: "f4", dr.VarType.Float64: "f8"}


def _numbers(array: Any) -> Numbers:
    array = dr.detach(array)
    return np.array((array.array if dr.is_tensor_v(array) else array).numpy(), np.float64).ravel()


class RealArray:
    """One floating-point array among the inputs or outputs."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self.type, self.shape = name, type(array), tuple(array.shape)
        self.values = _numbers(array)
        self.dtype = np.dtype(_PRECISIONS[dr.type_v(array)])
        self.epsilon = float(np.finfo(self.dtype).eps)

    def array(self, values: Numbers) -> Any:
        is_tensor = dr.is_tensor_v(self.type)
        flat = (dr.array_t(self.type) if is_tensor else self.type)(values.astype(self.dtype))
        return self.type(flat, self.shape) if is_tensor else flat

    def rounded(self, values: Numbers) -> Numbers:
        return values.astype(self.dtype).astype(np.float64)

    def element(self, index: int) -> str:
        place = ", ".join(map(str, np.unravel_index(index, self.shape)))
        return f"{self.name}[{place}]" if place else self.name


class FlatFunction:
    """The callable, as a map from one input's numbers to all of its outputs' numbers."""

    def __init__(self, fn: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        self._fn, self._arguments = fn, list(zip(_names(fn, len(inputs)), inputs, strict=True))
        self.inputs = [
            RealArray(*x) for name, tree in self._arguments for x in real_arrays(tree, name)
        ]
        for leaf in self.inputs:
            if not dr.is_diff_v(leaf.type):
                raise ArgumentError(
                    f"gradcheck(): '{leaf.name}' is {leaf.type.__module__}.{leaf.type.__name__}, "
                    f"which cannot have a gradient. Use the type from {leaf.type.__module__}.ad."
                )
            if not np.isfinite(leaf.values).all():
                raise ArgumentError(f"gradcheck(): '{leaf.name}' holds an infinity or a NaN.")
        self._starts = [leaf.array(leaf.values) for leaf in self.inputs]
        if not any(leaf.values.size for leaf in self.inputs):
            raise ArgumentError("gradcheck(): no input holds a floating-point Dr.Jit value.")
        self.outputs = [RealArray(*x) for x in self._call(self._starts)]
        if not any(leaf.values.size for leaf in self.outputs):
            raise ArgumentError("gradcheck(): 'fn' returned no floating-point Dr.Jit value.")
        self.value = np.concatenate([leaf.values for leaf in self.outputs])
        self.epsilon = np.concatenate([np.full(x.values.size, x.epsilon) for x in self.outputs])
        if not np.isfinite(self.value).all():
            index = int(np.argmin(np.isfinite(self.value)))
            raise GradientError(f"gradcheck(): {self.output(index)} is {self.value[index]}.")

    def _call(self, reals: list[Any]) -> list[tuple[str, Any]]:
        remaining = iter(reals)

        def own(_: str, array: Any) -> Any:
            """A copy, which `fn` may update in place."""
            return dr.copy(next(remaining) if dr.is_float_v(array) else array)

        return real_arrays(
            self._fn(*(map_arrays(tree, "", own) for _, tree in self._arguments)), "output"
        )

    def _joined(self, arrays: list[Any]) -> Numbers:
        if [tuple(x.shape) for x in arrays] != [leaf.shape for leaf in self.outputs]:
            raise GradientError("gradcheck(): the shape of the output changes between calls.")
        return np.concatenate([_numbers(x) for x in arrays])

    def at(self, which: int, values: Numbers) -> Numbers:
        reals = self._starts.copy()
        reals[which] = self.inputs[which].array(values)
        return self._joined([y for _, y in self._call(reals)])

    def _tracked(self) -> tuple[list[Any], list[Any]]:
        leaves = [type(x)(x) for x in self._starts]
        dr.enable_grad(leaves)
        with dr.suspend_grad(), dr.resume_grad(*leaves):  # arrays that `fn` captures stay out
            return leaves, [dr.copy(y) for _, y in self._call([x * _one(x) for x in leaves])]

    def tangent(self, which: int, direction: Numbers) -> Numbers:
        leaves, outputs = self._tracked()
        dr.set_grad(leaves[which], self.inputs[which].array(direction))
        dr.enqueue(dr.ADMode.Forward, leaves[which])
        dr.traverse(dr.ADMode.Forward, dr.ADFlag.ClearEdges)
        return self._joined([dr.grad(y) for y in outputs])

    def gradients(self, weights: Numbers) -> list[Numbers]:
        leaves, outputs = self._tracked()
        ends = np.cumsum([leaf.values.size for leaf in self.outputs])
        for leaf, y, part in zip(self.outputs, outputs, np.split(weights, ends), strict=False):
            if dr.grad_enabled(y):
                dr.accum_grad(y, leaf.array(part))
        dr.enqueue(dr.ADMode.Backward, outputs)
        dr.traverse(dr.ADMode.Backward)
        return [_numbers(dr.grad(x)) for x in leaves]

    def output(self, index: int) -> str:
        for leaf in self.outputs:
            if index < leaf.values.size:
                break
            index -= leaf.values.size
        return leaf.element(index)


def _one(like: Any) -> Any:
    """A product with it is no leaf, and so can be written to without losing its gradient."""
    return dr.opaque(dr.array_t(like) if dr.is_tensor_v(like) else type(like), 1)


def _names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"inputs[{i}]" for i in range(count)]
