"""`slang2drjit.encodings`, beside float64 NumPy and Dr.Jit's spherical harmonics."""

import itertools

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, directional, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = f"""
import slang2drjit.encodings;

typealias Grid = HashGrid<3, 12, 2, 7>;  // two dense levels, and too many to be unrolled
static const int WEIGHTS = Grid.WeightCount;

float field(Grid grid, float3 p)
{{
    let features = grid.eval(p, 3, 1.375, true);
    float sum = 0;
    for (int i = 0; i < Grid.Outputs; i++) sum += features[i] / (i + 1);
    return sum;
}}

[CUDAKernel]
void slope(Grid grid, DiffTensorView p, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    let at = float3(p[0, i], p[1, i], p[2, i]);
    y[i] = field(grid, at) + fwd_diff(field)(grid, diffPair(at, float3(1, 0, 0))).d;
}}

[CUDAKernel]
void byLevel(Grid grid, TensorView<float> p, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(2)) return;
    let features = grid.evalLevel(id.y, float3(p[0, i], p[1, i], p[2, i]), 3, 1.375, true);
    for (int f = 0; f < 2; f++) y[id.y, f, i] = features[f];
}}

float[6] line(HashGrid<1, 2, 3, 5> grid, float x) {{ return grid.eval(x); }}
float[2] plane(HashGrid<2, 2, 1, 9> grid, float2 p) {{ return grid.eval(p); }}
float[2] motion(HashGrid<4, 2, 1, 7> grid, float4 p) {{ return grid.eval(p, 2, 2); }}

float[54] waves(float2 p, float x)
{{
    return concatenate(concatenate(frequencyEncoding<12>(p), frequencyEncoding<2>(x)), p);
}}
float[36] harmonics(float3 direction) {{ return sphericalHarmonics<6>(direction); }}
"""
PRIMES = np.uint32([1, 2654435761, 805459861, 3674653429])


def hash_grid(table, p, coarsest=16, growth=1.5, smooth=False):
    """`table` is (levels, rows, features), and `p` is (dimensions, points)."""
    features = []
    for level, rows in enumerate(table):
        cells = int(coarsest * growth**level)
        scaled = np.clip(p, 0, 1) * cells
        low = np.minimum(np.floor(scaled), cells - 1)
        t = scaled - low
        t, blend = t * t * (3 - 2 * t) if smooth else t, 0
        for corner in itertools.product((0, 1), repeat=len(p)):
            at = np.uint32(low.T + corner)
            if (cells + 1) ** len(p) <= len(rows):
                row = np.ravel_multi_index(at.T, (cells + 1,) * len(p), order="F")
            else:
                row = np.bitwise_xor.reduce(at * PRIMES[: len(p)], axis=1) % len(rows)
            blend += np.prod(np.where(corner, t.T, 1 - t.T), axis=1) * rows[row].T
        features.extend(blend)
    return np.array(features)


def field(table, p):
    return 1 / np.arange(1, 25) @ hash_grid(table, p, 3, 1.375, True)


def slope(table, p, axis=0):
    step = 1e-6 * np.eye(3)[:, [axis]]
    return (field(table, p + step) - field(table, p - step)) / 2e-6


def assert_gradients(ad, function, oracle):
    rng = np.random.default_rng(0)
    inputs = [tracked(ad.TensorXf(x)) for x in (rng.normal(size=(12, 128, 2)), rng.random((3, 9)))]
    values, weights = [to_numpy(x) for x in inputs], rng.uniform(0.5, 1, 9)
    y = function(*inputs)
    assert_close(y, oracle(*values), 1e-4)
    dr.backward(dr.sum(y * ad.Float(weights)))
    for which, x in enumerate(inputs):
        steps = [rng.normal(size=v.shape) * (k == which) for k, v in enumerate(values)]
        (change,) = directional(oracle, values, steps)
        actual = np.sum(to_numpy(dr.grad(x)) * steps[which])
        assert actual == pytest.approx(change @ weights, rel=2e-3)


