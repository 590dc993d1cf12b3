"""`fwd_diff` and `bwd_diff` within code that is differentiated in turn."""

import pytest
from autodiff.checks import Case, all_ways, check_cases

pytestmark = pytest.mark.parity

HELPERS = """
@ float fifth(float v) { float p = v; [MaxIters(4)] for (int k = 0; k < 4; k++) p *= v; return p; }
#define AHEAD(name, f) @ float name(float v) { return fwd_diff(f)(diffPair(v, 1.0)).d; }
#define BACK(name, f) @ float name(float v) { var p = diffPair(v); bwd_diff(f)(p, 1.0); return p.d; }
AHEAD(F, fifth) BACK(B, fifth)
AHEAD(FF, F) AHEAD(FB, B) BACK(BF, F) BACK(BB, B)
BACK(BFB, FB) AHEAD(FBF, BF)
@ float power(float v, int n) { float p = 1; [MaxIters(8)] while (n-- > 0) p *= v; return p; }
@ float mixed(float u, float v) { return u * u * v; }
struct Gain { float k; @ float times(float v) { return k * v * v; } };
@ float gained(float v, Gain g) { return g.k * v * v; }
static float held;
@ float scaled(float v) { return held * v * v; }
"""
# With a = 3, b = 2, c = 5, i = 0 and j = 1. The derivatives of a**5 are 405, 540, 540 and 360.
CASES = [
    *(Case(f"return {name}(a);", 405, (540,)) for name in ("F", "B")),
    *(Case(f"return {name}(a);", 540, (540,)) for name in ("FF", "FB", "BF", "BB")),
    *(Case(f"return {name}(a);", 540, (360,)) for name in ("BFB", "FBF")),
    Case("return __fwd_diff(fifth)(diffPair(a, b)).d;", 810, (1080, 405)),
    Case("var p = diffPair(a); __bwd_diff(fifth)(p, b); return p.d;", 810, (1080, 405)),
    Case("return fwd_diff(fifth)(diffPair(a, b)).p;", 243, (405,)),
    Case("var p = diffPair(a); bwd_diff(power)(p, 4 * j, 1.0); return p.d;", 108, (108,)),
    Case(
        "var u = diffPair(a); var v = diffPair(b); bwd_diff(mixed)(u, v, c); return u.d + v.d;",
        105,
        (50, 30, 21),
    ),
    # What is a constant of the inner derivative still has the outer one.
    Case("Gain g = { a * b }; return fwd_diff(gained)(diffPair(a, 1.0), g).d;", 36, (24, 18)),
    Case("Gain g = { a * b }; return fwd_diff(g.times)(diffPair(a, 1.0)).d;", 36, (24, 18)),
    Case(
        "Gain g = { a * b }; var p = diffPair(a); bwd_diff(g.times)(p, 1.0); return p.d;",
        36,
        (24, 18),
    ),
    Case("held = a * b; return fwd_diff(scaled)(diffPair(a, 1.0)).d;", 36, (24, 18)),
    Case("held = a * b; var p = diffPair(a); bwd_diff(scaled)(p, 1.0); return p.d;", 36, (24, 18)),
]


@all_ways
def test_derivatives_nest_in_any_order(batch, way):
    check_cases(batch, way, CASES, HELPERS)


@all_ways
def test_a_derivative_of_a_derivative_in_one_expression(batch, way):
    body = "return fwd_diff(fwd_diff(fifth))(diffPair(diffPair(a, 1.0), diffPair(1.0, 0.0))).d.d;"
    check_cases(batch, way, [Case(body, 540, (540,))], HELPERS)
