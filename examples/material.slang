// Glazed pottery: a coloured diffuse base under a clear GGX lobe. The normal is +z.

static const float PI = 3.14159265;
static const float GLOSSY_SHARE = 0.3;  // of the samples

struct Glaze
{
    float3 colour;
    float roughness;

    float density(float3 h)
    {
        float alpha2 = pow(roughness, 4), t = h.z * h.z * (alpha2 - 1) + 1;
        return alpha2 / (PI * t * t);
    }

    // Smith's masking, over twice the cosine.
    float visibility(float cosine)
    {
        return 1 / (cosine + sqrt(lerp(cosine * cosine, 1.0, pow(roughness, 4))));
    }

    float3 eval(float3 wi, float3 wo)
    {
        float3 h = normalize(wi + wo);
        float fresnel = lerp(0.08, 1.0, pow(1 - dot(wi, h), 5));
        float glossy = density(h) * visibility(wi.z) * visibility(wo.z);
        return lerp(colour / PI, float3(glossy), fresnel) * wo.z;
    }

    float pdf(float3 wi, float3 wo)
    {
        float3 h = normalize(wi + wo);
        return lerp(wo.z / PI, density(h) * h.z / (4 * dot(wi, h)), GLOSSY_SHARE);
    }

    float3 sample(float3 wi, float lobe, float2 u)
    {
        bool glossy = lobe < GLOSSY_SHARE;
        float z2 = glossy ? (1 - u.x) / (1 + (pow(roughness, 4) - 1) * u.x) : 1 - u.x;
        float2 turn = float2(cos(2 * PI * u.y), sin(2 * PI * u.y));
        float3 w = float3(turn * sqrt(max(1 - z2, 0)), sqrt(z2));
        return glossy ? reflect(-wi, w) : w;
    }
}
