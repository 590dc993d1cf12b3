"""Rewrite accesses to views as gathers and scatters, and keep the last check that failed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...ir.blame import NAN
from ...ir.effects import Roots
from ...ir.nodes import (
    FLOATS,
    TRUE,
    VIEW,
    Function,
    Memory,
    Value,
    constant,
    indices,
    is_structured,
    walk,
)
from ...ir.simplify import simplify
from ...model.abi import MAX_RANK, Mode
from .arithmetic import Arithmetic, held
from .buffers import EXTENT, RANK, STRIDE
from .constants import element_of
from .layers import OUTER_PRODUCT, PRODUCT
from .limits import Refusal
from .printing import as_drjit_format
from .ranges import Ranges

Site = tuple[Any, ...]  # see runtime/functions/runtime.py
_SHAPES = {EXTENT: "extent", STRIDE: "stride", RANK: "rank"}


class ViewInput(NamedTuple):
    number: int
    width: int  # scalars in an element
    is_gradient: bool
    is_checked: bool = True  # an access outside an RW texture is no fault


def with_target_operations(
    function: Function, views: Mapping[Value, ViewInput], mode: Mode, first: Sequence[Site] = ()
) -> tuple[Function, list[Site]]:
    """The result has two more outputs: the number of a check that failed, and its index.

    `views` has the inputs that are views. Where both of a pair are used, they become one input.
    `first` has the sites that already have numbers.
    """
    rewriter = _Accesses(function, views, mode)
    rewriter.sites |= {site: number for number, site in enumerate(first, 1)}
    return simplify(rewriter.function(function)), list(rewriter.sites)


class _Accesses(Arithmetic):
    def __init__(self, function: Function, views: Mapping[Value, ViewInput], mode: Mode) -> None:
        super().__init__()
        self._views, self._mode = views, mode
        self._roots, self._ranges = Roots(function), Ranges(function)
        self._products: dict[Value, list[Value]] = {}
        self.sites: dict[Site, int] = {}
        self._site, self._index = (self.build.variable(constant("u32", 0)) for _ in range(2))
        self._objects = {x.number: view for view, x in views.items() if not x.is_gradient}
        self.values |= {view: constant("u32", x.number + 1) for view, x in views.items()}
        self._overran = self.build.variable(constant("bool", False))
        for node in walk(function.body):
            if isinstance(node, Value) and node.op in ("load", "store"):
                memory = node.args[0]
                if memory.data.space == "static" and memory not in self.values:
                    own = Memory(memory.data.shape, zeroed=True)
                    self.values[memory] = self.build.alloc(held(memory.type), own)

    def function(self, old: Function) -> Function:
        self.body(old.body)
        outputs = [self._poisoned(self[x]) for x in old.outputs]
        outputs += map(self.build.load, (self._site, self._index))
        return Function(old.inputs, self.build.finish(), outputs)

    def _poisoned(self, x: Value) -> Value:
        """A derivative whose loop was cut short must not pass for right."""
        if x.type not in FLOATS or x.known:
            return x
        return self.build("select", self.build.load(self._overran), math.nan, x)

    def value(self, old: Value) -> None:
        op = old.op
        if op == "alloc":
            self.values[old] = self.build.alloc(held(old.type), old.data)
        elif op in ("load", "store"):
            self._memory_access(old)
        elif op in ("view_load", "tangent"):
            self.values[old] = self._read(old)
        elif op == "accumulate":
            self._accumulate(old)
        elif old.data is PRODUCT:
            self._products[old] = self._product(old)
        elif op == "field" and old.args[0] in self._products:
            self.values[old] = self._products[old.args[0]][old.data]
        elif old.data is OUTER_PRODUCT:
            self._outer_product(old)
        elif op == "check":
            self._check(old)
        elif op == "text" and old.data == "is_tracked":
            self.values[old] = self.build("is_tracked", *old.args, type="bool")
        elif op == "foreign" and old.data.text.startswith(("printf(", "{")):
            self._print(old)
        elif op == "text" and old.data in _SHAPES:
            self.values[old] = self._shape(old)
        else:
            super().value(old)

    def _memory_access(self, old: Value) -> None:
        memory, at = old.args[0], [self[x] for x in indices(old)]
        if memory.data.space == "shared":
            raise Refusal("it uses shared memory", old.where)
        if memory.data.space == "constant" and all(x.known for x in at):
            number = element_of(memory, tuple(x.data for x in at))
            self.values[old] = constant(held(old.type), number)
        else:
            self.values[old] = self.build(old.op, *self.args(old), type=held(old.type))

    def _print(self, old: Value) -> None:
        """Slang also packs the arguments in braces, for nothing. Derivative passes are silent."""
        if self._mode == "primal" and old.data.text[0] != "{":
            text, args = as_drjit_format(old.data.text, self.args(old))
            self.build("print", TRUE, *args, type="void", data=text)
        self.values[old] = constant(held(old.type), 0)

    def _check(self, old: Value) -> None:
        (kind, limit, *more), (failed, index) = old.data, self.args(old)
        if old.data == NAN:
            return self._keep(failed, index, self.build("lane", type="u32"))
        if kind == "array" and self._ranges.is_below(old.args[1], limit):
            return
        self._report(failed, index, (kind, str(old.where or ""), limit, *more))
        if kind == "iterations":
            build = self.build
            build.store(self._overran, build("or", build.load(self._overran), failed))

    def _report(self, failed: Value, index: Value, site: Site) -> None:
        self._keep(failed, self.sites.setdefault(site, len(self.sites) + 1), index)

    def _keep(self, failed: Value, number: Value | int, index: Value) -> None:
        build = self.build
        for variable, new in ((self._site, number), (self._index, build.cast(index, "u32"))):
            build.store(variable, build("select", failed, new, build.load(variable)))

    def _candidates(self, view: Value) -> Iterator[tuple[ViewInput, Value]]:
        """The inputs that it may be, each with the condition under which it is."""
        for found in sorted(self._views[x] for x in self._roots.of(view) if x in self._views):
            yield found, self.build("eq", self[view], found.number + 1)

    def _located(
        self, view: ViewInput, chosen: Value, at: Sequence[Value], checked: bool
    ) -> tuple[Value, Value]:
        """The place of a scalar in row-major order, and whether the indices are in range."""
        build, source = self.build, self._objects[view.number]
        at, within = (at[:-1], at[-1]) if view.width > 1 else (at, constant("u32", 0))
        offset, valid = constant("u32", 0), chosen
        for axis, index in enumerate(at):
            extent = build("extent", source, constant("u32", axis))
            wide = "u64" if index.type.endswith("64") else "u32"
            inside = build("lt", build.cast(index, wide), build.cast(extent, wide))
            if checked:
                site = ("view", str(build.where or ""), view.number, axis)
                self._report(build("and", chosen, build("not", inside)), index, site)
            index, valid = build.cast(index, "u32"), build("and", valid, inside)
            offset = build("add", build("mul", offset, extent), index) if axis else index
        # With fewer indices than axes, the others are zero.
        offset = build("mul", offset, build("spacing", source, constant("u32", len(at))))
        return build("add", build("mul", offset, view.width), within), valid

    def _read(self, old: Value) -> Value:
        build, type_, is_tangent = self.build, held(old.type), old.op == "tangent"
        result, at = constant(type_, 0), self.args(old)[1 if is_tangent else 2 :]
        if is_tangent and self._mode != "forward":  # to a fwd_diff in the source, it is a constant
            return result
        for view, chosen in self._candidates(old.args[0]):
            if view.is_gradient and not is_tangent:
                raise Refusal("it reaches into the gradient of a view", old.where)
            place = self._located(view, chosen, at, view.is_checked and self._mode == "primal")
            name = "gather_tangent" if is_tangent else "gather"
            value = build(name, self._objects[view.number], *place, type=type_)
            result = value if result.known else build("select", chosen, value, result)
        return result

    def _accumulate(self, old: Value) -> None:
        _, *at, gradient = self.args(old)
        for view, chosen in self._candidates(old.args[0]) if self._mode == "backward" else ():
            (offset, valid), term = self._located(view, chosen, at, False), self._poisoned(gradient)
            self.build("accumulate", self._objects[view.number], valid, offset, term, type="void")

    def _product(self, old: Value) -> list[Value]:
        build, (_, first, rows, columns, bias, transposed, *x) = self.build, self.args(old)
        results = [constant("f32", 0)] * (columns if transposed.data else rows).data
        for view, chosen in self._candidates(old.args[0]):
            if view.is_gradient and self._mode != "forward":
                continue
            name, source = (
                "tangent_product" if view.is_gradient else "product",
                self._objects[view.number],
            )
            whole = build(name, source, first, rows, columns, bias, transposed, *x, type=old.type)
            items = (
                build("item", whole, constant("u32", k), type="f32") for k in range(len(results))
            )
            results = [build("select", chosen, *pair) for pair in zip(items, results, strict=True)]
        return results

    def _outer_product(self, old: Value) -> None:
        args = [self._poisoned(x) for x in self.args(old)[1:]]
        for view, chosen in self._candidates(old.args[0]) if self._mode == "backward" else ():
            source = self._objects[view.number]
            self.build("accumulate", source, chosen, *args, type="void", data="outer_product")

    def _shape(self, old: Value) -> Value:
        build, result, name = self.build, constant("u32", 0), _SHAPES[old.data]
        assert old.args[0].type == VIEW or is_structured(old.args[0].type)
        for view, chosen in self._candidates(old.args[0]):
            for axis in range(MAX_RANK) if old.args[1:] else (0,):
                meant = build("eq", self[old.args[1]], axis) if old.args[1:] else TRUE
                size = build(name, self._objects[view.number], constant("u32", axis))
                result = build("select", build("and", chosen, meant), size, result)
        return result
