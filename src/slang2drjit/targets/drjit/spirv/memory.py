"""Parts of composite values, at indices that may differ from lane to lane."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .builder import Builder, opposite
from .ir import Mask, Value
from .limits import Malformed
from .reader import Type

Leaves = tuple[Value, ...]

SHORT_COLUMN = 8  # up to this length, a chain of selects beats local memory


class Place(NamedTuple):
    """A part of a value."""

    type: Type
    starts: tuple[tuple[Value, int], ...]  # its first leaf, under each of some conditions
    element: Value | None  # its number within the arrays around it
    valid: Value


class Memory:
    def __init__(self, build: Builder, scalars_only: bool) -> None:
        """With `scalars_only`, no column but a constant table is ever indexed at run time."""
        self.build = build
        self._scalars_only = scalars_only

    def is_split(self, column: Value) -> bool:
        """Whether a column is always a pack of separate scalars."""
        return self._scalars_only or column.length <= SHORT_COLUMN

    def filled(self, type_: Type, defined: bool) -> Leaves:
        b = self.build
        scalars = [b.const(t, 0) if defined else b.undefined(t) for t, _ in type_.leaves]
        lengths = (length for _, length in type_.leaves)
        return tuple(b.uniform(x, n) if n else x for x, n in zip(scalars, lengths, strict=True))

    def construct(self, type_: Type, parts: Sequence[Leaves]) -> Leaves:
        if type_.kind != "array":
            return tuple(leaf for part in parts for leaf in part)
        return tuple(
            self.build.pack([x for leaf in leaves for x in self.elements(leaf)])
            for leaves in zip(*parts, strict=True)
        )

    def from_scalars(self, type_: Type, scalars: Iterator[Value]) -> Leaves:
        """Scalars come in the order of declaration, and an array's element by element."""
        if type_.kind == "scalar":
            return (next(scalars),)
        members = type_.members * (type_.count if type_.kind == "array" else 1)
        return self.construct(type_, [self.from_scalars(m, scalars) for m in members])

    def to_scalars(self, type_: Type, value: Leaves) -> Iterator[Value]:
        if not any(length for _, length in type_.leaves):
            yield from value
            return
        for i in range(type_.count or len(type_.members)):
            part = self.step(self.whole(type_), self.build.const("u32", i))
            yield from self.to_scalars(part.type, self.load(value, part))

    def whole(self, type_: Type) -> Place:
        return Place(type_, ((self.build.true, 0),), None, self.build.true)

    def step(self, place: Place, index: Value) -> Place:
        """The member or element at `index`, which is a u32."""
        b, type_ = self.build, place.type
        valid = b("and", place.valid, b("lt", index, type_.count or len(type_.members)))
        if type_.kind == "array":
            if place.element is not None:
                index = b("add", b("mul", place.element, type_.count), index)
            return Place(type_.members[0], place.starts, index, valid)
        if type_.kind == "struct":
            if not index.known:
                raise Malformed("a struct is indexed by a variable")
            skip = sum(len(member.leaves) for member in type_.members[: index.data])
            starts = tuple((condition, start + skip) for condition, start in place.starts)
            return Place(type_.members[index.data], starts, place.element, valid)
        member = type_.members[0]
        numbers = range(len(type_.members))
        starts = tuple(
            (b("and", condition, b("eq", index, i)), start + i * len(member.leaves))
            for condition, start in place.starts
            for i in numbers
            if not index.known or index.data == i
        )
        return Place(member, starts, place.element, valid)

    def load(self, value: Leaves, place: Place) -> Leaves:
        b, count = self.build, len(place.type.leaves)
        result = None
        for condition, start in place.starts:
            part = value[start : start + count]
            if place.element is not None:
                part = tuple(
                    self._read_part(column, place, length)
                    for column, (_, length) in zip(part, place.type.leaves, strict=True)
                )
            if condition is not b.true:
                others = result or self.filled(place.type, True)
                part = tuple(
                    self.choose(condition, *pair) for pair in zip(part, others, strict=True)
                )
            result = part
        return self.filled(place.type, True) if result is None else result

    def store(self, value: Leaves, place: Place, part: Leaves) -> Leaves:
        b, result = self.build, list(value)
        for condition, start in place.starts:
            for at, leaf in enumerate(part, start):
                if place.element is None:
                    result[at] = self.choose(condition, leaf, result[at])
                    continue
                first, valid = (
                    b("mul", place.element, leaf.length or 1),
                    b("and", condition, place.valid),
                )
                for i, element in enumerate(self.elements(leaf)):
                    result[at] = self._write(result[at], b("add", first, i), valid, element)
        return tuple(result)

    def elements(self, leaf: Value) -> Sequence[Value]:
        if leaf.op == "pack":
            return leaf.args
        b = self.build
        return [self._read(leaf, b.const("u32", i), b.true) for i in range(leaf.length)] or [leaf]

    def _read_part(self, column: Value, place: Place, length: int) -> Value:
        b = self.build
        first = b("mul", place.element, length or 1)
        elements = [self._read(column, b("add", first, i), place.valid) for i in range(length or 1)]
        return b.pack(elements) if length else elements[0]

    def _read(self, column: Value, index: Value, valid: Value) -> Value:
        b = self.build
        result = zero = b.const(column.type, 0)
        if valid is b.false or (index.known and index.data >= column.length):
            return zero
        if column.op == "pack":
            if index.known:
                return b("select", valid, column.args[index.data], zero)
            if column.data and column.length > SHORT_COLUMN:
                return b("lookup", column, index, valid, type=column.type)
            if self.is_split(column):
                for i, element in enumerate(column.args):
                    result = b("select", b("eq", index, i), element, result)
                return b("select", valid, result, zero)
        return b("read", column, index, valid, type=column.type)

    def _write(self, column: Value, index: Value, valid: Value, value: Value) -> Value:
        b = self.build
        if valid is b.false or (index.known and index.data >= column.length):
            return column
        if column.op != "pack" or not (index.known or self.is_split(column)):
            return b("write", column, index, b("and", b.active(), valid), value)
        elements = list(column.args)
        for i in [index.data] if index.known else range(column.length):
            elements[i] = b("select", b("and", valid, b("eq", index, i)), value, elements[i])
        return b.pack(elements)

    def choose(self, condition: Value, a: Value, b: Value) -> Value:
        if condition is self.build.true or a is b:
            return a
        if a.length and (blank := self.build.uniform(self.build.undefined(a.type), a.length)) in (
            a,
            b,
        ):
            return b if a is blank else a
        if not a.length:
            return self.build("select", condition, a, b)
        pairs = zip(self.elements(a), self.elements(b), strict=True)
        return self.build.pack(
            [x if x is y else self.build("select", condition, x, y) for x, y in pairs]
        )

    def join(self, condition: Value, a: Value, b: Value, masks: tuple[Mask, Mask]) -> Value:
        """`a` in the lanes of the first mask, where `condition` holds, and `b` in the second's."""
        if a.length and not a.op == b.op == "pack":
            # Writes leave the lanes of other paths alone, so one column can serve both paths.
            ours, theirs = _history(a, *masks), _history(b, *masks[::-1])
            if b in ours:
                return a
            if a in theirs:
                return b
            if ours[-1] is theirs[-1] and all(x.op == "write" for x in theirs[:-1]):
                for write in reversed(theirs[:-1]):
                    a = self.build("write", a, *write.args[1:])
                return a
        return self.choose(condition, a, b)


def _history(column: Value, own: Mask, other: Mask) -> list[Value]:
    """A column and its earlier states, as far back as they are the same in the `other` lanes."""
    states = [column]
    while column.op in ("write", "result") and (
        column.when[: len(own)] == own or any(opposite(x, y) for x in column.when for y in other)
    ):
        if column.op == "write":
            column = column.args[0]
        else:
            column = next(v.first for v in column.data.carried if v.result is column)
        states.append(column)
    return states
