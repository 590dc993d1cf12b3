"""The IR of real kernels is well formed before and after it is differentiated, and can be shown."""

import pytest

from slang2drjit.build.kernels import build_generated
from slang2drjit.build.store.source import SourceStore
from slang2drjit.frontend.sources import Unit
from slang2drjit.ir.nodes import If, Loop, walk
from slang2drjit.ir.printer import show
from slang2drjit.ir.verifier import verify
from slang2drjit.targets.cuda import derived

SOURCE = """import slang2drjit.mlp;
struct Hit { float t; float3 n; int id; };
static float energy;
groupshared float tile[32];
[ForwardDerivative(softForward)] [BackwardDerivative(softBackward)] float soft(float v) { return v; }
DifferentialPair<float> softForward(DifferentialPair<float> v) { return diffPair(v.p, 2 * v.d); }
void softBackward(inout DifferentialPair<float> v, float d) { v = diffPair(v.p, 2 * d); }
float cube(float v) { return v * v * v; }
float tripled(float v) { __target_switch { case cuda: __intrinsic_asm "(3 * $0)"; } }

[CUDAKernel] void arithmetic(DiffTensorView x, float gain, DiffTensorView y)
{
    uint i = cudaThreadIdx().x;
    if (i >= y.size(0)) return;
    Hit hit = { pow(x[i], gain), normalize(float3(x[0], x[1], 1)), int(i) << 2 };
    energy = hit.id > 3 && x[i] < 1 ? clamp(hit.t, 0, gain) : max(length(hit.n), fmod(x[0], gain));
    y[i] = energy / half(x[i]) + float(exp(double(hit.n.y))) * asfloat(asuint(x[1]));
}
[CUDAKernel] void loops(DiffTensorView x, DiffTensorView y)
{
    float v[5] = {};
    for (uint k = 0; k < x.size(0); k++)
    {
        if (x[k] < 0) continue;
        while (v[k % 5] < 9) { v[k % 5] += x[k] * v[(k + 1) % 5] + 1; if (k == 7) break; }
        x[k] = sin(x[k]) * v[2];
    }
    y[0] = v[y.size(0) % 5];
}
[CUDAKernel] void threads(DiffTensorView x, TensorView<int> count, DiffTensorView y)
{
    uint i = cudaThreadIdx().x;
    tile[i] = x[i];
    for (uint step = x.size(0) / 2; step > 0; step /= 2)
    {
        GroupMemoryBarrierWithGroupSync();
        if (i < step) tile[i] *= tile[i + step];
    }
    int slot;
    count.InterlockedAdd(0, 1, slot);
    y[slot] = WaveActiveSum(tile[i]) * WaveReadLaneAt(x[i], 3);
}
[CUDAKernel] void rules(DiffTensorView x, MLP<1, 4, 1> net, DiffTensorView y)
{
    var p = diffPair(soft(x[0]));
    bwd_diff(cube)(p, tripled(detach(x[1])));
    y[0] = p.d * fwd_diff(cube)(diffPair(x[1], 1.0)).d + net.eval({ x[2] })[0];
}"""


@pytest.mark.parametrize("mode", ["forward", "backward"])
@pytest.mark.parametrize("name", ["arithmetic", "loops", "threads", "rules"])
def test_every_stage_verifies_and_prints(name, mode, monkeypatch):
    stages, derive, with_guards = [], derived.derive, derived.with_guards

    def spy_on_derive(function, request):
        stages.append(verify(function))
        derivative = derive(function, request)
        stages.append(verify(derivative.function))
        return derivative

    def spy_on_guards(function):
        stages.append(verify(with_guards(verify(function))))
        return stages[-1]

    monkeypatch.setattr(derived, "derive", spy_on_derive)
    monkeypatch.setattr(derived, "with_guards", spy_on_guards)
    source = SourceStore(Unit("/source.slang", SOURCE))
    number = [function.name for function in source.signature.functions].index(name)
    build_generated(source, number, mode, True)  # directly, since the cache may have its result

    assert len(stages) >= 3
    for function in stages:
        lines, nodes = show(function).splitlines(), list(walk(function.body))
        for kind, word in ((Loop, "loop"), (If, "if")):
            count = sum(line.split()[0] == word for line in lines)
            assert count == sum(isinstance(node, kind) for node in nodes)
        assert any("# source.slang:" in line for line in lines)
