"""Code that stock Slang accepts builds here too, for both devices; and errors say where."""

import drjit as dr
import numpy as np
import pytest
from support import ONE_THREAD, check, load, tracked

import slang2drjit
from slang2drjit import CompileError, GradientError
from slang2drjit.build import functions
from slang2drjit.frontend.slang import diagnostics, install
from slang2drjit.frontend.sources import Unit
from slang2drjit.runtime.kernels.passes import Pass

pytestmark = pytest.mark.parity

SOURCE = """
extension<S : __BuiltinFloatingPointType, W : IDiffTensorWrapper> DiffTensorView<S, W>
{
    S squared(uint i) { return load(i) * load(i); }
};
float first<W : IDiffTensorWrapper>(DiffTensorView<float, W> x) { return x[0]; }

static const int T[2][3] = {{1, 2}, {3, 4}};
static const float3 V[2] = { float3(1, 2, 3), float3(4) };
static const half H[2] = { 1.h, 2.h };
static const float C[2] = { sin(1.0), sqrt(2.0) };
struct P { float a; float b[2]; };
static const P Q[2] = {{1, {2}}, {3, {4, 5}}};
float tables(int i) { return T[i][i] + 10 * T[i][i + 1] + V[i].y + H[i] + C[i] + Q[i].b[i]; }

void both(inout float a, inout float b) { a = a * b; b = b + a * a; }
float aliased(float x, int i, int j) { float v[2] = { x, 2 * x }; both(v[i], v[j]); return v[i]; }
float aliasedPart(float x) { float2 v = x; both(v.x, v.x); return v.x; }
float distant(float4 v) { return dot(dst(v, v), 1); }

groupshared int count;
[CUDAKernel] void k(DiffTensorView x, int one, DiffTensorView y)
{
    count = 0;
    GroupMemoryBarrierWithGroupSync();
    int before;
    InterlockedAdd(count, 1);
    InterlockedAdd(count, 1, before);
    GroupMemoryBarrierWithGroupSync();
    if (one > 1) printf("%s\\n", "never");
    y[0] = x.squared(1) + first(x);
    y[1] = tables(one) * x[0];
    y[2] = aliased(x[0], one - 1, one - 1) + aliasedPart(x[1]);
    y[3] = distant(float4(x[0], x[1], x[2], x[3]));
    y[4] = x[count] * x[before];
}
"""
STATICS = """
static float t = 1;
float f(float x) { return x * x; }
__func_extension bwd_diff(f)(inout DifferentialPair<float> x, float d) { x = diffPair(x.p, 7 * d); }
interface I { property float v { get; set; } };
struct A : I { float q; property float v { get { return q; } set { q = newValue; } } };
float g<T : I>(T a, float x) { a.v = x; return a.v * x; }
[CUDAKernel] void k(DiffTensorView x, DiffTensorView y) { t = x[0]; A a = {1}; y[0] = f(t) + g(a, t); }
"""
RULED = """
[BackwardDerivative(back)] void both(inout float a, inout float b) { a = a * b; b = b + a * a; }
void back(inout DifferentialPair<float> a, inout DifferentialPair<float> b)
{
    float d = a.d + 2 * a.p * b.p * b.d;
    a = diffPair(a.p, d * b.p);
    b = diffPair(b.p, b.d + d * a.p);
}
float f(float x, int i) { float v[2] = { x, x }; both(v[i], v[0]); return v[0]; }
[CUDAKernel] void k(DiffTensorView x, int i, DiffTensorView y) { y[0] = f(x[0], i); }
"""
TABLES = 4 + 0 + 4 + 2 + 2**0.5 + 5


def aliased(x):
    return x**2 + x**4


def test_a_kernel(ad):
    def run(x):
        return load(SOURCE).k(x=x, one=1, y=dr.zeros(ad.Float, 5)).launchRaw(**ONE_THREAD)

    def oracle(x):
        a, b, c, d = x
        return np.array([b * b + a, TABLES * a, aliased(a) + aliased(b), 1 + b * b + c + d, c * b])

    check(run, oracle, ad.Float(0.5, 1.5, 2, 3), modes=["backward"])


def test_the_same_code_in_functions(ad):
    m, x = load(SOURCE), ad.Float(0.5, 1.5)
    check(lambda x: m.aliased(x, 0, 0) + m.aliasedPart(x), lambda x: 2 * aliased(x), x)
    check(lambda x: m.distant(x), lambda x: 1 + x * x + 2 * x, x)
    assert m.tables(ad.Int(1))[0] == pytest.approx(TABLES)


