"""The pictures that a preview should show, with the function's values from Dr.Jit.

Each is NaN along outlines and in half shadow, where a preview takes several samples.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from export.cases import in_drjit
from support import load, to_numpy

SOURCE = """
struct Stripes
{
    float3 tint;
    float gloss;
    int count;
    bool lit;
    float gains[2];

    float3 eval(float2 uv, float3 a, float3 b, float3 normal, float3 tangent, float3 position, bool adjoint)
    {
        let stripe = 0.6 + 0.4 * sin(6.2831853 * count * uv.x) * sin(3 * uv.y);
        let lobe = pow(normalize(a + b).z, gloss) * (1 + 0.5 * b.x - 0.3 * a.y);
        return lit && !adjoint ? (stripe * tint * (1 + 0.4 * (normal + tangent * position)) / 3 + gains[1] * lobe) * b.z : 0;
    }
}

float3 plaid(float2 uv, float gain, Texture2D<float3> colours, SamplerState sampler) { return gain * colours.Sample(sampler, uv); }
float pebble(float3 p, float radius) { return length(p - float3(0.2, 0, 0.1)) - radius; }
"""
FORMAT_1 = Path(__file__).parent / "format1"  # of `stripes()`. Never export it again
BALLS = np.array([(0, 0, 0, 1), (1.45, -0.35, -0.58, 0.42), (-1.2, -0.8, -0.72, 0.28)])


def stripes(**changes):
    fields = {"tint": (0.8, 0.4, 0.2), "gloss": 12.0, "count": 3, "lit": True, "gains": [0, 0.4]}
    return load(SOURCE, backend="llvm").Stripes(**fields | changes)


@dataclass
class View:
    """Drags are in lengths of the shorter side."""

    size: tuple
    orbit: tuple = (0, 0)
    light: tuple = (0, 0)
    zoom: float = 1

    def pixels(self):
        return np.stack(np.meshgrid(*map(np.arange, self.size)), -1) + 0.5

    def centred(self):
        return (self.pixels() - np.divide(self.size, 2)) / (min(self.size) * self.zoom)

    def rays(self, field):
        back = _towards(-3 * self.orbit[0], 0.35 + 3 * self.orbit[1])
        right = _unit(np.cross([0, 0, 1], back))
        return 7 * back, _unit(field * self.centred() @ [right, np.cross(right, back)] - 7 * back)

    def key(self):
        return _towards(-0.8 + 3 * self.light[0], 0.75 - 3 * self.light[1])

    def backdrop(self):
        glow = np.clip(1 - _length(self.pixels() / self.size - (0.5, 0.4)), 0, 1)
        return (0.008, 0.009, 0.013) + glow**2 * (0.042, 0.047, 0.059)


def _towards(around, above):
    return np.array(
        [np.cos(above) * np.sin(around), -np.cos(above) * np.cos(around), np.sin(above)]
    )


def _dot(a, b):
    return np.sum(a * b, -1, keepdims=True)


def _length(a):
    return np.sqrt(_dot(a, a))


def _unit(a):
    return a / _length(a)


def _displayed(radiance):
    return (1 - np.exp(-np.maximum(radiance, 1e-6))) ** (1 / 2.2)


def _called(ad, function, inputs, **fixed):
    shape = next(iter(inputs.values())).shape[:-1]
    flat = {name: x.reshape(-1, x.shape[-1]).T for name, x in inputs.items()}
    return to_numpy(in_drjit(ad, function, flat, **fixed)).T.reshape(*shape, -1)


def _key_light(position, key):
    """1 where it is seen whole, and 0 where a ball hides it."""
    seen = np.ones_like(position[..., :1])
    for *centre, radius in BALLS:
        apart = centre - position
        gap = np.arccos(_dot(_unit(apart), key)) - np.arcsin(np.minimum(radius / _length(apart), 1))
        seen *= np.where(np.abs(gap) < 0.065, np.nan, gap > 0)
    return seen


def material(ad, function, view, shadows=False):
    eye, ray = view.rays(3.7)
    depth = np.where(ray[..., 2:] < -1e-3, (-1 - eye[2]) / ray[..., 2:], 1e6)
    normal, is_ball, outline = 0 * ray + (0, 0, 1), False, False
    for *centre, radius in BALLS:
        aside = _length(np.cross(centre - eye, ray))
        entry = _dot(centre - eye, ray) - np.sqrt(np.maximum(radius**2 - aside**2, 0))
        is_nearest = (aside < radius) & (entry < depth)
        depth, is_ball = np.where(is_nearest, entry, depth), is_ball | is_nearest
        normal = np.where(is_nearest, (eye + entry * ray - centre) / radius, normal)
        outline |= np.abs(aside - radius) < 4 / (min(view.size) * view.zoom)
    position = eye + depth * ray
    key = _key_light(position + 1e-3 * normal, view.key()) if shadows else 1

    x, y, z = np.split(normal, 3, -1)
    around = np.arctan2(y, x)
    tangent = np.dstack([-np.sin(around), np.cos(around), 0 * z])
    frame = np.stack([tangent, np.cross(normal, tangent), normal], -2)
    hit = {
        "normal": normal,
        "position": normal,
        "tangent": tangent,
        "a": _dot(frame, -ray[..., None, :])[..., 0],
    }
    hit["uv"] = np.dstack([around / (2 * np.pi) % 1, np.arccos(np.clip(z, -1, 1)) / np.pi])
    lights = [
        (view.key(), key * np.array([3.6, 3.4, 3.1])),
        (_towards(1.2, 0.25), (0.55, 0.65, 0.85)),
    ]
    ball = 0
    for direction, power in [*lights, (_towards(2.7, 0.6), 1.3), (_towards(-0.3, -0.9), 0.3)]:
        value = _called(ad, function, hit | {"b": frame @ direction}, adjoint=False)
        ball += np.where(_dot(normal, direction) > 0, power * value, 0)

    sky = np.prod([1 - (x[3] / _length(x[:3] - position)) ** 3 for x in BALLS], 0)
    lit = sky * (np.array([0.07, 0.075, 0.09]) + 0.22 * key * max(view.key()[2], 0))
    floor = view.backdrop() + np.exp(-0.13 * _length(position[..., :2]) ** 2) * (
        lit - view.backdrop()
    )
    return np.where(outline, np.nan, _displayed(np.where(is_ball, ball, floor)))


def image(ad, function, view, **fixed):
    uv = 0.5 + (view.centred() - view.orbit) / 0.9
    past = np.abs(uv - 0.5).max(-1, keepdims=True) - 0.5
    shown = np.clip(_called(ad, function, {"uv": uv}, **fixed), 0, 1)
    return np.where(
        np.abs(past) < 1e-4, np.nan, np.where(past < 0, shown, _displayed(view.backdrop()))
    )


def convex_surface(ad, distance, gradient, view, **fixed):
    """Nothing occludes such a surface."""
    eye, ray = view.rays(2.2)
    depth, closest = np.full_like(ray[..., :1], 5), np.inf
    for _ in range(60):
        gap = _called(ad, distance, {"p": eye + depth * ray}, **fixed)
        depth, closest = np.minimum(depth + gap, 9), np.minimum(closest, gap)
    normal = _called(ad, gradient, {"p": eye + depth * ray}, **fixed)
    key, facing = np.clip(_dot(normal, view.key()), 0, 1), -_dot(normal, ray)
    sky = (0.1, 0.09, 0.09) + (0.5 + 0.5 * normal[..., 2:]) * (0.3, 0.38, 0.51)
    gloss = np.maximum(_dot(normal, _unit(view.key() - ray)), 0) ** 60
    lit = (0.78, 0.36, 0.2) * (sky + key * (1.5, 1.4, 1.25)) + key * gloss + sky * (1 - facing) ** 3
    missed = np.where(closest > 0.05, view.backdrop(), np.nan)
    return _displayed(np.where((closest < 1e-4) & (facing > 0.3), lit, missed))


def error(picture, expected):
    """The most that a channel is off, in steps of 8 bits."""
    assert np.isfinite(expected).mean() > 0.8
    found = np.asarray(picture.convert("RGB"), float)
    return np.nanmax(np.abs(found - 255 * expected)) if found.shape == expected.shape else np.inf
