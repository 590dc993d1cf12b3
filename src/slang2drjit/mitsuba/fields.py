"""Take a struct's fields from a scene description, and give them to its methods as leaves."""

import importlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np
from mitsuba.mitsuba_ext import Spectrum as SceneSpectrum  # a variant's own hides it in `mi`

from ..model import signature as sig
from ..model.errors import ArgumentError, suggest
from ..model.leaves import KINDS, TYPE_NAMES, parts
from ..runtime.functions.library import Library
from ..runtime.values import resources, textures
from ..runtime.values.dtypes import is_texture
from ..runtime.values.structs import drjit_type
from . import files

_FILTERS, _WRAPS = ("nearest", "bilinear"), ("repeat", "clamp", "mirror")  # as in texels.slang


class Field(NamedTuple):
    key: str  # Mitsuba allows no dot in a name, so `_` joins nested ones
    type: sig.Type
    initial: Callable[[], Any] | None  # lazy, since it takes a build


class Bound(NamedTuple):
    value: Any  # what `mi.traverse` and `dr.freeze` see
    leaves: Callable[[Any, Any, Any], list[Any]]  # of the value, an interaction and a mask
    is_parameter: bool = True


class Wants(NamedTuple):
    """What a kind of plugin makes of textures."""

    spectra: bool  # a `float4` takes one
    emits: bool


def is_sampler(type_: sig.Type) -> bool:
    return [field.name for field in getattr(type_, "fields", ())] == textures.SAMPLER_FIELDS


def element_of(type_: sig.Type) -> sig.Type:
    is_sequence = isinstance(type_, sig.Vector | sig.Matrix | sig.Array)
    return element_of(parts(type_)[0][1]) if is_sequence else type_


def fields_of(
    library: Library, type_: sig.Type, key: str = "", initial: Callable[[], Any] | None = None
) -> Iterator[Field]:
    """In the order of their leaves."""

    def part(whole: Callable[[], Any], step: str | int) -> Callable[[], Any]:
        return lambda: getattr(whole(), step) if isinstance(step, str) else whole()[step]

    if isinstance(type_, sig.Struct) and not is_sampler(type_):
        for field in type_.fields:
            whole = initial or (library.struct_class(type_) if field.has_default else None)
            name = f"{key}_{field.name}" if key else field.name
            yield from fields_of(library, field.type, name, whole and part(whole, field.name))
    elif isinstance(type_, sig.Array) and isinstance(element_of(type_), sig.Struct | sig.View):
        for i in range(type_.length):
            yield from fields_of(library, type_.element, f"{key}_{i}", initial and part(initial, i))
    else:
        yield Field(key, type_, initial)


def bind(type_: sig.Type, value: Any, wants: Wants, title: str) -> Bound:
    """`title` starts an error: which field this is, and of what type."""
    is_lookup = isinstance(value, mi.Texture | mi.Volume | SceneSpectrum)
    if is_sampler(type_):
        return _constant([mi.Int(mode) for mode in _sampler(value, title)])
    if isinstance(type_, sig.View):
        return Bound(_view(type_, value, title), lambda value, *_: [value])
    if type_.name == "float4" and wants.spectra and (is_lookup or _is_constant_colour(value)):
        return _spectrum(value, wants.emits)
    if type_.name in ("float", "float3") and not is_lookup:
        numbers = _numbers(type_, value, title, may_be_colour=True)
        value = mi.ScalarColor3f(numbers) if numbers.ndim else float(numbers)
    if type_.name in ("float", "float3"):
        return _looked_up(type_.name == "float3", value, title)
    return _plain(type_, value, title)


def _family() -> Any:
    return importlib.import_module(mi.Float.__module__)


def _misfit(title: str, value: Any, advice: str = "") -> ArgumentError:
    return ArgumentError(f"{title}, but got {type(value).__name__}. {advice}".strip())


def _constant(leaves: list[Any]) -> Bound:
    """As arrays, so that `dr.freeze` sees another value."""
    return Bound(leaves, lambda leaves, *_: leaves, is_parameter=False)


def _is_constant_colour(value: Any) -> bool:
    return isinstance(value, int | float) or (dr.is_array_v(value) and dr.shape(value) == (3,))


def _as_texture(value: Any, emits: bool = False) -> Any:
    if isinstance(value, mi.Object):
        return value
    holder = mi.Properties()
    holder["value"] = mi.ScalarColor3f(value) if dr.is_array_v(value) else value
    return (holder.get_emissive_texture if emits else holder.get_unbounded_texture)("value")


