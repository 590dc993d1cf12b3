// The squared error of a GGX material, lit by a point light, against a photograph.
// A texel holds albedo (3), roughness, metalness and the surface's slope (2).

static const float PI = 3.14159265;

[Differentiable]
float masking(float cosine, float alpha2)
{
    return 1 / (cosine + sqrt(alpha2 + (1 - alpha2) * cosine * cosine));
}

[Differentiable]
float3 shade(float3 albedo, float roughness, float metal, float3 n,
             no_diff float3 l, no_diff float3 v)
{
    float3 h = normalize(l + v);
    float nl = max(dot(n, l), 1e-4), nv = max(dot(n, v), 1e-4), nh = dot(n, h);
    float alpha2 = roughness * roughness * roughness * roughness;
    float t = nh * nh * (alpha2 - 1) + 1;
    float lobe = alpha2 / (PI * t * t) * masking(nl, alpha2) * masking(nv, alpha2);
    float m = 1 - dot(v, h);
    float3 f0 = 0.04 + (albedo - 0.04) * metal;
    float3 fresnel = f0 + (1 - f0) * (m * m * m * m * m);
    return (albedo * ((1 - metal) / PI) + fresnel * lobe) * nl;
}

[AutoPyBindCUDA]
[CUDAKernel]
[Differentiable]
void brdfLoss(DiffTensorView texels, TensorView<float> photo, DiffTensorView output)
{
    uint3 id = cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim();
    uint x = id.x, y = id.y;
    if (y >= output.size(0) || x >= output.size(1))
        return;
    float3 p = float3((x + 0.5) / output.size(1), (y + 0.5) / output.size(0), 0);
    float3 l = normalize(float3(0.2, 0.3, 1.0) - p), v = normalize(float3(0.5, 0.5, 2.0) - p);
    float3 albedo = float3(texels[y, x, 0], texels[y, x, 1], texels[y, x, 2]);
    float3 n = normalize(float3(texels[y, x, 5], texels[y, x, 6], 1));
    float3 seen = no_diff float3(photo[y, x, 0], photo[y, x, 1], photo[y, x, 2]);
    float3 error = shade(albedo, texels[y, x, 3], texels[y, x, 4], n, l, v) - seen;
    output[y, x] = dot(error, error);
}
