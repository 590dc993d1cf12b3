// The gradient of ray_march.slang, written by hand.
#include "ray_march.slang"

[AutoPyBindCUDA] [CUDAKernel]
void replay(DiffTensorView grid, TensorView<float> image, TensorView<float> seed)
{
    uint i = cudaThreadIdx().x + cudaBlockIdx().x * cudaBlockDim().x;
    if (i >= image.size(0)) return;
    float through = 1, behind = image[i], scale = seed[i] / STEPS;
    for (uint step = 0; step < STEPS; step++)
    {
        float3 p = along(i, step);
        float kept = exp(-density(grid, p) / STEPS);
        behind -= through * (1 - kept) * p.z;
        through *= kept;
        bwd_diff(density)(grid, p, scale * (through * p.z - behind));
    }
}
