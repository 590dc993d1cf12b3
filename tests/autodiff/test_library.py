"""Every function of Slang's arithmetic library, against differences of a float64 NumPy oracle."""

import itertools

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import Case, check_cases
from support import check, load

pytestmark = pytest.mark.parity

LINE = [-200, -20, -2.3, -0.7, -1e-4, 0, 1e-9, 1e-4, 0.3, 1.7, 20, 200, 3000, 1e25]
SMALL = [x for x in LINE if abs(x) < 3]
NONZERO = [x for x in LINE if x]
POSITIVE = [x for x in LINE if x > 0]
UNIT = [x for x in LINE if abs(x) < 1] + [-0.99, 0.99]
BETWEEN = [-20.3, -2.3, -0.7, 0.3, 1.7, 20.3]  # the integers and their halves


def grid(*axes):
    return list(itertools.product(*axes))


PAIRS = grid([-2.3, 0, 0.7, 300], [-2.3, 0, 0.7, 250])
TRIPLES = grid([-2.3, 0, 0.7], [-1.5, 0.25], [-0.5, 0.4, 30])
POWERS = grid([1e-9, 1e-4, 0.3, 1, 200], [-1.5, 0, 0.5, 1, 2])


def power(x, y):
    """Only whole powers of a number below zero exist, so the exponent has no slope there."""
    return x**y if x > 0 else x ** round(y)


def smoothstep(low, high, x):
    t = np.clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


# name: oracle, points, and the forms that Slang has besides the scalar one
ELEMENTWISE = {
    "abs": (abs, LINE, "vm"),
    "fabs": (abs, LINE, "v"),
    "saturate": (lambda x: np.clip(x, 0, 1), NONZERO, "vm"),
    "frac": (lambda x: x % 1, BETWEEN, "vm"),
    "fract": (lambda x: x % 1, BETWEEN, "v"),
    "floor": (np.floor, BETWEEN, "vm"),
    "ceil": (np.ceil, BETWEEN, "vm"),
    "round": (np.round, BETWEEN, "vm"),
    "rint": (np.rint, BETWEEN, "v"),
    "trunc": (np.trunc, BETWEEN, "vm"),
    "radians": (np.radians, LINE, "vm"),
    "degrees": (np.degrees, LINE, "vm"),
    "exp": (np.exp, LINE, "vm"),
    "exp2": (np.exp2, LINE, "vm"),
    "exp10": (lambda x: 10**x, SMALL, "v"),
    "log": (np.log, POSITIVE, "vm"),
    "log2": (np.log2, POSITIVE, "vm"),
    "log10": (np.log10, POSITIVE, "vm"),
    "sqrt": (np.sqrt, POSITIVE, "vm"),
    "rsqrt": (lambda x: x**-0.5, POSITIVE, "vm"),
    "rcp": (lambda x: 1 / x, NONZERO, "vm"),
    "sin": (np.sin, LINE[:-2], "vm"),
    "cos": (np.cos, LINE[:-2], "vm"),
    "tan": (np.tan, LINE[:-2], "vm"),
    "sinpi": (lambda x: np.sin(np.pi * x), SMALL, "v"),
    "cospi": (lambda x: np.cos(np.pi * x), SMALL, "v"),
    "tanpi": (lambda x: np.tan(np.pi * x), SMALL, "v"),
    "sinh": (np.sinh, LINE, "vm"),
    "cosh": (np.cosh, LINE, "vm"),
    "tanh": (np.tanh, LINE, "vm"),
    "asin": (np.arcsin, UNIT, "vm"),
    "acos": (np.arccos, UNIT, "vm"),
    "atan": (np.arctan, LINE, "vm"),
    "asinh": (np.arcsinh, LINE, "vm"),
    "acosh": (np.arccosh, [1.01, 1.7, 20, 3000, 1e25], "vm"),
    "atanh": (np.arctanh, UNIT, "vm"),
    "atan2": (np.arctan2, grid([-300, -1e-3, 1e-25, 2, 1e25], [-300, -2, 1e-25, 1e-3]), "vm"),
    "pow": (
        power,
        POWERS + grid([-200, -2, -1e-4], [-1, 0, 2, 3]) + [(0, 0), (0, 1), (0, 2)],
        "vm",
    ),
    "powr": (power, POWERS, "v"),
    "fmod": (np.fmod, grid([-7.3, 0.2, 7.3], [-2, 0.75, 30]), "vm"),
    "ldexp": (lambda x, y: x * 2**y, grid([-2, 0, 3], [-2.5, 0, 3]), "vm"),
    "divide": (np.divide, grid([-2, 0, 300], [-2.5, 1e-3, 300, 1e25]), "v"),
    "copysign": (np.copysign, grid([-2, 3], [-1, 4]), "v"),
    "fdim": (lambda x, y: max(x - y, 0), grid([-2, 3], [-1, 4]), "v"),
    "step": (lambda y, x: float(x >= y), grid([-2, 3], [-1, 4]), "vm"),
    "min": (min, PAIRS, "vm"),
    "max": (max, PAIRS, "vm"),
    "fmin": (min, PAIRS, "v"),
    "fmax": (max, PAIRS, "v"),
    **{f"{f}min3": (min, TRIPLES, "v") for f in ("", "f")},
    **{f"{f}max3": (max, TRIPLES, "v") for f in ("", "f")},
    **{f"{f}median3": (lambda *x: np.median(x), TRIPLES, "v") for f in ("", "f")},
    "clamp": (np.clip, grid([-20, 0, 0.7, 20], [-1.5, 0.25], [0.5, 3]), "vm"),
    "lerp": (lambda x, y, s: x + (y - x) * s, TRIPLES, "vm"),
    "mad": (lambda x, y, z: x * y + z, TRIPLES, "vm"),
    "fma": (lambda x, y, z: x * y + z, TRIPLES, "vm"),
    "smoothstep": (smoothstep, grid([-2.3, 0], [-1.5, 2], [-20, -2, -0.5, 0.5, 30]), "vm"),
}

