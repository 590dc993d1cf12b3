"""`slang2drjit tune`."""

import argparse
import json
import math
import sys
from typing import Any

import drjit as dr
import numpy as np

from ..model import abi
from ..model import signature as sig
from ..model.errors import ArgumentError, suggest
from ..pickling import restore_member
from ..runtime.devices.select import device_getter
from ..runtime.kernels.tuning import tune
from ..runtime.values.dtypes import DTYPES, array_types
from ..runtime.values.views import check_shape
from . import loading


def run(arguments: argparse.Namespace) -> None:
    origin, name = loading.load(arguments), arguments.kernel.replace("::", ".")
    kernels = [f for f in origin.store.signature.functions if f.kind == "kernel"]
    names = [".".join((*kernel.scope, kernel.name)) for kernel in kernels]
    if name not in names:
        raise ArgumentError(f"{arguments.file} has no kernel '{name}'. {suggest(name, names)}")
    backend = arguments.backend or ("cuda" if dr.has_backend(dr.JitBackend.CUDA) else "llvm")
    device_getter(backend)  # says how to get a device that is missing
    indices = map(origin.store.signature.functions.index, kernels)
    overloads = [origin.store.kernel(i) for i, x in zip(indices, names, strict=True) if x == name]
    given = dict(loading.split(a, "=", "An argument is NAME=VALUE") for a in arguments.arguments)
    values = _values(overloads, given, array_types(backend, arguments.backward))
    total = arguments.total_size and loading.parse_shape(
        arguments.total_size, "--total-size takes N, WxH or WxHxD"
    )
    call = restore_member(origin, (*name.split("."),))(**values)
    print(f"Timing {name}() on {backend} ...", file=sys.stderr, flush=True)
    print(tune(call, totalSize=total))


def _values(overloads: list[sig.Function], given: dict[str, str], family: Any) -> dict[str, Any]:
    """Of the types of the first overload that can take them."""
    errors = []
    for kernel in overloads:
        types = {p.name: p.type for p in kernel.parameters}
        try:
            for key in given.keys() - types.keys():
                raise ArgumentError(
                    f"{kernel.name}() has no parameter '{key}'. {suggest(key, types)}"
                )
            return {key: _value(key, _json(x), types[key], family) for key, x in given.items()}
        except ArgumentError as error:
            errors.append(str(error))
    raise ArgumentError("\n".join(dict.fromkeys(errors)))


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text  # a shape, a file, or the case of an enum


def _value(name: str, value: Any, type_: sig.Type, family: Any) -> Any:
    if isinstance(type_, sig.Struct) and isinstance(value, dict):
        fields = {field.name: field.type for field in type_.fields}
        return {
            key: _value(f"{name}.{key}", item, fields[key], family) if key in fields else item
            for key, item in value.items()
        }
    if not isinstance(type_, sig.View):
        return value
    if isinstance(type_, sig.Holder) and type_.kind == "texels":
        raise ArgumentError(f"'{name}' is a texture. Tune this kernel with slang2drjit.tune().")
    scalar, length = abi.element_of(type_)
    dtype = DTYPES[scalar.name]
    if str(value).endswith(".npy"):
        try:
            array = np.load(value, allow_pickle=False)
        except (ValueError, EOFError):
            raise ArgumentError(f"'{name}': {value} is not a NumPy array of numbers.") from None
        if array.dtype != dtype.numpy:
            raise ArgumentError(f"'{name}' is {type_.name}, but {value} holds {array.dtype}.")
    else:
        shape = loading.parse_shape(str(value), f"'{name}' takes a .npy file or a shape")
        check_shape(shape, length, f"'{name}' is {type_.name}")
        # Integers are zeros, which are safe as indices.
        fill = np.random.default_rng(0).random if scalar.is_float else np.zeros
        array = fill(math.prod(shape) * length).astype(dtype.numpy)
        array = array.reshape(*shape, *[length] * (length > 1))
    if not dtype.suffix:
        return array
    tensor = getattr(family, f"TensorX{dtype.suffix}")(array)
    has_gradient = type_.differentiable or (abi.is_structured(type_) and scalar.is_float)
    dr.set_grad_enabled(tensor, has_gradient)  # only the AD types take this up
    return tensor
