"""The products for plain functions: Python source for each mode, and the values of constants."""

from __future__ import annotations

import json
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..frontend.cuda.globals import ShaderParameters
from ..frontend.initial_values import METHOD
from ..frontend.markers.fields import Fields
from ..model import signature as sig
from ..model.abi import Mode
from ..model.errors import CompileError, UnsupportedCapability
from ..model.leaves import leaves
from ..targets.cuda.wrapper import ENTRY, NEEDS_SHADER, with_shader
from ..targets.drjit import caller, flat
from ..targets.drjit.constants import evaluate
from ..targets.drjit.limits import Refusal
from ..targets.drjit.lower import check_nesting, check_size, to_python
from ..targets.drjit.polynomials import polynomial_inputs
from ..targets.drjit.reading import CallSpy, Reader
from .store.base import Source

Subject = sig.Function | sig.Constant
_MAX_PYTHON_DEPTH = 8000
_RECURSION = re.compile(r"^(.*):(\d+):\d+: error\[E55201\]", re.MULTILINE)


def build_function(source: Source, function: sig.Function, mode: Mode) -> bytes:
    """A method has `this` as its first parameter."""
    with refusing_by_name(function):
        found = flat_function(source, function, mode)
        return to_python(found, mode, source.unit, function.location).encode()


def flat_function(
    source: Source, function: sig.Function, mode: Mode, checks: bool = True
) -> flat.Flat:
    called = replace(function, gradients=())
    reader = _reader(source, called, caller.call_of(called), checks and mode == "primal")
    found = flat.read(reader, function, differentiated=mode != "primal")
    check_size(found.function)
    check_nesting(found.function.body)
    return found if mode == "primal" else flat.derivative(found, mode)


def build_polynomial_inputs(source: Source, function: sig.Function) -> bytes:
    """Their numbers among the leaves, as JSON."""
    # Dr.Jit's AD has faults in a symbolic branch.
    if b"c.branch(" in source.fetch("function", function, "primal") or function.gradients:
        return b"[]"
    if source.unit.nan_check:
        return b"[]"
    call = caller.call_of(function)
    # With a rule such as [PrimalSubstitute], the derivative is not that of the primal code.
    if b"s2d_rule(" in pickle.loads(source.fetch("function_cuda", function, tuple(call)))[0]:
        return b"[]"
    with refusing_by_name(function):
        found = flat.read(_reader(source, function, call), function, True)
    numbers = polynomial_inputs(found.function, found.given)
    return json.dumps([k for k in numbers if found.leaves[k].differentiable]).encode()


def build_constant(source: Source, constant: sig.Constant) -> bytes:
    """The scalars of a `static const`, as JSON."""
    with refusing_by_name(constant):
        return _kept_scalars(_reader(source, constant, caller.kept([_name(constant)])), 1)


def build_initial_values(source: Source, struct: sig.Struct) -> bytes:
    """The scalars of the fields that have an initial value, as JSON."""
    names = [field.name for field in struct.fields if field.has_default]
    declared = next((x for x in source.signature.types if x.type == struct), None)
    place = declared and declared.location
    home = declared.module_path if declared else source.path
    subject = sig.Constant(struct.name, (), struct, None, place or sig.Location(home, 1), home)
    call = caller.write_entry(subject, [f"{struct.name}.{METHOD}();"], for_shader=False)
    path = tuple(re.sub("<.*>", "", struct.name).split("."))
    initial = place.path if place else "", path, " ".join(caller.kept(names))
    with refusing_by_name(subject):
        code, fields = source.slang(struct.name, "kernel", {home: call}, True, initial)
        reader = Reader(code.decode(errors="surrogateescape"), source.files.keys(), fields, False)
        return _kept_scalars(reader, len(names))


def _kept_scalars(reader: Reader, count: int) -> bytes:
    lowering = reader.lowering(False)
    lowering.run(reader.entry, [])
    outputs = [x for k in range(count) for x in lowering.kept[caller.FIRST_OUTPUT + k].leaves]
    return json.dumps(evaluate(lowering.finish([], outputs, reader.entry, []))).encode()


