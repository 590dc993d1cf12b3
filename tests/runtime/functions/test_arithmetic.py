"""Every operator, conversion and library function: as a function, as a kernel, and in NumPy."""

import itertools
import re

import drjit as dr
import numpy as np
import pytest
from support import THREAD, load

import slang2drjit

pytestmark = pytest.mark.parity

REALS = {"half": "Float16", "float": "Float", "double": "Float64"}
SIZES = [0, 1e-30, 1e-7, 1e-3, 0.1, 0.5, 0.78, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, np.pi, 7, 10.9, 41]
SIZES += [82, 88.5, 127.9, 300, 709.5, 1023.9, 6e4, 123456.7, 1e9, 3e9, 1e19, 3e38, 1e100, 1.7e308]
SIZES += [16367173 * 2.0**72, np.inf]  # of all floats, the first is nearest to a multiple of pi/2
LINE = np.array([*SIZES, *np.negative(SIZES), np.nan])


def rounded_away(x):
    return np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x)


# The expression, its oracle, and how many ulps it may be off by.
OF_REALS = {
    "a + b": (np.add, 0),
    "a - b": (np.subtract, 0),
    "a * b": (np.multiply, 0),
    "a / b": (np.divide, 0),
    "a / real(41)": (lambda a: a / 41, 0),
    "floor(a / real(41))": (lambda a: np.floor((a / 41).astype(a.dtype)), None),
    "a * real(0)": (lambda a: a * 0, 0),
    "-a": (np.negative, 0),
    "abs(abs(a) > real(0) ? a : real(1))": (lambda a: abs(np.where(abs(a) > 0, a, 1)), 0),
    "fmod(a, b)": (np.fmod, 0),
    "a % b": (np.fmod, 0),
    "fmod(a, real(3))": (lambda a: np.fmod(a, 3), 0),
    "pow(a, b)": (np.power, 8),
    "pow(a, real(5))": (lambda a: a**5, 4),
    "atan2(a, b)": (np.arctan2, 4),
    "min(a, b)": (np.fmin, None),
    "max(a, b)": (np.fmax, None),
    "copysign(a, b)": (np.copysign, 0),
    "real(a < b) + real(2) * real(a == b) + real(4) * real(a != b) + real(8) * real(a >= b)": (
        lambda a, b: (a < b) + 2.0 * (a == b) + 4 * (a != b) + 8 * (a >= b),
        0,
    ),
    "round(a)": (lambda a: np.rint(a) if a.dtype == np.half else rounded_away(a), None),
    "saturate(a)": (lambda a: np.fmin(np.fmax(a, 0), 1), None),
    "rsqrt(a)": (lambda a: 1 / np.sqrt(a), 4),
    "rcp(a)": (lambda a: 1 / a, 0),
    "real(isnan(a)) + real(2) * real(isinf(a))": (lambda a: np.isnan(a) + 2.0 * np.isinf(a), 0),
    **{f"{f}(a)": (getattr(np, f), 0) for f in ("abs", "floor", "ceil", "trunc", "sqrt")},
    **{f"{f}(a)": (getattr(np, f), 4) for f in ("exp", "exp2", "log", "log2", "log10")},
    **{f"{f}(a)": (getattr(np, f), 4) for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        f"a{f}(a)": (getattr(np, f"arc{f}"), 4)
        for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}


def both_ways(ad, taken, given, expressions, a, b):
    """A row for each expression, from a function and from a kernel."""
    count, stores = len(expressions), ""
    for k, expression in enumerate(expressions):
        stores += f"r[{k}] = {expression};\n"
    module = load(f"""typealias real = {taken};
        void f(real a, real b, out {given} r[{count}]) {{ {stores} }}
        [CUDAKernel] void k(TensorView<real> a, TensorView<real> b, TensorView<{given}> y)
        {{
            {THREAD} if (i >= a.size(0)) return;
            {given} r[{count}]; f(a[i], b[i], r);
            for (uint n = 0; n < {count}; n++) y[n * a.size(0) + i] = r[n];
        }}""")
    rows = module.f(a, b)
    dr.eval(rows)
    y = module.k(a=a, b=b, y=dr.zeros(type(rows[0]), count * len(a))).autoLaunch(len(a))
    return {"function": [x.numpy() for x in rows], "kernel": y.numpy().reshape(count, -1)}


def is_normal_or_zero(x, dtype):
    return ~(abs(x) < np.finfo(dtype).tiny) | (x == 0)


@pytest.mark.parametrize("real", REALS)
@np.errstate(all="ignore")
def test_reals(ad, real):
    dtype, rng = np.dtype(real.replace("float", "single")), np.random.default_rng(0)
    scattered = rng.choice([-1, 1], (2, 3000)) * np.exp(rng.uniform(-6, [[25], [4]], (2, 3000)))
    a, b = np.hstack([np.transpose([*itertools.product(LINE, LINE)]), scattered]).astype(dtype)
    usable = is_normal_or_zero(a, dtype) & is_normal_or_zero(b, dtype)
    a, b, array, wrong = a[usable], b[usable], getattr(ad, REALS[real]), []
    for way, rows in both_ways(ad, real, real, list(OF_REALS), array(a), array(b)).items():
        for (expression, (oracle, ulps)), found in zip(OF_REALS.items(), rows, strict=True):
            exact = dtype if ulps is None else np.float64
            given = (a, b)[: getattr(oracle, "nin", 0) or oracle.__code__.co_argcount]
            wide = oracle(*(x.astype(exact) for x in given))
            expected = wide.astype(dtype)
            close = abs(found - wide) <= ((ulps or 0) + 0.5) * np.spacing(abs(expected)).astype(
                float
            )
            is_right = close | (found == expected) | (np.isnan(found) & np.isnan(expected))
            if ulps is not None and expression not in ("a + b", "a - b"):
                is_right &= (expected != 0) | (np.signbit(found) == np.signbit(expected))
            for k in np.flatnonzero(~is_right & is_normal_or_zero(wide, dtype))[:3]:
                wrong.append(
                    f"{way}: {expression} of {a[k]}, {b[k]}: {found[k]}, not {expected[k]}"
                )
    assert not wrong, "\n".join(wrong)


INTEGERS = {f"{s}int{n}_t": np.dtype(f"{s}int{n}") for s in ("", "u") for n in (8, 16, 32, 64)}


@pytest.mark.parametrize("real", REALS)
@np.errstate(all="ignore")
def test_conversions_to_integers_saturate(ad, real):
    x = LINE[:-1].astype(real.replace("float", "single"))
    array = getattr(ad, REALS[real])(x)
    expressions = [f"int64_t({name}(a))" for name in INTEGERS]
    expressions += [f"int64_t(vector<{name}, 2>(vector<real, 2>(b, a)).y)" for name in INTEGERS]
    for way, rows in both_ways(ad, real, "int64_t", expressions, array, array).items():
        for dtype, found in zip([*INTEGERS.values()] * 2, rows, strict=True):
            limits = np.iinfo(dtype)
            expected = [
                min(max(int(np.clip(v, -1e30, 1e30)), limits.min), limits.max)
                for v in x.astype(float)
            ]
            assert found.astype(dtype).tolist() == expected, f"{way}: {dtype}"


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# In Python's integers. `n` is b as the count of a shift, and `d` is b as a divisor.
OF_INTEGERS = {
    "a + b": lambda a, b, n, d: a + b,
    "a - b": lambda a, b, n, d: a - b,
    "a * b": lambda a, b, n, d: a * b,
    "-a": lambda a, b, n, d: -a,
    "~a ^ (a & b) | b": lambda a, b, n, d: ~a ^ (a & b) | b,
    "a / D": lambda a, b, n, d: quotient(a, d),
    "a % D": lambda a, b, n, d: a - d * quotient(a, d),
    "a / real(7)": lambda a, b, n, d: quotient(a, 7),
    "a << N": lambda a, b, n, d: a << n,
    "a >> N": lambda a, b, n, d: a >> n,
    "(vector<real, 2>(a) << vector<real, 2>(N)).y": lambda a, b, n, d: a << n,
    "min(a, b)": lambda a, b, n, d: min(a, b),
    "real(a < b)": lambda a, b, n, d: a < b,
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap(ad, name):
    limits, held = (
        np.iinfo(INTEGERS[name]),
        f"{name[: name.index('t') + 1]}{64 if '64' in name else 32}_t",
    )

    def wrapped(x):
        return (x - limits.min) % (1 << limits.bits) + limits.min

    line = {wrapped(x) for x in (0, 1, -1, 5, -7, 31, 32, 33, 63, 64, 100, limits.min, limits.max)}
    pairs = list(itertools.product(sorted(line), repeat=2))
    array = getattr(ad, held[:-2].title().replace("Ui", "UI"))
    a, b = (array(np.array(x, INTEGERS[held])) for x in zip(*pairs, strict=True))

    def written(expression):
        text = expression.replace("real", name).replace("N", f"(b & {name}(127))")
        text = text.replace("D", f"(b == {name}(0) || b == {name}(-1) ? {name}(3) : b)")
        return "real(" + re.sub(r"\b[ab]\b", rf"{name}(\g<0>)", text) + ")"

    found = both_ways(ad, held, held, [written(e) for e in OF_INTEGERS], a, b)
    for way, rows in found.items():
        for (expression, oracle), row in zip(OF_INTEGERS.items(), rows, strict=True):
            given = ((x, y, y & 127, 3 if y in (0, wrapped(-1)) else y) for x, y in pairs)
            assert row.tolist() == [wrapped(oracle(*x)) for x in given], f"{way}: {expression}"


def test_an_integer_divided_by_zero_is_all_ones(cpu):
    expressions = ["a / b", "a % b", "uint(a) / uint(b)", "uint8_t(a) % uint8_t(b)"]
    found = both_ways(cpu, "int", "int64_t", expressions, cpu.Int(7, 7), cpu.Int(0, 2))
    for way, rows in found.items():
        assert np.array(rows).tolist() == [[-1, 3], [-1, 1], [2**32 - 1, 3], [255, 1]], way


def test_a_python_number_divides_exactly(ad):
    x = 41 * np.arange(1, 2000, dtype=np.float32)
    module = load("float f(float a, float b) { return floor(a / b) + fmod(a, b); }")
    np.testing.assert_array_equal(module.f(ad.Float(x), 41.0).numpy(), x / 41)


def test_the_usual_hash_of_shaders(ad):
    x = np.float32(np.random.default_rng(0).uniform(1e5, 1e7, 1000))
    found = load("float f(float x) { return sin(x) * 43758.5453; }").f(ad.Float(x))
    np.testing.assert_allclose(found.numpy(), np.sin(np.float64(x)) * 43758.5453, atol=0.01)


@pytest.mark.parametrize("is_fast", [False, True])
@pytest.mark.parametrize("flag", [False, True])
def test_the_callers_fast_math_flag_is_left_as_it_was(cpu, is_fast, flag):
    module = slang2drjit.loadSource("float f(float x) { return x * exp(x); }", cudaFastMath=is_fast)
    with dr.scoped_set_flag(dr.JitFlag.FastMath, flag):
        assert module.f(cpu.Float(1, 1))[0] == pytest.approx(np.e, 1e-6)
        assert dr.flag(dr.JitFlag.FastMath) == flag
