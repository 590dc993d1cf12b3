"""A method's colour as the current variant has colours."""

from typing import Any

import drjit as dr
import mitsuba as mi

# Where the spectrum of an RGB colour passes from blue to green, and from green to red, in nm.
# With these, a primary comes back from its spectrum under D65 to within 0.05.
_EDGES, _EDGE_WIDTH = (488.0, 590.0), 30.0
VISIBLE = 360.0, 830.0


def unpolarized(colour: Any, at: Any) -> Any:
    """Of a `float`, a `float3`, or a `float4` that is already at the wavelengths of `at`."""
    if dr.size_v(colour) != 3 or mi.is_rgb:
        return mi.UnpolarizedSpectrum(colour)
    if mi.is_monochromatic:
        return mi.UnpolarizedSpectrum(luminance(colour))
    # Linear, so that sums, scales and gradients carry over. Grey gives exactly a flat spectrum.
    red, green, blue = colour
    wavelengths = mi.UnpolarizedSpectrum(at.wavelengths)
    low, high = (dr.clip((wavelengths - edge) / _EDGE_WIDTH + 0.5, 0, 1) for edge in _EDGES)
    return blue + (green - blue) * low + (red - green) * high


def luminance(colour: Any) -> Any:
    if dr.size_v(colour) == 3:
        return mi.luminance(mi.Color3f(colour))
    return dr.mean(colour) if dr.depth_v(colour) == 2 else colour


def depolarizing(value: Any) -> Any:
    """A `mi.Spectrum` of a `mi.UnpolarizedSpectrum`."""
    if not mi.is_polarized:
        return value
    matrix = dr.zeros(mi.Spectrum)
    matrix[0, 0] = value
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
