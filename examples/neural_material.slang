// A layered material, and a neural one that learns to look like it. The normal is +z.
import slang2drjit.encodings;
import slang2drjit.mlp;

static const float PI = 3.14159265;
static const float GLOSSY_SHARE = 0.4, SAMPLED_ALPHA = 0.15;

float ggx(float3 h, float alpha)
{
    float t = h.z * h.z * (alpha * alpha - 1) + 1;
    return alpha * alpha / (PI * t * t);
}

// Without its Fresnel term.
float microfacets(float3 wi, float3 wo, float alpha)
{
    float2 cosines = float2(wi.z, wo.z);
    float2 masking = cosines + sqrt(lerp(cosines * cosines, float2(1), alpha * alpha));
    return ggx(normalize(wi + wo), alpha) / (masking.x * masking.y);
}

// Both materials draw directions from a mixture of a diffuse and a glossy lobe.
float mixturePdf(float3 wi, float3 wo)
{
    float3 h = normalize(wi + wo);
    return lerp(wo.z / PI, ggx(h, SAMPLED_ALPHA) * h.z / (4 * dot(wi, h)), GLOSSY_SHARE);
}

float3 sampleMixture(float3 wi, float3 u)
{
    bool glossy = u.z < GLOSSY_SHARE;
    float z2 = (1 - u.x) / (glossy ? 1 + (SAMPLED_ALPHA * SAMPLED_ALPHA - 1) * u.x : 1);
    float2 turn = float2(cos(2 * PI * u.y), sin(2 * PI * u.y));
    float3 w = float3(turn * sqrt(max(1 - z2, 0)), sqrt(z2));
    return glossy ? reflect(-wi, w) : w;
}

// Tinted lacquer, over paint with an inlay of rough gold.
struct Layered
{
    float3 paint = float3(0.03, 0.3, 0.35);
    float3 gold = float3(1.0, 0.7, 0.3);
    float3 absorption = float3(0.02, 0.03, 0.08);

    float3 eval(float3 wi, float3 wo, float2 uv)
    {
        float wave = sin(2 * PI * (3 * uv.x + 0.2 * sin(6 * PI * uv.y)));
        float3 base = lerp(paint / PI, gold * microfacets(wi, wo, 0.4), smoothstep(0.1, 0.4, wave));
        float2 cosines = float2(wi.z, wo.z), refracted = sqrt(1 - (1 - cosines * cosines) / 2.25);
        float3 through = exp(-absorption * (1 / refracted.x + 1 / refracted.y));
        float fresnel = lerp(0.05, 1.0, pow(1 - saturate(dot(wi, normalize(wi + wo))), 5));
        return lerp(base * through, float3(microfacets(wi, wo, 0.1)), fresnel) * wo.z;
    }

    float pdf(float3 wi, float3 wo) { return mixturePdf(wi, wo); }
    float3 sample(float3 wi, float3 u) { return sampleMixture(wi, u); }
}

static const int LATENTS = 6;
typealias Decoder = MLP<LATENTS + 4, 24, 3, 2, Activation.LeakyReLU>;
static const int WEIGHTS = Decoder.WeightCount;

// A texture says what is at each point, and a network says how that reflects light.
struct NeuralMaterial
{
    Texture2D<float[LATENTS]> latent;
    SamplerState sampler;
    Decoder decoder;

    float3 eval(float3 wi, float3 wo, float2 uv)
    {
        float3 h = normalize(wi + wo);
        // The first feature spreads out the few degrees in which a highlight lies.
        float4 angles = float4(-0.4 * log(1.005 - h.z) - 1, 2 * float3(dot(wi, h), wi.z, wo.z) - 1);
        let y = decoder.eval(concatenate(latent.Sample(sampler, uv), angles));
        return exp(float3(y[0], y[1], y[2]) - 2) * wo.z;
    }

    float pdf(float3 wi, float3 wo) { return mixturePdf(wi, wo); }
    float3 sample(float3 wi, float3 u) { return sampleMixture(wi, u); }
}
