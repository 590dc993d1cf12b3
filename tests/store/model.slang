// A little of everything that a bundle holds. The bundle of each format version is built from it.
import slang2drjit.mlp;

static const float GAIN = 2.5;
enum Edge { Soft, Hard }

struct Lobe : IDifferentiable
{
    float gain;
    float3 tint;
    [Differentiable] float3 eval(float x) { return tint * gain * x; }
}

struct Box<T : IArithmetic>
{
    T value;
    T doubled() { return value + value; }
}

interface IShape { float area(); }
struct Square : IShape
{
    float side;
    float area() { return side * side; }
}

namespace noise { float wave(float x, float k = 2.0) { return sin(k * x); } }
T twice<T : IArithmetic>(T x) { return x + x; }
float cover(IShape shape, float share, float more = 0) { return shape.area() * share + more; }
float soften(Edge edge, float x) { return edge == Edge.Soft ? x * x : x; }
uint position() { return cudaThreadIdx().x + cudaBlockIdx().x * cudaBlockDim().x; }

// The sum of a table's first `count` elements, each to the power of its place.
float series(DiffTensorView table, int count)
{
    float sum = 0;
    [MaxIters(16)] for (int i = 0; i < count; i++) sum += pow(table[i], i + 1);
    return sum;
}

struct Light { float power; float reach; }
float shine(StructuredBuffer<Light> lights, uint i) { return lights[i].power / lights[i].reach; }
float green(Texture1D<float2> image, SamplerState sampler, float u) { return image.Sample(sampler, u).y; }
float network(MLP<1, 2, 1, 1> layers, float x) { return layers.eval({ x })[0]; }

// Its tape, its scalar and its shared weight each need a part of the kernel ABI.
[CUDAKernel] [Differentiable]
void keep(DiffTensorView input, DiffTensorView weight, float gain, DiffTensorView kept,
          TensorView<uint> count)
{
    uint i = position();
    if (i >= input.size(0) || input[i] <= 0) return;
    uint slot;
    count.InterlockedAdd(0, 1, slot);
    kept[slot] = gain * weight[0] * input[i] * input[i];
}

[CUDAKernel]
void corner(TensorView<int> input, TensorView<int> output)
{
    output[1, 2] = input[3];
}

[DrJitEntryPoint]
(DiffTensorView, TensorView<uint>) positives(DiffTensorView input, DiffTensorView weight, float gain)
{
    var kept = DrJitTensor<float>.emptyLike(input);
    var count = DrJitTensor<uint>.empty(1);
    __dispatch_kernel(keep)(input, weight, gain, kept, count);
    return kept, count;
}
