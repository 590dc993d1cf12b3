"""Replacements for the library functions whose derivative Slang gets wrong or lacks.

Slang lets nobody change a derivative of its own. So each replacement is an overload with the same
signature and a higher `[OverloadRank]`, which Slang consults last: a user's function, or anything
else of that name, is chosen as it was before. Values still come from the stock function, through
an alias that is declared while that is the only candidate.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Rule(NamedTuple):
    """An elementwise function's slope in each parameter, where `r` is its result."""

    slopes: dict[str, str]
    setup: str = ""
    has_matrix_form: bool = False


class Replacement(NamedTuple):
    aliases: str
    overloads: str


def _shared(*names: str) -> Rule:
    """The result is one of the arguments. Those that tie share the derivative, as in `max`."""
    picked = {name: f"select(r == {name}, T(1), T(0))" for name in names}
    setup = f"T ties = max({' + '.join(picked.values())}, T(1));"
    return Rule({name: f"{is_picked} / ties" for name, is_picked in picked.items()}, setup)


_POWER = {
    "x": "select(y == T(0) || (x == T(0) && y < T(1)) || isnan(r), T(0), y * pow(x, y - T(1)))",
    "y": "select(x > T(0), r, T(0)) * log(select(x > T(0), x, T(1)))",
}
_PI = "__realCast<T>(3.14159265358979323846l)"
_RULES = {
    # Slang's are wrong for some arguments.
    "pow": Rule(_POWER, "", True),
    # At zero this keeps Slang's finite slope, on which code like sqrt(dot(v, v)) relies.
    "sqrt": Rule({"x": "T(0.5) / select(x > T(0), r, T(3.1622776e-4))"}, "", True),
    "rcp": Rule({"x": "-r * r"}, "", True),
    "fmod": Rule({"x": "T(1)", "y": "(r - x) / y"}, "", True),
    "copysign": Rule({"x": "select(x == T(0), T(0), select(r == x, T(1), T(-1)))", "y": ""}),
    "asin": Rule({"x": "rsqrt((T(1) - x) * (T(1) + x))"}, "", True),
    "acos": Rule({"x": "-rsqrt((T(1) - x) * (T(1) + x))"}, "", True),
    "acosh": Rule({"x": "rsqrt(x - T(1)) * rsqrt(x + T(1))"}, "", True),
    "asinh": Rule(
        {"x": "s * rsqrt((x * s) * (x * s) + s * s)"}, "T s = T(1) / max(abs(x), T(1));", True
    ),
    "atan2": Rule(
        {"y": "v / size", "x": "-u / size"},
        "T s = max(abs(x), abs(y)); s = select(s > T(0), s, T(1)); T u = y / s, v = x / s;"
        "T size = select(x == T(0) && y == T(0), T(1), u * u + v * v) * s;",
        True,
    ),
    # Slang has none.
    "smoothstep": Rule(
        {"low": "s * (t - T(1))", "high": "-s * t", "x": "s"},
        "T width = select(high == low, T(1), high - low);"
        "T t = select(high == low, T(0), saturate((x - low) / width));"
        "T s = T(6) * t * (T(1) - t) / width;",
        True,
    ),
    "powr": Rule(_POWER),
    "exp10": Rule({"x": "r * __realCast<T>(2.30258509299404568402l)"}),
    "ldexp": Rule({"x": "exp2(y)", "y": "r * __realCast<T>(0.69314718055994530942l)"}, "", True),
    "sinpi": Rule({"x": f"{_PI} * cospi(x)"}),
    "cospi": Rule({"x": f"-{_PI} * sinpi(x)"}),
    "tanpi": Rule({"x": f"{_PI} * (T(1) + r * r)"}),
    "divide": Rule({"x": "T(1) / y", "y": "-r / y"}),
    "fabs": Rule({"x": "select(x == T(0), T(0), select(x > T(0), T(1), T(-1)))"}),
    "fdim": Rule({"x": "select(x > y, T(1), T(0))", "y": "select(x > y, T(-1), T(0))"}),
    "fract": Rule({"x": "T(1)"}),
    "rint": Rule({"x": ""}),
    "step": Rule({"y": "", "x": ""}, "", True),
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), Rule({"x": ""}, "", True)),
    **dict.fromkeys(("fmin", "fmax"), _shared("x", "y")),
    **dict.fromkeys(
        ("min3", "max3", "median3", "fmin3", "fmax3", "fmedian3"), _shared("x", "y", "z")
    ),
}

