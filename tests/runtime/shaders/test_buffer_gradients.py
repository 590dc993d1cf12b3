"""Structured buffers carry gradients in any kernel, however their elements are reached."""

import drjit as dr
import numpy as np
import pytest
from support import THREAD, assert_close, check, load, tracked

import slang2drjit

pytestmark = pytest.mark.parity

SOURCE = f"""
struct Body
{{
    float3 position; float mass; float history[2]; float2x2 stress;
    [mutating] void push(float by) {{ position.xz += by * mass; }}
    float weight() {{ return mass * history[1]; }}
}};
struct Tagged {{ float value; uint id; }};
struct Tight {{ float life; float4 colour; uint hits; float2 speed; }};  // CUDA would pad this

float fetched(no_diff StructuredBuffer<float> from, uint i) {{ return from[i]; }}

[CUDAKernel] void step(StructuredBuffer<Body> before, StructuredBuffer<float>.Handle tables[2],
                       StructuredBuffer<Tagged> tags, RWStructuredBuffer<Body> after)
{{
    {THREAD}
    after[i] = before.Load(2 - i);
    after[i].push(tables[i % 2][tags[i].id] * fetched(tables[0], 0));
    after[i].history[i % 2] *= before[i].weight() * tags[i].value;
    after[i].position[i] = before[i].stress[i % 2][1];
    for (uint k = 0; k < tags[i].id; k++) after[i].mass = sin(after[i].mass);
}}

RWStructuredBuffer<Tight> particles;
[numthreads(2, 1, 1)] void age(uint i : SV_DispatchThreadID)
{{
    Tight p = particles[i];
    uint count, stride;
    particles.GetDimensions(count, stride);
    particles[i].colour = p.colour.wzyx * p.life + stride;
    InterlockedAdd(particles[i].hits, count);
    particles[i].speed.y *= particles[i].colour.x;
}}

StructuredBuffer<float> weights;
no_diff StructuredBuffer<float> fixed;
RWStructuredBuffer<float> result;
RWStructuredBuffer<float> onlyRead;
[numthreads(64, 1, 1)] void crowd(uint i : SV_DispatchThreadID)
{{ if (i % 8 != 7) result[i] = weights[i % 2] * fixed[0] * onlyRead[i]; }}

void backward(StructuredBuffer<float> from, inout DifferentialPair<float> x, float d) {{}}
[BackwardDerivative(backward)] float ruled(StructuredBuffer<float> from, float x) {{ return from[0] * x; }}
[numthreads(1, 1, 1)] void hidden() {{ result[0] = ruled(weights, 2); }}

struct Pair
{{
    StructuredBuffer<float> free; no_diff StructuredBuffer<float> held;
    [NoDiffThis] float product() {{ return free[0] * held[0]; }}
}};
float product(Pair pair) {{ return pair.product(); }}
[shader("compute")] void multiply(uniform Pair pair) {{ result[0] = product(pair); }}

interface IField {{ float at(uint i); }}
struct Table : IField {{ StructuredBuffer<float> values; float at(uint i) {{ return values[i]; }} }};
struct Ramp : IField {{ float slope; float at(uint i) {{ return slope * i; }} }};
[numthreads(2, 1, 1)] void chosen(uint i : SV_DispatchThreadID)
{{
    IField field = Ramp(5);
    if (i == 0) field = Table(weights);
    result[i] = field.at(i);
}}
"""
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def module():
    return load(SOURCE)


def with_integers(floats, column, integers):
    """A tensor of structs, with the bits of `integers` in one column."""
    flat = type(floats.array)(floats.array)
    bits = dr.reinterpret_array(type(flat), dr.uint32_array_t(flat)(integers))
    dr.scatter(flat, bits, dr.arange(dr.uint32_array_t(flat), len(bits)) * floats.shape[1] + column)
    return type(floats)(flat, floats.shape)


