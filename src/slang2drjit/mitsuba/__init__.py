"""Make a Mitsuba BSDF plugin of a Slang struct. Mitsuba is imported only when that is asked for."""

import collections
import functools
import operator
from typing import Any

import drjit as dr

from ..model import signature as sig
from ..model.errors import ArgumentError, GradientWarning, UnsupportedCapability, suggest, warn
from ..runtime.values.resources import SAMPLER_FIELDS, check_weights
from ..runtime.values.structs import StructValue
from . import bsdf

__all__ = ["registerBSDF"]

_VARIANTS = ("cuda_ad_rgb", "llvm_ad_rgb")
_TEXTURED = ("float", "float3")
_RESERVED = ("type", "id")  # by Mitsuba's scene descriptions


def registerBSDF(name: str, struct: type, flags: Any = None) -> None:
    """Let scenes in the current Mitsuba variant use `{"type": name, field: value, ...}`.

    `struct` is a module's struct with the methods `eval` (cosine included), `pdf` and `sample`.
    `flags` are the `mi.BSDFFlags` of its lobes; the default is one-sided glossy reflection.
    """
    mi = _mitsuba()
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"registerBSDF: the plugin's name must be a string, not {name!r}.")
    if not (isinstance(struct, type) and issubclass(struct, StructValue)):
        raise ArgumentError(
            f"registerBSDF takes a struct type, such as module.Material, but got {struct!r}."
        )
    model = _Model(name, struct, _complete(mi, flags), mi)
    mi.register_bsdf(name, functools.partial(_plugin_class(mi.variant()), model))


def _mitsuba() -> Any:
    try:
        import mitsuba
    except ImportError as error:
        raise UnsupportedCapability("registerBSDF needs Mitsuba: pip install mitsuba") from error
    if mitsuba.variant() not in _VARIANTS:
        raise UnsupportedCapability(
            f"registerBSDF works in Mitsuba's variants {' and '.join(_VARIANTS)}, but the current "
            f"one is {mitsuba.variant()}. Call mi.set_variant first."
        )
    return mitsuba


def _complete(mi: Any, flags: Any) -> int:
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
    if not flags & (kind.FrontSide | kind.BackSide):
        flags |= kind.FrontSide | (kind.BackSide if flags & kind.Transmission else 0)
    return int(flags)


