"""Match a kernel's flattened parameters with the C++ types that Slang gave them."""

from collections.abc import Iterator

from ...frontend.cuda.syntax import Code
from ...model import abi
from ...model import signature as sig
from ...model.errors import UnsupportedCapability
from . import values

_SCALARS = {"half": "__half"}
_VECTORS = {"half": "__half", "int8_t": "char", "uint8_t": "uchar", "int16_t": "short"}
_VECTORS |= {"uint16_t": "ushort", "int64_t": "longlong", "uint64_t": "ulonglong"}


def cuda_type(type_: sig.Type) -> str:
    """Of a scalar or a vector."""
    if isinstance(type_, sig.Vector):
        return f"{_VECTORS.get(type_.element.name, type_.element.name)}{type_.length}"
    return _SCALARS.get(type_.name, type_.name)


class Arguments:
    def __init__(self, code: Code, kernel: sig.Function) -> None:
        self._code = code
        self._kernel = kernel
        self.layout = abi.Layout(kernel)
        self._slots = {leaf.path: slot for slot, leaf in enumerate(self.layout.views)}
        self._scalars = {leaf.path: number for number, leaf in enumerate(self.layout.scalars)}

    def value(self, number: int, type_: str) -> values.Value:
        """The views in a parameter, for the flow analysis."""
        return {
            path: frozenset([index])
            for path, scalar, index in self._parameter(number, type_)
            if scalar is None
            and (not self._buffer(index) or abi.Handle(index).slot in self.layout.buffers)
        }

    def leaves(self, number: int, type_: str) -> Iterator[tuple[str, sig.Scalar | None, int]]:
        """Each one's path in C++, with its type and number, or with None and its handle."""
        for path, scalar, index in self._parameter(number, type_):
            yield "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path), scalar, index

    def expression(self, number: int, type_: str) -> str:
        """C++ that builds a parameter from the launch's arguments."""
        assignments = []
        for place, scalar, index in self.leaves(number, type_):
            source = f"s2d_scalar<{cuda_type(scalar)}>" if scalar else "s2d_view"
            if not scalar and (buffer := self._buffer(index)):
                size = abi.element_of(buffer)[0].size * buffer.width * (buffer.kind != "bytes")
                width = buffer.width if abi.Handle(index).slot in self.layout.buffers else 1
                source = f"s2d_memory<{size}, {width}, {int(buffer.padded)}>"
            assignments.append(f"value{place} = {source}(s2d, {index});")
        return f"[&] {{ {type_} value; {' '.join(assignments)} return value; }}()"

    def _buffer(self, handle: int) -> sig.Buffer | None:
        type_ = self.layout.views[abi.Handle(handle).slot].type
        return type_ if isinstance(type_, sig.Buffer) else None

    def _parameter(
        self, number: int, type_: str
    ) -> Iterator[tuple[values.Path, sig.Scalar | None, int]]:
        parameter = self._kernel.parameters[number]
        if not (isinstance(parameter.type, sig.Array) or parameter.is_global):
            return self._leaves((parameter.name,), parameter.type, (), type_)
        boxed, field = self._code.structs[type_][-1]
        return self._leaves((parameter.name,), parameter.type, (field,), boxed)

    def _leaves(
        self, path: abi.Path, type_: sig.Type, place: values.Path, cpp: str
    ) -> Iterator[tuple[values.Path, sig.Scalar | None, int]]:
        """Each leaf's place in C++, with its type and number, or with None and its handle."""
        if isinstance(type_, sig.Holder) or abi.texture_rank(type_):
            ((cpp, member),) = self._code.structs[cpp]
            place = (*place, member)
        if isinstance(type_, sig.View) and type_.differentiable:
            (_, primal), (wrapper, diff) = self._code.structs[cpp]
            yield (*place, primal), None, abi.values_of(self._slots[path])
            gradient = (*place, diff, self._code.structs[wrapper][0][1])
            yield gradient, None, abi.gradient_of(self._slots[path])
        elif isinstance(type_, sig.View):
            yield place, None, abi.values_of(self._slots[path])
        elif isinstance(type_, sig.Scalar | sig.Enum):
            yield place, type_.base if isinstance(type_, sig.Enum) else type_, self._scalars[path]
        elif isinstance(type_, sig.Vector):
            for i in range(type_.length):
                steps = ("xyzw"[i],) if type_.length > 1 or cpp.endswith("1") else ()
                yield from self._leaves((*path, i), type_.element, (*place, *steps), "")
        elif isinstance(type_, sig.Matrix):
            row = sig.Vector(type_.element, type_.columns)
            for i in range(type_.rows):
                yield from self._leaves((*path, i), row, (*place, "rows", i), "1")
        elif isinstance(type_, sig.Array):
            element = cpp.removeprefix("FixedArray<").rpartition(",")[0].strip()
            for i in range(type_.length):
                yield from self._leaves((*path, i), type_.element, (*place, i), element)
        elif isinstance(type_, sig.Struct):
            fields = [field for field in type_.fields if not _is_empty(field.type)]
            members = self._code.structs.get(cpp, [])
            if len(members) != len(fields):
                raise UnsupportedCapability(
                    f"{self._kernel.name}() ({self._kernel.location}): {type_.name} has fields "
                    "that cannot be seen, as when a struct inherits from another. Make the base "
                    "a field."
                )
            for field, (member_type, member) in zip(fields, members, strict=True):
                yield from self._leaves(
                    (*path, field.name), field.type, (*place, member), member_type
                )


def _is_empty(type_: sig.Type) -> bool:
    """Slang leaves such a field out."""
    if isinstance(type_, sig.Array):
        return _is_empty(type_.element)
    return isinstance(type_, sig.Struct) and all(_is_empty(field.type) for field in type_.fields)
