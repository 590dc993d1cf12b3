"""Each target's shader, run by a real compiler and driver, gives what Dr.Jit gives.

HLSL goes through glslang, and also through DXC if `dxc` is on the path.
For more random functions: SLANG2DRJIT_TEST_PROGRAMS=200 scripts/test export -k random.
"""

import functools
import os
import re
import shutil
from pathlib import Path

import drjit as dr
import numpy as np
import pages
import pytest
from export import runners
from export.cases import CASES, ROWS, in_drjit
from export.runners import run
from random_programs import TYPES, generate
from runtime.neural import oracle
from support import load, to_numpy

import slang2drjit

pytestmark = pytest.mark.export

WIDE = [runners.spirv_on_vulkan, runners.glsl_through_glslang]  # these have 64-bit numbers
WIDE += [runners.hlsl_through_dxc] * bool(shutil.which("dxc"))


@pytest.fixture(scope="module")
def every_runner(browser, tmp_path_factory):
    blank = tmp_path_factory.mktemp("blank") / "blank.html"  # about:blank would have no WebGPU
    blank.write_text("")
    page = browser.new_page()
    page.goto(blank.as_uri())
    chromium = functools.partial(runners.wgsl_in_a_browser, page)
    return [runners.wgsl_in_wgpu, chromium, runners.hlsl_through_glslang, *WIDE]


def assert_all_give(every_runner, folder, inputs, expected, tolerance=1e-4):
    for runner in every_runner:
        found = run(runner, folder, inputs)
        assert [*found] == [*expected]
        for name, wanted in expected.items():
            wanted = to_numpy(wanted) if dr.is_array_v(wanted) else np.asarray(wanted, float)
            allowed = tolerance * (found[name].dtype.kind == "f")
            np.testing.assert_allclose(
                found[name], wanted, allowed, allowed, err_msg=f"{name}, {runner}"
            )


@pytest.mark.parametrize("case", CASES)
def test_a_fitted_function(cpu, every_runner, case, tmp_path):
    function, inputs = CASES[case](cpu, np.random.default_rng(0))
    slang2drjit.export(function, tmp_path)
    expected = to_numpy(in_drjit(cpu, function, inputs))
    assert expected.std() > 0.01
    assert_all_give(every_runner, tmp_path, inputs, {"result": expected})


# x is within (-1, 1), y within (0.5, 4), and i and u are any integers.
REALS = """sin(300*x) cos(300*x) tan(x) asin(x) acos(x) atan(9*x) atan2(x,y-2) atan2(0,floor(abs(x)))
sinh(y) cosh(y) tanh(200*x) asinh(9*x) acosh(y+1) atanh(x) exp(y) exp2(y) log(y) log2(y) log10(y)
sqrt(y) rsqrt(y) pow(y,x) pow(x,floor(y)) pow(floor(y),floor(y)) pow(max(x,0),2.2) fmod(9*x,y) frac(9*x)
round(floor(9*x)+0.5) ceil(9*x) trunc(9*x) copysign(y,x) smoothstep(0,1,x) ldexp(y,i&3) frexp(9*x,e)
float(i) float(u) half(x)*half(y)+half(0.1) half(x*1e-5)*1e5 min(y,1/0.0) min(y,3.4028234e38) f16tof32(f32tof16(x))
min(float(half(y*3e4)),7e4) sin(half(y))"""
INTEGERS = """i+0x7fffffff i*77777 -i -u i/7 i%7 i%(int(y)-5) u/7 u%7 i>>(u&31) u>>(i&31) i<<3 3<<u%40 -9>>u%40 ~i abs(i) min(i,5) max(u,5u)
countbits(u) reversebits(u) firstbithigh(i) firstbithigh(u&1) firstbitlow(u&12) int(99*x) uint(99*y) asint(x) sign(x)
int8_t(i)+int8_t(u) uint16_t(u)*uint16_t(3) isnan(asfloat(u|0x7f800000)) isinf(asfloat(u&0x7f800000|0x7e000000))
(x>0)!=(y>2) (i^(-2147483647-1))>>1 e"""


