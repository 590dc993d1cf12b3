"""What engines' shaders use besides plain buffers and textures, and names that two modules share."""

import drjit as dr
import numpy as np
import pytest
from runtime.shaders import filters
from support import assert_close, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = """
struct Particle { float position; float life; };
ConsumeStructuredBuffer<Particle> before;
Texture1D<float> wind;
sampler linearClamp : register(s0);
StructuredBuffer<float2, ScalarDataLayout> gusts;
WTexture2D<float> trace;
AppendStructuredBuffer<Particle> after;

struct Place { uint3 id : SV_DispatchThreadID; };
struct Thread : Place { uint lane : SV_GroupIndex; };
static const int3 SIZE = WorkgroupSize();

[numthreads(3, 1, 1)] void age(Thread thread)
{
    Particle p = before.Consume();
    p.position *= p.life * wind.Sample(linearClamp, 0.4, 0, 0.5);
    if (p.life > 0) after.Append(p);
    trace.Store(thread.id.xy, gusts[0].y * SIZE.x + thread.lane);
}
"""
REFUSED = """
RWStructuredBuffer<float> y;
struct Mixed { uint id : SV_DispatchThreadID; float gain; };
[numthreads(1, 1, 1)] void unset(Mixed given) { y[given.id] = given.gain; }
[numthreads(1, 1, 1)] void counted()
{
    if (y[0] > 0) y[0] = WorkgroupCount().x;
}
Texture2DMS<float> samples;
[numthreads(1, 1, 1)] void resolved()
{ y[1] = 1; if (y[0] > 0) y[0] = samples.Load(int2(0), 0); }
[numthreads(1, 1, 1)] void numbered(uint3 a : SV_GroupID, uint3 b : SV_GroupThreadID,
                                    uint3 c : SV_DispatchThreadID, uint d : SV_GroupIndex)
{ y[y.IncrementCounter()] = 1; }

Texture2D<float> image;
struct Tint { float gain; };
TextureBuffer<Tint> tint;
float shade(uint x) { return image[uint2(x, 0)] * tint.gain; }
[shader("fragment")] float4 paint(float2 uv : UV) : SV_Target { return fwidth(shade(uint(uv.x))); }
[numthreads(1, 1, 1)] void plain() { y[0] *= 2; }
"""
FIRST = """
module first;
struct Item { int count; int spare; };
struct Table { no_diff StructuredBuffer<float> values; };
StructuredBuffer<Item> counts;
uniform Table held;
no_diff uniform float gain;
struct Nothing {};
uniform Nothing bias;
public float fixed() { return counts[0].count * held.values[0] * gain; }
"""
SECOND = """
module second;
struct Item { float weight; float spare; };
struct Table { StructuredBuffer<float> values; };
StructuredBuffer<Item> weights;
uniform Table free;
uniform float gain;
uniform float bias;
public float moving() { return weights[0].weight * free.values[0] * gain + bias; }
"""
BOTH = """
import first;
import second;
RWStructuredBuffer<float> y;
float total() { return fixed() + moving(); }
[numthreads(1, 1, 1)] void main() { y[0] = total(); }
"""


def test_append_consume_write_only_textures_and_the_size_of_a_group(ad):
    def run(particles, large, small, gusts):
        left, kept, trace = ad.UInt(3), ad.UInt(0), dr.zeros(ad.TensorXf, (1, 3, 1))
        call = load(SOURCE).age(
            before={"elements": particles, "counter": left},
            after={"elements": dr.zeros(ad.TensorXf, (3, 2)), "counter": kept},
            wind=[large, small],
            linearClamp=(),
            gusts=gusts,
            trace=trace,
        )
        after = call.autoLaunch(3)
        assert (left[0], kept[0]) == (0, 2)
        return after[0] + after[1] + after[2], trace  # the order of the threads is open

    def oracle(particles, large, small, gusts):
        wind = filters.between_levels(filters.linear, [large, small], np.array([0.4]), 0.5)[0]
        position, life = particles[particles[:, 1] > 0].T
        trace = gusts[1] * 3 + np.arange(3.0)
        return np.array([(position * life * wind).sum(), life.sum()]), trace.reshape(1, 3, 1)

    arrays = [[1, 2], [3, -1], [4, 0.5]], [[1], [3]], [[7]]
    check(run, oracle, *map(ad.TensorXf, arrays), ad.Float(1, 2), modes=["backward"])


def test_what_would_be_left_out_or_unset_is_refused(cpu):
    module, y = load(REFUSED), cpu.Float(1, 1)
    with pytest.raises(slang2drjit.UnsupportedCapability, match="'given.gain'.*no system value"):
        module.unset(y=y)
    with pytest.raises(slang2drjit.CompileError, match=r"slang:7: .*'WorkgroupCount'"):
        module.counted(y=y)
    with pytest.raises(slang2drjit.CompileError, match="'resolved' uses .* graphics pipelines"):
        module.resolved(y=y)
    with pytest.raises(slang2drjit.CompileError, match=r"slang:14: .*'IncrementCounter' here"):
        module.numbered(y=y)


def test_textures_work_beside_code_that_only_graphics_apis_can_run(ad):
    shaded = load(REFUSED).shade(ad.UInt(1), image=ad.TensorXf([[2, 3]]), tint={"gain": 5})
    assert_close(shaded, [15])
    assert_close(load(REFUSED).plain(y=ad.Float(3)).autoLaunch(1), [6])


def test_globals_and_structs_of_one_name_keep_their_own_types_and_no_diff(ad, tmp_path):
    for name, text in (("first", FIRST), ("second", SECOND), ("both", BOTH)):
        (tmp_path / f"{name}.slang").write_text(text)
    module = slang2drjit.loadModule(tmp_path / "both.slang")
    for run in (module.total, lambda **given: module.main(y=ad.Float(0), **given).autoLaunch(1)):
        held, fixed_gain, free, gain, bias = (tracked(ad.Float(x)) for x in (3, 4, 6, 7, 8))
        weights = tracked(ad.Float(5, 0))
        given = {"held": {"values": held}, "free": {"values": free}, "weights": weights}
        given |= {"first.gain": fixed_gain, "second.gain": gain, "second.bias": bias}
        dr.backward(total := run(counts=ad.Int(2, 0), **given))
        assert_close(total, [2 * 3 * 4 + 5 * 6 * 7 + 8])
        slopes = [dr.grad(x)[0] for x in (held, fixed_gain, weights, free, gain, bias)]
        assert slopes == [0, 0, 42, 35, 30, 1]
