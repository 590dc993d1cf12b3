// One step of diffusion along a line, whose rate grows with the value.
[CUDAKernel]
void diffuse(DiffTensorView input, DiffTensorView output)
{
    uint i = (cudaBlockIdx() * cudaBlockDim() + cudaThreadIdx()).x, count = output.size(0);
    if (i >= count) return;
    float left = input[max(i, 1) - 1], x = input[i], right = input[min(i + 1, count - 1)];
    output[i] = x + 0.25 * x * (left + right - 2 * x);
}