def test_fields_components_methods_and_loops(module, ad):
    ids = [2, 0, 1]

    def run(before, a, b, tags):
        given = {"tables": [a, b], "tags": with_integers(tags, 1, ids), "after": before * 0}
        return module.step(before=before, **given).launchRaw((3, 1, 1), (1, 1, 1))

    def oracle(before, a, b, tags):
        after = before[::-1].copy()
        for i, body in enumerate(after):
            body[[0, 2]] += (a, b)[i % 2][ids[i]] * 0.75 * body[3]
            body[4 + i % 2] *= before[i, 3] * before[i, 5] * tags[i, 0]
            body[i] = before[i, 7 + i % 2 * 2]
            for _ in range(ids[i]):
                body[3] = np.sin(body[3])
        return after

    before, tags = (ad.TensorXf(RNG.random((3, n))) for n in (10, 2))
    check(run, oracle, before, ad.Float(0.75, 0.3, 0.6), ad.Float(RNG.random(3)), tags)


def test_structs_are_packed_as_in_hlsl(module, ad):
    def run(particles):
        result = module.age(particles=with_integers(particles, 5, [10, 20])).autoLaunch(2)
        assert result.numpy().view("u4")[:, 5].tolist() == [12, 22]
        return result[:, :5], result[:, 6:]

    def oracle(particles):
        after = particles.copy()
        after[:, 1:5] = particles[:, 4:0:-1] * particles[:, :1] + 32
        after[:, 7] *= after[:, 1]
        return after[:, :5], after[:, 6:]

    check(run, oracle, ad.TensorXf(RNG.random((2, 8))))


def test_many_threads_share_a_gradient_and_no_diff_opts_out(ad):
    count = 1 << 16
    x = RNG.random(count, "f4")
    weights, fixed, only_read = (tracked(ad.Float(v)) for v in ([2, 3], [5], x))
    call = slang2drjit.loadSource(SOURCE, outputShapes={"crowd": {"result": count}}).crowd
    result = call(weights=weights, fixed=fixed, onlyRead=only_read).autoLaunch(count)
    dr.backward(dr.sum(result))
    stored = np.arange(count) % 8 != 7
    assert_close(result, np.tile([10, 15], count // 2) * x * stored)
    assert_close(dr.grad(weights), 5 * np.float64(x * stored).reshape(-1, 2).sum(0), 1e-6)
    assert_close(dr.grad(only_read), np.tile([10, 15], count // 2) * stored)
    assert dr.grad(fixed)[0] == 0


def test_no_diff_stops_the_same_buffers_in_a_kernel_and_a_function(module, ad):
    for run in (module.product, lambda x: module.multiply(pair=x, result=ad.Float(0)).autoLaunch()):
        pair = {"free": tracked(ad.Float(2)), "held": tracked(ad.Float(3))}
        dr.backward(run(pair))
        assert [dr.grad(x)[0] for x in pair.values()] == [3, 0]


def test_a_buffer_in_an_interface_value_is_read_and_never_loses_its_gradient_silently(module, ad):
    result = module.chosen(weights=tracked(ad.Float(3, 4)), result=ad.Float(0, 0)).autoLaunch()
    assert list(result) == [3, 5]
    with pytest.raises(slang2drjit.GradientError, match="source.slang"):
        dr.backward(result)


def test_a_custom_derivative_cannot_hide_a_tracked_buffer(module, ad):
    result = module.hidden(weights=tracked(ad.Float(3)), result=ad.Float(0)).autoLaunch()
    with pytest.raises(slang2drjit.GradientError, match="'ruled'.*gradient of a buffer"):
        dr.backward(result)


def test_no_diff_stops_fields_of_every_kind_of_global(ad):
    module = load("""struct Pair { no_diff float held; float free; };
    cbuffer Settings { no_diff float bias; float gain; };
    ConstantBuffer<Pair> pair;
    StructuredBuffer<Pair> pairs;
    RWStructuredBuffer<float> y;
    [numthreads(1, 1, 1)] void main()
    { y[0] = bias * gain + pair.held * pair.free + pairs[0].held * pairs[0].free; }""")
    bias, gain, held, free = (tracked(ad.Float(x)) for x in (2, 3, 4, 5))
    pairs = tracked(ad.TensorXf([[6, 7]]))
    call = module.main(
        bias=bias, gain=gain, pair={"held": held, "free": free}, pairs=pairs, y=ad.Float(0)
    )
    dr.backward(y := call.autoLaunch(1))
    assert y[0] == 6 + 20 + 42
    assert [dr.grad(x)[0] for x in (bias, gain, held, free)] == [0, 2, 0, 4]
    assert list(dr.grad(pairs).array) == [0, 6]
