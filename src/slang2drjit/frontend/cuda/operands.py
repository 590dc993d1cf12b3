"""What an expression of generated code stands for, and how to read and write it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...ir.builder import Builder
from ...ir.nodes import (
    FLOATS,
    NO_VIEW,
    NUMBERS,
    SCALARS,
    TRUE,
    Memory,
    Value,
    constant,
    is_structured,
)
from ...model.errors import GradientError
from .types import Type, Types, Unsupported

Pieces = tuple[str | Value, ...]  # C++, with values in it
_LONG_ARRAY = 64  # scalars; more are copied in a loop


class Values(NamedTuple):
    type: Type
    leaves: tuple[Value, ...]


class Place(NamedTuple):
    """A variable or a part of one: an element of each of some memories."""

    type: Type
    columns: tuple[Value, ...]
    at: tuple[Value, ...] = ()
    depth: int = 0  # of the call that declared it
    stopped: bool = False  # it holds no derivative
    is_stopped_buffer: bool = False
    is_element: bool = False  # of an array, so that a pointer to it can move along that


class Cell(NamedTuple):
    """Where a part of an element of a structured buffer starts."""

    buffer: Value
    at: tuple[Value, ...]
    offset: Value  # among the scalars of the element
    # Its address is left to C++, as a byte-address buffer may be passing for this type.
    is_whole: bool = True

    def access(self, type_: str) -> tuple[Value, ...]:
        """The arguments of a view's operation on a scalar there."""
        return self.buffer, self.buffer if type_ in FLOATS else NO_VIEW, *self.at, self.offset


class Lvalue(NamedTuple):
    """Memory that only C++ knows how to reach, unless it has a cell."""

    type: Type | None
    pieces: Pieces
    cell: Cell | None = None


class Element(NamedTuple):
    """An element of a plain view, or the part of it at `path`."""

    type: Type
    view: Value
    at: tuple[Value, ...]
    whole: Type
    path: str = ""

    def access(self, method: str, *more: Value) -> Pieces:
        return ("(", self.view, f").{method}<{self.whole.name}>(", *listed((*self.at, *more)), ")")


class Component(NamedTuple):
    """The one of a vector's components that a run-time index picks."""

    type: Type
    vector: Operand
    index: Value  # type: ignore[assignment]


class Address(NamedTuple):
    target: Operand


Operand = Values | Place | Lvalue | Element | Component | Address


def is_shared(target: Operand) -> bool:
    return isinstance(target, Place) and target.columns[0].data.space == "shared"


def listed(items: Iterable[Value | Pieces]) -> Pieces:
    pieces: list[str | Value] = []
    for item in items:
        pieces += ", ", *((item,) if isinstance(item, Value) else item)
    return tuple(pieces[1:])


def template(pieces: Pieces) -> tuple[str, list[Value]]:
    args = [piece for piece in pieces if isinstance(piece, Value)]
    numbers = iter(range(len(args)))
    texts = (p.replace("@", "@@") if isinstance(p, str) else f"@{next(numbers)}@" for p in pieces)
    return "".join(texts), args


