"""Read a kernel as a function of one thread, which Dr.Jit can run with a lane for each.

Its inputs are the views by slot, the scalars by number, and then those of `GEOMETRY` for each axis.
"""

from collections.abc import Collection, Sequence

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.operands import Element, Lvalue, Operand, Place, Values
from ...frontend.cuda.types import VOID, Type, Types
from ...frontend.markers.fields import Fields
from ...ir.builder import Builder
from ...ir.copier import Copier
from ...ir.nodes import NO_VIEW, VIEW, Function, Value, constant, is_structured
from ...ir.simplify import simplify, with_local_statics
from ...model import abi
from ...model import signature as sig
from ...model.leaves import FunctionLeaf
from ..cuda.arguments import Arguments
from .accesses import ViewInput
from .buffers import EXTENT, STRIDE
from .flat import Flat
from .limits import Refusal
from .reading import Inlining, Reader

GEOMETRY = ("position", "threadIdx", "blockIdx", "blockDim", "gridDim")
_COORDINATES = [f"{name}.{axis}" for name in GEOMETRY for axis in "xyz"]
_WIDE_INTEGERS = ("i32", "u32", "i64", "u64")


class ThreadReader(Reader):
    def __init__(
        self, text: str, users_files: Collection[str], fields: Fields, checks: bool
    ) -> None:
        super().__init__(text, users_files, fields, checks, Types)

    def lowering(self, differentiated: bool) -> Inlining:
        return _ThreadInlining(self, differentiated)


class _ThreadInlining(Inlining):
    """As in a function, a view of vectors has one more index, which picks the component."""

    def load(self, operand: Operand) -> Values:
        if not isinstance(operand, Element) or operand.whole.kind != "vector":
            return super().load(operand)
        head, kind = (operand.view, NO_VIEW, *operand.at), operand.type.leaves[0]
        loads = (self.build("view_load", *head, k, type=kind) for k in _components(operand))
        return Values(operand.type, tuple(loads))

    def assign(self, target: Operand, source: Operand) -> None:
        if not isinstance(target, Element) or target.whole.kind != "vector":
            return super().assign(target, source)
        leaves = self.convert(source, target.type).leaves
        for k, x in zip(_components(target), leaves, strict=True):
            self.build("view_store", target.view, NO_VIEW, *target.at, k, x, type="void")

    def _index(self, base: Operand, index: Value) -> Operand:
        """The size of an RW texture."""
        match base.pieces if isinstance(base, Lvalue) else ():
            case ("(", Value() as buffer, ").sizes") if is_structured(buffer.type):
                return self.scalar(self.build("text", buffer, index, type="u32", data=EXTENT))
        return super()._index(base, index)

    def intrinsic(self, node: Node, wanted: Type | None) -> Operand:
        head, *nodes = node.children
        if head.kind != "member" or head.text != "GetDimensions":
            return super().intrinsic(node, wanted)
        buffer = self.evaluate(head.children[0])
        if not isinstance(buffer, Values | Place) or not is_structured(buffer.type.leaf):
            return super().intrinsic(node, wanted)
        for target, size in zip(nodes, (EXTENT, STRIDE), strict=True):
            found = self.build("text", *self.load(buffer).leaves, constant("u32", 0), data=size)
            self.assign(self.dereference(self.evaluate(target)), self.scalar(found))
        return self.zeros(VOID)


def _components(element: Element) -> list[Value]:
    chosen = ["xyzw".index(element.path[1:])] if element.path else range(element.whole.size)
    return [constant("u32", k) for k in chosen]


def read_thread(reader: ThreadReader, kernel: sig.Function, differentiated: bool) -> Flat:
    lowering, arguments = reader.lowering(differentiated), Arguments(reader.program.code, kernel)
    lowering.build.where, layout = kernel.location, arguments.layout
    lowering.run(reader.entry, [])
    if lowering.own_rule:
        raise Refusal("it has a derivative kernel of its own")
    declared = [*layout.views, *layout.scalars]
    leaves = [FunctionLeaf(x.name, x.type, x.differentiable, x.no_diff, x.name) for x in declared]
    leaves += (FunctionLeaf(name, sig.Scalar("uint"), False, False, name) for name in _COORDINATES)
    given = [Value("input", VIEW if leaf.kind == "view" else leaf.kind) for leaf in leaves]
    views: dict[Value, ViewInput] = {}
    scalars: dict[Value, Value] = {}
    for number, (type_, values) in lowering.arguments.items():
        by_path = dict(zip(type_.paths, values, strict=True))
        for path, scalar, index in arguments.leaves(number, type_.name):
            if scalar:
                scalars[by_path[path]] = given[len(layout.views) + index]
                continue
            slot, is_gradient = abi.Handle(index).slot, abi.Handle(index).is_gradient
            view = layout.views[slot].type
            width = 1 if slot in layout.buffers else abi.element_of(view)[1]
            views[by_path[path]] = ViewInput(slot, width, is_gradient, not abi.texture_rank(view))
            given[slot] = given[slot] if is_gradient else by_path[path]
    inputs = [*given, *(x for x, view in views.items() if view.is_gradient)]
    whole = with_local_statics(lowering.finish([*views, *scalars], [], reader.entry, []))
    copier = _Geometry(given[-len(_COORDINATES) :])
    copier.values |= {old: copier.build.cast(new, old.type) for old, new in scalars.items()}
    copier.body(whole.body)
    return Flat(simplify(Function(inputs, copier.build.finish(), [])), leaves, given, views)


def positions(flat: Flat) -> list[Value]:
    return flat.given[-len(_COORDINATES) :][:3]


def without_casts(index: Value) -> Value:
    """They keep the value of a position, which is below 2^31."""
    while index.op == "cast" and index.type in _WIDE_INTEGERS:
        index = index.args[0]
    return index


class _Geometry(Copier):
    """Makes inputs of `threadIdx` and its kin, and of the position that they add up to."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        super().__init__(Builder())
        self._inputs = dict(zip(_COORDINATES, inputs, strict=True))

    def value(self, old: Value) -> None:
        if old.op == "text" and old.data in self._inputs:
            self.values[old] = self._inputs[old.data]
        elif old.op == "add" and old.type in _WIDE_INTEGERS and (found := self._position(old)):
            self.values[old] = self.build.cast(found, old.type)
        else:
            super().value(old)

    def _position(self, total: Value) -> Value | None:
        terms = [*map(without_casts, self.args(total))]
        for thread, start in (terms, terms[::-1]):
            is_product = start.op == "mul" and start.type in _WIDE_INTEGERS
            for axis in "xyz" if is_product else ():
                position, own, *factors, _ = (self._inputs[f"{x}.{axis}"] for x in GEOMETRY)
                if thread is own and set(map(without_casts, start.args)) == set(factors):
                    return position
        return None
