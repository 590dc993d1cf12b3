"""A differentiable operation made of two Python callables."""

import functools
from collections.abc import Callable
from typing import Any

import drjit as dr

from ..anchors import together
from ..errors import ArgumentError, GradientError, GradientWarning, warn
from ..values.dtypes import type_name
from ..values.trees import map_arrays, real_arrays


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
        saved = _Saved(backward, _snapshot(inputs))
        result = forward(*_snapshot(inputs))
        if dr.grad_enabled([result]):
            warn(
                "The forward of withBackward uses a tracked array that is not among its inputs, "
                "and so gets no gradient. Pass it as an input, or use dr.detach if that is meant.",
                GradientWarning,
            )
        saved.result = _with_ad_types(_snapshot(result))
        return _together(dr.custom(_ByHand, inputs, saved))

    return operation


def _together(result: Any) -> Any:
    flat = [x.array if dr.is_tensor_v(x) else x for _, x in real_arrays(result, "")]
    kept = iter(together(flat))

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
    if fields := getattr(value, "DRJIT_STRUCT", getattr(value, "__dataclass_fields__", None)):
        for name in fields:
            object.__setattr__(value, name, _with_ad_types(getattr(value, name)))
    elif dr.is_jit_v(value) and dr.is_float_v(value) and not dr.is_diff_v(value):
        return dr.diff_array_t(type(value))(value)
    return value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


class _Saved:
    def __init__(self, backward: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        self.backward, self.inputs = backward, inputs
        self.result: Any = None


class _ByHand(dr.CustomOp):
    def eval(self, inputs: tuple[Any, ...], saved: _Saved) -> Any:
        self.saved = saved
        result, saved.result = saved.result, _snapshot(saved.result)
        return result

    def forward(self) -> None:
        raise GradientError("An operation made by withBackward has no forward-mode derivative.")

    def backward(self) -> None:
        inputs, outputs = self.saved.inputs, _as_tuple(self.saved.result)
        seeds = dr.opaque(_as_tuple(self.grad_out()))
        with dr.suspend_grad():
            gradients = _as_tuple(self.saved.backward(_snapshot(inputs), _snapshot(outputs), seeds))
        if len(gradients) != len(inputs):
            raise GradientError(
                f"The backward of withBackward returned {len(gradients)} gradients for "
                f"{len(inputs)} inputs. Return one for each, or None."
            )
        self.set_grad_in("inputs", tuple(map(_checked, range(len(inputs)), inputs, gradients)))

    def name(self) -> str:
        return "slang2drjit withBackward"


def _checked(number: int, value: Any, gradient: Any) -> Any:
    if gradient is None:
        return dr.grad([value])[0]  # zeros, since the value is detached
    if dr.is_array_v(value) and (
        not dr.is_array_v(gradient)
        or gradient.shape != value.shape
        or dr.type_v(gradient) != dr.type_v(value)
    ):
        raise GradientError(
            f"The backward of withBackward returned a {type_name(type(gradient))} of shape "
            f"{getattr(gradient, 'shape', ())} for input {number}, which is a "
            f"{type_name(type(value))} of shape {value.shape}."
        )
    return gradient
