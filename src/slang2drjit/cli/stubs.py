"""`slang2drjit stubs`: describe a module as one class, for editors and type checkers.

The stub's own names start with an underscore, so that no Slang name hides one.
"""

import argparse
import keyword
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..model import signature as sig
from ..model.leaves import inputs, outputs
from ..pickling import Origin
from . import loading
from .inspect import callable_functions, returned_views

Path = tuple[str, ...]

_HEADER = """\
# Written by `slang2drjit stubs` from {source!a}.
# mypy: disable-error-code="overload-cannot-match, overload-overlap"
import builtins as _b
import enum as _enum
import typing as _t

_Size: _t.TypeAlias = tuple[int, int, int]

class _Namespace(type):
    def __getitem__(cls, name: str) -> _t.Any: ...

class _Launchable:
    def launchRaw(self, blockSize: _Size = ..., gridSize: _Size = ...) -> _t.Any: ...
    def launchTotal(self, blockSize: _Size = ..., totalSize: _Size = ...) -> _t.Any: ...
    def autoLaunch(self, totalSize: int | tuple[int, ...] | None = None) -> _t.Any: ...
"""


def run(arguments: argparse.Namespace) -> None:
    origin = loading.load(arguments, bundles=True)
    path = loading.output_path(arguments, "_slang.pyi")
    if not arguments.output:  # it has to be a name that can be imported
        path = path.with_stem(re.sub(r"\W|^(?=\d)", "_", path.stem))
    loading.write(path, Stub(origin).text().encode())
    print(f"Wrote {path}. Import its class Module under TYPE_CHECKING, and annotate with it.")


@dataclass
class _Scope:
    base: str = "(metaclass=_Namespace)"
    lines: list[str] = field(default_factory=list)
    comment: str = ""
    inner: "defaultdict[str, _Scope]" = field(default_factory=lambda: defaultdict(_Scope))

    def render(self, name: str) -> Iterator[str]:
        inner = (line for n, s in self.inner.items() if _usable(n) for line in s.render(n))
        yield f"class {name}{self.base}:"
        yield from (
            f"    {line}" for line in [*_docstring(self.comment), *inner, *self.lines] or ["..."]
        )


