"""Write IR as the body of a CUDA function, in the dialect that Slang writes.

So the analysis and the rewrite take it like any other generated code.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...autodiff.activity import ADD
from ...frontend.cuda.types import C_NAMES
from ...frontend.sources import disguise
from ...ir.nodes import (
    FLOATS,
    NO_VIEW,
    SCALARS,
    Function,
    If,
    Loop,
    Node,
    Value,
    indices,
    is_structured,
)
from ...ir.operations import MATH
from ...model.errors import GradientError
from ...model.signature import Location
from .emit_runs import RunWriter

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "unit": "/", "quotient": "/"}
_INFIX |= {"modulo": "%", "shl": "<<", "shr": ">>", "xor": "^", "and": "&", "or": "|"}
_INFIX |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_WAVES = {"sum": "_waveSum", "prefix_sum": "_wavePrefixSum", "min": "_waveMin", "max": "_waveMax"}
_WAVES |= {"product": "_waveProduct", "prefix_product": "_wavePrefixProduct"}
_WAVES |= {"shuffle": "__shfl_sync", "unshuffle": "s2d_unshuffle", "suffix_sum": "s2d_suffix_sum"}
_WAVES |= {"ballot": "__ballot_sync"}
_BARRIERS = {"block": "__syncthreads", "warp": "__syncwarp", "counted": "s2d_barrier"}
_FUNCTIONS = {"copysign": "s2d_copysign", "rendezvous": "s2d_rendezvous"}
_SLOT = re.compile(r"@(\d+)@|@@")
SPILL_ROW = "s2d_spill_row"


@dataclass(eq=False)
class _Block:
    parent: "_Block | None"
    items: list["str | _Variable | _Block"] = field(default_factory=list)
    hoisted: list["_Variable"] = field(default_factory=list)
    is_open: bool = True


@dataclass(eq=False)
class _Variable:
    """It is declared where it is first set, unless a use outside that block moves it up."""

    type: str
    name: str
    rest: str  # of that statement
    home: _Block
    is_hoisted: bool = False


def c_type(type_: str, shape: Sequence[int] = ()) -> str:
    name = C_NAMES.get(type_, type_)
    for length in reversed(shape):
        name = f"FixedArray<{name}, {length}>"
    return name


class Globals:
    """What the functions of one unit need declared before them."""

    def __init__(self) -> None:
        self.shared: dict[Value, str] = {}
        self.spilled: list[Value] = []

    def spill(self, memory: Value) -> str:
        """Its place in a row of the spilled memory, in words."""
        self.spilled.append(memory)
        return self._words(self.spilled[:-1])

    def _words(self, memories: Sequence[Value]) -> str:
        words = sum(1 + x.type.endswith("64") for x in memories if x.type in SCALARS)
        others = (f"s2d_words<{x.type} >" for x in memories if x.type not in SCALARS)
        return " + ".join((str(words), *others))

    def declarations(self) -> Iterator[str]:
        for memory, name in self.shared.items():
            yield f"__device__ __shared__ {c_type(memory.type, memory.data.shape)} {name};"
        if self.spilled:
            yield f"static constexpr uint {SPILL_ROW} = {self._words(self.spilled)};"


class Emitter:
    def __init__(self, globals_: Globals, inputs: Mapping[Value, str], leave: str) -> None:
        """`leave` is the statement that returns at once."""
        self._globals, self._texts, self._leave = globals_, dict(inputs), leave
        self._variables: dict[Value, _Variable] = {}
        self._references: dict[tuple[Value, int], str] = {}
        self._top = self._block = _Block(None)
        self._where: Location | None = None
        self._count = 0

    def function(self, function: Function) -> tuple[str, list[str]]:
        """Its statements, and the C++ for each of its outputs."""
        self._runs = RunWriter(function, self._name)
        self._body(function.body)
        outputs = [self._name(x) for x in function.outputs]
        return " ".join(_flatten(self._top)), outputs

    def _new_name(self) -> str:
        self._count += 1
        return f"s2d_v{self._count}"

    def _declare(self, value: Value, rest: str, type_: str = "") -> None:
        variable = _Variable(type_ or c_type(value.type), self._new_name(), rest, self._block)
        self._variables[value] = variable
        self._block.items.append(variable)

    def _name(self, value: Value) -> str:
        if variable := self._variables.get(value):
            if not variable.home.is_open:
                while not variable.home.is_open:
                    assert variable.home.parent
                    variable.home = variable.home.parent
                variable.home.hoisted.append(variable)
                variable.is_hoisted = True
            return variable.name
        if value.op == "global" and value not in self._texts:
            self._texts[value] = self._anonymous(value)
        return self._texts.get(value) or _literal(value)

    def _anonymous(self, memory: Value) -> str:
        if memory.data.space == "shared":
            shared = self._globals.shared
            return shared.setdefault(memory, f"s2d_shared{len(shared)}")
        name = self._new_name()
        self._top.items.insert(0, f"{c_type(memory.type, memory.data.shape)} {name} = {{}};")
        return name

    def _nested(self, opening: str, nodes: Sequence[Node]) -> _Block:
        self._block.items += opening, (block := _Block(self._block))
        self._block = block
        self._body(nodes)
        return block

    def _close(self, closing: str = "}") -> None:
        assert self._block.parent
        self._block.is_open, self._block = False, self._block.parent
        self._block.items.append(closing)

    def _body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, If):
                self._nested(f"if({self._name(node.condition)}) {{", node.then)
                self._close()
                if node.otherwise:
                    self._nested("else {", node.otherwise)
                    self._close()
            elif isinstance(node, Loop):
                self._loop(node)
            else:
                assert isinstance(node, Value)
                if node.where and node.where != self._where:
                    self._where = node.where
                    self._block.items.append(line_directive(node.where))
                self._value(node)

    def _loop(self, loop: Loop) -> None:
        for x in loop.carried:
            self._declare(x.phi, "" if x.first.op == "undefined" else f" = {self._name(x.first)}")
            self._variables[x.result] = self._variables[x.phi]
        self._block.items += self._runs.before(loop)
        self._nested(f"if({self._name(loop.entry)}) {{ for(;;) {{", loop.body)
        # All are read before any is set, since one may be the next value of another.
        moved = [loop.again, *(x.next for x in loop.carried)]
        again, *copies = names = [self._new_name() for _ in moved]
        self._block.items += (
            f"{c_type(x.type)} {name} = {self._name(x)};"
            for name, x in zip(names, moved, strict=True)
        )
        pairs = zip(loop.carried, copies, strict=True)
        self._block.items += (f"{self._name(x.phi)} = {copy};" for x, copy in pairs)
        self._close(f"if({again}) {{}} else {{ break; }} }} }}")
        self._block.items += self._runs.after(loop)

    def _value(self, value: Value) -> None:
        op = value.op
        if op == "alloc":
            self._allocate(value)
        elif op in ("load", "store") and value.args[0].data.space == "spilled":
            self._spilled(value)
        elif value in self._runs.runs:
            self._block.items += self._runs.term(value)
        elif op == "pack":
            self._declare(value, "")
            name, pairs = self._name(value), zip(value.data, value.args, strict=True)
            self._block.items += (f"{name}{path} = {self._name(x)};" for path, x in pairs)
        else:
            expression = self._expression(value)
            if line := getattr(value.data, "line", ""):
                self._block.items.append(line)
                self._where = None
            if value.type == "void":
                self._block.items.append(f"{expression};")
            else:
                self._declare(value, f" = {expression}")

    def _allocate(self, memory: Value) -> None:
        if memory.data.space == "spilled":
            self._texts[memory] = self._globals.spill(memory)
        else:
            self._declare(
                memory, " = {}" * memory.data.zeroed, c_type(memory.type, memory.data.shape)
            )

    def _spilled(self, access: Value) -> None:
        place = f"s2d, {SPILL_ROW}, {', '.join(map(self._name, access.args[:2]))}"
        if access.op == "store":
            return self._block.items.append(f"s2d_spill({place}, {self._name(access.args[2])});")
        self._block.items.append(f"if(s2d_overflowed({place})) {{ {self._leave} }}")
        self._declare(access, f" = s2d_spilled<{c_type(access.type)} >({place})")

    def _element(self, access: Value) -> str:
        memory, at = access.args[0], [self._name(x) for x in indices(access)]
        if memory.data.text:
            return _filled(memory.data.text, at)
        return self._name(memory) + "".join(f"[{index}]" for index in at)

    def _expression(self, value: Value) -> str:
        op, data, type_ = value.op, value.data, c_type(value.type)
        if op in ("load", "store", "update"):
            rest = [self._name(x) for x in value.args[1 + len(indices(value)) :]]
            if op != "update":
                return " = ".join((self._element(value), *rest))
            # One of ours must not be taken for an atomic that the launch has taped.
            name = "s2d_add_shadow" if data.text == ADD and not data.line else data.text
            return f"{name}({', '.join((f'&{self._element(value)}', *rest))})"
        if op == "output":
            return self._references[value.args[0], data]
        args = [self._name(x) for x in value.args]
        if op in ("text", "read", "write", "foreign"):
            return self._foreign(value, args)
        if op in _INFIX:
            symbol = _INFIX[op] * (2 if op in ("and", "or") and value.type == "bool" else 1)
            return f"{args[0]} {symbol} {args[1]}"
        if op in MATH:
            return f"{value.type.upper()}_{op}({', '.join(args)})"
        if op.startswith("view_") or op in ("tangent", "set_tangent", "accumulate", "take"):
            return _of_view(value, args)
        if op in ("wave", "barrier", *_FUNCTIONS):
            name = _FUNCTIONS.get(op) or (_WAVES if op == "wave" else _BARRIERS)[data]
            return f"{name}({', '.join(args)})"
        if op == "cast" and value.type == "bool" and value.args[0].type == "f16":
            return f"bool(float({args[0]}))"
        prefix = value.type.upper()
        return {
            "neg": "- {0}",
            "not": "!{0}" if value.type == "bool" else "~{0}",
            "select": "{0} ? {1} : {2}",
            "cast": f"{type_}({{0}})",
            "bitcast": f"slang_bit_cast<{type_}>({{0}})",
            "trailing_zeros": "uint(__ffs(int({0})) - 1)",
            "clamp": f"{prefix}_min({prefix}_max({{0}}, {{1}}), {{2}})",
            "length": f"{prefix}_sqrt({' + '.join(f'{x} * {x}' for x in args)})" * (op == "length"),
            "field": f"{{0}}{data}",
            "clear": "s2d_clear(&{0})",
            "check": "s2d_check_finite(s2d, {0}, {1})",
        }[op].format(*args)

    def _foreign(self, value: Value, args: list[str]) -> str:
        if NO_VIEW in value.args:
            raise GradientError(
                f"{value.where}: this reaches the gradient of a view by its address, within a "
                "derivative that is differentiated again. Use the view's own methods."
            )
        if value.op != "foreign":
            return _filled(value.data, args)
        for k in value.data.references:
            name = self._references[value, k] = self._new_name()
            self._block.items.append(f"{c_type(value.args[k].type)} {name} = {args[k]};")
            args[k] = name
        text = _filled(value.data.text, args)
        self._where = None if "\n" in text else self._where
        return text


def _of_view(value: Value, args: list[str]) -> str:
    op, element = value.op, c_type(value.args[-1].type if value.type == "void" else value.type)
    if op == "view_add":
        return f"atomicAdd(({args[0]}).data_ptr_at<{element}>({', '.join(args[2:-1])}), {args[-1]})"
    if op in ("view_load", "view_store"):
        return f"({args[0]}).{op[5:]}<{element}>({', '.join(args[2:])})"
    once = value.data
    if is_structured(value.args[0].type):
        args[0] = f"s2d_gradient({args[0]})"
    if op in ("set_tangent", "accumulate"):
        element, once = c_type(value.data[0]), value.data[1]
        args[-1] = f"{element}({args[-1]})" if once else args[-1]
    return f"s2d_{op}{'_once' * (once == 'once' and op != 'tangent')}<{element}>({', '.join(args)})"


def _filled(text: str, args: Sequence[str]) -> str:
    return _SLOT.sub(lambda slot: args[int(slot[1])] if slot[1] else "@", text)


def _literal(value: Value) -> str:
    type_, number = value.type, value.data or 0
    if type_ not in SCALARS:
        return f"s2d_null<{type_} >()"
    if type_ == "bool":
        return str(bool(number)).lower()
    if type_ not in FLOATS:
        spelled = {"u32": "{}U", "u64": "{}ULL", "i64": "({}LL)"}.get(type_, c_type(type_) + "({})")
        return "(-9223372036854775807LL - 1LL)" if number == -(1 << 63) else spelled.format(number)
    number = value.data if value.known else 0.0
    if math.isfinite(number):
        text = f"{number!r}{'f' * (type_ != 'f64')}"
    else:
        text = (
            "SLANG_INFINITY * 0.0f" if math.isnan(number) else f"{'-' * (number < 0)}SLANG_INFINITY"
        )
    return text if text[0].isdigit() and type_ != "f16" else f"{c_type(type_)}({text})"


def line_directive(where: Location) -> str:
    path = disguise(where.path).encode(errors="surrogateescape")
    escaped = "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in path)
    return f'\n#line {where.line} "{escaped}"\n'


def _flatten(block: _Block) -> Iterator[str]:
    pending = [iter(_items(block))]
    while pending:
        for item in pending[-1]:
            if isinstance(item, _Block):
                pending.append(iter(_items(item)))
                break
            if isinstance(item, str):
                yield item
            elif not item.is_hoisted:
                yield f"{item.type} {item.name}{item.rest};"
            elif item.rest:
                yield f"{item.name}{item.rest};"
        else:
            pending.pop()


def _items(block: _Block) -> list["str | _Variable | _Block"]:
    own = (x for x in block.hoisted if x.home is block)
    return [*(f"{x.type} {x.name}{' = false' * (x.type == 'bool')};" for x in own), *block.items]
