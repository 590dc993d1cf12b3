"""Write Python. `runtime/functions/runtime.py` says what that source may rely on.

Nodes are written from last to first, so that it is always known which values are still needed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ...ir.nodes import Function, If, Loop, Node, Value, constant, walk
from .arithmetic import held
from .operations import EXACT, NUMPY, OPERATIONS, name_of

FORMAT = 2
_BRANCH_COST = 120  # a cheaper branch runs in every lane; a dearer one becomes `dr.if_stmt`
_RESULT_COST = 10  # of each value that leaves one
_MAX_BRANCH_DEPTH = 3  # in each loop: Python allows 100 levels of indentation
_TYPES = {"bool": "mask"}  # names in lowered code, where they differ from the IR's
_NAMED = 6  # operands, in a row that has a {rest}

Guarded = tuple[Value | Loop, tuple[Value, ...]]  # with the masks of the branches around it


def emit(
    function: Function, inputs: Mapping[Value, str], tables: Mapping[str, Any], derivative: bool
) -> str:
    """The last two outputs are the fault. In a `derivative`, one that is zero comes out as None."""
    writer = _Writer(inputs, tables["EXACT"])
    *results, site, index = function.outputs
    outputs = []
    for value in results:
        if derivative and (value.is_(0) or value.op == "undefined"):
            outputs.append("None")
        elif value in writer.needed or value in inputs:
            # Arrays are mutable, so no result may be the same object as another, or as an input.
            outputs.append(f"c.copy({writer.use(value)})")
        else:
            outputs.append(writer.use(value))
    fault = "None" if site.is_(0) else _tuple(map(writer.use, (site, index)))
    body = writer.body(list(_guarded(function.body)), 0)
    lines = [
        f"{', '.join(map(_TYPES.get, NUMPY, NUMPY))} = c.types",
        *writer.preamble.values(),
        *body,
        f"return [{', '.join(outputs)}], {fault}",
    ]
    header = ["import drjit as dr", "import numpy as np", "from math import inf, nan"]
    header += (f"{name} = {value!a}" for name, value in {"FORMAT": FORMAT, **tables}.items())
    header += writer.arrays.values()
    return "\n".join((*header, "def run(c, inputs, seeds):", *_indented(lines), ""))


def _type(value: Value) -> str:
    return _TYPES.get(value.type, value.type)


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _guarded(body: Sequence[Node], masks: tuple[Value, ...] = ()) -> Iterator[Guarded]:
    """Loops and stores have masks of their own, and stay outside `dr.if_stmt`."""
    for node in body:
        if isinstance(node, If):
            yield from _guarded(node.then, (*masks, node.condition)[:_MAX_BRANCH_DEPTH])
        else:
            assert isinstance(node, Value | Loop)
            is_pure = isinstance(node, Value) and node.op not in ("alloc", "store", "print")
            yield node, masks if is_pure else ()


class _Writer:
    def __init__(self, inputs: Mapping[Value, str], is_exact: bool) -> None:
        self._exact = EXACT if is_exact else {}
        self.needed: set[Value] = set()
        self.preamble: dict[Value, str] = {}
        self.arrays: dict[Value, str] = {}
        self._inputs = inputs
        self._names: dict[object, str] = {}

    def name(self, thing: object) -> str:
        return self._names.setdefault(thing, f"v{len(self._names)}")

    def use(self, value: Value) -> str:
        self.needed.add(value)
        name = self.name(value)
        if value.op in ("const", "undefined"):
            number = constant(value.type, value.data or 0).data if not value.known else value.data
            self.preamble[value] = f"{name} = {_type(value)}({number!r})"
        elif value.op == "input":
            self.preamble[value] = f"{name} = {self._inputs[value]}"
        elif value.op == "global" and value not in self.arrays:
            numbers, kind = (
                _tuple(map(repr, value.data.contents)),
                np.dtype(NUMPY[held(value.type)]),
            )
            self.arrays[value] = f"{name} = np.array({numbers}, '{kind}')"
        return name

    def body(self, nodes: Sequence[Guarded], depth: int) -> list[str]:
        chunks: list[list[str]] = []
        runs = [(mask, [*run]) for mask, run in groupby(nodes, lambda x: x[1][depth : depth + 1])]
        for mask, run in reversed(runs):
            if mask and sum(self._saving(node) for node, _ in run) >= _BRANCH_COST:
                chunks.append(self._branch(mask[0], run, depth))
            elif mask and any(len(masks) > depth + 1 for _, masks in run):
                chunks.append(self.body(run, depth + 1))
            else:
                for node, _ in reversed(run):
                    chunks.append(
                        self._loop(node) if isinstance(node, Loop) else [self._line(node)]
                    )
        return [line for chunk in reversed(chunks) for line in chunk]

    def _saving(self, value: Value | Loop) -> int:
        assert isinstance(value, Value)
        return OPERATIONS[name_of(value)].cost - _RESULT_COST * (value in self.needed)

    def _line(self, value: Value) -> str:
        # Dr.Jit generates invalid LLVM for a local array of masks, so they are kept as numbers.
        if value.op == "alloc":
            make, type_ = (
                "zeros" if value.data.zeroed else "blank",
                value.type.replace("bool", "u32"),
            )
            return f"{self.name(value)} = c.{make}({type_}, {value.data.size})"
        if value.op == "print":
            shown = ", ".join(map(self.use, value.args))
            return f"c.print({value.data!a}, {shown}, where={str(value.where)!a})"
        op, args = name_of(value), value.args
        row = OPERATIONS[op]
        texts = [
            str(x.data) if k in row.numbers and x.known else self.use(x) for k, x in enumerate(args)
        ]
        if op in ("quotient", "modulo") and (not args[1].known or args[1].data in (0, -1)):
            # Only here: a guard made earlier could come out of a branch or a loop as zero.
            texts[1] = f"c.divisor({texts[0]}, {texts[1]})"
        if op == "store" and args[3].type == "bool":
            texts[3] = f"u32({texts[3]})"
        template = self._exact.get(op, row.python)
        python = template.format(*texts, type=_type(value), rest=", ".join(texts[_NAMED:]))
        if op == "load" and value.type == "bool":
            python += " != 0"
        return f"{self.name(args[0] if op == 'store' else value)} = {python}"

    def _branch(self, mask: Value, nodes: Sequence[Guarded], depth: int) -> list[str]:
        results = [x for x, _ in nodes if isinstance(x, Value) and x in self.needed]
        names, function = _tuple(map(self.name, results)), self.name(object())
        body = self.body(nodes, depth + 1)
        return [
            f"def {function}():",
            *_indented((*body, f"return {names}")),
            f"{names} = c.branch({self.use(mask)}, {function}, {_tuple(map(_type, results))})",
        ]

    def _loop(self, loop: Loop) -> list[str]:
        values = [x for x in walk(loop.body) if isinstance(x, Value)]
        own = {x for x in values if x.op == "alloc"}
        written = dict.fromkeys(x.args[0] for x in values if x.op == "store")
        arrays = [self.name(x) for x in written if x not in own]
        ends = [*map(self.use, (loop.again, *(x.next for x in loop.carried))), *arrays]
        body, function = self.body(list(_guarded(loop.body)), 0), self.name(loop)
        phis = [*(self.name(x.phi) for x in loop.carried), *arrays]
        firsts = [*(self.use(x.first) for x in loop.carried), *arrays]
        results = [*(self.name(x.result) for x in loop.carried), *arrays]
        return [
            f"def {function}{_tuple(phis)}:",
            *_indented((*body, f"return {_tuple(ends)}")),
            f"{_tuple(results)} = c.loop({self.use(loop.entry)}, {function}, {_tuple(firsts)})",
        ]