def test_a_hash_grid_and_its_second_derivatives_in_a_function(ad):
    module = load(SOURCE)
    assert module.WEIGHTS == 12 * 128 * 2

    def function(table, p):
        p = dr.unravel(ad.Array3f, p.array, order="C")
        return module.field(table, p) + slang2drjit.grad(module.field, "p")(table, p).y

    assert_gradients(ad, function, lambda *x: field(*x) + slope(*x, axis=1))


def test_a_hash_grid_and_its_second_derivatives_in_a_kernel(ad):
    def function(table, p):
        return load(SOURCE).slope(grid=table, p=p, y=dr.zeros(ad.Float, 9)).autoLaunch(9)

    assert_gradients(ad, function, lambda *x: field(*x) + slope(*x))


def test_a_level_at_a_time(ad):
    """With whole warps of scattered points, and one level too many."""
    rng = np.random.default_rng(2)
    table, direction = rng.normal(size=(2, 12, 128, 2))
    p, weights = np.float64(rng.random((3, 333), np.float32)), rng.normal(size=(13, 2, 333))
    grid, y = tracked(ad.TensorXf(table)), dr.ones(ad.TensorXf, weights.shape)
    y = load(SOURCE).byLevel(grid=grid, p=ad.TensorXf(p), y=y).launchTotal((64, 1, 1), (333, 13, 1))
    dr.backward(y * ad.TensorXf(weights))

    def oracle(table):
        return np.pad(hash_grid(table, p, 3, 1.375, True), ((0, 2), (0, 0))).reshape(weights.shape)

    assert_close(y, oracle(table), 1e-4)
    change = np.sum(to_numpy(dr.grad(grid)) * direction)
    assert change == pytest.approx(np.sum(oracle(direction) * weights), rel=1e-3)


@pytest.mark.parametrize(
    ("name", "dimensions", "shape", "sizes"),
    [
        ("line", 1, (2, 32, 3), ()),
        ("plane", 2, (2, 512, 1), ()),
        ("motion", 4, (2, 128, 1), (2, 2)),
    ],
)
def test_other_dimensions_and_points_outside(ad, name, dimensions, shape, sizes):
    rng = np.random.default_rng(1)
    table, p = rng.normal(size=shape), np.float32(rng.uniform(-0.2, 1.2, (dimensions, 50)))
    position = [ad.Float(x) for x in p] if dimensions > 1 else ad.Float(p[0])
    features = getattr(load(SOURCE), name)(ad.TensorXf(table), position)
    assert_close(ad.ArrayXf(features), hash_grid(table, np.float64(p), *sizes))
    slang2drjit.synchronize()  # no index was out of range


def test_a_table_of_another_size(ad):
    with pytest.raises(slang2drjit.ArgumentError, match="has 1024 weights, but got 8"):
        load(SOURCE).plane(dr.zeros(ad.Float, 8), ad.Array2f(0.5))


def test_frequencies(ad):
    p = np.float64(np.random.default_rng(2).random((3, 20), np.float32))

    def waves(octaves, x):
        return [f(2**k * np.pi * v) for k in range(octaves) for v in x for f in (np.sin, np.cos)]

    features = load(SOURCE).waves(ad.Array2f(p[:2]), x := tracked(ad.Float(p[2])))
    assert_close(ad.ArrayXf(features), [*waves(12, p[:2]), *waves(2, p[2:]), *p[:2]])
    dr.backward(features[50])
    assert_close(dr.grad(x), 2 * np.pi * np.cos(2 * np.pi * p[2]))


def test_spherical_harmonics(ad):
    direction = dr.normalize(ad.Array3f(np.random.default_rng(3).normal(size=(3, 20))))
    expected = [to_numpy(y + 0 * direction.x) + np.zeros(20) for y in dr.sh_eval(direction, 5)]
    assert_close(ad.ArrayXf(load(SOURCE).harmonics(direction)), expected)
