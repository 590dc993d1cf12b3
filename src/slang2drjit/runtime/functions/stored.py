"""Copy the values that an export stores out of Dr.Jit."""

from collections.abc import Mapping
from typing import Any

import drjit as dr
import numpy as np

from ...model import signature as sig
from ...model.errors import ArgumentError
from ...model.leaves import FunctionLeaf, inputs, leaves
from ...targets.shaders.layout import Stored
from ..values.dtypes import backend_of
from . import arguments
from .views import View


def default_backend() -> str:
    return "cuda" if dr.has_backend(dr.JitBackend.CUDA) else "llvm"


def stored_values(function: sig.Function, values: Mapping[str, Any]) -> dict[str, list[Stored]]:
    """The leaves of each value, which is checked as the argument of a call is."""
    title, found = f"{function.full_name}()", {}
    for p in (p for p in inputs(function) if p.name in values):
        parts: list[Any] = []
        arguments.splitter(title, p.name, p.type)(values[p.name], parts)
        found[p.name] = [_copied(title, *x) for x in zip(leaves(function, p), parts, strict=True)]
    return found


def _copied(title: str, leaf: FunctionLeaf, value: Any) -> Stored:
    family = arguments.family_of(title, [value], backend_of(type(value)) or default_backend())
    convert = arguments.converter(title, leaf, family, value)
    value = convert(value) if convert else value
    if isinstance(value, View):
        return Stored(value.data.numpy(), value.shape)
    if len(value) != 1:
        raise ArgumentError(
            f"{title}: '{leaf.path}' has {len(value)} values, but an export stores one. Declare it "
            "as a view to store them all, or as a parameter that is left open."
        )
    return Stored(np.array([value[0]]))
