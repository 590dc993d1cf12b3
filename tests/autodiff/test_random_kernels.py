"""Both derivatives of random kernels, against central differences and against each other.

SLANG2DRJIT_TEST_PROGRAMS sets how many seeds pytest runs. As a script, this file runs many:

    python tests/autodiff/test_random_kernels.py FIRST COUNT [llvm|cuda]
    python tests/autodiff/test_random_kernels.py SEED --source
"""

import argparse
import collections
import contextlib
import faulthandler
import importlib
import multiprocessing
import os
import sys
import tempfile
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

if not __package__:  # as a script, without the path that pytest sets
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import drjit as dr
import numpy as np
import pytest
from autodiff.random_kernel_parts import COLUMNS, INPUTS, SHARED_COUNTS, SPARE_PER_THREAD
from autodiff.random_kernels import BLOCKS, generate, source
from support import to_numpy, tracked

import slang2drjit

pytestmark = pytest.mark.parity

PROGRAMS = int(os.environ.get("SLANG2DRJIT_TEST_PROGRAMS", "8"))
# Slang uses a variable outside its `switch`, declares a pointer before one, and repeats a case.
FOUND = (222, 440, 1683)
NAMES = ("x", "gain", "state")
STEPS = (1e-6, 2.5e-7)
SMOOTH, CLOSE, TRANSPOSED = 2e-7, 2e-6, 1e-9
SECONDS_PER_PACK = 600


class Mismatch(AssertionError):
    """A wrong derivative, as opposed to a fault of the test or another error."""


class Case:
    """One program's launches. Their results are `y` and the updated `state`, as one vector."""

    def __init__(self, ad, module, program):
        self.ad, self.module, self.program = ad, module, program
        self.rng = np.random.default_rng(program.seed)
        self.threads = BLOCKS * program.block_size
        shapes = [(INPUTS,), (1,), (self.threads, COLUMNS)]
        self.point = [self.rng.uniform(-1, 1, shape) for shape in shapes]

    def arrays(self, values):
        return [(self.ad.TensorXf64 if v.ndim > 1 else self.ad.Float64)(v.copy()) for v in values]

    def launch(self, x, gain, state):
        ad = self.ad
        state = state + dr.zeros(ad.TensorXf64, state.shape)  # a write to a leaf would warn
        y = dr.zeros(ad.Float64, self.threads)
        self.module.run(
            which=self.program.seed,
            x=x,
            gain=gain,
            state=state,
            spare=dr.zeros(ad.Float64, SPARE_PER_THREAD * self.threads),
            counts=dr.zeros(ad.Int, SHARED_COUNTS + self.threads),
            y=y,
        ).launchRaw(blockSize=(self.program.block_size, 1, 1), gridSize=(BLOCKS, 1, 1))
        return y, state

    def values(self, direction=(0, 0, 0), step=0):
        point = [p + step * d for p, d in zip(self.point, direction, strict=True)]
        return flat(self.launch(*self.arrays(point)))

    def direction(self, moved):
        return [self.rng.uniform(-1, 1, p.shape) * (k == moved) for k, p in enumerate(self.point)]

    def differences(self, direction):
        """The slopes, and where they can be trusted: elsewhere a step crosses a kink or branch."""
        coarse, fine = (
            (self.values(direction, step) - self.values(direction, -step)) / (2 * step)
            for step in STEPS
        )
        return coarse, np.abs(coarse - fine) <= SMOOTH * (1 + np.abs(coarse))

    def forward(self, direction):
        leaves = [tracked(array) for array in self.arrays(self.point)]
        outputs = self.launch(*leaves)
        values = flat(outputs)
        for leaf, tangent in zip(leaves, self.arrays(direction), strict=True):
            dr.set_grad(leaf, tangent)
        dr.enqueue(dr.ADMode.Forward, *leaves)
        dr.traverse(dr.ADMode.Forward, dr.ADFlag.ClearEdges)
        return values, flat(dr.grad(output) for output in outputs)

    def backward(self, weights):
        leaves = [tracked(array) for array in self.arrays(self.point)]
        y, state = self.launch(*leaves)
        for_y, for_state = self.arrays(np.split(weights, [self.threads]))
        dr.backward(dr.sum(y * for_y) + dr.sum(state.array * for_state))
        return flat(dr.grad(leaf) for leaf in leaves)


def flat(arrays):
    return np.concatenate([to_numpy(array).ravel() for array in arrays])


def compare(what, actual, expected, allowed):
    actual, expected = np.atleast_1d(actual, expected)
    wrong = np.flatnonzero(~(np.abs(actual - expected) <= allowed))  # so that a NaN is wrong
    if wrong.size:
        k = wrong[0]
        where = f" at [{k}], and {wrong.size - 1} more" if actual.size > 1 else ""
        raise Mismatch(f"{what}: {actual[k]:.12g} is not {expected[k]:.12g}{where}")


