"""A participating medium, which Mitsuba samples by delta tracking."""

import functools
import math
from typing import Any

import drjit as dr
import mitsuba as mi

from ..model.errors import ArgumentError
from ..runtime.values.structs import StructValue
from . import colours
from .alarm import Alarm
from .fields import stored
from .methods import COLOUR, Form
from .plugin import Model, point, refuse_surface_textures, with_fields

_FORMS = [
    Form("float density(float3 position)", {"density": COLOUR}, (), ("position",), ("position",)),
    Form("float3 albedo(float3 position)", {"albedo": COLOUR}, (), ("position",), ("position",)),
    Form("float majorant()", {"majorant": ("float",)}),
]
# Part of a density's gradient comes from null collisions, and there are none where the density is
# the majorant. So while a field is tracked, the majorant is this much larger.
_HEADROOM = 1.5
# In mean free paths from the origin. A path that slips out between two triangles never meets the
# shape again, and with no bounds would go on for ever.
_DEFAULT_REACH = 10_000
_ROUNDING = 1e-5
_OFF_CENTRE = (0.36, 0.48, 0.64)  # many a density divides by the distance from an axis


@functools.cache
def _plugin_class(variant: str) -> type:
    class SlangMedium(with_fields(mi.Medium)):  # type: ignore[misc]
        def __init__(self, model: Model, props: Any) -> None:
            super().__init__(model, props)
            refuse_surface_textures(self)
            density = self._methods["density"]
            self.m_is_homogeneous = False
            self.m_has_spectral_extinction = density.results["density"].type != "float"
            self._corners = _corners(props["to_world"]) if "to_world" in props else None
            self._alarm = Alarm(self, _messages(model.title, str(density.function.location)))
            self._record = self._alarm.record
            self._refresh()

        def intersect_aabb(self, ray: Any) -> Any:
            if self._corners:
                return _through_box(ray, *self._corners)
            reach = _DEFAULT_REACH / self._majorant
            if self._alarm.is_on:
                self._alarm.trip("reach", dr.any(dr.abs(ray.o) > reach * 1.001), *ray.o)
            return _through_box(ray, -reach, reach)

        def get_majorant(self, mei: Any, active: Any = True) -> Any:
            return mi.UnpolarizedSpectrum(self._majorant * (_HEADROOM if self._tracked() else 1))

        def get_scattering_coefficients(self, mei: Any, active: Any = True) -> Any:
            at = point(self._within_bounds(mei.p, active), mei)
            fields, bound = self._leaves(at, active), self._majorant
            found = (self._methods[name](fields, at, {})[name] for name in ("density", "albedo"))
            density, albedo = (
                mi.UnpolarizedSpectrum(*colours.channels(colour, at, active)) for colour in found
            )
            phase = self.phase_function()
            if mi.has_flag(phase.flags(), mi.PhaseFunctionFlags.Microflake):
                density *= phase.projected_area(mei, active)
            scattering, null = density * albedo, self.get_majorant(mei) - density
            if not self._alarm.is_on:
                return scattering, null, density
            seen = dr.detach(density)
            wrong = ~dr.all((seen >= -_ROUNDING * bound) & (seen <= (1 + _ROUNDING) * bound))
            worst = dr.select(dr.min(seen) < 0, dr.min(seen), dr.max(seen))
            self._alarm.trip("density", wrong, *dr.detach(at.p), worst, bound)
            # No weight makes such a collision right, so the paths that meet it say so.
            poison = dr.select(wrong, mi.Float(math.nan), 0)
            return scattering + poison, null + poison, dr.select(wrong, bound, density)

        def _within_bounds(self, position: Any, active: Any) -> Any:
            """Lanes whose result is dropped still run, and must not index a grid from outside."""
            if not self._corners:
                return dr.select(active, position, mi.Point3f(_OFF_CENTRE))
            low, high = self._corners
            spare = dr.lerp(low, high, mi.Point3f(_OFF_CENTRE))
            return dr.select(active, dr.clip(position, low, high), spare)

        def _refresh(self) -> None:
            self._alarm.poll()
            at = colours.representative(point(0))
            # Not under `suspend_grad`: on a GPU, reading a grid back there may detach it.
            fields = [x for key, leaves in self._readers for x in self._most(key, leaves, at)]
            majorant = self._methods["majorant"](fields, at, {}, detached=True)["majorant"]
            if not dr.flag(dr.JitFlag.FreezingScope) and not 0 <= majorant[0] < math.inf:
                raise ArgumentError(f"{self._model.title} has a majorant of {majorant[0]}.")
            self._majorant = dr.maximum(majorant, 1e-12)
            dr.make_opaque(self._majorant)

        def _most(self, key: str, leaves: Any, at: Any) -> list[Any]:
            """To `majorant`, a field that is a volume has its largest value."""
            found = leaves(value := self._values[key], at, True)
            if not isinstance(value, mi.Volume):
                return found
            data = stored(value)
            most = mi.Float(value.max()) if data is None else dr.max(dr.detach(data.array))
            return [most] * len(found)

    return SlangMedium


def _through_box(ray: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
    """`mi.BoundingBox3f` takes only the rays of the first variant that was loaded."""
    is_level, is_between = ray.d == 0, (low <= ray.o) & (ray.o <= high)
    first, second = (low - ray.o) / ray.d, (high - ray.o) / ray.d
    start = dr.max(dr.select(is_level, -math.inf, dr.minimum(first, second)))
    end = dr.min(dr.select(is_level, math.inf, dr.maximum(first, second)))
    return dr.all(is_between | ~is_level) & (start <= end), start, end


def _corners(to_world: Any) -> list[Any]:
    """Of the box around the unit cube, as for Mitsuba's volumes."""
    box, cube = mi.ScalarBoundingBox3f(), mi.ScalarBoundingBox3f(0, 1)
    for corner in range(8):
        box.expand(mi.ScalarPoint3f(to_world @ mi.ScalarPoint3d(cube.corner(corner))))
    return [mi.Point3f(box.min), mi.Point3f(box.max)]


def _messages(title: str, location: str) -> dict[str, tuple[str, str]]:
    density = (
        "is {3:g} at ({0:g}, {1:g}, {2:g}), outside the range from 0 to its majorant, {4:g}. "
        "Pixels that it affects are NaN. If that point is outside the medium's shape, give the "
        "medium a 'to_world' for its bounds."
    )
    reach = (
        f"ends {_DEFAULT_REACH:,} mean free paths from the origin, but a path was in it at "
        "({0:g}, {1:g}, {2:g}). Give it a 'to_world' for its bounds."
    )
    return {"density": (f"{title}: {location}: the density", density), "reach": (title, reach)}


class MediumModel(Model):
    kind, plugin_class = "a medium", _plugin_class
    properties = ("to_world", "sample_emitters", "phase_function")

    def __init__(self, name: str, cls: type[StructValue]) -> None:
        super().__init__(name, cls, _FORMS)
