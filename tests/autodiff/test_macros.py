"""Derivatives are mended and checked in the code that the preprocessor makes, at its own lines."""

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import both_ways
from support import THREAD, check, load, tracked

import slang2drjit
from slang2drjit import GradientError

pytestmark = pytest.mark.parity

FILES = {
    "marks.h": """#ifndef MARKS_H /* a comment that
        goes on */
        #define MARKS_H
        #define TEXT(code) #code
        #define DIFF [Differentiable]
        #define API public DIFF
        #define JOIN(a, b) a##b
        #define PICK(name) name
        #define NAMED(a, b) JOIN(a, b)
        void constant(int k, out float u) { u = k; }
        #endif""",
    "once.h": "#pragma once\nDIFF float twice(float x) { return 2 * x; }",
    "undefine.h": "#undef SCALE",
    # Included twice, as different code.
    "power.h": """#include "marks.h"
        struct NAMED(Unused, N) { float x; }
        DIFF float NAMED(power, N)(float x) // Slang needs the line break before this
        { float u = x; constant(N, u); return pow(x, u); }
        #undef N""",
    "lib/soft_plus.slang": """#include "../marks.h"
        #define N 5
        API float softPlus(float x) { float u = x; constant(N, u); return log(u + exp(x)); }""",
    "main.slang": f"""#language slang 2026
        #include "marks.h"
        #include "marks.h"
        #include "once.h"
        #include "once.h"
        #define LIBRARY lib.soft_plus
        import LIBRARY;
        #define N 2
        #include "power.h"
        #define N 3
        #include "power.h"
        #include "undefine.h"
        #define SET(place, value) place = value
        #define KERNEL(Input) [CUDAKernel] DIFF void scaled(Input x, DiffTensorView y) \\
            {{ {THREAD} if (i < y.size(0)) y[i] = f(x[i]); }}
        int two() {{ return getStringHash(TEXT(a;
            b)) == getStringHash("a; b") ? 2 : 0; }}
        #line 100
        #include "once.h"
        DIFF float f(float x)
        {{
            float SCALE = __LINE__, total = PICK(JOIN)
                (power,
                 2)(x) + power3(x);
            float2 g[2] = {{}};
            SET(g[0].y,
                softPlus(x)); SET(g[1], float2(twice(x)));
        #if SHIFT > 1
            total += (SHIFT >> 1) * two() * exp(x)
        #else
            total -= (x
        #endif
            ;
            return SCALE * total + g[0].x + g[0].y * g[1].x;
        }}
        KERNEL(DiffTensorView)
        KERNEL(TensorView<int>)""",
}


def expected(x):
    return 103 * (x**2 + x**3 + 12 * np.exp(x)) + np.log(5 + 3 * np.exp(x)) * 2 * x


@pytest.mark.parametrize("way", ["kernel", "function"])
def test_a_module_of_macros_and_headers(ad, way, tmp_path):
    (tmp_path / "lib").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    module = slang2drjit.loadModule(
        tmp_path / "main.slang",
        defines={"SCALE": 0, "exp": "3*exp"},
        extraSlangFlags=["-DSHIFT=4"],
    )
    call = module.f if way == "function" else lambda x: module.scaled(x=x).autoLaunch()
    check(call, expected, ad.Float(0.5, 1.5))


LOSSES = """#define DIFF [Differentiable]
// #define PLAIN [Differentiable]
#define PLAIN
#define BLOCK(code) { code }
#if 0
[Differentiable]
#endif
PLAIN void square(float x, out float y) { y = x * x; }
DIFF float f(float x)
{
    float y = 0;
    BLOCK(y = 1;
          y += 1;
          square(x, y);)
    return y;
}
"""


KERNEL = f"""
[CUDAKernel] [Differentiable] void k(DiffTensorView x, DiffTensorView y)
{{ {THREAD} if (i < y.size(0)) y[i] = f(x[i]); }}"""


def called(module, way):
    return module.f if way == "function" else lambda x: module.k(x=x).autoLaunch()