_REAL = "T : __BuiltinFloatingPointType"
_OF_VECTOR, _VECTOR = f"<{_REAL}, let N : int>", "vector<T, N>"
_OVERLOAD = "[OverloadRank(1)] [__readNone] [PreferRecompute]"
_RULE = "[Differentiable] [PreferRecompute]"


def _with_rules(name: str, generic: str, result: str, parameters: dict[str, str]) -> Replacement:
    """The overload of `name` whose derivatives are `s2d_forward_name` and `s2d_backward_name`."""
    head = f"{generic}({', '.join(f'{type_} {p}' for p, type_ in parameters.items())})"
    arguments = ", ".join(parameters)
    return Replacement(
        f"[__readNone] [ForceInline] {result} s2d_stock_{name}{head}"
        f" {{ return {name}({arguments}); }}\n",
        f"{_OVERLOAD} [ForwardDerivative(s2d_forward_{name})]"
        f" [BackwardDerivative(s2d_backward_{name})]"
        f" {result} {name}{head} {{ return s2d_stock_{name}({arguments}); }}\n",
    )


def _elementwise(name: str, rule: Rule) -> Replacement:
    names = list(rule.slopes)
    aliases, text = _with_rules(name, f"<{_REAL}>", "T", dict.fromkeys(names, "T"))
    start = "".join(f"T {p} = d{p}.p; " for p in names)
    start += f"T r = {name}({', '.join(names)}); {rule.setup}"
    terms = [f"s2d_chain({s}, s2d_real<T>(d{p}.d))" for p, s in rule.slopes.items() if s]
    text += (
        f"{_RULE} DifferentialPair<T> s2d_forward_{name}<{_REAL}>"
        f"({', '.join(f'DifferentialPair<T> d{p}' for p in names)})"
        f" {{ {start} return diffPair(r, s2d_differential({' + '.join(terms) or 'T(0)'})); }}\n"
        f"[PreferRecompute] void s2d_backward_{name}<{_REAL}>"
        f"({''.join(f'inout DifferentialPair<T> d{p}, ' for p in names)}T.Differential d)"
        f" {{ {start} "
    )
    for p, slope in rule.slopes.items():
        gradient = f"s2d_chain({slope}, s2d_real<T>(d))" if slope else "T(0)"
        text += f"d{p} = diffPair({p}, s2d_differential({gradient})); "
    text += "}\n"
    forms = [(_OF_VECTOR, _VECTOR), (f"<{_REAL}, let N : int, let M : int>", "matrix<T, N, M>")]
    for generic, type_ in forms[: 1 + rule.has_matrix_form]:
        text += (
            f"{_OVERLOAD} [Differentiable] {type_} {name}{generic}"
            f"({', '.join(f'{type_} {p}' for p in names)}) {{ {type_} r;"
            f" [ForceUnroll] for (int i = 0; i < N; i++)"
            f" r[i] = {name}({', '.join(f'{p}[i]' for p in names)}); return r; }}\n"
        )
    return Replacement(aliases, text)


