"""A BSDF.

Mitsuba traces these methods again for every render, a dozen times for a gradient, and on a GPU that
can take longer than the render. So whatever the flags decide is decided in Python.
"""

import functools
import math
import operator
from contextlib import suppress
from typing import Any

import drjit as dr
import mitsuba as mi

from ..model.errors import ArgumentError, GradientWarning, warn
from ..runtime.values.structs import StructValue
from .colours import depolarizing, unpolarized
from .methods import COLOUR, RANDOM, Form
from .plugin import Model, with_fields

_PLACE = ("uv", "position", "normal", "tangent")
_NAMED = (*_PLACE, "adjoint")
_SAMPLE = {"wo": ("float3",), "weight": COLOUR, "pdf": ("float",), "eta": ("float",)}
_SAMPLE |= {"delta": ("bool",), "valid": ("bool",)}
_FORMS = [
    Form("float3 eval(float3 wi, float3 wo)", {"eval": COLOUR}, ("wi", "wo"), named=_NAMED),
    Form("float pdf(float3 wi, float3 wo)", {"pdf": ("float",)}, ("wi", "wo"), named=_NAMED),
    Form("float3 sample(float3 wi, float u1, float2 u2)", _SAMPLE, ("wi",), RANDOM, _NAMED),
]
_ALBEDO = Form("float3 albedo()", {"albedo": COLOUR}, named=_PLACE)
_REFLECTION, _TRANSMISSION = int(mi.BSDFFlags.Reflection), int(mi.BSDFFlags.Transmission)
_FRONT, _BACK = int(mi.BSDFFlags.FrontSide), int(mi.BSDFFlags.BackSide)
_ALL_COMPONENTS = 0xFFFFFFFF


