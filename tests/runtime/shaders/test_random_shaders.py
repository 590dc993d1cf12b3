"""The random kernels of tests/autodiff, as compute shaders over global buffers.

SLANG2DRJIT_TEST_PROGRAMS sets how many seeds run.
"""

import os
import re

import pytest
from autodiff.random_kernel_parts import ARGUMENTS, COLUMNS, PARAMETERS
from autodiff.random_kernels import generate, source
from autodiff.test_random_kernels import Case, check, no_warnings

import slang2drjit

pytestmark = pytest.mark.parity

PROGRAMS = int(os.environ.get("SLANG2DRJIT_TEST_PROGRAMS", "1"))
GLOBALS = f"""
cbuffer Settings {{ double gain; }};
StructuredBuffer<double> x;
RWStructuredBuffer<double[{COLUMNS}]> state;
RWStructuredBuffer<double> spare;
RWStructuredBuffer<int> counts;
RWStructuredBuffer<double> y;
"""


def as_shader(program):
    text = source([program]).replace(f"int which, {PARAMETERS}", "uniform int which")
    text = text.replace(PARAMETERS, "int unused").replace(ARGUMENTS, "0")
    text = text.replace("[CUDAKernel]", f"[numthreads({program.block_size}, 1, 1)]")
    text = re.sub(r"\bstate\[([^,]*),", r"state[\1][", text)
    return GLOBALS + re.sub(
        r"counts\.InterlockedAdd\(([^,]*),", r"InterlockedAdd(counts[\1],", text
    )


@pytest.mark.parametrize("seed", range(100, 100 + PROGRAMS))
def test_derivatives_of_a_random_shader(ad, seed):
    program = generate(seed)
    with no_warnings():
        check(Case(ad, slang2drjit.loadSource(as_shader(program)), program))
