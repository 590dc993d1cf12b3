"""The C++ types of generated code, as trees of scalars."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...ir.nodes import FLOATS, SCALARS, VIEW
from .syntax import Code

C_NAMES = {"bool": "bool", "f16": "__half", "f32": "float", "f64": "double"}
C_NAMES |= {"i8": "int8_t", "u8": "uint8_t", "i16": "int16_t", "u16": "uint16_t"}
C_NAMES |= {"i32": "int", "u32": "uint", "i64": "longlong", "u64": "ulonglong"}
_KINDS = {name: kind for kind, name in C_NAMES.items()}
_KINDS |= {"char": "i8", "uchar": "u8", "short": "i16", "ushort": "u16", "int32_t": "i32"}
_KINDS |= {"uint32_t": "u32", "int64_t": "i64", "uint64_t": "u64", "size_t": "u64"}
_KINDS |= {"unsigned": "u32", "unsigned int": "u32", "WarpMask": "u32"}
_IN_VECTORS = C_NAMES | {"i8": "char", "u8": "uchar", "i16": "short", "u16": "ushort"}
_ARRAYS = re.compile(r"FixedArray<| *, \d+> *")
_QUALIFIERS = re.compile(
    r'\b(?:const|static|__device__|__shared__|__global__|__noinline__|__forceinline__)\b|extern "C"'
)
# Members that we add. C++ never sees them, so a value that comes from it has zeros there.
STOPPED, TWIN, HALVES, DOUBLES = "?stopped", "?twin", "?halves", "?doubles"


class Unsupported(Exception):
    """The code is not understood, so it has to be run as it is."""


class Member(NamedTuple):
    name: str
    type: Type
    no_diff: bool = False

    @property
    def hidden(self) -> bool:
        return self.name[0] == "?"


@dataclass(eq=False)
class Type:
    """A vector is a struct of its components, and a matrix an array of its rows."""

    name: str
    kind: str  # leaf, vector, struct, matrix or array
    leaf: str = ""  # its type in the IR
    members: tuple[Member, ...] = ()
    element: Type | None = None
    length: int = 0

    @cached_property
    def size(self) -> int:
        if self.element:
            return self.length * self.element.size
        return 1 if self.leaf else sum(member.type.size for member in self.members)

    @cached_property
    def leaves(self) -> tuple[str, ...]:
        if self.element:
            return self.element.leaves * self.length
        return (self.leaf,) if self.leaf else tuple(x for m in self.members for x in m.type.leaves)

    @cached_property
    def columns(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """In memory, each leaf of an array's element has an array to itself: type and shape."""
        if self.element:
            return tuple((leaf, (self.length, *shape)) for leaf, shape in self.element.columns)
        if self.leaf:
            return ((self.leaf, ()),)
        return tuple(x for m in self.members for x in m.type.columns)

    @property
    def is_numeric(self) -> bool:
        return self.leaf in SCALARS or self.kind in ("vector", "matrix")

    @property
    def is_pointer(self) -> bool:
        return self.leaf.endswith("*")

    @cached_property
    def has_floats(self) -> bool:
        return any(leaf in FLOATS for leaf, _ in self.columns)

    @cached_property
    def words(self) -> tuple[bool, ...]:
        """For each leaf, whether it is of an interface value, and so may hold a float's bits."""
        if self.leaf or self.name.startswith("AnyValue"):
            return (not self.leaf,) * self.size
        return tuple(x for _, part in self.parts() for x in part.words)

    def has(self, name: str) -> bool:
        return any(member.name == name for member in self.members)

    def index(self, name: str) -> int:
        for number, member in enumerate(self.members):
            if member.name == name:
                return number
        raise Unsupported(f"{self.name} has no {name}")

    def subscript(self, index: object) -> str:
        return f"{'.rows' * (self.kind == 'matrix')}[{index}]"

    def parts(self) -> Iterator[tuple[str | None, Type]]:
        """Each member or element, with its path in C++ if it has one."""
        for k in range(self.length):
            assert self.element
            yield self.subscript(k), self.element
        yield from ((None if m.hidden else f".{m.name}", m.type) for m in self.members)

    @cached_property
    def paths(self) -> tuple[str | None, ...]:
        """Of each leaf."""
        if self.leaf:
            return ("",)
        return tuple(
            None if step is None or rest is None else step + rest
            for step, part in self.parts()
            for rest in part.paths
        )

    def views(self, start: int = 0) -> Iterator[int]:
        """Where each DiffTensorView starts among the leaves. Its gradient comes next."""
        if self.has(STOPPED):
            yield start
        elif any(leaf == VIEW for leaf, _ in self.columns):
            for _, part in self.parts():
                yield from part.views(start)
                start += part.size

    @cached_property
    def twins(self) -> tuple[int, ...]:
        """Of an address, or an array of them: the leaves that say where its gradient is."""
        if self.element:
            starts = range(0, self.size, self.element.size or 1)
            return tuple(start + k for start in starts for k in self.element.twins)
        count = self.members[-1].type.size if self.has(TWIN) else 0
        return tuple(range(self.size - count, self.size))

    @cached_property
    def without_twins(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(self.size)) - set(self.twins)))


