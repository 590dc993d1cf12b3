// Plain functions. rows/inlined.py has the same maths in Dr.Jit.

static const float PI = 3.14159265;

[Differentiable]
float masking(float cosine, float alpha2)
{
    return 1 / (cosine + sqrt(alpha2 + (1 - alpha2) * cosine * cosine));
}

// A diffuse lobe under a GGX lobe, times the cosine. The normal is +z.
[Differentiable]
float3 ggx(no_diff float3 wi, no_diff float3 wo, float3 albedo, float roughness, float metal)
{
    if (wi.z <= 0 || wo.z <= 0)
        return 0;
    float3 h = normalize(wi + wo);
    float alpha = roughness * roughness, alpha2 = alpha * alpha;
    float t = h.z * h.z * (alpha2 - 1) + 1;
    float lobe = alpha2 / (PI * t * t) * masking(wi.z, alpha2) * masking(wo.z, alpha2);
    float m = 1 - dot(wi, h), m2 = m * m;
    float3 f0 = 0.04 + (albedo - 0.04) * metal;
    float3 fresnel = f0 + (1 - f0) * (m2 * m2 * m);
    return (albedo * ((1 - metal) * (1 / PI)) + fresnel * lobe) * wo.z;
}

[Differentiable]
float3 toneMap(float3 color)
{
    return color / (1 + color);
}

static const int STEPS = 64;

// A ball that melts into a ring.
[Differentiable]
float field(float3 p, float radius, float thickness)
{
    float ball = length(p) - radius;
    float ring = length(float2(length(p.xy) - 1, p.z)) - thickness;
    float h = saturate(0.5 + 2 * (ring - ball));
    return lerp(ring, ball, h) - 0.25 * h * (1 - h);
}

[Differentiable]
float trace(no_diff float3 origin, no_diff float3 direction, float radius, float thickness)
{
    float t = 0;
    [MaxIters(STEPS)]
    for (int i = 0; i < STEPS; i++)
    {
        float distance = field(origin + t * direction, radius, thickness);
        t += distance;
        if (distance < 1e-3 || t > 6)
            break;
    }
    return min(t, 6);
}
