"""Compare both modes with slopes that were worked out by hand, for many cases in one build."""

from typing import NamedTuple

import drjit as dr
import numpy as np
import pytest
from support import to_numpy, tracked

from slang2drjit import GradientError

both_ways = pytest.mark.parametrize("way", ["kernel", "function"])
all_ways = pytest.mark.parametrize("way", ["kernel", "unmarked kernel", "function", "unmarked"])


class Case(NamedTuple):
    """The body of a function of `a`, `b` and `c`, with its value and slopes at one point."""

    body: str
    value: float
    slopes: tuple  # those that are left out are zero
    at: tuple = (3, 2, 5)


def _padded(rows):
    return np.array([[*row, 0, 0, 0][:3] for row in rows], float).T


def check_cases(batch, way, cases, helpers="", tolerance=1e-5):
    """An `@` in `helpers` is [Differentiable] if `way` is marked. A slope of zero must be exact."""
    helpers = helpers.replace("@", "" if "unmarked" in way else "[Differentiable]")
    built = batch(way, "float", [case.body for case in cases], helpers)
    which = np.arange(len(cases))
    lanes = which, _padded(case.at for case in cases), (0 * which, 0 * which + 1)
    slopes = _padded(case.slopes for case in cases).T
    results = {
        "value": (built.values(*lanes), [case.value for case in cases]),
        **{mode: (built.slopes(mode, *lanes).T, slopes) for mode in ("forward", "backward")},
    }
    wrong = [
        f"{what}: {case.body} at {case.at}: {actual}, not {expected}"
        for what, columns in results.items()
        for case, actual, expected in zip(cases, *columns, strict=True)
        if not np.allclose(actual, expected, rtol=tolerance, atol=0, equal_nan=True)
    ]
    assert not wrong, "\n".join(wrong)


def jacobian(function, x, mode):
    """Of a function from one flat array to another, with a row for each element of the result."""
    rows = []
    for seed in np.eye(len(x if mode == "forward" else function(x))):
        y = function(leaf := tracked(type(x)(x)))
        if mode == "forward":
            dr.set_grad(leaf, type(x)(seed))
            rows.append(to_numpy(dr.forward_to(y)))
        else:
            dr.set_grad(y, type(y)(seed))
            rows.append(to_numpy(dr.backward_to(leaf)))
    return np.array(rows).T if mode == "forward" else np.array(rows)


def check_rows(function, x, rows, modes=("forward", "backward")):
    """`rows` has a name for each element of the result, with its value and its slopes in `x`."""
    results = {"value": (to_numpy(function(x)), [value for value, *_ in rows.values()])}
    for mode in modes:
        results[mode] = jacobian(function, x, mode), [slopes for _, *slopes in rows.values()]
    wrong = [
        f"{what}: {name}: {actual}, not {expected}"
        for what, columns in results.items()
        for name, actual, expected in zip(rows, *columns, strict=True)
        if not np.allclose(actual, expected, rtol=1e-5, atol=0)
    ]
    assert not wrong, "\n".join(wrong)


def refusal(action, *arguments):
    """The message of the GradientError, which Dr.Jit may wrap in an error of its own."""
    with pytest.raises((GradientError, RuntimeError)) as caught:
        action(*arguments)
    error = caught.value if isinstance(caught.value, GradientError) else caught.value.__cause__
    assert isinstance(error, GradientError)
    return str(error)
