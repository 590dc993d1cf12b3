"""A texture."""

import functools
from typing import Any

import drjit as dr
import mitsuba as mi

from ..runtime.values.structs import StructValue
from . import colours
from .methods import COLOUR, Form
from .plugin import Model, point, with_fields

_PLACE = ("uv", "position", "normal", "tangent")
_EVAL = Form("float3 eval(float2 uv)", {"eval": COLOUR}, optional=_PLACE[:2], named=_PLACE)
_SURVEY = 64  # `mean` and `max` look at this many points along each axis of the unit square
_STEP = 2.0**-11  # in uv, for slopes that have to be differences


@functools.cache
def _plugin_class(variant: str) -> type:
    class SlangTexture(with_fields(mi.Texture)):  # type: ignore[misc]
        def eval(self, si: Any, active: Any = True) -> Any:
            colour = self._colour(self._methods["eval"], si, active)
            return mi.UnpolarizedSpectrum(*colours.channels(colour, si, active))

        def eval_1(self, si: Any, active: Any = True) -> Any:
            return colours.luminance(self._colour(self._rgb_method(), si, active)) & active

        def eval_3(self, si: Any, active: Any = True) -> Any:
            return mi.Color3f(self._colour(self._rgb_method(), si, active)) & active

        def eval_1_grad(self, si: Any, active: Any = True) -> Any:
            """The slope along u and v, for bump mapping."""
            slopes = self._model.slopes
            if self._varying or not slopes:
                return mi.Vector2f([self._difference(si, axis, active) for axis in (0, 1)])
            fields, slope = self._leaves(si, active), mi.Vector2f(0)
            if "uv" in slopes:
                slope += mi.Vector2f(slopes["uv"](fields, si, {})[""])
            if "position" in slopes:
                along = mi.Vector3f(slopes["position"](fields, si, {})[""])
                slope += mi.Vector2f(dr.dot(along, si.dp_du), dr.dot(along, si.dp_dv))
            return slope & active

        def sample_spectrum(self, si: Any, sample: Any, active: Any = True) -> Any:
            at = mi.SurfaceInteraction3f(si)
            at.wavelengths, weight = colours.uniform_wavelengths(sample)
            return at.wavelengths, self.eval(at, active) * weight

        def pdf_spectrum(self, si: Any, active: Any = True) -> Any:
            return type(si.wavelengths)(1 / (colours.VISIBLE[1] - colours.VISIBLE[0]))

        def spectral_resolution(self) -> float:
            return 5.0

        def mean(self) -> Any:
            return dr.mean(dr.mean(self._survey()))

        def max(self) -> float:
            return dr.max(self._survey(), axis=None)[0]

        def is_spatially_varying(self) -> bool:
            return bool(self._varying) or self._takes(*_PLACE)

        def _colour(self, method: Any, si: Any, active: Any) -> Any:
            return method(self._leaves(si, active), si, {})["eval"]

        def _rgb_method(self) -> Any:
            if not self._model.rgb:  # Mitsuba's own textures raise this too
                raise RuntimeError(f"{self._model.title} is spectral, and has no RGB value.")
            return self._model.rgb

        def _difference(self, si: Any, axis: int, active: Any) -> Any:
            def moved(step: float) -> Any:
                at = mi.SurfaceInteraction3f(si)
                at.uv[axis] += step
                at.p += step * (si.dp_du, si.dp_dv)[axis]
                return self.eval_1(at, active)

            return (moved(_STEP) - moved(-_STEP)) / (2 * _STEP)

        def _survey(self) -> Any:
            u, v = dr.meshgrid(*[(dr.arange(mi.Float, _SURVEY) + 0.5) / _SURVEY] * 2)
            at = colours.representative(point((u, v, 0)))
            at.uv, at.sh_frame = mi.Point2f(u, v), mi.Frame3f(mi.Vector3f(0, 0, 1))
            return self.eval(at)

    return SlangTexture


class TextureModel(Model):
    kind, plugin_class = "a texture", _plugin_class

    def __init__(self, name: str, cls: type[StructValue]) -> None:
        super().__init__(name, cls, [_EVAL])
        self.rgb = rgb = next((x for x in self.overloads["eval"] if not x.is_spectral), None)
        self.slopes = {}
        if rgb and rgb.results["eval"].type == "float":
            with_slope = {p.name for p in rgb.function.parameters if not p.no_diff}
            roles = [role for role in _PLACE[:2] if role in rgb.parameters]
            if all(rgb.parameters[role] in with_slope for role in roles):
                self.slopes = {role: rgb.gradient(role) for role in roles}