@both_ways
def test_a_callee_whose_mark_the_preprocessor_removes(cpu, way):
    check(called(load(LOSSES + KERNEL), way), np.square, cpu.Float(2))


@both_ways
def test_an_unmarked_callee_in_a_second_reading_of_a_header(cpu, way, tmp_path):
    (tmp_path / "step.h").write_text("""void NAME(float x, out float y, int unused) { y = x; }
        [Differentiable] float NAME(float x) { float y; NAME(x, y, 0); return y; }
        #undef NAME""")
    (tmp_path / "main.slang").write_text(f"""#define NAME first
        #include "step.h"
        #define NAME second
        #include "step.h"
        [Differentiable] float f(float x) {{ return second(x); }} {KERNEL}""")
    module = slang2drjit.loadModule(tmp_path / "main.slang")
    check(called(module, way), lambda x: x, cpu.Float(2))


def test_atomics_in_macros_are_replayed_in_step(ad):
    module = load(f"""#define IF(condition, statement) if (condition) statement
    [CUDAKernel] [Differentiable]
    void k(DiffTensorView x, TensorView<int> counts, DiffTensorView y)
    {{
        {THREAD} int ticket = 0, slot;
        IF(i < 3,
           counts.InterlockedAdd(0, 1, ticket));
        counts.InterlockedAdd(1, 1, slot);
        y[slot] = x[i] * x[i] + ticket;
    }}""")
    x, y = tracked(ad.Float(1, 2, 3)), dr.zeros(ad.Float, 3)
    module.k(x=x, counts=ad.Int(7, 0), y=y).launchRaw((3, 1, 1), (1, 1, 1))
    dr.backward(y)
    assert list(dr.grad(x)) == [2, 4, 6]


def test_overloaded_kernels_keep_their_names(cpu):
    module = load("""#define DIFF [Differentiable]
    #if 0
    [CUDAKernel] void other(TensorView<float> y) {}
    #endif
    void back(DiffTensorView a, DiffTensorView y) {}
    [CUDAKernel] [BackwardDerivative(back)] void k(DiffTensorView a, DiffTensorView y) { y[0] = 1; }
    [CUDAKernel] DIFF void k(DiffTensorView b, DiffTensorView y) { y[0] = 3 * b[0]; }""")
    check(lambda b: module.k(b=b).autoLaunch(), lambda b: 3 * b, cpu.Float(2))
    y = module.k(a=(a := tracked(cpu.Float(2)))).autoLaunch()
    with pytest.raises(GradientError, match=":6: 'k' has a custom backward derivative"):
        dr.forward_from(a)
    assert y[0] == 1


@pytest.mark.parametrize("mark", ["[Differentiable]", ""])
def test_a_loop_may_pass_a_bound_from_a_macro(cpu, mark):
    module = load(f"""#define REPEAT(n) [MaxIters(2)] for (int i = 0; i < n; i++)
    {mark} float power(float x, int n) {{ float r = 1; REPEAT(n) r *= x; return r; }}""")
    x = tracked(cpu.Float(3, 3))
    dr.backward(module.power(x, cpu.Int(2, 3)))
    assert list(dr.grad(x)) == [6, 27]


def test_unmarked_code_honours_what_a_macro_says_of_a_callee(cpu):
    module = load("""#define FIXED no_diff
    #define SLOPE_OF(f) [BackwardDerivativeOf(f)]
    [Differentiable] T times<T : __BuiltinFloatingPointType>(T x, FIXED T k) { return x * k; }
    float steep(float x) { return x; }
    SLOPE_OF(steep) void back(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 9 * d); }
    float f(float x) { return times(x, x) + steep(x); }""")
    dr.backward(module.f(x := tracked(cpu.Float(3))))
    assert dr.grad(x)[0] == 3 + 9


def test_a_generic_that_a_macro_declares_keeps_its_derivative(cpu):
    module = load("""#define POWER(name) [Differentiable] T name<T : IArithmetic>(T x) { return x * x; }
    POWER(square)""")
    check(module.square, np.square, cpu.Float(2, 3))
