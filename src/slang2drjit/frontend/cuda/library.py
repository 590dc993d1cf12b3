"""The functions of Slang's CUDA prelude and of its library, as operations of the IR."""

import re
from collections.abc import Sequence

from ...ir.nodes import (
    FLOATS,
    NO_VIEW,
    NUMBERS,
    SCALARS,
    VIEW,
    Foreign,
    Value,
    constant,
    is_structured,
)
from ...ir.operations import MATH
from .expressions import Node
from .foreign import ForeignCode
from .operands import Address, Element, Lvalue, Operand, Place, Values, listed
from .survey import callee
from .syntax import Definition
from .types import DOUBLES, HALVES, VOID, Type, Unsupported, stem

_TYPED = re.compile(r"([FIU])(\d+)_(\w+)")
_ATOMIC = re.compile(r"atomic[A-Z]\w+|__slang_atomic_reduce_\w+")
_BIT_CASTS = {"asfloat": "f32", "asint": "i32", "asuint": "u32", "__half_as_ushort": "u16"}
_BIT_CASTS |= {"__half_as_short": "i16", "__ushort_as_half": "f16", "__short_as_half": "f16"}
_CASTS = {"__half2float": "float", "__float2half": "__half"}
_COUNTS = ("countbits", "firstbithigh", "firstbitlow")
_WAVES = {"Sum": "sum", "PrefixSum": "prefix_sum", "Min": "min", "Max": "max"}
_WAVES |= {"Product": "product", "PrefixProduct": "prefix_product"}
_RESULTS = {"__ballot_sync": "uint", "__activemask": "uint", "_getActiveMask": "uint"}
_RESULTS |= {"__all_sync": "int", "__any_sync": "int", "printf": "int", "clock64": "longlong"}
_PURE = {"__popc": "i32", "__ffs": "i32", "_getLaneId": "u32", "_getLaneLtMask": "u32"}
_TIED = re.compile(r"f?(?:min|max|median)3")


