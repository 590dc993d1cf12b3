"""Write the body of a lowered function, in any dialect."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from ...ir.nodes import FLOATS, TRUE, Function, If, Loop, Node, Value, constant
from ..drjit.limits import Refusal
from ..drjit.operations import name_of
from .dialects import Dialect

_MAX_DEPTH = 4  # of an expression
_LACKED = {"f64": "double", "i64": "64-bit integers", "u64": "64-bit integers"}


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Speller:
    """Types, literals and operations. `name` is the function's, which starts all other names."""

    def __init__(self, dialect: Dialect, name: str) -> None:
        self.dialect, self.name = dialect, name
        self.kinds: set[str] = set()  # that were used
        self.needs_helper = False

    def type(self, kind: str) -> str:
        if (kind := "f32" if kind == "f16" else kind) not in self.dialect.types:
            raise Refusal(f"{self.dialect.title} has no {_LACKED[kind]}")
        self.kinds.add(kind)
        return self.dialect.types[kind]

    def typed(self, name: str, type_: str, shape: Sequence[int] = ()) -> str:
        if not self.dialect.array:
            return f"{type_} {name}{''.join(f'[{length}]' for length in shape)}"
        for length in reversed(shape):
            type_ = self.dialect.array.format(type_, length)
        return self.dialect.typed.format(name=name, type=type_)

    def operation(self, name: str, kind: str, *operands: str) -> str:
        rows = self.dialect.operations
        type_ = self.type(kind)
        return (rows.get(f"{name} {kind}") or rows[name]).format(*operands, T=type_)

    def from_bits(self, word: int) -> str:
        """WGSL refuses a constant that is not finite, so this one passes through a function."""
        self.needs_helper = True
        return f"{self.name}_float({word:#x}u)"

    def literal(self, value: Value) -> str:
        number, kind, type_ = value.data, value.type.replace("f16", "f32"), self.type(value.type)
        if kind == "bool":
            return str(number).lower()
        suffix = self.dialect.suffixes[kind]
        if kind in FLOATS and not math.isfinite(number):
            word = self.from_bits(int(np.float32(number).view(np.uint32)))
            return word if kind == "f32" else f"{type_}({word})"
        if kind[0] == "i" and number == -(1 << int(kind[1:]) - 1):
            return f"({number + 1}{suffix} - 1{suffix})"
        # The short form of the largest float is above it, which WGSL refuses.
        text = str(np.float32(number)) if kind == "f32" and abs(number) < 3e38 else repr(number)
        return f"({text}{suffix})" if text[0] == "-" else text + suffix


def statements(
    function: Function, speller: Speller, inputs: Mapping[Value, str]
) -> tuple[list[str], list[str]]:
    """Its lines, and the expression for each of its outputs."""
    writer = _Writer(speller, inputs, _Uses(function))
    lines = writer.scope(function, function.body)
    return lines, [_bare(writer.use(x)) for x in function.outputs]


class _Uses:
    """In the IR, a value may be used after its branch has ended. Such a value is `hoisted`."""

    def __init__(self, function: Function) -> None:
        self.counts: Counter[Value] = Counter()
        self.hoisted: dict[Loop | Function, dict[Value, None]] = defaultdict(dict)
        self.named: set[Value] = set()  # used in a block other than their own
        self._homes: dict[Value, tuple[int, Loop | Function]] = {}
        self._open: list[int] = []
        self._block(function.body, function, function.outputs)

    def _block(self, body: list[Node], scope: Loop | Function, last: Sequence[Value] = ()) -> None:
        self._open.append(id(body))
        for node in body:
            if isinstance(node, If):
                self._use([node.condition])
                self._block(node.then, scope)
                self._block(node.otherwise, scope)
            elif isinstance(node, Loop):
                self._use([node.entry, *(x.first for x in node.carried)])
                self._block(node.body, node, [node.again, *(x.next for x in node.carried)])
                self._homes |= {x.result: (id(body), scope) for x in node.carried}
            else:
                assert isinstance(node, Value)
                self._use(node.args)
                self._homes[node] = id(body), scope
        self._use(last)
        self._open.pop()

    def _use(self, values: Iterable[Value]) -> None:
        for value in filter(self._homes.__contains__, values):
            block, scope = self._homes[value]
            self.counts[value] += 1
            if block != self._open[-1]:
                self.named.add(value)
            if block not in self._open:
                self.hoisted[scope][value] = None