class Stub:
    def __init__(self, origin: Origin) -> None:
        self._origin, self._signature = origin, origin.store.signature
        self._root = _Scope("", ["def __getitem__(self, name: _b.str) -> _t.Any: ..."])
        self._classes = {
            t.type.name: ".".join(("_Module", *t.scope, t.name))
            for t in self._signature.types
            if all(map(_usable, (*t.scope, t.name)))
        }
        self._aliases: dict[str, None] = {}
        self._kernels: list[str] = []

    def text(self) -> str:
        signature = self._signature
        for declaration in signature.types:
            self._type(declaration)
        for constant in (c for c in signature.constants if _usable(c.name)):
            self._attribute((*constant.scope, constant.name), f": {_plain(constant.type)}")
        entries = [entry.header for entry in signature.entry_points]
        groups: dict[Path, list[sig.Function]] = defaultdict(list)
        for function in callable_functions(self._origin.store):
            groups[(*function.scope, function.name)].append(function)
        for header in entries:  # one hides any kernel of its name
            groups[(*header.scope, header.name)] = [
                e for e in entries if e.full_name == header.full_name
            ]
        groups |= {path: [] for path in signature.generics}
        for path, overloads in groups.items():
            if not _usable(path[-1]):
                continue
            if overloads and (overloads[0].kind == "kernel" or overloads[0] in entries):
                self._kernel(path, overloads)
            else:
                self._function(path, overloads)
        return "\n".join(
            (
                _HEADER.format(source=os.path.basename(self._origin.store.path)),
                "# Many Python types can stand for each of these.",
                *(f"{alias}: _t.TypeAlias = _t.Any" for alias in self._aliases),
                "",
                *self._kernels,
                *self._root.render("Module"),
                "",
                "_Module: _t.TypeAlias = Module",
                "",
            )
        )

    def _scope(self, path: Path) -> _Scope:
        scope = self._root
        for name in path:
            scope = scope.inner[name]
        return scope

    def _attribute(self, path: Path, rest: str) -> None:
        if _usable(path[-1]):
            comment = _docstring(self._signature.comment(path))
            self._scope(path[:-1]).lines += [path[-1] + rest, *comment]

    def _type(self, declaration: sig.TypeDeclaration) -> None:
        path, type_ = (*declaration.scope, declaration.name), declaration.type
        scope = self._scope(path)
        scope.base = "(_enum.IntEnum)" if isinstance(type_, sig.Enum) else ""
        scope.comment = self._signature.comment(path)
        if isinstance(type_, sig.Enum):
            for name, value in type_.cases:
                ignored = "  # type: ignore" * (name == "name")  # it hides Enum.name
                self._attribute((*path, name), f" = {value}{ignored}")
            return
        for member in type_.fields:
            self._attribute((*path, member.name), f": {self._result(member.type)}")
        scope.lines.append(f"def __init__({self._parameters(type_.fields, True)}) -> None: ...")

    def _function(self, path: Path, overloads: Sequence[sig.Function]) -> None:
        lines = self._scope(path[:-1]).lines
        if not overloads:
            self._attribute(path, ": _t.Callable[..., _t.Any]")
        is_method = any(function.kind != "function" for function in overloads)
        for function in overloads:
            results = [self._result(variable.type) for variable in outputs(function)] or ["None"]
            result = results[0] if len(results) == 1 else f"_b.tuple[{', '.join(results)}]"
            lines += ["@_t.overload"] * (len(overloads) > 1) + ["@_b.staticmethod"] * (
                not is_method
            )
            lines.append(
                f"def {path[-1]}({self._parameters(inputs(function), is_method)}) -> {result}:"
            )
            lines += self._body(path, function, function)

    def _kernel(self, path: Path, overloads: Sequence[sig.Function]) -> None:
        name = f"_Kernel_{'__'.join(path)}"
        self._attribute(path, f": {name}")
        lines = [f"fwd: {name}", f"bwd: {name}"] * any(k.has_derivatives for k in overloads)
        for kernel in overloads:
            returned = returned_views(self._origin, kernel) if kernel.kind == "kernel" else None
            words = [
                f"{p.name}: {self._alias(p.type)}{' = ...' * (p.name in (returned or ()))}"
                for p in kernel.parameters
                if _usable(p.name)
            ]
            rest = ["**_others: _t.Any"] * (len(words) < len(kernel.parameters))
            words = ["_self", "/", *["*"] * bool(words), *words, *rest]
            lines += ["@_t.overload"] * (len(overloads) > 1)
            shown = next((e for e in self._signature.entry_points if e.header == kernel), kernel)
            lines += [f"def __call__({', '.join(words)}) -> _Launchable:"]
            lines += self._body(path, kernel, shown)
        self._kernels += [*_Scope("", lines).render(name), ""]

    def _body(self, path: Path, function: sig.Function, shown: object) -> list[str]:
        comment = self._signature.comment(path, function.location.line)
        return [f"    {line}" for line in _docstring(f"{comment}\n\n{shown}".lstrip())]

    def _parameters(self, variables: Sequence[sig.Variable], has_self: bool) -> str:
        """One whose name Python keeps for itself can be given only by position."""
        words, optional = ["_self"] * has_self, False
        positional = len(words)
        for variable in variables:
            optional |= variable.has_default
            name = variable.name if _usable(variable.name) else f"_{len(words)}"
            words.append(f"{name}: {self._alias(variable.type)}{' = ...' * optional}")
            positional = positional if name == variable.name else len(words)
        return ", ".join([*words[:positional], *["/"] * bool(positional), *words[positional:]])

    def _alias(self, type_: sig.Type) -> str:
        alias = f"_{re.sub(r'[^A-Za-z0-9]+', '_', type_.name).strip('_') or 'generic'}_"
        self._aliases[alias] = None
        return alias

    def _result(self, type_: sig.Type) -> str:
        is_known = isinstance(type_, sig.Struct) and type_.name in self._classes
        return self._classes[type_.name] if is_known else self._alias(type_)


def _docstring(text: str) -> list[str]:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"""{escaped}"""'.split("\n") if text else []


def _usable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")


def _plain(type_: sig.Type) -> str:
    """The Python type of a constant."""
    if isinstance(type_, sig.Scalar):
        return "_b.float" if type_.is_float else "_b.bool" if type_.name == "bool" else "_b.int"
    if isinstance(type_, sig.Vector | sig.Array):
        return f"_b.tuple[{_plain(type_.element)}, ...]"
    return "_t.Any"
