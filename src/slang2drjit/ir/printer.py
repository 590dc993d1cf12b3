"""The IR as text, for people."""

from collections.abc import Iterator, Sequence

from .nodes import Call, Foreign, Function, If, Loop, Memory, Node, Value


def show(function: Function) -> str:
    printer = _Printer()
    head = f"function({printer.declare(function.inputs)})"
    body = [*printer.body(function.body), f"return {printer.names(function.outputs)}".strip()]
    return "\n".join((head, *(f"  {line}" for line in body))) + "\n"


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def name(self, value: Value) -> str:
        if value.op == "const":
            return str(value.data).lower()
        if value.op in ("undefined", "global"):
            return value.data.text if value.data else "undefined"
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def names(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))

    def declare(self, values: Sequence[Value]) -> str:
        return ", ".join(f"{self.name(x)}: {x.type}" for x in values)

    def body(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, If):
                yield f"if {self.name(node.condition)}"
                yield from self._indented(node.then)
                yield from ["else", *self._indented(node.otherwise)] if node.otherwise else ()
            elif isinstance(node, Loop):
                yield from self._loop(node)
            elif isinstance(node, Call):
                results = self.declare(node.results)
                yield f"{results} = call {node.rules.name} {self.names(node.args)}"
            else:
                yield self._value(node)

    def _indented(self, nodes: Sequence[Node]) -> Iterator[str]:
        return (f"  {line}" for line in self.body(nodes))

    def _loop(self, loop: Loop) -> Iterator[str]:
        starts = ", ".join(f"{self.declare([x.phi])} = {self.name(x.first)}" for x in loop.carried)
        bound = f", at most {loop.bound} times" if loop.bound else ""
        yield f"loop ({starts}) if {self.name(loop.entry)}{bound}"
        yield from self._indented(loop.body)
        yield f"  next ({self.names([x.next for x in loop.carried])}) while {self.name(loop.again)}"
        yield f"end ({self.names([x.result for x in loop.carried])})"

    def _value(self, value: Value) -> str:
        data = value.data
        if isinstance(data, Memory):
            data = f"{data.space} {list(data.shape)}"
        detail = f" `{data.text if isinstance(data, Foreign) else data}`"
        detail *= data is not None and data != ""
        is_named = value.type != "void" or (value.op == "foreign" and data.references)
        target = "" if not is_named else f"{self.declare([value])} = "
        place = f"  # {value.where.short}" if value.where else ""
        return f"{target}{value.op}{detail} {self.names(value.args)}".rstrip() + place
