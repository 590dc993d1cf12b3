"""Many small expressions in one build, each with its own lanes, so that a test costs few compiles."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, load, to_numpy, tracked

_ARRAYS = {"half": "Float16", "float": "Float", "double": "Float64"}
_LEVELS, _WIDTH = 3, 6
_PARAMETERS = "real a, real b, real c, int i, int j"
_SOURCE = """
typealias real = {real}; typealias real2 = {real}2; typealias real3 = {real}3;
typealias real4 = {real}4; typealias real2x2 = {real}2x2; typealias real3x3 = {real}3x3;
{helpers}
{cases}
"""
_KERNEL = f"""
[CUDAKernel] @
void k(TensorView<uint> which, TensorView<int> first, TensorView<int> second,
    DiffTensorView<real> a, DiffTensorView<real> b, DiffTensorView<real> c, DiffTensorView<real> y)
{{
    {THREAD}
    if (i < y.size(0))
        y[i] = choose(which[i], a[i], b[i], c[i], first[i], second[i]);
}}
"""


class Batch:
    """`bodies` are functions of reals `a`, `b`, `c` and integers `i`, `j`.

    `way` is "kernel", "function", "unmarked" for a function with no derivative attribute, or
    "unmarked kernel".
    """

    def __init__(self, ad, way, real, bodies, helpers=""):
        self.ad, self.way, self.array = ad, way, getattr(ad, _ARRAYS[real])
        mark = "" if "unmarked" in way else "[Differentiable]"
        cases, functions = [], list(bodies)
        # A tree of small functions: Slang's time grows fast with the branches in one.
        for level in range(_LEVELS + 1):
            names = [f"case{level}_{n}" for n in range(len(functions))]
            names = ["choose"] if level == _LEVELS else names
            cases += [
                f"{mark} real {name}(uint which, {_PARAMETERS}) {{ {body} }}"
                for name, body in zip(names, functions, strict=True)
            ]
            calls = [
                f"if (which / {_WIDTH**level} == {n}) y = {name}(which, a, b, c, i, j);"
                for n, name in enumerate(names)
            ]
            functions = [
                f"real y = 0; {' '.join(calls[n : n + _WIDTH])} return y;"
                for n in range(0, len(calls), _WIDTH)
            ]
        source = _SOURCE.format(real=real, helpers=helpers, cases="\n".join(cases))
        self.module = load(source + ("" if way == "unmarked" else _KERNEL.replace("@", mark)))

    def _call(self, which, reals, integers):
        which, (i, j) = self.ad.UInt(which), (self.ad.Int(n) for n in integers)
        if "kernel" not in self.way:
            return self.module.choose(which, *reals, i, j)
        a, b, c = reals
        return self.module.k(which=which, first=i, second=j, a=a, b=b, c=c).autoLaunch()

    def values(self, which, points, integers):
        return to_numpy(self._call(which, [self.array(x.copy()) for x in points], integers))

    def differences(self, which, points, integers):
        """The same as `slopes`, from values alone."""
        steps = 1e-6 * np.eye(3)[:, :, None]
        ends = [[self.values(which, points + s, integers) for s in x] for x in (steps, -steps)]
        return np.subtract(*ends) / 2e-6

    def slopes(self, mode, which, points, integers):
        """Of each lane in each of the three reals."""
        found = []
        for seed in range(3) if mode == "forward" else [None]:
            reals = [tracked(self.array(x.copy())) for x in points]
            y = self._call(which, reals, integers)
            if mode == "forward":
                dr.forward_from(reals[seed])
                found.append(dr.grad(y))
            else:
                dr.backward_from(y)
                found += [dr.grad(x) for x in reals]
        return np.array([to_numpy(x) for x in found])


@pytest.fixture(scope="session")
def batch(ad):
    return lambda *arguments: Batch(ad, *arguments)
