"""Match the leaves of a type with those of its `Differential`."""

from collections.abc import Iterator

from ...ir.nodes import FLOATS
from ...model.errors import GradientError
from .program import Program
from .types import Member, Type, stem


def pairs(
    program: Program, type_: Type, differential: Type, where: object
) -> list[tuple[int, int]]:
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
            for mine, theirs in _members(program, primal, other):
                starts = i + _start(primal, mine), j + _start(other, theirs)
                yield from match(mine.type, theirs.type, *starts)

    return list(match(type_, differential, 0, 0))


def _members(program: Program, primal: Type, other: Type) -> Iterator[tuple[Member, Member]]:
    mine, theirs = ([m for m in x.members if not m.hidden] for x in (primal, other))
    if primal.name.startswith("Tuple_") and primal is not other:
        # Its differential leaves out what has none, and numbers the rest anew.
        for member in theirs:
            while mine and not _fits(mine[0].type, member.type):
                del mine[0]
            yield from ((found, member) for found in mine[:1])
            del mine[:1]
        return
    by_name = {stem(member.name): member for member in theirs}
    for member in mine:
        name = stem(member.name)
        if primal.name in program.code.structs:
            place = program.declared_at(primal.name)
            name = program.fields.derivative_member(stem(primal.name), name, place)
        if name in by_name and not member.no_diff:
            yield member, by_name[name]


def _fits(primal: Type, other: Type) -> bool:
    if primal.leaf or other.leaf:
        return primal.leaf == other.leaf and primal.leaf in FLOATS
    return primal.kind == other.kind and primal.has_floats


def _start(struct: Type, member: Member) -> int:
    return sum(m.type.size for m in struct.members[: struct.members.index(member)])
