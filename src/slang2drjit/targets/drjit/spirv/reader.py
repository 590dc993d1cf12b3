"""Split a SPIR-V binary into types, globals, and functions made of blocks."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from .limits import MAX_SCALARS, Malformed, Refusal

MAGIC = 0x07230203
NAME, STRING, LINE, IMPORT, ENTRY_POINT = 5, 7, 8, 11, 15
FUNCTION, PARAMETER, FUNCTION_END, CALL, VARIABLE, ACCESS_CHAIN = 54, 55, 56, 57, 59, 65
PHI, LABEL, BRANCH, BRANCH_IF, SWITCH, RETURN, RETURN_VALUE = 245, 248, 249, 250, 251, 253, 254
UNREACHABLE = 255
_VOID, _BOOL, _INT, _FLOAT, _VECTOR, _MATRIX, _ARRAY, _STRUCT = 19, 20, 21, 22, 23, 24, 28, 30
_POINTER, _CONSTANT, _LOOP_MERGE, _SELECTION_MERGE, _NO_LINE = 32, 43, 246, 247, 317
_GLOBALS = {1, *range(41, 53), VARIABLE}  # undefined values, constants and variables


class Instruction(NamedTuple):
    opcode: int
    words: tuple[int, ...]
    line: tuple[str, int]


@dataclass(frozen=True, eq=False)
class Type:
    """A value of any type is a flat tuple of IR values, one for each of its type's `leaves`.

    An array has the leaves of its element, each as a column. Nested arrays share one column.
    """

    kind: str  # scalar, vector (matrices too), array, struct, pointer or opaque
    leaves: tuple[tuple[str, int], ...] = ()  # the IR type and the length of each
    members: tuple[Type, ...] = ()  # for an array or a pointer, just the one
    count: int = 0  # of an array's elements
    bits: int = 0  # of its scalars. Integers of 8 and 16 are held in 32
    per_trip: bool = False  # an array in which reverse mode keeps a value for each trip of a loop

    @property
    def scalar(self) -> str:
        return self.leaves[0][0]


@dataclass(eq=False)
class Function:
    name: str
    result: Type
    parameters: list[tuple[int, int]] = field(default_factory=list)  # type and id
    blocks: dict[int, list[Instruction]] = field(default_factory=dict)
    line: tuple[str, int] = ("", 0)  # the first that its body names


@dataclass
class Module:
    types: dict[int, Type] = field(default_factory=dict)
    globals: dict[int, Instruction] = field(default_factory=dict)
    functions: dict[int, Function] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    contexts: set[Type] = field(default_factory=set)  # what reverse mode keeps of a call
    entry: int = 0


def read(binary: bytes) -> Module:
    if len(binary) < 20 or len(binary) % 4 or struct.unpack_from("<I", binary)[0] != MAGIC:
        raise Malformed("this is not SPIR-V")
    stream = struct.unpack(f"<{len(binary) // 4}I", binary)
    module, position, line = Module(), 5, ("", 0)
    function: Function | None = None
    block: list[Instruction] = []
    while position < len(stream):
        size, opcode = divmod(stream[position], 1 << 16)
        if not 0 < size <= len(stream) - position:
            raise Malformed("an instruction has an impossible size")
        words, position = stream[position + 1 : position + size], position + size
        if opcode in (NAME, STRING, IMPORT):
            text = struct.pack(f"<{size - 2}I", *words[1:]).partition(b"\0")[0]
            module.names[words[0]] = text.decode(errors="replace")
        elif opcode == LINE:
            line = module.names.get(words[0], ""), words[1]
            if function and not function.line[1]:
                function.line = line
        elif opcode == ENTRY_POINT:
            module.entry = words[1]
        elif opcode == FUNCTION:
            function = Function(module.names.get(words[1], ""), module.types[words[0]])
            module.functions[words[1]] = function
            line = ("", 0)
        elif function is None:
            if opcode in _GLOBALS:
                module.globals[words[1]] = Instruction(opcode, words, line)
            elif _VOID <= opcode <= _POINTER:
                module.types[words[0]] = _type(module, opcode, words[1:])
                if module.names.get(words[0], "").startswith("s_bwdCallableCtx"):
                    module.contexts.add(module.types[words[0]])
        elif opcode == PARAMETER:
            function.parameters.append((words[0], words[1]))
        elif opcode == LABEL:
            block = function.blocks[words[0]] = []
        elif opcode == FUNCTION_END:
            function = None
        elif opcode not in (_LOOP_MERGE, _SELECTION_MERGE, _NO_LINE):
            if block and BRANCH <= block[-1].opcode <= UNREACHABLE:
                raise Malformed("a block goes on past its end")
            block.append(Instruction(opcode, words, line))
    return module


def _type(module: Module, opcode: int, words: tuple[int, ...]) -> Type:
    def named(id_: int) -> Type:
        return module.types.get(id_) or Type("opaque")

    if opcode == _BOOL:
        return Type("scalar", (("bool", 0),), bits=1)
    if opcode == _INT and words[0] in (8, 16, 32, 64):
        return Type("scalar", ((f"{'ui'[words[1]]}{max(words[0], 32)}", 0),), bits=words[0])
    if opcode == _FLOAT and words in ((16,), (32,), (64,)):
        return Type("scalar", ((f"f{words[0]}", 0),), bits=words[0])
    if opcode == _POINTER:
        return Type("pointer", members=(named(words[1]),))
    if opcode in (_VECTOR, _MATRIX) and words[1] <= 4:
        member = named(words[0])
        return _sized(
            Type("vector", member.leaves * words[1], (member,) * words[1], 0, member.bits)
        )
    if opcode == _ARRAY and module.globals[words[1]].opcode == _CONSTANT:
        count_type, _, count, *_ = module.globals[words[1]].words
        # Slang makes the length of every array in the source an int.
        return _array(named(words[0]), count, per_trip=named(count_type).scalar == "u32")
    if opcode in (_STRUCT, _VOID):
        members = tuple(map(named, words))
        return _sized(Type("struct", tuple(x for m in members for x in m.leaves), members))
    return Type("opaque")


def _array(element: Type, count: int, per_trip: bool) -> Type:
    """Slang declares the values of nested loops outermost loop first, and indexes them innermost
    loop first. So their axes are put in the order in which they are used.
    """
    if per_trip and element.per_trip:
        element, count = _array(element.members[0], count, per_trip), element.count
    leaves = tuple((scalar, (length or 1) * count) for scalar, length in element.leaves if count)
    return _sized(Type("array", leaves, (element,), count, element.bits, per_trip))


def _sized(type_: Type) -> Type:
    if max(type_.count, sum(length or 1 for _, length in type_.leaves)) > MAX_SCALARS:
        raise Refusal(f"it has a value of more than {MAX_SCALARS:,} scalars")
    return type_