class Operands:
    def __init__(self, types: Types) -> None:
        self.types, self.build = types, Builder()
        self.depth = 0  # of calls
        self.mutes: list[int] = []  # the depth of each open `no_diff` call

    def scalar(self, value: Value) -> Values:
        return Values(self.types.scalar(value.type), (value,))

    def zeros(self, type_: Type) -> Values:
        return Values(type_, tuple(constant(leaf, 0) for leaf in type_.leaves))

    def allocate(self, type_: Type) -> Place:
        columns = (self.build.alloc(leaf, Memory(shape)) for leaf, shape in type_.columns)
        return Place(type_, tuple(columns), depth=self.depth)

    def variable(self, type_: Type, source: Operand) -> Place:
        self.assign(place := self.allocate(type_), source)
        return place

    def text(self, op: str, type_: str, pieces: Pieces) -> Value:
        text, args = template(pieces)
        return self.build(op, *args, type=type_, data=text)

    def stop(self, operand: Operand, kinds: frozenset[str] = FLOATS) -> Operand:
        """Like a view, a buffer keeps its gradient unless it is stopped by itself."""
        if isinstance(operand, Place):
            return operand._replace(
                stopped=True, is_stopped_buffer=is_structured(operand.type.leaf)
            )
        if isinstance(operand, Lvalue) and (cell := operand.cell):
            return operand._replace(cell=cell._replace(buffer=self.build("stop", cell.buffer)))
        if not isinstance(operand, Values):
            return operand
        if is_structured(operand.type.leaf):
            return Values(operand.type, (self.build("stop", *operand.leaves),))
        leaves = (self.build("stop", x) if x.type in kinds else x for x in operand.leaves)
        return Values(operand.type, tuple(leaves))

    def member(self, base: Operand, number: int) -> Operand:
        assert not isinstance(base, Address) and base.type
        members = base.type.members
        member = members[number]
        found: Operand
        if isinstance(base, Values):
            start = sum(m.type.size for m in members[:number])
            found = Values(member.type, base.leaves[start : start + member.type.size])
        elif isinstance(base, Place):
            start = sum(len(m.type.columns) for m in members[:number])
            columns = base.columns[start : start + len(member.type.columns)]
            found = base._replace(type=member.type, columns=columns, is_element=False)
        elif member.hidden:
            return self.zeros(member.type)
        elif isinstance(base, Element):
            return base._replace(type=member.type, path=f"{base.path}.{member.name}")
        else:
            assert isinstance(base, Lvalue)
            cell = self._past(base, constant("u32", sum(m.type.size for m in members[:number])))
            found = Lvalue(member.type, (*base.pieces, f".{member.name}"), cell)
        return self.stop(found) if member.no_diff else found

    def _past(self, base: Lvalue, count: Value) -> Cell | None:
        if not base.cell:
            return None
        return base.cell._replace(offset=self.build("add", base.cell.offset, count), is_whole=False)

    def item(self, buffer: Values, index: Values) -> Lvalue:
        """An element of a structured buffer. The texels of a texture have several indices."""
        type_ = self.types.pointee(buffer.type)
        sizes = {leaf[1:] if leaf in NUMBERS else "" for leaf in type_.leaves}
        is_regular = sizes == {"32"} or (len(set(type_.leaves)) == 1 and "" not in sizes)
        cell = Cell(buffer.leaves[0], index.leaves, constant("u32", 0)) if is_regular else None
        return Lvalue(type_, ("(", *buffer.leaves, ")[", self.pack(index), "]"), cell)

    def element(self, base: Operand, index: Value) -> Operand:
        if isinstance(base, Address):
            return base.target if index.is_(0) else self._moved(base, index)
        type_ = base.type
        if type_ is None or type_.leaf:
            pointee = type_ and self.types.pointee(type_)
            return Lvalue(pointee, ("(", *self.pieces(base), ")[", index, "]"))
        if type_.kind == "vector":
            if index.known and 0 <= index.data < type_.size:
                return self.member(base, index.data)
            return Component(type_.members[0].type, base, index)
        if not (element := type_.element):
            raise Unsupported(f"a subscript of {type_.name}")
        if isinstance(base, Lvalue):
            skipped = self.build("mul", self.build.cast(index, "u32"), element.size)
            pieces = (*base.pieces, type_.subscript("")[:-1], index, "]")
            return Lvalue(element, pieces, self._past(base, skipped))
        if isinstance(base, Values) and index.known and 0 <= index.data < type_.length:
            return Values(element, base.leaves[index.data * element.size :][: element.size])
        place = base if isinstance(base, Place) else self.variable(type_, base)
        return place._replace(type=element, at=(*place.at, index), is_element=True)

    def _moved(self, address: Address, offset: Value) -> Operand:
        build, target = self.build, address.target
        if isinstance(target, Lvalue):
            return self.element(self.pointer(address), offset)
        if isinstance(target, Place) and target.is_element and len(target.at) == 1:
            index = build("add", build.cast(target.at[0], "i32"), build.cast(offset, "i32"))
            return target._replace(at=(index,))
        if isinstance(target, Place | Component) and not is_shared(target):
            raise self.stray_pointer()
        raise Unsupported("pointer arithmetic")

    def stray_pointer(self) -> Exception:
        """C++ cannot be left to follow it, since the variable is no longer laid out as it was."""
        return GradientError(
            f"{self.build.where}: a derivative cannot follow this pointer to a local variable. "
            "Use the variable itself, or pass it as an `inout` argument."
        )

    def parts(self, operand: Operand) -> list[Operand]:
        assert not isinstance(operand, Address) and operand.type
        elements = (self.element(operand, constant("u32", k)) for k in range(operand.type.length))
        return [*elements, *(self.member(operand, k) for k in range(len(operand.type.members)))]

    def pointer(self, address: Address) -> Values:
        target = address.target
        if not isinstance(target, Lvalue) or not target.type:
            raise Unsupported("a pointer to a local variable")
        type_ = self.types[f"{target.type.name} *"]
        return Values(type_, (self.text("text", type_.leaf, self.pieces(address)),))

    def load(self, operand: Operand) -> Values:
        if isinstance(operand, Values):
            return operand
        if isinstance(operand, Address):
            return self.pointer(operand)
        build, type_ = self.build, operand.type
        if type_ is None:
            raise Unsupported("a value of unknown type")
        if isinstance(operand, Component):
            value = constant(type_.leaf, 0)
            for k, component in enumerate(self.load(operand.vector).leaves):
                value = build("select", build("eq", operand.index, k), component, value)
        elif isinstance(operand, Place) and type_.leaf:
            value = build.load(operand.columns[0], *operand.at)
            if operand.is_stopped_buffer or (operand.stopped and value.type in FLOATS):
                value = build("stop", value)
        elif isinstance(operand, Lvalue) and operand.cell:
            if not type_.leaf:
                return self._load_parts(operand)
            value = build("view_load", *operand.cell.access(type_.leaf), type=type_.leaf, data="")
        elif isinstance(operand, Element) and operand.whole.leaf in SCALARS:
            value = build(
                "view_load", operand.view, NO_VIEW, *operand.at, type=type_.leaf, data="plain"
            )
        elif not isinstance(operand, Place) and (type_.leaf or type_.kind == "vector"):
            return self.unpack(
                type_, self.text("read", type_.leaf or type_.name, self._read(operand))
            )
        else:
            return self._load_parts(operand)
        return Values(type_, (value,))

    def _load_parts(self, operand: Place | Lvalue | Element) -> Values:
        assert operand.type
        leaves = (x for part in self.parts(operand) for x in self.load(part).leaves)
        return Values(operand.type, tuple(leaves))

    def _read(self, operand: Lvalue | Element) -> Pieces:
        if isinstance(operand, Lvalue):
            return operand.pieces
        return ("(", *operand.access("load"), f"){operand.path}")

    def number(self, operand: Operand) -> Value:
        loaded = self.load(operand)
        if loaded.type.leaf not in SCALARS:
            raise Unsupported(f"{loaded.type.name} as a number")
        return loaded.leaves[0]

    def convert(self, operand: Operand, type_: Type) -> Values:
        if isinstance(operand, Address) and getattr(operand.target, "type", None) is type_:
            operand = operand.target  # Slang's slip, when it saves `this` for a backward rule
        source = self.load(operand)
        if source.type.leaves == type_.leaves:
            return Values(type_, source.leaves)
        if source.type.is_numeric and type_.is_numeric and source.type.size in (1, type_.size):
            return self.gather(type_, source.leaves * (type_.size // source.type.size))
        if type_.is_pointer:
            cast = self.text("text", type_.leaf, (f"({type_.name})(", *self.pieces(source), ")"))
            return Values(type_, (cast,))
        raise Unsupported(f"{source.type.name} as {type_.name}")

    def gather(self, type_: Type, leaves: Sequence[Value]) -> Values:
        if len(leaves) != type_.size or not SCALARS.issuperset(x.type for x in leaves):
            raise Unsupported(f"these parts of {type_.name}")
        return Values(type_, tuple(map(self.build.cast, leaves, type_.leaves)))

    def assign(self, target: Operand, source: Operand) -> None:
        if isinstance(target, Values | Address) or target.type is None:
            raise Unsupported("an assignment to that")
        type_, build = target.type, self.build
        if type_.size > _LONG_ARRAY and isinstance(source, Place | Lvalue) and source.type is type_:
            if not type_.element:
                return self._assign_parts(target, source)
            with build.count(type_.length) as index:
                return self.assign(self.element(target, index), self.element(source, index))
        value = self.convert(source, type_)
        if isinstance(target, Component):
            self._assign_component(target, value)
        elif isinstance(target, Place) and type_.leaf:
            is_muted = any(target.depth <= depth < self.depth for depth in self.mutes)
            kinds = NUMBERS if is_muted else FLOATS if target.stopped else frozenset()
            stopped = self.stop(value, kinds) if kinds and type_.leaf in NUMBERS else value
            build.store(target.columns[0], *target.at, *self.load(stopped).leaves)
        elif isinstance(target, Lvalue) and (cell := target.cell):
            if not type_.leaf:
                return self._assign_parts(target, value)
            stored = self.load(self.stop(value)) if cell.buffer.op == "stop" else value
            (scalar,) = self.outgoing(stored).leaves
            build("view_store", *cell.access(type_.leaf), scalar, type="void", data="")
        elif isinstance(target, Place) or not (type_.leaf or type_.kind == "vector"):
            self._assign_parts(target, value)
        else:
            self._write(target, self.pack(self.outgoing(value)))

    def outgoing(self, value: Values) -> Values:
        """As it is stored to memory that outlives a `no_diff` call."""
        return self.load(self.stop(value, NUMBERS)) if self.mutes else value

    def _assign_parts(self, target: Operand, source: Operand) -> None:
        for part, value in zip(self.parts(target), self.parts(source), strict=True):
            if not isinstance(part, Values):  # a member of ours, in memory that is not
                self.assign(part, value)

    def _assign_component(self, target: Component, value: Values) -> None:
        for k, part in enumerate(self.parts(target.vector)):
            chosen = self.build("eq", target.index, k)
            is_private = isinstance(part, Place) and part.columns[0].op == "alloc"
            if is_private and not self.mutes:
                self.assign(
                    part,
                    self.scalar(self.build("select", chosen, *value.leaves, self.number(part))),
                )
            else:
                with self.build.when(chosen):
                    self.assign(part, value)

    def _write(self, target: Lvalue | Element, value: Value) -> None:
        if isinstance(target, Lvalue):
            self.text("write", "void", (*target.pieces, " = ", value))
        elif target.whole.leaf in SCALARS:
            at = target.at
            self.build("view_store", target.view, NO_VIEW, *at, value, type="void", data="plain")
        elif target.path:  # Slang's spelling of a pointer to the element
            self.text(
                "write", "void", ("(", *target.access("load"), f")->{target.path[1:]} = ", value)
            )
        else:
            self.text("write", "void", target.access("store", value))

    def pack(self, value: Values) -> Value:
        """As one value of its C++ type."""
        if value.type.leaf:
            return value.leaves[0]
        pairs = [(p, x) for p, x in zip(value.type.paths, value.leaves, strict=True) if p]
        pairs = [(path, x) for path, x in pairs if x.op != "undefined"]
        paths = tuple(path for path, _ in pairs)
        return self.build("pack", *(x for _, x in pairs), type=value.type.name, data=paths)

    def unpack(self, type_: Type, packed: Value) -> Values:
        if type_.leaf:
            return Values(type_, (packed,))
        leaves = (
            self.build("field", packed, type=leaf, data=path) if path else constant(leaf, 0)
            for path, leaf in zip(type_.paths, type_.leaves, strict=True)
        )
        return Values(type_, tuple(leaves))

    def pieces(self, operand: Operand) -> Pieces:
        """C++ for its value."""
        if isinstance(operand, Lvalue) and operand.type is None:
            return operand.pieces
        if not isinstance(operand, Address):
            return (self.pack(self.load(operand)),)
        target = operand.target
        if isinstance(target, Lvalue):
            if (cell := target.cell) and not cell.is_whole and target.type and target.type.leaf:
                is_float = target.type.leaf in FLOATS
                buffer = cell.buffer if is_float else self.build("stop", cell.buffer)
                whole = Element(target.type, buffer, (*cell.at, cell.offset), target.type)
                return whole.access("data_ptr_at")
            return ("(&", *target.pieces, ")")
        if isinstance(target, Element) and not target.path:
            return target.access("data_ptr_at")
        raise Unsupported("a pointer to a local variable")

    def choose(self, condition: Value, a: Values, b: Values) -> Values:
        if condition is TRUE:
            return a
        pairs = zip(a.leaves, self.convert(b, a.type).leaves, strict=True)
        return Values(a.type, tuple(self.build("select", condition, x, y) for x, y in pairs))
