"""What the source says about derivatives holds however it is spelled, and for nothing else."""

import pytest
from autodiff.checks import Case, check_cases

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
