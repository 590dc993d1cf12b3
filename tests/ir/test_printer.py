"""The IR as text."""

from types import SimpleNamespace

import pytest

from slang2drjit.ir.builder import Builder, carry
from slang2drjit.ir.nodes import TRUE, Foreign, Function, Memory, Value, constant, undefined
from slang2drjit.ir.printer import show
from slang2drjit.model.signature import Location

pytestmark = pytest.mark.fast


def test_values_have_numbers_types_and_lines():
    build, x = Builder(), Value("input", "f32")
    build.where = Location("shaders/wave.slang", 7)
    y = build("mul", build("sin", x), 2.5)
    assert show(Function([x], build.finish(), [y, x])).splitlines() == [
        "function(%0: f32)",
        "  %1: f32 = sin %0  # wave.slang:7",
        "  %2: f32 = mul %1, 2.5  # wave.slang:7",
        "  return %2, %0",
    ]


def test_an_empty_function():
    assert show(Function([], [], [])) == "function()\n  return\n"


def test_branches_and_loops_are_indented():
    build, x = Builder(), Value("input", "f32")
    with build.loop(TRUE, 8) as loop:
        power = carry(loop, x)
        branch = build.branch(small := build("lt", power.phi, 1))
        with build.inside(branch.then):
            grown = build("exp", power.phi)
        with build.inside(branch.otherwise):
            shrunk = build("log", power.phi)
        power.next, loop.again = build("select", small, grown, shrunk), small
    assert show(Function([x], build.finish(), [power.result])).splitlines() == [
        "function(%0: f32)",
        "  loop (%1: f32 = %0) if true, at most 8 times",
        "    %2: bool = lt %1, 1.0",
        "    if %2",
        "      %3: f32 = exp %1",
        "    else",
        "      %4: f32 = log %1",
        "    %5: f32 = select %2, %3, %4",
        "    next (%5) while %2",
        "  end (%6)",
        "  return %6",
    ]


def test_memory_foreign_code_and_calls():
    build, x, zero = Builder(), Value("input", "f32"), constant("u32", 0)
    tile = Value("global", "f32", data=Memory((64,), "shared", text="tile[@0@]"))
    build.store(array := build.alloc("f32", Memory((2, 3))), zero, zero, undefined("f32"))
    y = build("foreign", build.load(tile, zero), data=Foreign("erff(@0@)", "inline CUDA"))
    results = build.call(Function([x], [], [x]), SimpleNamespace(name="soft"), [y])
    assert show(Function([], build.finish(), [*results, array])).splitlines() == [
        "function()",
        "  %0: f32 = alloc `local [2, 3]`",
        "  store %0, 0, 0, undefined",
        "  %1: f32 = load tile[@0@], 0",
        "  %2: f32 = foreign `erff(@0@)` %1",
        "  %3: f32 = call soft %2",
        "  return %3, %0",
    ]


def test_an_output_shows_which_argument_it_reads():
    build, x = Builder(), Value("input", "f32")
    swap = build("foreign", x, x, type="void", data=Foreign("swap(@0@, @1@)", "swap", (0, 1)))
    outputs = [build("output", swap, type="f32", data=n) for n in (0, 1)]
    lines = show(Function([x], build.finish(), outputs)).splitlines()
    name = lines[2].split()[-1]
    assert name in lines[1], "what an output refers to has to be named where it is defined"
    assert "output `0`" in lines[2] and "output `1`" in lines[3]
