"""The callables that a module has for its plain functions and methods."""

from __future__ import annotations

import functools
import inspect
import numbers
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any

from ...model import signature as sig
from ...model.errors import ArgumentError, Error, UnsupportedCapability, suggest
from ...model.leaves import KINDS, inputs, leaves, outputs, with_this
from ..introspection import docstring, python_signature
from ..values.structs import StructValue, as_given
from . import frozen
from .library import Library

if TYPE_CHECKING:
    from .call import Binding, Overload

_INSTANCE_NAME = re.compile(r"[A-Za-z_][\w:.<>, -]{0,999}", re.ASCII)


class SlangFunction:
    """All the overloads of one name. Making one is cheap, so that large modules load at once."""

    def __new__(cls, *_: Any) -> Any:
        return object.__new__(frozen.offering(SlangFunction))

    def __init__(
        self,
        library: Library,
        path: tuple[str, ...],
        declared: Sequence[sig.Function],
        generic: bool,
        gradients: tuple[str, ...] = (),
    ) -> None:
        self._library, self._path, self._declared, self._generic = library, path, declared, generic
        self._overloads: dict[tuple[Any, ...], Overload] = {}
        self._misfits: dict[tuple[Any, ...], str] = {}  # so that Slang is asked only once
        self._only: Overload | None = None  # if no call can choose another
        self._gradients = gradients  # it stands for its gradient in each of these in turn
        self._derived: dict[str, SlangFunction] = {}
        self.__name__, module = path[-1], library.store.signature
        self.__doc__ = docstring(module, declared) if declared else module.comment(path)

    def gradient(self, wrt: str) -> SlangFunction:
        """Raises unless some overload has one. A generic function is checked when it is called."""
        if wrt not in self._derived:
            gradients, errors = (*self._gradients, wrt), []
            for function in self._declared:
                try:
                    with_gradients(self._library.store.with_globals(function), gradients)
                except ArgumentError as error:
                    errors.append(error)
            if len(errors) == len(self._declared) and not self._generic:
                raise errors[0]
            arguments = self._library, self._path, self._declared, self._generic
            self._derived[wrt] = SlangFunction(*arguments, gradients)
        return self._derived[wrt]

    def only(self, parameters: str) -> SlangFunction:
        """The overload whose parameters have these types, such as `(float, out int)`."""
        wanted = parameters.replace(" ", "")
        found = [f for f in self._declared if _types(f).replace(" ", "") == wanted]
        if not found:
            raise ArgumentError(
                f"{self.__name__}() has no overload {parameters}. Use:{self._list(self._declared)}"
            )
        return SlangFunction(self._library, self._path, found, False)

    def _list(self, functions: Sequence[sig.Function]) -> str:
        name = ".".join(self._path)
        return "".join(f'\n  module["{name}{_types(f)}"] for {f.location}' for f in functions)

    @property
    def __signature__(self) -> inspect.Signature:
        if not self._declared:
            raise AttributeError("__signature__")  # a generic's parameters are not known yet
        declared = self._declared
        with suppress(Error):  # which a call then raises
            declared = list(map(self._library.store.with_globals, declared))
        return python_signature(map(inputs, declared), True)

    def __repr__(self) -> str:
        declared = "; ".join(map(str, self._declared)) or "::".join(self._path)
        gradients = "".join(f"gradient in '{name}' of the " for name in reversed(self._gradients))
        return f"<{gradients}Slang function {declared}>"

    def __get__(self, instance: object, _: type) -> Any:
        is_static = self._declared and all(f.kind == "function" for f in self._declared)
        return self if instance is None or is_static else MethodType(self, instance)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if overload := self._only:
            results = overload.call(*overload.bind(positional, named))
        else:
            overload, values, binding = self._choose(positional, named)
            results = overload.call(values, binding)
        if overload.function.kind == "mutating":
            changed = vars(results.pop(1 if overload.function.result else 0))
            this = positional[0] if positional else named["this"]
            (vars(this) if isinstance(this, StructValue) else this).update(changed)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _choose(
        self, positional: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Overload, list[Any], Binding]:
        fitting, errors = [], []
        for number, function in enumerate(self._declared):
            try:
                overload = self._overload(number, function, positional, named)
                fitting.append((overload, *overload.bind(positional, named)))
            except (ArgumentError, UnsupportedCapability) as error:
                errors.append(error)
        if not fitting and self._generic:
            return self._infer(positional, named)
        if self._generic and not named:
            with suppress(ArgumentError):
                if self._generic_may_win([overload for overload, _, _ in fitting], positional):
                    return self._infer(positional, named)
        if not fitting:
            reasons = "".join(f"\n  {f}: {e}" for f, e in zip(self._declared, errors, strict=True))
            raise errors[0] if len(errors) == 1 else ArgumentError(f"No overload fits:{reasons}")
        # As in Slang, a scalar becomes a vector only if nothing else fits, and `f(x)` does not
        # mean an overload with a further `out` parameter.
        ranks = [
            (-len(values), binding.exact, len(inputs(x.function)) - len(x.function.parameters))
            for x, values, binding in fitting
        ]
        if ranks.count(max(ranks)) > 1:
            places = {overload.function.location for overload, _, _ in fitting}
            listed = self._list([f for f in self._declared if f.location in places])
            raise ArgumentError(
                f"More than one overload fits; pass Dr.Jit arrays to choose, or use:{listed}"
            )
        return fitting[ranks.index(max(ranks))]

    def _completed(self, function: sig.Function) -> sig.Function:
        return with_gradients(self._library.store.with_globals(function), self._gradients)

    def _generic_may_win(self, fitting: list[Overload], positional: Sequence[Any]) -> bool:
        """It does in Slang, over overloads that all need a conversion."""
        return not any(
            all(
                # A Python number has no type of its own.
                isinstance(p.type, sig.Scalar | sig.Enum)
                if isinstance(x, numbers.Number)
                else p.type.name == _slang_name(self.__name__, x)
                for p, x in zip(inputs(overload.function), positional, strict=False)
            )
            for overload in fitting
        )

    def _overload(
        self, number: int, function: sig.Function, positional: Sequence[Any], named: dict[str, Any]
    ) -> Overload:
        """A parameter or field of an interface type takes that of the struct that it is given."""
        from .call import Overload

        given = dict(zip((p.name for p in inputs(function)), positional, strict=False)) | named
        concrete = {
            p.name: found
            for p in function.parameters
            if isinstance(found := as_given(p.type, given.get(p.name)), sig.Struct)
            if found is not p.type
        }
        key = (number, *concrete.items())
        if key not in self._overloads:
            if concrete:
                function = with_structs(function, concrete, self._library)
            self._overloads[key] = Overload(self._library, self._completed(function))
            if len(self._declared) == 1 and not concrete and not self._generic:
                self._only = self._overloads[key]
        return self._overloads[key]

    def _infer(
        self, positional: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Overload, list[Any], Binding]:
        """Have Slang work out the generic arguments from the types of the positional ones."""
        from .call import Overload

        is_method = (
            ".".join(self._path[:-1]) in self._library.classes
            and positional
            and isinstance(positional[0], StructValue)
        )
        owner = positional[0]._slang_type if is_method else None
        if owner and any(field.type == sig.UNINSTANTIATED for field in owner.fields):
            raise ArgumentError(
                f"{owner.name} is generic, and {self.__name__}() needs its arguments. "
                f'Make the value with module["{owner.name}<...>"](...).'
            )
        name = f"{owner.name}.{self.__name__}" if owner else ".".join(self._path)
        key = (name, tuple(_slang_name(name, x) for x in positional[bool(owner) :]))
        if key in self._misfits:
            raise ArgumentError(self._misfits[key])
        if key not in self._overloads:
            try:
                function, *_ = instantiate(self._library, *key).functions
            except ArgumentError as error:
                self._misfits[key] = str(error)
                raise
            function = with_this(function, owner) if owner else function
            self._overloads[key] = Overload(self._library, self._completed(function))
        return self._overloads[key], *self._overloads[key].bind(positional, named)