def measure(case):
    """The values, and a direction with its differences for each input. No derivative is built."""
    values = case.values()
    assert np.isfinite(values).all(), "the values are not finite"
    np.testing.assert_allclose(case.values(), values, rtol=0, atol=1e-11, err_msg="a race")
    probes = []
    for moved, name in enumerate(NAMES):
        # One thread on the edge of a branch can spoil its whole block, and shorter steps may miss it.
        for scale in (1, 0.25, 0.0625):
            direction = [scale * d for d in case.direction(moved)]
            slopes, usable = case.differences(direction)
            if usable[: case.threads].mean() >= 0.8 and usable.mean() >= 0.8:
                break
        else:
            raise AssertionError(f"too few differences in {name} are usable")
        probes.append((name, direction, slopes, usable))
    assert any(np.abs(p[2][: case.threads]).max() > 1e-3 for p in probes), "y is constant"
    return values, probes


def check(case):
    values, probes = measure(case)
    weights = case.rng.uniform(-1, 1, values.shape)
    gradient = case.backward(weights)
    for name, direction, slopes, usable in probes:
        along = np.concatenate([d.ravel() for d in direction])
        allowed = CLOSE * (1 + np.abs(slopes))
        tracked_values, tangent = case.forward(direction)
        compare("tracked values", tracked_values, values, 1e-9 * (1 + np.abs(values)))
        compare(f"forward in {name}", np.where(usable, tangent, slopes), slopes, allowed)

        kept = weights * usable
        slope = (gradient if usable.all() else case.backward(kept)) @ along
        compare(f"reverse in {name}", slope, kept @ slopes, np.linalg.norm(kept * allowed))

        scale = 1e-3 + np.abs(weights) @ np.abs(tangent) + np.abs(gradient) @ np.abs(along)
        compare(f"dot product in {name}", gradient @ along, weights @ tangent, TRANSPOSED * scale)


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield
        slang2drjit.synchronize()  # the GPU reports late


@pytest.mark.parametrize("seed", [*range(PROGRAMS), *FOUND])
def test_derivatives_of_a_random_kernel(ad, seed):
    program = generate(seed)
    with no_warnings():
        check(Case(ad, slang2drjit.loadSource(source([program])), program))


def run_pack(seeds, backend, values_only):
    """A verdict and a message for each seed, or None if the pack's one build is of no use."""
    faulthandler.dump_traceback_later(SECONDS_PER_PACK, exit=True)
    ad = importlib.import_module(f"drjit.{backend}.ad")
    programs, module, results = [generate(seed) for seed in seeds], None, []
    for program in programs:
        try:
            with no_warnings():
                module = module or slang2drjit.loadSource(source(programs))
                (measure if values_only else check)(Case(ad, module, program))
            results.append(("right", ""))
        except Mismatch as error:
            results.append(("wrong", str(error)))
        except Exception as error:
            of_this_launch = AssertionError | slang2drjit.LaunchError | slang2drjit.BoundsWarning
            if len(seeds) > 1 and not isinstance(error, of_this_launch):
                return None
            verdict = "refused" if isinstance(error, slang2drjit.GradientError) else "other error"
            results.append((verdict, f"{type(error).__name__}: {error}"))
    return results


def packs(seeds, size):
    """Barriers and wave operations change how the CPU runs a kernel, so they are packed apart."""
    waiting = {False: [], True: []}
    for seed in seeds:
        kind = generate(seed).cooperative
        waiting[kind].append(seed)
        if len(waiting[kind]) == size:
            yield waiting[kind]
            waiting[kind] = []
    yield from filter(None, waiting.values())


def run_many(seeds, backend, size, values_only):
    """Runs them in another process, so that a crash or a hang costs only that seed."""
    counts, queue, worker = collections.Counter(), collections.deque(packs(seeds, size)), None
    while queue:
        pack = queue.popleft()
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            results = worker.submit(run_pack, pack, backend, values_only).result()
        except BrokenProcessPool:
            results = None if len(pack) > 1 else [("other error", "the process died or hung")]
        if results is None or any(verdict == "other error" for verdict, _ in results):
            worker.shutdown()  # a GPU fault leaves its process unusable
            worker = None
        if results is None:
            print(f"pack {pack} failed as a whole; running each alone", file=sys.stderr)
            queue.extendleft([seed] for seed in reversed(pack))
            continue
        for seed, (verdict, message) in zip(pack, results, strict=True):
            counts[verdict] += 1
            if verdict != "right":
                where = f" (in pack {pack})" if len(pack) > 1 else ""
                print(f"seed {seed}{where}: {verdict}: {' '.join(message.split())[:400]}")
                sys.stdout.flush()
    if worker:
        worker.shutdown()
    return counts


def main():
    parser = argparse.ArgumentParser(description="Check the derivatives of random kernels.")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("backend", choices=["llvm", "cuda"], nargs="?", default="llvm")
    parser.add_argument("--pack", type=int, default=8, help="kernels in one build")
    parser.add_argument("--source", action="store_true", help="print the source, and run nothing")
    parser.add_argument("--values-only", action="store_true", help="check only the generator")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.source:
        for pack in packs(seeds, options.pack):
            print(source([generate(seed) for seed in pack]), end="")
        return 0
    with tempfile.TemporaryDirectory(prefix="slang2drjit-") as folder:
        os.environ.setdefault("SLANG2DRJIT_CACHE_DIR", folder)
        counts = run_many(seeds, options.backend, options.pack, options.values_only)
    print(", ".join(f"{counts[v]} {v}" for v in ("right", "refused", "wrong", "other error")))
    return int(counts["right"] != len(seeds))


if __name__ == "__main__":
    sys.exit(main())
