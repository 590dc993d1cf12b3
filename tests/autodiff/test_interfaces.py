"""Interface values whose type is chosen at run time, which Slang keeps as integer words."""

import numpy as np
import pytest
from autodiff.checks import both_ways
from support import THREAD, check, load

pytestmark = pytest.mark.parity
both_marks = pytest.mark.parametrize("mark", ["[Differentiable]", ""], ids=["marked", "unmarked"])

X, Y = [0.3, 0.7, 1.4], [0.9, 0.2, 0.55]
# The fields of a lobe, how it reads y from them, and their values.
ONE = ("float r;", "r", "{ y }")
COUNTED = ("int n; float r;", "r", "{ 3, y }")
PAIR = ("float2 r;", "r.y", "{ float2(x, y) }")
DOUBLE = ("double r;", "float(r)", "{ double(y) }")
CHOICES = {
    "branch": "ILobe l; if (x > 0.5) l = a; else l = b; return l.eval(x);",
    "array": "ILobe l[2] = { b, a }; return l[x > 0.5 ? 1 : 0].eval(x);",
    "helper": "return pick(a, b, x).eval(x);",
    "loop": """ILobe l = b;
        [MaxIters(4)] for (int i = 0; i < int(2 * x); i++) l = a;
        return l.eval(x);""",
}


def lobes(first, second, choice="branch", mark="[Differentiable]"):
    kernel = f"""[CUDAKernel] @ void k(DiffTensorView x, DiffTensorView y, DiffTensorView z)
        {{ {THREAD} if (i < 3) z[i] = f(x[i], y[i]); }}"""
    source = f"""
        interface ILobe : IDifferentiable {{ @ float eval(float x); }}
        struct A : ILobe {{ {first[0]} @ float eval(float x) {{ return {first[1]} * x * x; }} }};
        struct B : ILobe {{ {second[0]} @ float eval(float x) {{ return {second[1]} * x; }} }};
        @ ILobe pick(A a, B b, float x) {{ if (x > 0.5) return a; return b; }}
        @ float f(float x, float y) {{ A a = {first[2]}; B b = {second[2]}; {CHOICES[choice]} }}
        {kernel}"""
    return load(source.replace("@", mark))


def exact(x, y):
    return np.where(x > 0.5, y * x * x, y * x)


@both_marks
@pytest.mark.parametrize("choice", CHOICES)
def test_a_function_differentiates_the_fields(ad, mark, choice):
    check(lobes(ONE, PAIR, choice, mark).f, exact, ad.Float(X), ad.Float(Y))


def test_a_kernel_with_types_of_one_size(ad):
    kernel = lobes(COUNTED, PAIR).k
    check(lambda x, y: kernel(x=x, y=y).autoLaunch(), exact, ad.Float(X), ad.Float(Y))


@pytest.mark.parametrize("types", [(ONE, PAIR), (PAIR, ONE), (ONE, DOUBLE)])
def test_a_kernel_with_types_of_two_sizes(ad, types):
    kernel = lobes(*types).k
    check(lambda x, y: kernel(x=x, y=y).autoLaunch(), exact, ad.Float(X), ad.Float(Y))


@both_ways
def test_unmarked_code_with_a_double_among_the_fields(cpu, way):
    module = lobes(ONE, DOUBLE, mark="")
    call = module.f if way == "function" else lambda x, y: module.k(x=x, y=y).autoLaunch()
    check(call, exact, cpu.Float(X), cpu.Float(Y))


def test_the_bits_of_a_float_carry_its_derivative(ad):
    module = load("""
        float f(ByteAddressBuffer words, float x)
        {
            uint bits = x > 0.5 ? words.Load(4) : uint(asint(x * x));
            return x * asfloat(bits) + float(asuint(detach(asfloat(bits))) >> 31);
        }""")
    check(module.f, lambda w, x: x * np.where(x > 0.5, w[1], x * x), ad.Float(2, 3), ad.Float(X))
