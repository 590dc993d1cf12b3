// Translucent triangles with soft edges, painted over one another.

static const int MAX_TRIANGLES = 64;

// Positive to the left of the line from a to b.
float edgeDistance(float2 a, float2 b, no_diff float2 p)
{
    float2 along = b - a;
    return (along.x * (p.y - a.y) - along.y * (p.x - a.x)) * rsqrt(dot(along, along) + 1e-12);
}

// 1 inside the triangle and 0 outside, with a smooth step between that has a gradient.
float coverage(float2 a, float2 b, float2 c, no_diff float2 p, no_diff float softness)
{
    float side = edgeDistance(a, b, detach(c)) < 0 ? -1.0 : 1.0;
    float inside = min(side * edgeDistance(a, b, p),
                       min(side * edgeDistance(b, c, p), side * edgeDistance(c, a, p)));
    float t = saturate(0.5 + inside / softness);
    return t * t * (3 - 2 * t);
}

// corners: (triangles, 3, 2) in the unit square; colours: (triangles, 4); image: (height, width, 3)
[CUDAKernel]
void paint(DiffTensorView corners, DiffTensorView colours, DiffTensorView background,
           no_diff float softness, DiffTensorView image)
{
    uint3 id = cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim();
    if (id.y >= image.size(0) || id.x >= image.size(1))
        return;
    float2 p = float2((id.x + 0.5) / image.size(1), (id.y + 0.5) / image.size(0));

    float3 pixel = float3(background[0], background[1], background[2]);
    [MaxIters(MAX_TRIANGLES)]  // optional: a hint for the backward pass
    for (uint k = 0; k < corners.size(0); k++)
    {
        float2 a = float2(corners[k, 0, 0], corners[k, 0, 1]);
        float2 b = float2(corners[k, 1, 0], corners[k, 1, 1]);
        float2 c = float2(corners[k, 2, 0], corners[k, 2, 1]);
        float3 colour = float3(colours[k, 0], colours[k, 1], colours[k, 2]);
        pixel += (colour - pixel) * (colours[k, 3] * coverage(a, b, c, p, softness));
    }
    image[id.y, id.x, 0] = pixel.r;
    image[id.y, id.x, 1] = pixel.g;
    image[id.y, id.x, 2] = pixel.b;
}
