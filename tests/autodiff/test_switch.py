"""Slang writes a case once for each way into it, and uses what the copies declare afterwards."""

import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.parity
both_ways = pytest.mark.parametrize("way", ["unmarked", "unmarked kernel"])

HELPERS = "struct Pair { real cells[2]; real mass; }; void stir(inout real x, real by) { x *= by; }"
BODY = """
Pair p[2] = {{ {{ {{ a, b }}, c }}, {{ {{ b * c, c * a }}, a * b }} }};
real d = a;
switch (i) {{ {way_in} default: {shared} break; }}
if (d > -9) {{ p[j % 2].cells[j % 2] += b; p[j % 2].mass *= p[j % 2].cells[j % 2]; }}
return d + p[0].mass + 2 * p[1].mass;
"""
# Each with what it leaves in `d`.
WAYS_IN = {
    "case 1: if (j == 1) d *= b;": lambda a, b, i, j: a * b ** (i == j == 1),
    "case 0: d += b; case 1: if (j == 1) d *= b;": (
        lambda a, b, i, j: (a + b * (i == 0)) * b ** (i < 2 and j == 1)
    ),
    "case 0: for (int k = 0; k < j; k++) d *= b;": lambda a, b, i, j: a * b ** (j * (i == 0)),
    "case 0: switch (j) { case 0: d *= b; case 1: d += b; }": (
        lambda a, b, i, j: a * b ** (i == j == 0) + b * (i == 0 and j < 2)
    ),
}
# Each with what it leaves in the mass that `j` picks.
SHARED = {
    "p[j % 2].mass += p[j % 2].cells[j % 2];": lambda d, mass, cell: mass + cell,
    "stir(p[j % 2].mass, d);": lambda d, mass, cell: mass * d,
    "if (d < 9) stir(p[j % 2].mass, p[j % 2].cells[j % 2]);": lambda d, mass, cell: mass * cell,
}
CASES = [*itertools.product(WAYS_IN, SHARED)]


def fallen_into(which, i, j, a, b, c):
    way_in, shared = CASES[which]
    masses, cell = [c, a * b], (a, c * a)[j % 2]
    d = WAYS_IN[way_in](a, b, i, j)
    masses[j % 2] = SHARED[shared](d, masses[j % 2], cell) * (cell + b)
    return d + masses[0] + 2 * masses[1]


def assert_matches(built, count, oracle):
    lanes = [*itertools.product(range(count), range(3), range(3))]
    which, *integers = np.array(lanes).T
    points = np.random.default_rng(0).uniform(0.4, 1.2, (3, len(lanes)))

    def expected(at):
        return np.array([oracle(*lane, *point) for lane, point in zip(lanes, at.T, strict=True)])

    np.testing.assert_allclose(built.values(which, points, integers), expected(points))
    slopes = [expected(points + step).imag / 1e-20 for step in 1e-20j * np.eye(3)[:, :, None]]
    for mode in ("forward", "backward"):
        np.testing.assert_allclose(built.slopes(mode, which, points, integers), slopes, atol=1e-12)


@both_ways
def test_a_case_that_is_fallen_into(batch, way):
    bodies = [BODY.format(way_in=x, shared=y) for x, y in CASES]
    assert_matches(batch(way, "double", bodies, HELPERS), len(CASES), fallen_into)


@both_ways
def test_a_pointer_that_each_copy_of_a_case_sets(batch, way):
    body = """
    Pair p[2] = { { { a, b }, c }, { { b * c, c * a }, a * b } };
    real d = a;
    for (int k = 0; k < j; k++)
    {
        switch (i)
        {
        case 1: if (j == 1) { d += b; if (j != 0) continue; } else c += p[j % 2].cells[j % 2];
        default: p[j % 2].mass += b; if (j == 1) p[j % 2].cells[j % 2] += b; break;
        }
        if (d > -9) p[j % 2].cells[j % 2] *= b;
    }
    return d + c + p[0].mass + p[0].cells[0] + p[1].cells[1];
    """

    def oracle(_, i, j, a, b, c):
        d, mass, cells = a, c, [a, c * a]
        if i == j == 1:
            d = d + b
        elif j == 1:
            cells[1] = (cells[1] + b) * b
        elif j == 2:
            c, mass, cells[0] = c + (i == 1) * (a + a * b), mass + 2 * b, a * b * b
        return d + c + mass + sum(cells)

    assert_matches(batch(way, "double", [body], HELPERS), 1, oracle)
