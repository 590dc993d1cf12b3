"""Inline calls, with what the markers at the top of each function say."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from ...ir.nodes import FALSE, FLOATS, NUMBERS, TRUE
from ...model.errors import CompileError, GradientError
from ..markers.shells import SUBSTITUTE, THIS
from .expressions import Node
from .operands import Address, Operand, Place, Values
from .program import Program
from .statements import Statements
from .survey import (
    ACTIVE_MASK,
    NAMES_KEEPER,
    PORTS,
    Head,
    Parameter,
    array_result,
    follows_lanes,
    integer_in,
)
from .syntax import Definition
from .types import STOPPED, VOID, Type, Unsupported, stem

_SMALL = ("i8", "u8", "i16", "u16")
MAX_CALL_DEPTH, MAX_CALLS = 200, 200_000
# What Slang writes for differentials, and our own helpers. They are always inlined.
_HELPER = re.compile(r"\w*(?:dzero|dadd)_\d+$|(?:s_(?:fwd|bwdProp)_)?s2d_|s_(?:apply|remat)_")


class Calls(Statements):
    def __init__(self, program: Program, differentiated: bool) -> None:
        super().__init__(program)
        self.differentiated = differentiated  # if not, functions stay as Slang wrote them
        self._count = 0
        self._paused: list[int] = []  # of `mutes`

    @abstractmethod
    def marker(self, node: Node) -> Operand | None:
        """A call of one of the markers that derivatives pass through."""

    @abstractmethod
    def special_call(self, definition: Definition, args: Sequence[Operand]) -> Operand | None:
        """A call of a function with rules, or of the target of a fwd_diff or bwd_diff."""

    def call(self, node: Node, wanted: Type | None) -> Operand:
        head, *nodes = node.children
        is_slangs = follows_lanes(node)
        if is_slangs or stem(head.text) == ACTIVE_MASK:
            return self.active_mask() if not is_slangs else self.zeros(self.types["uint"])
        if NAMES_KEEPER.fullmatch(head.text):
            return self.zeros(VOID)
        if head.kind == "name" and (definition := self.code.functions.get(head.text)):
            if stem(head.text) == "s2d_constant":
                return self._constant(nodes)
            types = (self.types[type_] for type_, _ in definition.parameters)
            args = [self._argument(x, type_) for x, type_ in zip(nodes, types, strict=True)]
            return self._defined(definition, args)
        found = (self._marker(node) or self.marker(node)) if head.text[:4] == "s2d_" else None
        return found or self.intrinsic(node, wanted)

    def arithmetic(self, operator: str, left: Operand, right: Operand) -> Values:
        """Slang does not wrap a result of 8 or 16 bits, which C++ works out in 32."""
        a, b = self.load(left), self.load(right)
        result = super().arithmetic(operator, a, b)
        is_small = a.type.leaf in _SMALL and (
            a.type.leaf == b.type.leaf or operator in ("<<", ">>")
        )
        return self.convert(result, a.type) if is_small and result.type.leaf != "bool" else result

    def _prefix(self, operator: str, operand: Operand) -> Operand:
        result, type_ = super()._prefix(operator, operand), getattr(operand, "type", None)
        is_small = operator in "-~" and type_ and type_.leaf in _SMALL
        return self.convert(result, type_) if type_ and is_small else result

    def active_mask(self) -> Values:
        return self.scalar(self.build("active_mask", type="u32"))

    def _argument(self, node: Node, type_: Type) -> Operand:
        value = self.initial(node, type_)
        return (
            value if isinstance(value, Address) or type_.size > 64 else self.convert(value, type_)
        )

    def _constant(self, nodes: Sequence[Node]) -> Operand:
        """After the declaration of a `no_diff` variable."""
        for name in (n.text for node in nodes for n in node.walk() if n.text in self.names):
            self.names[name] = self.stop(self.names[name])
        return self.scalar(TRUE)

    def _marker(self, node: Node) -> Operand | None:
        assert self.frame
        name = node.children[0].text
        if name == "s2d_mute":
            self.mutes.append(self.depth)
            return self.zeros(self.types["int"])
        if name == "s2d_pause":
            self._paused.append(self.mutes.pop())
            return self.zeros(self.types["int"])
        if name == "s2d_rule" and integer_in(self.code, node) == SUBSTITUTE:
            return self.scalar(TRUE if self.differentiated else FALSE)
        if name == "s2d_blank":
            return self.zeros(self.types[node.children[0].detail])
        if name == "s2d_bound":
            bound = self.number(self.evaluate(node.children[1]))
            if self.frame.loop and bound.known and bound.data > 0:
                self.frame.loop.hint = self.frame.loop.hint or bound.data
        elif name == "s2d_head":
            self._check_head(node)
        elif name != "s2d_touch":
            return None
        return self.zeros(VOID)

    def _check_head(self, node: Node) -> None:
        assert self.frame
        head, name = self.program.survey.head(self.frame.definition), self.source(node)
        name = name.split('"')[1].partition(";")[0]
        if self.differentiated and (not head or head.name != name):
            raise GradientError(
                f"{self.build.where}: Slang merges '{name}' into the code that calls it, so its "
                "`no_diff` or its attributes would be lost. Move them to a plain function."
            )

    def _defined(self, definition: Definition, args: list[Operand]) -> Operand:
        name, result = stem(definition.name), self.types[definition.result]
        if (place := self.program.survey.mask_parameter(definition)) is not None:
            args[place] = self.active_mask()
        if name == "s2d_resume":
            self.mutes.append(self._paused.pop())
        if name == "s2d_unmute":
            self.mutes.pop()
        if name in ("s2d_stop", "s2d_unmute"):
            if array_result(definition):
                source, target = map(self.dereference, args[-2:])
                self.assign(target, self.stop(source, NUMBERS))
            if result is VOID:
                return self.zeros(VOID)
            by_address = definition.parameters[-1][0].endswith("*") and not result.is_pointer
            value = self.dereference(args[-1]) if by_address else args[-1]
            return self.stop(self.settled(value, result), NUMBERS)
        if re.fullmatch(r"(?:un)?packAnyValue\d+", name):
            return self._any_value(definition, args)
        is_library = self.differentiated and self.program.is_of_library(definition)
        found = self.library_call(definition, args) if is_library else None
        return found or self.special_call(definition, args) or self.invoke(definition, args)

    def _any_value(self, definition: Definition, args: list[Operand]) -> Operand:
        packs = definition.name.startswith("pack")
        type_ = definition.parameters[0][0].rstrip(" *") if args else "void"
        if self.types[type_ if packs else definition.result].kind != "struct" or not args:
            return self.run(definition, args)
        source = self.load(self.dereference(args[0]) if isinstance(args[0], Address) else args[0])
        if not packs:
            return self.unpacked(self.load(self.run(definition, args)), source)
        cut_up = self.variable(source.type, self.stop(source, FLOATS - {"f32"}))
        words = self.run(definition, [Address(cut_up) if isinstance(args[0], Address) else cut_up])
        return self.packed(source, self.load(words))

    def inlines(self, definition: Definition) -> bool:
        is_ours = _HELPER.match(definition.name) or self.program.survey.is_glue(definition)
        return self.differentiated or bool(is_ours)

    def invoke(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        self._count += 1
        if self._count > MAX_CALLS or self.depth > MAX_CALL_DEPTH:
            raise CompileError(
                f"{self.build.where}: error: This is too large to differentiate. Its calls may "
                f"nest {MAX_CALL_DEPTH} deep, with {MAX_CALLS:,} in all."
            )
        if self.inlines(definition) and definition not in self.program.opaque:
            try:
                with self.build.attempt():
                    return self.inline(definition, args)
            except Unsupported as reason:
                self.program.opaque[definition] = str(reason)
        if definition in self.program.opaque and self.program.survey.is_glue(definition):
            raise self._not_understood(self.program.opaque[definition])
        return self.opaque_call(definition, args)

    def _not_understood(self, what: str) -> GradientError:
        """Code that carries derivatives cannot be run as it is, as other code can."""
        return GradientError(
            f"{self.build.where}: a derivative cannot be passed to or from this function, because "
            f"of {what}. Give it parameters of plainer types, or make it generic."
        )

    def foreign_text(self, node: Node, result: Type) -> Operand:
        names = {part.text for part in node.walk() if part.kind == "name"}
        called = self.program.survey.functions_in(names)
        if names & PORTS or any(map(self.program.survey.is_glue, called)):
            raise self._not_understood("the types of its parameters")
        return super().foreign_text(node, result)

    def opaque_call(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        what = f"a function with {self.program.opaque.get(definition, 'inline CUDA')}"
        return self.foreign_call((definition.name,), args, self.types[definition.result], what)

    def inline(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        if not (head := self.program.survey.head(definition)):
            return self.run(definition, args)
        args = [self.as_declared(x, p) for x, p in zip(args, head.parameters, strict=True)]
        mutes = self.mutes
        self.mutes = [*mutes, self.depth] if "flat" in head.flags else mutes
        try:
            return self.as_returned(self.run(definition, args), head)
        finally:
            self.mutes = mutes

    def as_returned(self, result: Operand, head: Head) -> Operand:
        return self.stop(result, NUMBERS) if head.flags & {"flat", "no_diff"} else result

    def as_declared(self, argument: Operand, parameter: Parameter | None) -> Operand:
        if not parameter or not parameter.no_diff or parameter.is_pointer:
            return argument
        by_address = isinstance(argument, Address)
        value = argument.target if isinstance(argument, Address) else argument
        if isinstance(value, Place | Values) and value.type.has(STOPPED) and parameter.port != THIS:
            view = Values(value.type, (*self.load(value).leaves[:2], TRUE))
            value = self.variable(view.type, view) if by_address else view
        return Address(self.stop(value)) if by_address else self.stop(value)
