"""Python values as textures and samplers. `texels.slang` describes how the texels are laid out."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import drjit as dr

from ...model import signature as sig
from ...model.errors import ArgumentError
from ..devices.core import unmasked
from .dtypes import DTYPES, array_type_of, backend_of, dtype_of, is_texture, type_name
from .foreign import import_array, is_foreign
from .resources import Reader, Shape

SAMPLER_FIELDS = ["s2d_filter", "s2d_wrap"]
_FILTERS = {dr.FilterMode.Nearest: 0, dr.FilterMode.Linear: 1}  # as in texels.slang
_WRAPS = {dr.WrapMode.Repeat: 0, dr.WrapMode.Clamp: 1, dr.WrapMode.Mirror: 2}
_COMBINED = re.compile(r"Sampler(?:[123]D|Cube)(?:Array)?<")
_AXES = ("depth", "height", "width")


def is_sampler(type_: sig.Struct) -> bool:
    """Or a texture that is combined with one."""
    names = [field.name for field in type_.fields]
    is_combined = names == ["texture", "sampler"] and _COMBINED.match(type_.name)
    return names == SAMPLER_FIELDS or bool(is_combined)


def sampler_fields(type_: sig.Struct, value: Any, subject: str) -> dict[str, Any]:
    if type_.fields[0].name == "texture":
        pair = (value, value) if is_texture(type(value)) else value
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ArgumentError(
                f"{subject} is {type_.name}, but got {type_name(type(value))}. Pass a Dr.Jit "
                "texture, or a tuple of what a texture takes and what a SamplerState takes."
            )
        return {"texture": pair[0], "sampler": pair[1]}
    return dict(zip(SAMPLER_FIELDS, sampler_modes(value, subject), strict=True))


def sampler_modes(value: Any, subject: str) -> list[int]:
    modes = (value.filter_mode(), value.wrap_mode()) if is_texture(type(value)) else value
    modes = modes if isinstance(modes, tuple) else (modes,)
    filters = [_FILTERS[mode] for mode in modes if isinstance(mode, dr.FilterMode)]
    wraps = [_WRAPS[mode] for mode in modes if isinstance(mode, dr.WrapMode)]
    if len(filters) + len(wraps) < len(modes) or len(filters) > 1 or len(wraps) > 1:
        raise ArgumentError(
            f"{subject} is SamplerState, but got {type_name(type(value))}. Pass a dr.FilterMode, a "
            "dr.WrapMode, a tuple of both, or a Dr.Jit texture whose modes it takes."
        )
    filters.append(_FILTERS[dr.FilterMode.Linear])
    wraps.append(_WRAPS[dr.WrapMode.Clamp])
    return [filters[0], wraps[0]]


def as_texture(type_: sig.Type, value: Any) -> Any:
    """A list of mip levels gets a Python type that says which device they are on."""
    if type(value) is not list or not isinstance(type_, sig.Holder) or type_.kind != "texels":
        return value
    arrays = [array_type_of(type(level)) for level in value if backend_of(type(level))]
    return _levels(max(arrays, key=dr.is_diff_v).__module__)(value) if arrays else value


@functools.cache
def _levels(family: str) -> type:
    return type("MipLevels", (list,), {"IsTexture": True, "__module__": family})


def _fitted(shape: Shape, axes: Sequence[str], channels: int, title: str) -> Shape:
    """Without its axis of channels, which may be left out if there is one."""
    sizes = shape if len(shape) == len(axes) and channels == 1 else shape[:-1]
    if len(sizes) != len(axes) or shape[len(axes) :] not in ((), (channels,)):
        raise ArgumentError(
            f"{title}, which has {channels} channels, but got shape {shape}. Pass a tensor of "
            f"shape ({', '.join(axes)}, {channels})."
        )
    return sizes


def image_reader(read: Reader, image: sig.Buffer, title: str) -> Reader:
    """Of an RW texture."""

    def read_texels(value: Any) -> tuple[Any, Shape]:
        flat, shape = read(value)
        return flat, _fitted(shape, _AXES[-image.dimensions :], image.width, title)

    return read_texels


def texture_reader(type_: type, holder: sig.Holder, types: Any, title: str) -> Reader:
    read_level = _LevelReader(holder, types, title)
    if not issubclass(type_, list):
        read_level.check(type_)
    dimensions, channels = holder.sizes

    def read(value: Any) -> tuple[Any, Shape]:
        levels = value if isinstance(value, list) else [value]
        if not levels:
            raise ArgumentError(f"{title}, but got an empty list of mip levels.")
        (texels, sizes), *smaller = map(read_level, levels)
        _check_levels([sizes, *(shape for _, shape in smaller)], dimensions, title)
        shape = (math.prod(sizes[:-2]), *(1, *sizes)[-2:])
        if not smaller:
            return texels, (*shape, channels)
        flats = [texels, *(flat for flat, _ in smaller)]
        return _evaluated(lambda: _interleaved(flats, channels), types), (*shape, 2 * channels)

    return read


def recorded_sizes(texture: Any, family: Any) -> list[Any]:
    """Its width, height and depth as arrays, since `dr.freeze` replays for a texture of any size.

    Only `wrap` shows those arrays: in each mode, it leaves a position as it is if that is inside.
    """

    def search() -> list[Any]:
        last = dr.zeros(getattr(family, f"Array{len(texture.shape) - 1}i"))
        for bit in reversed(range(30)):
            tried = last + (1 << bit)
            last = dr.select(texture.wrap(tried) == tried, tried, last)
        return [family.UInt(size) for size in last + 1]

    return _evaluated(search, family)


def _check_levels(shapes: Sequence[Shape], dimensions: int, title: str) -> None:
    layers, sizes = shapes[0][:-dimensions], shapes[0][-dimensions:]
    if len(shapes) > (most := max(sizes).bit_length()):
        raise ArgumentError(
            f"{title}, and of size {sizes} it has at most {most} mip levels, but got {len(shapes)}."
        )
    for level, shape in enumerate(shapes):
        if shape != (wanted := (*layers, *(max(size >> level, 1) for size in sizes))):
            raise ArgumentError(f"{title}, whose mip level {level} has size {wanted}, not {shape}.")


def _interleaved(levels: list[Any], channels: int) -> Any:
    kind, count = type(levels[0]), len(levels[0])
    # However many levels there are, they leave room for their number.
    filling = dr.full(kind, len(levels), 2 * count - sum(map(len, levels)))
    place = dr.arange(dr.uint32_array_t(kind), 2 * count)
    index = place // channels % 2 * count + place // (2 * channels) * channels + place % channels
    return dr.gather(kind, dr.concat([*levels, filling]), index, mode=dr.ReduceMode.Permute)


def _evaluated(make: Callable[[], Any], types: Any) -> Any:
    """What is worked out here must not belong to a loop or a branch that the call is in."""
    is_symbolic = dr.flag(dr.JitFlag.SymbolicScope)
    with dr.scoped_set_flag(dr.JitFlag.SymbolicScope, False), unmasked(types.Float):
        made = make()
        if is_symbolic:
            dr.eval(made)
    return made


class _LevelReader:
    """Gives the texels of one mip level as floats, and its shape without the channels."""

    def __init__(self, holder: sig.Holder, types: Any, title: str) -> None:
        self._types, self._title = types, title
        dimensions, self._channels = holder.sizes
        name, _, texel = holder.name.partition("<")
        self._is_cube = "Cube" in name
        self._axes = [*["layers"] * ("Array" in name), *["6"] * self._is_cube, *_AXES[-dimensions:]]
        integer = re.match(r"u?int", texel)
        self._dtype = DTYPES[integer[0] if integer else "float"]

    def check(self, type_: type) -> None:
        is_float, wanted = self._dtype.slang == "float", f"Texture{len(self._axes)}f"
        if is_texture(type_):
            fits = is_float and type_.__name__.removeprefix(wanted) in ("", "16", "8u")
        elif backend_of(type_) and dr.is_tensor_v(type_):
            fits = dtype_of(type_) in (self._dtype, DTYPES["half"] if is_float else self._dtype)
        else:
            fits = is_foreign(type_) and not backend_of(type_)
        if not fits:
            textures = f"{wanted}, {wanted}16, {wanted}8u or " * (is_float and len(self._axes) < 4)
            raise ArgumentError(
                f"{self._title}, but got {type_name(type_)}. Pass a Dr.Jit {textures}"
                f"TensorX{self._dtype.suffix}, or a list of them for its mip levels."
            )

    def __call__(self, value: Any) -> tuple[Any, Shape]:
        types, kind = self._types, type(value)
        self.check(kind)
        if backend_of(kind) not in (None, backend_of(types.Float)):
            raise ArgumentError(f"{self._title}, but its mip levels are on different devices.")
        if backend_of(kind):
            tensor = _evaluated(value.tensor, types) if is_texture(kind) else value
            flat, shape = getattr(types, self._dtype.flat)(tensor.array), tensor.shape
        else:
            flat, shape = import_array(value, self._dtype, types, self._title)
        sizes = _fitted(shape, self._axes, self._channels, self._title)
        if 0 in sizes or (self._is_cube and sizes[-3:] != (6, sizes[-1], sizes[-1])):
            needs = "six square faces" if self._is_cube else "at least one texel"
            raise ArgumentError(f"{self._title}, which has {needs}, but got shape {shape}.")
        if is_texture(kind) and kind.__name__.endswith("8u"):
            flat = _from_srgb(flat / 255, self._channels) if value.srgb() else flat / 255
        return flat if dr.is_float_v(flat) else dr.reinterpret_array(types.Float, flat), sizes


def _from_srgb(x: Any, channels: int) -> Any:
    is_alpha = dr.arange(dr.uint32_array_t(x), len(x)) % channels == 3
    return dr.select(is_alpha, x, dr.select(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4))