def test_each_operation(cpu, every_runner, tmp_path):
    reals, integers, rng = REALS.split(), INTEGERS.split(), np.random.default_rng(1)
    outs = [f"out float r{k}" for k in range(len(reals))] + [
        f"out int n{k}" for k in range(len(integers))
    ]
    names = [x.split()[-1] for x in outs]
    body = "".join(
        f"{name} = {x.split()[1]}({text});\n"
        for name, x, text in zip(names, outs, reals + integers, strict=True)
    )
    function = load(
        f"void f(float x, float y, int i, uint u, {', '.join(outs)}) {{ int e;\n{body}}}"
    ).f
    inputs = {"x": rng.uniform(-0.99, 0.99, ROWS), "y": rng.uniform(0.5, 4, ROWS)}
    inputs |= {
        "i": rng.integers(-(2**31), 2**31, ROWS, np.int32),
        "u": rng.integers(2**32, size=ROWS, dtype=np.uint32),
    }
    slang2drjit.export(function, tmp_path)
    expected = dict(zip(names, in_drjit(cpu, function, inputs), strict=True))
    assert_all_give(every_runner, tmp_path, inputs, expected)


EDGES = """
void edges(float x, float y, out float2 rests, out float3 angles, out float2 areas, out bool bounded)
{
    rests = float2(fmod(x, y), fmod(half(clamp(x, -6e4, 6e4)), half(0.1)));
    angles = float3(atan2(x, y), asin(clamp(x, -1, 1)), acos(clamp(x, -1, 1)));
    areas = float2(asinh(x), acosh(abs(x) + 1));
    bounded = max(abs(sin(x)), abs(cos(x))) < 1.0001;
}
"""


def test_zeros_of_either_sign_and_large_arguments(every_runner, tmp_path):
    sizes = np.float32([0, 1e-20, 0.1, 0.7, 1, 3, 12345.678, 3e6, 1e9, 1e20])
    x, y = (z.ravel() for z in np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2))
    near, narrow = np.clip(x, -1, 1), np.float16(np.clip(x, -6e4, 6e4))
    with np.errstate(invalid="ignore"):
        expected = {"rests": [np.fmod(x, y), np.fmod(narrow, np.float16(0.1))]}
    expected["angles"] = np.arctan2(x, y), np.arcsin(near), np.arccos(near)
    expected |= {"areas": [np.arcsinh(x), np.arccosh(abs(x) + 1)], "bounded": np.ones_like(x)}
    slang2drjit.export(load(EDGES).edges, tmp_path)
    assert_all_give(every_runner, tmp_path, {"x": x, "y": y}, expected, 1e-5)


