"""One overload of a function: all that its signature decides, and the call itself."""

import functools
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import drjit as dr

from ...model import signature as sig
from ...model.errors import (
    ArgumentError,
    BundleError,
    GradientError,
    GradientWarning,
    suggest,
    warn,
)
from ...model.leaves import TYPE_NAMES, inputs, leaves, outputs
from . import arguments, checks, runtime, tensors
from .derivative import attach
from .library import Library
from .runtime import Trace
from .views import View


class Binding(NamedTuple):
    """What follows from the Python types of a call's inputs."""

    family: Any
    conversions: list[tuple[int, Callable[[Any], Any]]]
    joiners: list[arguments.Joiner]
    exact: int  # how many inputs have the very type that is declared; it ranks overloads
    tensor_inputs: list[int]  # the inputs that are tensors, and are not for views
    shape: tensors.Shape | None = None  # of those, in one call


class Overload:
    def __init__(self, library: Library, function: sig.Function) -> None:
        self.function = function
        self.title = f"{function.full_name}()"
        self._about = about = f"{self.title} ({function.location})"
        self._library = library
        self._parameters = inputs(function)
        self._leaves = [leaf for p in self._parameters for leaf in leaves(function, p)]
        results = [leaf for v in outputs(function) for leaf in leaves(function, v)]
        self._varying = [i for i, leaf in enumerate(results) if leaf.differentiable]
        self._gives_floats = any(leaf.kind[0] == "f" and not leaf.waived for leaf in results)
        self._result_kinds = [leaf.kind for leaf in results]
        self._has_views = any(leaf.kind == "view" for leaf in self._leaves)
        self._splitters = [arguments.splitter(about, p.name, p.type) for p in self._parameters]
        declared = {x.name for x in library.store.signature.globals}
        self._unused_globals = declared - {p.name for p in function.parameters}
        self._bindings: dict[tuple[type, ...], Binding] = {}
        self._code: dict[str, runtime.Code] = {}
        self._warned: set[str] = set()

    def bind(self, positional: Sequence[Any], named: dict[str, Any]) -> tuple[list[Any], Binding]:
        if named or len(positional) != len(self._splitters):
            named = {name: x for name, x in named.items() if name not in self._unused_globals}
            positional = in_order(self.function, positional, named, self.default)
        found: list[Any] = []
        for split, value in zip(self._splitters, positional, strict=True):
            split(value, found)
        return self._converted(found)

    def _converted(self, found: list[Any], like: Any = None) -> tuple[list[Any], Binding]:
        key = (like, *map(type, found))
        if not (binding := self._bindings.get(key)):
            binding = self._bindings[key] = self._binding(found, like)
        if binding.tensor_inputs:
            given = ((self._leaves[i].parameter, found[i]) for i in binding.tensor_inputs)
            binding = binding._replace(shape=tensors.common_shape(self._about, given))
        for i, convert in binding.conversions:
            found[i] = convert(found[i])
        return found, binding

    def default(self, name: str) -> Any:
        return self._defaults[name]

    @functools.cached_property
    def _defaults(self) -> dict[str, Any]:
        optional = [p for p in self.function.parameters if p.has_default]
        values = self._library.evaluate("defaults", self.function, [p.type for p in optional])
        return {p.name: value for p, value in zip(optional, values, strict=True)}

    def _binding(self, values: list[Any], like: Any) -> Binding:
        pairs = list(zip(self._leaves, values, strict=True))
        arrays = [*values, like()] if like else values
        family = arguments.family_of(self._about, arrays, self._library.options.backend)
        converters = [arguments.converter(self._about, leaf, family, x) for leaf, x in pairs]
        natural = {float: "float", int: "int", bool: "bool"}
        exact = sum(natural.get(type(x), leaf.type.name) == leaf.type.name for leaf, x in pairs)
        classes = self._library.struct_class
        joiners = [arguments.joiner(v.type, family, classes) for v in outputs(self.function)]
        conversions = [(i, c) for i, c in enumerate(converters) if c]
        shaped = [
            i for i, (leaf, x) in enumerate(pairs) if leaf.kind != "view" and dr.is_tensor_v(x)
        ]
        return Binding(family, conversions, joiners, exact, shaped)

    def call(self, values: list[Any], binding: Binding) -> list[Any]:
        """The result, then each `out` and `inout` parameter."""
        is_custom = self._has_views or dr.grad_enabled(values)
        found = iter(self._flat_call(values, binding.family, is_custom))
        results = [join(found) for join in binding.joiners]
        if binding.shape is None:
            return results
        pairs = zip(outputs(self.function), results, strict=True)
        return [tensors.as_tensor(v.type, x, binding.shape) for v, x in pairs]

    def call_with_leaves(self, values: list[Any], like: type, detached: bool) -> list[Any]:
        """From leaves to leaves, for callers that are traced often. It may change `values`.

        `like` is an array type, which chooses the device even if there are no arguments.
        """
        values, binding = self._converted(values, like)
        is_custom = False
        if self._has_views or dr.grad_enabled(values):
            tracked = [
                i
                for i, x in enumerate(values)
                if (x.tracked is not None if type(x) is View else dr.grad_enabled(x))
            ]
            if detached:
                values = [x if type(x) is View else dr.detach(x) for x in values]
            elif tracked:
                is_custom = not self._polynomial_inputs.issuperset(tracked)
        return self._flat_call(values, binding.family, is_custom)

    @functools.cached_property
    def _polynomial_inputs(self) -> set[int]:
        """Those that Dr.Jit's own AD can follow; see targets/drjit/polynomials.py."""
        with suppress(BundleError), runtime.no_collection_while_recording():
            return set(json.loads(self._library.store.fetch("polynomial_inputs", self.function)))
        return set()

    def _flat_call(self, values: list[Any], family: Any, is_custom: bool) -> list[Any]:
        arrays = [x for x in values if type(x) is not View] if self._has_views else values
        width, widest = 1, arrays[0] if arrays else None
        if wide := set(map(len, arrays)) - {1}:
            if len(wide) > 1:
                raise self._mismatch(values)
            (width,) = wide
            widest = next(x for x in arrays if len(x) == width)
        if width == 0:
            return [getattr(family, TYPE_NAMES[x])() for x in self._result_kinds]
        if is_custom:
            return self._differentiable(values, family, widest)
        return self._run("primal", Trace(family, widest), values, [])

    def _differentiable(self, values: list[Any], family: Any, widest: Any) -> list[Any]:
        tracked = self._detach(values)
        # Copies, since the caller may go on to change its arrays in place.
        values = [x if type(x) is View else type(x)(x) for x in values]
        widest = None if widest is None else type(widest)(dr.detach(widest))
        trace = Trace(family, widest)
        results = self._run("primal", trace, values, [])

        places = set(tracked)

        def run(mode: str, seeds: list[Any]) -> list[Any]:
            for sources, message in self._code_for(mode).refusals:
                if not places.isdisjoint(sources):
                    raise GradientError(message)
            return self._run(mode, Trace(family, widest, places), values, seeds)

        if not tracked:
            return results
        return attach(self.title, run, trace, values, tracked, results, self._varying)

    def _code_for(self, mode: str) -> runtime.Code:
        if mode not in self._code:
            with runtime.no_collection_while_recording():
                source = self._library.store.fetch("function", self.function, mode)
                self._code[mode] = runtime.load(source, self.title)
        return self._code[mode]

    def _run(self, mode: str, trace: Trace, values: list[Any], seeds: list[Any]) -> list[Any]:
        code, width = self._code_for(mode), trace.width
        results, fault = code.call(trace, values, seeds)
        if fault:
            checks.note(self.title, code, self._library.options.bounds_check, trace, values, fault)
        return [x if x is None or len(x) >= width else trace.widened(x) for x in results]

    def _detach(self, values: list[Any]) -> dict[int, Any]:
        """Detaches `values`. Returns those that were tracked and can have a gradient."""
        tracked = {}
        for i, (leaf, value) in enumerate(zip(self._leaves, values, strict=True)):
            if type(value) is View:
                if value.tracked is None or not len(value.data):
                    continue
            elif dr.grad_enabled(value):
                values[i] = dr.detach(value)
            else:
                continue
            if leaf.differentiable and self._varying:
                tracked[i] = value
            elif not leaf.waived and self._gives_floats and leaf.path not in self._warned:
                self._warned.add(leaf.path)
                remedy = (
                    "Declare it as a DiffTensorView"
                    if leaf.kind == "view"
                    else "Make the structs that it passes through IDifferentiable"
                )
                warn(
                    f"{self._about}: '{leaf.path}' is tracked, but will "
                    f"get no gradient. {remedy}, or pass dr.detach(...) if that is meant.",
                    GradientWarning,
                )
        return tracked

    def _mismatch(self, values: list[Any]) -> ArgumentError:
        pairs = zip(self._leaves, values, strict=True)
        widths = {len(x): leaf.path for leaf, x in pairs if type(x) is not View and len(x) != 1}
        listed = ", ".join(f"'{path}' has {width}" for width, path in widths.items())
        return ArgumentError(
            f"{self._about}: arrays must have one width, or width 1, but {listed}."
        )


def in_order(
    function: sig.Function,
    positional: Sequence[Any],
    named: dict[str, Any],
    default: Callable[[str], Any],
) -> list[Any]:
    """A value for each parameter that is not `out`."""
    parameters = inputs(function)
    title, names = f"{function.full_name}() ({function.location})", [p.name for p in parameters]
    if len(positional) > len(names):
        hidden = names[:1] == ["this"]
        raise ArgumentError(
            f"{title} takes {len(names) - hidden} arguments ({', '.join(names[hidden:])}), "
            f"but got {len(positional) - hidden}."
        )
    for name in named:
        if name in names[: len(positional)]:
            raise ArgumentError(f"{title} got two values for '{name}'.")
        if name not in names and any(p.name == name for p in function.parameters):
            raise ArgumentError(
                f"{title}: '{name}' is an out parameter: it is returned, not passed."
            )
        if name not in names:
            raise ArgumentError(f"{title} has no parameter '{name}'. {suggest(name, names)}")
    rest = parameters[len(positional) :]
    if missing := [p.name for p in rest if p.name not in named and not p.has_default]:
        raise ArgumentError(f"{title} is missing '{missing[0]}'.")
    return [*positional, *(named[p.name] if p.name in named else default(p.name) for p in rest)]
