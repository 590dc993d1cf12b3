"""Recognise pointers, buffers, and the types of our own modules, among reflected types."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...model import signature as sig

_MEMORY = re.compile(
    r"(?:DescriptorHandle<)?(?P<writable>RW)?(?P<kind>Ptr|StructuredBuffer|ByteAddressBuffer)\b"
    r"(?:<(?P<element>.*?)(?:, Access\.(?P<access>\w+), AddressSpace\.Device)?"
    r", (?:Default|Scalar)DataLayout>)?>?"
)
_TEXTURE = re.compile(r"(?:RW)?Texture(?:(?P<dimensions>[123])D|Cube)(?P<layers>Array)?<")
_KINDS = {"Ptr": "pointer", "StructuredBuffer": "structured", "ByteAddressBuffer": "bytes"}
_WORD, _FLOAT = sig.Scalar("uint"), sig.Scalar("float")


def buffer_named(name: str, find: Callable[[str], sig.Type | None]) -> sig.Type | None:
    """The pointer, buffer or handle that Slang prints as `name`, if it is one."""
    if not (found := _MEMORY.fullmatch(name)):
        return None
    kind = _KINDS[found["kind"]]
    writable = bool(found["writable"]) or found["access"] == "ReadWrite"
    if kind == "bytes":
        return sig.Buffer(_WORD, False, name, kind, writable, 1, True, True)
    element = found["element"] and find(re.sub(r"^Atomic<(.*)>$", r"\1", found["element"]))
    if not element:
        return None
    name = re.sub(r"(, Access.ReadWrite, AddressSpace.Device)?, DefaultDataLayout", "", name)
    name = re.sub(r"vector<(\w+), ?([234])>", r"\1\2", name)
    scalars, padded = _scalars(element)
    is_uniform, sizes = len(set(scalars)) == 1, {scalar.size for scalar in scalars}
    if not scalars or (padded and (kind == "pointer" or not (is_uniform or sizes == {4}))):
        return sig.Opaque(name)
    if is_uniform:
        return sig.Buffer(
            scalars[0], False, name, kind, writable, len(scalars), False, _paired(element), padded
        )
    if (size := sum(scalar.size for scalar in scalars)) % 4:
        return sig.Opaque(name)
    # Words that may be floats count as floats, since a gradient has the type of its values.
    word = _FLOAT if kind == "structured" and sizes == {4} and _FLOAT in scalars else _WORD
    return sig.Buffer(word, False, name, kind, writable, size // 4, True, padded=padded)


def _scalars(type_: sig.Type) -> tuple[list[sig.Scalar], bool]:
    """In order, or none if it holds anything else; and whether CUDA leaves gaps between them."""
    scalars: list[sig.Scalar] = []
    size, padded = 0, False

    def place(part: sig.Type) -> int:
        """Returns its alignment, or 0 if it is not made of numbers."""
        nonlocal size, padded
        start = size
        if isinstance(part, sig.Scalar | sig.Enum):
            scalars.append(part.base if isinstance(part, sig.Enum) else part)
            alignment = scalars[-1].size
            size += alignment
        elif alignments := [place(member) for member in _members(part)]:
            alignment = max(alignments) * all(alignments)
            if isinstance(part, sig.Vector) and part.element.name == "half":
                alignment = 4 if part.length > 1 else 2
            elif isinstance(part, sig.Vector) and part.length != 3:
                alignment = min(size - start, 16)
        else:
            return 0
        padded |= bool(alignment and start % alignment + size % alignment)
        return alignment

    return scalars if place(type_) else [], padded


def _paired(type_: sig.Type) -> bool:
    if isinstance(type_, sig.Struct) and any(field.no_diff for field in type_.fields):
        return False
    return sig.is_differentiable(type_) and all(map(_paired, set(_members(type_))))


def _members(type_: sig.Type) -> Iterator[sig.Type]:
    if isinstance(type_, sig.Struct):
        yield from (field.type for field in type_.fields)
    elif isinstance(type_, sig.Matrix):
        yield from [sig.Vector(type_.element, type_.columns)] * type_.rows
    elif isinstance(type_, sig.Vector | sig.Array) and type_.length <= 1 << 16:
        yield from [type_.element] * type_.length


def holder_named(name: str, fields: Sequence[sig.Variable]) -> sig.View | None:
    """Our textures and networks are structs of one view, which is named for their kind."""
    if len(fields) != 1 or not fields[0].name.startswith("s2d_"):
        return None
    view, kind = fields[0].type, fields[0].name.removeprefix("s2d_")
    if not isinstance(view, sig.View):
        return None
    if texture := _TEXTURE.match(name):
        name = re.sub(r"vector<(\w+), ?([234])>", r"\1\2", name)
        dimensions = int(texture["dimensions"] or 2)
        if isinstance(view, sig.Buffer):
            return replace(view, spelling=name, dimensions=dimensions + bool(texture["layers"]))
        channels = int((re.findall(r"(\d+)\]? ?>", name) or "1")[0])
        return sig.Holder(view.element, True, name, kind, (dimensions, channels))
    return sig.Holder(view.element, True, name, kind, tuple(map(int, re.findall(r"\b\d+\b", name))))
