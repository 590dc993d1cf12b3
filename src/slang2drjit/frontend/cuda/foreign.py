"""Run C++ as it is: inline CUDA, and code that is not differentiated or not understood."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...ir.nodes import SCALARS, VIEW, Foreign, Value
from .evaluation import Evaluation
from .expressions import Node
from .operands import (
    Address,
    Component,
    Operand,
    Pieces,
    Place,
    Values,
    is_shared,
    listed,
    template,
)
from .program import STATICS
from .survey import BARRIER, is_harmless
from .types import VOID, Type, Unsupported

INLINE_CUDA = "inline CUDA"
_STEPS = ("++", "--")
_ONE_BARRIER = re.compile(r'[\s(]*asm\s*(?:volatile)?\s*\(\s*"bar(?:rier)?\.sync 0;?"[^;]*;?\s*')


class ForeignCode(Evaluation):
    def foreign_call(
        self,
        function: Pieces,
        arguments: Sequence[Operand],
        result: Type,
        what: str = INLINE_CUDA,
        line: str = "",
    ) -> Operand:
        changed: list[tuple[Operand, Value]] = []
        passed = [self._passed(argument, changed) for argument in arguments]
        pieces = (*function, "(", *listed(passed), ")")
        name = re.findall(r"(\w+)(?:<.*>)?$", str(function[-1]))
        return self._run(pieces, changed, result, what, name[0] if name else "", line)

    def foreign_text(self, node: Node, result: Type) -> Operand:
        """The last resort: a whole statement or initialiser, with our values for its variables."""
        changed: list[tuple[Operand, Value]] = []
        pieces: list[str | Value] = []
        known: dict[str, Pieces] = {}
        position, text = node.start, self.code.text
        assigns = any(n.kind in ("assign", "opaque") or n.text in _STEPS for n in node.walk())
        for part, operand in sorted(self._parts(node, not assigns), key=lambda x: x[0].start):
            name = part.text if part.kind == "name" else self.source(part)
            if name not in known:
                is_variable = isinstance(operand, Place) and self._may_change(node, name)
                passed = self._passed(Address(operand) if is_variable else operand, changed)
                known[name] = ("(*", *passed, ")") if is_variable else passed
            pieces += text[position : part.start], *known[name]
            position = part.start + len(name)
        pieces.append(text[position : node.end].rstrip(";"))
        return self._run(tuple(pieces), changed, result, INLINE_CUDA, "", "")

    def _parts(self, node: Node, members: bool) -> Iterator[tuple[Node, Operand]]:
        """Its variables. With `members`, only those members of them that it reads."""
        if node.kind == "name" and node.text in self.names:
            yield node, self.names[node.text]
        elif members and node.kind == "member" and (value := self._member_value(node)):
            yield node, value
        else:
            for k, child in enumerate(node.children):
                is_changed = node.text == "&" or (node.kind == "call" and k == 0)
                yield from self._parts(child, members and not is_changed)

    def _member_value(self, node: Node) -> Operand | None:
        if all(n.kind in ("name", "member", "group", "prefix") for n in node.walk()):
            with suppress(Unsupported):
                if isinstance(found := self.evaluate(node), Values | Place):
                    return self.load(found) if found.type.leaf else None
        return None

    def _may_change(self, node: Node, name: str) -> bool:
        source = self.source(node)
        return bool(re.search(rf"&[\s(]*{name}\b|\b{name}\b[\w.\[\]()]* [-+*/|&^]?= ", source))

    def _passed(self, argument: Operand, changed: list[tuple[Operand, Value]]) -> Pieces:
        """A local variable goes by way of a copy, which is noted in `changed`."""
        target = argument.target if isinstance(argument, Address) else None
        if not isinstance(target, Place | Component):
            return self.pieces(argument)
        if isinstance(target, Place) and self.program.context == target.type.name:
            return (STATICS,)
        if isinstance(target, Place) and is_shared(target):
            return ("(&", *self._shared(target), ")")
        # A copy of its own, so that the same value can be passed twice.
        copy = Value("reference", target.type.leaf or target.type.name, (*self.pieces(target),))  # type: ignore[arg-type]
        changed.append((target, copy))
        return ("(&", copy, ")")

    def _shared(self, place: Place) -> Pieces:
        """Other threads see this memory, so a copy will not do."""
        first_leaf = re.sub(r"@\d+@", "0", place.columns[0].data.text)
        parts = first_leaf.removesuffix(place.type.paths[0] or "").split("[0]")
        pieces: list[str | Value] = [parts[0]]
        for index, part in zip(place.at, parts[1:], strict=True):
            pieces += "[", index, f"]{part}"
        return tuple(pieces)

    def _run(
        self,
        pieces: Pieces,
        changed: Sequence[tuple[Operand, Value]],
        result: Type,
        what: str,
        function: str,
        line: str,
    ) -> Operand:
        if changed and result.is_pointer and not function:
            raise self.stray_pointer()
        text, given = template(pieces)
        args = list(dict.fromkeys(given))
        text = re.sub(
            r"@(\d+)@|@@", lambda m: f"@{args.index(given[int(m[1])])}@" if m[1] else m[0], text
        )
        references = tuple(args.index(copy) for _, copy in changed)
        data = self._describe(text, args, what, function)._replace(references=references, line=line)
        args = [x.args[0] if x.op == "reference" else x for x in args]
        if self.mutes:
            args = [self.build("stop", x) for x in args]
        made = self.build("foreign", *args, type=result.leaf or result.name, data=data)
        outputs = [self.build("output", made, type=args[k].type, data=k) for k in references]
        self.depth += 1  # it is a call, as far as `no_diff` goes
        for (target, _), output in zip(changed, outputs, strict=True):
            assert isinstance(target, Place | Component)
            self.assign(target, self.unpack(target.type, output))
        self.depth -= 1
        return self.zeros(VOID) if result is VOID else self.unpack(result, made)

    def _describe(self, text: str, args: Sequence[Value], what: str, function: str) -> Foreign:
        survey, names = self.program.survey, set(re.findall(r"\w+", text))
        definitions = survey.functions_in(names)
        reached = sorted({x for d in definitions for x in survey.reach(d)}, key=lambda d: d.start)
        names.update(*map(survey.names, reached))
        touches = tuple(self.program.touched_by(names))
        if definition := self.code.functions.get(function):
            pure = survey.is_pure(definition) and not any(map(_may_be_written, args))
        else:
            pure = is_harmless(function)
        waits = BARRIER.search(" ".join((text, *map(survey.text, reached))))
        barrier = "unknown" if waits or names & self.program.may_wait else ""
        barrier = "one" if _ONE_BARRIER.fullmatch(text) else barrier
        return Foreign(text, what, (), touches, pure and not touches, barrier)  # type: ignore[arg-type]


def _may_be_written(value: Value) -> bool:
    """Whether it holds a pointer or a buffer. A view is written only by its methods."""
    if value.op in ("pack", "reference"):
        return any(map(_may_be_written, value.args))
    return value.type not in SCALARS and value.type != VIEW and value.type[:6] != "Struct"
