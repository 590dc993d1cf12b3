"""What the image-fitting examples share: a target, a device, and a PNG of the result."""

import argparse
import importlib
import math
from pathlib import Path

import drjit as dr
import numpy as np
from PIL import Image, ImageOps


def landscape(size):
    """Mountains at sunset, as (size, size, 3)."""
    y, x = (np.mgrid[:size, :size, :1][:2] + 0.5) / size
    image = (1 - y / 0.7) * [0.2, 0.22, 0.5] + y / 0.7 * np.array([1.0, 0.62, 0.35])

    def fill(distance, colour):
        image[:] += (colour - image) * np.clip(0.5 + distance * size, 0, 1)

    def ridge(*heights):
        return y - np.interp(x, np.linspace(0, 1, len(heights)), heights)

    fill(0.12 - np.hypot(x - 0.68, y - 0.3), [1.0, 0.93, 0.65])
    fill(ridge(0.58, 0.33, 0.56, 0.47, 0.62), [0.42, 0.28, 0.48])
    fill(ridge(0.62, 0.74, 0.54, 0.7), [0.18, 0.2, 0.36])
    fill(ridge(0.78, 0.9, 0.8), [0.05, 0.17, 0.2])
    return np.float32(np.clip(image, 0, 1))


def target(picture, size):
    """The middle square of a picture, or the landscape."""
    if picture is None:
        return landscape(size)
    return np.float32(ImageOps.fit(picture, (size, size))) / 255


def open_picture(path):
    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture).convert("RGB")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return int(text)


def parser(description, output, takes_image=True):
    parser = argparse.ArgumentParser(description=description)
    if takes_image:
        parser.add_argument("image", nargs="?", type=open_picture, help="default: a landscape")
    parser.add_argument("-o", "--output", type=Path, default=Path("out") / output)
    parser.add_argument("--backend", choices=["cuda", "llvm"], help="default: the GPU, if any")
    return parser


def arrays(backend):
    """`drjit.cuda.ad` or `drjit.llvm.ad`."""
    backend = backend or ("cuda" if dr.has_backend(dr.JitBackend.CUDA) else "llvm")
    print("Running on the", "GPU" if backend == "cuda" else "CPU")
    return importlib.import_module(f"drjit.{backend}.ad")


def decibels(mean_squared_error):
    return -10 * math.log10(max(mean_squared_error, 1e-12))


def save(path, *images):
    """Side by side."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.clip(np.hstack(images), 0, 1) * 255 + 0.5
    Image.fromarray(np.uint8(pixels)).save(path, "PNG")
