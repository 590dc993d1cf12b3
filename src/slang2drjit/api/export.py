"""`export`: a function and its fitted values, as shaders that other programs run."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any

from ..build.export import exported_files
from ..build.export_folder import write_folder
from ..build.store.source import SourceStore
from ..model import signature as sig
from ..model.errors import ArgumentError, UnsupportedCapability, suggest
from ..model.leaves import inputs
from ..runtime.functions.function import SlangFunction
from ..runtime.functions.stored import stored_values
from ..targets.shaders import layout
from ..targets.shaders.dialects import TARGETS
from ..targets.shaders.preview import SIGNATURES, roles


def export(
    function: Callable[..., Any],
    folder: str | os.PathLike[str],
    /,
    targets: str | Iterable[str] = tuple(TARGETS),
    preview: str | None = None,
    **fixed: Any,
) -> None:
    """Write a Slang function or bound method to `folder`, as a shader for each of `targets`.

    The object's fields and the `fixed` arguments are stored in `data.bin`. The other parameters
    stay open. `preview` is "image", "material" or "surface", and adds a page that draws it.
    """
    positional: tuple[Any, ...] = ()
    if isinstance(function, partial):  # which is also what `grad` gives for a bound method
        positional, fixed, function = function.args, function.keywords | fixed, function.func
    if isinstance(function, MethodType) and isinstance(function.__func__, SlangFunction):
        positional, function = (function.__self__, *positional), function.__func__
    if not isinstance(function, SlangFunction):
        raise ArgumentError(
            f"export() takes a plain Slang function or a bound method, but got {function!r:.100}. "
            "For a kernel, move what one thread computes into a function."
        )
    export_with(function, positional, fixed, folder, targets, preview)


def export_with(
    function: SlangFunction,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    folder: Any,
    targets: Any,
    kind: Any,
) -> None:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(
            f"export(): the folder must be a str or a PathLike, not {folder!r:.100}."
        )
    targets = (
        list(targets) if isinstance(targets, Iterable) and type(targets) is not str else [targets]
    )
    for target in targets:
        _require_one_of(target, TARGETS, "target")
    if kind is not None:
        _require_one_of(kind, SIGNATURES, "preview")
    if not isinstance(source := function._library.store, SourceStore):
        raise UnsupportedCapability(
            f"{source.path} is a bundle. Load its source to export from it."
        )
    chosen, values = _choose(function, positional, named, kind)
    write_folder(Path(os.fsdecode(folder)), exported_files(source, chosen, values, targets, kind))


def _require_one_of(name: Any, choices: Mapping[str, Any], what: str) -> None:
    if not isinstance(name, str) or name not in choices:
        raise ArgumentError(f"export() has no {what} {name!r:.100}. {suggest(name, choices)}")


def _choose(
    function: SlangFunction, positional: Sequence[Any], named: Mapping[str, Any], kind: str | None
) -> tuple[sig.Function, dict[str, list[layout.Stored]]]:
    """The one overload that the values and the preview fit."""
    if not function._declared:
        raise ArgumentError(
            f"export(): {function.__name__}() is generic. Name its arguments, as in "
            f'module["{function.__name__}<float>"].'
        )
    fitting, errors = [], []
    # As in a call, a global that is not read may be passed.
    global_names = [x.name for x in function._library.store.signature.globals]
    for number, declared in enumerate(function._declared):
        try:
            fixed = _by_name(declared, positional, named)
            _check_names(function._library.store.with_globals(declared), fixed, global_names)
            _check_open(declared, fixed)
            found = function._overload(number, declared, (), fixed).function
            _check_open(found, fixed)  # which now has the globals that it reads
            if kind:
                roles(found, [p for p in inputs(found) if p.name not in fixed], kind)
            fitting.append((found, stored_values(found, fixed)))
        except (ArgumentError, UnsupportedCapability) as error:
            errors.append(error)
    if len(fitting) > 1:
        places = {found.location for found, _ in fitting}
        listed = function._list([f for f in function._declared if f.location in places])
        raise ArgumentError(f"export(): more than one overload fits. Use:{listed}")
    if not fitting:
        reasons = "".join(f"\n  {error}" for error in errors)
        raise errors[0] if len(errors) == 1 else ArgumentError(f"No overload fits:{reasons}")
    return fitting[0]


def _title(function: sig.Function) -> str:
    return f"{function.full_name}() ({function.location})"


def _by_name(
    function: sig.Function, positional: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    title = _title(function)
    found = dict(zip((p.name for p in inputs(function)), positional, strict=False))
    if len(found) < len(positional):
        raise ArgumentError(f"{title} was given more arguments than it has parameters.")
    for name in found.keys() & named.keys():
        raise ArgumentError(f"{title} was given '{name}' twice.")
    return {**found, **named}


def _check_names(function: sig.Function, given: Iterable[str], others: Iterable[str]) -> None:
    names = [*(p.name for p in inputs(function)), *others]
    for name in (x for x in given if x not in names):
        raise ArgumentError(f"{_title(function)} has no parameter '{name}'. {suggest(name, names)}")


def _check_open(function: sig.Function, fixed: Mapping[str, Any]) -> None:
    for p in (p for p in inputs(function) if p.name not in fixed):
        for path, part in layout.fields(p.name, p.type):
            if isinstance(part, sig.View | sig.Struct | sig.Opaque):
                remedy = (
                    "Export the method of an object" if p.name == "this" else f"Pass {p.name}=..."
                )
                raise ArgumentError(
                    f"{_title(function)}: '{path}' is {part.name}, which cannot stay open in a "
                    f"shader. {remedy} to store it."
                )
