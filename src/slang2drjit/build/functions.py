"""The products for plain functions: Python source for each mode, and the values of constants."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..frontend.derivatives.interfaces import WRONG_TANGENT
from ..frontend.derivatives.losses import Losses
from ..frontend.derivatives.program import Program as SourceProgram
from ..frontend.shipped import holds_views
from ..frontend.slang.client import request
from ..model import signature as sig
from ..model.errors import CompileError, GradientError, UnsupportedCapability
from ..model.leaves import inputs, leaves, outputs
from ..targets.drjit import entries
from ..targets.drjit.spirv import derive
from ..targets.drjit.spirv.emit import emit
from ..targets.drjit.spirv.inline import Context, Inliner
from ..targets.drjit.spirv.ir import Program, Value
from ..targets.drjit.spirv.limits import Refusal, TooLarge
from ..targets.drjit.spirv.lower import lower, own_errors, poisoned
from ..targets.drjit.spirv.prune import prune
from ..targets.drjit.spirv.reader import Function
from ..targets.drjit.spirv.tidy import fuse
from .callees import Callees, argument_scalars, file_name

if TYPE_CHECKING:
    from .store.source import SourceStore

_FLAGS = ("-target", "spirv", "-O0", "-g1", "-entry", entries.NAME)
_VIEWS = ("-DTensorView=S2DReadTensorView", "-DS2DDiffTensorView=S2DReadDiffTensorView")
_ONLY_IN_KERNELS = {
    r"GenericAsm": "it uses inline CUDA",
    r"error\[E36107\]": "it uses inline CUDA, or a function that only a kernel has",
    r"error\[\w+\]: [^\n]*recurs": "it is recursive",
}
_BUFFERS = (
    *(f"-D{rw}StructuredBuffer=S2DReadBuffer" for rw in ("", "RW")),
    *(f"-D{rw}ByteAddressBuffer=S2DReadBytes" for rw in ("", "RW")),
    "-DDescriptorHandle=S2DReadHandle",
)
_GAVE_UP = re.compile("crashed|InternalError|internal error|lowered: Malformed")
_DOUBTFUL = re.compile(r"\b(?:fwd_diff|bwd_diff|interface)\b")
_MAKE_PLAIN = "Move the function's no_diff or custom derivative into one that it calls."
_SEE_CALLS = ("-DForceInline=S2DCall", "-Ddetach=s2d_detach")


def build_function(source: SourceStore, function: sig.Function, mode: str) -> bytes:
    """`mode` is primal, forward or backward. A method has `this` as its first parameter."""
    with _named(function):
        lowering = Lowering(source, function)
        program = lowering.program(mode)
        return emit(fuse(program), lowering.sites, derivative=mode != "primal").encode()


def build_constant(source: SourceStore, constant: sig.Constant) -> bytes:
    """The scalars of a `static const`, as JSON."""
    name = "::".join((*constant.scope, constant.name))
    getter = sig.Function(name, (), (), None, False, constant.location, constant.module_path)
    entry = entries.Entry(statements=[f"s2d_output(0, {name});"])
    with _named(getter):
        return _numbers(Lowering(source, getter).lower(entry).outputs)


def build_defaults(source: SourceStore, function: sig.Function) -> bytes:
    """The scalars of all of a function's default values, as JSON.

    Reflection does not give them, so this calls the function and looks at what arrives.
    """
    found: list[Value] = []

    def intercept(run: Inliner, callee: Function, arguments: list[Any]) -> None:
        if run.depth == 1:  # the last of these calls is to the function itself
            count = sum(p.has_default for p in function.parameters)
            found[:] = [x for given in arguments[-count:] for x in argument_scalars(run, given)]

    with _named(function):
        entry = entries.primal(function, use_defaults=True)
        Lowering(source, function).lower(entry, _SEE_CALLS, intercept=intercept)
        return _numbers(found)


def build_instance(source: SourceStore, name: str, types: tuple[str, ...] | None) -> bytes:
    """The signature of a generic function or struct with its arguments, such as `mix<float>`."""
    return sig.to_json(source.slang(name, "instantiate", name, types))


def _numbers(values: list[Value]) -> bytes:
    if not all(value.known for value in values):
        raise Refusal("its value is not a constant")
    return json.dumps([value.data for value in values]).encode()


@contextmanager
def _named(function: sig.Function) -> Iterator[None]:
    try:
        with own_errors():
            yield
    except Refusal as refusal:
        raise UnsupportedCapability(
            f"{refusal.location or function.location}: '{function.full_name}' cannot be inlined "
            f"into Dr.Jit code: {refusal}. See docs/functions.md for what a function may do."
        ) from None


class Lowering:
    """One function's programs."""

    def __init__(self, source: SourceStore, function: sig.Function) -> None:
        self.source, self.function = source, function
        self.sites: list[tuple[Any, ...]] = []
        self._programs: dict[str, Program] = {}
        self._inner_derivatives: list[str] = []
        self._chooses_types = False  # of interface values, at run time
        self._paths = {
            os.path.basename(p): (p, t.count("\n")) for p, t in source.files.items() if t
        }

    def program(self, mode: str) -> Program:
        if mode not in self._programs:
            self._programs[mode] = self._make(mode)
        return self._programs[mode]

    def _make(self, mode: str) -> Program:
        function = self.function
        if any(leaf.kind == "view" for v in outputs(function) for leaf in leaves(function, v)):
            raise Refusal("it returns a view")
        if mode == "primal":
            program = self.lower(entry := entries.primal(function))
            if len(program.outputs) != entry.size:
                raise Refusal(
                    "its result has members that are hidden, as in a Tuple, an Optional, a "
                    "DifferentialPair or a struct's base. Return a plain struct"
                )
            return program
        checked = ("iterations",) if mode == "backward" else ()
        callees = Callees(self.source, self.locate, lambda f: Lowering(self.source, f))
        if function.differentiable:
            is_plain = not callees.is_special(function.name, "")  # so ours is the same as Slang's
            if self._suits_slang(mode, is_plain):
                try:
                    return self._slang_derivative(mode, checked)
                except TooLarge:  # Slang's copies all that nested loops keep, at each call
                    if not is_plain:
                        raise
                except CompileError as error:
                    if not (is_plain and _GAVE_UP.search(str(error))):  # as on some nested switches
                        raise
            callees.inline(function)
        program = self.lower(entries.primal(function), _SEE_CALLS, checked, callees.intercept)
        varying = [x.differentiable for v in inputs(function) for x in leaves(function, v)]
        return prune((derive.forward if mode == "forward" else derive.backward)(program, varying))

    def _suits_slang(self, mode: str, is_plain: bool) -> bool:
        """False if our own derivative is safer. Raises if neither would be right."""
        variables = (*self.function.parameters, *outputs(self.function))
        struct = sig.find_rearranged(variable.type for variable in variables)
        if (
            problem := entries.REARRANGED.format(struct.name)
            if struct
            else self._hidden_parameter()
        ):
            if is_plain:
                return False
            raise GradientError(f"{self.function.location}: {problem}")
        if not any(_DOUBTFUL.search(text or "") for text in self.source.expanded.values()):
            return True
        self.program("primal")
        if self._inner_derivatives and not is_plain:
            raise GradientError(
                f"{self._inner_derivatives[0]}: this read is inside a fwd_diff or bwd_diff, whose "
                "derivative of the view Slang would mix with that of "
                f"'{self.function.full_name}'. {_MAKE_PLAIN}"
            )
        if self._chooses_types and mode == "forward" and not is_plain:
            raise GradientError(f"{self.function.location}: {WRONG_TANGENT} {_MAKE_PLAIN}")
        # In reverse mode, Slang is right about such interface values, but hangs on some.
        return not is_plain or not (self._inner_derivatives or self._chooses_types)

    def _hidden_parameter(self) -> str | None:
        """A generic or an interface may hide from Slang that an argument has a derivative."""
        function = self.function
        declared = (
            f.parameters for f in self.source.signature.functions if f.location == function.location
        )
        parameters = tuple(p for p in function.parameters if p.name != "this")
        if parameters in declared:
            return None
        losses = Losses(SourceProgram(self.source.expanded))
        reals = [p.differentiable for p in parameters]
        named = losses.program.by_name[function.name]
        # Reflection places what a macro declares in the macro.
        here = [(o, d) for o, d in named if o.line(d.name_index) == function.location.line]
        return next(filter(None, (losses.hidden_parameter(*d, reals) for d in here or named)), None)

    def _slang_derivative(self, mode: str, checked: tuple[str, ...]) -> Program:
        entry = entries.derivative(self.function, mode)
        program = self.lower(entry, checked=checked)
        if len(program.outputs) != len(entry.places):
            raise Refusal("a struct has a Differential type of its own, with other fields")
        placed = dict(zip(entry.places, program.outputs, strict=True))
        zero = Value("const", "f32", data=0.0)
        program.outputs = [placed.get(i, zero) for i in range(entry.size)]
        return program if program.fault[0].known else poisoned(program)

    def lower(
        self,
        entry: entries.Entry,
        flags: tuple[str, ...] = (),
        checked: tuple[str, ...] = ("view", "array"),
        intercept: Any = None,
    ) -> Program:
        binary = self.compile(entry, flags, "iterations" in checked)
        self._chooses_types |= b"packAnyValue" in binary
        context = Context(
            entry.groups,
            self.locate,
            self.sites,
            checked,
            intercept,
            is_derivative=bool(entry.helper),
            inner_derivatives=self._inner_derivatives,
        )
        return lower(binary, context)

    def locate(self, line: tuple[str, int]) -> str:
        """A line of the user's, or nothing."""
        path, length = self._paths.get(file_name(line), ("", 0))
        return f"{path}:{line[1]}" if 0 < line[1] <= length else ""

    def compile(self, entry: entries.Entry, flags: tuple[str, ...], count_trips: bool) -> bytes:
        function, files, builtins = self.function, self.source.files, ["markers"]
        if count_trips:
            texts = self.source.expanded.items()
            files = {path: text and entries.mark_iterations(text) for path, text in texts}
        types = [leaf.type for p in inputs(function) for leaf in leaves(function, p)]
        has_buffers = any(isinstance(type_, sig.Buffer) for type_ in types)
        if has_buffers or any(text and holds_views(text) for text in files.values()):
            flags, builtins = (*flags, *_VIEWS), [*builtins, "read_views"]
        if has_buffers:
            flags, builtins = (*flags, *_BUFFERS), [*builtins, "read_buffers"]
        # The entry point goes into the function's own module, where even private names are visible.
        unit = replace(self.source.unit, path=function.module_path)
        subject, appended = (
            f"{function.location}: '{function.full_name}'",
            {unit.path: entry.text()},
        )
        try:
            return request(
                subject,
                "generate",
                unit,
                files,
                (*_FLAGS, *flags),
                appended,
                builtins,
                library=self.source.library,
            )
        except CompileError as error:
            for pattern, reason in _ONLY_IN_KERNELS.items():
                if re.search(pattern, str(error)):
                    refusal = Refusal(reason)
                    lines = re.findall(r"^(?:note.*\n *--> )(.*):(\d+):\d+$", str(error), re.M)
                    places = (self.locate((path, int(line))) for path, line in reversed(lines))
                    refusal.location = next(filter(None, places), "")
                    raise refusal from None
            raise
