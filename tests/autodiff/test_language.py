"""Derivatives through the language itself, against differences of the value in double."""

import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.parity

HELPERS = """
struct Point : IDifferentiable { real2 at; real mass; no_diff real fixed; }
struct Table : IDifferentiable
{
    real cells[3];
    [Differentiable] [mutating] void scale(real s) { cells[1] *= s; }
    [Differentiable] real first() { return cells[0]; }
}
interface IShape { [Differentiable] real area(real size); }
struct Disc : IShape { [Differentiable] real area(real size) { return 3 * size * size; } }
[Differentiable] real twice<S : IShape>(S shape, real size) { return 2 * shape.area(size); }
[Differentiable] void bump(inout real x, real by) { x = x * by + sin(x); }
[Differentiable] void swap(inout real x, inout real y) { let t = x; x = y; y = t; }
[Differentiable] void split(real x, out real p, out real2 q) { p = x * x; q = real2(x, p * x); }
[Differentiable] bool found(real x, out real at) { at = x * x; return x > 0; }
[Differentiable] void maybe(inout real x, int i) { if (i == 1) return; x *= x; }
[Differentiable] real pair(real v[3], int i, int j) { return v[i] * v[j]; }
[Differentiable] [ForceInline] real inlined(real3 v, int i, int j) { return v[i] * v[j]; }
[Differentiable] real sum(real3 v) { return v.x + 2 * v.y + 3 * v.z; }
[Differentiable] real3 triple(real a, real b, real c) { return real3(a * b, b * c, c + a); }
"""
ARRAY, VECTOR = "real v[3] = { a * b, b * c, c + a };", "real3 v = triple(a, b, c);"
MATRIX = "real3x3 m = real3x3(triple(a, b, c), triple(b, c, a), triple(c, a, b));"
REPEAT = "[MaxIters(3)] for (int k = 0; k < 3; k++) a = sin(a + c);"
BODIES = [
    # Two reads that may be of one element.
    f"{ARRAY} return v[i] * v[j];",
    f"{ARRAY} return v[i] * v[0] + v[2];",
    f"{ARRAY} return pair(v, i, j);",
    f"{VECTOR} return v[i] * v[j] + v.y * v[i];",
    f"{VECTOR} return inlined(v, i, j);",
    f"{VECTOR} return v[0] * v[i] + v[j] * v[2];",
    f"{MATRIX} return m[1][0] * m[1][i] + m[j][2] * m[0][2];",
    f"{MATRIX} return m[i][j] * m[j][i] + sum(m[i]) * m[0][0];",
    "Table t = { { a, b, c } }; return t.cells[i] * t.cells[j] + t.first();",
    "Point p[3] = { { real2(a, b), c, 1 }, { real2(b, c), a, 2 }, { real2(c, a), b, 3 } };"
    "return p[i].at.x * p[j].mass + p[j].at.x * p[i].fixed;",
    "real v[3][2] = { { a, b }, { b, c }, { c, a } }; return v[i][j % 2] * v[j][i % 2];",
    "real v[3] = { 0, 0, 0 }; v[i] = a; v[j] = b; return v[i] * v[2] * c + v[j] * v[j];",
    f"{VECTOR} real s = 0; [ForceUnroll] for (uint k = 0; k < 3; k++) s += v[k] * v[1]; return s;",
    f"{ARRAY} real w[3] = v; w[i] = c; real s = 0;"
    "[ForceUnroll] for (uint k = 0; k < 3; k++) s += w[k] * w[1]; return s;",
    # A read whose gradient is a constant zero, and a write whose gradient must clear an element.
    "Point p = { real2(a, b), c, 1 }; int n[2] = { p.at[i % 2] < p.at[0] + 9 ? 3 : 1, 1 };"
    "return p.at[0] * 5 + n[j % 2];",
    f"{ARRAY} int n[2] = {{ v[i] < v[j] + 9 ? 3 : 1, 1 }}; return v[j] * n[i % 2];",
    f"{ARRAY} v[j] = 1; return v[i];",
    f"{VECTOR} v[j] = 0; return v[1];",
    # Writes to parts.
    f"{ARRAY} v[i] *= v[j]; v[j] += a; return v[0] * v[1] + v[2];",
    f"{VECTOR} v.xy = v.yx * c; return sum(v * v);",
    f"{VECTOR} v.zx += v.xx; v[i] = v.z * v.y; return sum(v);",
    f"{VECTOR} return sum(v.xxy * v.zzz) + v.yy.x;",
    f"{VECTOR} real4 w = real4(v.xy, v.zx); w.wy *= w.xz; return sum(w.yzw);",
    f"{MATRIX} m[i] = m[j] * a; m[1][i] = b; return determinant(m) + m[2].y;",
    f"{MATRIX} m._m01_m10 = m._m22_m00; return sum(m._m00_m01_m10) + m._33;",
    f"{MATRIX} let n = real2x2(m); return n[0][1] * n[1][1];",
    "return sum(a.xxx * real3(b)) + real2x2(c)[0][1];",
    "Point p = { real2(a, b), c, 2 }; p.at.y *= p.mass; var q = p; q.mass = a; "
    "return q.at.y * q.mass * p.fixed + p.mass;",
    "Table t = { { a, b, c } }; t.scale(a); t.scale(t.cells[i]); return t.cells[1];",
    # Parameters that come back.
    "bump(a, b); bump(b, a); return a * c;",
    f"{ARRAY} bump(v[i], v[j]); return v[0] * v[1] * v[2];",
    f"{VECTOR} bump(v.y, c); swap(v.x, v.z); return sum(v) * v.x;",
    "real2 q; split(a * b, b, q); return b * q.y + c;",
    "maybe(a, i); maybe(a, j); return a * b;",
    f"real d; sincos(b, c, d); {REPEAT} return a;",
    f"real2 q; split(b, c, q); {REPEAT} return a;",
    f"bump(c, b); {REPEAT} return a;",
    f"if (i > 0 && found(b, c)) {REPEAT} return a;",
    f"{ARRAY} bump(v[1], b); c = v[1]; {REPEAT} return a;",
    "Table t = { { a, b, c } }; t.scale(c);"
    "[MaxIters(3)] for (int k = 0; k < 3; k++) a = sin(a + t.first()); return a;",
    # Control flow.
    "[MaxIters(4)] for (int k = 0; k < 4; k++) { if (k == i) continue; a = sin(a) * b;"
    "if (k > j) break; b += c * a; } return a * b;",
    "[MaxIters(3)] for (int k = 0; k < 3; k++) { a *= b; if (k == i) return a * c; b = cos(a); }"
    "return b;",
    "int k = 0; [MaxIters(3)] while (k++ < i) swap(a, b); return a * a * b;",
    "int k = 0; [MaxIters(4)] do { a = a * b + c; } while (++k <= j); return a;",
    "for (int k = 5; k > 0; k -= 2) a = sin(a * k) + b; return a;",
    "for (int k = 0; k <= 2; k++) a = sin(a) * b; return a;",
    "for (int k = 0; k < 5; k += 2) a = sin(a) * b; return a;",
    "[MaxIters(3)] for (int k = 0; k <= i; k++) [MaxIters(3)] for (int l = k; l <= j; l++)"
    "{ a = sin(a * b); b += c; } return a + b;",
    "[MaxIters(2)] for (int k = 0; k < i; k++) [MaxIters(9)] for (int l = 0; l < 7 + j; l++)"
    "{ a = cos(a * b); if (l != j) bump(c, a * 0.25); } return a * c;",
    "[MaxIters(8)] for (int k = 0; k < 6 + i; k++) [MaxIters(2)] for (int l = 0; l < j; l++)"
    "[MaxIters(5)] for (int m = l; m < 5; m++) a = sin(a + b) * 0.5 + a * 0.6; return a;",
    # Here Slang keeps the loops' counters in the variables of the other branch.
    "if (i == 1) { int u = j; if (a > 0) u = 3; int w = 2; if (a > 2) w = j; int z = 1;"
    "if (a > 3) z = j * j; int y = 1; if (a > 4) y = j * j; a *= u * w * z * y; } else"
    "[MaxIters(2)] for (int k = 0; k < i; k++) [MaxIters(9)] for (int l = 0; l < j + 7; l++)"
    "a = sin(a * b) + 0.5 * a; return a;",
    "[MaxIters(3)] for (int k = i; k < 3; ++k) a = sin(a * k) * b; return a;",
    "int k = j; [MaxIters(3)] while (k >= i) { a = sin(a * k) + b; k -= 1; } return a;",
    "outer: [MaxIters(3)] for (int k = 0; k < 3; k++) [MaxIters(3)] for (int l = 0; l < 3; l++)"
    "{ a = sin(a) * b; if (k == i && l == j) break outer; } return a;",
    "real s = 0; [MaxIters(8)] for (real t = a; t < a + 2.5; t += 1) s += t * t * b; return s;",
    f"{ARRAY} [MaxIters(3)] for (int k = 0; k <= i; k++) v[k] *= v[(k + j) % 3]; "
    "return v[0] + v[1] * v[2];",
    "real last = c; [MaxIters(3)] for (int k = 0; k < i; k++) { last = a; a *= b; } return last * a;",
    "switch (i) { case 0: a *= b; break; case 1: return b * c; default: a = sin(a); } return a * c;",
    "switch (i) { case 0: a *= 2; case 1: a *= a; break; default: a = sin(a); break; } return a;",
    "switch (i) { case 0: { a *= b; if (j == 1) break; } case 3: case 1: real t = a * c; a = t * t;"
    "default: a = sin(a); } return a;",
    "return (i == 1 ? a * b : c) * select(j == 1, b, a * c);",
    f"{VECTOR} return sum(select(bool3(i == 0, j == 1, true), v * v, v.zxy));",
    "if (i > 0 && (a *= b) > -100) c *= a; return c * a;",
    "real d = a++; return d * a * --b;",
    # Types.
    "return twice(Disc(), a * b);",
    "let t = makeTuple(a * b, c); return t._0 * t._1;",
    "Optional<real> o = none; if (i > 0) o = a * b; return o.hasValue ? o.value * c : c;",
]
CASTS = [
    "return real(float(a) * float(b)) + real(half(c));",
    "return sum(real3(float3(real3(a, b, c)) * half3(1, 2, 3)));",
    "return real(int(a * 0.1 + 7.5)) * b;",
]
CAST_SLOPES = [lambda a, b: (b, a, 1), lambda a, b: (1, 4, 9), lambda a, b: (0, 7, 0)]


@pytest.mark.parametrize("way", ["kernel", "function"])
def test_slopes(batch, way):
    bodies = BODIES + CASTS
    built = batch(way, "double", bodies, HELPERS)
    which, *integers = np.array([*itertools.product(range(len(bodies)), range(3), range(3))]).T
    points = np.random.default_rng(0).uniform(0.4, 1.2, (3, len(which)))
    expected = built.differences(which, points, integers)
    for lane in np.flatnonzero(which >= len(BODIES)):
        expected[:, lane] = CAST_SLOPES[which[lane] - len(BODIES)](*points[:2, lane])
    wrong = []
    for mode in ("forward", "backward"):
        close = np.isclose(built.slopes(mode, which, points, integers), expected, 1e-5, 1e-7)
        wrong += [f"{mode}: {bodies[n]}" for n in sorted(set(which[~close.all(0)]))]
    assert not wrong, "\n".join(wrong)
