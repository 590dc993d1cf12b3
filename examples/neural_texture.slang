import slang2drjit.mlp;

// A coarse and a fine grid of features, which a small network turns into a colour.
struct NeuralTexture
{
    Texture2D<float4> coarse;
    Texture2D<float4> fine;
    SamplerState sampler;
    HalfMLP<8, 32, 3> network;

    float3 colour(no_diff float2 uv)
    {
        let a = coarse.Sample(sampler, uv);
        let b = fine.Sample(sampler, uv);
        let rgb = network.eval({ a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w });
        return float3(rgb[0], rgb[1], rgb[2]);
    }
}

static const int WEIGHTS = HalfMLP<8, 32, 3>.WeightCount;

[CUDAKernel]
void decode(NeuralTexture texture, DiffTensorView image)
{
    let pixel = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).xy;
    let size = uint2(image.size(1), image.size(0));
    if (any(pixel >= size)) return;
    let colour = texture.colour((float2(pixel) + 0.5) / float2(size));
    [ForceUnroll] for (int c = 0; c < 3; c++) image[pixel.y, pixel.x, c] = colour[c];
}
