"""Rewrite arithmetic with only the types and operations that Dr.Jit has."""

from typing import NoReturn

from ...ir.copier import Copier
from ...ir.nodes import FLOATS, INTEGERS, SCALARS, Call, Value, constant, undefined
from ...ir.operations import MATH, PURE
from . import formulas
from .buffers import WRITES
from .limits import Refusal
from .operations import OPERATIONS, TargetBuilder

_EXACT_IN_HALF = {"fma"}
_ONLY_IN_KERNELS = {
    **dict.fromkeys(("wave", "active_mask"), "it uses a wave operation"),
    **dict.fromkeys(("view_store", "view_add", "set_tangent", "take"), WRITES),
    **dict.fromkeys(("read", "write"), "it uses a pointer"),
    "barrier": "it has a barrier",
    "update": "it has an atomic operation",
}


def held(type_: str) -> str:
    """Integers of 8 and 16 bits are held in 32. A view is held as its number."""
    if type_ in INTEGERS and int(type_[1:]) < 32:
        return f"{type_[0]}32"
    return type_ if type_ in SCALARS or type_ == "void" else "u32"


def refuse(value: Value) -> NoReturn:
    while value.op in ("output", "field") and value.args[0].op in ("foreign", "output"):
        value = value.args[0]
    text = value.data.text if value.op == "foreign" else str(value.data)
    if value.op in _ONLY_IN_KERNELS:
        reason = _ONLY_IN_KERNELS[value.op]
    elif value.type.endswith("*") or "s2d_memory<" in text:
        reason = _ONLY_IN_KERNELS["read"]
    elif text.startswith(("threadIdx", "blockIdx", "blockDim", "gridDim")):
        reason = "it asks for the position of its thread, which only a kernel has"
    elif "_sync" in text or "_wave" in text or "Lane" in text:
        reason = _ONLY_IN_KERNELS["wave"]
    else:
        reason = f"it uses {value.data.what if value.op == 'foreign' else 'inline CUDA'}"
    raise Refusal(reason, value.where)


class Arithmetic(Copier):
    def __init__(self) -> None:
        super().__init__(TargetBuilder())

    def __getitem__(self, old: Value) -> Value:
        new = super().__getitem__(old)
        if new.op not in ("const", "undefined") or (type_ := held(new.type)) == new.type:
            return new
        return constant(type_, new.data) if new.known else undefined(type_)

    def args(self, old: Value | Call) -> list[Value]:
        return [self[x] for x in old.args]

    def value(self, old: Value) -> None:
        if old.op == "pack":
            return  # whatever uses it is refused, with a better reason
        if old.op not in PURE:
            refuse(old)
        self.values[old] = self._computed(old, self.args(old))

    def _computed(self, old: Value, args: list[Value]) -> Value:
        build, op, type_ = self.build, old.op, old.type
        if op in ("stop", "carry", "tie"):
            return args[0]
        if op == "select":
            return build(op, *args)
        if op == "cast":
            return self.converted(args[0], type_)
        if op == "bitcast":
            return self._reinterpreted(args[0], type_)
        if op == "text" and args and args[0].type != "bool" and old.args[0].type in SCALARS:
            bits, wide = int(old.args[0].type[1:]), map(self._widened, args)
            bits = 32 if old.args[0].type in FLOATS else bits
            return self.converted(
                formulas.of_prelude(build, old.data, bits, *wide) or refuse(old), type_
            )
        if type_ == "f16" and op in formulas.OF_HALVES:
            return formulas.OF_HALVES[op](build, *args)
        if type_ in FLOATS and (op in formulas.OF_FLOATS or op in MATH - _EXACT_IN_HALF):
            formula = formulas.OF_FLOATS.get(op, lambda b, *x: b(op, *x))
            return build.cast(formula(build, *map(self._widened, args)), type_)
        if op == "ne" and args[0].type in FLOATS:  # on the CPU, Dr.Jit's is false for a NaN
            return build("not", build("eq", *args))
        if op in ("shl", "shr"):
            return self._wrapped(formulas.shifted(build, op, *args), type_)
        if op in ("quotient", "modulo") and not (args[1].known and args[1].data):
            result = build(op, *args, type=held(type_))  # by zero, a GPU gives all ones
            ones = build("not", constant(held(type_), 0))
            return self._wrapped(build("select", build("eq", args[1], 0), ones, result), type_)
        if op == "abs" and type_[0] == "u":
            return args[0]
        if op == "add" and (args[0].is_(0) or args[1].is_(0)):  # as Dr.Jit would, but sooner
            return args[args[0].is_(0)]
        if op not in OPERATIONS:
            refuse(old)
        return self._wrapped(build(op, *args, type=held(type_)), type_)

    def _widened(self, x: Value) -> Value:
        """Half has too few digits, and too little range, for the steps of a formula."""
        return self.build.cast(x, "f32") if x.type == "f16" else x

    def _wrapped(self, x: Value, type_: str) -> Value:
        if x.type == type_:
            return x
        build, spare = self.build, 32 - int(type_[1:])
        if type_[0] == "u":
            return build("and", x, 0xFFFFFFFF >> spare)
        return build("shr", build("shl", x, spare), spare)

    def converted(self, x: Value, type_: str) -> Value:
        build = self.build
        if x.type == type_:
            return x
        if type_ == "bool":
            return build("not", build("eq", x, 0))
        if x.type == "bool":
            return build("select", x, constant(held(type_), 1), 0)
        if (x.type == "f16") != (type_ == "f16") and "f32" not in (x.type, type_):
            x = build.cast(x, "f32")
        if x.type in FLOATS and type_ in INTEGERS:
            return formulas.saturated(build, x, type_, held(type_))
        return self._wrapped(build.cast(x, held(type_)), type_)

    def _reinterpreted(self, x: Value, type_: str) -> Value:
        build = self.build
        if x.type == "f16":
            return self.converted(formulas.half_to_bits(build, x), type_)
        if type_ == "f16":
            return formulas.half_from_bits(build, build.cast(x, "u32"))
        return self._wrapped(build("bitcast", x, type=held(type_)), type_)
