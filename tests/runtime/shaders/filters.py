"""Texture filtering in float64 NumPy, as Vulkan's specification describes it."""

import itertools

import numpy as np

# For each face of a cube: the directions of its right, of its down and of its centre.
_X, _Y, _Z = np.eye(3)
FACES = np.array(
    [(-_Z, -_Y, _X), (_Z, -_Y, -_X), (_X, _Z, _Y), (_X, -_Z, -_Y), (_X, -_Y, _Z), (-_X, -_Y, -_Z)]
)


def corners(position, sizes):
    """The index and weight of each texel around a position. Both start with x."""
    scaled = np.asarray(position) * sizes - 0.5
    cell = np.floor(scaled)
    for upper in itertools.product((0, 1), repeat=len(cell)):
        yield np.int64(cell + upper), np.prod(np.where(upper, scaled - cell, 1 - scaled + cell))


def linear(texels, position):
    """With repetition."""
    sizes = texels.shape[-2::-1]
    return sum(
        weight * texels[tuple((at % sizes)[::-1])] for at, weight in corners(position, sizes)
    )


def gathered(texels, position, channel):
    a, b, c, d = (
        texels[y % len(texels), x % texels.shape[1], channel]
        for (x, y), _ in corners(position, texels.shape[1::-1])
    )
    return np.array([b, d, c, a])


def between_levels(sample, levels, position, detail):
    detail = np.clip(detail, 0, len(levels) - 1)
    return sum(max(1 - abs(detail - k), 0) * sample(x, position) for k, x in enumerate(levels))


def _on_face(direction):
    face = np.argmax(FACES[:, 2] @ direction)
    right, down, ahead = FACES[face] @ direction
    return face, 0.5 + 0.5 * np.array([right, down]) / ahead


def cube(texels, direction):
    size, (face, position) = texels.shape[1], _on_face(direction)
    found, missing = [], 0
    for at, weight in corners(position, size):
        if np.all((at < 0) | (at >= size)):
            missing = weight
            continue
        other, place = _on_face([*((at + 0.5) / size * 2 - 1), 1] @ FACES[face])
        found.append((weight, texels[other, int(place[1] * size), int(place[0] * size)]))
    return sum((weight + missing / 3) * texel for weight, texel in found)
