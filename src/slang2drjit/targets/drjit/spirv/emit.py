"""Last pass: write Python. `functions/runtime.py` says what that source may rely on.

Nodes are written from last to first, so that it is always known which values are still needed.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from .ir import Loop, Node, Program, Value
from .operations import NUMPY, OPERATIONS

FORMAT = 1
BRANCH_COST = 120  # a cheaper branch runs in every lane; a dearer one becomes `dr.if_stmt`
_RESULT_COST = 10  # of each value that leaves one
_MAX_BRANCH_DEPTH = 3  # in each loop: Python allows 100 levels of indentation
_TYPES = {"bool": "mask"}  # names in lowered code, where they differ from the IR's


def emit(program: Program, sites: Sequence[tuple[Any, ...]], derivative: bool) -> str:
    """In a `derivative`, an output that is zero comes out as None."""
    writer = _Writer()
    outputs = []
    for value in program.outputs:
        if derivative and value.known and value.data == 0:
            outputs.append("None")
        elif value in writer.needed or value.op in ("input", "seed"):
            # Arrays are mutable, so no result may be the same object as another, or as an input.
            outputs.append(f"c.copy({writer.use(value)})")
        else:
            outputs.append(writer.use(value))
    checked = not (program.fault[0].known and program.fault[0].data == 0)
    fault = _tuple(map(writer.use, program.fault)) if checked else "None"
    body = writer.body(program.body, 0, set(program.body))
    lines = [
        f"{', '.join(map(_TYPES.get, NUMPY, NUMPY))} = c.types",
        *writer.preamble.values(),
        *body,
        f"return [{', '.join(outputs)}], {fault}",
    ]
    header = [
        "import drjit as dr",
        "import numpy as np",
        "from math import inf, nan",
        f"FORMAT = {FORMAT}",
    ]
    header += [f"SITES = {tuple(sites) if checked else ()!a}", *writer.tables.values()]
    return "\n".join((*header, "def run(c, inputs, seeds):", *_indented(lines), ""))


def _type(value: Value) -> str:
    return _TYPES.get(value.type, value.type)


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _guard(node: Node, depth: int) -> Value | None:
    """Loops and writes to columns have masks of their own, and must also run where those fail."""
    if (
        isinstance(node, Value)
        and not node.length
        and depth < min(len(node.when), _MAX_BRANCH_DEPTH)
    ):
        return node.when[depth]
    return None


class _Writer:
    def __init__(self) -> None:
        self.needed: set[Value] = set()
        self.preamble: dict[Value, str] = {}
        self.tables: dict[tuple[Value, ...], str] = {}
        self._names: dict[object, str] = {}
        self._copied: set[Value] = set()  # columns that start as a copy of the one before them

    def name(self, thing: object) -> str:
        return self._names.setdefault(thing, f"v{len(self._names)}")

    def use(self, value: Value) -> str:
        if value.op == "pack":
            return self._column(value)
        self.needed.add(value)
        name = self.name(value)
        if value.known:
            self.preamble[value] = f"{name} = {_type(value)}({value.data!r})"
        elif value.op in ("input", "seed"):
            self.preamble[value] = f"{name} = {value.op}s[{value.data}]"
        return name

    def _column(self, pack: Value) -> str:
        if all(x.op == "undefined" for x in pack.args):
            return f"c.blank({pack.type.replace('bool', 'u32')}, {pack.length})"
        if len(set(pack.args)) == 1:
            return f"c.column([{self._stored(pack.args[0])}] * {pack.length})"
        return f"c.column([{', '.join(map(self._stored, pack.args))}])"

    def _stored(self, value: Value) -> str:
        """Dr.Jit generates invalid LLVM for a local array of masks, so they are kept as numbers."""
        return f"u32({self.use(value)})" if value.type == "bool" else self.use(value)

    def _owned(self, column: Value, successor: Value, local: set[Any]) -> str:
        """A column that may be overwritten: a copy, if anything later needs its old content."""
        made_here = column in local or (column.op in ("phi", "result") and column.data in local)
        if not column.length or column.op == "pack" or (made_here and column not in self.needed):
            return self.use(column)
        self._copied.add(successor)
        return f"c.column(c.elements({self.use(column)}))"

    def body(self, nodes: list[Node], depth: int, local: set[Any]) -> list[str]:
        chunks: list[list[str]] = []
        runs = [(guard, list(run)) for guard, run in groupby(nodes, lambda n: _guard(n, depth))]
        for guard, run in reversed(runs):
            values = [node for node in run if isinstance(node, Value)]
            if guard and sum(map(self._saving, values)) >= BRANCH_COST:
                chunks.append(self._branch(guard, values, depth))
                continue
            for node in reversed(run):
                if isinstance(node, Loop):
                    chunks.append(self._loop(node, local))
                elif isinstance(node, Value) and (node in self.needed or node.op == "accumulate"):
                    chunks.append([f"{self.name(node)} = {self._expression(node, local)}"])
        return [line for chunk in reversed(chunks) for line in chunk]

    def _saving(self, value: Value) -> int:
        return OPERATIONS[value.op].cost - _RESULT_COST * (value in self.needed)

    def _expression(self, value: Value, local: set[Any]) -> str:
        first, *others = value.args
        if value.op == "lookup":
            if first.args not in self.tables:
                numbers = _tuple(repr(x.data) for x in first.args)
                array = f"np.array({numbers}, '{np.dtype(NUMPY[first.type])}')"
                self.tables[first.args] = f"{self.name(first.args)} = {array}"
            head = self.name(first.args)
        else:
            head = self._owned(first, value, local) if value.op == "write" else self.use(first)
        texts = [head, *map(self.use, others)]
        if value.op in ("read", "write") and others[0].known:
            texts[1] = str(others[0].data)
        if value.op in ("quotient", "remainder") and (
            not others[0].known or others[0].data in (0, -1)
        ):
            # Only here: a guard made earlier could come out of a branch or a loop as zero.
            texts[1] = f"c.divisor({head}, {texts[1]})"
        if value.op == "write":
            texts[3] = self._stored(others[2])
        python = OPERATIONS[value.op].python.format(*texts, type=_type(value), data=value.data)
        return f"{python} != 0" if value.op == "read" and value.type == "bool" else python

    def _branch(self, guard: Value, values: list[Value], depth: int) -> list[str]:
        results = [x for x in values if x in self.needed]
        names, function = _tuple(map(self.name, results)), self.name(object())
        body = self.body(list(values), depth + 1, set())
        types = _tuple(map(_type, results))
        return [
            f"def {function}():",
            *_indented((*body, f"return {names}")),
            f"{names} = c.branch({self.use(guard)}, {function}, {types})",
        ]

    def _loop(self, loop: Loop, local: set[Any]) -> list[str]:
        again, ends = self.use(loop.again), [self.use(v.next) for v in loop.carried]
        self.needed.update(
            v.phi for v in loop.carried if v.phi.length and self._root(v.next) is not v.phi
        )
        body = self.body(loop.body, 0, {loop, *loop.body})
        # A column has to stay the same piece of memory from trip to trip.
        moved = [
            i
            for i, v in enumerate(loop.carried)
            if v.phi.length and self._root(v.next) is not v.phi
        ]
        body += [f"moved{i} = c.elements({ends[i]})" for i in moved]
        for i in moved:
            ends[i] = f"c.assign({self.name(loop.carried[i].phi)}, moved{i})"
        firsts = _tuple(self._owned(v.first, v.result, local) for v in loop.carried)
        function, results = self.name(loop), _tuple(self.name(v.result) for v in loop.carried)
        return [
            f"def {function}{_tuple(self.name(v.phi) for v in loop.carried)}:",
            *_indented((*body, f"return {_tuple((again, *ends))}")),
            f"{results} = c.loop({self.use(loop.entry)}, {function}, {firsts})",
        ]

    def _root(self, column: Value) -> Value:
        """The column whose memory this one has taken over."""
        while column.op in ("write", "result") and column not in self._copied:
            if column.op == "write":
                column = column.args[0]
            else:
                column = next(v.first for v in column.data.carried if v.result is column)
        return column
