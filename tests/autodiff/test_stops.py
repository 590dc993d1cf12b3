"""What the source says about derivatives holds however it is spelled, and for nothing else."""

import pytest
from autodiff.checks import Case, check_cases, jacobian, refusal
from support import load

pytestmark = pytest.mark.parity

OWN_DETACH = """
struct Ray { float t; float width; };
Ray detach(Ray ray) { return Ray(detach(ray.t), 2 * ray.width); }
namespace Other { float detach(float v, float w) { return v * w; } }
"""


def test_a_detach_of_the_users_does_not_hide_slangs(batch):
    cases = [
        Case("return detach(a) * b;", 6, (0, 3)),
        Case("return ::detach(a) * b;", 6, (0, 3)),
        Case("Ray ray = detach(Ray(a, b)); return ray.t * ray.width;", 12, (0, 6)),
        Case("return Other::detach(a, b);", 6, (2, 3)),
    ]
    check_cases(batch, "unmarked kernel", cases, OWN_DETACH)


NAMESAKES = """
float soft(float v) { return v; }
float soft(float2 v) { return v.x; }
struct Plain { float soft(float v) { return v; } };
namespace Proxies
{
    [PrimalSubstituteOf(soft)] [Differentiable] float steep(float v) { return 5 * v; }
}
interface IGain { [TreatAsDifferentiable] float apply(float v); };
struct Gain : IGain
{
    float apply(float v) { return 2 * v; }
    float apply(float v, float w) { return v * w; }
};
float declared(no_diff float v, float w);
float declared(float v, float w) { return v * w; }
"""


def test_what_is_said_elsewhere_of_a_function_reaches_it_and_no_namesake(batch):
    cases = [
        Case("return soft(a);", 3, (5,)),
        Case("return soft(float2(a, b));", 3, (1,)),
        Case("Plain plain; return plain.soft(a);", 3, (1,)),
        Case("Gain gain; return gain.apply(a) * b;", 12, (0, 6)),
        Case("Gain gain; return gain.apply(a, b);", 6, (2, 3)),
        Case("return declared(a, b);", 6, (0, 3)),
    ]
    check_cases(batch, "unmarked", cases, NAMESAKES)


DECLARATIONS = """
typealias Fixed = no_diff float;
typedef no_diff float2 Fixed2;
float aliased(Fixed v, float w) { return v * w; }
struct Record { Fixed2 pair; no_diff float größe; static no_diff float latest; };
namespace State { static no_diff float seen; }
float remembered(float v) { static no_diff float kept = 0; kept = v; return kept; }
"""
STOPPED_A = [
    "return aliased(a, b);",
    "Fixed k = 1; k = a; return k * b;",
    "Record r; r.pair = a; return r.pair.y * b;",
    "Record r; r.größe = a; return r.größe * b;",
    "Record.latest = a; return Record.latest * b;",
    "State::seen = a; return State::seen * b;",
    "return remembered(a) * b;",
    "no_diff const float2 k = { a, c }; return k.x * b;",
    "let k: no_diff float2 = { a, c }; return k.x * b;",
    "for (no_diff float t = 0; t < 9; t += a) if (t > 0) return t * b; return 0;",
    "for (no_diff float t = 0;; t += a) if (t > 0) return t * b;",
    "let g = (no_diff float v, float w, no_diff float u) => v * w + u; return g(a, b, a - 3);",
    "let g = (float w, no_diff float v) => { return v * w; }; return g(b, a);",
    "struct Local { no_diff float k; }; Local local = { a }; return local.k * b;",
    "struct Own { float g(no_diff float v) { return v; } }; Own own; return own.g(a) * b;",
]


def test_no_diff_holds_on_every_kind_of_declaration(batch):
    check_cases(batch, "unmarked", [Case(x, 6, (0, 3)) for x in STOPPED_A], DECLARATIONS)


def test_a_no_diff_static_is_not_taken_for_its_namesake(cpu):
    module = load("""static no_diff float total;
        float added(float v) { static float total = 0; total += v; return total; }""")
    assert list(module.added(cpu.Float(2))) == [2]
    message = refusal(jacobian, module.added, cpu.Float(2), "backward")
    assert "source.slang:1: the no_diff variable 'total'" in message and "slang:2" in message
