"""`export`: a function and its fitted values, as shaders that other programs run."""

import os
from collections.abc import Callable, Iterable, Mapping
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
    if isinstance(function, MethodType) and isinstance(function.__func__, SlangFunction):
        fixed, function = fixed | {"this": function.__self__}, function.__func__
    if not isinstance(function, SlangFunction):
        raise ArgumentError(
            f"export() takes a plain Slang function or a bound method, but got {function!r:.100}. "
            "For a kernel, move what one thread computes into a function."
        )
    export_with(function, fixed, folder, targets, preview)


def export_with(
    function: SlangFunction, fixed: Mapping[str, Any], folder: Any, targets: Any, kind: Any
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
    chosen, values = _choose(function, dict(fixed), kind)
    write_folder(Path(os.fsdecode(folder)), exported_files(source, chosen, values, targets, kind))


def _require_one_of(name: Any, choices: Mapping[str, Any], what: str) -> None:
    if not isinstance(name, str) or name not in choices:
        raise ArgumentError(f"export() has no {what} {name!r:.100}. {suggest(name, choices)}")


def _choose(
    function: SlangFunction, fixed: dict[str, Any], kind: str | None
) -> tuple[sig.Function, dict[str, list[layout.Stored]]]:
    """The one overload that the values and the preview fit."""
    if not function._declared:
        raise ArgumentError(
            f"export(): {function.__name__}() is generic. Name its arguments, as in "
            f'module["{function.__name__}<float>"].'
        )
    fitting, errors = [], []
    for number, declared in enumerate(function._declared):
        try:
            _check_names(function._library.store.with_globals(declared), fixed)
            found = function._overload(number, declared, (), fixed).function
            if kind:
                roles(found, [p for p in inputs(found) if p.name not in fixed], kind)
            fitting.append((found, stored_values(found, fixed)))
        except (ArgumentError, UnsupportedCapability) as error:
            errors.append(error)
    if len(fitting) > 1:
        listed = "".join(f"\n  {found}" for found, _ in fitting)
        raise ArgumentError(
            f"export(): more than one overload fits. Export a function that calls one:{listed}"
        )
    if not fitting:
        reasons = "".join(f"\n  {error}" for error in errors)
        raise errors[0] if len(errors) == 1 else ArgumentError(f"No overload fits:{reasons}")
    return fitting[0]


def _check_names(function: sig.Function, fixed: Mapping[str, Any]) -> None:
    title, names = (
        f"{function.full_name}() ({function.location})",
        [p.name for p in inputs(function)],
    )
    for name in fixed:
        if name not in names:
            raise ArgumentError(f"{title} has no parameter '{name}'. {suggest(name, names)}")
    for p in (p for p in inputs(function) if p.name not in fixed):
        for path, part in layout.fields(p.name, p.type):
            if isinstance(part, sig.View | sig.Struct | sig.Opaque):
                remedy = (
                    "Export the method of an object" if p.name == "this" else f"Pass {p.name}=..."
                )
                raise ArgumentError(
                    f"{title}: '{path}' is {part.name}, which cannot stay open in a shader. "
                    f"{remedy} to store it."
                )
