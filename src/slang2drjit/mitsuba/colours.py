"""Turn the colour that a method gives into the channels of the current variant."""

from typing import Any

import drjit as dr
import mitsuba as mi

# Where the spectrum of an RGB colour passes from blue to green, and from green to red, in nm.
# With these, a primary comes back from its spectrum under D65 to within 0.05.
_EDGES, _EDGE_WIDTH = (488.0, 590.0), 30.0
VISIBLE = 360.0, 830.0


def channels(colour: Any, at: Any, active: Any = True) -> list[Any]:
    """Of one flat array, or a list of three, or of four at the wavelengths of `at`."""
    if not isinstance(colour, list):
        return masked([colour], active) * dr.size_v(mi.UnpolarizedSpectrum)
    if len(colour) == 4 or mi.is_rgb:
        return masked(colour, active)
    if mi.is_monochromatic:
        return masked([luminance(colour)], active)
    # Linear, so that sums, scales and gradients carry over. Grey gives exactly a flat spectrum.
    red, green, blue = colour
    low, high = (dr.clip((at.wavelengths - edge) / _EDGE_WIDTH + 0.5, 0, 1) for edge in _EDGES)
    return masked([*blue + (green - blue) * low + (red - green) * high], active)


def masked(values: list[Any], active: Any) -> list[Any]:
    if active is True:
        return values
    zero = mi.Float(0)
    return [dr.select(active, x, zero) for x in values]


def luminance(colour: Any) -> Any:
    if not isinstance(colour, list):
        return colour
    return mi.luminance(mi.Color3f(*colour)) if len(colour) == 3 else sum(colour) / len(colour)


def spectrum(values: list[Any]) -> Any:
    """A `mi.Spectrum` of its channels. In a polarized variant, it depolarizes."""
    if not mi.is_polarized:
        return mi.UnpolarizedSpectrum(*values)
    matrix = dr.zeros(mi.Spectrum)
    matrix[0, 0] = mi.UnpolarizedSpectrum(*values)
    return matrix


def uniform_wavelengths(sample: Any) -> tuple[Any, float]:
    """And one over their density."""
    if not mi.is_spectral:
        return mi.Color0f(), 1.0
    low, high = VISIBLE
    return low + (high - low) * mi.UnpolarizedSpectrum(sample), high - low


def representative(at: Any) -> Any:
    """`at`, with wavelengths that stand for the whole spectrum in a mean or a sampling table."""
    if mi.is_spectral:
        at.wavelengths = mi.UnpolarizedSpectrum(450, 520, 580, 640)
    return at
