"""Make IR nodes. Constants fold, identities vanish and repeats are shared as they are made."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .ir import FLOATS, Call, Carried, Loop, Mask, Node, Value
from .limits import MAX_OPERATIONS, TooLarge
from .operations import COMPARISONS, as_type, fold

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_UNSHARED = {"write", "accumulate"}


class Builder:
    def __init__(self) -> None:
        self.body: list[Node] = []
        self.when: Mask = ()
        self.count = 0
        self._constants: dict[tuple[str, str], Value] = {}
        self._made: dict[tuple[Any, ...], Value] = {}
        self.true, self.false = self.const("bool", True), self.const("bool", False)

    def const(self, type_: str, number: Any) -> Value:
        number = as_type(type_, number)
        key = type_, repr(number)
        if key not in self._constants:
            self._constants[key] = Value("const", type_, data=number)
        return self._constants[key]

    def undefined(self, type_: str) -> Value:
        """Zero, unless something else is cheaper."""
        value = Value("undefined", type_, data=as_type(type_, 0))
        return self._constants.setdefault((type_, "undefined"), value)

    def pack(self, elements: Sequence[Value]) -> Value:
        """A column. Its `data` says whether all of it is constant."""
        constant = all(element.known for element in elements)
        return Value("pack", elements[0].type, tuple(elements), constant, length=len(elements))

    def uniform(self, element: Value, length: int) -> Value:
        """A column of one constant. These can be long and many, so they are shared."""
        key = f"{length}", f"{element.op} {element.type} {element.data}"
        if key not in self._constants:
            self._constants[key] = self.pack([element] * length)
        return self._constants[key]

    def __call__(self, op: str, *operands: Any, type: str = "", data: Any = None) -> Value:
        """An operation. A Python number takes the type of the last operand that is a value."""
        like = next(x for x in reversed(operands) if isinstance(x, Value)).type
        args = tuple(x if isinstance(x, Value) else self.const(like, x) for x in operands)
        if self.when:
            args = tuple(map(self._on_this_path, args))
        type = type or ("bool" if op in COMPARISONS else like)
        if all(arg.known for arg in args):
            number = fold(op, type, [(arg.type, arg.data) for arg in args])
            if number is not None:
                return self.const(type, number)
        if op in _COMMUTATIVE and args[0].known:
            args = args[::-1]
        if (simpler := self._simplify(op, type, args)) is not None:
            return simpler
        key = (op, type, data, *args)
        made = self._made.get(key)
        if made is None and op in _COMMUTATIVE:
            made = self._made.get((op, type, data, *args[::-1]))
        if made is not None and made.when == self.when[: len(made.when)]:
            return made
        value = Value(op, type, args, data, self.when, args[0].length if op == "write" else 0)
        if op not in _UNSHARED:
            self._made[key] = value
        self.add(value)
        return value

    def _on_this_path(self, x: Value) -> Value:
        """A float without the selects that this path has settled."""
        while (
            x.op == "select" and x.type in FLOATS and (way := self.decided(x.args[0])) is not None
        ):
            x = x.args[1 if way else 2]
        return x

    def add(self, node: Node) -> None:
        self.count += 1
        if self.count > MAX_OPERATIONS:
            raise TooLarge(f"it has more than {MAX_OPERATIONS:,} operations once inlined")
        self.body.append(node)

    def _simplify(self, op: str, type_: str, args: tuple[Value, ...]) -> Value | None:
        a, last = args[0], args[-1]
        number = last.data if last.known else None
        if op == "select":
            return self._select(*args)
        if op in ("cast", "bitcast"):
            if a.type == type_:
                return a
            if a.op == op and a.args[0].type == type_ and {a.type, type_} == {"i32", "u32"}:
                return a.args[0]
            if op == "bitcast" and type_ in FLOATS:
                return self._with_sign_bit(a, type_)
            if (op, type_, a.op, a.type) == ("cast", "f64", "exp2", "f32"):
                # Slang takes a double's exp2 through a float, for SPIR-V alone.
                x = a.args[0]
                if x.op == "cast" and x.args[0].type == "f64":
                    return self("exp2", x.args[0])
        elif op in ("not", "neg") and a.op == op:
            return a.args[0]
        elif op in ("add", "sub", "shl", "shr", "xor") and number == 0:
            return a
        elif op == "sub" and a.known and a.data == 0 and type_ not in FLOATS:
            return self("neg", last)
        elif op in ("mul", "div", "quotient") and number == 1:
            return a
        elif op == "mul" and number == 0 and type_ not in FLOATS:
            return last
        elif op in ("and", "or") and type_ == "bool":
            decisive = op == "or"
            if number is not None:
                return self.const("bool", decisive) if number == decisive else a
            if a is last:
                return a
            if opposite(a, last):
                return self.const("bool", decisive)
        elif op in ("eq", "ne") and a.op == "select" and all(x.known for x in (last, *a.args[1:])):
            # Slang's derivatives keep the way that a branch went as an integer.
            return self("select", a.args[0], *(self(op, x, last) for x in a.args[1:]))
        return None

    def _with_sign_bit(self, bits: Value, type_: str) -> Value | None:
        """Slang's copysign works on bits, which have no derivative. This gives it in floats."""
        top = 1 << int(type_[1:]) - 1

        def is_masked(x: Value, mask: int) -> bool:
            return x.op == "and" and x.args[1].known and x.args[1].data == mask

        size, sign = bits.args if bits.op in ("add", "or") else (bits, self.const(bits.type, 0))
        if not (is_masked(size, top - 1) and size.args[0].op == "bitcast"):
            return None
        if (x := size.args[0].args[0]).type != type_:
            return None
        if not (is_masked(sign, top) or (sign.known and sign.data in (0, top))):
            return None
        return self("select", self("eq", sign, 0), self("abs", x), self("neg", self("abs", x)))

    def _select(self, condition: Value, a: Value, b: Value) -> Value | None:
        if (decided := self.decided(condition)) is not None:
            return a if decided else b
        if a is b or b.op == "undefined":
            return a
        if a.op == "undefined":
            return b
        if condition.op == "not":
            return self("select", condition.args[0], b, a)
        if a.op == "select" and a.args[0] is condition:
            return self("select", condition, a.args[1], b)
        if b.op == "select" and b.args[0] is condition:
            return self("select", condition, a, b.args[2])
        if a.type == "bool" and (a.known or a is condition):
            if a.known and not a.data:
                return self("and", self("not", condition), b)
            return self("or", condition, b)
        if a.type == "bool" and (b.known or b is condition):
            if b.known and b.data:
                return self("or", self("not", condition), a)
            return self("and", condition, a)
        return None

    def decided(self, condition: Value) -> bool | None:
        """What a condition is in all the lanes that matter now, if that is plain."""
        if condition.known:
            return bool(condition.data)
        if condition in self.when:
            return True
        return False if any(opposite(condition, other) for other in self.when) else None

    def all(self, conditions: Sequence[Value]) -> Value:
        result = self.true
        for condition in conditions:
            result = self("and", result, condition)
        return result

    def active(self) -> Value:
        """The lanes that take the current path, within the innermost loop."""
        return self.all(self.when)

    def cast(self, value: Value, type_: str) -> Value:
        return self("cast", value, type=type_)

    def checkpoint(self) -> tuple[int, int, dict[tuple[Any, ...], Value]]:
        return len(self.body), self.count, self._made.copy()

    def roll_back(self, checkpoint: tuple[int, int, dict[tuple[Any, ...], Value]]) -> None:
        length, self.count, self._made = checkpoint
        del self.body[length:]

    def call(self, callee: Any, args: Sequence[Value], types: Sequence[str]) -> tuple[Value, ...]:
        call = Call(callee, tuple(args), self.when)
        call.results = tuple(Value("result", type_, data=call, when=self.when) for type_ in types)
        self.add(call)
        return call.results

    def new_loop(self, location: str) -> Loop:
        """A loop for the lanes of the current path. `add` it once its body is complete."""
        return Loop(self.active(), self.false, self.when, location)

    def carry(self, loop: Loop, first: Value) -> Carried:
        phi = Value("phi", first.type, data=loop, length=first.length)
        result = Value("result", first.type, data=loop, when=loop.when, length=first.length)
        loop.carried.append(Carried(first, phi, phi, result))
        return loop.carried[-1]

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[None]:
        outside = self.body, self.when, self._made
        self.body, self.when, self._made = loop.body, (), {}
        try:
            yield
        finally:
            self.body, self.when, self._made = outside


def opposite(a: Value, b: Value) -> bool:
    return (a.op == "not" and a.args[0] is b) or (b.op == "not" and b.args[0] is a)
