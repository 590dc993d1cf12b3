"""A phase function."""

import functools
from typing import Any

import drjit as dr
import mitsuba as mi

from ..runtime.values.structs import StructValue
from .colours import channels, masked, spectrum
from .methods import COLOUR, RANDOM, Form
from .plugin import Model, point, refuse_surface_textures, with_fields

_NAMED = ("position",)
_EVAL = Form("float eval(float3 wi, float3 wo)", {"eval": COLOUR}, ("wi", "wo"), named=_NAMED)
_PDF = Form("float pdf(float3 wi, float3 wo)", {"pdf": ("float",)}, ("wi", "wo"), named=_NAMED)
_GIVES = {"wo": ("float3",), "valid": ("bool",)}
_SAMPLE = Form("float3 sample(float3 wi, float2 u)", _GIVES, ("wi",), RANDOM, _NAMED)


@functools.cache
def _plugin_class(variant: str) -> type:
    class SlangPhase(with_fields(mi.PhaseFunction)):  # type: ignore[misc]
        def __init__(self, model: Model, props: Any) -> None:
            super().__init__(model, props)
            refuse_surface_textures(self)
            self.m_flags = int(mi.PhaseFunctionFlags.Anisotropic)

        def eval_pdf(self, ctx: Any, mei: Any, wo: Any, active: Any = True) -> Any:
            at = point(mei.p, mei)
            value, pdf = self._value_and_pdf(self._leaves(at, active), at, mei.wi, wo)
            return spectrum(masked(value, active)), pdf & active

        def sample(self, ctx: Any, mei: Any, u1: Any, u2: Any, active: Any = True) -> Any:
            at, u1, u2 = point(mei.p, mei), mi.Float(u1), mi.Point2f(u2)
            fields, given = self._leaves(at, active), {"u1": [u1], "u2": u2, "u3": (*u2, u1)}
            # As for a BSDF, the sample stays put as fields change, and the weight has the gradient.
            got = self._methods["sample"](fields, at, given | {"wi": mei.wi}, detached=True)
            value, pdf = self._value_and_pdf(fields, at, mei.wi, got["wo"])
            active = (pdf > 0) & got.get("valid", True) & active
            weight = masked([x / dr.select(active, pdf, 1) for x in value], active)
            return mi.Vector3f(got["wo"]), spectrum(weight), pdf & active

        def _value_and_pdf(self, fields: Any, at: Any, wi: Any, wo: Any) -> tuple[Any, Any]:
            given = {"wi": wi, "wo": mi.Vector3f(wo)}
            value = self._methods["eval"](fields, at, given)["eval"]
            if "pdf" not in self._methods:
                return channels(value, at), dr.detach(value)
            pdf = self._methods["pdf"](fields, at, given, detached=True)["pdf"]
            return channels(value, at), pdf

    return SlangPhase


class PhaseModel(Model):
    kind, plugin_class = "a phase function", _plugin_class

    def __init__(self, name: str, cls: type[StructValue]) -> None:
        super().__init__(name, cls, [_EVAL, _SAMPLE])
        if hasattr(cls, "pdf") or any(
            method.results["eval"].type != "float" for method in self.overloads["eval"]
        ):
            self.add(_PDF)