def test_a_function_with_a_rule_gets_copies_of_one_element(ad):
    m = load(RULED)
    for run in (lambda x: m.f(x, 0)), (lambda x: m.k(x=x, i=0).launchRaw(**ONE_THREAD)):
        check(run, lambda x: x + x**4, ad.Float(1.5), modes=["backward"])


@pytest.mark.parametrize("mode", ["primal", "backward"])
def test_nvrtc_accepts_the_kernel(mode):
    store, (index,), *_ = load(SOURCE).k._made_from
    variant = Pass(store, index, mode, False, False, "warn").variant
    assert store.fetch("cubin", variant, "sm_80").startswith(b"\x7fELF")


def test_a_static_variable_beside_an_extension_and_a_property(cpu):
    x = tracked(cpu.Float(3))
    dr.backward(y := load(STATICS).k(x=x, y=cpu.Float(0)).launchRaw(**ONE_THREAD))
    assert (y[0], dr.grad(x)[0]) == (18, 13)


def test_a_load_does_not_depend_on_earlier_ones(cpu, tmp_path):
    source = """float apply(functype(float) -> float f, float x) { return f(x); }
        float g(float x) { return apply(floor<float>, x); }"""  # another overload would clash
    slang2drjit.loadSource(source, str(tmp_path / "first"))
    other = slang2drjit.loadSource(
        """[CUDAKernel] [Differentiable]
        void k(DiffTensorView x, DiffTensorView y) { y[0] = floor(x[0]) * x[0]; }""",
        str(tmp_path / "other"),
    )
    dr.backward(other.k(x=tracked(cpu.Float(2.5)), y=cpu.Float(0)).launchRaw(**ONE_THREAD))
    assert slang2drjit.loadSource(source, str(tmp_path / "again")).g(cpu.Float(2.5))[0] == 2


def test_an_older_slang_is_refused(tmp_path, monkeypatch):
    """The pinned library stands in for one, with another number written into it."""
    library = install.find_slang()
    (tmp_path / library.name).write_bytes(library.read_bytes().replace(b"2026.12\0", b"2026.5\0\0"))
    monkeypatch.setenv("SLANGC_PATH", str(tmp_path))
    with pytest.raises(CompileError, match=r"is Slang 2026\.5, .* unset SLANGC_PATH"):
        slang2drjit.loadSource("static const int N = 7;")
    monkeypatch.delenv("SLANGC_PATH")
    assert slang2drjit.loadSource("static const int N = 7;").N == 7


def test_what_only_a_fragment_shader_has_is_named_at_its_line(cpu):
    m = load("""float edge(float x) { return x * x; }
        float f(float x) {
            return fwidth(edge(x)); }
        float advised(float x, float pixel) { return abs(fwd_diff(edge)(diffPair(x, pixel)).d); }""")
    with pytest.raises(CompileError, match=r"^\S*source\.slang:3: .*'fwidth'.*fwd_diff\.$"):
        m.f(cpu.Float(3))
    assert m.advised(cpu.Float(3), 0.5)[0] == 3


@pytest.mark.fast
def test_an_internal_error_of_slang_fits_on_a_screen():
    output = "error[E99997]: Slang compilation aborted\n" + "let %1 : Float = add(%2, %3)\n" * 400
    assert len(diagnostics.tidy(output, Unit("m.slang"))) < 400


def test_a_fault_of_ours_names_the_function(cpu, monkeypatch, tmp_path):
    m = slang2drjit.loadSource("\nfloat f(float x) { return x; }", str(tmp_path / "m"))
    monkeypatch.setattr(functions, "to_python", lambda *_, **__: {}["x" * 9999])
    with pytest.raises(CompileError, match=r"m\.slang:2: 'f' could not be built") as error:
        m.f(cpu.Float(1))
    assert len(str(error.value)) < 600


def test_a_refusal_within_a_library_names_the_function(cpu):
    m = load("""import slang2drjit.neural;
        typealias V = InlineVector<float, 1>;
        typealias Layer = FFLayer<float, V, V, LinearLayout, IdentityActivation<float>>;
        float f(Weights<float, Layer.StorageSize> weights, float x)
        {
            float input[1] = { x };
            return Layer().eval(V.fromArray(input), weights.pointer()).toArray()[0];
        }""")
    with pytest.raises(GradientError, match=r"^\S*source\.slang:[47]: .*slang2drjit\.mlp"):
        slang2drjit.grad(m.f, "x")(cpu.Float(1, 2), cpu.Float(1))
