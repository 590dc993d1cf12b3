"""A table from which an environment is importance-sampled.

It is built on the device with no wait, unlike Mitsuba's own, so `dr.freeze` can record an update.
Rows are bands of latitude from +z, and the density is constant in each cell.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi

ROWS, COLUMNS = 256, 512
# Of the samples. It bounds the noise of what the table misses, and a black sky has a gradient too.
_UNIFORM_SHARE = 0.1


class Table(NamedTuple):
    densities: Any  # of each cell, per solid angle
    rows: Any  # the cumulative chance of each
    columns: Any  # likewise, within each row


def build(brightness: Callable[[Any], Any]) -> Table:
    # Two points to a cell along each axis are 0.35 degrees apart, which is less than the sun.
    y, x = _cells(2 * ROWS, 2 * COLUMNS)
    height = dr.cos((mi.Float(y) + 0.5) * (math.pi / (2 * ROWS)))
    points = dr.abs(brightness(_direction(height, (mi.Float(x) + 0.5) / (2 * COLUMNS))))
    points = dr.select(dr.isfinite(points) & (x >= 0), points, 0)
    dr.eval(points)

    # A cell looks at its neighbours' nearest points too, or the rim of a sun would be missed.
    y, x = _cells(ROWS, COLUMNS)
    means = mi.Float64(0)
    for down in range(-1, 3):
        first = dr.clip(2 * y + down, 0, 2 * ROWS - 1) * (2 * COLUMNS)
        for across in range(-1, 3):
            at = first + ((2 * x + across) & (2 * COLUMNS - 1))
            means += mi.Float64(dr.gather(mi.Float, points, mi.UInt32(at)))
    solid_angles = mi.Float64(_height(y) - _height(y + 1)) * (2 * math.pi / COLUMNS)
    dr.eval(means)
    power = dr.sum(means * solid_angles)
    lit = dr.select(power > 0, means / power, 1 / (4 * math.pi))
    densities = (1 - _UNIFORM_SHARE) * lit + _UNIFORM_SHARE / (4 * math.pi)

    columns = dr.block_prefix_sum(densities, COLUMNS, exclusive=False)
    chances = dr.block_sum(densities * solid_angles, COLUMNS)
    row_ends = dr.gather(mi.Float64, columns, mi.UInt32(y * COLUMNS + (COLUMNS - 1)))
    table = Table(*map(mi.Float, (densities, dr.cumsum(chances), columns / row_ends)))
    dr.eval(*table)
    return table


def sample(table: Table, u: Any, active: Any) -> tuple[Any, Any]:
    """A direction and its density."""
    row, down = _invert(table.rows, 0, ROWS, u.y, active)
    column, across = _invert(table.columns, row * COLUMNS, COLUMNS, u.x, active)
    height = dr.lerp(_height(row), _height(row + 1), down)
    density = dr.gather(mi.Float, table.densities, row * COLUMNS + column, active)
    return _direction(height, (mi.Float(column) + across) / COLUMNS), density


def pdf(table: Table, direction: Any, active: Any) -> Any:
    x, y, z = direction
    polar, turn = dr.atan2(dr.sqrt(x * x + y * y), z) / math.pi, dr.atan2(y, x) / (2 * math.pi)
    row = dr.minimum(mi.UInt32(polar * ROWS), ROWS - 1)
    column = mi.UInt32(mi.Int(dr.floor(turn * COLUMNS)) & (COLUMNS - 1))
    return dr.gather(mi.Float, table.densities, row * COLUMNS + column, active)


def _invert(sums: Any, first: Any, count: int, u: Any, active: Any) -> tuple[Any, Any]:
    """The entry that `u` falls in, of a power of two from `first`, and how far into it."""
    index, low, high = mi.UInt32(0), mi.Float(0), mi.Float(1)
    while count := count // 2:
        middle = dr.gather(mi.Float, sums, first + index + (count - 1), active)
        is_past = middle <= u
        index += dr.select(is_past, mi.UInt32(count), 0)
        low, high = dr.select(is_past, middle, low), dr.select(is_past, high, middle)
    return index, dr.select(high > low, (u - low) / (high - low), 0.5)


def _cells(rows: int, columns: int) -> tuple[Any, Any]:
    index = dr.arange(mi.Int, rows * columns)
    return index // columns, index % columns


def _height(row: Any) -> Any:
    return dr.cos(mi.Float(row) * (math.pi / ROWS))


def _direction(height: Any, turn: Any) -> Any:
    radius, (sine, cosine) = dr.safe_sqrt(1 - height * height), dr.sincos(2 * math.pi * turn)
    return mi.Vector3f(radius * cosine, radius * sine, height)
