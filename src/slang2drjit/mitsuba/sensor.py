"""A camera."""

import functools
import sys
from typing import Any

import drjit as dr
import mitsuba as mi

from ..model.errors import GradientWarning, UnsupportedCapability, warn
from ..runtime.values.structs import StructValue
from .methods import Form
from .plugin import Model, point, with_fields

_RAY = Form(
    "void ray(float2 film, float2 aperture, out float3 origin, out float3 direction)",
    {"origin": ("float3",), "wo": ("float3",), "valid": ("bool",)},
    required=("film",),
    optional=("aperture",),
    named=("aperture", "time"),
)


@functools.cache
def _plugin_class(variant: str) -> type:
    class SlangSensor(with_fields(mi.Sensor)):  # type: ignore[misc]
        def __init__(self, model: Model, props: Any) -> None:
            super().__init__(model, props)
            self.m_needs_sample_3, self._has_warned = self._takes("aperture"), False
            self._to_world = mi.Transform4f(self.world_transform())
            self._refresh()

        def sample_ray(self, time: Any, u1: Any, u2: Any, u3: Any, active: Any = True) -> Any:
            self._warn_of_lost_gradients(sys._getframe(1).f_locals.get("self"))
            at, film = point(0), self.film()
            at.wavelengths, weight = self.sample_wavelengths(at, u1, active)
            # Mitsuba's sample spans only the part of the film that is being rendered.
            offset, crop = (mi.ScalarVector2f(x) for x in (film.crop_offset(), film.crop_size()))
            at.uv = (mi.Point2f(u2) * crop + offset) / mi.ScalarVector2f(film.size())
            given = {"film": at.uv, "aperture": mi.Point2f(u3), "time": [mi.Float(time)]}
            got = self._methods["ray"](self._leaves(at, active), at, given)
            direction = self._to_world @ mi.Vector3f(got["wo"])
            valid = (dr.squared_norm(direction) > 0) & got.get("valid", True)
            direction = dr.normalize(dr.select(valid, direction, mi.Vector3f(0, 0, 1)))
            origin = self._to_world @ (mi.Point3f(got.get("origin", 0)) & valid)
            ray = mi.Ray3f(origin, direction, mi.Float(time), at.wavelengths)
            return ray, weight * dr.select(valid, mi.Float(1), 0)

        def sample_direction(self, *_: Any) -> Any:
            raise UnsupportedCapability(
                f"{self._model.title} cannot be reached from the scene, as ptracer and the "
                "projective integrators need. That would take the inverse of its ray()."
            )

        def bbox(self) -> Any:
            return mi.ScalarBoundingBox3f(dr.slice(dr.detach(self._to_world.translation())))

        def traverse(self, callback: Any) -> None:
            super().traverse(callback)
            callback.put("to_world", self._to_world, mi.ParamFlags.Differentiable)

        def _refresh(self) -> None:
            dr.make_opaque(self._to_world)
            # Integrators read that one, as `stokes` does. Mitsuba lets no recording move a camera.
            if not dr.flag(dr.JitFlag.FreezingScope):
                self.m_to_world = self._to_world

        def _warn_of_lost_gradients(self, caller: object) -> None:
            # By name, since Mitsuba makes its integrators' classes again for each variant.
            replays = any(cls.__name__ == "RBIntegrator" for cls in type(caller).__mro__)
            if replays and not self._has_warned and (tracked := self._tracked()):
                self._has_warned = True
                warn(
                    f"{self._model.title} has the tracked field '{tracked[0]}', but 'prb' and its "
                    "kin detach camera rays, so it gets no gradient. Use 'path', or sample_ray().",
                    GradientWarning,
                )

    return SlangSensor


class SensorModel(Model):
    kind, plugin_class = "a sensor", _plugin_class
    properties = ("to_world", "film", "sampler", "medium", "srf", "shutter_open", "shutter_close")

    def __init__(self, name: str, cls: type[StructValue]) -> None:
        super().__init__(name, cls, [_RAY])