LANGUAGE = """
enum Mode { Add, Scale }
struct Nothing {}
struct Light { float3 direction; half power; bool on; Nothing nothing; }
struct Sum { float2x3 m; int counts[2]; Mode mode; }
struct Record { float weight; uint number; }
static const float TABLE[2][3] = { { 1, 2, 3 }, { 4, 5, 6 } };
static float calls = 2;

Sum kinds(Light lights[2], float2x3 m, Mode mode, bool2 flags, inout uint8_t small, out float last[2])
{
    Sum sum = { m, { 0, int(flags.y) }, mode };
    for (int k = 0; k < 2; k++) if (lights[k].on) { sum.m[k] += lights[k].direction * lights[k].power; sum.counts[0]++; }
    small += 200;
    last = { m[1][0], float(flags.x) };
    return sum;
}

// The names are keywords of one target or another, or differ only in their underscores.
float4 memory(TensorView<float2> grid, StructuredBuffer<Record> records, ByteAddressBuffer bytes, TensorView<half> halves,
              TensorView<int8_t> tiny, TensorView<float> empty, Texture1D<float> ramp, SamplerState sampler, Light light, int fn, uint main, float gl__x, float gl_x)
{
    float local[9];
    for (int k = 0; k < 9; k++) local[k] = gl__x * k + calls++;
    local[main] = gl_x;
    let record = records[main % 3];
    return float4(grid[fn, 1] + grid.size(0), local[fn] + TABLE[main & 1][fn] + empty[0] + ramp.Sample(sampler, gl_x),
                  record.weight * record.number + asfloat(bytes.Load(4)) + halves[fn] + tiny[main] + light.power * light.direction.y);
}

float summed(float w[100], int i) { w[i] *= 2; return w[0] + w[i]; }
struct Arrays
{
    float w[100];
    Record records[7];
    int table[3][5];
    float at(int i) { return w[i] + records[i].weight * records[6 - i].number + table[i % 3][i % 5]; }
    float changed(int i) { return at(i) + summed(w, i) + w[i + 1]; }
};
float narrow(half x, vector<float, 1> gain) { return gain.x * x; }
float inputs(float x) { return x; }  // as the entry point might name a buffer
float constants() { return 1 / 0.0 > 1 ? TABLE[1][1] : 0; }
uint2 saturated(float x) { return uint2(int(x), uint(x)); }

bool bump(inout float t) { t += 1; return t > 1.5; }
[Differentiable] bool markedBump(inout float t) { t += 1; return t > 1.5; }
struct Box { float value; }  // Slang's own autodiff would lose the derivative here
[Differentiable] float boxed(float x) { Box box = { x * x }; float y = 1; for (int k = 0; k < int(4 * x); k++) y *= x; return box.value + y; }
float4 inner(float x)
{
    float t = x, marked = x;
    let unused = (x > 0.7 && bump(t)) != (x > 0.7 && markedBump(marked));
    var pair = diffPair(x);
    bwd_diff(boxed)(pair, 1);
    return float4(fwd_diff(boxed)(diffPair(x, 1.0)).d, pair.d, t, marked);
}

float wide(float x, double offset, TensorView<int64_t> numbers, double scale)
{
    return float((x + offset - 1e12l) * scale) + float((numbers[1] + int64_t(x * 4)) % 1000) + float(uint64_t(numbers[0]) >> 40);
}
"""
LANGUAGE += f"float chain(int n) {{ {' else '.join(f'if (n == {k}) return sqrt({k}.0 + n);' for k in range(70))} return -1; }}"


def test_rows_of_every_kind(every_runner, tmp_path):
    slang2drjit.export(load(LANGUAGE).kinds, tmp_path)
    m, one = np.arange(6.0).reshape(2, 3, 1), np.ones(1)
    inputs = {"m": m, "mode": one, "flags": [[1], [0]], "small": [100]}
    for k in range(2):
        light = {"direction": [[1], [2], [3]], "power": [0.5], "on": [k]}
        inputs |= {f"lights[{k}].{name}": value for name, value in light.items()}
    expected = {
        "result.m": m + np.reshape([0, 0, 0, 0.5, 1, 1.5], m.shape),
        "result.counts": [[1], [0]],
    }
    expected |= {"result.mode": one, "small": [44], "last": [[3], [1]]}
    assert_all_give(every_runner, tmp_path, inputs, expected)


@pytest.mark.filterwarnings("ignore::slang2drjit.BoundsWarning")
def test_stored_values_of_every_kind_and_indices_outside_them(cpu, every_runner, tmp_path):
    module, rng = load(LANGUAGE), np.random.default_rng(2)
    ramp = cpu.Texture1f(cpu.TensorXf([[1], [5], [2]]), wrap_mode=dr.WrapMode.Mirror)
    fixed = {
        "grid": cpu.TensorXf(rng.normal(size=(4, 2, 2))),
        "records": np.array([(0.5, 3), (1.5, 7), (-2, 1)], "f4,u4"),
        "bytes": cpu.Float(1, 2.5),
        "halves": cpu.Float16(0.1, 0.2),
        "tiny": np.int8([-3, 4]),
        "empty": cpu.Float(),
        "ramp": ramp,
        "sampler": ramp,
        "light": {"direction": (1, 2, 3), "power": 0.3, "on": True, "nothing": {}},
    }
    inputs = {"fn": rng.integers(-2, 11, ROWS), "main": rng.integers(11, size=ROWS, dtype="u4")}
    inputs |= {"gl__x": rng.normal(size=ROWS), "gl_x": rng.normal(size=ROWS)}
    slang2drjit.export(module.memory, tmp_path, **fixed)
    assert_all_give(
        every_runner, tmp_path, inputs, {"result": in_drjit(cpu, module.memory, inputs, **fixed)}
    )
    slang2drjit.synchronize()


