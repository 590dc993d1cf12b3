"""Loads and gradient adds that are made together, or held across iterations, against NumPy."""

import contextlib

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, load, to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = f"""
[CUDAKernel] void gather(DiffTensorView table, TensorView<int> rows, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0) || rows[i] < 0) return;
    [ForceUnroll] for (int k = 0; k < 5; k++) y[i] = y[i] + (k + 1) * table[rows[i], k];
    y[i] = y[i] + 10 * table[rows[i], 1];
}}

[CUDAKernel] void march(DiffTensorView line, TensorView<float> start, float speed, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    float sum = 0;
    for (int step = 0; step < 600; step++)
    {{
        int cell = int(start[i] + speed * step);
        if ((step + i) % 7 != 0) sum += line[cell - 1] + 2 * line[cell] + 3 * line[cell + 2];
        sum += line[5];
    }}
    y[i] = sum;
}}

[CUDAKernel] void wander(DiffTensorView a, DiffTensorView b, TensorView<uint> at, DiffTensorView y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    uint row = at[i, 0], column = at[i, 1];
    float sum = a[row, column - 1] + 2 * a[row, column] + 3 * a[row, column + 0x80000000];
    DiffTensorView either = row % 2 == 0 ? a : b;
    for (uint k = 0; k < 40; k++)
    {{
        sum += 4 * either[1, column] + 5 * either[1, column + 1] + 6 * a[2, row];
        if (k == i % 50) {{ y[i] = sum; return; }}
    }}
}}

[CUDAKernel] void longRow(TensorView<float> x, TensorView<float> y)
{{
    {THREAD}
    if (i >= y.size(0)) return;
    float sum = 0;
    [ForceUnroll] for (int k = 0; k < 8; k++) sum += (k + 1) * x[i, k];
    y[i] = sum;
}}
"""
COUNT = 20_011
LANES = np.arange(COUNT)
RANDOM = np.random.default_rng(0).integers(0, 1 << 30, COUNT)
# What the lanes of a warp name, and which of them take part.
ROWS = {"one": LANES // 32, "neighbours": LANES // 5, "alternate": LANES % 3, "any": RANDOM}
PRESENT = {"all": LANES >= 0, "most": RANDOM % 5 > 0, "few": RANDOM % 11 == 0}


@pytest.mark.parametrize("shape", [(4, 5), (9000, 5), (9000, 8)], ids=str)
@pytest.mark.parametrize("pattern", ROWS)
def test_rows_of_a_table(ad, pattern, shape):
    """A small table is summed in copies, and a row of eight is aligned for vector atomics."""
    for present in PRESENT.values():
        for scale in (1, 1e-33):
            rows = np.where(present, ROWS[pattern] % shape[0], -1)
            seed = np.float32(np.random.default_rng(1).normal(1, 1, COUNT) * scale)
            table, y = tracked(dr.zeros(ad.TensorXf, shape)), dr.zeros(ad.Float, COUNT)
            y = load(SOURCE).gather(table=table, rows=ad.Int(rows), y=y).autoLaunch(COUNT)
            dr.backward(y * ad.Float(seed))
            expected = np.zeros(shape)
            np.add.at(expected[:, :5], rows[present], seed[present, None] * [1, 12, 3, 4, 5])
            assert_close(dr.grad(table), expected, 2e-5)


@pytest.mark.parametrize("present", ["all", "most"])
def test_an_infinity_reaches_only_its_own_row(ad, present):
    rows, seed = np.where(PRESENT[present], LANES // 32, -1), np.ones(COUNT, np.float32)
    seed[64:70] = np.inf
    table, y = tracked(dr.zeros(ad.TensorXf, (700, 5))), dr.zeros(ad.Float, COUNT)
    y = load(SOURCE).gather(table=table, rows=ad.Int(rows), y=y).autoLaunch(COUNT)
    dr.backward(y * ad.Float(seed))
    assert np.array_equal(np.isfinite(to_numpy(dr.grad(table))).all(1), np.arange(700) != 2)


@pytest.mark.parametrize("length", [8, 9, 12, 6])
def test_long_rows_are_loaded_whatever_their_alignment(ad, length):
    x = np.random.default_rng(3).integers(0, 99, (100, length))
    with pytest.warns(slang2drjit.BoundsWarning) if length < 8 else contextlib.nullcontext():
        y = load(SOURCE).longRow(x=ad.TensorXf(x), y=dr.zeros(ad.Float, 100)).autoLaunch(100)
        slang2drjit.synchronize()
    np.testing.assert_array_equal(y, x[:, :8] @ np.arange(1, min(length, 8) + 1))


def march(ad, start, speed, length):
    """The gradient, and what it should be."""
    seed = np.random.default_rng(2).integers(1, 9, len(start))
    line, y = tracked(dr.zeros(ad.Float, length)), dr.zeros(ad.Float, len(start))
    y = load(SOURCE).march(line=line, start=ad.Float(start), speed=speed, y=y).autoLaunch(len(y))
    dr.backward(y * ad.Float(seed))
    cells = np.int64(start[:, None] + speed * np.arange(600))
    terms = seed[:, None] * ((np.arange(600) + np.arange(len(start))[:, None]) % 7 != 0)
    expected = np.zeros(length)
    expected[5] = 600 * seed.sum()
    for offset, weight in ((-1, 1), (0, 2), (2, 3)):
        inside = (cells + offset >= 0) & (cells + offset < length)
        np.add.at(expected, cells[inside] + offset, weight * terms[inside])
    return to_numpy(dr.grad(line)), expected


@pytest.mark.parametrize("speed", [0, 1 / 64, 1 / 4, 3])
def test_a_position_that_moves_through_cells(ad, speed):
    np.testing.assert_array_equal(*march(ad, 1 + np.arange(300) / 8, speed, 2000))


def test_a_run_that_is_partly_out_of_range(ad):
    with pytest.warns(slang2drjit.BoundsWarning, match="line"):
        found, expected = march(ad, np.arange(300) / 8, 1 / 64, 30)
        slang2drjit.synchronize()
    np.testing.assert_array_equal(found, expected)


def test_indices_that_wrap_a_view_that_differs_by_lane_and_an_early_return(ad):
    at = np.random.default_rng(4).choice([0, 1, 2, 3, 4, 2**31 + 1, 2**32 - 1], (301, 2))
    a, b = (tracked(dr.zeros(ad.TensorXf, (3, 4))) for _ in range(2))
    with pytest.warns(slang2drjit.BoundsWarning):
        call = load(SOURCE).wander(a=a, b=b, at=ad.TensorXu(at), y=dr.zeros(ad.Float, len(at)))
        dr.backward(call.autoLaunch(len(at)))
        slang2drjit.synchronize()
    expected = np.zeros((2, 3, 4))
    for i, (row, column) in enumerate(at.tolist()):
        turns = i % 50 + 1
        terms = [(0, row, column + step, k) for k, step in enumerate((-1, 0, 2**31), 1)]
        terms += [(row % 2, 1, column + step, (4 + step) * turns) for step in (0, 1)]
        for view, y, x, weight in [*terms, (0, 2, row, 6 * turns)] if turns <= 40 else ():
            if y < 3 and x % 2**32 < 4:
                expected[view, y, x % 2**32] += weight
    np.testing.assert_array_equal([to_numpy(dr.grad(x)) for x in (a, b)], expected)
