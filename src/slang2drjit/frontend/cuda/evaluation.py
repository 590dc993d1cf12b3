"""Turn the expressions of generated code into IR."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ...ir.nodes import FLOATS, NO_VIEW, NUMBERS, SCALARS, VIEW, Value, constant, is_structured
from .expressions import Node
from .operands import Address, Lvalue, Operand, Operands, Place, Values
from .program import Program
from .types import STOPPED, Type, Unsupported

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_OPERATORS |= {"<<": "shl", ">>": "shr", "==": "eq", "!=": "ne", "<": "lt", "<=": "le"}
_OPERATORS |= {"&&": "and", "||": "or", "/": "quotient", "%": "modulo"}
_OF_FLOATS = {"quotient": "div", "modulo": "fmod"}
_NAMED = {"true": ("bool", True), "false": ("bool", False), "warpSize": ("i32", 32)}
_NAMED_CONSTANTS = {name: constant(*x) for name, x in _NAMED.items()}
_NAMED_CONSTANTS["SLANG_INFINITY"] = constant("f32", float("inf"))
_POSITIONS = ("threadIdx", "blockIdx", "blockDim", "gridDim")
_VIEW_MEMBERS = {"dimensionCount": "uint", "number": "int"}


class Evaluation(Operands, ABC):
    def __init__(self, program: Program) -> None:
        super().__init__(program.types)
        self.program, self.code = program, program.code
        self.names: dict[str, Operand] = {}  # of the function that is being inlined
        # A custom rule that is differentiated in turn must leave the gradients of views alone.
        self.hides_gradients = False

    @abstractmethod
    def call(self, node: Node, wanted: Type | None) -> Operand: ...

    def source(self, node: Node) -> str:
        return self.code.text[node.start : node.end]

    def evaluate(self, node: Node, wanted: Type | None = None) -> Operand:
        """`wanted` is the type that the context calls for, if it is known."""
        node = node.bare()
        kind, parts = node.kind, node.children
        if kind == "name":
            return self.names.get(node.text) or self._global(node.text)
        if kind == "literal":
            return self._literal(node.text)
        if kind == "call":
            return self.call(node, wanted)
        if kind == "member":
            return self._member(node)
        if kind == "index":
            base, index = map(self.evaluate, parts)
            if not isinstance(base, Address) and base.type and is_structured(base.type.leaf):
                return self.item(self.load(base), self.load(index))
            return self._index(base, self.number(index))
        if kind == "binary":
            return self._binary(node)
        if kind == "prefix":
            return self._prefix(node.text, self.evaluate(parts[0]))
        if kind == "assign":
            return self._assignment(node)
        if kind == "braces":
            return self._braces(self.types[node.text] if node.text else wanted, parts)
        if kind == "choice":
            return self._choice(self.number(self.evaluate(parts[0])), parts[1], parts[2])
        if kind == "cast":
            name = self.code.text[node.start + 1 : parts[0].start].rstrip()[:-1]
            return self.convert(self.evaluate(parts[0]), self.types[name])
        raise Unsupported(kind)

    def _global(self, name: str) -> Operand:
        if name in _NAMED_CONSTANTS:
            return self.scalar(_NAMED_CONSTANTS[name])
        if name in _POSITIONS:
            axes = (self.text("text", "u32", (f"{name}.{axis}",)) for axis in "xyz")
            return Values(self.types["uint3"], tuple(axes))
        if name in self.code.globals:
            return self.program.variable(name)
        return Lvalue(None, (name,))

    def _literal(self, text: str) -> Operand:
        if found := re.fullmatch(r"(0[xX][\da-fA-F]+|[1-9]\d*|0[0-7]*)([uU]?)([lL]*)", text):
            number, sign = int(re.sub(r"^0(?=\d)", "0o", found[1]), 0), "u" if found[2] else "i"
            sign = "u" if text[0] == "0" and number >> 31 == 1 else sign
            is_long = found[3] or number >> (32 if sign == "u" else 31)
            return self.scalar(constant(f"{sign}{64 if is_long else 32}", number))
        if found := re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)([fF]?)", text):
            return self.scalar(constant("f32" if found[2] else "f64", float(found[1])))
        return Lvalue(None, (text,))

    def dereference(self, pointer: Operand) -> Operand:
        if isinstance(pointer, Address):
            return pointer.target
        pointee = pointer.type and self.types.pointee(pointer.type)
        return Lvalue(pointee, ("(*", *self.pieces(pointer), ")"))

    def _member(self, node: Node) -> Operand:
        base, name = self.evaluate(node.children[0]), node.text
        base = self.dereference(base) if self.code.is_arrow(node) else base
        if isinstance(base, Address):
            raise Unsupported("a member of a pointer")
        type_ = base.type
        if type_ and type_.kind == "matrix" and name == "rows":
            return base
        if type_ and type_.leaf == VIEW and name in _VIEW_MEMBERS:
            kind = self.types[_VIEW_MEMBERS[name]].leaf
            return self.scalar(self.text("text", kind, ("(", *self.pieces(base), f").{name}")))
        if type_ is None or type_.leaf:
            return Lvalue(None, ("(", *self.pieces(base), f").{name}"))
        if self.hides_gradients and type_.has(STOPPED) and type_.index(name) == 1:
            return Values(type_.members[1].type, (NO_VIEW,))
        return self.member(base, type_.index(name))

    def _index(self, base: Operand, index: Value) -> Operand:
        if isinstance(base, Lvalue) and base.pieces[-1] in (").sizes", ").strides"):
            return self.scalar(self.text("text", "u32", (*base.pieces, "[", index, "]")))
        return self.element(base, index)

    def _prefix(self, operator: str, operand: Operand) -> Operand:
        if operator == "&":
            return Address(operand)
        if operator == "*":
            return self.dereference(operand)
        if operator not in ("-", "!", "~"):
            raise Unsupported(operator)
        value = self._numeric(operand)
        kind = "bool" if operator == "!" else _promoted(value.type, value.leaves[0].type)
        value = self.convert(value, self.types.like(value.type, kind))
        op = "neg" if operator == "-" else "not"
        return Values(value.type, tuple(self.build(op, x) for x in value.leaves))

    def _numeric(self, operand: Operand) -> Values:
        if not (value := self.load(operand)).type.is_numeric:
            raise Unsupported(f"arithmetic on {value.type.name}")
        return value

    def names_a_local(self, target: Node, source: Operand) -> bool:
        """Whether this assignment only gives a name to the address of a local variable."""
        return False

    def _assignment(self, node: Node) -> Operand:
        target = self.evaluate(node.children[0])
        source = self.evaluate(node.children[1], getattr(target, "type", None))
        if self.names_a_local(node.children[0].bare(), source):
            return source
        if node.text != "=":
            source = self.arithmetic(node.text[:-1], target, source)
        self.assign(target, source)
        return target

    def _binary(self, node: Node) -> Operand:
        operator, (first, second) = node.text, node.children
        left = self.evaluate(first)
        if first.bare().kind == "member" and first.bare().text == "rows":
            return Address(self.element(left, self.number(self.evaluate(second))))
        if isinstance(left, Address) or (left.type and left.type.is_pointer):
            return self._of_pointers(operator, left, self.evaluate(second))
        if operator in ("&&", "||") and left.type and left.type.leaf:
            decided = self.build.cast(self.number(left), "bool")
            with self.build.when(decided if operator == "&&" else self.build("not", decided)):
                right = self.build.cast(self.number(self.evaluate(second)), "bool")
            return self.scalar(self.build(_OPERATORS[operator], decided, right))
        left = self.load(left)  # before the other side can change it
        return self.arithmetic(operator, left, self.evaluate(second))

    def _of_pointers(self, operator: str, left: Operand, right: Operand) -> Operand:
        if operator == "+" and isinstance(left, Address) and not isinstance(left.target, Lvalue):
            return Address(self.element(left, self.number(right)))
        pointer = self.load(left)
        if operator not in ("+", "==", "!="):
            raise Unsupported("pointer arithmetic")
        type_ = pointer.type if operator == "+" else self.types["bool"]
        pieces = ("(", *pointer.leaves, f" {operator} ", *self.pieces(right), ")")
        return Values(type_, (self.text("text", type_.leaf, pieces),))

    def arithmetic(self, operator: str, left: Operand, right: Operand) -> Values:
        a, b = self._numeric(left), self._numeric(right)
        if operator in (">", ">="):
            a, b, operator = b, a, operator.replace(">", "<")
        op = _OPERATORS[operator]
        shape = a.type if a.type.size >= b.type.size and not b.type.members else b.type
        shape = a.type if shape.leaf else shape
        kinds = a.leaves[0].type, b.leaves[0].type
        if kinds == ("bool", "bool") and op in ("and", "or", "xor", "eq", "ne"):
            kind, op = "bool", "ne" if op == "xor" else op
        else:
            kinds = (kinds[0], kinds[0]) if op in ("shl", "shr") else kinds
            kind = max((_promoted(shape, x) for x in kinds), key=_rank)
        op = _OF_FLOATS.get(op, op) if kind in FLOATS else op
        a, b = (self.convert(x, self.types.like(shape, kind)) for x in (a, b))
        leaves = tuple(self.build(op, x, y) for x, y in zip(a.leaves, b.leaves, strict=True))
        return Values(self.types.like(shape, leaves[0].type), leaves)

    def _choice(self, condition: Value, first: Node, second: Node) -> Operand:
        branch, sides = self.build.branch(condition := self.build.cast(condition, "bool")), []
        for node, body in ((first, branch.then), (second, branch.otherwise)):
            with self.build.inside(body):
                sides.append(self.load(self.evaluate(node)))
        a, b = sides
        if a.type.leaf in NUMBERS and b.type.leaf in NUMBERS:
            a = self.convert(a, self.types.scalar(max(a.type.leaf, b.type.leaf, key=_rank)))
        return self.choose(condition, a, b)

    def _braces(self, type_: Type | None, items: Sequence[Node]) -> Operand:
        if type_ is None or (type_.leaf and type_.leaf not in SCALARS):
            raise Unsupported("braces of an unknown type")
        is_wrapped = type_.element and (type_.length > 1 or type_.element.leaf)
        if is_wrapped and len(items) == 1 and _is_list(items[0]):
            items = items[0].children
        parts = [part for _, part in type_.parts()] or [type_]
        if len(items) > len(parts):
            leaves = [x for item in items for x in self.load(self.evaluate(item)).leaves]
            return self.gather(type_, leaves)
        given = [self.convert(self.evaluate(n, p), p) for n, p in zip(items, parts, strict=False)]
        given += [self.zeros(part) for part in parts[len(given) :]]
        return Values(type_, tuple(x for part in given for x in part.leaves))

    def settled(self, operand: Operand, type_: Type) -> Operand:
        """A copy that later stores do not change."""
        if isinstance(operand, Place | Lvalue) and type_.size > 64:
            return self.variable(type_, operand)
        return self.convert(operand, type_)


def _is_list(node: Node) -> bool:
    return node.kind == "braces" and not node.text


def _promoted(shape: Type, kind: str) -> str:
    """C++ does arithmetic on small scalars in int."""
    is_small = kind == "bool" or (kind not in FLOATS and int(kind[1:]) < 32)
    return "i32" if is_small and (shape.leaf or kind == "bool") else kind


def _rank(kind: str) -> tuple[bool, int, bool]:
    return kind in FLOATS, int(kind[1:]), kind[0] == "u"
