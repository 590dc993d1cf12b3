"""Any loop that ends can be reversed, whatever its attributes say."""

import re

import drjit as dr
import numpy as np
import pytest
from autodiff.checks import Case, all_ways, check_cases
from support import THREAD, check, load

from slang2drjit.runtime.kernels.spill import Spill

pytestmark = pytest.mark.parity

# With a = 3, b = 2, c = 5, i = 0 and j = 1.
LOOPS = [
    Case("float p = 1; for (int k = 0; k < 4 * j; k++) p *= a; return p;", 81, (108,)),
    Case("while (a < 100) a *= b; return a;", 192, (64, 576)),
    Case("do a *= b; while (a < c); return a;", 6, (2, 3)),
    Case("for (;;) { a *= b; if (a > 40) return a * c; }", 240, (80, 480, 48)),
    Case("while (a < 0) a *= b; return a;", 3, (1,)),
    Case(
        "for (int k = 0; k < 2 * j; k++) for (int l = 0; l <= k; l++) a *= b; return a;",
        24,
        (8, 36),
    ),
    Case("for (int k = 0; k < 5000 * j; k++) a = (a + b) * 0.5; return a * c;", 10, (0, 5, 2)),
    Case("[ForceUnroll] for (int k = 0; k < 3000; k++) a = (a + b) * 0.5; return a;", 2, (0, 1)),
    # These run past their bound.
    Case("[MaxIters(2)] while (a < 100) a *= b; return a;", 192, (64, 576)),
    Case("[MaxIters(1)] for (int k = 0; k < 3; k++) a *= b; return a;", 24, (8, 36)),
    Case(
        "[MaxIters(1)] for (int k = 0; k < 2 * j; k++)"
        "[MaxIters(1)] for (int l = 0; l <= k; l++) a *= b; return a;",
        24,
        (8, 36),
    ),
    Case(
        "float v[2] = { a, b }; [MaxIters(2)] for (int k = 0; k < 3 * j; k++)"
        "v[k % 2] *= v[1 - k % 2]; return v[0];",
        72,
        (48, 108),
    ),
]


@all_ways
def test_loops_with_no_bound_or_past_it(batch, way):
    check_cases(batch, way, LOOPS)


# Each thread stirs four cells until its clock, which they drive, runs out.
STIR = """
[CUDAKernel] void k(DiffTensorView<double> state, DiffTensorView<double> gain,
    TensorView<double> until, DiffTensorView<double> y)
{
    uint i = cudaThreadIdx().x;
    double local[100] = {}, clock = 0, total = 0;
    for (uint k = 0; k < 4; k++) local[33 * k] = state[4 * i + k];
    for (uint k = 0; clock < until[i]; k++)
    {
        double other = CELL((k + 1) % 4);
        CELL(k % 4) = CELL(k % 4) + sin(other * gain[0]) / 1024;
        clock += other > 0 ? 1 : 2;
        total += other * other / 1024;
    }
    y[i] = total + CELL(0);
}"""
UNTIL = [0, 7, 5000]


def stir(state, gain, in_place):
    cells, y = state.reshape(-1, 4).tolist(), []
    for cell, until in zip(cells, UNTIL, strict=True):
        k = clock = total = 0
        while clock < until:
            other = cell[(k + 1) % 4]
            cell[k % 4] += np.sin(other * gain[0]) / 1024
            k, clock, total = k + 1, clock + (1 if other > 0 else 2), total + other * other / 1024
        y.append(total + cell[0])
    return (np.ravel(cells), y) if in_place else np.array(y)


@pytest.mark.parametrize("cell", ["state[4 * i + (n)]", "local[33 * (n)]"], ids=["view", "local"])
def test_a_long_loop_that_rewrites_memory_in_place(ad, cell, monkeypatch):
    """Its log outgrows the first guess. The repeated launch must not count anything twice."""
    module, in_place = load(f"#define CELL(n) {cell}{STIR}"), cell.startswith("state")
    answers, was_enough = [], Spill.was_enough

    def spy(spill, memory):
        answers.append(was_enough(spill, memory))
        return answers[-1]

    def launch(state, gain):
        kernel = module.k(
            state=state, gain=gain, until=ad.Float64(UNTIL), y=dr.zeros(ad.Float64, 3)
        )
        y = kernel.launchRaw((3, 1, 1), (1, 1, 1))
        return (state, y) if in_place else y

    monkeypatch.setattr(Spill, "was_enough", spy)
    state, gain = ad.Float64(np.linspace(-0.5, 1.5, 12)), ad.Float64(0.8)
    check(launch, lambda *x: stir(*x, in_place), state, gain, tolerance=1e-6)
    assert not answers[0] and answers[-1]


W, R, STEPS = 4, 4, 512
MARCH = f"""
static const uint W = {W}, R = {R}, STEPS = {STEPS};
[Differentiable] float density(DiffTensorView grid, no_diff float3 p)
{{
    float3 q = p * (R - 1);
    uint3 cell = min(uint3(q), R - 2);
    float3 f = q - cell;
    float sum = 0;
    [ForceUnroll] for (uint k = 0; k < 8; k++)
    {{
        uint3 o = uint3(k & 1, (k >> 1) & 1, k >> 2), c = cell + o;
        float3 w = lerp(1 - f, f, float3(o));
        sum += w.x * w.y * w.z * grid[(c.z * R + c.y) * R + c.x];
    }}
    return sum;
}}
float3 along(uint ray, uint step)
{{
    float t = (step + 0.5) / STEPS;
    return float3((float2(ray % W, ray / W) + 0.5) / W * (1 - 0.3 * t) + 0.15 * t, t);
}}
[Differentiable] float depth(DiffTensorView grid, uint ray)
{{
    float through = 1, sum = 0;
    [MaxIters(STEPS)] for (uint step = 0; step < STEPS; step++)
    {{
        float3 p = no_diff along(ray, step);
        float kept = exp(-density(grid, p) / STEPS);
        sum += through * (1 - kept) * p.z;
        through *= kept;
    }}
    return sum;
}}
[CUDAKernel] [Differentiable] void march(DiffTensorView grid, DiffTensorView image)
{{
    {THREAD}
    if (i < image.size(0)) image[i] = depth(grid, i);
}}"""


@pytest.mark.parametrize("attributes", ["with attributes", "without"])
def test_a_ray_marcher(ad, attributes):
    bare = re.sub(r"\[(Differentiable|ForceUnroll|MaxIters\(STEPS\))\]|no_diff", "", MARCH)
    module = load(bare if attributes == "without" else MARCH)
    t, ray = (np.arange(STEPS) + 0.5) / STEPS, np.arange(W * W)[:, None]
    x, y = ((pixel + 0.5) / W * (1 - 0.3 * t) + 0.15 * t for pixel in (ray % W, ray // W))
    hats = [np.maximum(1 - abs(u[..., None] * (R - 1) - np.arange(R)), 0) for u in (t, y, x)]
    weights = np.einsum("sk,rsj,rsi->rskji", *hats).reshape(W * W, STEPS, -1)

    def oracle(grid):
        kept = np.exp(-(weights @ grid) / STEPS)
        return np.cumprod(kept, 1) / kept * (1 - kept) @ t

    def launch(grid):
        return module.march(grid=grid, image=dr.zeros(ad.Float, W * W)).autoLaunch((W * W,))

    check(launch, oracle, ad.Float(np.random.default_rng(0).uniform(0, 4, R**3)))