class _Model:
    """All that is known of a plugin before a scene uses it."""

    def __init__(self, name: str, cls: type[StructValue], flags: int, mi: Any) -> None:
        self.name, self.cls, self.flags = name, cls, flags
        self.smooth, self.delta = flags & mi.BSDFFlags.Smooth, flags & mi.BSDFFlags.Delta
        fields = list(bsdf.fields(cls._slang_type))
        self.fields = dict(fields)
        self._check_fields(collections.Counter(key for key, _ in fields))
        names = ("eval", "pdf", "sample") if self.smooth else ("sample",)
        self.methods = {method: bsdf.find_method(cls, method) for method in names}
        gives = self.methods["sample"].results
        if self.delta and "weight" not in gives:
            raise self._unfit("it has a delta lobe, so sample() must give a 'weight'")
        if self.delta and self.smooth and not {"delta", "pdf"} <= gives.keys():
            raise self._unfit(
                "it has smooth and delta lobes, so sample() must give 'pdf' and a bool 'delta'"
            )
        if "delta" in gives and not self.delta:
            raise self._unfit("sample() gives 'delta', but flags name no delta lobe")

    def _unfit(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.cls._slang_type.name} cannot be a BSDF: {problem}.")

    def _check_fields(self, counts: dict[str, int]) -> None:
        for key, type_ in self.fields.items():
            if key in _RESERVED or counts[key] > 1:
                other = "Mitsuba" if key in _RESERVED else "another field"
                raise self._unfit(f"{other} has taken the name '{key}'. Rename the field")
            if key.endswith(tuple(SAMPLER_FIELDS)) or getattr(type_, "kind", "") == "texels":
                raise self._unfit(
                    "a scene can give no Slang texture or sampler. Declare a float or float3, "
                    "which takes any of Mitsuba's textures"
                )
            if type_.name not in (*_TEXTURED, "int", "uint", "bool") and not isinstance(
                type_, sig.Enum | sig.View
            ):
                raise self._unfit(
                    f"the field '{key}' is {type_.name}, but a scene can give only float, float3, "
                    "int, uint, bool, enums, views, and structs of them"
                )

    def read(self, mi: Any, props: Any) -> dict[str, Any]:
        """A texture, a view's array or a Python number for each field."""
        for key in props.keys():  # noqa: SIM118 (Properties is no dict)
            if key not in self.fields:
                raise ArgumentError(
                    f"The BSDF '{self.name}' has no field '{key}'. {suggest(key, self.fields)}"
                )
        return {key: self._read(mi, props, key, type_) for key, type_ in self.fields.items()}

    def _read(self, mi: Any, props: Any, key: str, type_: sig.Type) -> Any:
        if key not in props:
            raise ArgumentError(f"The BSDF '{self.name}' needs a value for {type_.name} {key}.")
        value, kind = props[key], mi.Properties.Type
        if type_.name == "float3" and props.type(key) == kind.Vector:
            color = mi.Properties()
            color[key] = mi.ScalarColor3f(value)
            return color.get_unbounded_texture(key)
        if type_.name in _TEXTURED:
            constant = props.type(key) in (kind.Integer, kind.Float, kind.Color, kind.Spectrum)
            if constant or isinstance(value, mi.Texture):
                return props.get_unbounded_texture(key)
        elif isinstance(type_, sig.View):
            title = f"The BSDF '{self.name}': '{key}' is {type_.name}"
            if props.type(key) in (kind.Vector, kind.Color):
                raise ArgumentError(
                    f"{title}, but Mitsuba takes three numbers for a vector. Pass a tensor."
                )
            if dr.is_jit_v(value):
                if isinstance(type_, sig.Holder):
                    check_weights(len(dr.ravel(value)), type_.weight_count, title)
                return value
        elif isinstance(type_, sig.Enum):
            cases = dict(type_.cases)
            if props.type(key) == kind.String and value not in cases:
                raise ArgumentError(f"{type_.name} has no case '{value}'. {suggest(value, cases)}")
            if props.type(key) in (kind.String, kind.Integer):
                return cases.get(value, value)
        elif props.type(key) == (kind.Bool if type_.name == "bool" else kind.Integer):
            return value
        raise ArgumentError(
            f"The BSDF '{self.name}': '{key}' is {type_.name}, but got {type(value).__name__}."
        )


