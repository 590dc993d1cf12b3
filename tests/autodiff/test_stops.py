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