def _of_vector(name: str, result: str, tangent: str, gradient: str) -> Replacement:
    """Slang's go through its square root, and so are too small for vectors shorter than 3e-4."""
    aliases, text = _with_rules(name, _OF_VECTOR, result, {"x": _VECTOR})
    start = (
        "T size = length(x.p); T divisor = select(size > T(0), size, T(1));"
        f"T live = select(size > T(0), T(1), T(0)); {_VECTOR} unit = x.p / divisor;"
    )
    return Replacement(
        aliases,
        f"{text}{_RULE} DifferentialPair<{result}> s2d_forward_{name}{_OF_VECTOR}"
        f"(DifferentialPair<{_VECTOR}> x) {{ {start} return diffPair({name}(x.p), {tangent}); }}\n"
        f"[PreferRecompute] void s2d_backward_{name}{_OF_VECTOR}"
        f"(inout DifferentialPair<{_VECTOR}> x, {result}.Differential d)"
        f" {{ {start} x = diffPair(x.p, {gradient}); }}\n",
    )


def _composed(name: str, result: str, parameters: str, value: str) -> Replacement:
    declared = ", ".join(f"{_VECTOR} {p}" for p in parameters.split())
    head = f"{_OVERLOAD} [Differentiable] {result} {name}{_OF_VECTOR}({declared})"
    return Replacement("", f"{head} {{ return {value}; }}\n")


def _barrier(name: str) -> Replacement:
    """Slang leaves barriers out of the reverse sweep, where gradients flow back across them."""
    return Replacement(
        f"void s2d_stock_{name}() {{ {name}(); }}\n",
        f"[OverloadRank(1)] [ForwardDerivative(s2d_again_{name})]"
        f" [BackwardDerivative(s2d_again_{name})] void {name}() {{ s2d_stock_{name}(); }}\n"
        f"void s2d_again_{name}() {{ s2d_stock_{name}(); }}\n",
    )


def _load_uniform(view: str) -> str:
    """The lower rank gives way to a user's own extension."""
    head = "[OverloadRank(-1)] [Differentiable] [NoDiffThis] T loadUniform"
    return (
        f"extension<{_REAL}> {view} {{ {head}(uint i) {{ return load(i); }}"
        f" {head}<let N : int>(vector<uint, N> i) {{ return load(i); }} }}\n"
    )


BARRIERS = (
    *(f"{memory}MemoryBarrierWithGroupSync" for memory in ("Group", "Device", "All")),
    *(f"{memory}MemoryBarrierWithWaveSync" for memory in ("Group", "All")),
)
READ_VIEW_LOAD = "loadUniform, in plain functions"
_ACROSS = "({0} - unit * dot(unit, {0})) * live / divisor"
_REPLACEMENTS = {
    **{name: _elementwise(name, rule) for name, rule in _RULES.items()},
    **{name: _barrier(name) for name in BARRIERS},
    "length": _of_vector(
        "length", "T", "s2d_differential(dot(unit, x.d))", "unit * s2d_real<T>(d)"
    ),
    "normalize": _of_vector("normalize", _VECTOR, _ACROSS.format("x.d"), _ACROSS.format("d")),
    "distance": _composed("distance", "T", "x y", "length(x - y)"),
    "faceforward": _composed("faceforward", _VECTOR, "n i ng", "dot(ng, i) < T(0) ? n : -n"),
    READ_VIEW_LOAD: Replacement("", _load_uniform("S2DReadDiffTensorView<T, AtomicAdd>")),
}
_WORD = re.compile(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|(\w+)')


def mentioned(texts: Iterable[str]) -> set[str]:
    """The replaced names that occur in `texts`, and those that their replacements call."""
    names = {word for text in texts for word in _WORD.findall(text)} & _REPLACEMENTS.keys()
    while True:
        called = {word for name in names for word in _WORD.findall(_REPLACEMENTS[name].overloads)}
        if not (more := (called & _REPLACEMENTS.keys()) - names):
            return names
        names |= more


def modules(names: Iterable[str]) -> Replacement:
    """Two built-in modules, to be added in this order. No name may be added twice."""
    chosen = [_REPLACEMENTS[name] for name in sorted(names)]
    return Replacement("".join(r.aliases for r in chosen), "".join(r.overloads for r in chosen))
