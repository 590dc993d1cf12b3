"""Frozen descriptions of what a Slang module declares, and their JSON form."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

_T = TypeVar("_T")
_RECORDS: dict[str, type] = {}
GLOBAL = "global."  # starts the keyword of a global that a parameter hides
# A "stage" is the entry point of a shader other than a compute shader.
FunctionKind = Literal["function", "kernel", "torch_entry", "stage", "method", "mutating"]


def record(cls: type[_T]) -> type[_T]:
    """Let a dataclass pass through `to_json` and `from_json`."""
    _RECORDS[cls.__name__] = cls
    return cls


def to_json(value: object) -> bytes:
    """Serialise records, tuples and JSON's own scalars."""

    def tagged(item: Any) -> dict[str, Any]:
        if not is_dataclass(item):
            raise TypeError(f"{item!r} is not a record")
        return {"is": type(item).__name__, **{f.name: getattr(item, f.name) for f in fields(item)}}

    return json.dumps(value, default=tagged, separators=(",", ":")).encode()


def from_json(data: bytes) -> Any:
    def frozen(item: Any) -> Any:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    def revive(item: dict[str, Any]) -> Any:
        return _RECORDS[item.pop("is")](**{name: frozen(v) for name, v in item.items()})

    return frozen(json.loads(data, object_hook=revive))


# Every type has a `name`: its spelling in Slang.


@record
@dataclass(frozen=True)
class Scalar:
    name: str

    @property
    def is_float(self) -> bool:
        return self.name in ("half", "float", "double")

    @property
    def size(self) -> int:
        """In bytes."""
        named = {"bool": 1, "half": 2, "double": 8}
        return named.get(self.name) or int("".join(filter(str.isdigit, self.name)) or 32) // 8


@record
@dataclass(frozen=True)
class Vector:
    element: Scalar
    length: int

    @property
    def name(self) -> str:
        return f"{self.element.name}{self.length}"


@record
@dataclass(frozen=True)
class Matrix:
    element: Scalar
    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"{self.element.name}{self.rows}x{self.columns}"


@record
@dataclass(frozen=True)
class Array:
    element: Type
    length: int

    @property
    def name(self) -> str:
        return f"Array<{self.element.name}, {self.length}>"


@record
@dataclass(frozen=True)
class Enum:
    name: str
    base: Scalar
    cases: tuple[tuple[str, int], ...]


@record
@dataclass(frozen=True)
class Struct:
    name: str  # with namespaces and generic arguments
    fields: tuple[Variable, ...]
    differentiable: bool = False
    rearranged: bool = False  # never set, but format 1 of bundles and pickles has it
    namesake: int = 0  # how many structs of this name other modules declared before it


@record
@dataclass(frozen=True)
class View:
    element: Type
    differentiable: bool

    @property
    def name(self) -> str:
        return f"{'Diff' if self.differentiable else ''}TensorView<{self.element.name}>"


@record
@dataclass(frozen=True)
class Buffer(View):
    """A pointer, a buffer or its handle: a view of rank 1, with `width` scalars to an element."""

    spelling: str
    kind: str  # "pointer", "structured" or "bytes"
    writable: bool
    width: int
    raw: bool  # its scalars are of several types, so it takes the bytes of any array
    paired: bool = False  # Slang gives every scalar of an element a derivative
    padded: bool = False  # CUDA leaves gaps in an element, and shaders and Python do not
    dimensions: int = 0  # of the RW texture that it holds the texels of, if it does

    @property
    def name(self) -> str:
        return self.spelling


@record
@dataclass(frozen=True)
class Holder(View):
    """A struct of ours around one DiffTensorView, which Python passes in its place."""

    spelling: str
    kind: str  # "texels", "mlp", "half_mlp", "hash_grid" or "weights"
    sizes: tuple[int, ...]  # a texture's dimensions and channels, or the generic arguments

    @property
    def name(self) -> str:
        return self.spelling

    @property
    def layers(self) -> list[tuple[int, int]]:
        """The inputs and outputs of each, in an MLP."""
        inputs, width, outputs, depth = self.sizes[:4]
        return [(inputs, width), *[(width, width)] * (depth - 1), (width, outputs)]

    @property
    def weight_count(self) -> int:
        if self.kind == "hash_grid":
            _, levels, features, log2_size = self.sizes
            return levels * features << log2_size
        return self.sizes[0] if self.kind == "weights" else sum(o * i + o for i, o in self.layers)


@record
@dataclass(frozen=True)
class Opaque:
    """A type that no Python value can stand for."""

    name: str
    cause: str = field(default="", compare=False)  # where that is not the type itself


Type = Scalar | Vector | Matrix | Array | Enum | Struct | View | Opaque
UNINSTANTIATED = Opaque("...")  # of each field of a generic struct that has no arguments yet


