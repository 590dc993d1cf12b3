"""From the IR of a function to what every shading language has: scalars, arrays and one buffer.

It starts from the operations that Dr.Jit is given, so that both agree on what the code means.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

from ...autodiff.guards import with_guards
from ...frontend.cuda.types import stem
from ...ir.copier import Copier
from ...ir.nodes import TRUE, Call, Function, If, Memory, Node, Value, constant, indices
from ...ir.prune import prune
from ...ir.simplify import inline_calls
from ...model import signature as sig
from ...model.abi import element_of
from ..drjit.accesses import with_target_operations
from ..drjit.arithmetic import held
from ..drjit.flat import Flat
from ..drjit.limits import Refusal
from ..drjit.lower import check_size
from ..drjit.operations import TargetBuilder, name_of
from ..drjit.ranges import Ranges
from .copies import find_copies
from .layout import Data, Placed
from .pointers import without_pointers
from .portable import computed
from .remainders import with_exact_fmod

MAX_ARRAY = (1 << 16) - 1  # scalars, as in Chromium
_MAX_BRANCH_DEPTH = 24  # WGSL allows 127 levels, and counts two for a branch
_SHAPES = ("extent", "stride", "spacing", "rank")


def lowered(flat: Flat, stored: Mapping[int, Placed | int], data: Data) -> Function:
    """`stored` has some of the leaves by number; the others are the inputs of the result.

    It reads the data by the operation `word`. Constant arrays are added to `data`.
    """
    check_size(function := prune(inline_calls(flat.function)))
    function = with_exact_fmod(with_guards(without_pointers(function, flat)))
    function, _ = with_target_operations(function, flat.views, "primal")
    del function.outputs[-2:]  # a shader has nowhere to report a failed check
    function = _Lowering(prune(function), flat, stored, data).function(function)
    check_size(prune(function))
    function.inputs = [x for k, x in enumerate(flat.given) if k not in stored]
    return function


class _Lowering(Copier):
    def __init__(
        self, function: Function, flat: Flat, stored: Mapping[int, Placed | int], data: Data
    ) -> None:
        super().__init__(TargetBuilder())
        self._data, self._ranges, self._depth = data, Ranges(function), 0
        scalars = {flat.given[k]: x for k, x in stored.items() if isinstance(x, Placed)}
        self._tables = find_copies(function, scalars)
        self._views: dict[Value, tuple[Placed, sig.View]] = {}
        for number, given in enumerate(flat.given):
            place, type_ = stored.get(number), flat.leaves[number].type
            if place is None:
                if given.type == "f16":  # it arrives as a float
                    wide = self.build.cast(given, "f32")
                    self.values[given] = computed(self.build, "cast", "f16", wide)
            elif isinstance(place, int):
                self.values[given] = constant(given.type, place)
            elif isinstance(type_, sig.View):
                self._views[given] = place, type_
            else:
                self.values[given] = self._read(place, constant("u32", 0), given.type)

    def __getitem__(self, old: Value) -> Value:
        new = super().__getitem__(old)
        return constant(new.type, 0) if new.op == "undefined" else new

    def args(self, old: Value | Call) -> list[Value]:
        return [self[x] for x in old.args]

    def branch(self, old: If) -> None:
        if self._depth == _MAX_BRANCH_DEPTH:
            return self._side_by_side([old], TRUE)
        self._depth += 1
        super().branch(old)
        self._depth -= 1

    def _side_by_side(self, nodes: Sequence[Node], condition: Value) -> None:
        build = self.build
        for are_branches, run in groupby(nodes, lambda node: isinstance(node, If)):
            if not are_branches:
                with build.when(condition):
                    self.body(list(run))
            for node in run if are_branches else ():
                assert isinstance(node, If)
                own = self[node.condition]
                self._side_by_side(node.then, build("and", condition, own))
                self._side_by_side(node.otherwise, build("and", condition, build("not", own)))

    def value(self, old: Value) -> None:
        if old.op == "print":
            return
        if old in self._tables or (old.op == "store" and old.args[0] in self._tables):
            return
        name = "alloc" if old.op == "alloc" else name_of(old)
        if name == "alloc":
            new = self._allocated(old)
        elif name in ("load", "store"):
            new = self._access(old)
        elif name in _SHAPES:
            new = constant("u32", _size(name, *self._views[old.args[0]], old.args[1].data))
        elif name == "gather":
            new = self._gathered(self._views[old.args[0]][0], *self.args(old)[1:], type_=old.type)
        elif name == "product":
            new = self._product(old)
        elif name == "item":
            new = self.build.load(*self.args(old))
        else:
            new = computed(self.build, name, old.type, *self.args(old))
        self.values[old] = new

    def _allocated(self, old: Value) -> Value:
        size = old.data.size
        if size > MAX_ARRAY:
            raise Refusal(f"it needs a local array of more than {MAX_ARRAY:,} scalars", old.where)
        memory = self.build.alloc(old.type, Memory((max(size, 1),)))
        if old.data.zeroed:
            with self.build.count(size) as index:
                self.build.store(memory, index, constant(old.type, 0))
        return memory

    def _access(self, old: Value) -> Value:
        """Outside an array, a load gives zero and a store is dropped."""
        build, memory = self.build, old.args[0]
        offset, valid = constant("u32", 0), TRUE
        for index, length in zip(indices(old), memory.data.shape, strict=True):
            if not self._ranges.is_below(index, length):
                wide = build.cast(self[index], "u64" if index.type.endswith("64") else "u32")
                valid = build("and", valid, build("lt", wide, length))
            offset = build("add", build("mul", offset, length), build.cast(self[index], "u32"))
        if memory.data.space == "constant" or memory in self._tables:
            return self._gathered(self._table(memory), offset, valid, type_=old.type)
        offset = build("select", valid, offset, 0)
        if old.op == "load":
            return build("select", valid, build.load(self[memory], offset), 0)
        with build.when(valid):
            build.store(self[memory], offset, self[old.args[-1]])
        return old

    def _table(self, memory: Value) -> Placed:
        if memory not in self._tables:
            name, kind, numbers = stem(memory.data.text), held(memory.type), memory.data.contents
            table = self._data.add(name, "static const", kind, memory.data.shape, numbers)
            self._tables[memory] = table
        return self._tables[memory]

    def _gathered(self, place: Placed, offset: Value, valid: Value, *, type_: str) -> Value:
        if not place.count:
            return constant(type_, 0)
        found = self._read(place, self.build("select", valid, offset, 0), type_)
        return self.build("select", valid, found, 0)

    def _read(self, place: Placed, offset: Value, type_: str) -> Value:
        build = self.build
        word = build("word", at := build("add", build("mul", offset, place.step), place.first))
        if place.kind.endswith("64"):
            high = build("word", build("add", at, 1))
            if type_ == "f64":
                return build("double", word, high, type=type_)
            shifted = build("shl", build.cast(high, "u64"), constant("u32", 32))
            return build.cast(build("or", shifted, build.cast(word, "u64")), type_)
        if type_ == "bool":
            return build("ne", word, 0)
        return build.cast(build("bitcast", word, type="f32") if type_[0] == "f" else word, type_)

    def _product(self, old: Value) -> Value:
        """A layer, as an array of its results. A loop over those keeps the shader short."""
        build, (weights, _) = self.build, self._views[old.args[0]]
        first, rows, columns, has_bias, transposed = (x.data for x in old.args[1:6])
        count, along, across = (columns, columns, 1) if transposed else (rows, 1, columns)

        def weight(offset: Value, start: int) -> Value:
            return self._read(weights._replace(first=weights.first + first + start), offset, "f32")

        results, x = build.alloc("f32", Memory((count,))), self.args(old)[6:]
        with build.count(count) as row:
            total = weight(row, rows * columns) if has_bias else constant("f32", 0)
            for k, value in enumerate(x):
                total = build("fma", weight(build("mul", row, across), k * along), value, total)
            build.store(results, row, total)
        return results


def _size(name: str, place: Placed, view: sig.View, axis: int) -> int:
    """As `runtime.functions.views.View` gives it."""
    shape, (scalar, width) = place.shape, element_of(view)
    if name == "rank":
        return len(shape)
    if name == "spacing":
        return math.prod(shape[axis:])
    if axis >= len(shape):
        return 0
    return shape[axis] if name == "extent" else math.prod(shape[axis + 1 :]) * width * scalar.size