class Library(ForeignCode):
    def intrinsic(self, node: Node, wanted: Type | None) -> Operand:
        """A call of anything that the unit does not define."""
        head, *nodes = node.children
        name = head.text
        if head.kind == "member":
            return self._method(node, wanted)
        if head.kind != "name":
            raise Unsupported("a call of an expression")
        if _ATOMIC.fullmatch(name):
            return self._atomic(node)
        args = [self.evaluate(x) for x in nodes]
        found = self._construction(name, head.detail, args) or self._wave(name, args)
        if found := found or self._arithmetic(name, head.detail, args):
            return found
        if name in ("__syncthreads", "__syncwarp"):
            kind = "block" if name == "__syncthreads" else "warp"
            self.build("barrier", *map(self.number, args), type="void", data=kind)
            return self.zeros(VOID)
        result = self.types[_RESULTS[name]] if name in _RESULTS else wanted
        if result is None:
            raise Unsupported(f"the result of {name}")
        return self.foreign_call((self.source(head),), args, result)

    def _construction(self, name: str, detail: str, args: Sequence[Operand]) -> Operand | None:
        if name in _CASTS or (self.types.is_named(name) and len(args) == 1):
            return self.convert(args[0], self.types[_CASTS.get(name, name)])
        if name == "_slang_vector_get_element":
            return self.element(args[0], self.number(args[1]))
        if name == "_slang_vector_get_element_ptr":
            return Address(self.element(self.dereference(args[0]), self.number(args[1])))
        if name == "_slang_select":
            condition, a, b = map(self.load, args)
            conditions = condition.leaves * (a.type.size // condition.type.size)
            chosen = map(self.build, ["select"] * a.type.size, conditions, a.leaves, b.leaves)
            return Values(a.type, tuple(chosen))
        if not name.startswith("make_") and name != "makeMatrix":
            return None
        type_, parts = (
            self.types[f"Matrix<{detail}>" if detail else name[5:]],
            [*map(self.load, args)],
        )
        if not type_.is_numeric:
            return None
        if len(parts) == 1 and parts[0].type.kind == "matrix" and parts[0].type.size != type_.size:
            assert type_.element
            rows = [self.load(row).leaves for row in self.parts(parts[0])][: type_.length]
            return self.gather(type_, [x for row in rows for x in row[: type_.element.size]])
        leaves = [x for part in parts for x in part.leaves]
        return self.gather(type_, leaves * type_.size if len(leaves) == 1 else leaves)

    def _arithmetic(self, name: str, detail: str, args: Sequence[Operand]) -> Operand | None:
        build, typed = self.build, _TYPED.fullmatch(name)
        op = typed[3] if typed else name
        if name == "_slang_vector_dot":
            return self.scalar(build.total("add", self.arithmetic("*", *args).leaves))
        if name == "slang_bit_cast" or (op in _BIT_CASTS and len(args) == 1):
            source = self.load(args[0])
            type_ = self.types[detail] if detail else self.types.scalar(_BIT_CASTS[op])
            if typed or name.endswith("short_as_half"):
                kind = typed[1].lower() + typed[2] if typed else "iu"["ushort" in name] + "16"
                source = self.convert(source, self.types.scalar(kind))
            sizes = [
                [leaf[1:] for leaf in x.leaves if leaf in NUMBERS] for x in (source.type, type_)
            ]
            if sizes[0] != sizes[1] or not len(sizes[0]) == type_.size == source.type.size:
                return self.foreign_call(
                    (f"slang_bit_cast<{type_.name}>",), args, type_, "a bit cast"
                )
            pairs = zip(source.leaves, type_.leaves, strict=True)
            return Values(type_, tuple(build("bitcast", x, type=kind) for x, kind in pairs))
        if name in _PURE:
            pieces = (f"{name}(", *listed(map(self.number, args)), ")")
            return self.scalar(self.text("text", _PURE[name], pieces))
        return self._typed(name, typed[1].lower() + typed[2], op, args) if typed else None

    def _typed(self, name: str, kind: str, op: str, args: Sequence[Operand]) -> Operand | None:
        """Such as F32_sin. Those that write through a pointer are spelled out."""
        build, type_ = self.build, self.types.scalar(kind)
        values = [self.convert(x, type_).leaves[0] for x in args if not isinstance(x, Address)]
        targets = [x.target for x in args if isinstance(x, Address)]
        result: Operand = self.zeros(VOID)
        if op == "sincos":
            written = [build("sin", *values), build("cos", *values)]
        elif op == "modf":
            written = [build("trunc", *values)]
            result = self.scalar(build("sub", *values, *written))
        elif op == "frexp":
            return self._frexp(name, values[0], args[1])
        elif targets:
            return None
        elif op in MATH:
            return self.scalar(build(op, *values))
        else:
            kind = "bool" if op.startswith("is") else "u32" if op in _COUNTS else kind
            kind = {"sign": "i32", "asdouble": "f64"}.get(op, kind)
            values = [build("stop", x) for x in values] if op == "sign" else values
            return self.scalar(self.text("text", kind, (f"{name}(", *listed(values), ")")))
        self.depth += 1  # it is a call, as far as `no_diff` goes
        for target, value in zip(targets, written, strict=True):
            self.assign(target, self.scalar(value))
        self.depth -= 1
        return result

    def _frexp(self, name: str, x: Value, exponent: Operand) -> Operand:
        build = self.build
        fixed = self.scalar(build("stop", x))
        fraction = self.number(self.foreign_call((name,), [fixed, exponent], fixed.type))
        slope = build("select", build("eq", x, 0), 1, build("div", fraction, *fixed.leaves))
        return self.scalar(build("carry", fraction, build("mul", x, slope)))

    def _wave(self, name: str, args: Sequence[Operand]) -> Operand | None:
        build, plain = self.build, name.removeprefix("_wave").removesuffix("Multiple")
        lanes: list[Value] = []
        if name in ("__shfl_sync", "_waveShuffleMultiple") and len(args) == 3:
            lanes = [build.cast(self.number(args[2]), "i32")]
        elif plain == "ReadFirst":
            lanes = [
                build("sub", self.text("text", "i32", ("__ffs(", self.number(args[0]), ")")), 1)
            ]
        elif name in ("__shfl_xor_sync", "_slang_waveRotate") and len(args) == 2 + (name[1] == "_"):
            own, by = self.text("text", "u32", ("_getLaneId()",)), self.number(args[-1])
            moved = build("xor" if name[1] == "_" else "add", own, build.cast(by, "u32"))
            lanes = [build.cast(build("and", moved, 31), "i32")]
            args = [self.scalar(constant("u32", -1)), *args] if len(args) == 2 else args
        elif plain not in _WAVES or plain == name:
            return None
        mask, value = build.cast(self.number(args[0]), "u32"), self.load(args[1])
        op = "shuffle" if lanes else _WAVES[plain]
        leaves = (build("wave", mask, x, *lanes, type=x.type, data=op) for x in value.leaves)
        return Values(value.type, tuple(leaves))

    def _method(self, node: Node, wanted: Type | None) -> Operand:
        head, *nodes = node.children
        base, name = self.evaluate(head.children[0]), head.text
        args, type_ = [self.evaluate(x) for x in nodes], getattr(base, "type", None)
        if type_ is None or self.code.is_arrow(head) or not type_.leaf:
            raise Unsupported(f"the method {name}")
        (value,) = self.load(base).leaves
        method = ("(", value, f").{name}" + f"<{head.detail}>" * bool(head.detail))
        if name in ("data_ptr", "data_ptr_at", "_getPtrAt"):
            pointer = self.types[f"{head.detail} *"]
            pieces = (*method, "(", *listed(map(self.pieces, args)), ")")
            return Values(pointer, (self.text("text", pointer.leaf, pieces),))
        if type_.leaf == VIEW and name in ("load", "store"):
            element = self._element(value, head.detail, args[: len(args) - (name == "store")])
            if name == "load":
                # To Slang, this is a pointer to the element wherever one is called for.
                return Address(element) if wanted and wanted.is_pointer else element
            self.assign(element, args[-1])
            return self.zeros(VOID)
        if name == "Load" and is_structured(type_.leaf) and not head.detail:
            return self.item(Values(type_, (value,)), self.load(args[0]))
        if name == "Load" and "Buffer" in type_.name:
            result = self.types[head.detail] if head.detail else wanted or self.types["uint"]
            return self.load(Lvalue(result, (*method, "(", *listed(map(self.pieces, args)), ")")))
        if wanted is None or not ("Buffer" in type_.name or type_.leaf == VIEW):
            raise Unsupported(f"the method {name}")  # it may change its object
        return self.foreign_call(method, args, wanted)

    def _element(self, view: Value, type_: str, at: Sequence[Operand]) -> Element:
        indices = tuple(x for index in at for x in self.load(index).leaves)
        return Element(self.types[type_], view, indices, self.types[type_])

    def _atomic(self, node: Node) -> Operand:
        head, first, *rest = node.children
        name, line = head.text, self.code.line_directive(node.start)
        access = first.bare()
        pointer: Operand
        if callee(access) == "data_ptr_at":
            (view,) = self.load(self.evaluate(access.children[0].children[0])).leaves
            at = [self.evaluate(x) for x in access.children[1:]]
            pointer = Address(self._element(view, access.children[0].detail, at))
        else:
            pointer = self.evaluate(first)
        target = self.dereference(pointer)
        operands = [self.outgoing(self.load(self.evaluate(x))) for x in rest]
        if not (type_ := getattr(target, "type", None)):
            raise Unsupported("an atomic on a value of unknown type")
        result, values = VOID if "reduce" in name else type_, [x.leaves[0] for x in operands]
        if name == "__slang_atomic_reduce_add" and type_.leaf in FLOATS:
            name, values = "atomicAdd", values[:1]  # the same, but for the order of memory
        data = Foreign(name, "an atomic", line=line)
        if isinstance(target, Lvalue) and target.cell and values and values[0].type == type_.leaf:
            pointer = Address(target._replace(cell=target.cell._replace(is_whole=False)))
        if isinstance(target, Place) and type_.leaf in SCALARS:
            args = (*target.columns, *target.at, *values)
            made = self.build("update", *args, type=result.leaf or "void", data=data)
        elif isinstance(target, Element) and name == "atomicAdd" and target.whole.leaf in FLOATS:
            args = (target.view, NO_VIEW, *target.at, self.build.cast(values[0], type_.leaf))
            made = self.build("view_add", *args, type=type_.leaf, data=data)
        elif (
            isinstance(target, Lvalue)
            and (cell := target.cell)
            and name == "atomicAdd"
            and values[0].type == type_.leaf in FLOATS
        ):
            added = self.build("stop", values[0]) if cell.buffer.op == "stop" else values[0]
            args = (*cell.access(type_.leaf), added)
            made = self.build("view_add", *args, type=type_.leaf, data=data)
        elif isinstance(target, Element) and target.view is NO_VIEW:
            return self.zeros(result)
        else:
            return self.foreign_call((head.text,), [pointer, *operands], result, "an atomic", line)
        return self.zeros(VOID) if result is VOID else self.scalar(made)

    def library_call(self, definition: Definition, args: Sequence[Operand]) -> Operand | None:
        """Those whose bodies would give another slope at a kink, or none."""
        name, build = stem(definition.name), self.build
        if found := re.fullmatch(r"DiffTensorView_(load|store)(Once)?", name):
            return self._view_access(definition, found[1], "once" if found[2] else "", args)
        if name == "nextafter" and self.types[definition.result].leaf:
            x, y = (self.stop(self.load(argument)) for argument in args)
            moved = self.foreign_call((definition.name,), [x, y], self.types[definition.result])
            return self.scalar(build("carry", self.number(moved), self.number(args[0])))
        if name not in ("clamp", "copysign", "length", "normalize") and not _TIED.fullmatch(name):
            return None
        values, type_ = [*map(self.load, args)], self.types[definition.result]
        if not type_.is_numeric or type_.leaves[0] not in FLOATS:
            return None
        if name in ("length", "normalize"):
            if len(parts := values[0].leaves) == 1:
                return None
            length = build("length", *parts)
            leaves = [length] if name == "length" else [build("unit", x, length) for x in parts]
        else:
            columns = zip(*(self.convert(x, type_).leaves for x in values), strict=True)
            leaves = [self._elementwise(name, *column) for column in columns]
        return Values(type_, tuple(leaves))

    def _elementwise(self, name: str, *args: Value) -> Value:
        build = self.build
        if not _TIED.fullmatch(name):
            return build(name, *args)
        x, y, z = args
        if "median" in name:
            result = build("min", build("max", y, z), build("max", x, build("min", y, z)))
        else:
            result = build(name[-4:-1], y, build(name[-4:-1], x, z))
        return build("tie", result, *args)

    def _view_access(
        self, definition: Definition, method: str, once: str, args: Sequence[Operand]
    ) -> Operand:
        build = self.build
        view, gradient, stopped = self.load(self.dereference(args[0])).leaves
        rest = [x for argument in args[1:] for x in self.load(argument).leaves]
        if method == "load":
            kind = self.types[definition.result].leaf
            value = build("view_load", view, gradient, *rest, type=kind, data=once)
            return self.scalar(build("select", stopped, build("stop", value), value))
        value = self.number(self.outgoing(self.scalar(rest.pop())))
        value = build("select", stopped, build("stop", value), value)
        build("view_store", view, gradient, *rest, value, type="void", data=once)
        return self.zeros(VOID)

    def packed(self, source: Values, words: Values) -> Values:
        """An interface value, with the struct's halves and doubles beside its words."""
        leaves = list(words.leaves)
        for start, found in self._beside(source, words):
            leaves[start : start + len(found)] = (source.leaves[k] for k in found)
        return Values(words.type, tuple(leaves))

    def unpacked(self, result: Values, words: Values) -> Values:
        """The same words hold the floats of other structs, whose derivatives an integer lacks."""
        leaves = [x if x.type == "f32" else self.build("stop", x) for x in result.leaves]
        for start, found in self._beside(result, words):
            for offset, k in enumerate(found):
                leaves[k] = self.build("carry", leaves[k], words.leaves[start + offset])
        return Values(result.type, tuple(leaves))

    def _beside(self, struct: Values, words: Values) -> list[tuple[int, list[int]]]:
        found, start = [], 0
        for member in words.type.members:
            if kind := {HALVES: "f16", DOUBLES: "f64"}.get(member.name):
                places = zip(struct.type.leaves, struct.type.paths, strict=True)
                found.append(
                    (start, [k for k, (x, path) in enumerate(places) if x == kind and path])
                )
            start += member.type.size
        return found