GLOBALS = """
uniform float gain, spare;
TextureCube<float> sky;
Sampler2D<float> mips;
Texture2D<int> labels;
SamplerState sampler;
float3 lit(float3 p, float gain)
{
    return ::gain * float3(gain * sky.SampleLevel(sampler, p, 0), mips.SampleLevel(p.xy, abs(p.z)), labels.Load(int3(p.x > 0, 0, 0)));
}
"""


def test_globals_and_textures_of_other_kinds(cpu, tmp_path):
    lit, rng = load(GLOBALS).lit, np.random.default_rng(4)
    sky, *levels = (cpu.TensorXf(rng.normal(size=x)) for x in ((6, 2, 2), (2, 2), (1, 1)))
    fixed = {"gain": 2, "global.gain": 3, "spare": 4, "sky": sky, "labels": np.int32([[5, -1]])}
    fixed |= {"sampler": dr.FilterMode.Linear, "mips": (levels, dr.WrapMode.Repeat)}
    inputs = {"p": rng.uniform(-1, 1, (3, ROWS))}
    slang2drjit.export(lit, tmp_path, targets="spirv", **fixed)
    expected = {"result": in_drjit(cpu, lit, inputs, **fixed)}
    assert_all_give([runners.spirv_on_vulkan], tmp_path, inputs, expected)


