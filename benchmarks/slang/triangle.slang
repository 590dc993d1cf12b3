// One soft triangle. Every pixel reads the same nine numbers, so all their gradients meet.

static const float SOFTNESS = 0.03;

#ifdef WAVE_SUMS
// The usual cure by hand: add up within a warp, and spend one atomic on the sum.
[ForwardDerivative(readForward)]
[BackwardDerivative(readBackward)]
float read(DiffTensorView view, uint i) { return view.primal[i]; }

DifferentialPair<float> readForward(DiffTensorView view, uint i)
{
    return diffPair(view.primal[i], view.diff.diff[i]);
}

void readBackward(DiffTensorView view, uint i, float gradient)
{
    uint lanes = WaveGetConvergedMask();
    float sum = WaveMaskSum(lanes, gradient);
    float before;
    if (WaveMaskIsFirstLane(lanes))
        view.diff.diff.InterlockedAdd(i, sum, before);
}
#else
[Differentiable]
float read(DiffTensorView view, uint i) { return view[i]; }
#endif

// Positive to the left of the line from a to b.
[Differentiable]
float edgeDistance(float2 a, float2 b, no_diff float2 p)
{
    float2 along = b - a;
    return (along.x * (p.y - a.y) - along.y * (p.x - a.x)) / sqrt(dot(along, along));
}

[AutoPyBindCUDA]
[CUDAKernel]
[Differentiable]
void triangle(DiffTensorView corners, DiffTensorView colour, DiffTensorView output)
{
    uint3 id = cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim();
    if (id.y >= output.size(0) || id.x >= output.size(1))
        return;
    float2 p = float2((id.x + 0.5) / output.size(1), (id.y + 0.5) / output.size(0));
    float2 a = float2(read(corners, 0), read(corners, 1));
    float2 b = float2(read(corners, 2), read(corners, 3));
    float2 c = float2(read(corners, 4), read(corners, 5));
    float inside = min(edgeDistance(a, b, p), min(edgeDistance(b, c, p), edgeDistance(c, a, p)));
    float cover = 1 / (1 + exp(-inside / SOFTNESS));
    output[id.y, id.x, 0] = cover * read(colour, 0);
    output[id.y, id.x, 1] = cover * read(colour, 1);
    output[id.y, id.x, 2] = cover * read(colour, 2);
}
