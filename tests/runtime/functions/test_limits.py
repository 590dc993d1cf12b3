"""The lowering's limits, and its behaviour on damaged input.

`python tests/targets/test_spirv.py COUNT`, with `tests` in PYTHONPATH, runs the mutations at length.
"""

import random
import resource
import signal
import struct
import sys
from pathlib import Path

import drjit as dr
import pytest
from support import load, tracked

import slang2drjit
from slang2drjit import UnsupportedCapability
from slang2drjit.build.functions import Lowering
from slang2drjit.build.store.source import SourceStore
from slang2drjit.frontend.sources import Unit
from slang2drjit.targets.drjit import entries
from slang2drjit.targets.drjit.spirv import builder, derive, limits
from slang2drjit.targets.drjit.spirv.emit import emit
from slang2drjit.targets.drjit.spirv.inline import Context
from slang2drjit.targets.drjit.spirv.lower import lower, own_errors

SOURCE = """
struct P { float3 v; int k[2]; }
float g(inout P p, float x) { switch (p.k[0]) { case 1: return x; case 2: p.v *= x; } return p.v[p.k[1]]; }
float f(P p, float x, int n)
{
    float a[10] = {};
    [MaxIters(9)] for (int i = 0; i < n; i++) { a[i] = g(p, x); if (a[i] > 2) break; x = sin(x) / n; }
    return a[n % 10] + length(p.v);
}
"""


def mutated(binary, rng):
    words = list(struct.unpack(f"<{len(binary) // 4}I", binary))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words))
        choices = (
            rng.choice(words),
            words[at] + 1,
            words[at] ^ 1 << rng.randrange(32),
            0,
            2**32 - 1,
        )
        words[at : at + 1] = [rng.choice(choices) % 2**32] * rng.choice((1, 1, 1, 1, 1, 1, 0, 2))
    return struct.pack(f"<{len(words)}I", *words)[
        : None if rng.random() < 0.95 else rng.randrange(99)
    ]


def test_damaged_spirv_raises_only_our_errors(trials=300, before_each=lambda: None):
    store = SourceStore(Unit("/source.slang", SOURCE))
    function = store.signature.functions[-1]
    entry = entries.primal(function)
    binary = Lowering(store, function).compile(entry, (), count_trips=True)
    rng, outcomes = random.Random(0), set()
    for trial in range(trials):
        before_each()
        try:
            context = Context(entry.groups, intercept=(lambda *_: None) if trial % 2 else None)
            program = lower(mutated(binary, rng), context)
            with own_errors():
                program = (
                    derive.backward(program, [True] * 3 + [False, False, True, False])
                    if trial % 2
                    else program
                )
                source = emit(program, context.sites, derivative=False)
            compile(source, "lowered", "exec")
            outcomes.add(None)
        except slang2drjit.Error as error:
            outcomes.add(type(error))
    assert {None, slang2drjit.CompileError, limits.Refusal} <= outcomes


def chain(count, calls):
    lines = [
        f"float f{i + 1}(float x) {{ return {calls.replace('#', f'f{i}')}; }}" for i in range(count)
    ]
    return "\n".join(("float f0(float x) { return sin(x) + 1; }", *lines))


def nest(depth):
    loops = "".join(f"for (int i{k} = 0; i{k} < n; i{k}++) " for k in range(depth))
    return f"float f(float x, int n) {{ {loops} x += 1; return x; }}"


def test_code_within_the_limits(cpu):
    assert list(load(nest(limits.MAX_LOOP_DEPTH)).f(0, cpu.Int(0, 1, 2))) == [0, 1, 2**16]
    assert load(chain(60, "#(x) + 1")).f60(cpu.Float(0))[0] == 61
    returns = "".join(f"if (n == {i}) return sin(x) * {i};" for i in range(300))
    assert list(
        load(f"float f(float x, int n) {{ {returns} return -1; }}").f(0, cpu.Int(7, 300))
    ) == [0, -1]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (nest(17), "f", "loops nest more than 16 deep"),
        (chain(70, "#(x) + 1"), "f70", "calls nest more than 64 deep"),
        ("float f(float x, int n) { float a[2000000]; a[n] = x; return a[1]; }", "f", "scalars"),
    ],
    ids=["loops", "calls", "array"],
)
def test_code_past_the_limits(cpu, source, name, message):
    arguments = (cpu.Float(1), 1) if name == "f" else (cpu.Float(1),)
    with pytest.raises(UnsupportedCapability, match=message):
        getattr(load(source), name)(*arguments)


@pytest.mark.parametrize("attribute", ["", "[Differentiable]"])
def test_too_many_trips_to_keep(cpu, attribute):
    loop = "[MaxIters(2000000000)] for (int i = 0; i < n; i++) x *= x;"
    x = tracked(cpu.Float(3))
    y = load(f"{attribute} float f(float x, int n) {{ {loop} return x; }}").f(x, cpu.Int(2))
    assert y[0] == 81
    with pytest.raises(slang2drjit.Error, match="1,048,576"):
        dr.backward(y)


def test_too_many_operations(cpu, monkeypatch):
    monkeypatch.setattr(builder, "MAX_OPERATIONS", 1000)
    with pytest.raises(UnsupportedCapability, match="more than 1,000 operations once inlined"):
        load(chain(10, "#(#(x))")).f10(cpu.Float(1))


@pytest.mark.fast
@pytest.mark.parametrize(
    ("loop", "marked"),
    [
        (
            "for (;;) if (a) b; else { c; } d;",
            "for (;;) { s2d_iteration(N); if (a) b; else { c; } } d;",
        ),
        ("[loop] while (f(x)) x++;", "[loop] while (f(x)) { s2d_iteration(N); x++; }"),
        ("do x++; while (x);", "do { s2d_iteration(N); x++; } while (x);"),
    ],
)
def test_marking_iterations(loop, marked):
    assert entries.mark_iterations(f"[MaxIters(N)] {loop}") == f"[MaxIters(N)] {marked}"


def limit_one_trial():
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 29),) * 2)
    signal.setitimer(signal.ITIMER_VIRTUAL, 5)


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    test_damaged_spirv_raises_only_our_errors(int(sys.argv[1]), limit_one_trial)
