"""What a node reads and writes, and which memory a view or pointer may stand for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .nodes import SCALARS, Call, Function, Loop, Value, walk
from .operations import EFFECTS

# The root of a pointer that was loaded or made from an integer: it may point anywhere.
ANYWHERE = Value("input", "void")


class Effects(NamedTuple):
    """Memories, views and pointers, as the node names them."""

    reads: tuple[Value, ...] = ()
    writes: tuple[Value, ...] = ()
    once: bool = False  # running it a second time would not be the same


_NONE = Effects()
_of_functions: WeakKeyDictionary[Function, Effects] = WeakKeyDictionary()


def effects(node: Value | Call) -> Effects:
    if isinstance(node, Call):
        given = dict(zip(node.function.inputs, node.args, strict=True))
        reads, writes, once = _of_function(node.function)
        reads, writes = (tuple(given.get(x, x) for x in part) for part in (reads, writes))
        return Effects(reads, writes, once)
    op, first = node.op, node.args[:1]
    if op in ("load", "view_load", "tangent"):
        return Effects(first)
    if op in ("store", "view_store", "set_tangent", "accumulate", "clear"):
        return Effects((), first, True)
    if op in ("update", "view_add", "take"):
        return Effects(first, first, True)
    if op == "read":
        return Effects(_addresses(node.args) or (ANYWHERE,))
    if op == "write":
        return Effects((), _addresses(node.args[:-1]) or (ANYWHERE,), True)
    if op == "foreign":
        reached = (*_addresses(node.args), *node.data.touches)
        return Effects(reached) if node.data.pure else Effects(reached, reached, True)
    return Effects(once=True) if op in EFFECTS else _NONE


def must_run(node: Value | Call) -> bool:
    if isinstance(node, Call):
        # With no results, it is there for what its rule does.
        return effects(node).once or (node.rules.has_effects and not node.results)
    return node.op in EFFECTS and not (node.op == "foreign" and node.data.pure)


def _addresses(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(x for x in values if x.type not in SCALARS)


def _of_function(function: Function) -> Effects:
    if function not in _of_functions:
        roots, once = Roots(function), False
        reads: dict[Value, None] = {}
        writes: dict[Value, None] = {}
        for node in walk(function.body):
            if isinstance(node, Value | Call):
                found = effects(node)
                is_private = found.writes and all(x.op == "alloc" for x in found.writes)
                once |= found.once and not is_private
                for total, part in ((reads, found.reads), (writes, found.writes)):
                    total |= {x: None for x in roots.of_all(part) if x.op != "alloc"}
        _of_functions[function] = Effects(tuple(reads), tuple(writes), once)
    return _of_functions[function]


class Roots:
    """Traces an opaque value back to the inputs that it may have come from."""

    def __init__(self, function: Function) -> None:
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._found: dict[Value, frozenset[Value]] = {}
        for node in walk(function.body):
            if isinstance(node, Loop):
                for x in node.carried:
                    self._sources[x.phi] = self._sources[x.result] = [x.first, x.next]
            elif isinstance(node, Call):
                self._sources |= {result: [*node.args] for result in node.results}
            elif isinstance(node, Value) and node.op == "store":
                self._sources[node.args[0]].append(node.args[-1])

    def of(self, value: Value) -> frozenset[Value]:
        if value.op in ("alloc", "global"):
            return frozenset((value,))
        if value not in self._found:
            self._found[value] = frozenset(self._trace(value))
        return self._found[value]

    def of_all(self, values: Iterable[Value]) -> Iterator[Value]:
        return (root for value in values for root in self.of(value))

    def _trace(self, value: Value) -> Iterator[Value]:
        seen, pending = {value}, [value]
        while pending:
            value = pending.pop()
            if value.op == "input":
                yield value
            elif value.op in ("read", "global") or _is_made_pointer(value):
                yield ANYWHERE
            for source in (*value.args, *self._sources.get(value, ())):
                if source not in seen and (source.type not in SCALARS or source.op == "foreign"):
                    seen.add(source)
                    pending.append(source)


def _is_made_pointer(value: Value) -> bool:
    is_foreign = value.op in ("text", "foreign") and value.type.endswith("*")
    return is_foreign and not _addresses(value.args)
