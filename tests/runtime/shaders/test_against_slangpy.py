"""One file gives the same values here and in SlangPy, which runs it on a Vulkan driver."""

import drjit as dr
import numpy as np
import pytest
import slangpy as spy
from support import assert_close

import slang2drjit

pytestmark = pytest.mark.export  # that lane provides the driver

SOURCE = """
struct Particle { float3 position; float mass; float4 colour; };
struct Forces { float3 wind; float drag[2]; };
cbuffer Frame : register(b0) { float step; float3x3 turn; };
ParameterBlock<Forces> forces;
ConstantBuffer<Forces> others;
ByteAddressBuffer words;
RWStructuredBuffer<Particle> particles;
groupshared float masses[8];

[shader("compute")] [numthreads(4, 2, 1)]
void simulate(uint3 id : SV_DispatchThreadID, uint3 group : SV_GroupID, uint lane : SV_GroupIndex,
              uint3 local : SV_GroupThreadID, uniform float lift)
{
    uint i = id.y * 8 + id.x;
    masses[lane] = particles[i].mass;
    GroupMemoryBarrierWithGroupSync();
    particles[i].position += step * mul(turn, forces.wind) * others.drag[i % 2] + lift;
    particles[i].mass = masses[7 - lane] + words.Load<float>(4 * i);
    particles[i].colour *= float4(group.xy, local.xy);
}

Texture2D<int> labels;
RWTexture1D<float> line;
RWTexture2D<float4> image;
RWTexture3D<float> volume;
RWTexture2D<uint> counts;

[shader("compute")] [numthreads(8, 4, 1)]
void store(uint2 p : SV_DispatchThreadID)
{
    uint w, h, d;
    volume.GetDimensions(w, h, d);
    image[p] = image[p].wzyx * line[p.x] + volume[uint3(p.yx, 1)] + float4(w, h, d, labels[p]);
    InterlockedAdd(counts[uint2(p.x % 2, 0)], p.y);
}

SamplerState sampler;
Texture1D<float> t1;
Texture2D<float4> t2;
Texture3D<float> t3;
Texture2DArray<float> layers;
TextureCube<float> cube;
TextureCubeArray<float> cubes;
StructuredBuffer<float4> positions;
RWStructuredBuffer<float4> samples;

[shader("compute")] [numthreads(64, 1, 1)]
void filter(uint i : SV_DispatchThreadID)
{
    float4 p = positions[i];
    samples[6 * i] = float4(t1.SampleLevel(sampler, p.x, p.w), t3.SampleLevel(sampler, p.xyz, p.w),
                            layers.SampleLevel(sampler, p.xyz, p.w), cube.SampleLevel(sampler, p.xyz, p.w));
    samples[6 * i + 1] = t2.SampleLevel(sampler, p.xy, p.w, int2(1, -1));
    samples[6 * i + 2] = t2.GatherBlue(sampler, p.xy);
    samples[6 * i + 3] = layers.Gather(sampler, p.xyz, int2(0, 1));
    samples[6 * i + 4] = t2.Load(int3(i % 4, i % 2, 1));
    samples[6 * i + 5] = cubes.SampleLevel(sampler, p, 0);
}
"""
RNG = np.random.default_rng(0)
FORMATS = {
    ("f", 1): "r32_float",
    ("f", 4): "rgba32_float",
    ("i", 1): "r32_sint",
    ("u", 1): "r32_uint",
}
BOTH = spy.BufferUsage.shader_resource | spy.BufferUsage.unordered_access


def random(*shape):
    return RNG.random(shape, "f4")


class Sides:
    def __init__(self, path):
        self.device = spy.Device(spy.DeviceType.vulkan)
        self.path, self.module = str(path), slang2drjit.loadModule(path)

    def dispatch(self, name, total, variables, **uniforms):
        kernel = self.device.create_compute_kernel(self.device.load_program(self.path, [name]))
        kernel.dispatch(thread_count=total, vars=variables, **uniforms)

    def buffer(self, array):
        return self.device.create_buffer(data=array, usage=BOTH)

    def texture(self, kind, levels, dimensions):
        first, is_cube = levels[0], "cube" in kind
        sizes = first.shape[-2 : -2 - dimensions : -1]
        layers = [x.reshape(-1, *x.shape[-1 - dimensions :]) for x in levels]
        usage = spy.TextureUsage.shader_resource
        texture = self.device.create_texture(
            type=getattr(spy.TextureType, f"texture_{kind}"),
            format=getattr(spy.Format, FORMATS[first.dtype.kind, first.shape[-1]]),
            **dict(zip(("width", "height", "depth"), sizes, strict=False)),
            array_length=len(layers[0]) // (6 if is_cube else 1),
            mip_count=len(levels),
            usage=usage if is_cube else usage | spy.TextureUsage.unordered_access,
        )
        for mip, level in enumerate(layers):
            for layer, texels in enumerate(level):
                texels = texels[..., 0] if texels.shape[-1] == 1 else texels
                texture.copy_from_numpy(texels, layer=layer, mip=mip)
        return texture


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shaders") / "kinds.slang").write_text(SOURCE)
    return Sides(path)


