"""What all kinds of plugin share: a checked struct, and an instance that holds its fields."""

import collections
import functools
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import drjit as dr
import mitsuba as mi

from ..model import signature as sig
from ..model.errors import ArgumentError, UnsupportedCapability, suggest
from ..runtime.values.dtypes import is_texture
from ..runtime.values.structs import StructValue
from . import fields
from .methods import Form, Method, find_methods

_layouts: dict[tuple[Any, ...], int] = {}
_numbers = itertools.count()


class Model:
    """All that is known of a plugin before a scene uses it, in any variant."""

    kind: ClassVar[str]  # as in "cannot be a BSDF"
    properties: ClassVar[tuple[str, ...]] = ()  # those of a scene's that are not fields
    emits: ClassVar[bool] = False
    plugin_class: ClassVar[Callable[[str], type]]  # each variant has a base class of its own

    def __init__(self, name: str, cls: type[StructValue], forms: list[Form]) -> None:
        self.name, self.cls, self.number = name, cls, next(_numbers)
        self.title = f"The {self.kind.partition(' ')[2]} '{name}'"
        self._subject = f"{cls._slang_type.name} cannot be {self.kind}"
        self._check_types(cls._slang_type)
        self.overloads: dict[str, list[Method]] = {}
        for form in forms:
            self.add(form)
        library = self.overloads[forms[0].name][0].library
        self.fields = list(fields.fields_of(library, cls._slang_type))
        for key, count in collections.Counter(field.key for field in self.fields).items():
            if key in ("type", "id", *self.properties) or count > 1:
                other = "another field" if count > 1 else "Mitsuba"
                raise self.unfit(f"{other} has taken the name '{key}'. Rename the field")

    def add(self, form: Form) -> None:
        self.overloads[form.name] = find_methods(self.cls, form, self._subject)

    def unfit(self, problem: str, method: Method | None = None) -> ArgumentError:
        where = f"{method.function.location}: " if method else ""
        return ArgumentError(f"{self._subject}: {where}{problem}.")

    def _check_types(self, struct: sig.Struct) -> None:
        for field in struct.fields:
            element = fields.element_of(field.type)
            if isinstance(element, sig.Struct):
                self._check_types(element)
            elif element == sig.UNINSTANTIATED:
                raise self.unfit(f'it is generic. Register module["{struct.name}<...>"]')
            elif isinstance(element, sig.Opaque) or getattr(element, "kind", "") == "pointer":
                raise self.unfit(
                    f"the field '{field.name}' is {field.type.name}, which a scene cannot give"
                )

    def instance(self, props: Any) -> Any:
        return type(self).plugin_class(mi.variant())(self, props)

    def methods(self) -> dict[str, Method]:
        """The overloads for the current variant."""
        chosen = {}
        for name, overloads in self.overloads.items():
            chosen[name] = method = min(overloads, key=lambda x: x.is_spectral != mi.is_spectral)
            if method.is_spectral and not mi.is_spectral:
                raise UnsupportedCapability(
                    f"{self.title} needs a spectral variant, not {mi.variant()}: "
                    f"{method.function.location}: {name}() takes wavelengths. "
                    "Add an overload with none for the other variants."
                )
        return chosen

    def read(self, props: Any) -> dict[str, fields.Bound]:
        keys = [field.key for field in self.fields]
        given = {key: props[key] for key in keys if key in props}
        for key in props.unqueried():
            if key not in self.properties:
                raise ArgumentError(f"{self.title} has no field '{key}'. {suggest(key, keys)}")
        is_spectral = any(x.is_spectral for group in self.overloads.values() for x in group)
        wants, bound = fields.Wants(is_spectral, self.emits), {}
        for key, type_, initial in self.fields:
            if key in given:
                value = given[key]
            elif fields.is_sampler(type_):
                value = next((x for x in given.values() if is_texture(type(x))), "")
            elif initial:
                value = initial()
            else:
                raise ArgumentError(f"{self.title} needs a value for {type_.name} {key}.")
            bound[key] = fields.bind(type_, value, wants, f"{self.title}: '{key}' is {type_.name}")
        return bound


