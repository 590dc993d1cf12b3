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

[CUDAKernel]
void onGrid(Network network, Grid grid, TensorView<float> x, DiffTensorView y)
{
    uint i = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x;
    if (i >= y.size(1)) return;
    let output = network.eval(grid.eval(float3(x[i, 0], x[i, 1], x[i, 2])));
    [ForceUnroll] for (int k = 0; k < 3; k++) y[k, i] = output[k];
}