@functools.cache
def _plugin_class(variant: str) -> type:
    """Each variant has a base class of its own."""
    mi = _mitsuba()
    flag = mi.BSDFFlags

    class SlangBSDF(mi.BSDF):  # type: ignore[name-defined]
        def __init__(self, model: _Model, props: Any) -> None:
            super().__init__(props)
            self._model, self._values, self._warned = model, model.read(mi, props), set[str]()
            textures = [x for x in self._values.values() if isinstance(x, mi.Texture)]
            varies = any(texture.is_spatially_varying() for texture in textures) or any(
                {"uv", "position"} & m.arguments.keys() for m in model.methods.values()
            )
            self.m_flags = model.flags | (flag.SpatiallyVarying if varies else 0)
            self.m_components = [self.m_flags]

        def eval(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return self._smooth(ctx, si, wo, active, self._material(si, active), "eval")

        def pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            return self._smooth(ctx, si, wo, active, self._material(si, active), "pdf")

        def eval_pdf(self, ctx: Any, si: Any, wo: Any, active: Any = True) -> Any:
            material = self._material(si, active)
            return tuple(self._smooth(ctx, si, wo, active, material, x) for x in ("eval", "pdf"))

        def sample(self, ctx: Any, si: Any, u1: Any, u2: Any, active: Any = True) -> Any:
            model, material = self._model, self._material(si, active)
            active = active & self._faces(si)
            u1, u2 = mi.Float(u1), mi.Point2f(u2)
            given = {"u1": u1, "u2": u2, "u3": mi.Vector3f(u2.x, u2.y, u1)}
            got = model.methods["sample"](material, given | _hit(ctx, si, active))
            wo, delta = mi.Vector3f(got["wo"]), mi.Bool(got.get("delta", not model.smooth))
            # As Mitsuba's integrators assume, a smooth lobe's sample stays put as fields change.
            # Given a tracked one, `path` would also take a delta lobe's weight from `eval`.
            wo = dr.detach(wo) if model.smooth else wo
            active &= got.get("valid", True)
            smooth = functools.partial(self._smooth, ctx, si, wo, active & ~delta, material)
            pdf = dr.detach(got["pdf"] if "pdf" in got else smooth("pdf") if model.smooth else 1)
            pdf = mi.Float(pdf)
            weight = mi.Color3f(got.get("weight", 0))
            if model.smooth and ("weight" not in got or dr.grad_enabled(weight)):
                ratio = smooth("eval") / dr.select(pdf > 0, pdf, 1)
                if "weight" in got:
                    ratio = dr.detach(weight) + (ratio - dr.detach(ratio))
                weight = dr.select(delta, weight, ratio) if model.delta else ratio

            lobe = dr.select(delta, mi.UInt32(model.delta), model.smooth) & self._lobes(ctx, si, wo)
            active &= (lobe != 0) & (pdf > 0)
            result = dr.zeros(mi.BSDFSample3f)
            result.wo, result.pdf = wo, dr.select(active, pdf, 0)
            result.eta, result.sampled_type = mi.Float(got.get("eta", 1)), lobe
            return result, dr.select(active, weight, 0)

        def traverse(self, callback: Any) -> None:
            for key, value in self._values.items():
                if isinstance(value, mi.Texture) or dr.is_jit_v(value):
                    callback.put(key, value, mi.ParamFlags.Differentiable)

        def to_string(self) -> str:
            listed = "".join(f"  {key} = {value},\n" for key, value in self._values.items())
            return f"{self._model.name}[\n{listed}]"

        def _material(self, si: Any, active: Any) -> StructValue:
            model, values = self._model, {**self._values}
            for key, value in values.items():
                if isinstance(value, mi.Texture):
                    is_color = model.fields[key].name == "float3"
                    values[key] = (value.eval if is_color else value.eval_1)(si, active)
                if model.delta and key not in self._warned and dr.grad_enabled(values[key]):
                    self._warned.add(key)
                    warn(
                        f"The BSDF '{model.name}' has a delta lobe, through which 'prb' gives the "
                        f"tracked field '{key}' no gradient. Use 'path', or a rough lobe.",
                        GradientWarning,
                    )
            return model.cls(**bsdf.assemble(model.cls._slang_type, iter(values.values())))

        def _smooth(self, ctx: Any, si: Any, wo: Any, active: Any, material: Any, name: str) -> Any:
            model, kind = self._model, mi.Color3f if name == "eval" else mi.Float
            if not model.smooth:
                return kind(0)
            wo = mi.Vector3f(wo)
            active = active & self._faces(si) & (self._lobes(ctx, si, wo) & model.smooth != 0)
            given = {"wo": _or_normal(active, wo), **_hit(ctx, si, active)}
            return dr.select(active, kind(model.methods[name](material, given)[name]), 0)

        def _faces(self, si: Any) -> Any:
            front, back = (bool(self._model.flags & x) for x in (flag.FrontSide, flag.BackSide))
            return ((si.wi.z > 0) & front) | ((si.wi.z < 0) & back)

        def _lobes(self, ctx: Any, si: Any, wo: Any) -> Any:
            """The types of lobe that the caller wants, and that can lead from `si.wi` to `wo`."""
            wanted = ctx.type_mask if ctx.component in (0, 0xFFFFFFFF) else 0
            side = si.wi.z * wo.z
            across = dr.select(side < 0, mi.UInt32(wanted & flag.Transmission), 0)
            return dr.select(side > 0, wanted & flag.Reflection, across)

    def _hit(ctx: Any, si: Any, active: Any) -> dict[str, Any]:
        adjoint = ctx.mode == mi.TransportMode.Importance
        return {"wi": _or_normal(active, si.wi), "uv": si.uv, "position": si.p, "adjoint": adjoint}

    def _or_normal(active: Any, direction: Any) -> Any:
        """Lanes whose result is dropped still run, and a NaN there would reach the gradients."""
        return dr.select(active, direction, mi.Vector3f(0, 0, 1))

    return SlangBSDF
