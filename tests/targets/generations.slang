// Between them, these kernels and their derivatives use each of the package's CUDA headers.
import slang2drjit.mlp;

uint thread() { return (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x; }

[CUDAKernel]
void gain(DiffTensorView<half> x, DiffTensorView<double> table, float scale, DiffTensorView y)
{
    uint i = thread();
    if (i < x.size(0)) y[i] = sin(float(x[i])) * float(table[i % 3]) * scale;
}

groupshared float tile[64];

[CUDAKernel]
void mix(DiffTensorView x, StructuredBuffer<int> turns, DiffTensorView y)
{
    uint i = thread();
    tile[i % 64] = x[i];
    GroupMemoryBarrierWithGroupSync();
    float value = tile[63 - i % 64];
    for (int k = 0; k < turns[0]; k++) value = sin(value);
    y[i] = value * WaveActiveSum(x[i]);
}

[CUDAKernel]
void network(HalfMLP<1, 16, 1, 1> net, DiffTensorView x, DiffTensorView y)
{
    uint i = thread();
    if (i < x.size(0)) y[i] = net.eval({ x[i] })[0];
}
