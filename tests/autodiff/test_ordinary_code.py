"""Ordinary code that Slang's own derivatives get wrong, with its right values and slopes."""

import functools

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import all_ways
from autodiff.ordinary_code import CASES
from support import THREAD, load, to_numpy, tracked

pytestmark = pytest.mark.parity

WHICH = np.array([n for n, (_, points) in enumerate(CASES.values()) for _ in points])


def source(way):
    """One call runs them all. Each has a namespace, and a lane for each of its points."""
    spaces = (f"namespace {name} {{\n{code}\n}}" for name, (code, _) in CASES.items())
    calls = (f"case {n}: return {name}::f(x);" for n, name in enumerate(CASES))
    text = f"""{" ".join(spaces)}
        [Differentiable] float f(uint which, float x) {{ switch (which) {{ {" ".join(calls)} }} return 0; }}
        [CUDAKernel] [Differentiable] void k(TensorView<uint> which, DiffTensorView x, DiffTensorView y)
        {{ {THREAD} if (i < y.size(0)) y[i] = f(which[i], x[i]); }}"""
    return text.replace("[Differentiable]", "") if "unmarked" in way else text


@functools.cache
def results(ad, way):
    found = {}
    for mode in ("forward", "backward"):
        x = tracked(ad.Float([x for _, points in CASES.values() for x in points]))
        module, which = load(source(way)), ad.UInt(WHICH)
        y = module.k(which=which, x=x).autoLaunch() if "kernel" in way else module.f(which, x)
        dr.forward_from(x) if mode == "forward" else dr.backward_from(y)
        found |= {"value": to_numpy(y), mode: to_numpy(dr.grad(y if mode == "forward" else x))}
    return found


@all_ways
@pytest.mark.parametrize("name", CASES)
def test_value_and_slope(ad, way, name):
    lanes = list(CASES).index(name) == WHICH
    values, slopes = zip(*CASES[name][1].values(), strict=True)
    for what, found in results(ad, way).items():
        expected = values if what == "value" else slopes
        np.testing.assert_allclose(found[lanes], expected, rtol=2e-3, atol=1e-5, err_msg=what)
