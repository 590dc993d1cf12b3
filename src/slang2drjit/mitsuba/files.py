"""Arrays from images, and from the strings of a scene in XML: numbers, or a file's name."""

import os
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from ..model.errors import ArgumentError


def numbers(text: str, title: str) -> Any:
    if not text.endswith(".npy"):
        try:
            return np.array(text.replace(",", " ").split(), np.float64)
        except ValueError:
            raise ArgumentError(
                f"{title}, but got '{text}'. Give numbers, or the name of a .npy file."
            ) from None
    path = _found(text, title)
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        raise ArgumentError(f"{title}, but {text} is not a NumPy array of numbers.") from None


def texels(source: Any, title: str) -> Any:
    """Linear, with the channels last. `source` is a file's name or a `mi.Bitmap`."""
    if isinstance(source, str) and source.endswith(".npy"):
        return numbers(source, title)
    bitmap = mi.Bitmap(_found(source, title)) if isinstance(source, str) else source
    linear = bitmap.convert(component_format=mi.Struct.Type.Float32, srgb_gamma=False)
    return np.atleast_3d(np.array(linear))


def decoded(bitmap: Any) -> Any:
    """The texels of a `bitmap` of bytes. Only its own lookups know whether they are sRGB."""
    params, at = mi.traverse(bitmap), dr.zeros(mi.SurfaceInteraction3f)
    height, width, channels = shape = params["data"].shape
    centres = dr.meshgrid(*((dr.arange(mi.Float, n) + 0.5) / n for n in (width, height)))
    at.uv = mi.AffineTransform3f(params["to_uv"]).inverse() @ mi.Point2f(centres)
    return mi.TensorXf(dr.ravel(bitmap.eval_1(at) if channels == 1 else bitmap.eval_3(at)), shape)


def _found(name: str, title: str) -> str:
    """Beside the scene, as Mitsuba finds its own files."""
    path = str(mi.file_resolver().resolve(name))
    if not os.path.isfile(path):
        raise ArgumentError(f"{title}, but there is no file '{name}'.")
    return path
