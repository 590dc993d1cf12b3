"""Turn the CUDA of a plain function into IR. Unlike in a kernel, none of it can stay as text."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ...autodiff.request import Derivative, Request
from ...frontend.cuda.lowering import Functions, Lowering
from ...frontend.cuda.operands import Address, Operand, Place, Values
from ...frontend.cuda.program import Program
from ...frontend.cuda.survey import CONTEXT
from ...frontend.cuda.syntax import Definition
from ...frontend.cuda.types import VOID, Type, Types, stem
from ...frontend.markers.fields import Fields
from ...ir.builder import Builder
from ...ir.nodes import Function, Memory, Value, constant
from ..cuda.wrapper import ENTRY
from . import limits, networks
from .buffers import BufferReads, BufferTypes
from .constants import evaluate
from .exits import with_plain_exits
from .limits import Refusal
from .tapes import derive_in_fixed_memory
from .unrolling import unrolled


class _LimitedBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        # Loads and stores of variables count here too, and most of them will go.
        self._left = 3 * limits.MAX_OPERATIONS
        self._scalars = 0

    def __call__(
        self, op: str, *operands: Value | float, type: str = "", data: Any = None
    ) -> Value:
        self._left -= 1
        if self._left < 0:
            raise limits.too_large()
        return super().__call__(op, *operands, type=type, data=data)

    def alloc(self, type_: str, memory: Memory) -> Value:
        self._scalars += memory.size
        if self._scalars > limits.MAX_SCALARS:
            problem = f"its local arrays have more than {limits.MAX_SCALARS:,} scalars in all"
            raise Refusal(problem, self.where)
        return super().alloc(type_, memory)


class Reader(Functions):
    """With `checks`, an index outside a local array is reported."""

    def __init__(
        self,
        text: str,
        users_files: Collection[str],
        fields: Fields,
        checks: bool,
        types: type[Types] = BufferTypes,
    ) -> None:
        program = Program(text, users_files, fields)
        program.types = types(program.code, program._is_no_diff)
        super().__init__(program)
        self.checks = checks
        self.constant = functools.cache(self._constant)

    def lowering(self, differentiated: bool) -> Inlining:
        return _FunctionInlining(self, differentiated)

    def derive(self, function: Function, request: Request) -> Derivative:
        return derive_in_fixed_memory(function, request)

    @property
    def entry(self) -> Definition:
        return self.program.code.functions[ENTRY]

    def _constant(self, name: str) -> Operand:
        """A `static const` that Slang did not fold. An array stays memory, with known contents."""
        declared, lowering = self.program.code.globals[name], self.lowering(False)
        type_ = self.program.types[declared.detail]
        if (initial := declared.children[0]).kind == "table":
            given = zip(type_.leaves, self.program.code.numbers(initial), strict=True)
            numbers = [constant(leaf, number).data for leaf, number in given]
        else:
            value = lowering.convert(lowering.initial(initial, type_), type_)
            numbers = evaluate(lowering.finish([], [*value.leaves], self.entry, []))
        if not any(shape for _, shape in type_.columns):
            return Values(type_, tuple(map(constant, type_.leaves, numbers)))
        contents = defaultdict(list)
        for column, number in zip(_column_numbers(type_), numbers, strict=True):
            contents[column].append(number)
        columns = (
            Value(
                "global", leaf, data=Memory(shape, "constant", text=name, contents=(*contents[k],))
            )
            for k, (leaf, shape) in enumerate(type_.columns)
        )
        return Place(type_, tuple(columns), depth=-1)


def _column_numbers(type_: Type, first: int = 0) -> list[int]:
    """For each leaf, the column that it is in."""
    if type_.element:
        return _column_numbers(type_.element, first) * type_.length
    found = [first] * bool(type_.leaf)
    for member in type_.members:
        found += _column_numbers(member.type, first)
        first += len(member.type.columns)
    return found


class Inlining(Lowering):
    def __init__(self, reader: Reader, differentiated: bool) -> None:
        super().__init__(reader, differentiated)
        self.build, self._reader = _LimitedBuilder(), reader

    def finish(
        self,
        inputs: list[Value],
        outputs: list[Value],
        definition: Definition,
        args: Sequence[Operand],
    ) -> Function:
        return with_plain_exits(unrolled(super().finish(inputs, outputs, definition, args)))

    def stray_pointer(self) -> Exception:
        return Refusal("it casts or moves a pointer to a local variable", self.build.where)

    def inlines(self, definition: Definition) -> bool:
        return True

    def invoke(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        if self.depth > limits.MAX_CALL_DEPTH:
            raise Refusal(f"its calls nest more than {limits.MAX_CALL_DEPTH} deep")
        if self._count >= limits.MAX_CALLS:
            raise limits.too_large()
        return super().invoke(definition, args)

    def special_call(self, definition: Definition, args: Sequence[Operand]) -> Operand | None:
        if shape := networks.shape_of(self.program, definition):
            weights, x = (self.load(self._passed_value(x)) for x in args[:2])
            leaves = networks.evaluate(self.build, shape, weights.leaves, x.leaves)
            result = self.dereference(args[2])  # Slang returns an array through a pointer
            self.assign(result, Values(self.load(result).type, tuple(leaves)))
            return self.zeros(VOID)
        if stem(definition.name) == "nextafter" and self.types[definition.result].leaf != "f16":
            return self._next_after(definition, args)
        # So that a value and its derivative have the same operations, which Dr.Jit then shares.
        is_library = not self.differentiated and self.program.is_of_library(definition)
        found = self.library_call(definition, args) if is_library else None
        return found or super().special_call(definition, args)

    def _next_after(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        build, type_ = self.build, self.types[definition.result]
        if not (type_.leaf and self.program.is_of_library(definition)):
            return super().special_call(definition, args) or self.invoke(definition, args)
        x, towards = map(self.number, args)
        moved = build("text", build("stop", x), build("stop", towards), data="nextafter(@0@, @1@)")
        return self.scalar(build("carry", moved, x))

    def _passed_value(self, argument: Operand) -> Operand:
        return argument.target if isinstance(argument, Address) else argument

    def element(self, base: Operand, index: Value) -> Operand:
        type_ = getattr(base, "type", None)
        if self._reader.checks and type_ and type_.kind in ("array", "vector", "matrix"):
            build, wide = self.build, "u64" if index.type.endswith("64") else "u32"
            length = type_.length or type_.size
            failed = build("le", length, build.cast(index, wide))
            build("check", failed, index, type="void", data=("array", length))
        return super().element(base, index)

    def _global(self, name: str) -> Operand:
        declared = self.code.globals.get(name)
        if declared and declared.children:
            return self._reader.constant(name)
        return super()._global(name)

    def _frexp(self, name: str, x: Value, exponent: Operand) -> Operand:
        build = self.build
        power = build("text", build("stop", x), type="i32", data="exponent(@0@)")
        self.assign(self.dereference(exponent), self.scalar(power))
        two_to = "two_to(@0@)" if x.type == "f64" else "float_two_to(@0@)"
        # In two steps, since the whole power of two may be out of range.
        for part in (half := build("shr", power, 1), build("sub", power, half)):
            x = build("mul", x, build("text", build("neg", part), type=x.type, data=two_to))
        return self.scalar(x)


class _FunctionInlining(Inlining, BufferReads):
    pass


class CallSpy(_FunctionInlining):
    """Notes the arguments of the last call that the entry point makes."""

    def __init__(self, reader: Reader, has_result: bool) -> None:
        super().__init__(reader, False)
        self.passed: list[Value] = []
        self._entry_depth, self._has_result = 1, has_result

    def special_call(self, definition: Definition, args: Sequence[Operand]) -> Operand | None:
        if definition.name.startswith("s2d_body"):
            self._entry_depth += 1
        elif self.depth == self._entry_depth and not definition.name.startswith("s2d_"):
            pairs = zip(definition.parameters, args, strict=True)
            own = [self._passed_value(x) for (type_, _), x in pairs if not CONTEXT.match(type_)]
            if self._has_result and self.types[definition.result] is VOID:
                del own[-1:]  # the pointer through which an array is returned
            self.passed = [leaf for x in own for leaf in self.load(x).leaves]
        return super().special_call(definition, args)
