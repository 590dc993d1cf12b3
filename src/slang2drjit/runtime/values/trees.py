"""Visit the arrays of a PyTree."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import drjit as dr


def field_names(value: Any) -> list[str]:
    """Of a dataclass or a Dr.Jit struct; of anything else, none."""
    if dataclasses.is_dataclass(kind := type(value)):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "DRJIT_STRUCT", ()))


def map_arrays(tree: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """A copy of a PyTree, with `change` applied to each flat array and tensor."""
    kind = type(tree)
    if dr.is_array_v(tree):
        if dr.is_tensor_v(tree) or dr.depth_v(tree) == 1:
            return change(name, tree) if dr.is_jit_v(tree) else tree
        changed = kind(tree)
        for i in range(len(tree)):
            changed[i] = map_arrays(tree[i], f"{name}[{i}]", change)
        return changed
    if isinstance(tree, list | tuple):
        items = [map_arrays(item, f"{name}[{i}]", change) for i, item in enumerate(tree)]
        return kind(*items) if hasattr(tree, "_fields") else kind(items)
    if isinstance(tree, dict):
        return {key: map_arrays(item, f"{name}[{key!r}]", change) for key, item in tree.items()}
    fields = field_names(tree)
    changed = copy.copy(tree) if fields else tree
    for field in fields:
        object.__setattr__(
            changed, field, map_arrays(getattr(tree, field), f"{name}.{field}", change)
        )
    return changed


def real_arrays(tree: Any, name: str) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def note(path: str, x: Any) -> Any:
        found.append((path, x))
        return x

    map_arrays(tree, name, note)
    return [(path, x) for path, x in found if dr.is_float_v(x)]
