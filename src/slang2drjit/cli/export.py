"""`slang2drjit export`."""

import argparse
import functools
import re
import zipfile
import zlib
from typing import Any

import drjit as dr
import numpy as np

from ..api.export import export_with
from ..model import signature as sig
from ..model.abi import element_of
from ..model.errors import ArgumentError, suggest
from ..model.leaves import inputs, parts
from ..pickling import Origin
from ..runtime.functions.function import SlangFunction
from ..runtime.values.dtypes import DTYPES
from ..runtime.values.textures import is_sampler
from ..targets.shaders import layout
from ..targets.shaders.dialects import TARGETS
from . import loading

_FILTERS = {"linear": dr.FilterMode.Linear, "nearest": dr.FilterMode.Nearest}
_WRAPS = {"clamp": dr.WrapMode.Clamp, "repeat": dr.WrapMode.Repeat, "mirror": dr.WrapMode.Mirror}


def run(arguments: argparse.Namespace) -> None:
    origin = loading.load(arguments)
    function = _function(origin, arguments.function.replace("::", "."))
    values = _Values(origin, arguments.values)
    targets = [x.strip() for x in ",".join(arguments.target or TARGETS).split(",")]
    export_with(function, (), values.of(function), arguments.output, targets, arguments.preview)
    print(arguments.output)


def _function(origin: Origin, name: str) -> SlangFunction:
    try:
        if "<" in name or "(" in name:
            found = origin.instance(name)
        else:
            found = functools.reduce(getattr, name.split("."), origin.module)
    except AttributeError:
        found = None
    if not isinstance(found, SlangFunction):
        plain = (f for f in origin.store.signature.functions if f.kind != "kernel")
        names = [".".join((*f.scope, f.name)) for f in plain]
        raise ArgumentError(f"{origin.store.path} has no function '{name}'. {suggest(name, names)}")
    return found


def _read(path: str) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    # A .npy file gives a TypeError, or in Python 3.10 an AttributeError.
    except (ValueError, EOFError, TypeError, AttributeError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(
            f"{path} is not a .npz file of numbers and strings. Write it with numpy.savez."
        ) from None


class _Values:
    """The arrays of a file, which has them by the names that `layout.json` uses."""

    def __init__(self, origin: Origin, path: str | None) -> None:
        self._origin = origin
        self._title, self._arrays = path or "--values", _read(path) if path else {}
        self._known: list[str] = []

    def of(self, function: SlangFunction) -> dict[str, Any]:
        """For the first overload that can take them."""
        errors = []
        for declared in function._declared:
            try:
                return self._fixed(declared)
            except ArgumentError as error:
                errors.append(str(error))
        if errors:
            raise ArgumentError("\n".join(dict.fromkeys(errors)))
        return {}

    def _fixed(self, function: sig.Function) -> dict[str, Any]:
        parameters = [*inputs(self._origin.store.with_globals(function))]
        taken = {p.name for p in parameters}
        # Which globals a function reads may depend on the structs that its interfaces are given.
        parameters += (x for x in self._origin.store.signature.globals if x.name not in taken)
        self._known = [p.name for p in parameters if p.name != "this"]
        chosen = (p for p in parameters if p.name == "this" or self._has(p.name))
        fixed = {p.name: self._value(layout.prefix_of(p, function), p.type) for p in chosen}
        for key in sorted(self._arrays.keys() - self._known):
            raise ArgumentError(
                f"{self._title} has '{key}', but {function.full_name}() does not. "
                f"{suggest(key, self._known)}"
            )
        return fixed

    def _has(self, name: str) -> bool:
        return any(key == name or key.startswith((f"{name}.", f"{name}[")) for key in self._arrays)

    def _array(self, name: str, type_: sig.Type) -> Any:
        if name not in self._arrays:
            raise ArgumentError(f"{self._title} has no '{name}', which is {type_.name}.")
        return self._arrays[name]

    def _value(self, name: str, type_: sig.Type) -> Any:
        self._known.append(name)
        if layout.is_sampler(type_):
            return self._sampler(name, str(self._arrays.get(name, "linear,clamp")))
        if isinstance(type_, sig.Opaque):  # an interface, for which the file names a struct
            type_ = self._origin.struct_named(str(self._array(name, type_)))
        if isinstance(type_, sig.Struct) and is_sampler(type_):  # combined with its texture
            return tuple(self._value(f"{name}.{x.name}", x.type) for x in type_.fields)
        if isinstance(type_, sig.Struct):
            return self._struct(name, type_)
        if isinstance(type_, sig.Array) and layout.shape_of(type_) is None:
            return [self._value(name + step, part) for step, part in parts(type_)]
        array = self._array(name, type_)
        if isinstance(type_, sig.View):
            return self._view(name, type_, array)
        # A scalar that was saved from Dr.Jit has an axis of length 1 for its one lane.
        has_lane = array.shape == (*(layout.shape_of(type_) or ()), 1)
        return (array[..., 0] if has_lane else array).tolist()

    def _struct(self, name: str, struct: sig.Struct) -> Any:
        fields = {f"{name}.{field.name}".lstrip("."): field for field in struct.fields}
        self._known += fields
        needed = {path: f for path, f in fields.items() if self._has(path) or not f.has_default}
        values = {field.name: self._value(path, field.type) for path, field in needed.items()}
        return self._origin.struct_class(struct)(**values)

    def _view(self, name: str, view: sig.View, array: Any) -> Any:
        wanted = DTYPES[element_of(view)[0].name].numpy
        if isinstance(view, sig.Buffer) and view.raw:
            return array
        is_texture = isinstance(view, sig.Holder) and view.kind == "texels"
        if is_texture and (integer := re.search(r"<(u?int)", view.name)):
            wanted = DTYPES[integer[1]].numpy
        is_real = np.dtype(wanted).kind == "f"
        if array.dtype.kind not in "biuf" or not (
            is_real or np.array_equal(array.astype(wanted), array)
        ):
            raise ArgumentError(f"'{name}' is {view.name}, which cannot hold those {array.dtype}.")
        if is_texture and is_real and array.dtype.kind != "f":
            raise ArgumentError(
                f"'{name}' is {view.name}. Save its texels as floats, not {array.dtype}."
            )
        return np.ascontiguousarray(array, wanted)

    def _sampler(self, name: str, text: str) -> Any:
        filter_, _, wrap = (word.strip() for word in text.partition(","))
        if filter_ not in _FILTERS or wrap not in _WRAPS:
            raise ArgumentError(
                f"'{name}' is a sampler, and takes a string such as \"linear,repeat\": "
                f"{' or '.join(_FILTERS)}, and then {' or '.join(_WRAPS)}."
            )
        return _FILTERS[filter_], _WRAPS[wrap]
