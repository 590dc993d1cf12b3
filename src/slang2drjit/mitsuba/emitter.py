"""An environment emitter."""

import functools
import math
from typing import Any

import drjit as dr
import mitsuba as mi

from ..model.errors import ArgumentError
from ..runtime.values.structs import StructValue
from . import colours, sky_table
from .alarm import Alarm
from .methods import COLOUR, Form
from .plugin import Model, point, with_fields

_RADIANCE = Form("float3 radiance(float3 direction)", {"radiance": COLOUR}, ("direction",))
# Mitsuba tells a plugin in Python nothing of the scene's size. The square of this is still a float.
_BEYOND_ANY_SCENE = 1e12


@functools.cache
def _plugin_class(variant: str) -> type:
    class SlangEmitter(with_fields(mi.Emitter)):  # type: ignore[misc]
        def __init__(self, model: Model, props: Any) -> None:
            super().__init__(model, props)
            self.m_flags = mi.EmitterFlags.Infinite | mi.EmitterFlags.SpatiallyVarying
            self._to_world = mi.Transform4f(self.world_transform())
            self._radius = mi.Float(props.get("scene_radius", math.nan))
            self._lacks_radius = "scene_radius" not in props
            problem = "needs a 'scene_radius' to start paths, as under ptracer. Their light is NaN."
            self._alarm = Alarm(self, {"radius": (model.title, problem)})
            self._record = self._alarm.record
            self._refresh()

        def eval(self, si: Any, active: Any = True) -> Any:
            return colours.spectrum(self._channels(-si.wi, si, active))

        def eval_direction(self, it: Any, ds: Any, active: Any = True) -> Any:
            return colours.spectrum(self._channels(ds.d, it, active))

        def pdf_direction(self, it: Any, ds: Any, active: Any = True) -> Any:
            return sky_table.pdf(self._sky_table(), dr.detach(self._local(ds.d)), active)

        def sample_direction(self, it: Any, sample: Any, active: Any = True) -> Any:
            ds = dr.zeros(mi.DirectionSample3f)
            local, ds.pdf = sky_table.sample(self._sky_table(), mi.Point2f(sample), active)
            ds.d, ds.dist = dr.detach(self._to_world @ local), _BEYOND_ANY_SCENE
            ds.p, ds.n, ds.time = it.p + ds.d * ds.dist, -ds.d, it.time
            ds.emitter = mi.EmitterPtr(self)
            divisor = dr.select(ds.pdf > 0, ds.pdf, 1)
            return ds, colours.spectrum([x / divisor for x in self._channels(ds.d, it, active)])

        def sample_ray(self, time: Any, u1: Any, u2: Any, u3: Any, active: Any = True) -> Any:
            if self._lacks_radius:  # Mitsuba traces this for the emitters of other scenes too
                self._alarm.trip("radius", (mi.Float(u1) >= 0) & active)
            at = point(0)
            at.wavelengths, weight = _wavelengths(u1)
            ds, light = self.sample_direction(at, u3, active)
            x, y = mi.warp.square_to_uniform_disk_concentric(mi.Point2f(u2))
            origin = mi.Frame3f(ds.d).to_world(mi.Vector3f(x, y, 1))
            ray = mi.Ray3f(origin * dr.maximum(self._radius, 0), -ds.d, time, at.wavelengths)
            return ray, light * (weight * math.pi * dr.square(self._radius))

        def sample_wavelengths(self, si: Any, sample: Any, active: Any = True) -> Any:
            at = mi.SurfaceInteraction3f(si)
            at.wavelengths, weight = _wavelengths(sample)
            return at.wavelengths, self.eval(at, active) * weight

        def sample_position(self, time: Any, sample: Any, active: Any = True) -> Any:
            return dr.zeros(mi.PositionSample3f), mi.Float(math.nan)  # as Mitsuba's own do

        def pdf_position(self, ps: Any, active: Any = True) -> Any:
            return mi.Float(0)

        def bbox(self) -> Any:
            return mi.ScalarBoundingBox3f()

        def traverse(self, callback: Any) -> None:
            super().traverse(callback)
            callback.put("to_world", self._to_world, mi.ParamFlags.Differentiable)

        def _refresh(self) -> None:
            def brightness(direction: Any) -> Any:
                at = colours.representative(point(0))
                return colours.luminance(self._radiance(direction, at, True))

            dr.make_opaque(self._to_world)
            if not dr.flag(dr.JitFlag.FreezingScope) and dr.any(self._to_world.has_scale()):
                title = self._model.title
                raise ArgumentError(f"{title}: 'to_world' may rotate it, but not scale it.")
            with dr.suspend_grad():
                self._table = list(sky_table.build(brightness))  # `dr.freeze` reads only plain ones

        def _sky_table(self) -> sky_table.Table:
            return sky_table.Table(*self._table)

        def _local(self, direction: Any) -> Any:
            """By the transpose, since a matrix that was set in place leaves its inverse behind."""
            rows, direction = self._to_world.matrix, mi.Vector3f(direction)
            return mi.Vector3f([sum(rows[i, k] * direction[i] for i in range(3)) for k in range(3)])

        def _radiance(self, direction: Any, like: Any, active: Any) -> Any:
            at, (x, y, z) = point(direction, like), direction
            if self._varying:  # as `envmap` wraps an image around the sky
                turn = dr.atan2(x, -z) / (2 * math.pi)
                at.uv = mi.Point2f(turn - dr.floor(turn), dr.safe_acos(y) / math.pi)
            given = {"direction": direction}
            return self._methods["radiance"](self._leaves(at, active), at, given)["radiance"]

        def _channels(self, direction: Any, like: Any, active: Any) -> list[Any]:
            radiance = self._radiance(self._local(direction), like, active)
            values = colours.channels(radiance, like, active)
            if mi.is_spectral and not self._methods["radiance"].is_spectral:
                return [x * mi.cie_d65(at) for x, at in zip(values, like.wavelengths, strict=True)]
            return values

    return SlangEmitter


def _wavelengths(sample: Any) -> tuple[Any, float]:
    return colours.uniform_wavelengths(mi.sample_shifted(sample) if mi.is_spectral else sample)


class EmitterModel(Model):
    kind, plugin_class, emits = "an emitter", _plugin_class, True
    properties = ("to_world", "sampling_weight", "scene_radius")

    def __init__(self, name: str, cls: type[StructValue]) -> None:
        super().__init__(name, cls, [_RADIANCE])