def _spectrum(value: Any, emits: bool) -> Bound:
    def leaves(texture: Any, at: Any, active: Any) -> list[Any]:
        return [*texture.eval(at, active), *[mi.Float(0)] * 3][:4]

    return Bound(_as_texture(value, emits and mi.is_spectral), leaves)


def _looked_up(is_colour: bool, value: Any, title: str) -> Bound:
    """A `float` or `float3`, which is a texture or volume even if it is the same everywhere."""
    if isinstance(value, mi.ScalarColor3f) and not mi.is_rgb:
        # Mitsuba's own colour would keep only a luminance, or the coefficients of a spectrum.
        raw = mi.Properties("rawconstant")
        raw["value"] = mi.ScalarVector3f(value) if is_colour else dr.mean(value)
        (value,) = mi.PluginManager.instance().create_object(raw).expand()
    texture = _as_texture(value)
    if is_colour and mi.is_rgb:
        return Bound(texture, lambda texture, at, active: [*texture.eval(at, active)])
    if is_colour and not _has_one_channel(texture):
        _require(texture, "eval_3", f"{title}, which takes RGB")
        return Bound(texture, lambda texture, at, active: [*texture.eval_3(at, active)])
    _require(texture, "eval_1", f"{title}, which takes one number")
    count = 3 if is_colour else 1
    return Bound(texture, lambda texture, at, active: [texture.eval_1(at, active)] * count)


def stored(texture: Any) -> Any:
    """The tensor of a `bitmap` or `gridvolume`. A Slang texture may have a field of that name."""
    return mi.traverse(texture).get("data") if type(texture) in (mi.Texture, mi.Volume) else None


def _has_one_channel(texture: Any) -> bool:
    data = stored(texture)
    return data is not None and data.shape[-1] == 1


def _require(texture: Any, method: str, title: str) -> None:
    # These answer `eval_3` with what they have stored, which in this variant is not RGB.
    converted = method == "eval_3" and any(
        node.class_name() == "SRGBReflectanceSpectrum"
        or (mi.is_spectral and node.class_name() == "MeshAttribute" and "color" in str(node))
        for node in mi.traverse(texture).hierarchy
    )
    try:
        getattr(texture, method)(dr.zeros(mi.SurfaceInteraction3f))
    except RuntimeError:
        converted = True
    if converted:
        raise ArgumentError(
            f"{title}, but in {mi.variant()} a {str(texture).partition('[')[0]} cannot give that. "
            "Give a constant, a Slang texture, or a bitmap or grid with 'raw' set."
        )


def _shape(type_: sig.Type) -> tuple[int, ...]:
    if not isinstance(type_, sig.Vector | sig.Matrix | sig.Array):
        return ()
    return len(members := parts(type_)), *_shape(members[0][1])


def _numbers(type_: sig.Type, value: Any, title: str, may_be_colour: bool = False) -> Any:
    """A NumPy array of the type's shape, or one number for all of a vector."""
    shape, element = _shape(type_), element_of(type_)
    if isinstance(element, sig.Enum) and isinstance(value, str) and not shape:
        if value not in (cases := dict(element.cases)):
            raise ArgumentError(f"{element.name} has no case '{value}'. {suggest(value, cases)}")
        return np.array(cases[value])
    if dr.is_array_v(type(value)) and dr.grad_enabled(value):
        raise ArgumentError(
            f"{title}, and would lose the gradient of the array that it was given. Give it "
            "dr.detach(...), and set a tracked value through mi.traverse."
        )
    given = files.numbers(value, title) if isinstance(value, str) and shape else value
    given = given.matrix if hasattr(type(given), "matrix") else given
    numbers = np.array(None if isinstance(given, mi.Object) else given)
    if shape == (3, 3) and numbers.shape == (4, 4):  # Mitsuba gives a 2D transform a z axis
        is_planar = numbers[2].tolist() == numbers[:, 2].tolist() == [0, 0, 1, 0]
        kept = [0, 1, 3 if is_planar else 2]
        numbers = numbers[np.ix_(kept, kept)]
    is_whole = bool(shape) and numbers.dtype.kind == "f" and np.all(numbers % 1 == 0)
    kinds = (
        "fiu" if getattr(element, "is_float", False) else "b" if element.name == "bool" else "iu"
    )
    if numbers.dtype.kind not in kinds and not is_whole:
        raise _misfit(title, value)
    if numbers.size == math.prod(shape):
        return numbers.reshape(shape)
    if numbers.size == 1 and isinstance(type_, sig.Vector):
        return numbers.reshape(())
    if numbers.size == 3 and may_be_colour:
        return numbers.ravel()
    raise ArgumentError(f"{title}, which has {math.prod(shape)} numbers, but got {numbers.size}.")


