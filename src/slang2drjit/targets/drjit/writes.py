"""Turn what a thread writes to views into its results, so that it is a pure function.

Dr.Jit does not keep gathers and scatters in order. So all loads see a view as it was before the
launch, and the runtime applies the writes afterwards. A *cell* is an element whose indices are all
constants or the thread's position. It is kept in a variable, which is how a thread can read its
own stores, and store in a loop.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir.copier import Copier
from ...ir.effects import Roots
from ...ir.nodes import FALSE, NO_VIEW, Function, If, Loop, Node, Value, constant, undefined, walk
from ...ir.simplify import inline_calls, simplify
from ...model.abi import Write
from .buffers import EXTENT
from .flat import Flat
from .fusing import count_uses
from .limits import Refusal
from .threads import positions, without_casts

_ACCESSES = ("view_load", "view_store", "view_add")
_OF_OLD_VALUES = "old"  # marks a load of a written view that is known to be right


class _Result(NamedTuple):
    """Variables."""

    is_written: Value
    offset: Value
    value: Value


def with_writes_as_results(flat: Flat) -> tuple[Flat, list[Write]]:
    """For each write, the outputs are whether it happens, its offset and its value."""
    rewriter = _Writes(flat)
    rewriter.body(flat.function.body)
    build, outputs = rewriter.build, list[Value]()
    for write, result in rewriter.results:
        *place, value = map(build.load, result)
        outputs += *place, value if flat.leaves[write.slot].differentiable else build("stop", value)
    function = simplify(Function(flat.function.inputs, build.finish(), outputs))
    return replace(flat, function=function), [write for write, _ in rewriter.results]


def refuse_hidden_loads(flat: Flat, writes: Sequence[Write]) -> None:
    """Those within a custom derivative or its function, where no cell is at hand."""
    function, written = inline_calls(flat.function), {flat.given[x.slot] for x in writes}
    roots = Roots(function)
    for load in (x for x in walk(function.body) if isinstance(x, Value) and x.op == "view_load"):
        if load.data != _OF_OLD_VALUES and written & roots.of(load.args[0]):
            raise Refusal("a function with a custom derivative reads one of its outputs")


def _indices(access: Value) -> tuple[Value, ...]:
    return access.args[2:] if access.op == "view_load" else access.args[2:-1]


class _Writes(Copier):
    def __init__(self, flat: Flat) -> None:
        super().__init__()
        self._flat, self._roots = flat, Roots(flat.function)
        self._axes = {position: axis for axis, position in enumerate(positions(flat))}
        self._in_loops: set[Value] = set()
        self._accesses: dict[Value, list[Value]] = defaultdict(list)  # by view
        self._uses = count_uses(flat.function)
        self._survey(flat.function.body, False)
        self.results: list[tuple[Write, _Result]] = []
        self._handled: dict[Value, tuple[Value, _Result | None]] = {}  # by access, with its view
        self._cells: set[_Result] = set()
        for view, accesses in self._accesses.items():
            if any(x.op != "view_load" for x in accesses):
                self._plan(view, accesses)

    def _survey(self, body: Sequence[Node], in_loop: bool) -> None:
        for node in body:
            if isinstance(node, If):
                self._survey([*node.then, *node.otherwise], in_loop)
            elif isinstance(node, Loop):
                self._survey(node.body, True)
            elif isinstance(node, Value) and node.op in _ACCESSES:
                self._in_loops |= {node} if in_loop else set()
                for view in self._roots.of(node.args[0]) & self._flat.views.keys():
                    self._accesses[view].append(node)

    def _plan(self, view: Value, accesses: list[Value]) -> None:
        slot, kinds = self._flat.views[view].number, {x.op for x in accesses}
        name = f"'{self._flat.leaves[slot].path}'"
        if self._flat.views[view].is_gradient:
            raise Refusal(f"it writes to the gradient of {name}", accesses[0].where)
        for access in accesses:
            if view not in (access.args[0], *access.args[0].args[: access.args[0].op == "stop"]):
                raise Refusal(f"it chooses between {name} and another view", access.where)
            if access.op == "view_add" and (len(kinds) > 1 or self._uses[access]):
                raise Refusal(f"its threads communicate through {name}", access.where)
            if access.op == "view_add" and access.type == "f16":
                raise Refusal("it adds halves atomically", access.where)
        patterns = {self._pattern(x) for x in accesses}
        if len(patterns) == 1 and "view_add" not in kinds and (axes := patterns.pop()):
            return self._plan_cells(view, accesses, Write(slot, axes, "view_load" in kinds))
        for access in accesses:
            if access.op == "view_load":
                raise Refusal(f"a thread may read what another writes to {name}", access.where)
            if access in self._in_loops:
                raise Refusal(f"it writes to several elements of {name} in a loop", access.where)
            write = Write(slot, adds=access.op == "view_add", where=str(access.where))
            self._handled[access] = view, self._new_result(write, access, constant("u32", 0))

    def _pattern(self, access: Value) -> tuple[int, ...]:
        """For each index, its axis of the grid, or -1 if it is a constant. Empty if no cell."""
        at = [*map(without_casts, _indices(access))]
        is_cell = all(x.known or x in self._axes for x in at)
        return tuple(self._axes.get(x, -1) for x in at) if is_cell else ()

    def _plan_cells(self, view: Value, accesses: list[Value], write: Write) -> None:
        def cell(access: Value) -> tuple[Value, ...]:
            return tuple(self.build.cast(without_casts(x), "u32") for x in _indices(access))

        results: dict[tuple[Value, ...], _Result] = {}
        for store in (x for x in accesses if x.op == "view_store"):
            if (at := cell(store)) not in results:
                own = replace(write, where=str([x.data for x in at]))
                results[at] = self._new_result(own, store, self._locate(view, at)[0])
        self._handled |= {x: (view, results.get(cell(x))) for x in accesses}
        self._cells.update(results.values())

    def _new_result(self, write: Write, access: Value, offset: Value) -> _Result:
        starts = FALSE, offset, undefined(access.args[-1].type)
        self.results.append((write, result := _Result(*map(self.build.variable, starts))))
        return result

    def _locate(self, view: Value, at: Sequence[Value]) -> tuple[Value, list[Value]]:
        """The offset of a scalar, and for each axis whether the index is in range."""
        build, width = self.build, self._flat.views[view].width
        at, within = (at[:-1], at[-1]) if width > 1 else (at, constant("u32", 0))
        offset, inside = constant("u32", 0), []
        for axis, index in enumerate(at):
            extent = build("text", view, constant("u32", axis), data=EXTENT)
            wide = "u64" if index.type.endswith("64") else "u32"
            inside.append(build("lt", build.cast(index, wide), build.cast(extent, wide)))
            index = build.cast(index, "u32")
            offset = build("add", build("mul", offset, extent), index) if axis else index
        return build("add", build("mul", offset, width), within), inside

    def value(self, old: Value) -> None:
        if old not in self._handled:
            return super().value(old)
        build, args, (view, result) = self.build, self.args(old), self._handled[old]
        if old.op == "view_load":
            value = build(old.op, *args, type=old.type, data=_OF_OLD_VALUES)
            if result:
                stored = build.load(result.value)
                is_plain = args[1] is NO_VIEW or args[1].op == "stop"
                stored = build("stop", stored) if is_plain else stored
                value = build("select", build.load(result.is_written), stored, value)
            self.values[old] = value
            return
        assert result
        offset, inside = self._locate(view, at := args[2:-1])
        checks = zip(at, inside, strict=False) if self._flat.views[view].is_checked else ()
        for axis, (index, fits) in enumerate(checks):
            site = "store", self._flat.views[view].number, axis
            build("check", build("not", fits), index, type="void", data=site)
        build.store(result.is_written, build.total("and", inside))
        build.store(result.value, args[-1])
        if result not in self._cells:
            build.store(result.offset, offset)
