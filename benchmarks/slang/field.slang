// A 32-64-64-3 network, on rows of inputs or behind a hash grid. Outputs are columns.
import slang2drjit.encodings;
import slang2drjit.mlp;

typealias Network = HalfMLP<32, 64, 3>;
typealias Grid = HashGrid<3, 16, 2, 19>;

[CUDAKernel]
void onRows(Network network, TensorView<float> x, DiffTensorView y)
{
    uint i = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x;
    if (i >= y.size(1)) return;
    float input[32];
    [ForceUnroll] for (int k = 0; k < 32; k++) input[k] = x[i, k];
    let output = network.eval(input);
    [ForceUnroll] for (int k = 0; k < 3; k++) y[k, i] = output[k];
}

// features: (levels, 2, samples). Blocks start in order, so one level at a time is in the cache.
[CUDAKernel]
void encode(Grid grid, TensorView<float> x, DiffTensorView features)
{
    uint3 id = cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim();
    if (id.x >= features.size(2)) return;
    let blend = grid.evalLevel(id.y, float3(x[id.x, 0], x[id.x, 1], x[id.x, 2]));
    [ForceUnroll] for (int f = 0; f < 2; f++) features[id.y, f, id.x] = blend[f];
}

[CUDAKernel]
void onFeatures(Network network, DiffTensorView features, DiffTensorView y)
{
    uint i = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x;
    if (i >= y.size(1)) return;
    float input[32];
    [ForceUnroll] for (int k = 0; k < 32; k++) input[k] = features[k / 2, k % 2, i];
    let output = network.eval(input);
    [ForceUnroll] for (int k = 0; k < 3; k++) y[k, i] = output[k];
}

// Both in one kernel, whose backward pass has to read the table again.
[CUDAKernel]
void onGrid(Network network, Grid grid, TensorView<float> x, DiffTensorView y)
{
    uint i = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x;
    if (i >= y.size(1)) return;
    let output = network.eval(grid.eval(float3(x[i, 0], x[i, 1], x[i, 2])));
    [ForceUnroll] for (int k = 0; k < 3; k++) y[k, i] = output[k];
}
