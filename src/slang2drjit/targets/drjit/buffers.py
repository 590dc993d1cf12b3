"""Read views and buffers in a function, where nothing can write to them.

So an element is simply loaded whole, and what goes unused is pruned. An element of several scalars
has one more index than the source gives it, which picks the scalar.
"""

import re
from collections.abc import Sequence

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.lowering import Lowering
from ...frontend.cuda.operands import Address, Component, Operand, Place, Values
from ...frontend.cuda.types import STOPPED, VOID, Member, Type, Types
from ...ir.nodes import FLOATS, NO_VIEW, SCALARS, VIEW, Value, constant
from .limits import Refusal

_BUFFER = re.compile(r"(?:RW)?(?:StructuredBuffer<.*>|ByteAddressBuffer)")
_WORD_BYTES = 4
WRITES = "it writes to a view or a buffer"
# How the front end spells these.
EXTENT, STRIDE, RANK = "(@0@).sizes[@1@]", "(@0@).strides[@1@]", "(@0@).dimensionCount"


class BufferTypes(Types):
    """A buffer has the parts of a DiffTensorView, and so has a gradient in the same way."""

    def _read(self, name: str) -> Type:
        if not _BUFFER.fullmatch(name):
            return super()._read(name)
        parts = ("data", self[VIEW]), ("gradient", self[VIEW]), (STOPPED, self["bool"])
        return Type(name, "struct", members=tuple(Member(*part) for part in parts))


def _is_buffer(operand: Operand) -> bool:
    type_ = getattr(operand, "type", None)
    return bool(type_ and _BUFFER.fullmatch(type_.name))


class BufferReads(Lowering):
    def element(self, base: Operand, index: Value) -> Operand:
        if isinstance(base, Address) or not _is_buffer(base):
            return super().element(base, index)
        buffer = self.load(base)
        return self._of_buffer(buffer, self.types.pointee(buffer.type), index)

    def assign(self, target: Operand, source: Operand) -> None:
        if isinstance(target.vector if isinstance(target, Component) else target, Values):
            raise Refusal(WRITES, self.build.where)
        super().assign(target, source)

    def intrinsic(self, node: Node, wanted: Type | None) -> Operand:
        head, *nodes = node.children
        if head.kind != "member" or self.code.is_arrow(head):
            return super().intrinsic(node, wanted)
        base = self.evaluate(head.children[0])
        if _is_buffer(base):
            args = [self.evaluate(x) for x in nodes]
            return self._buffer_method(self.load(base), head, args, wanted)
        if not isinstance(base, Values | Place) or base.type.leaf != VIEW:
            return super().intrinsic(node, wanted)
        if head.text == "data_ptr":  # an export can follow it, and Dr.Jit code refuses it later
            return super().intrinsic(node, wanted)
        if head.text != "load":
            raise Refusal(f"{WRITES}, or takes an address in one", self.build.where)
        at = [x for index in nodes for x in self.load(self.evaluate(index)).leaves]
        element = self._loaded(self.types[head.detail], self.load(base).leaves[0], NO_VIEW, at)
        return Address(element) if wanted and wanted.is_pointer else element

    def _buffer_method(
        self, buffer: Values, head: Node, args: Sequence[Operand], wanted: Type | None
    ) -> Operand:
        build, is_of_bytes = self.build, "Byte" in buffer.type.name.partition("<")[0]
        if head.text == "GetDimensions":
            view, axis = buffer.leaves[0], constant("u32", 0)
            count, stride = (build("text", view, axis, data=x) for x in (EXTENT, STRIDE))
            sizes = [build("mul", count, _WORD_BYTES)] if is_of_bytes else [count, stride]
            for target, size in zip(args, sizes, strict=True):
                self.assign(self.dereference(target), self.scalar(size))
            return self.zeros(VOID)
        if not re.fullmatch(r"Load[234]?", head.text):
            raise Refusal(WRITES, build.where)
        index = self.number(args[0])
        if not is_of_bytes:
            return self._of_buffer(buffer, self.types.pointee(buffer.type), index)
        type_ = self.types[head.detail or f"uint{head.text[4:]}"]
        self._require_words(type_)
        first, word = build("shr", build.cast(index, "u32"), 2), self.types["float"]
        # Loaded as floats, so that asfloat() of one has a derivative.
        words = (self._of_buffer(buffer, word, build("add", first, k)) for k in range(type_.size))
        pairs = zip(words, type_.leaves, strict=True)
        return Values(type_, tuple(build("bitcast", *x.leaves, type=kind) for x, kind in pairs))

    def _require_words(self, type_: Type) -> None:
        if not {"f32", "i32", "u32"}.issuperset(type_.leaves):
            raise Refusal(
                "it reads a scalar of other than 4 bytes from a byte-address buffer, or from a "
                "struct of several scalar types",
                self.build.where,
            )

    def _of_buffer(self, buffer: Values, type_: Type, index: Value) -> Values:
        view, gradient, stopped = buffer.leaves
        if len(set(type_.leaves)) > 1:
            self._require_words(type_)
        build, loaded = self.build, self._loaded(type_, view, gradient, [index])
        leaves = (build("select", stopped, build("stop", x), x) for x in loaded.leaves)
        return Values(type_, tuple(leaves))

    def _loaded(self, type_: Type, view: Value, gradient: Value, at: Sequence[Value]) -> Values:
        if not SCALARS.issuperset(type_.leaves):
            raise Refusal(f"it reads {type_.name} from a view", self.build.where)

        def load(k: int, kind: str) -> Value:
            which = [constant("u32", k)] * (type_.size > 1)
            own = gradient if kind in FLOATS else NO_VIEW
            return self.build("view_load", view, own, *at, *which, type=kind, data="")

        return Values(type_, tuple(load(k, kind) for k, kind in enumerate(type_.leaves)))