def test_buffers_constants_and_system_values(sides, cpu):
    particles, words = random(32, 8), random(32)
    frame = {"step": 0.5, "turn": random(3, 3)}
    blocks = {name: {"wind": random(3), "drag": [0.25, 3.0]} for name in ("forces", "others")}
    theirs = sides.buffer(particles)
    given = {"Frame": frame, "words": sides.buffer(words), "particles": theirs, **blocks}
    sides.dispatch("simulate", (8, 4, 1), given, lift=2.0)
    ours = sides.module.simulate(
        particles=cpu.TensorXf(particles), words=words, lift=2, **frame, **blocks
    )
    assert_close(ours.autoLaunch((8, 4)), theirs.to_numpy().view("f4").reshape(32, 8))


def test_rw_textures_and_integer_texels(sides, cpu):
    arrays = {"line": random(7, 1), "image": random(3, 7, 4), "volume": random(2, 7, 3, 1)}
    arrays |= {"counts": np.ones((1, 2, 1), "u4"), "labels": np.int32(random(3, 7, 1) * 20 - 10)}
    theirs = {k: sides.texture(f"{x.ndim - 1}d", [x], x.ndim - 1) for k, x in arrays.items()}
    sides.dispatch("store", (7, 3, 1), theirs)
    ours = {k: getattr(cpu, f"TensorX{x.dtype.kind}")(x) for k, x in arrays.items()}
    sides.module.store(**ours).autoLaunch((7, 3))
    for name in ("image", "counts"):
        assert_close(ours[name], theirs[name].to_numpy().reshape(arrays[name].shape))


@pytest.mark.parametrize("mode", ["point", "linear"])
@pytest.mark.parametrize(
    "wrap, address", [("Repeat", "wrap"), ("Clamp", "clamp_to_edge"), ("Mirror", "mirror_repeat")]
)
def test_filtering(sides, cpu, mode, wrap, address):
    kinds = {
        "t1": ("1d", (), (8,), 1),
        "t2": ("2d", (), (5, 8), 4),
        "t3": ("3d", (), (4, 3, 6), 1),
        "layers": ("2d_array", (3,), (4, 6), 1),
        "cube": ("cube", (6,), (4, 4), 1),
        "cubes": ("cube_array", (2, 6), (4, 4), 1),
    }
    ours, theirs = {}, {}
    for name, (kind, layers, sizes, channels) in kinds.items():
        ours[name] = [random(*layers, *(max(n >> k, 1) for n in sizes), channels) for k in range(3)]
        theirs[name] = sides.texture(kind, ours[name], len(sizes))
    # A driver rounds to 1/256 of a texel, so none of these lies that near an edge of one.
    positions = np.float32(
        RNG.integers(-28, 44, (256, 4)) / 16 + 1 / np.array([256, 300, 350, 256])
    )
    filters = dict.fromkeys(
        ("min_filter", "mag_filter", "mip_filter"), getattr(spy.TextureFilteringMode, mode)
    )
    addresses = {f"address_{axis}": getattr(spy.TextureAddressingMode, address) for axis in "uvw"}
    theirs["sampler"] = sides.device.create_sampler(**filters, **addresses)
    theirs |= {"positions": sides.buffer(positions), "samples": sides.buffer(random(256, 6, 4))}
    sides.dispatch("filter", (256, 1, 1), theirs)
    filter_ = dr.FilterMode.Nearest if mode == "point" else dr.FilterMode.Linear
    ours["sampler"] = filter_, getattr(dr.WrapMode, wrap)
    call = sides.module.filter(
        **ours, positions=positions, samples=dr.zeros(cpu.TensorXf, (256, 6, 4))
    )
    assert_close(
        call.autoLaunch(256), theirs["samples"].to_numpy().view("f4").reshape(256, 6, 4), 1e-4
    )
