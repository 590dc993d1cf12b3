"""Turn the statements of a generated function into structured IR.

A jump closes a flag, and whatever it would skip runs only while that flag is open. So the IR has no
jumps, and however many a function has, its code does not nest any deeper.

Slang may write a case of a `switch` once for each way into it, and later use a name that every copy
declares. So where control flow joins, such a name becomes a choice between its meanings.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ir.nodes import FALSE, TRUE, Loop, Value
from .expressions import Node
from .library import Library
from .operands import Address, Component, Operand, Place
from .survey import CONTEXT, integer_in
from .syntax import Definition
from .types import VOID, Type, Unsupported

_SHORT_TEST = 120  # nodes; a loop's test is written twice if it is no longer


class Exits(NamedTuple):
    """How a statement can end."""

    flags: tuple[Value, ...] = ()  # the variables that it may have closed
    runs_on: bool = True


@dataclass
class Frame:
    definition: Definition
    changed: frozenset[str]
    targets: dict[str, Value]  # the flag that each kind of jump closes
    result: Operand | None = None
    loop: Loop | None = None
    replaced: list[tuple[str, Operand]] = field(default_factory=list)  # earlier meanings of names


class Statements(Library):
    frame: Frame | None = None

    def run(self, definition: Definition, arguments: Sequence[Operand]) -> Operand:
        """Inline a function's body."""
        outer = self.frame, self.names, self.build.where, len(self.mutes)
        changed = self.program.survey.changed(definition)
        self.frame, self.names = (frame := Frame(definition, changed, {})), {}
        self.depth += 1
        try:
            for (type_, name), argument in zip(definition.parameters, arguments, strict=True):
                self._bind(name, self.types[type_], argument)
            result, statements = self.types[definition.result], definition.body.children
            returns = [node for node in definition.body.walk() if node.kind == "return"]
            if statements and returns == [statements[-1]]:  # the usual case needs no memory
                self._sequence(statements[:-1])
                self._locate(returns[0])
                return self._returned(returns[0], result)
            frame.result = self.allocate(result)
            frame.targets["return"] = self.build.variable(TRUE)
            self._sequence(statements)
            return frame.result
        finally:
            self.depth -= 1
            self.frame, self.names, self.build.where = outer[:3]
            del self.mutes[outer[3] :]

    def _returned(self, node: Node, type_: Type) -> Operand:
        if not node.children:
            return self.zeros(VOID)
        value = self.initial(node.children[0], type_)
        is_own = isinstance(value, Place) and value.depth == self.depth and type_.size > 64
        return value if is_own or isinstance(value, Address) else self.settled(value, type_)

    def _bind(self, name: str, type_: Type, value: Operand) -> None:
        assert self.frame
        is_changed = name in self.frame.changed
        if isinstance(value, Address) and not (is_changed and self._assignments(name)):
            self.names[name] = value
        elif is_changed:
            self.names[name] = self.variable(type_, value)
        else:
            self.names[name] = self.settled(value, type_)

    def _assignments(self, name: str) -> int:
        """Copies of one statement count as one."""
        assert self.frame
        found = (n for n in self.frame.definition.body.walk() if n.kind == "assign")
        own = (n for n in found if n.children[0].kind == "name" and n.children[0].text == name)
        return len({(self.program.where(node), self.source(node)) for node in own})

    def names_a_local(self, target: Node, source: Operand) -> bool:
        """Slang declares such a pointer before a `switch` if a later statement uses it too."""
        assert self.frame
        is_local = isinstance(source, Address) and isinstance(source.target, Place | Component)
        if not (is_local and target.kind == "name" and self._assignments(target.text) == 1):
            return False
        if isinstance(earlier := self.names.get(target.text), Address):
            self.frame.replaced.append((target.text, earlier))
        self.names[target.text] = source
        return True

    @contextmanager
    def _joining(self, condition: Value, holds: bool = True) -> Iterator[None]:
        """Around code that runs if `condition == holds`. Elsewhere, names mean what they did."""
        assert self.frame
        replaced, start = self.frame.replaced, len(self.frame.replaced)
        yield
        for name, earlier in dict(reversed(replaced[start:])).items():
            later, ran = self.names[name], condition if holds else self.build("not", condition)
            if isinstance(later, Place):
                with self.build.when(ran):
                    self.assign(earlier, later)
                self.names[name] = earlier
            else:
                self.names[name] = self._either(ran, later, earlier)

    def _either(self, condition: Value, a: Any, b: Any) -> Any:
        """Of two operands or parts of them, which differ only in the values that they hold."""
        if a == b:
            return a
        if isinstance(a, Value) and isinstance(b, Value) and a.op != "alloc":
            return self.build("select", condition, a, b)
        if not isinstance(a, tuple) or type(a) is not type(b) or len(a) != len(b):
            raise self.stray_pointer()
        parts = (self._either(condition, x, y) for x, y in zip(a, b, strict=True))
        return getattr(a, "_make", tuple)(parts)

    def _locate(self, node: Node) -> None:
        self.build.where = self.program.where(node) or self.build.where

    def initial(self, node: Node, type_: Type) -> Operand:
        try:
            with self.build.attempt():
                value = self.evaluate(node, type_)
                is_typed = isinstance(value, Address) or value.type is type_
                return value if is_typed else self.convert(value, type_)
        except Unsupported:
            return self.foreign_text(node, type_)

    def _open(self, flags: Sequence[Value]) -> Value:
        return self.build.total("and", [TRUE, *map(self.build.load, flags)])

    def _sequence(self, nodes: Sequence[Node]) -> Exits:
        flags: dict[Value, None] = {}
        position = 0
        while position < len(nodes):
            is_open = self._open(list(flags))
            with self._joining(is_open), self.build.when(is_open):
                exits = Exits()
                while position < len(nodes) and exits == Exits():
                    exits = self._execute(nodes[position])
                    position += 1
            flags |= dict.fromkeys(exits.flags)
            if not exits.runs_on:
                return Exits(tuple(flags), False)
        return Exits(tuple(flags))

    def _execute(self, node: Node) -> Exits:
        assert self.frame
        kind, parts = node.kind, node.children
        if kind == "block":
            return self._sequence(parts)
        self._locate(node)
        if kind == "if":
            return self._if(node)
        if kind in ("loop", "switch"):
            outer = self.frame.targets, self.frame.loop
            own = self.frame.targets = outer[0] | {"break": self.build.variable(TRUE)}
            exits = self._loop(node) if kind == "loop" else self._switch(node)
            self.frame.targets, self.frame.loop = outer
            kept = [own[k] for k in ("return", "continue") if own.get(k) is outer[0].get(k, False)]
            return Exits(tuple(flag for flag in exits.flags if flag in kept))
        if kind in ("return", "break", "continue"):
            if parts:
                assert isinstance(self.frame.result, Place)
                self.assign(self.frame.result, self.initial(parts[0], self.frame.result.type))
            self.build.store(self.frame.targets[kind], FALSE)
            return Exits((self.frame.targets[kind],), False)
        if kind == "declare":
            self._declare(node)
        else:
            self._effect(node)
        return Exits()

    def _declare(self, node: Node) -> None:
        assert self.frame
        type_, outliving = self.types[node.detail], self.program.survey.outliving
        if node.text in self.names and node.text in outliving(self.frame.definition):
            self.frame.replaced.append((node.text, self.names[node.text]))
        if CONTEXT.fullmatch(type_.name):
            self.names[node.text] = self.program.statics
        elif node.children:
            self._bind(node.text, type_, self.initial(node.children[0], type_))
        else:
            self.names[node.text] = self.allocate(type_)

    def _effect(self, node: Node) -> None:
        try:
            with self.build.attempt():
                self.evaluate(node.children[0] if node.kind == "evaluate" else node, VOID)
        except Unsupported:
            expression = node.children[0].bare() if node.kind == "evaluate" else node
            if expression.kind == "assign" and expression.text == "=":
                target = self.evaluate(expression.children[0])
                if type_ := getattr(target, "type", None):
                    return self.assign(target, self.initial(expression.children[1], type_))
            self.foreign_text(node, VOID)

    def _condition(self, node: Node) -> Value:
        return self.number(self.initial(node, self.types["bool"]))

    def _if(self, node: Node) -> Exits:
        condition, sides = self._condition(node.children[0]), node.children[1:]
        if condition.known:
            return self._sequence(sides[:1] if condition.data else sides[1:])
        branch, found = self.build.branch(condition), []
        with self._joining(condition), self.build.inside(branch.then):
            found.append(self._sequence(sides[:1]))
        with self._joining(condition, holds=False), self.build.inside(branch.otherwise):
            found.append(self._sequence(sides[1:]))
        flags = tuple(dict.fromkeys((*found[0].flags, *found[1].flags)))
        return Exits(flags, found[0].runs_on or found[1].runs_on)

    def _loop(self, node: Node) -> Exits:
        """Slang writes `for (;;) { test; body }`. With the test last, it counts its iterations."""
        assert self.frame
        build, frame, statements = self.build, self.frame, node.children[0].children
        test = statements[: _test_length(statements)]
        shared = {n.text: self.allocate(self.types[n.detail]) for n in test if n.kind == "declare"}
        entry = self._test(test, shared)
        with build.loop(entry) as frame.loop:
            skip = frame.targets["continue"] = build.variable(TRUE)
            exits = self._sequence(statements[len(test) :])
            again = self._open([flag for flag in exits.flags if flag is not skip])
            if not exits.runs_on and skip not in exits.flags:
                again = FALSE
            elif test:
                with build.when(again):
                    passed = self._test(test, shared)
                again = build("and", again, passed)
            frame.loop.again = again
        return exits

    def _test(self, statements: Sequence[Node], shared: dict[str, Place]) -> Value:
        for node in statements[:-1]:
            if node.kind != "declare":
                self._execute(node)
                continue
            self.names[node.text] = place = shared[node.text]
            if node.children:
                self.assign(place, self.initial(node.children[0], place.type))
        return self._condition(statements[-1].children[0]) if statements else TRUE

    def _switch(self, node: Node) -> Exits:
        build, items = self.build, node.children[1].children
        chosen = self.number(self.evaluate(node.children[0]))
        labels = [k for k, item in enumerate(items) if item.kind == "label"]
        cases = {k: self._matches(chosen, items[k]) for k in labels if items[k].text == "case"}
        default = build("not", build.total("or", [FALSE, *cases.values()]))
        flags: dict[Value, None] = {}
        falling = FALSE
        for start, end in zip(labels, [*labels[1:], len(items)], strict=True):
            entered = build("or", falling, cases.get(start, default))
            with self._joining(entered), build.when(entered):
                exits = self._sequence(items[start + 1 : end])
            flags |= dict.fromkeys(exits.flags)
            falling = build("and", entered, self._open(exits.flags)) if exits.runs_on else FALSE
        return Exits(tuple(flags))

    def _matches(self, chosen: Value, label: Node) -> Value:
        text = self.source(label)
        number = "true" in text if chosen.type == "bool" else integer_in(self.code, label)
        return self.build("eq", chosen, number)


def _test_length(statements: Sequence[Node]) -> int:
    """How many statements lead up to `if (c) {} else break;`, if they are simple."""
    size = 0
    for number, node in enumerate(statements):
        then, otherwise = (
            [*node.children[1:], node, node][:2] if node.kind == "if" else (node, node)
        )
        if node.kind == "if" and not then.children and _is_break(otherwise):
            return number + 1
        for part in node.walk():
            size += 1
            is_pointer = part.kind == "declare" and part.detail.endswith("*")
            if part.kind in ("return", "break", "continue", "loop") or is_pointer:
                return 0
        if size > _SHORT_TEST:
            break
    return 0


def _is_break(block: Node) -> bool:
    return block.kind == "block" and [node.kind for node in block.children] == ["break"]