U, V, W = "real3(a, b, c)", "real3(c, real(2) * a, b - a)", "real3(1, -2, 3)"
M = f"real3x3({U}, {V}, real3(b, 1, a * c))"
WEIGHTS = np.array([1, -2, 3])


def vectors(oracle):
    def of_scalars(a, b, c):
        u, v = np.array([a, b, c]), np.array([c, 2 * a, b - a])
        result = oracle(u, v, np.array([u, v, [b, 1, a * c]]))
        return result @ WEIGHTS if np.ndim(result) else result

    return of_scalars


def refract(i, n, eta):
    k = 1 - eta**2 * (1 - (n @ i) ** 2)
    return 0 * i if k < 0 else eta * i - (eta * (n @ i) + np.sqrt(k)) * n


SPACE = [(0.5, -1.25, 2), (-0.25, 0, 0.5), (0.125, 0.25, -0.125)]
SHORT = [*SPACE, (2e-5, 1e-5, -3e-5), (1e9, 0, -2e9)]
norm = np.linalg.norm
# expression: oracle, points
OTHERS = {
    "a + b - c": (lambda a, b, c: a + b - c, TRIPLES),
    "-a * b / c": (lambda a, b, c: -a * b / c, TRIPLES),
    f"length({U})": (vectors(lambda u, v, m: norm(u)), [*SHORT, (0, 0, 0)]),
    f"distance({U}, {V})": (vectors(lambda u, v, m: norm(u - v)), [*SHORT, (0, 0, 0)]),
    f"dot(normalize({U}), {W})": (vectors(lambda u, v, m: u / norm(u)), SHORT),
    f"dot({U}, {V})": (vectors(lambda u, v, m: u @ v), SPACE),
    f"dot(cross({U}, {V}), {W})": (vectors(lambda u, v, m: np.cross(u, v)), SPACE),
    f"dot(reflect({U}, {V}), {W})": (vectors(lambda u, v, m: u - 2 * (u @ v) * v), SPACE),
    f"dot(refract({U}, {V}, c), {W})": (vectors(lambda u, v, m: refract(u, v, u[2])), SPACE),
    f"dot(faceforward({U}, {V}, {W}), {W})": (
        vectors(lambda u, v, m: u if v @ WEIGHTS < 0 else -u),
        SPACE,
    ),
    f"determinant({M})": (vectors(lambda u, v, m: np.linalg.det(m)), SPACE),
    f"dot(mul({M}, {U}), {W})": (vectors(lambda u, v, m: m @ u), SPACE),
    f"dot(mul({U}, {M}), {W})": (vectors(lambda u, v, m: u @ m), SPACE),
    f"dot(mul({M}, transpose({M}))[2], {W})": (vectors(lambda u, v, m: (m @ m.T)[2]), SPACE),
    "waves(a)": (lambda a: np.sin(a) + 2 * np.cos(a), SMALL),
    # An infinite slope, times no change at all, is no change.
    "acos(clamp(a, real(-1), real(1)))": (lambda a: np.arccos(np.clip(a, -1, 1)), [-2, 0.5, 2]),
    "sqrt(max(a, real(0)))": (lambda a: np.sqrt(max(a, 0)), [-2, 0.5]),
    "sqrt(a * a)": (abs, [0, -2]),
    "pow(saturate(a), real(0.5))": (lambda a: np.clip(a, 0, 1) ** 0.5, [-2, 0.25]),
    "copysign(a, real(0))": (abs, [-2, 3]),
}
WAVES = "real waves(real a) { real s, c; sincos(a, s, c); return s + real(2) * c; }"
FORMS = {
    "s": "return {name}({scalars});",
    "v": "let r = {name}({vectors}); return real(0.25) * r.x + real(0.75) * r.y;",
    "m": "let r = {name}({matrices}); return real(0.25) * r[0][1] + real(0.75) * r[1][0];",
}
TYPES = {"half": (np.float16, 2e-2), "float": (np.float32, 1e-4), "double": (np.float64, 1e-6)}


