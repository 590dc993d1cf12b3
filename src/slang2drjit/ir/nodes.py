"""Scalar values in structured control flow. `operations.py` lists what a value can be.

A value is computed once for each iteration of the loop around it. It may be used anywhere later
in that iteration, even outside its branch, as long as the use matters only where the branch ran.
So an `If` has no results: a `select` after it joins the two sides.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from ..model.signature import Location

# Any other type is opaque, and goes by its name in C++: a view, a pointer, a buffer.
FLOATS = frozenset(("f16", "f32", "f64"))
INTEGERS = frozenset(f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64))
NUMBERS = FLOATS | INTEGERS
SCALARS = NUMBERS | {"bool"}
VIEW = "TensorView"

Mode = Literal["forward", "backward"]


def is_structured(type_: str) -> bool:
    """Such a buffer is accessed as a view is, and stands for its own gradient."""
    return type_.startswith(("StructuredBuffer<", "RWStructuredBuffer<")) and type_.endswith(">")


class Value:
    __slots__ = ("args", "data", "op", "type", "where")

    def __init__(
        self,
        op: str,
        type_: str,
        args: tuple[Value, ...] = (),
        data: Any = None,
        where: Location | None = None,
    ) -> None:
        self.op, self.type, self.args, self.data, self.where = op, type_, args, data, where

    @property
    def known(self) -> bool:
        return self.op == "const"

    def is_(self, number: float) -> bool:
        return self.op == "const" and self.data == number


class Memory(NamedTuple):
    """The data of an `alloc` or a `global`, whose type is that of the elements."""

    shape: tuple[int, ...]
    # "spilled" has no fixed length: it is in memory that the launch provides.
    space: Literal["local", "spilled", "static", "shared", "constant"] = "local"
    zeroed: bool = False
    text: str = ""  # of a global: how C++ names an element, with @0@, @1@... for the indices
    pinned: bool = False  # a static that code which we cannot see into may use
    contents: tuple[Any, ...] = ()  # of a constant, in row-major order, if they are known

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Foreign(NamedTuple):
    """C++ that is run as it is. Its `text` has @0@, @1@... for the arguments."""

    text: str
    what: str  # for messages
    references: tuple[int, ...] = ()  # arguments that it may change; an `output` reads each
    touches: tuple[Value, ...] = ()  # the globals that it may read and write
    pure: bool = False  # changes nothing else, and gives the same results for the same memory
    barrier: Literal["", "one", "unknown"] = ""
    line: str = ""  # a #line for it, since a launch's tape knows atomics by their lines


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: list[Node] = field(default_factory=list)
    otherwise: list[Node] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Carried:
    """A variable of a loop: `phi` during an iteration, and `result` after the last."""

    first: Value
    phi: Value
    next: Value
    result: Value


@dataclass(eq=False, slots=True)
class Loop:
    """`if (entry) do body while (again)`."""

    entry: Value
    again: Value
    where: Location | None
    body: list[Node] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    bound: int | None = None  # proved to be at least the number of iterations
    hint: int | None = None  # from [MaxIters], which nothing relies on


class Rules(Protocol):
    """The user's derivatives of one function."""

    name: str
    is_users: bool  # as opposed to a library's
    touches: frozenset[Value]  # the globals that they may write
    has_effects: bool
    words: frozenset[int]  # the results that are of an interface value, which may hold floats

    def source(self, mode: Mode) -> Literal["rule", "body", "transpose", "none"]:
        """Where a derivative comes from. "transpose" is reverse mode from the forward rule."""

    def rule(self, mode: Mode, nested: bool) -> Function:
        """With the inputs and outputs that `autodiff.forward` or `reverse` would give it."""

    def gaps(self, mode: Mode, nested: bool) -> Sequence[tuple[Sequence[int], int | None]]:
        """Arguments whose derivatives the rule cannot pass to a result, or with None, to any."""


@dataclass(eq=False, slots=True)
class Call:
    """A call of a function with custom derivatives. All other calls are inlined."""

    function: Function
    rules: Rules
    args: tuple[Value, ...]
    results: list[Value]
    where: Location | None


Node = Value | If | Loop | Call


@dataclass(eq=False)
class Function:
    inputs: list[Value]
    body: list[Node]
    outputs: list[Value]


_constants: dict[tuple[str, str], Value] = {}


def constant(type_: str, number: Any) -> Value:
    """Equal constants are one object. Zero of an opaque type is its null."""
    if type_ in INTEGERS:
        bits = int(type_[1:])
        low = -(1 << bits - 1) if type_[0] == "i" else 0
        number = (int(number) - low) % (1 << bits) + low
    elif type_ in FLOATS:
        number = _rounded(float(number), {"f16": "e", "f32": "f", "f64": "d"}[type_])
    elif type_ == "bool":
        number = bool(number)
    key = type_, repr(number)
    return _constants.get(key) or _constants.setdefault(key, Value("const", type_, data=number))


def undefined(type_: str) -> Value:
    return _constants.setdefault((type_, ""), Value("undefined", type_))


def _rounded(number: float, code: str) -> float:
    try:
        return struct.unpack(code, struct.pack(code, number))[0]
    except OverflowError:
        return math.copysign(math.inf, number)


TRUE, FALSE = constant("bool", True), constant("bool", False)
NO_VIEW = constant(VIEW, 0)


def walk(body: Sequence[Node]) -> Iterator[Node]:
    """Every node in order, each before what it holds. It does not enter calls."""
    pending = [iter(body)]
    while pending:
        for node in pending[-1]:
            yield node
            if isinstance(node, If):
                pending += iter(node.otherwise), iter(node.then)
                break
            if isinstance(node, Loop):
                pending.append(iter(node.body))
                break
        else:
            pending.pop()


def indices(access: Value) -> tuple[Value, ...]:
    """Of a `load`, `store` or `update`."""
    return access.args[1 : 1 + len(access.args[0].data.shape)]