def _plain(type_: sig.Type, value: Any, title: str) -> Bound:
    """Any other scalar, vector, matrix or array."""
    family, shape, element = _family(), _shape(type_), element_of(type_)
    scalar = element.base if isinstance(element, sig.Enum) else element
    assert isinstance(scalar, sig.Scalar)
    flat, numbers = getattr(family, TYPE_NAMES[KINDS[scalar.name]]), _numbers(type_, value, title)
    numbers = np.broadcast_to(numbers, shape)
    if not scalar.is_float:
        bits = 1 if scalar.name == "bool" else 8 * scalar.size
        low = -(1 << bits - 1) if scalar.name.startswith("int") else 0
        if wrong := [x for x in numbers.ravel().tolist() if not low <= x < low + (1 << bits)]:
            raise ArgumentError(f"{title}, which cannot hold {wrong[0]}.")
        return _constant([flat((int if bits > 1 else bool)(x)) for x in numbers.flat])
    if kind := drjit_type(type_, family):
        return Bound(kind(numbers.tolist()), lambda value, *_: _components(value))

    def gathered(tensor: Any, *_: Any) -> list[Any]:
        if len(tensor.array) != numbers.size:
            raise ArgumentError(f"{title}, but has been given the shape {tensor.shape}.")
        return [dr.gather(flat, tensor.array, family.UInt(i)) for i in range(numbers.size)]

    return Bound(dr.tensor_t(flat)(flat(numbers.ravel().tolist()), shape), gathered)


def _components(value: Any) -> list[Any]:
    return [value] if dr.depth_v(value) == 1 else [x for row in value for x in _components(row)]


def _view(type_: sig.View, value: Any, title: str) -> Any:
    if isinstance(type_, sig.Holder) and type_.kind == "texels":
        return _texels(type_, value, title)
    if isinstance(value, str):
        element = element_of(type_.element).name
        tensor = dr.tensor_t(getattr(_family(), TYPE_NAMES[KINDS[element]]))
        value = tensor(files.numbers(value, title))
    if dr.is_array_v(value) and not dr.is_jit_v(value) and dr.shape(value) == (3,):
        raise ArgumentError(
            f"{title}, but Mitsuba takes three numbers for a vector. Pass a tensor."
        )
    if not dr.is_jit_v(value):
        raise _misfit(title, value)
    if isinstance(type_, sig.Holder):
        resources.check_weights(len(dr.ravel(value)), type_.weight_count, title)
    return dr.copy(value)  # an update is in place, and other fields may have been given it too


def _texels(type_: sig.Holder, value: Any, title: str) -> Any:
    dimensions, channels = type_.sizes
    if (data := stored(value)) is not None:
        _require(value, "eval_1" if channels == 1 else "eval_3", title)
        value = mi.TensorXf(data) if dr.is_float_v(data) else files.decoded(value)
    if isinstance(value, str | mi.Bitmap):
        value = mi.TensorXf(files.texels(value, title))
    if not (dr.is_tensor_v(value) or is_texture(type(value))):
        raise _misfit(title, value, "Give a tensor, a Dr.Jit texture, a bitmap or a file's name.")
    texels, shape = textures.texture_reader(type(value), type_, _family(), title)(value)
    is_plain = re.match(r"Texture\dD<(?!u?int)", type_.name)
    return mi.TensorXf(texels, shape[3 - dimensions :]) if is_plain else value


def _sampler(value: Any, title: str) -> list[int]:
    if is_texture(type(value)):
        return textures.sampler_modes(value, title)
    if not isinstance(value, str):
        raise _misfit(title, value, "Give its modes in words, such as 'nearest clamp'.")
    modes = {_FILTERS: 1, _WRAPS: 0}
    for word in re.findall(r"\w+", value):
        if word not in (*_FILTERS, *_WRAPS):
            raise ArgumentError(
                f"{title}, with no mode '{word}'. {suggest(word, _FILTERS + _WRAPS)}"
            )
        modes |= {names: names.index(word) for names in modes if word in names}
    return list(modes.values())
