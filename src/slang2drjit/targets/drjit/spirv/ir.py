"""Scalar SSA without jumps: the form that every pass works on.

Both sides of a branch run one after the other, and `select` joins them. A node's `when` lists the
conditions under which its result is needed; in other lanes it may hold anything. `when` starts
empty again inside each loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

FLOATS = ("f16", "f32", "f64")  # the other types are bool, i32, u32, i64, u64 and view


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A scalar, or with a `length`, a column: one scalar of each element of a local array.

    Besides the rows of `operations.OPERATIONS`, `op` may be one of those below. They are in no
    node list: const, undefined, input and seed (numbered by `data`), pack (a column whose elements
    are its `args`), and phi and result, which belong to the loop or call that is their `data`.
    """

    op: str
    type: str
    args: tuple[Value, ...] = ()
    data: Any = None
    when: tuple[Value, ...] = ()
    length: int = 0

    @property
    def known(self) -> bool:
        return self.op == "const" or self.op == "undefined"


Mask = tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Carried:
    """A variable of a loop: before it, at the top and the bottom of its body, and after it."""

    first: Value
    phi: Value
    next: Value
    result: Value


@dataclass(eq=False, slots=True)
class Loop:
    """Lanes where `entry` holds run `body`, and repeat it while `again` holds."""

    entry: Value
    again: Value
    when: Mask
    location: str
    carried: list[Carried] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)
    bound: int | None = None  # the most trips that it can make, if that is known
    declared_bound: int | None = None  # its [MaxIters]


@dataclass(eq=False, slots=True)
class Call:
    """A call that is kept whole, because the callee's derivatives are Slang's business."""

    callee: Any  # gives the callee's Program for a mode
    args: tuple[Value, ...]
    when: Mask
    results: tuple[Value, ...] = ()


Node = Value | Loop | Call


@dataclass
class Program:
    """A function of flat `input`s, and for a derivative, of `seed`s.

    Forward mode has a seed for each input and gives a tangent for each output; reverse mode is the
    other way round. `fault` is the site and index of a failed check, where site 0 means none.
    """

    body: list[Node]
    outputs: list[Value]
    fault: tuple[Value, Value]


def unpacked(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        if value.op != "pack":
            yield value
        elif not value.data:  # a table of constants reads nothing
            yield from value.args


def walk(body: Iterable[Node]) -> Iterator[Node]:
    for node in body:
        yield node
        if isinstance(node, Loop):
            yield from walk(node.body)
