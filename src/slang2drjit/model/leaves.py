"""A plain function as lowered code sees it: from a flat list of scalars and views to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from . import signature as sig
from .abi import advice_for, element_of
from .errors import UnsupportedCapability

MAX_LEAVES = 1 << 16

# Integers of 8 and 16 bits are held in 32.
KINDS = {"bool": "bool", "half": "f16", "float": "f32", "double": "f64"}
KINDS |= {"int8_t": "i32", "int16_t": "i32", "int": "i32", "int64_t": "i64"}
KINDS |= {"uint8_t": "u32", "uint16_t": "u32", "uint": "u32", "uint64_t": "u64"}
# Dr.Jit's array for each kind. Lowered code, and so each bundle, counts on this order.
TYPE_NAMES = {"bool": "Bool", "i32": "Int", "u32": "UInt", "i64": "Int64", "u64": "UInt64"}
TYPE_NAMES |= {"f16": "Float16", "f32": "Float", "f64": "Float64"}


class FunctionLeaf(NamedTuple):
    path: str  # such as material.albedo[1]
    type: sig.Scalar | sig.View
    differentiable: bool
    waived: bool  # by `no_diff`
    parameter: str  # that it is part of. A global's name may have a dot

    @property
    def kind(self) -> str:
        return "view" if isinstance(self.type, sig.View) else KINDS[self.type.name]


def with_this(method: sig.Function, owner: sig.Struct) -> sig.Function:
    """A method in the form that is lowered: with its struct as first parameter."""
    if method.kind not in ("method", "mutating"):
        return method
    this = sig.Variable("this", owner, direction="inout" if method.kind == "mutating" else "in")
    return replace(method, parameters=(this, *method.parameters))


def inputs(function: sig.Function) -> list[sig.Variable]:
    return [p for p in function.parameters if p.direction != "out"]


def outputs(function: sig.Function) -> list[sig.Variable]:
    result = [sig.Variable("result", function.result)] if function.result else []
    return result + [p for p in function.parameters if p.direction != "in"]


def parts(type_: sig.Type) -> list[tuple[str, sig.Type]]:
    """The elements of a vector or an array, or the rows of a matrix."""
    if isinstance(type_, sig.Matrix):
        return [(f"[{i}]", sig.Vector(type_.element, type_.columns)) for i in range(type_.rows)]
    assert isinstance(type_, sig.Vector | sig.Array)
    return [(f"[{i}]", type_.element) for i in range(type_.length)]


def leaves(function: sig.Function, variable: sig.Variable) -> list[FunctionLeaf]:
    # The first release's bundles hold Slang's derivatives of marked functions. Those reach only
    # into `IDifferentiable` structs.
    is_slangs, name = function.differentiable and not function.needs_no_marks, variable.name

    def refuse(problem: str) -> UnsupportedCapability:
        return UnsupportedCapability(
            f"{function.location}: {function.full_name}() cannot be called from Python: {problem}."
        )

    def visit(path: str, type_: sig.Type, reached: bool, waived: bool) -> Iterator[FunctionLeaf]:
        if isinstance(type_, sig.Scalar | sig.Enum):
            scalar = type_.base if isinstance(type_, sig.Enum) else type_
            yield FunctionLeaf(
                path, scalar, scalar.is_float and reached and not waived, waived, name
            )
        elif isinstance(type_, sig.Buffer) and type_.kind == "pointer":
            raise refuse(f"'{path}' is a pointer. Declare it as a StructuredBuffer")
        elif isinstance(type_, sig.Buffer) and type_.dimensions:
            raise refuse(f"'{path}' is {type_.name}, which only a kernel can take")
        elif isinstance(type_, sig.Buffer):
            has_floats = element_of(type_)[0].is_float or (type_.raw and function.needs_no_marks)
            reached = type_.paired or (has_floats and not is_slangs)
            yield FunctionLeaf(path, type_, reached and not waived, waived, name)
        elif isinstance(type_, sig.View) and isinstance(type_.element, sig.Scalar | sig.Vector):
            yield FunctionLeaf(path, type_, type_.differentiable and not waived, waived, name)
        elif isinstance(type_, sig.Struct):
            reached &= type_.differentiable or not is_slangs
            for field in type_.fields:
                yield from visit(
                    f"{path}.{field.name}", field.type, reached, waived or field.no_diff
                )
        elif isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
            for step, part in parts(type_):
                yield from visit(path + step, part, reached, waived)
        else:
            raise refuse(f"'{path}' is {type_.name}.{advice_for(type_)}".removesuffix("."))

    if _size(variable.type) > MAX_LEAVES:
        raise refuse(f"'{name}' has more than {MAX_LEAVES:,} scalars. Pass a view")
    return list(visit(name, variable.type, True, variable.no_diff))


def _size(type_: sig.Type) -> int:
    if isinstance(type_, sig.Struct):
        return sum(_size(field.type) for field in type_.fields)
    if isinstance(type_, sig.Matrix):
        return type_.rows * type_.columns
    return (
        type_.length * max(_size(type_.element), 1)
        if isinstance(type_, sig.Vector | sig.Array)
        else 1
    )