# Vector and matrix rules are made from the scalar ones in a few ways; these names cover each way.
SAMPLED = {"abs", "saturate", "tanh", "min", "clamp", "lerp", "pow", "sqrt", "smoothstep", "step"}


def cases(forms):
    for name, (oracle, points, offered) in ELEMENTWISE.items():
        offered = offered if name in SAMPLED else ""
        names = "abc"[: np.size(points[0])]
        arguments = {
            "scalars": ", ".join(names),
            "vectors": ", ".join(f"real2({x})" for x in names),
            "matrices": ", ".join(f"real2x2({x})" for x in names),
        }
        for form in forms:
            if form in "s" + offered:
                yield FORMS[form].format(name=name, **arguments), oracle, points
    for expression, (oracle, points) in OTHERS.items() if "s" in forms else ():
        yield f"return {expression};", oracle, points


def differences(oracle, point):
    """Slopes by central differences, and how far rounding can have moved them."""
    steps = 1e-6 * np.where(point, np.abs(point), np.abs(point).max() or 1)
    ends = np.array([[oracle(*(point + s)), oracle(*(point - s))] for s in np.diag(steps)])
    return (ends[:, 0] - ends[:, 1]) / (2 * steps), 1e-14 * np.abs(ends).max() / steps


def lanes(chosen, dtype):
    """The points at which the type can hold the arguments, the value and the slopes."""
    limits = np.finfo(dtype)
    for which, (body, oracle, points) in enumerate(chosen):
        for written in points:
            point = np.atleast_1d(written).astype(dtype).astype(np.float64)
            if ((point == 0) != (np.atleast_1d(written) == 0)).any():
                continue
            slopes, noise = differences(oracle, point)
            sizes = [*point, oracle(*point), *slopes]
            if "real3" in body and point.any():  # these square their arguments
                sizes += [point @ point, 1 / (point @ point)]
            if (np.abs(sizes) < limits.max / 4).all():
                yield which, *(np.pad(x, (0, 3 - len(point))) for x in (point, slopes, noise))


@pytest.mark.parametrize(
    ("way", "real", "forms"),
    [
        ("kernel", "float", "svm"),
        ("kernel", "half", "s"),
        ("kernel", "double", "s"),
        ("function", "float", "svm"),
        ("function", "half", "s"),
        ("function", "double", "s"),
        ("unmarked", "float", "svm"),
    ],
)
def test_slopes(batch, way, real, forms):
    dtype, tolerance = TYPES[real]
    chosen = list(cases(forms))
    with np.errstate(all="ignore"):
        which, points, expected, noise = map(np.array, zip(*lanes(chosen, dtype), strict=True))
    assert set(which) == set(range(len(chosen)))
    helpers = WAVES if way == "unmarked" else f"[Differentiable] {WAVES}"
    built = batch(way, real, [body for body, _, _ in chosen], helpers)
    # A vector's slopes are sums of terms as large as the largest of them.
    is_sum = np.array(["real3" in chosen[n][0] for n in which])[:, None]
    scale = np.where(is_sum, np.abs(expected).max(1, keepdims=True), np.abs(expected))
    floor = max(np.finfo(dtype).tiny, 10 * np.finfo(dtype).eps * 1e-2 if real == "half" else 1e-11)
    wrong = []
    for mode in ("forward", "backward"):
        slopes = built.slopes(mode, which, points.T, (0 * which, 0 * which)).T
        allowed = (
            tolerance * scale + noise + np.where(scale > 1e-30, 0, floor) + np.finfo(dtype).tiny
        )
        for lane in np.flatnonzero(~(np.abs(slopes - expected) <= allowed).all(1)):
            body = chosen[which[lane]][0]
            wrong.append(f"{mode}: {body} at {points[lane]}: {slopes[lane]}, not {expected[lane]}")
    assert not wrong, "\n".join(wrong)


