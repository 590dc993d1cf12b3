"""Slang's arithmetic: values as in a launched kernel, derivatives as in float64 NumPy."""

import itertools

import drjit as dr
import numpy as np
import pytest
from support import THREAD, check, load

pytestmark = pytest.mark.parity

# Expressions of floats x and y.
FLOATS = """
abs(x); floor(x); ceil(x); trunc(x); round(x); frac(x); sign(x); saturate(x); min(x, y); max(x, y)
clamp(x, -1, y); step(x, y); smoothstep(-1, 2, x); sqrt(x); rsqrt(x); rcp(x); x / y; exp(x); exp2(x)
log(x); log2(x); log10(x); pow(x, y); pow(x, 3); pow(x, -2); tanh(x); asin(x); acos(x); atan(x)
isnan(x); isinf(x); isfinite(x); x == y; x != y; x < y; x >= y; !(x > y); bool(x); degrees(x)
f16tof32(f32tof16(x)); float(half(x)); asfloat(asuint(x) ^ 0x80000000); copysign(x, y == y ? y : 1)
""".strip()
# These are compared on finite values only.
FINITE = """
sin(x); cos(x); tan(x); sinh(x); cosh(x); asinh(x); acosh(x); atanh(x); atan2(x, y); lerp(x, y, 0.25)
fmod(x, y); x % y; int(x); ldexp(x, 3.0); mad(x, y, x); mantissa(x); fraction(x); sum(x)
length(float2(x, y)); distance(float2(x, 1), float2(2, y)); normalize(float3(x, y, 1)).y
cross(float3(x, y, 1), float3(2, x, y)).z; reflect(float2(x, y), float2(0.6, 0.8)).x
refract(normalize(float2(x, 1)), float2(0, -1), 1.3).y; faceforward(float2(1, 2), float2(x, 1), float2(y, 1)).x
determinant(float3x3(x, y, 1, 2, x, 3, y, 4, x)); any(float2(x, y) > 1); all(float2(x, y) > 1)
mul(float2x3(x, y, 1, 2, x, 3), float3x2(y, 1, x, 2, 3, y))[1][0]; select(float2(x, y) > 0, float2(x), float2(7)).y
""".strip()
# Expressions of ints a and b, where b is neither zero nor -1.
INTEGERS = """
a / b; a % b; a / 4; a % 4; a / 7; uint(a) / uint(b); uint(a) % 10; a * b; -a; ~a; abs(a); a >> (b & 31)
uint(a) >> (b & 31); a << (b & 31); min(a, b); max(uint(a), uint(b)); clamp(a, -5, 9); uint(a) < uint(b); a < b
countbits(uint(a)); reversebits(uint(a)); firstbithigh(a); firstbithigh(uint(a) / 2); firstbitlow(uint(a))
int8_t(a); uint8_t(a); int16_t(a * b); uint16_t(a) >> 3; int8_t(a) < int8_t(b); (int64_t(a) * b) >> 32
uint64_t(uint(a)) * uint(b) / 1000; dot(int2(a, b), int2(3, a)); bitfieldExtract(a, 4, 8); bitfieldExtract(uint(a), 4, 8)
bitfieldInsert(uint(a), uint(b), 4, 8); bit_cast<uint2>(int64_t(a) * b).y; mul(int2x2(a, b, 1, 2), int2(3, 4)).x
""".strip()
HELPERS = """
float mantissa(float x) { int e; float m = frexp(x, e); return m + e; }
float fraction(float x) { float whole; float part = modf(x, whole); return part + 10 * whole; }
float sum(float x) { float s, c; sincos(x, s, c); return s + c; }
"""


def compare(expressions, kind, names, array, first, second):
    listed = [e.strip() for line in expressions.splitlines() for e in line.split(";")]
    count, (p, q) = len(listed), names
    module = load(f"""{HELPERS}
        {kind}[{count}] every({kind} {p}, {kind} {q})
        {{ return {{{", ".join(f"{kind}({e})" for e in listed)}}}; }}
        [CUDAKernel] void k(TensorView<{kind}> p, TensorView<{kind}> q, TensorView<{kind}> r)
        {{ {THREAD} let found = every(p[i], q[i]); for (int j = 0; j < {count}; j++) r[j * p.size(0) + i] = found[j]; }}
    """)
    a, b = (array(list(x)) for x in zip(*itertools.product(first, second), strict=True))
    launch = module.k(p=a, q=b, r=dr.zeros(array, count * len(a)))
    launched = launch.launchRaw(blockSize=(len(a), 1, 1), gridSize=(1, 1, 1)).numpy()
    tolerance = 2e-5 if kind == "float" else 0
    wrong = {
        expression: (a[i], b[i], inlined[i], expected[i])
        for expression, inlined, expected in zip(
            listed, module.every(a, b), launched.reshape(count, -1), strict=True
        )
        for i in np.flatnonzero(
            ~np.isclose(inlined.numpy(), expected, tolerance, tolerance, True)
        ).tolist()
    }
    assert not wrong


def test_floats(ad):
    values = [0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.0, 0.3, 2.0, np.inf, -np.inf, np.nan]
    compare(FLOATS, "float", "xy", ad.Float, values, values)


def test_finite_floats(ad):
    values = [0.5, -0.25, 1.5, -2.5, 3.0, 7.3, -6.0]
    compare(FINITE, "float", "xy", ad.Float, [0.0, *values], values)


def test_integers(ad):
    values = [1, -7, 9, 300, -70000, 2**31 - 1, 1 - 2**31]
    compare(INTEGERS, "int", "ab", ad.Int, [0, -1, *values], values)


def test_division_never_traps(ad):
    module = load("int2 divide(int a, int b) { return b == 0 ? int2(7) : int2(a / b, a % b); }")
    result = module.divide(ad.Int(5, -(2**31), -9), ad.Int(0, -1, 2))
    assert result.numpy().tolist() == [[7, -(2**31), -4], [7, 0, -1]]


SMOOTH = {
    **{f"{f}(x)": getattr(np, f) for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp")},
    **{f"{f}(x)": getattr(np, f) for f in ("exp2", "log", "log2", "log10", "sqrt")},
    **{f"a{f}(x)": getattr(np, f"arc{f}") for f in ("sin", "cos", "tan", "sinh", "tanh")},
    "acosh(x + 1)": lambda x: np.arccosh(x + 1),
    "rsqrt(x)": lambda x: x**-0.5,
    "(1 - x) / x": lambda x: (1 - x) / x,
    "atan2(x, x - 1)": lambda x: np.arctan2(x, x - 1),
    "pow(x, x)": lambda x: x**x,
    "pow(-x, 11)": lambda x: -(x**11),
    "abs(x - 0.5)": lambda x: abs(x - 0.5),
    "clamp(x, 0.3, 0.7)": lambda x: np.clip(x, 0.3, 0.7),
    "fmod(5 * x, x + 1)": lambda x: np.fmod(5 * x, x + 1),
    "frac(3 * x)": lambda x: 3 * x % 1,
    "smoothstep(0, 1, x)": lambda x: x * x * (3 - 2 * x),
    "normalize(float2(x, 1)).x": lambda x: x / np.hypot(x, 1),
    "float(double(x) * x)": np.square,
}


def test_derivatives_of_unmarked_code(ad):
    module = load(f"float[{len(SMOOTH)}] every(float x) {{ return {{{', '.join(SMOOTH)}}}; }}")
    check(
        lambda x: tuple(module.every(x)),
        lambda x: tuple(oracle(x) for oracle in SMOOTH.values()),
        ad.Float(0.2, 0.45, 0.8),
    )
