"""`no_diff` reaches the declaration that it is on, and a custom rule hides nothing."""

import drjit as dr
import pytest
from support import ONE_THREAD, load, tracked

import slang2drjit
from slang2drjit import GradientError
from slang2drjit.cli.main import main

pytestmark = pytest.mark.parity

SOURCE = """
struct S { no_diff float x_; float x; };
float alike(float x) { S s = { x, x }; return s.x_ + 10 * s.x; }
struct _S { no_diff float a; float b; };
float underscore(float x) { _S s = { x, x }; return s.a + 10 * s.b; }
struct Many<T> { no_diff vector<float, 2> a[1], b = { 1, 2 }; T c; };
float several(float x)
{
    Many<float> s; s.a[0] = x; s.b = x; s.c = x;
    return s.a[0].x + s.b.y + 10 * s.c;
}
struct Pair : IDifferentiable { float x_; float x; };
float weigh(Pair p) { return 3 * p.x_ + 10 * p.x; }
float paired(float x)
{
    Pair p = { 0, 0 }; Pair.Differential d = { 0, 1 };
    return x * fwd_diff(weigh)(diffPair(p, d)).d;
}
interface IScale { float scale(no_diff float k, float x); };
struct Scale : IScale { float scale(float k, float x) { return k + 10 * x; } };
float through<T : IScale>(T s, float x) { return s.scale(x, x); }
float required(float x) { Scale s; return through(s, x); }
[CUDAKernel] void all(S s, DiffTensorView x, DiffTensorView y)
{
    y[0] = alike(x[0]) + underscore(x[0]) + several(x[0]) + required(x[0]) + s.x_ + 10 * s.x;
}
"""
SHAPES = """
interface I { float get(); };
struct A : I { float v; float get() { return v; } };
struct B : I { float v; float get() { return 2 * v; } };
[ForwardDerivative(forward)] [BackwardDerivative(backward)]
I make(float x) { A a = { x * x }; B b = { x }; if (x > 0) return a; return b; }
I forward(DifferentialPair<float> x) { A a = { x.p * x.p }; return a; }
void backward(inout DifferentialPair<float> x) {}
float f(float x) { return make(x).get() + x; }
float detached(float x) { return detach(make(x).get()) + x; }
"""


@pytest.mark.parametrize("name", ["alike", "underscore", "several", "paired", "required"])
def test_only_what_is_marked_is_stopped(cpu, name):
    dr.backward(getattr(load(SOURCE), name)(x := tracked(cpu.Float(3))))
    assert dr.grad(x)[0] == 10


def test_likewise_in_a_kernel(ad):
    m, x = load(SOURCE), tracked(ad.Float(3))
    dr.backward(m.all(s=m.S(1.0, x), x=x, y=ad.Float(0)).launchRaw(**ONE_THREAD))
    assert dr.grad(x)[0] == 50


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_a_rule_cannot_reach_a_result_of_an_interface_type(cpu, mode):
    def slope(function):
        y = function(x := tracked(cpu.Float(3)))
        assert y[0] == 12
        start, end = (x, y) if mode == "forward" else (y, x)
        getattr(dr, mode)(start)
        return dr.grad(end)[0]

    with pytest.raises(GradientError, match=r"source\.slang:9: 'make' has a custom .*detach"):
        slope(load(SHAPES).f)
    assert slope(load(SHAPES).detached) == 1


def test_a_bundle_does_not_warn_of_custom_derivatives(cpu, tmp_path, capsys):
    (tmp_path / "m.slang").write_text("""[BackwardDerivative(b)] float f(float x) { return x; }
        void b(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 7 * d); }""")
    assert main(["bundle", str(tmp_path / "m.slang"), "--target", "cpu"]) == 0
    assert "left out" not in capsys.readouterr().err
    dr.backward(slang2drjit.loadBundle(tmp_path / "m.s2d").f(x := tracked(cpu.Float(3))))
    assert dr.grad(x)[0] == 7
