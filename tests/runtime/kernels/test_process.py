"""Launches and the process around them: Ctrl-C, unloading, and Dr.Jit's green contexts."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
from support import ONE_THREAD

import slang2drjit

SPIN = """
[CUDAKernel] void spin(TensorView<uint> n, uint forever)
{
    uint x = cudaBlockIdx().x;
    do { x = x * 3 + 1; if (forever != 0 && x % 64 == 0) printf("%s", ""); } while (forever != 0);
    n[cudaBlockIdx().x] = x;
}
"""
INTERRUPTED = """
import os, signal, sys, threading
import drjit as dr
from drjit.llvm import UInt
import slang2drjit

dr.set_thread_count(3)
module = slang2drjit.loadSource(sys.argv[1])
def spin(blocks, forever):
    call = module.spin(n=dr.zeros(UInt, blocks), forever=forever)
    return list(call.launchRaw(blockSize=(1, 1, 1), gridSize=(blocks, 1, 1)))
def interrupt():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

for blocks in 8, 1:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
    spin(blocks, 0)
    try:
        interrupt()
        spin(blocks, 1)
    except KeyboardInterrupt:
        print("stopped", spin(2, 0), flush=True)

signal.signal(signal.SIGINT, lambda *_: None)
threading.Timer(1, lambda: (print("still running", flush=True), os._exit(0))).start()
interrupt()
try:
    spin(1, 1)
finally:
    os._exit(1)
"""
GREEN = """
import gc
import drjit as dr
from drjit.cuda import Float
import slang2drjit

SOURCE = '''[CUDAKernel] void add(TensorView<float> x, TensorView<float> y)
{ uint i = cudaBlockIdx().x * cudaBlockDim().x + cudaThreadIdx().x; y[i] = x[i] + 1; }'''

def run(module, steps):
    # The launch reads what a slow kernel of Dr.Jit's is still writing.
    limit = dr.opaque(Float, steps)
    (x,) = dr.while_loop((dr.zeros(Float, 1 << 14),), lambda x: x < limit, lambda x: (x + 1,))
    y = module.add(x=x, y=dr.zeros(Float, len(x))).launchRaw(
        blockSize=(64, 1, 1), gridSize=(len(x) // 64, 1, 1))
    assert dr.all(y == steps + 1)
    slang2drjit.synchronize()

before = slang2drjit.loadSource(SOURCE)
run(before, 1000)
for steps in 200_000, 300_000:
    green = dr.cuda.green_context(16)
    with green:
        within = slang2drjit.loadSource(SOURCE)
        for module in before, before, within:
            run(module, steps := steps + 1)
        dr.sync_thread()
        dr.flush_malloc_cache()
        dr.sync_thread()
    del green, module
    gc.collect()
    for module in before, within:
        run(module, steps := steps + 1)
print("done")
"""


def python(program, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.posix("signals")
def test_ctrl_c_stops_an_endless_kernel_unless_the_program_handles_it(cpu):
    assert python(INTERRUPTED, SPIN) == ["stopped [1, 4]", "stopped [1, 4]", "still running"]


@pytest.mark.posix("/proc")
def test_a_module_that_is_dropped_is_unloaded(cpu):
    def libraries_after(loads):
        for _ in range(loads):
            call = slang2drjit.loadSource(SPIN).spin(n=cpu.UInt(0), forever=0)
            assert call.launchRaw(**ONE_THREAD)[0] == 1
        del call
        gc.collect()
        return Path("/proc/self/maps").read_text().count("memfd:slang2drjit")

    before = libraries_after(2)
    assert 0 < libraries_after(20) <= before


@pytest.mark.cuda_integration
def test_launches_follow_drjit_into_a_green_context_and_out_of_it():
    assert python(GREEN) == ["done"]