class _Writer:
    def __init__(self, speller: Speller, inputs: Mapping[Value, str], uses: _Uses) -> None:
        self._speller, self._dialect, self._uses = speller, speller.dialect, uses
        self._texts, self._depths, self._count = dict(inputs), Counter[Value](), 0

    def use(self, value: Value) -> str:
        return self._speller.literal(value) if value.known else self._texts[value]

    def _declare(self, keyword: str, kind: str, text: str) -> tuple[str, str]:
        """A new name, and its declaration."""
        self._count += 1
        name = f"v{self._count}"
        return (
            name,
            f"{keyword}{self._speller.typed(name, self._speller.type(kind))} = {_bare(text)};",
        )

    def _set(self, value: Value, text: str, keyword: str) -> str:
        if value in self._texts:
            return f"{self._texts[value]} = {_bare(text)};"
        self._texts[value], line = self._declare(keyword, value.type, text)
        return line

    def scope(self, owner: Loop | Function, body: Sequence[Node]) -> list[str]:
        lines = []
        for value in self._uses.hoisted[owner]:
            with _at(value):
                lines.append(
                    self._set(value, self.use(constant(value.type, 0)), self._dialect.variable)
                )
        return lines + self._block(body)

    def _block(self, body: Sequence[Node]) -> list[str]:
        lines: list[str] = []
        for node in body:
            if isinstance(node, If):
                lines += self._under(node.condition, self._block(node.then))
                if node.otherwise:
                    lines[-1:] = ["} else {", *indented(self._block(node.otherwise)), "}"]
                continue
            assert isinstance(node, Loop | Value)
            with _at(node):
                lines += self._loop(node) if isinstance(node, Loop) else self._value(node)
        return lines

    def _under(self, condition: Value, lines: list[str]) -> list[str]:
        return [f"if ({_bare(self.use(condition))}) {{", *indented(lines), "}"]

    def _loop(self, loop: Loop) -> list[str]:
        lines = [
            self._set(x.result, self.use(x.first), self._dialect.variable) for x in loop.carried
        ]
        self._texts |= {x.phi: self._texts[x.result] for x in loop.carried}
        body = self.scope(loop, loop.body)
        # All are read before any is set, since one may be the next value of another.
        moved = (loop.again, *(x.next for x in loop.carried))
        again, *copies = (self._declare(self._dialect.constant, x.type, self.use(x)) for x in moved)
        body += (line for _, line in (again, *copies))
        pairs = zip(loop.carried, copies, strict=True)
        body += (f"{self._texts[x.phi]} = {name};" for x, (name, _) in pairs)
        repeated = ["while (true) {", *indented([*body, f"if (!{again[0]}) {{ break; }}"]), "}"]
        return lines + (repeated if loop.entry is TRUE else self._under(loop.entry, repeated))

    def _value(self, value: Value) -> list[str]:
        speller, args = self._speller, [self.use(x) for x in value.args]
        if value.op == "alloc":
            self._count += 1
            name = self._texts[value] = f"a{self._count}"
            array = speller.typed(name, speller.type(value.type), value.data.shape)
            return [f"{self._dialect.variable}{array};"]
        if value.op == "store":
            return [f"{args[0]}[{_bare(args[1])}] = {_bare(args[2])};"]
        text = self._expression(value, args)
        depth = 1 + max(self._depths[x] for x in value.args)
        is_shared = self._uses.counts[value] > 1 or value in self._uses.named
        if is_shared or value.op == "load" or depth > _MAX_DEPTH:
            return [self._set(value, text, self._dialect.constant)]
        self._texts[value], self._depths[value] = text, depth
        return []

    def _expression(self, value: Value, args: list[str]) -> str:
        speller, name, first = self._speller, name_of(value), value.args[0]
        if name == "load":
            return f"{args[0]}[{_bare(args[1])}]"
        if name == "word":
            return f"{speller.name}_data[{_bare(args[0])}]"
        if name == "cast" and speller.type(value.type) == speller.type(first.type):
            return args[0]
        if name == "bitcast" and first.known:
            return speller.from_bits(first.data)
        return speller.operation(name, value.type, *args)


@contextmanager
def _at(node: Value | Loop) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.where = refusal.where or node.where
        raise


def _bare(text: str) -> str:
    """An expression starts with a parenthesis only if that encloses all of it."""
    return text[1:-1] if text[0] == "(" else text
