"""What the flow analysis knows of a value: which views it holds, and which simple integers.

A value maps paths (field names and array indices; () is the value itself) to atoms. What has no
entry holds no view, and is an unknown number.
"""

from operator import add, mul, sub
from typing import NamedTuple

Step = str | int | None  # None is an array index that is not a constant
Path = tuple[Step, ...]


class Position(NamedTuple):
    """threadIdx, blockIdx, blockDim, their product `start`, or the `global` position."""

    name: str
    axis: int


Atom = frozenset[int] | Position | int  # handles of views; a position; a constant
Value = dict[Path, Atom]

# What a variable holds before anything is assigned to it.
UNUSED: Value = {("unused",): 0}

_COMBINED = {
    ("*", "blockDim", "blockIdx"): "start",
    ("+", "start", "threadIdx"): "global",
}
_FOLDED = {"+": add, "-": sub, "*": mul}
_SMALL = range(128)  # every integer type holds these, so a constant's type does not matter


def handles(value: Value) -> frozenset[int]:
    return frozenset().union(*(atom for atom in value.values() if isinstance(atom, frozenset)))


def only_views(value: Value) -> Value:
    return {path: atom for path, atom in value.items() if isinstance(atom, frozenset)}


def join(first: Value, second: Value) -> Value:
    """What holds for a value that is either of the two."""
    if first == second or second == UNUSED:
        return first
    if first == UNUSED:
        return second
    joined = {path: atom for path, atom in first.items() if second.get(path) == atom}
    for value in (first, second):
        for path, atom in value.items():
            if isinstance(atom, frozenset):
                other = joined.get(path)
                joined[path] = atom | other if isinstance(other, frozenset) else atom
    return joined


def part(value: Value, path: Path) -> Value:
    if not path or value == UNUSED:
        return value
    found: Value = {}
    for full, atom in value.items():
        prefix, rest = full[: len(path)], full[len(path) :]
        if prefix == path and None not in path and rest not in found:
            found[rest] = atom
        elif isinstance(atom, frozenset) and len(prefix) == len(path) and _overlap(prefix, path):
            other = found.get(rest)
            found[rest] = atom | other if isinstance(other, frozenset) else atom
    return found


def replaced(value: Value, path: Path, new: Value) -> Value:
    """`value` after an assignment to the part of it at `path`."""
    if not path:
        return new
    # What holds the part is no longer a placeholder, even if nothing is known of the new value.
    value = {p: a for p, a in value.items() if p[-1:] not in UNUSED or not _overlap(p[:-1], path)}
    if None in path:
        kept = {p: a for p, a in value.items() if isinstance(a, frozenset) or not _overlap(p, path)}
        new = only_views(join(part(value, path), new))
    else:
        kept = {p: a for p, a in value.items() if p[: len(path)] != path}
    return kept | {path + rest: atom for rest, atom in new.items()}


def _overlap(first: Path, second: Path) -> bool:
    return all(a == b or a is None or b is None for a, b in zip(first, second, strict=False))


def combine(operator: str, left: Value, right: Value) -> Value:
    """Arithmetic, component by component, on small constants and a thread's position."""
    result: Value = {}
    for path, a in left.items():
        b = right.get(path)
        if isinstance(a, Position) and isinstance(b, Position) and a.axis == b.axis:
            low, high = sorted((a.name, b.name))
            if name := _COMBINED.get((operator, low, high)):
                result[path] = Position(name, a.axis)
        elif isinstance(a, int) and isinstance(b, int) and operator in _FOLDED:
            folded = _FOLDED[operator](a, b)
            if a in _SMALL and b in _SMALL and folded in _SMALL:
                result[path] = folded
    return result
