"""A pointer to a local variable is followed or refused. C++ would be given a copy of one scalar."""

import pytest
from autodiff.checks import Case, both_ways, check_cases, jacobian, refusal
from support import ONE_THREAD, load

pytestmark = pytest.mark.parity

SQUARES = """
float squares(float *p, int n) { float s = 0; for (int k = 0; k < n; k++) s += p[k] * p[k]; return s; }
"""


@both_ways
def test_it_moves_along_an_array(batch, way):
    cases = [
        Case("float v[3] = { a, b, c }; return squares(&v[0], j + 2);", 38, (6, 4, 10)),
        Case("float v[3] = { a, b, c }; float *p = &v[1]; return *(p + 1) * p[-j];", 15, (5, 0, 3)),
        Case("float v[3] = {}; float *p = &v[j]; p[j] = a * b; return v[2];", 6, (2, 3)),
    ]
    check_cases(batch, way, cases, SQUARES)


def test_one_that_is_cast_is_refused(cpu):
    kernel = load("""[CUDAKernel] void k(DiffTensorView x, DiffTensorView y) {
        float3 v = x[0];
        float *p = (float *)&v; y[0] = p[x.size(0)];
    }""").k
    message = refusal(
        jacobian, lambda x: kernel(x=x).launchRaw(**ONE_THREAD), cpu.Float(2), "backward"
    )
    assert "source.slang:3: a derivative cannot follow this pointer" in message