VOID = Type("void", "struct")


def stem(name: str) -> str:
    """Without the number that Slang adds to every name."""
    return re.sub(r"_\d+$", "", name)


class Types:
    def __init__(self, code: Code, is_no_diff: Callable[[str, str], bool]) -> None:
        self._code, self._is_no_diff = code, is_no_diff
        self._known = {"void": VOID}
        self._paired = dict(self._addresses())

    def _addresses(self) -> Iterator[tuple[str, str]]:
        """Each `IDifferentiablePtrType` that crosses a marker, with its `Differential`."""
        for name, definition in self._code.functions.items():
            if stem(name) in ("s2d_leaveAddress", "s2d_enterAddress"):
                spelled = " ".join((definition.result, *definition.types.values()))
                for pair in re.findall(r"\bDiffPair_\w+", spelled):
                    types = [
                        _ARRAYS.sub("", type_).strip() for type_, _ in self._code.structs[pair]
                    ]
                    yield types[0], types[-1]

    def __getitem__(self, spelling: str) -> Type:
        if spelling not in self._known:
            name = re.sub(r" (?=[,>])", "", " ".join(_QUALIFIERS.sub("", spelling).split()))
            name = re.sub(r" ?\*", " *", name)
            self._known[spelling] = self[name] if name != spelling else self._read(name)
        return self._known[spelling]

    def is_named(self, name: str) -> bool:
        return name in _KINDS or name in self._code.structs

    def scalar(self, kind: str) -> Type:
        return self[C_NAMES.get(kind, kind)]

    def like(self, type_: Type, kind: str) -> Type:
        """A scalar, vector or matrix of the same shape."""
        if type_.kind == "vector":
            return self[f"{_IN_VECTORS[kind]}{type_.size}"]
        if type_.element:
            return self[f"Matrix<{C_NAMES[kind]}, {type_.length}, {type_.element.size}>"]
        return self.scalar(kind)

    def pointee(self, type_: Type) -> Type:
        if found := re.fullmatch(r"(?:RW)?StructuredBuffer<(.*)>|(.*) \*", type_.name):
            return self[found[1] or found[2]]
        raise Unsupported(f"{type_.name} is no pointer")

    def _read(self, name: str) -> Type:
        if name in _KINDS:
            return Type(name, "leaf", _KINDS[name])
        if (found := re.fullmatch(r"(\w+)([1-4])", name)) and found[1] in _KINDS:
            return Type(name, "vector", members=self._components(found[1], found[2]))
        if (found := re.fullmatch(r"Matrix<(\w+), ?(\d), ?(\d)>", name)) and found[1] in _KINDS:
            row = self[_IN_VECTORS[_KINDS[found[1]]] + found[3]]
            return Type(name, "matrix", element=row, length=int(found[2]))
        if found := re.fullmatch(r"FixedArray<(.*), ?(\d+)>", name):
            return Type(name, "array", element=self[found[1]], length=int(found[2]))
        if name not in self._code.structs:
            return Type(name, "leaf", name)
        return Type(name, "struct", members=(*self._members(name), *self._hidden(name)))

    def _members(self, name: str) -> tuple[Member, ...]:
        return tuple(
            Member(field, self[type_], self._is_no_diff(name, field))
            for type_, field in self._code.structs[name]
        )

    def _components(self, element: str, count: str) -> tuple[Member, ...]:
        return tuple(Member(name, self[element]) for name in "xyzw"[: int(count)])

    def _hidden(self, name: str) -> Iterator[Member]:
        if stem(name) == "DiffTensorView":
            yield Member(STOPPED, self["bool"])
        elif twin := self._paired.get(name):
            yield Member(TWIN, Type(twin, "struct", members=self._members(twin)))
        elif found := re.fullmatch(r"AnyValue(\d+)", name):
            # An interface value is kept as words, and a half or a double is cut up to fit them.
            for member, element, size in ((HALVES, "__half", 2), (DOUBLES, "double", 8)):
                if element in self._code.text and int(found[1]) >= size:
                    yield Member(member, self[f"FixedArray<{element}, {int(found[1]) // size}>"])
