"""What `help()` and an editor's completion see of a Slang callable."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from ..model import signature as sig


def python_signature(
    overloads: Iterable[Sequence[sig.Variable]], positional: bool
) -> inspect.Signature:
    """The parameters of all overloads, with their Slang types as annotations."""
    types: dict[str, dict[str, None]] = {}
    defaulted: set[str] = set()
    for variables in overloads:
        for variable in variables:
            types.setdefault(variable.name, {})[variable.type.name] = None
            defaulted |= {variable.name} if variable.has_default and positional else set()
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if positional else inspect.Parameter.KEYWORD_ONLY
    parameters, optional = [], False
    for name, spellings in types.items():
        optional |= name in defaulted
        default = ... if optional else inspect.Parameter.empty
        # A Slang name may be a Python keyword, which the constructor refuses.
        parameter = inspect.Parameter(
            "name", kind, default=default, annotation=" | ".join(spellings)
        )
        parameter._name = name  # type: ignore[attr-defined]
        parameters.append(parameter)
    return inspect.Signature(parameters)


def docstring(
    module: sig.ModuleSignature, overloads: Iterable[sig.Function | sig.EntryPoint]
) -> str:
    """Each declaration, with its place and its `///` comment."""
    parts = []
    for overload in overloads:
        function = overload.header if isinstance(overload, sig.EntryPoint) else overload
        comment = module.comment((*function.scope, function.name), function.location.line)
        parts.append(f"{comment}\n\n{overload}  // {function.location}".lstrip())
    return ("\n\n" if any("\n" in part for part in parts) else "\n").join(parts)


def describe_class(cls: Any, declaration: sig.TypeDeclaration, module: sig.ModuleSignature) -> None:
    path, type_ = (*declaration.scope, declaration.name), declaration.type
    if isinstance(type_, sig.Struct):
        cls.__signature__ = python_signature([type_.fields], True)
    names = [f.name for f in type_.fields] if isinstance(type_, sig.Struct) else dict(type_.cases)
    members = [f"{name}: {text}" for name in names if (text := module.comment((*path, name)))]
    cls.__doc__ = "\n".join([module.comment(path), "", *members]).strip() or None