@functools.cache
def with_fields(base: type) -> Any:
    """A subclass of one of Mitsuba's. It cannot be a mixin, since those allow only one base."""

    class Plugin(base):
        def __init__(self, model: Model, props: Any) -> None:
            super().__init__(props)
            self._model, self._methods, bound = model, model.methods(), model.read(props)
            # `dr.freeze` finds the arrays in an attribute.
            self._values = {key: x.value for key, x in bound.items()}
            self._readers = [(key, x.leaves) for key, x in bound.items()]
            self._parameters = [key for key, x in bound.items() if x.is_parameter]
            self._varying = [key for key, value in self._values.items() if _varies(value)]
            self._is_updating = False
            self._make_opaque()
            self._mark_layout()

        def _leaves(self, at: Any, active: Any) -> list[Any]:
            values = self._values
            return [x for key, leaves in self._readers for x in leaves(values[key], at, active)]

        def _takes(self, *roles: str) -> bool:
            return any(role in x.parameters for x in self._methods.values() for role in roles)

        def _tracked(self) -> list[str]:
            """The fields that are, even where gradients are suspended."""
            with dr.resume_grad():
                return [key for key in self._parameters if _is_tracked(self._values[key])]

        def _make_opaque(self) -> None:
            """Or each new value would compile a new kernel."""
            values = (self._values[key] for key in self._parameters)
            dr.make_opaque([x for x in values if dr.is_jit_v(x)])

        def _mark_layout(self) -> None:
            """Have `dr.freeze` record again for another struct, or for tensors of other shapes.

            Inside a plugin it sees only flat arrays, and a literal that changes becomes an input of
            one recording. So the types of some literals spell a number for the layout, in binary.
            """
            shapes = (x.shape for x in self._values.values() if dr.is_tensor_v(x))
            number = _layouts.setdefault((self._model.number, *shapes), next(_numbers))
            self._layout = [(mi.Int32, mi.UInt32)[int(bit)](0) for bit in f"{number:b}"]

        def _refresh(self) -> None:
            """Work out again what follows from the fields."""

        def traverse(self, callback: Any) -> None:
            super().traverse(callback)
            for key in self._parameters:
                callback.put(key, self._values[key], mi.ParamFlags.Differentiable)

        def parameters_changed(self, keys: Any = ()) -> None:
            # From Python, the base class's method first calls this one again.
            is_outermost, self._is_updating = not self._is_updating, True
            try:
                super().parameters_changed(list(keys))
            finally:
                self._is_updating = not is_outermost
            if is_outermost:
                self._make_opaque()
                if not dr.flag(dr.JitFlag.FreezingScope):  # a replay cannot change types
                    self._mark_layout()
                self._refresh()

        def to_string(self) -> str:
            listed = "".join(f"  {key} = {_shown(x)},\n" for key, x in self._values.items())
            return f"{self._model.name}[\n{listed}]"

        __repr__ = to_string

    return Plugin


def _varies(value: Any) -> bool:
    is_texture = isinstance(value, mi.Texture)
    return value.is_spatially_varying() if is_texture else isinstance(value, mi.Volume)


def _is_tracked(value: Any) -> bool:
    if isinstance(value, mi.Object):
        return any(dr.grad_enabled(x) for _, x in mi.traverse(value).items())
    return dr.grad_enabled(value)


def _shown(value: Any) -> str:
    return ", ".join(str(x[0]) for x in value) if isinstance(value, list) else str(value)


def point(position: Any, like: Any = None) -> Any:
    """Where a plugin that is on no surface evaluates its fields, at the wavelengths of `like`."""
    at = dr.zeros(mi.SurfaceInteraction3f)
    at.p = mi.Point3f(position)
    if like is not None:
        at.wavelengths, at.time = like.wavelengths, like.time
    return at


def refuse_surface_textures(plugin: Any) -> None:
    for key in plugin._varying:
        if isinstance(plugin._values[key], mi.Texture):
            raise ArgumentError(
                f"{plugin._model.title}: '{key}' is a texture that varies over a surface, but "
                "there is none inside a medium. Give a constant or a volume."
            )
