// X-ray pictures of a few soft balls, for many_views.py.

struct Camera
{
    float angle;  // around the vertical axis
    float zoom;

    float2 project(float3 p)
    {
        return zoom * float2(cos(angle) * p.x + sin(angle) * p.z, p.y);
    }
}

static const int BALLS = 4;

[CUDAKernel]
void render(DiffTensorView centres, no_diff Camera camera, DiffTensorView image)
{
    uint2 pixel = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).xy;
    if (pixel.x >= image.size(1) || pixel.y >= image.size(0))
        return;
    float2 position = (float2(pixel) + 0.5) / float2(image.size(1), image.size(0)) * 2 - 1;
    float density = 0;
    [ForceUnroll]
    for (int i = 0; i < BALLS; i++)
    {
        float2 offset = position - camera.project(float3(centres[i, 0], centres[i, 1], centres[i, 2]));
        density += exp(-12 * dot(offset, offset));
    }
    image[pixel.y, pixel.x] = density;
}