def build_defaults(source: Source, function: sig.Function) -> bytes:
    """The scalars of all of a function's default values, as JSON.

    Reflection does not give them, so this calls the function and looks at what arrives.
    """
    function = replace(function, gradients=())
    count = sum(len(leaves(function, p)) for p in function.parameters if p.has_default)
    with refusing_by_name(function):
        reader = _reader(source, function, caller.call_of(function, use_defaults=True))
        spy = CallSpy(reader, has_result=bool(function.result))
        spy.run(reader.entry, [])
        if len(spy.passed) < count:
            raise Refusal("its default values cannot be found. Pass every argument")
        passed = spy.finish([], spy.passed[len(spy.passed) - count :], reader.entry, [])
        return json.dumps(evaluate(passed)).encode()


def build_instance(source: Source, name: str, types: tuple[str, ...] | None) -> bytes:
    """The signature of a generic function or struct with its arguments, such as `mix<float>`."""
    return sig.to_json(source.slang(name, "instantiate", name, types))


def build_function_cuda(source: Source, subject: Subject, statements: tuple[str, ...]) -> bytes:
    """Slang's code for the marked source, and its fields. Every mode starts from the same."""
    title = f"{subject.location}: '{_name(subject)}'"
    appended = {subject.module_path: caller.write_entry(subject, statements, for_shader=False)}
    try:
        code, fields = source.slang(title, "kernel", appended, True)
    except CompileError as error:
        if found := _RECURSION.search(str(error)):
            raise Refusal("it is recursive", sig.Location(found[1], int(found[2]))) from None
        raise
    if NEEDS_SHADER in code:
        appended = {subject.module_path: caller.write_entry(subject, statements, for_shader=True)}
        code, fields = source.slang(title, "kernel", with_shader(appended, source.path), True)
    return pickle.dumps((code, fields))


def _reader(
    source: Source, subject: Subject, statements: list[str], checks: bool = False
) -> Reader:
    numbers = subject.global_numbers if isinstance(subject, sig.Function) else {}
    parameters, fields = _slangs_code(source, subject, statements)
    if missing := [x.name for x in parameters.used if x.name not in numbers]:
        raise Refusal(f"it reads the global '{missing[0]}', which cannot be passed here")
    return Reader(parameters.bound(ENTRY, numbers), source.files.keys(), fields, checks)


def _slangs_code(
    source: Source, subject: Subject, statements: list[str]
) -> tuple[ShaderParameters, Fields]:
    if isinstance(subject, sig.Function):
        subject = replace(subject, parameters=tuple(caller.own_parameters(subject)))
    code, fields = pickle.loads(source.fetch("function_cuda", subject, tuple(statements)))
    return ShaderParameters(code, source.signature.globals), fields


def build_function_globals(source: Source, function: sig.Function) -> bytes:
    for parameter in function.parameters:
        leaves(function, parameter)  # it names a bad one better than Slang
    with refusing_by_name(function):
        return sig.to_json(_slangs_code(source, function, caller.call_of(function))[0].used)


def _name(subject: Subject) -> str:
    return "::".join((*subject.scope, subject.name))


@contextmanager
def refusing_by_name(
    subject: Subject, use: str = "inlined into Dr.Jit code", page: str = "functions"
) -> Iterator[None]:
    # Not lowered again afterwards, since another thread may be deep in a build by then.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_PYTHON_DEPTH))
    try:
        try:
            yield
        except RecursionError:
            raise Refusal("its calls, branches and types nest too deeply") from None
    except Refusal as refusal:
        raise UnsupportedCapability(
            f"{refusal.where or subject.location}: '{_name(subject)}' cannot be {use}: "
            f"{refusal}. See docs/{page}.md for what a function may do."
        ) from None


PRODUCTS: dict[str, Callable[..., bytes]] = {
    "function": build_function,
    "function_globals": build_function_globals,
    "function_cuda": build_function_cuda,
    "polynomial_inputs": build_polynomial_inputs,
    "defaults": build_defaults,
    "constant": build_constant,
    "initial_values": build_initial_values,
    "instance": build_instance,
}
