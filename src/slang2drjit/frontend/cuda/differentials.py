"""Match the leaves of a type with those of its `Differential`."""

from collections.abc import Iterator

from ...ir.nodes import FLOATS
from ...model.errors import GradientError
from ..markers.fields import derivative_member
from .types import Member, Type, stem


def pairs(type_: Type, differential: Type, where: object) -> list[tuple[int, int]]:
    """The place of each leaf of the type that has one in the differential, and of that one."""

    def match(primal: Type, other: Type, i: int, j: int) -> Iterator[tuple[int, int]]:
        if primal.name.startswith("AnyValue"):
            raise GradientError(
                f"{where}: a DifferentialPair of an interface type is not supported. Make the "
                "function generic, or pass the fields."
            )
        if primal.leaf or other.leaf or primal.is_numeric:
            if primal.size != other.size:
                raise GradientError(f"{where}: a Differential does not have its type's shape.")
            yield from ((i + k, j + k) for k in range(primal.size))
        elif primal.element and other.element:
            for k in range(primal.length):
                starts = i + k * primal.element.size, j + k * other.element.size
                yield from match(primal.element, other.element, *starts)
        else:
            for mine, theirs in _members(primal, other):
                starts = i + _start(primal, mine), j + _start(other, theirs)
                yield from match(mine.type, theirs.type, *starts)

    return list(match(type_, differential, 0, 0))


def _members(primal: Type, other: Type) -> Iterator[tuple[Member, Member]]:
    mine, theirs = ([m for m in x.members if not m.hidden] for x in (primal, other))
    if primal.name.startswith("Tuple_") and primal is not other:
        # Its differential leaves out what has none, and numbers the rest anew.
        for member in theirs:
            while mine and not _fits(mine[0].type, member.type):
                del mine[0]
            yield from ((found, member) for found in mine[:1])
            del mine[:1]
        return
    for member in (m for m in mine if not m.no_diff):
        # Slang writes `x` and `x_` alike. Such fields are in the same order on both sides.
        name = stem(derivative_member(member.name))
        alike = (m for m in theirs if stem(derivative_member(m.name)) == name)
        if found := member if primal is other else next(alike, None):
            theirs.remove(found)
            yield member, found


def _fits(primal: Type, other: Type) -> bool:
    if primal.leaf or other.leaf:
        return primal.leaf == other.leaf and primal.leaf in FLOATS
    return primal.kind == other.kind and primal.has_floats


def _start(struct: Type, member: Member) -> int:
    return sum(m.type.size for m in struct.members[: struct.members.index(member)])
