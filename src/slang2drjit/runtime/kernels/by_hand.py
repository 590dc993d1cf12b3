"""A differentiable operation made of two Python callables."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import drjit as dr

from ...model.errors import ArgumentError, GradientError, GradientWarning, warn
from ..graph import join
from ..values.dtypes import type_name
from ..values.trees import field_names, map_arrays, real_arrays


def withBackward(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """Make `forward(*inputs)` differentiable in reverse mode.

    `backward(inputs, outputs, gradOutputs)` gets tuples of detached values, and of gradients that
    are dense and its own to change. It returns a gradient, or None, for each input.
    """
    if not callable(forward) or not callable(backward):
        raise ArgumentError("withBackward takes two callables: forward and backward.")

    @functools.wraps(forward)
    def operation(*inputs: Any) -> Any:
        if not dr.grad_enabled(inputs):
            return forward(*_snapshot(inputs))
        starts = _snapshot(inputs)
        result = forward(*_snapshot(inputs))
        if dr.grad_enabled([result]):
            warn(
                "The forward of withBackward uses a tracked array that is not among its inputs, "
                "and so gets no gradient. Pass it as an input, or use dr.detach if that is meant.",
                GradientWarning,
            )
        result, arrays = _with_ad_types(_snapshot(result)), _flat(inputs)
        places = [place for place, x in enumerate(arrays) if dr.grad_enabled(x)]
        derivatives = _ByHand(backward, starts, _snapshot(result), places)
        return _with_flat(result, join(derivatives, [arrays[k] for k in places], _flat(result)))

    return operation


def _flat(tree: Any) -> list[Any]:
    return [x.array if dr.is_tensor_v(x) else x for _, x in real_arrays(tree, "")]


def _with_flat(result: Any, arrays: list[Any]) -> Any:
    kept = iter(arrays)

    def replace(_: str, x: Any) -> Any:
        if not dr.is_float_v(x):
            return x
        return type(x)(next(kept), x.shape) if dr.is_tensor_v(x) else next(kept)

    return map_arrays(result, "", replace)


def _snapshot(values: Any) -> Any:
    """New Python objects for the same data, so that an update in place changes only one of them."""
    return dr.copy(dr.detach([values]))[0]  # in a list, since Dr.Jit refuses a bare None


def _with_ad_types(value: Any) -> Any:
    """Dr.Jit tracks only the outputs whose type can hold a gradient."""
    if type(value) in (tuple, list):
        return type(value)(map(_with_ad_types, value))
    if hasattr(value, "_make"):
        return value._make(map(_with_ad_types, value))
    if type(value) is dict:
        return {key: _with_ad_types(item) for key, item in value.items()}
    if fields := field_names(value):
        for name in fields:
            object.__setattr__(value, name, _with_ad_types(getattr(value, name)))
    elif dr.is_jit_v(value) and dr.is_float_v(value) and not dr.is_diff_v(value):
        return dr.diff_array_t(type(value))(value)
    return value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


@dataclass
class _ByHand:
    rule: Callable[..., Any]
    inputs: tuple[Any, ...]
    result: Any
    tracked: list[int]  # among the flat inputs
    name = "slang2drjit withBackward"

    def forward(self, tangents: list[Any]) -> list[Any]:
        raise GradientError("An operation made by withBackward has no forward-mode derivative.")

    def backward(self, seeds: list[Any]) -> list[Any]:
        inputs, outputs = self.inputs, _as_tuple(self.result)
        given = dr.opaque(_as_tuple(_with_flat(dr.grad([self.result])[0], seeds)))
        with dr.suspend_grad():
            gradients = _as_tuple(self.rule(_snapshot(inputs), _snapshot(outputs), given))
        if len(gradients) != len(inputs):
            raise GradientError(
                f"The backward of withBackward returned {len(gradients)} gradients for "
                f"{len(inputs)} inputs. Return one for each, or None."
            )
        names = (f"input {number}" for number in range(len(inputs)))
        flat = _flat(tuple(map(_checked, names, inputs, gradients)))
        return [flat[place] for place in self.tracked]


def _checked(name: str, value: Any, gradient: Any) -> Any:
    """`gradient`, in the very form of `value`: Dr.Jit skips in silence what does not match."""
    if gradient is None:
        return dr.grad([value])[0]  # zeros, since the value is detached

    def misfit() -> GradientError:
        return GradientError(
            f"The backward of withBackward returned {_described(gradient)} for {name}, which is "
            f"{_described(value)}."
        )

    if dr.is_array_v(value):
        fits = dr.is_array_v(gradient) and gradient.shape == value.shape
        if not fits or dr.type_v(gradient) != dr.type_v(value):
            raise misfit()
    elif isinstance(value, list | tuple):
        if not isinstance(gradient, list | tuple) or len(gradient) != len(value):
            raise misfit()
        items = [_checked(f"{name}[{i}]", x, gradient[i]) for i, x in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    elif isinstance(value, dict):
        if not isinstance(gradient, dict) or gradient.keys() != value.keys():
            raise misfit()
        return {key: _checked(f"{name}[{key!r}]", x, gradient[key]) for key, x in value.items()}
    elif fields := field_names(value):
        if type(gradient) is not type(value):
            raise misfit()
        gradient = copy.copy(gradient)
        for field in fields:
            pair = getattr(value, field), getattr(gradient, field)
            object.__setattr__(gradient, field, _checked(f"{name}.{field}", *pair))
    return gradient


def _described(value: Any) -> str:
    kind = f"a {type_name(type(value))}"
    if isinstance(value, dict):
        return f"{kind} of {', '.join(map(repr, value))}"
    if isinstance(value, list | tuple):
        return f"{kind} of {len(value)}"
    return kind if field_names(value) else f"{kind} of shape {getattr(value, 'shape', ())}"