def is_differentiable(type_: Type) -> bool:
    """Whether Slang passes a value of this type as a `DifferentialPair`."""
    if isinstance(type_, Vector | Matrix | Array):
        return is_differentiable(type_.element)
    if isinstance(type_, Scalar):
        return type_.is_float
    return isinstance(type_, Struct) and type_.differentiable


@record
@dataclass(frozen=True)
class Variable:
    """A parameter or a field."""

    name: str
    type: Type
    no_diff: bool = False
    direction: Literal["in", "out", "inout"] = "in"
    has_default: bool = False
    for_interface: bool = False  # a field of an interface type, with the struct that it is given
    is_global: bool = False  # a shader parameter, which is passed to whatever uses it

    @property
    def differentiable(self) -> bool:
        return not self.no_diff and is_differentiable(self.type)


@record
@dataclass(frozen=True)
class Location:
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def short(self) -> str:
        return f"{os.path.basename(self.path)}:{self.line}"


@record
@dataclass(frozen=True)
class Shader:
    """What makes a function a shader's entry point."""

    stage: str
    threads: tuple[int, int, int]
    parameters: tuple[Variable, ...]  # with those that the launch supplies
    semantics: tuple[tuple[str, str, Type], ...]  # of each supplied parameter or field, by path


@record
@dataclass(frozen=True)
class Function:
    """A kernel, a plain function or a method."""

    name: str
    scope: tuple[str, ...]  # the namespaces and structs around it
    parameters: tuple[Variable, ...]
    result: Type | None
    differentiable: bool  # it has a derivative attribute
    location: Location
    module_path: str  # the main file of its module, from which it is always visible
    kind: FunctionKind = "function"
    suffix: str = ""  # follows the name where Slang must tell two overloads apart
    # False in the first release's bundles, where only what the source marked has a derivative.
    needs_no_marks: bool = False
    # It stands for its gradient in each of these parameters in turn, whose type `result` then is.
    gradients: tuple[str, ...] = ()
    shader: Shader | None = None

    @property
    def has_derivatives(self) -> bool:
        return self.differentiable or self.needs_no_marks

    @property
    def full_name(self) -> str:
        return "::".join((*self.scope, self.name))

    @property
    def global_numbers(self) -> dict[str, int]:
        """Among its inputs, by their names in `ModuleSignature.globals`."""
        inputs = enumerate(p for p in self.parameters if p.direction != "out")
        return {p.name.removeprefix(GLOBAL): number for number, p in inputs if p.is_global}

    def __str__(self) -> str:
        parameters = ", ".join(
            f"{'' if p.direction == 'in' else p.direction + ' '}{p.type.name} {p.name}"
            for p in self.parameters
        )
        return f"{self.result.name if self.result else 'void'} {self.full_name}({parameters})"


@record
@dataclass(frozen=True)
class TypeDeclaration:
    """A struct or enum. A generic struct has its field names, with opaque types."""

    name: str
    scope: tuple[str, ...]
    type: Struct | Enum
    location: Location | None = None  # None in the first release's bundles
    module_path: str = ""


@record
@dataclass(frozen=True)
class Constant:
    name: str
    scope: tuple[str, ...]
    type: Type
    value: int | None  # an integer that the front end folded; anything else has to be evaluated
    location: Location
    module_path: str


@record
@dataclass(frozen=True)
class Step:
    """A statement of an entry point. `frontend/host_code.py` describes the expressions."""

    kind: Literal["set", "dispatch", "return"]
    name: str  # of the local, or of the kernel
    values: tuple[Any, ...]
    line: int
    sizes: tuple[Any, ...] = ()  # a dispatch's own grid and block


@record
@dataclass(frozen=True)
class EntryPoint:
    header: Function
    results: str  # as they are written
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return self.results + str(self.header).removeprefix("void")


@record
@dataclass(frozen=True)
class ModuleSignature:
    functions: tuple[Function, ...]
    types: tuple[TypeDeclaration, ...]
    constants: tuple[Constant, ...]
    generics: tuple[tuple[str, ...], ...] = ()  # scope and name of each function that is generic
    entry_points: tuple[EntryPoint, ...] = ()
    globals: tuple[Variable, ...] = ()  # shader parameters, in the order of Slang's layout
    comments: tuple[tuple[tuple[str, ...], int, str], ...] = ()  # path, line and `///` text

    def comment(self, path: tuple[str, ...], line: int | None = None) -> str:
        """Of the declaration at `line`, or else of all that have this scope and name."""
        found = self._comments.get(tuple(re.sub("<.*>", "", ".".join(path)).split(".")), {})
        return "\n\n".join(found.values()) if line is None else found.get(line, "")

    @cached_property
    def _comments(self) -> dict[tuple[str, ...], dict[int, str]]:
        by_path: dict[tuple[str, ...], dict[int, str]] = {}
        for path, line, text in self.comments:
            by_path.setdefault(path, {})[line] = text
        return by_path
