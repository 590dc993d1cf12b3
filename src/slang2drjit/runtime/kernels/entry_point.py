"""Run a `[DrJitEntryPoint]`: allocate its tensors, then launch its kernels in order."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import drjit as dr

from ...build.options import CallOptions
from ...model import abi
from ...model import signature as sig
from ...model.errors import ArgumentError, CompileError, suggest
from ..introspection import docstring, python_signature
from ..values.aggregates import flatten
from ..values.dtypes import DTYPES, array_type_of, array_types, backend_of, is_texture
from ..values.scalars import ScalarPacker
from ..values.views import Shape, check_shape, components, form_of, wrapper_of
from . import geometry
from .automatic import automatic_sizes
from .kernel import Kernel, refuse_positional
from .launchable import KernelCall, Launchable
from .launcher import SizeRule
from .outputs import as_shape, listed


def _divide(a: int, b: int) -> int:
    """Towards zero, as in Slang."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - _divide(a, b) * b,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
}


def outputs_by_entry_point(
    overloads: Sequence[sig.Function], callers: Sequence[tuple[sig.EntryPoint, sig.Step]]
) -> list[str] | None:
    """The views of a kernel that its entry point returns, if it has one to itself."""
    kernel = overloads[0]
    if len(callers) != 1 or len(overloads) != 1:
        return None
    entry, step = callers[0]
    views = {
        v: p.name
        for v, p in zip(step.values, kernel.parameters, strict=False)
        if isinstance(p.type, sig.View)
    }
    results = entry.steps[-1].values if entry.steps[-1].kind == "return" else ()
    alone = sum(other.kind == "dispatch" for other in entry.steps) == 1
    if not alone or not results or not all(value in views for value in results):
        return None
    return list(dict.fromkeys(views[value] for value in results))


class EntryPoint:
    def __init__(
        self,
        overloads: Sequence[sig.EntryPoint],
        kernels: Mapping[tuple[str, ...], Kernel],
        options: CallOptions,
        module: sig.ModuleSignature,
    ) -> None:
        self._overloads, self._kernels, self._backend = overloads, kernels, options.backend
        self._headers = [entry.header for entry in overloads]
        self._packers: dict[Any, ScalarPacker] = {}  # by overload, and the types of its scalars
        self.__name__ = self._headers[0].name
        self.__signature__ = python_signature((f.parameters for f in self._headers), False)
        self.__doc__ = docstring(module, overloads)
        name = ".".join((*self._headers[0].scope, self.__name__))
        if name in options.output_shapes or name in options.host_alloc:
            raise ArgumentError(
                f"{name}() is an entry point: its own source gives its outputs' shapes."
            )
        wanted = options.output_args.get(name)
        self._outputs = None if wanted is None else listed(name, wanted)
        for entry in overloads:
            known = [p.name for p in entry.header.parameters] + [
                s.name for s in entry.steps if s.kind == "set"
            ]
            for output in self._outputs or ():
                if output not in known:
                    raise ArgumentError(
                        f"outputArgs: {name}() has no tensor {output!r}. {suggest(output, known)}"
                    )
            for step in entry.steps:
                if step.kind == "dispatch":
                    self._check_count(entry, step)

    def _kernel(self, entry: sig.EntryPoint, step: sig.Step) -> Kernel:
        scope = entry.header.scope
        paths = [(*scope[:depth], *step.name.split(".")) for depth in range(len(scope), -1, -1)]
        return next(self._kernels[path] for path in paths if path in self._kernels)

    def _check_count(self, entry: sig.EntryPoint, step: sig.Step) -> None:
        functions = self._kernel(entry, step)._functions
        if all(len(function.parameters) != len(step.values) for function in functions):
            raise CompileError(
                f"{entry.header.location.path}:{step.line}: error: {functions[0]} is dispatched "
                f"with {len(step.values)} arguments."
            )

    def __get__(self, instance: object, owner: object = None) -> "EntryPoint":
        return self  # makes help() treat this as a routine, and show its signature

    def __repr__(self) -> str:
        return f"<Slang entry point {'; '.join(map(str, self._overloads))}>"

    def __call__(self, /, *positional: Any, **arguments: Any) -> Launchable:
        if positional:
            raise refuse_positional(self.__name__, self._headers)
        fitting, reasons = [], []
        for entry in self._overloads:
            try:
                _Run(self, entry, arguments)  # allocations are lazy, so this only checks
                fitting.append(entry)
                reasons.append("fits")
            except ArgumentError as error:
                if len(self._overloads) == 1:
                    raise
                reasons.append(str(error))
        if len(fitting) != 1:
            listed = "".join(f"\n  {e}: {r}" for e, r in zip(self._overloads, reasons, strict=True))
            raise ArgumentError(
                f"{self.__name__}(): {len(fitting)} overloads fit these arguments:{listed}"
            )
        return _EntryCall(self, fitting[0], arguments)


