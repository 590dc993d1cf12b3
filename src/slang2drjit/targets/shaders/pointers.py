"""Read slang.neural's weights through their view, since shaders have no pointers or handles."""

import re

from ...ir.copier import Copier
from ...ir.effects import Roots
from ...ir.nodes import NO_VIEW, Call, Function, Value, constant, walk
from ...ir.prune import prune
from ..drjit.flat import Flat
from ..drjit.limits import Refusal

# How the front end spells these.
_START = re.compile(r"\(@0@\)\.data_ptr<.*>\(\)")
_MOVED, _ELEMENTS = "(@0@ + @1@)", ("(*@0@)", "(@0@)[@1@]")
_HANDLE = re.compile(r"\(RWStructuredBuffer<.*>\(s2d_memory<")


def without_pointers(function: Function, flat: Flat) -> Function:
    """A pointer becomes an index into the `Weights` that it came from."""
    values = (x for x in walk(function.body) if isinstance(x, Value))
    if not any(_is_start(x) or _is_handle(x) for x in values):
        return function
    return prune(_Indexer(function, flat).function(function))


def _is_start(value: Value) -> bool:
    return value.op == "text" and bool(_START.fullmatch(value.data))


def _is_handle(value: Value) -> bool:
    return value.op == "foreign" and bool(_HANDLE.match(value.data.text))


def _held(type_: str) -> str:
    return "u32" if type_.endswith("*") else type_


class _Indexer(Copier):
    def __init__(self, function: Function, flat: Flat) -> None:
        super().__init__()
        self._roots, pairs = Roots(function), zip(flat.given, flat.leaves, strict=True)
        self._weights = {x for x, leaf in pairs if getattr(leaf.type, "kind", "") == "weights"}

    def __getitem__(self, old: Value) -> Value:
        new = super().__getitem__(old)
        return constant("u32", 0) if _held(new.type) != new.type else new

    def args(self, old: Value | Call) -> list[Value]:
        return [self[x] for x in old.args]

    def value(self, old: Value) -> None:
        build, args = self.build, self.args(old)
        if _is_handle(old):
            return
        if old.op == "field" and _is_handle(old.args[0]):
            view = self[old.args[0].args[0].args[0]]  # the handle is made of its `number`
            self.values[old] = view if old.data == ".data" else constant(old.type, 0)
        elif _is_start(old):
            self.values[old] = constant("u32", 0)
        elif old.op == "text" and old.data == _MOVED and old.type.endswith("*"):
            self.values[old] = build("add", args[0], build.cast(args[1], "u32"))
        elif old.op == "read" and old.data in _ELEMENTS:
            view, at = self._view(old), build.total("add", [build.cast(x, "u32") for x in args])
            self.values[old] = build("view_load", view, NO_VIEW, at, type=old.type, data="")
        elif old.op == "alloc":
            self.values[old] = build.alloc(_held(old.type), old.data)
        elif old.type.endswith("*") and old.op not in ("select", "load", "stop"):
            raise Refusal("it uses a pointer", old.where)
        else:
            self.values[old] = build(old.op, *args, type=_held(old.type), data=old.data)

    def _view(self, read: Value) -> Value:
        first, *others = self._roots.of(read.args[0]) or (NO_VIEW,)
        if others or first not in self._weights:
            raise Refusal("it uses a pointer that is not always into the same Weights", read.where)
        return first