def with_structs(
    function: sig.Function, structs: dict[str, sig.Struct], library: Library
) -> sig.Function:
    """`structs` has, by name, the type that each parameter of an interface type is to take."""
    parameters = (replace(p, type=structs.get(p.name, p.type)) for p in function.parameters)
    return replace(function, parameters=tuple(parameters), module_path=library.store.path)


def with_gradients(function: sig.Function, names: Sequence[str]) -> sig.Function:
    """The function that gives its gradient in each of these parameters in turn."""
    for name in names:
        title = f"grad() of {function.full_name}() ({function.location})"
        parameters, result = {p.name: p for p in inputs(function)}, function.result
        if len(outputs(function)) > 1 or not (isinstance(result, sig.Scalar) and result.is_float):
            given = ", ".join(x.type.name for x in outputs(function)) or "nothing"
            raise ArgumentError(
                f"{title} needs one floating-point scalar as its result, but that gives {given}. "
                "Write a Slang function that returns the component you want."
            )
        if name not in parameters:
            raise ArgumentError(
                f"{title}: it has no parameter '{name}'. {suggest(name, parameters)}"
            )
        parameter = parameters[name]
        found = [] if isinstance(parameter.type, sig.Opaque) else leaves(function, parameter)
        if any(leaf.kind == "view" for leaf in found):
            raise ArgumentError(
                f"{title}: '{name}' is or holds a view, whose gradient is a sum over all lanes. "
                "Use dr.backward for that."
            )
        if found and not any(leaf.differentiable for leaf in found):
            reason = "is no_diff" if parameter.no_diff else f"is {parameter.type.name}"
            raise ArgumentError(f"{title}: '{name}' {reason}, and so has no derivative.")
        function = replace(function, result=parameter.type, gradients=(*function.gradients, name))
    return function


