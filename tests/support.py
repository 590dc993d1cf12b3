"""Compare values and both derivative modes with a float64 NumPy oracle."""

import functools

import drjit as dr
import numpy as np

import slang2drjit

# The usual first line of a kernel.
THREAD = "uint3 id = cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim(); uint i = id.x;"
ONE_THREAD = {"blockSize": (1, 1, 1), "gridSize": (1, 1, 1)}


@functools.cache
def load(source, **options):
    """A module that tests share, so that each piece of it is built once."""
    return slang2drjit.loadSource(source, **options)


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def to_numpy(array):
    return np.array(dr.detach(array).numpy(), np.float64)


def tracked(array):
    dr.enable_grad(array)
    return array


def assert_close(actual, expected, tolerance=1e-5):
    """Relative to the largest expected value, so that elements near zero are no special case."""
    actual, expected = to_numpy(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=0) or 1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def directional(oracle, values, directions, step=1e-6):
    ahead, behind = (
        as_tuple(oracle(*(v + sign * step * d for v, d in zip(values, directions, strict=True))))
        for sign in (1, -1)
    )
    return [(np.asarray(a) - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def check(function, oracle, *inputs, tolerance=1e-4, modes=("forward", "backward"), seed=0):
    """`function` of Dr.Jit `inputs` must match `oracle` in value, tangent and gradient.

    Both return an array or a tuple of them. Tangents and output weights are random, so that a
    derivative that lands on the wrong element shows.
    """
    rng = np.random.default_rng(seed)
    values = [to_numpy(x) for x in inputs]

    def random_like(array):
        sample = rng.integers(-8, 9, np.shape(to_numpy(array))) / 8 + 1 / 16  # exact in half
        return type(array)(sample), sample

    def run():
        leaves = [tracked(type(x)(dr.detach(x))) for x in inputs]
        # Copies, since a kernel may update its arguments in place.
        return leaves, as_tuple(function(*(x * 1 for x in leaves)))

    for actual, expected in zip(
        as_tuple(function(*(type(x)(x) for x in inputs))), as_tuple(oracle(*values)), strict=True
    ):
        assert_close(actual, expected, tolerance)

    if "forward" in modes:
        leaves, outputs = run()
        tangents = [random_like(x) for x in leaves]
        for leaf, (tangent, _) in zip(leaves, tangents, strict=True):
            dr.set_grad(leaf, tangent)
        dr.enqueue(dr.ADMode.Forward, *leaves)
        dr.traverse(dr.ADMode.Forward, dr.ADFlag.ClearEdges)
        expected = directional(oracle, values, [sample for _, sample in tangents])
        for output, tangent in zip(outputs, expected, strict=True):
            if dr.is_float_v(output):
                assert_close(dr.grad(output), tangent, tolerance)

    if "backward" in modes:
        leaves, outputs = run()
        weights = {k: random_like(y) for k, y in enumerate(outputs) if dr.is_float_v(y)}
        for k, (weight, _) in weights.items():
            dr.accum_grad(outputs[k], weight)
        dr.enqueue(dr.ADMode.Backward, *(outputs[k] for k in weights))
        dr.traverse(dr.ADMode.Backward)
        for which, leaf in enumerate(leaves):
            expected = np.zeros_like(values[which])
            for element in np.ndindex(expected.shape):
                directions = [np.zeros_like(v) for v in values]
                directions[which][element] = 1
                change = directional(oracle, values, directions)
                expected[element] = sum(np.sum(change[k] * w) for k, (_, w) in weights.items())
            assert_close(dr.grad(leaf), expected, tolerance)
