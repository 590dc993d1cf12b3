"""GPU code builds. NVRTC needs no GPU, so this catches what only its dialect rejects."""

import pytest
from support import THREAD, load

from slang2drjit import CompileError, UnsupportedCapability
from slang2drjit.model import abi
from slang2drjit.targets.cuda.nvrtc import compile_cuda

SOURCE = f"""
groupshared float tile[8];
struct Settings : IDifferentiable {{ float3 gain; half bias; DiffTensorView<half> extra[2]; }}
[CUDAKernel] [Differentiable]
void everything(Settings settings, DiffTensorView<double> w, DiffTensorView x, TensorView<uint> count,
                TensorView<float3> points, DiffTensorView y)
{{
    {THREAD}
    uint slot;
    count.InterlockedAdd(0, 1, slot);
    points[i].y = tile[slot % 8];
    float terms[3] = {{ x.loadOnce(i), float(w[0]), float(settings.extra[i % 2][0] + settings.bias) }};
    [MaxIters(3)] for (uint k = 0; k < slot; k++) y[slot] += terms[k] * settings.gain.x;
}}
"""


@pytest.mark.parametrize(
    ("mode", "checks", "target"),
    [
        ("primal", "raise", "sm_90"),
        ("forward", "off", "sm_90"),
        ("backward", "warn", "sm_90"),
        ("backward", "warn", "sm_75"),
    ],
)
def test_every_kind_of_access_builds(mode, checks, target):
    overload = load(SOURCE).everything._declarations[0]
    derived = mode != "primal"
    variant = abi.Variant(
        overload.index, mode, derived, checks, True, derived, True, False, None, None
    )
    cubin = overload.store.fetch("cubin", variant, target)
    assert cubin.startswith(b"\x7fELF") and b"s2d_run" in cubin


TILES = """
groupshared float tile[8192];
[CUDAKernel] void k(DiffTensorView x, DiffTensorView y)
{
    uint i = cudaThreadIdx().x;
    tile[i] = x[i];
    GroupMemoryBarrierWithGroupSync();
    y[i] = tile[i ^ 1] * x[i];
}"""


def test_derivatives_that_overfill_shared_memory_are_refused_at_the_kernel():

    def backward(source):
        overload = load(source).k._declarations[0]
        variant = abi.Variant(0, "backward", False, "warn", True, True, True, False, None, None)
        return overload.store.fetch("cubin", variant, "sm_90")

    message = r"source.slang:3: the backward derivative of k\(\) needs 65,536 bytes.*no_diff"
    with pytest.raises(UnsupportedCapability, match=message):
        backward(TILES)
    assert backward(TILES.replace("groupshared", "no_diff groupshared"))


def build(body):
    source = f'extern "C" __global__ void k(int* p) {{ {body} }}'
    return compile_cuda(source, target="sm_90", headers={}, flags=(), fast_math=False)


def test_a_crash_is_an_error():
    with pytest.raises(CompileError, match="NVRTC crashed"):
        build("*p = " + "~" * 2_000_000 + "*p;")  # overflows its stack
    assert build("*p = 1;").startswith(b"\x7fELF")


def test_the_time_limit_holds(monkeypatch):
    monkeypatch.setenv("SLANG2DRJIT_COMPILE_TIMEOUT", "0.001")
    with pytest.raises(CompileError, match=r"NVRTC did not finish in 0\.001 s"):
        build("*p = 1;")