def instantiate(
    library: Library, name: str, types: tuple[str, ...] | None = None
) -> sig.ModuleSignature:
    if not _INSTANCE_NAME.fullmatch(name):
        raise ArgumentError(f"{name!r} is not a Slang name, such as 'blend<float, 3>'.")
    spelling = re.sub(r" *([<>,.]) *", r"\1", name.strip().replace("::", "."))
    return sig.from_json(library.store.fetch("instance", spelling, types))


def _types(function: sig.Function) -> str:
    own = (p for p in function.parameters if p.name != "this")
    return f"({', '.join(f'{p.direction} {p.type.name}'.removeprefix('in ') for p in own)})"


def _slang_name(function: str, value: Any) -> str:
    if isinstance(value, StructValue):
        return value._slang_type.name
    for kind, name in ((bool, "bool"), (numbers.Integral, "int"), (numbers.Real, "float")):
        if isinstance(value, kind):
            return name
    if name := _array_name(value.__class__):
        return name
    raise ArgumentError(
        f"{function}() is generic, and its arguments cannot be inferred from a "
        f'{type(value).__name__}. Name them: module["{function}<...>"](...).'
    )


@functools.cache
def _array_name(kind: type) -> str:
    import drjit as dr

    if not dr.is_jit_v(kind) or dr.is_tensor_v(kind):
        return ""
    code = (
        dr.type_v(kind).name.replace("UInt", "u").replace("Int", "i").replace("Float", "f").lower()
    )
    scalar = {short: name for name, short in KINDS.items()}.get(code, "")
    sizes = [dr.size_v(kind), dr.size_v(dr.value_t(kind))][: dr.depth_v(kind) - 1]
    return scalar + "x".join(map(str, sizes)) if scalar and all(0 < n <= 4 for n in sizes) else ""
