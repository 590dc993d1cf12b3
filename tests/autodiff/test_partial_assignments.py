"""Assignments to parts of variables where paths join, which stock Slang often differentiates wrongly.

SLANG2DRJIT_TEST_PROGRAMS sets how many random bodies to try.
"""

import itertools
import os
import random

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import both_ways
from support import ONE_THREAD, check, load

pytestmark = pytest.mark.parity

COUNT, AT_ONCE = int(os.environ.get("SLANG2DRJIT_TEST_PROGRAMS", 6)), 6
HELPERS = """
typealias Row = real[3];
struct Table : IDifferentiable
{
    real cells[3];
    [Differentiable] [mutating] void set(int i, real a) { if (i == 1) return; cells[i] = a; }
};
[Differentiable] void bump(inout real x, real by) { x = x * by + 1; }
[Differentiable] real3 either(real3 u, int i) { if (i == 1) return u; u[0] += 1; return u; }
[Differentiable] [ForceInline] void put(inout real3 u, int i, real a) { if (i != 1) u[i] = a; }
[Differentiable] real sum(real3 v) { return v.x + 2 * v.y + 3 * v.z; }
[Differentiable] [ForceInline] void fill(inout real3 g[2], real a) { g[1] = a; }
[Differentiable] Table same(Table t) { return t; }
"""
PAIR = "real3 u = real3(a, b, c), v = u.zxy * b;"
FOUND = [
    "return sum(either(real3(a, b, c), i));",
    f"{PAIR} if (i > 0) {{ v[0] *= c; u[j] = v[2] * a; }} return sum(u * v);",
    f"{PAIR} put(v, i, a); put(u, j, c); return sum(u * v);",
    f"{PAIR} v[i] = u[i] * c; [MaxIters(2)] for (int k = 0; k < j; k++)"
    "{ v[2] = u[1]; u[2] = b; u[2] = u[i]; } return sum(u * v);",
    "Table t = { { a, b, c } }, s = t; if (j > 0) { s.set(i, c * c); t.cells[0] = 0; }"
    "return t.cells[i] * s.cells[j];",
    # The derivative of `same` takes no context, and its result is still a gradient.
    "Table t = { { a, b, c } }, s; s.cells = { t.cells[i], t.cells[j], t.cells[0] }; s = same(s);"
    "return s.cells[0] + 2 * s.cells[1] + 4 * s.cells[2];",
    # A part of one element, and the other as a whole.
    "real3 g[2] = {}; g[0].y = b; g[1] = a; return g[0].x + g[0].y * g[1].x;",
    "real3 g[2] = { a, c }; g[1] = a * g[0].y; g[0].y += b * g[1].x; return sum(g[0] * g[1]);",
    "real3 g[2] = {}; g[0].y = b; fill(g, a); return g[0].x + g[0].y * g[1].x;",
    "real3 g[2] = { a, c }; g[0].x = a * b; var h = g; h[1] = b; return sum(h[0] * h[1]);",
    "Row g[2] = {}, r = { a, b, c }; g[0][1] = b, g[1] = r; return g[0][0] + g[1][0] * g[0][1];",
    "Table g[2] = {}; g[0].cells[1] = a; g[1] = g[0]; return g[0].cells[1] * g[1].cells[1];",
    "real3 g[2] = {}; if ((g[0].y = b) > 0) {} g[1] = a; return g[0].x + g[0].y * g[1].x;",
    # Many of them must not take Slang long.
    "real3 g[24]; [ForceUnroll] for (int k = 0; k < 24; k++) { g[k] = a * k; g[k].y = b; }"
    "return sum(g[0] * g[23]) + sum(g[i + j]);",
    "int2 g[2] = {}; g[0].y = i; g[1] = j; return g[0].x * a + g[0].y * b + g[1].x * c;",
]
KINDS = {"real3": "{}[{}]", "Row": "{}[{}]", "Table": "{}.cells[{}]"}


def random_body(seed):
    rng = random.Random(seed)
    kind = rng.choice(list(KINDS))

    def part():
        return KINDS[kind].format(rng.choice("uvw"), rng.choice("ij012"))

    def block(depth, jumps=()):
        return " ".join(statement(depth, jumps) for _ in range(rng.randint(1, 3)))

    def statement(depth, jumps):
        test, roll = f"{rng.choice('ij')} != {rng.randrange(3)}", rng.random()
        if depth and roll < 0.15:
            body = block(depth - 1, ("break;", "continue;"))
            return f"[MaxIters(2)] for (int k{depth} = 0; k{depth} < i; k{depth}++) {{ {body} }}"
        if depth and roll < 0.4:
            return f"if ({test}) {{ {block(depth - 1, jumps)} }} else {statement(0, jumps)}"
        if roll < 0.5:
            return f"{{ if ({test}) {rng.choice([f'return {part()};', *jumps])} }}"
        others = [f"bump({part()}, b);", f"{rng.choice('uvw')} = {rng.choice('uvw')};"]
        return rng.choice([*others, *(f"{part()} = {x};" for x in ("0", "b", f"{part()} * c"))])

    starts = (
        f"{kind} {name} = {{ a * {k}, b + c * {k}, c * a }};" for k, name in enumerate("uvw", 2)
    )
    terms = (f"{rng.randint(1, 4)} * {KINDS[kind].format(x, k)}" for x in "uvw" for k in range(3))
    return f"{' '.join(starts)} {block(2)} return {' + '.join(terms)};"


@pytest.mark.parametrize("way", ["kernel", "function"])
@pytest.mark.parametrize("first", ["found", *range(0, COUNT, AT_ONCE)])
def test_slopes(batch, way, first):
    bodies = FOUND if first == "found" else [*map(random_body, range(first, first + AT_ONCE))]
    built = batch(way, "double", bodies, HELPERS)
    which, *integers = np.array([*itertools.product(range(len(bodies)), range(3), range(3))]).T
    points = np.random.default_rng(0).uniform(0.4, 1.2, (3, len(which)))
    expected = built.differences(which, points, integers)
    for mode in ("forward", "backward"):
        close = np.isclose(built.slopes(mode, which, points, integers), expected, 1e-5, 1e-7)
        assert not [f"{mode}: {bodies[n]}" for n in sorted(set(which[~close.all(0)]))]


@both_ways
def test_an_assignment_that_is_hidden_in_a_condition(cpu, way):
    module = load("""
    [Differentiable] float3 hidden(float3 v, int i)
    { float3 u = v + v; if (v.x > 1) return u; if ((u[i] = v.y) > 9) {} return u; }
    [CUDAKernel] [Differentiable] void k(DiffTensorView v, int i, DiffTensorView y)
    { let u = hidden(float3(v[0], v[1], v[2]), i); y[0] = u.x; y[1] = u.y; y[2] = u.z; }""")

    def call(v):
        if way == "kernel":
            return module.k(v=v, i=0).launchRaw(**ONE_THREAD)
        return dr.ravel(module.hidden(dr.unravel(cpu.Array3f, v), cpu.Int(0)))

    check(call, lambda v: [v[1], 2 * v[1], 2 * v[2]], cpu.Float(1, 2, 3))