X = np.linspace(0.1, 1.9, 40)
SLOPE = 2 * X + np.floor(4 * X) * X ** (np.floor(4 * X) - 1)
FUNCTIONS = {
    "narrow": ({"x": X, "gain": [1000 + 0 * X]}, 1000 * np.float16(X).astype(float)),
    "inputs": ({"x": X}, X),
    "constants": ({}, [5]),
    "saturated": (
        {"x": [-1e20, -1.5, 3e9, 1e20]},
        [[2**31, 2**32 - 1, 2**31 - 1, 2**31 - 1], [0, 0, 3e9, 2**32 - 1]],
    ),
    "inner": ({"x": X}, [SLOPE, SLOPE, X + (X > 0.7), X + (X > 0.7)]),
    "chain": ({"n": np.arange(71)}, [*np.sqrt(2 * np.arange(70)), -1]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_with_known_values(every_runner, name, tmp_path):
    slang2drjit.export(getattr(load(LANGUAGE), name), tmp_path)
    inputs, expected = FUNCTIONS[name]
    assert_all_give(every_runner, tmp_path, inputs, {"result": expected})


def test_array_fields_are_read_in_place_unless_they_are_changed(every_runner, tmp_path):
    w, table, i = np.sqrt(np.arange(1, 101)), np.arange(15).reshape(3, 5), np.arange(7)
    records = [{"weight": k / 2, "number": k * k} for k in range(7)]
    arrays = load(LANGUAGE).Arrays(w.tolist(), records, table.tolist())
    expected = w[i] + i / 2 * (6 - i) ** 2 + table[i % 3, i % 5]
    slang2drjit.export(arrays.at, tmp_path)
    assert not re.search(r"array<\w+, ", (tmp_path / "shader.wgsl").read_text())
    assert_all_give(every_runner, tmp_path, {"i": i}, {"result": expected})
    slang2drjit.export(arrays.changed, tmp_path)
    expected += 1 + (i == 0) + 2 * w[i] + w[i + 1]
    assert_all_give(every_runner, tmp_path, {"i": i}, {"result": expected})


def test_64_bits_where_a_target_has_them(cpu, tmp_path):
    fixed = {"offset": 1e12 + 0.25, "numbers": cpu.Int64(5 << 40, -(10**12) - 7)}
    slang2drjit.export(load(LANGUAGE).wide, tmp_path, targets=("spirv", "glsl", "hlsl"), **fixed)
    assert_all_give(WIDE, tmp_path, {"x": [0.5], "scale": [2]}, {"result": [1.5 - 5 + 5]})


LAYERS = """
import slang2drjit.neural;
typealias V<let N : int> = InlineVector<float, N>;
typealias First = FFLayer<float, V<3>, V<8>, LinearLayout, ReLU<float>>;
typealias Middle = FFLayer<float, V<8>, V<8>, LinearLayout, ReLU<float>>;
typealias Last = FFLayer<float, V<8>, V<2>, LinearLayout, IdentityActivation<float>>;

#define APPLY(name) float2 name(Weights<float, 194> weights, int depth, float3 x) { \\
    var hidden = First().eval(V<3>.fromArray({ x.x, x.y, x.z }), weights.name()); \\
    var address = weights.name().getOffset(First.StorageSize); \\
    for (int k = 0; k < depth; k++) { hidden = Middle().eval(hidden, address); address = address.getOffset(Middle.StorageSize); } \\
    let y = Last().eval(hidden, address); \\
    return float2(y[0], y[1]); }
APPLY(pointer)
APPLY(bindless)
"""


@pytest.mark.parametrize("address", ["pointer", "bindless"])
def test_inline_layers_of_slang_neural(every_runner, address, tmp_path):
    rng, sizes = np.random.default_rng(3), (3, 8, 8, 8, 2)
    weights, x = oracle.random_weights(sizes, rng), rng.normal(size=(3, ROWS))
    slang2drjit.export(
        getattr(load(LAYERS), address), tmp_path, weights=np.float32(weights), depth=2
    )
    expected, *_ = oracle.run(sizes, weights, x, np.zeros((2, ROWS)))
    assert_all_give(every_runner, tmp_path, {"x": x}, {"result": expected})


@pytest.mark.parametrize("seed", range(int(os.environ.get("SLANG2DRJIT_TEST_PROGRAMS", 8))))
def test_a_random_function_and_its_gradient(cpu, seed, tmp_path):
    text = generate(seed).replace("@", "").replace("$", "[Differentiable]" * (seed % 2))
    total = "float total(float3 x, float k, int n) { int count; return dot(program(x, k, n, count), float3(1, 2, 3)) + count; }"
    module, rng = (
        load(f"typealias real = float; {TYPES} {text} {total}"),
        np.random.default_rng(seed),
    )
    inputs = {"x": rng.uniform(-1, 1, (3, ROWS)), "n": rng.integers(-20, 21, ROWS)}
    for function in [module.total, slang2drjit.grad(module.total, "x")][: 1 + (seed % 4 == 0)]:
        slang2drjit.export(function, tmp_path, targets="wgsl", k=0.618)
        expected = to_numpy(in_drjit(cpu, function, inputs, k=0.618))
        # A row is left out if rounding decides its result, as next to a jump.
        moved = [
            in_drjit(cpu, function, inputs | {"x": inputs["x"] + d}, k=0.618) for d in (-1e-6, 1e-6)
        ]
        steady = np.isclose([*map(to_numpy, moved)], expected, 1e-4, 1e-4).reshape(-1, ROWS).all(0)
        found = run(runners.wgsl_in_wgpu, tmp_path, inputs)["result"]
        assert steady.mean() > 0.5
        np.testing.assert_allclose(found[..., steady], expected[..., steady], 3e-4, 3e-4)


def test_the_shaders_in_the_manual_compile_with_its_export(tmp_path):
    blocks = {
        language: text
        for language, text, _ in pages.blocks(Path(__file__).parents[2] / "docs/export.md")
    }
    slang2drjit.export(load(blocks["slang"]).Glaze(0.5, 80).eval, tmp_path)
    runners.wgpu_device().create_shader_module(
        code=(tmp_path / "shader.wgsl").read_text() + blocks["wgsl"]
    )
    (tmp_path / "own.hlsl").write_text(blocks["hlsl"])
    (tmp_path / "own.frag").write_text(
        (tmp_path / "shader.glsl").read_text()
        + "layout(location = 0) out vec3 c; void main() { c = s2d_Glaze_eval(vec3(1), gl_FragCoord.xyz); }"
    )
    compiler = "glslang", "-V", "-S", "frag", "-o", tmp_path / "own.spv"
    runners.call(*compiler, "-D", "-e", "shade", tmp_path / "own.hlsl")
    runners.call(*compiler, "-DS2D_NO_MAIN", tmp_path / "own.frag")