@functools.cache
def _plugin_class(variant: str) -> type:
    up, importance = mi.ScalarVector3f(0, 0, 1), mi.TransportMode.Importance

    class SlangBSDF(with_fields(mi.BSDF)):  # type: ignore[misc]
        def __init__(self, model: BSDFModel, props: Any) -> None:
            super().__init__(model, props)
            varies = self._varying or self._takes(*_PLACE)
            self.m_flags = model.flags | (mi.BSDFFlags.SpatiallyVarying if varies else 0)
            self.m_components, self._warned = [self.m_flags], set[str]()

        def eval(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return depolarizing(self._value(*self._prepare(ctx, si, wo, active)))

        def pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return self._density(*self._prepare(ctx, si, wo, active))

        def eval_pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            prepared = self._prepare(ctx, si, wo, active)
            return depolarizing(self._value(*prepared)), self._density(*prepared)

        def eval_diffuse_reflectance(self, si: Any, active: Any = True) -> Any:
            if "albedo" not in self._methods:
                return self.eval(mi.BSDFContext(), si, mi.Vector3f(up), active) * math.pi
            albedo = self._methods["albedo"](self._fields(si, active), si, {})["albedo"]
            return depolarizing(unpolarized(albedo, si) & active)

        def sample(self, ctx: Any, si: Any, u1: Any, u2: Any, active: Any = True) -> Any:
            model, method, wi = self._model, self._methods["sample"], si.wi
            fields, active = self._fields(si, active), self._faces(wi.z) & active
            u1, u2 = mi.Float(u1), mi.Point2f(u2)
            given = {"wi": dr.select(active, wi, up), "adjoint": ctx.mode == importance}
            random = {"u1": u1, "u2": u2, "u3": (*u2, u1)}
            # As Mitsuba's integrators assume, a smooth lobe's sample stays put as fields change.
            got = method(fields, si, given | random, detached=not model.delta)
            # Given a tracked direction, `path` would also take a delta lobe's weight from `eval`.
            wo = mi.Vector3f(dr.detach(got["wo"]) if model.delta and model.smooth else got["wo"])
            lobes = _wanted(ctx) & (model.smooth | model.delta)
            if "delta" in got:
                lobe = dr.select(got["delta"], mi.UInt32(model.delta), model.smooth) & lobes
            else:
                lobe = mi.UInt32(lobes)
            if lobes & _REFLECTION and lobes & _TRANSMISSION:
                lobe &= dr.select(wi.z * wo.z > 0, mi.UInt32(_REFLECTION), _TRANSMISSION)
            active &= self._leads(wi.z, wo.z, lobes) & (lobe != 0)
            if "valid" in got:
                active &= got["valid"]

            weight = unpolarized(got["weight"], si) if "weight" in got else None
            if model.smooth:
                is_smooth = active & ~got["delta"] if "delta" in got else active
                smooth = fields, si, given | {"wo": dr.select(is_smooth, wo, up)}, is_smooth
                pdf = dr.detach(got["pdf"]) if "pdf" in got else self._density(*smooth)
                weight = self._weight(weight, pdf, smooth, got.get("delta"))
            else:
                pdf = dr.detach(got.get("pdf", mi.Float(1)))
            active &= pdf > 0
            result = mi.BSDFSample3f(wo)
            result.pdf, result.sampled_type, result.sampled_component = pdf & active, lobe, 0
            if "eta" in got:
                result.eta = got["eta"]
            return result, depolarizing(weight & active)

        def _weight(self, own: Any, pdf: Any, smooth: tuple[Any, ...], delta: Any) -> Any:
            """A smooth lobe's gradient is that of `eval`, whatever `sample` gives as its weight."""
            fields, si, *_ = smooth
            is_rgb_guess = self._methods["eval"].is_spectral > self._methods["sample"].is_spectral
            if own is not None and not is_rgb_guess and not dr.grad_enabled(fields, si):
                return own
            ratio = self._value(*smooth) / dr.select(pdf > 0, pdf, 1)
            if own is not None and not is_rgb_guess:
                ratio = dr.detach(own) + (ratio - dr.detach(ratio))
            return ratio if delta is None else dr.select(delta, own, ratio)

        def _prepare(self, ctx: Any, si: Any, wo: Any, active: Any) -> tuple[Any, ...]:
            wi, wo = si.wi, mi.Vector3f(wo)
            fields, lobes = self._fields(si, active), _wanted(ctx) & self._model.smooth
            active = self._faces(wi.z) & self._leads(wi.z, wo.z, lobes) & active
            # Lanes whose result is dropped still run, and must not index a table below the horizon.
            given = {"wi": dr.select(active, wi, up), "wo": dr.select(active, wo, up)}
            given["adjoint"] = ctx.mode == importance
            return fields, si, given, active

        def _value(self, fields: Any, si: Any, given: Any, active: Any) -> Any:
            if not self._model.smooth:
                return mi.UnpolarizedSpectrum(0)
            return unpolarized(self._methods["eval"](fields, si, given)["eval"], si) & active

        def _density(self, fields: Any, si: Any, given: Any, active: Any) -> Any:
            if not self._model.smooth:
                return mi.Float(0)
            return self._methods["pdf"](fields, si, given, detached=True)["pdf"] & active

        def _fields(self, si: Any, active: Any) -> list[Any]:
            fields, model = self._leaves(si, active), self._model
            for key in self._tracked() if model.delta and dr.grad_enabled(fields) else ():
                if key not in self._warned:
                    self._warned.add(key)
                    warn(
                        f"{model.title} has a delta lobe, through which 'prb' gives the "
                        f"tracked field '{key}' no gradient. Use 'path', or a rough lobe.",
                        GradientWarning,
                    )
            return fields

        def _faces(self, height: Any) -> Any:
            sides = self._model.flags & (_FRONT | _BACK)
            return _has_sign(height, sides & _FRONT, sides & _BACK)

        def _leads(self, wi_z: Any, wo_z: Any, lobes: int) -> Any:
            """Whether one of `lobes` can go from a side that the BSDF has to that of `wo`."""
            side = wi_z * wo_z if self._model.flags & _BACK else wo_z
            return _has_sign(side, lobes & _REFLECTION, lobes & _TRANSMISSION)

    return SlangBSDF


def _has_sign(x: Any, positive: int, negative: int) -> Any:
    if positive and negative:
        return (x > 0) | (x < 0)  # LLVM 19 concludes from `abs(x) > 0` that x is positive
    return x > 0 if positive else x < 0 if negative else mi.Bool(False)


def _wanted(ctx: Any) -> int:
    return ctx.type_mask if ctx.component in (0, _ALL_COMPONENTS) else 0


class BSDFModel(Model):
    kind, plugin_class = "a BSDF", _plugin_class

    def __init__(self, name: str, cls: type[StructValue], flags: Any) -> None:
        self.flags = _complete(flags)
        self.smooth = self.flags & int(mi.BSDFFlags.Smooth)
        self.delta = self.flags & int(mi.BSDFFlags.Delta)
        super().__init__(name, cls, _FORMS if self.smooth else _FORMS[2:])
        with suppress(ArgumentError):  # an `albedo` of another shape is a helper of the struct's
            self.add(_ALBEDO)
        for sample in self.overloads["sample"]:
            gives = sample.results.keys()
            if self.delta and "weight" not in gives:
                raise self.unfit("it has a delta lobe, so sample() must give a 'weight'", sample)
            if self.delta and self.smooth and not {"delta", "pdf"} <= gives:
                problem = "it has smooth and delta lobes, so sample() must give 'pdf' and a bool"
                raise self.unfit(f"{problem} 'delta'", sample)
            if "delta" in gives and not self.delta:
                raise self.unfit("sample() gives 'delta', but flags name no delta lobe", sample)


def _complete(flags: Any) -> int:
    kind = mi.BSDFFlags
    try:
        flags = operator.index(kind.GlossyReflection if flags is None else flags)
    except TypeError:
        raise ArgumentError(f"registerBSDF: flags must be mi.BSDFFlags, not {flags!r}.") from None
    if not flags & kind.All or flags & (kind.Null | kind.Delta1D) or flags < 0:
        raise ArgumentError(
            "registerBSDF: flags must name the BSDF's lobes, which are diffuse, glossy or delta, "
            "as mi.BSDFFlags.GlossyReflection does."
        )
    if not flags & (_FRONT | _BACK):
        flags |= _FRONT | (_BACK if flags & _TRANSMISSION else 0)
    return int(flags)
