"""Make code safe to run in every lane, as Dr.Jit does with both sides of a branch.

Each loop, and each access to memory, gets a mask of the lanes that reach it. An `If` that is left
only says where its values are needed. Arrays become flat.
"""

from ...ir.copier import Copier
from ...ir.nodes import TRUE, Function, If, Loop, Memory, Value, constant, indices
from ...ir.prune import prune
from .operations import TargetBuilder
from .ranges import Ranges


def with_lane_masks(function: Function) -> Function:
    return prune(_Masking(function).function(function))


class _Masking(Copier):
    def __init__(self, function: Function) -> None:
        super().__init__(TargetBuilder())
        self._mask, self._ranges = TRUE, Ranges(function)

    def branch(self, old: If) -> None:
        build, outer, condition = self.build, self._mask, self[old.condition]
        for side, taken in ((old.then, condition), (old.otherwise, build("not", condition))):
            if side:
                self._mask = build("and", outer, taken)
                with build.when(self._mask):
                    self.body(side)
        self._mask = outer

    def loop(self, old: Loop) -> None:
        outer, self._mask = self._mask, TRUE  # Dr.Jit masks what is inside its own loops
        with self.build.loop(self.build("and", outer, self[old.entry]), old.bound) as new:
            self.iteration(old, new)
        self._mask = outer

    def value(self, old: Value) -> None:
        build, args = self.build, self.args(old)
        if old.op == "alloc":
            flat = Memory((old.data.size,), zeroed=old.data.zeroed)
            self.values[old] = build.alloc(old.type, flat)
        elif old.op in ("load", "store"):
            op = "lookup" if old.args[0].data.space == "constant" else old.op
            stored = args[-1:] * (op == "store")
            self.values[old] = build(op, args[0], *self._located(old), *stored, type=old.type)
        elif old.op == "print":
            build(old.op, self._mask, *args[1:], type="void", data=old.data)
        elif old.op == "accumulate":
            view, valid, *rest = args
            build(old.op, view, build("and", self._mask, valid), *rest, type="void", data=old.data)
        else:
            super().value(old)

    def _located(self, access: Value) -> tuple[Value, Value]:
        build, offset, valid = self.build, constant("u32", 0), self._mask
        for old, length in zip(indices(access), access.args[0].data.shape, strict=True):
            index = build.cast(self[old], "u64" if old.type.endswith("64") else "u32")
            if not self._ranges.is_below(old, length):
                valid = build("and", valid, build("lt", index, length))
            offset = build("add", build("mul", offset, length), build.cast(index, "u32"))
        if offset.known and offset.data >= access.args[0].data.size:
            return constant("u32", 0), constant("bool", False)
        return offset, valid