class _EntryCall(Launchable):
    __slots__ = ("_call",)

    def __init__(self, owner: EntryPoint, entry: sig.EntryPoint, arguments: dict[str, Any]) -> None:
        self._name, self._pending = entry.header.name, True
        self._call = owner, entry, arguments

    def autoLaunch(self, totalSize: int | tuple[int, ...] | None = None) -> Any:
        self._pending = False
        run = _Run(*self._call)
        if totalSize is None and not all(sizes for _, sizes in run.dispatches):
            totalSize = geometry.whole_size(run.deciding_shapes, self._name)
        return run.launch(partial(automatic_sizes, totalSize))

    def _launch(self, sizes: SizeRule) -> Any:
        return _Run(*self._call).launch(sizes)


class _Run:
    """Works out every dispatch before the first is launched, so a bad call changes nothing."""

    def __init__(self, owner: EntryPoint, entry: sig.EntryPoint, arguments: dict[str, Any]) -> None:
        self._header, self._values = entry.header, dict(arguments)
        self._title = f"{entry.header.name}() ({entry.header.location})"
        self._shapes: dict[int, Shape] = {}  # by the identity of the Python object
        self._allocated: list[Any] = []
        self._scalars: list[Any] = []
        self._first: Any = None  # of the views that are parameters
        self._model: Any = None  # the first view, fields included
        self._read_arguments(arguments, owner._backend)
        self.dispatches: list[tuple[KernelCall, Any]] = []
        results: Sequence[Any] = ()
        for step in entry.steps:
            self._title = f"{entry.header.name}() ({entry.header.location.path}:{step.line})"
            values = [self._evaluate(value) for value in step.values]
            if step.kind == "set":
                self._values[step.name] = values[0]
            elif step.kind == "return":
                results = values
            else:
                call = owner._kernel(entry, step)._dispatch(values)
                call._pending = False
                own = [self._evaluate(size) for size in step.sizes]
                self.dispatches.append((call, own and geometry.check(own[1], own[0], self._title)))
        if self._scalars:
            self._check_scalars(self._scalars, owner._packers)
        names = owner._outputs
        self._results = results if names is None else [self._values[name] for name in names]
        self.deciding_shapes = {
            name: self._shapes[id(value)]
            for name, value in self._values.items()
            if id(value) in self._shapes
            and any(value is other for other in (self._first, *self._results))
        }

    def _read_arguments(self, arguments: dict[str, Any], backend: str | None) -> None:
        names = [parameter.name for parameter in self._header.parameters]
        for name in arguments.keys() - names:
            raise ArgumentError(f"{self._title} has no parameter '{name}'. {suggest(name, names)}")
        for name in names:
            if arguments.get(name) is None:
                raise ArgumentError(f"{self._title} is missing the argument '{name}'.")
        views: list[Any] = []
        scalars = self._scalars
        try:
            for parameter in self._header.parameters:
                flatten(parameter.type, arguments[parameter.name], parameter.name, views, scalars)
        except ArgumentError as error:
            raise ArgumentError(f"{self._title}: {error}") from None
        plain = [view[0] if isinstance(view, tuple) and view else view for view in views]
        self._model = next((v for v in plain if v is not None and not is_texture(type(v))), None)
        arrays = [array_type_of(type(v)) for v in plain + scalars if backend_of(type(v))]
        backend = backend_of(arrays[0]) if arrays else backend
        if backend is None:
            raise ArgumentError(
                f'{self._title}: pass a Dr.Jit array, or load with backend="cuda" or "llvm".'
            )
        self._types = array_types(backend, any(map(dr.is_diff_v, arrays)))
        for parameter in self._header.parameters:
            if isinstance(parameter.type, sig.View):
                value = arguments[parameter.name]
                array = value[0] if isinstance(value, tuple) and value else value
                title = f"{self._title}: '{parameter.name}' is {parameter.type.name}"
                leaf = abi.Leaf((parameter.name,), parameter.type, False, False)
                self._shapes[id(value)] = form_of(type(array), leaf, self._types, title).read(
                    array
                )[1]
                self._first = value if self._first is None else self._first

    def _check_scalars(self, scalars: list[Any], packers: dict[Any, ScalarPacker]) -> None:
        key = (id(self._header), *map(type, scalars))
        if key not in packers:
            layout = abi.Layout(self._header)
            title = f"{self._header.name}() ({self._header.location})"
            titles = [f"{title}: '{leaf.name}' is {leaf.type.name}" for leaf in layout.scalars]
            packers[key] = ScalarPacker(layout, scalars, titles)
        packers[key].arrays(scalars)
        packers[key].pack(scalars)

    def _evaluate(self, expression: tuple[Any, ...]) -> Any:
        kind, *parts = expression
        if kind == "number":
            return parts[0]
        if kind == "name":
            return self._values[parts[0]]
        if kind == "like":
            model = self._evaluate(parts[1])
            return self._allocate(parts[0], self._shapes[id(model)], model)
        if kind == "zeros":
            shape = as_shape(
                [self._integer(size) for size in parts[1:]], f"{self._title}: a new tensor's shape"
            )
            return self._allocate(parts[0], shape, self._model)
        if kind == "triple":
            return tuple(map(self._integer, parts))
        if kind in ("size", "dims"):
            shape = self._shapes[id(self._values[parts[0]])]
            axis = self._integer(parts[1]) if kind == "size" else 0
            if not 0 <= axis < len(shape):
                raise ArgumentError(
                    f"{self._title}: '{parts[0]}' has shape {shape}, and so no axis {axis}."
                )
            return shape[axis] if kind == "size" else len(shape)
        if parts[0] == ("number", 0) and parts[1][0] == "number" and kind == "-":
            return -parts[1][1]
        left, right = map(self._integer, parts)
        if right == 0 and kind in "/%":
            raise ArgumentError(f"{self._title}: division by zero.")
        if (result := _OPERATORS[kind](left, right)).bit_length() > 64:
            raise ArgumentError(f"{self._title}: {left} {kind} {right} does not fit in 64 bits.")
        return result

    def _integer(self, expression: tuple[Any, ...]) -> int:
        value = self._evaluate(expression)
        if not isinstance(value, numbers.Integral):
            raise ArgumentError(
                f"{self._title}: '{expression[-1]}' must be a Python integer, not {value!r}."
            )
        return int(value)

    def _allocate(self, element: sig.Scalar | sig.Vector, shape: Shape, model: Any) -> Any:
        leaf = abi.Leaf(("tensor",), sig.View(element, False), False, False)
        scalar, length = abi.element_of(leaf.type)
        check_shape(shape, length, f"{self._title}: a new tensor is {leaf.type.name}")
        flat = dr.zeros(getattr(self._types, DTYPES[scalar.name].flat), math.prod(shape) * length)
        like_tensor = dr.is_tensor_v(type(model[0] if isinstance(model, tuple) else model))
        tensor = wrapper_of(leaf, self._types, like_tensor)(flat, shape)
        self._shapes[id(tensor)] = shape
        self._allocated.append(tensor)  # keeps its identity from being reused
        return tensor

    def _protect_arguments(self, sizes: SizeRule) -> list[tuple[Any, Any]]:
        """Rehearse what follows a change to the caller's arrays. Returns those to restore."""
        own, changed = set(map(id, self._allocated)), list[Any]()
        for call, own_sizes in self.dispatches:
            if changed:
                call.launcher.rehearse(call.views, call.scalars, own_sizes or sizes)
            plan = call.launcher.plan
            values = plan.by_handle(call.views)
            changed += [values[h] for h in plan.changing if id(values[h]) not in own]
        # Keeping the old values costs a copy, which only this mode makes anyway.
        if plan.declaration.options.bounds_check != "raise":
            return []
        return [(part, type(part)(part)) for value in changed for part in components(value)]

    def launch(self, sizes: SizeRule) -> Any:
        starts = self._protect_arguments(sizes) if len(self.dispatches) > 1 else []
        try:
            for call, own_sizes in self.dispatches:
                call._launch(own_sizes or sizes)
        except BaseException:
            for part, start in starts:
                part[:] = start
            raise
        return self._results[0] if len(self._results) == 1 else tuple(self._results)