def refract_scalar(i, n, eta):
    return eta * i - (eta * n * i + np.sqrt(1 - eta**2 * (1 - (n * i) ** 2))) * n


# Slang has no derivative for these. The oracles take the four lanes of a wave, and i is 3.
NOT_IN_SLANG = {
    "modf(a, b)": lambda a, b: np.modf(a)[0],
    "frexp(a, i)": lambda a, b: np.frexp(a)[0],
    "ldexp(a, i)": lambda a, b: 8 * a,
    "nextafter(a, b)": lambda a, b: a,
    "length(a)": lambda a, b: abs(a),
    "distance(a, b)": lambda a, b: abs(a - b),
    "normalize(a)": lambda a, b: np.sign(a),
    "reflect(a, b)": lambda a, b: a - 2 * a * b * b,
    "refract(a, b, b)": lambda a, b: refract_scalar(a, b, b),
    "dot(a, b)": lambda a, b: a * b,
    "WaveActiveSum(a)": lambda a, b: a.sum(),
    "WaveActiveProduct(a)": lambda a, b: a.prod(),
    "WaveActiveMax(a)": lambda a, b: a.max(),
    "WavePrefixSum(a)": lambda a, b: np.cumsum(a) - a,
    "WaveReadLaneAt(a, 1)": lambda a, b: a[1],
    "WaveReadLaneFirst(a)": lambda a, b: a[0],
}


@pytest.mark.parametrize(
    ("way", "calls"),
    [
        pytest.param("kernel", list(NOT_IN_SLANG), id="kernel"),
        pytest.param(
            "function", [call for call in NOT_IN_SLANG if "Wave" not in call], id="function"
        ),
    ],
)
def test_functions_that_slang_has_no_derivative_for(ad, way, calls):
    functions = (
        f"[Differentiable] float f{n}(float a, float b, int i) {{ return a + {call}; }}"
        for n, call in enumerate(calls)
    )
    source = f"""{" ".join(functions)}
        [CUDAKernel] [Differentiable] void k(DiffTensorView a, DiffTensorView b, DiffTensorView y)
        {{
            uint i = cudaThreadIdx().x;
            {" ".join(f"y[{4 * n} + i] = f{n}(a[i], b[i], 3);" for n in range(len(calls)))}
        }}"""

    def run(a, b):
        if way == "function":
            return dr.concat([getattr(load(source), f"f{n}")(a, b, 3) for n in range(len(calls))])
        launch = load(source).k(a=a, b=b, y=dr.zeros(ad.Float, 4 * len(calls)))
        return launch.launchRaw((4, 1, 1), (1, 1, 1))

    def oracle(a, b):
        return np.concatenate([a + NOT_IN_SLANG[call](a, b) for call in calls])

    check(run, oracle, ad.Float(0.7, -1.3, 2.6, 1.1), ad.Float(0.4, 0.6, -0.3, 0.8))


def test_inline_cuda_that_is_plain_arithmetic_is_read_as_cpp_reads_it(batch):
    helpers = """
    float octal(float v) { __intrinsic_asm "(010 * $0)"; }
    float mixed(float v, float w) { __intrinsic_asm "($0 > $1 ? $0 * $0 / 2 + 1 / 2 : -$1)"; }"""
    cases = [
        Case("return octal(a + b);", 40, (8, 8)),
        Case("return mixed(a, b) + mixed(b, c);", -0.5, (3, 0, -1)),
    ]
    check_cases(batch, "unmarked", cases, helpers)
