"""Check that a function is well formed. Tests run this after each pass."""

from collections.abc import Iterable, Sequence

from .nodes import INTEGERS, Call, Function, If, Loop, Node, Value, indices, walk
from .operations import ALL, COMPARISONS, FREE, MATH

_OF_ONE_TYPE = {*MATH, "add", "sub", "mul", "div", "neg", "quotient", "modulo", "and", "or", "xor"}
_OF_ONE_TYPE |= {"not", "clamp", "copysign", "length", "unit", "tie", "stop", "carry"}
_OF_ONE_TYPE |= {"sum", "scale", "chain"}
_BINARY = {"add", "sub", "mul", "div", "quotient", "modulo", "and", "or", "xor", "shl", "shr"}
_BINARY |= {"atan2", "fmod", "max", "min", "pow", "remainder", "copysign", "unit", "carry"}
_BINARY |= {"sum", "scale", "chain", *COMPARISONS}
_ARGUMENT_COUNTS = dict.fromkeys((*MATH, "neg", "not", "stop", "cast", "bitcast"), 1)
_ARGUMENT_COUNTS |= dict.fromkeys(_BINARY, 2) | dict.fromkeys(("fma", "clamp", "select"), 3)


class Malformed(Exception):
    """A fault of ours, and never of the user's source."""


def verify(function: Function) -> Function:
    defined, seen = set(function.inputs), set(function.inputs)
    for node in walk(function.body):
        for value in _defined_by(node):
            _require(value not in seen, "a value is defined twice")
            seen.add(value)
    _body(function.body, defined)
    _use(function.outputs, defined, "the outputs")
    return function


def _defined_by(node: Node) -> Sequence[Value]:
    if isinstance(node, Loop):
        return [value for x in node.carried for value in (x.phi, x.result)]
    if isinstance(node, Call):
        return node.results
    return [node] if isinstance(node, Value) else []


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Malformed(problem)


def _use(values: Iterable[Value], defined: set[Value], user: str) -> None:
    for value in values:
        is_free = value.op in ("const", "undefined", "global")
        _require(is_free or value in defined, f"{user}: its {value.op} is not defined there")


def _body(body: Sequence[Node], defined: set[Value]) -> list[Value]:
    """Returns what it defines."""
    made: list[Value] = []
    for node in body:
        if isinstance(node, If):
            _use([node.condition], defined, "an if")
            _require(node.condition.type == "bool", "an if needs a bool")
            made += _body(node.then, defined) + _body(node.otherwise, defined)
            continue
        if isinstance(node, Loop):
            new = _loop(node, defined)
        elif isinstance(node, Call):
            _use(node.args, defined, node.rules.name)
            callee = verify(node.function)
            given, wanted = (*node.args, *node.results), (*callee.inputs, *callee.outputs)
            _require(_types(given) == _types(wanted), "a call's types differ")
            new = node.results
        else:
            _use(node.args, defined, f"{node.op} at {node.where}")
            _require(_is_well_typed(node), f"{node.op} at {node.where}: {_types(node.args)}")
            new = [node]
        defined.update(new)
        made += new
    return made


def _loop(loop: Loop, defined: set[Value]) -> list[Value]:
    _use([loop.entry, *(x.first for x in loop.carried)], defined, "a loop's start")
    phis = [x.phi for x in loop.carried]
    defined.update(phis)
    inner = _body(loop.body, defined)
    _use([loop.again, *(x.next for x in loop.carried)], defined, "a loop's end")
    _require(loop.entry.type == loop.again.type == "bool", "a loop needs bools")
    for x in loop.carried:
        types = set(_types((x.first, x.phi, x.next, x.result)))
        _require(len(types) == 1, "a loop's variable changes type")
    defined.difference_update(phis, inner)
    return [x.result for x in loop.carried]


def _types(values: Iterable[Value]) -> list[str]:
    return [value.type for value in values]


def _is_well_typed(value: Value) -> bool:
    op, types = value.op, _types(value.args)
    if op not in ALL or op in FREE:
        return False
    if len(types) != _ARGUMENT_COUNTS.get(op, len(types)):
        return False
    if op in _OF_ONE_TYPE:
        return set(types) == {value.type}
    if op in COMPARISONS:
        return value.type == "bool" and len(set(types)) == 1
    if op == "select":
        return types == ["bool", value.type, value.type]
    if op in ("load", "store"):
        memory, stored = value.args[0], op == "store"
        return (
            memory.op in ("alloc", "global")
            and len(types) == 1 + len(memory.data.shape) + stored
            and INTEGERS.issuperset(_types(indices(value)))
            and memory.type == (types[-1] if stored else value.type)
        )
    return True
