"""A BSDF.

Mitsuba traces these methods again for every render, a dozen times for a gradient, and on a GPU that
can take longer than the render. So whatever the flags decide is decided in Python, and vectors are
lists of flat arrays, which Dr.Jit handles several times as fast.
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
from .colours import channels, masked, spectrum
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
# Lanes whose result is dropped still run, with these. They must not index a table below the
# horizon, or trip `nanCheck` where an azimuth is undefined, as at the normal or with wi = wo.
_SPARE_WI, _SPARE_WO = (0.36, 0.48, 0.8), (0.48, -0.6, 0.64)


@functools.cache
def _plugin_class(variant: str) -> type:
    importance = mi.TransportMode.Importance

    class SlangBSDF(with_fields(mi.BSDF)):  # type: ignore[misc]
        def __init__(self, model: BSDFModel, props: Any) -> None:
            super().__init__(model, props)
            varies = self._varying or self._takes(*_PLACE)
            self.m_flags = model.flags | (mi.BSDFFlags.SpatiallyVarying if varies else 0)
            self.m_components, self._warned = [self.m_flags], set[str]()

        def eval(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return spectrum(self._value(*self._prepare(ctx, si, wo, active)))

        def pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return self._density(*self._prepare(ctx, si, wo, active))

        def eval_pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            prepared = self._prepare(ctx, si, wo, active)
            return spectrum(self._value(*prepared)), self._density(*prepared)

        def eval_diffuse_reflectance(self, si: Any, active: Any = True) -> Any:
            if "albedo" not in self._methods:
                return self.eval(mi.BSDFContext(), si, (0, 0, 1), active) * math.pi
            albedo = self._methods["albedo"](self._fields(si, active), si, {})["albedo"]
            return spectrum(channels(albedo, si, active))

        def sample(self, ctx: Any, si: Any, u1: Any, u2: Any, active: Any = True) -> Any:
            model, wi, u1, u2 = self._model, [*si.wi], mi.Float(u1), [*mi.Point2f(u2)]
            fields, active = self._fields(si, active), self._faces(wi[2]) & active
            given = {"wi": _or(active, wi, _SPARE_WI), "adjoint": [ctx.mode == importance]}
            given |= {"u1": [u1], "u2": u2, "u3": [*u2, u1]}
            # As Mitsuba's integrators assume, a smooth lobe's sample stays put as fields change.
            got = self._methods["sample"](fields, si, given, detached=not model.delta)
            # Given a tracked direction, `path` would also take a delta lobe's weight from `eval`.
            wo = dr.detach(got["wo"]) if model.delta and model.smooth else got["wo"]
            lobes, delta = _wanted(ctx) & (model.smooth | model.delta), got.get("delta")
            lobe = mi.UInt32(lobes)
            if delta is not None:
                lobe &= dr.select(delta, mi.UInt32(model.delta), model.smooth)
            if lobes & _REFLECTION and lobes & _TRANSMISSION:
                lobe &= dr.select(wi[2] * wo[2] > 0, mi.UInt32(_REFLECTION), _TRANSMISSION)
            active &= self._leads(wi[2], wo[2], lobes) & (lobe != 0) & got.get("valid", True)

            weight = channels(got["weight"], si) if "weight" in got else []
            if model.smooth:
                is_smooth = active if delta is None else active & ~delta
                smooth = fields, si, given | {"wo": _or(is_smooth, wo, _SPARE_WO)}, is_smooth
                pdf = dr.detach(got["pdf"]) if "pdf" in got else self._density(*smooth)
                weight = self._weight(weight, pdf, smooth, delta)
            else:
                pdf = dr.detach(got.get("pdf", mi.Float(1)))
            active &= pdf > 0
            result = mi.BSDFSample3f(mi.Vector3f(*wo))
            result.pdf, result.sampled_type = dr.select(active, pdf, 0.0), lobe
            result.sampled_component = mi.UInt32(0)
            if "eta" in got:
                result.eta = got["eta"]
            return result, spectrum(masked(weight, active))

        def _weight(self, own: list[Any], pdf: Any, smooth: Any, delta: Any) -> list[Any]:
            """A smooth lobe's gradient is that of `eval`, whatever `sample` gives as its weight."""
            methods, (fields, si, given, _) = self._methods, smooth
            is_exact = own and methods["sample"].is_spectral >= methods["eval"].is_spectral
            if is_exact and not methods["eval"].is_tracked(fields, si, given):
                return own
            divisor = dr.select(pdf > 0, pdf, mi.Float(1))
            ratios = [x / divisor for x in self._value(*smooth)]
            if is_exact:
                ratios = [
                    dr.detach(w) + (x - dr.detach(x)) for w, x in zip(own, ratios, strict=True)
                ]
            if delta is None:
                return ratios
            return [dr.select(delta, *pair) for pair in zip(own, ratios, strict=True)]

        def _prepare(self, ctx: Any, si: Any, wo: Any, active: Any) -> tuple[Any, ...]:
            wi, wo = [*si.wi], [*mi.Vector3f(wo)]
            fields, lobes = self._fields(si, active), _wanted(ctx) & self._model.smooth
            active = self._faces(wi[2]) & self._leads(wi[2], wo[2], lobes) & active
            given = {"wi": _or(active, wi, _SPARE_WI), "wo": _or(active, wo, _SPARE_WO)}
            given["adjoint"] = [ctx.mode == importance]
            return fields, si, given, active

        def _value(self, fields: Any, si: Any, given: Any, active: Any) -> list[Any]:
            method = self._methods.get("eval")
            value = method(fields, si, given)["eval"] if method else mi.Float(0)
            return channels(value, si, active)

        def _density(self, fields: Any, si: Any, given: Any, active: Any) -> Any:
            method = self._methods.get("pdf")
            pdf = method(fields, si, given, detached=True)["pdf"] if method else mi.Float(0)
            return dr.select(active, pdf, 0.0)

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


def _or(active: Any, direction: list[Any], spare: tuple[float, ...]) -> list[Any]:
    return [dr.select(active, x, mi.Float(y)) for x, y in zip(direction, spare, strict=True)]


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
