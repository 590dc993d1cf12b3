"""Functions at the limits of size and depth, and past them."""

import time

import numpy as np
import pytest
from support import check, load

from slang2drjit import UnsupportedCapability


def chain(count, calls):
    lines = [
        f"float f{i + 1}(float x) {{ return {calls.replace('#', f'f{i}')}; }}" for i in range(count)
    ]
    return "\n".join(("float f0(float x) { return sin(x) + 1; }", *lines))


def nest(depth):
    loops = "".join(f"for (int i{k} = 0; i{k} < n; i{k}++) " for k in range(depth))
    return f"float f(float x, int n) {{ {loops} x += 1; return x; }}"


def test_code_within_the_limits(cpu):
    assert list(load(nest(16)).f(0, cpu.Int(0, 1, 2))) == [0, 1, 2**16]
    assert load(chain(60, "#(x) + 1")).f60(cpu.Float(0))[0] == 61
    returns = "".join(f"if (n == {i}) return sin(x) * {i};" for i in range(300))
    assert list(
        load(f"float f(float x, int n) {{ {returns} return -1; }}").f(0, cpu.Int(7, 300))
    ) == [0, -1]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (nest(17), "f", "loops nest more than 16 deep"),
        (chain(250, "#(x) + 1"), "f250", "calls nest more than 150 deep"),
        ("float f(float x, int n) { float a[3000000]; a[n] = x; return a[1]; }", "f", "scalars"),
        (chain(40, "#(#(x))"), "f40", "operations once inlined"),
    ],
    ids=["loops", "calls", "array", "operations"],
)
def test_code_past_the_limits_is_refused_quickly(cpu, source, name, message):
    arguments = (cpu.Float(1), 1) if name == "f" else (cpu.Float(1),)
    start = time.perf_counter()
    with pytest.raises(UnsupportedCapability, match=rf"source.slang:\d+: '{name}'.*{message}"):
        getattr(load(source), name)(*arguments)
    assert time.perf_counter() - start < 30


@pytest.mark.parametrize("attribute", ["", "[Differentiable]"])
def test_a_huge_bound_costs_nothing(cpu, attribute):
    loop = "[MaxIters(2000000000)] for (int i = 0; i < n; i++) x *= x;"
    function = load(f"{attribute} float f(float x, int n) {{ {loop} return x; }}").f
    check(lambda x: function(x, cpu.Int(2)), lambda x: x**4, cpu.Float(3))


def test_a_long_loop_stays_a_loop(cpu):
    module = load(
        "double f(double x) { for (int i = 0; i < 300000; i++) x += 1e-6l * x; return x; }"
    )
    check(module.f, lambda x: x * np.power(1 + 1e-6, 300000), cpu.Float64(0.5), tolerance=1e-7)
