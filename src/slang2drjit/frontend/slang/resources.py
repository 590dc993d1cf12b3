"""Recognise pointers, buffers, and the types of our own modules, among reflected types."""

import re
from collections.abc import Callable, Iterator, Sequence

from ...model import signature as sig

_MEMORY = re.compile(
    r"(?:DescriptorHandle<)?(?P<writable>RW)?(?P<kind>Ptr|StructuredBuffer|ByteAddressBuffer)\b"
    r"(?:<(?P<element>.*?)(?:, Access\.(?P<access>\w+), AddressSpace\.Device)?"
    r", DefaultDataLayout>)?>?"
)
_KINDS = {"Ptr": "pointer", "StructuredBuffer": "structured", "ByteAddressBuffer": "bytes"}
_WORD = sig.Scalar("uint")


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
    scalars = _packed(element)
    if scalars and len(set(scalars)) == 1:
        return sig.Buffer(
            scalars[0], False, name, kind, writable, len(scalars), False, _paired(element)
        )
    if scalars and not (size := sum(scalar.size for scalar in scalars)) % 4:
        return sig.Buffer(_WORD, False, name, kind, writable, size // 4, True)
    return sig.Opaque(name)


def _packed(type_: sig.Type) -> list[sig.Scalar] | None:
    """The scalars of a type in order, if CUDA lays them out with no gaps."""
    scalars: list[sig.Scalar] = []
    size = 0

    def place(part: sig.Type) -> int:
        """Returns its alignment, or 0 if it needs a gap."""
        nonlocal size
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
        return alignment if alignment and not start % alignment + size % alignment else 0

    return scalars if place(type_) else None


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


def holder_named(name: str, fields: Sequence[sig.Variable]) -> sig.Holder | None:
    """Our textures and networks are structs of one view, which is named for their kind."""
    if len(fields) != 1 or not fields[0].name.startswith("s2d_"):
        return None
    view, kind = fields[0].type, fields[0].name.removeprefix("s2d_")
    if not isinstance(view, sig.View):
        return None
    if kind == "texels":
        name = re.sub(r"vector<(\w+), ?([234])>", r"\1\2", name)
        sizes = int(name[len("Texture")]), int((re.findall(r"(\d+)\]? ?>", name) or "1")[0])
        return sig.Holder(view.element, True, name, kind, sizes)
    return sig.Holder(view.element, True, name, kind, tuple(map(int, re.findall(r"\b\d+\b", name))))
