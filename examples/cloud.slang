// A cloud to photograph, a grid that is fitted to the photos, and the sky that lights both.
// The cloud lies within the cube from -1 to 1, and +z is up.

static const float PI = 3.14159265;
static const float DENSEST = 5;

float puff(float3 p, float3 centre, float radius)
{
    return smoothstep(radius, 0.6 * radius, length(p - centre));
}

struct Cumulus
{
    float3 tint = 0.95;

    float density(float3 position)
    {
        float3 p = position + 0.04 * sin(11 * position.yzx);
        float body = puff(p, float3(-0.45, 0.1, -0.25), 0.42) + puff(p, float3(0, 0, 0.05), 0.58)
            + puff(p, float3(0.5, -0.1, -0.2), 0.4) + puff(p, float3(0.2, 0.2, 0.45), 0.32);
        return DENSEST * saturate(body) * smoothstep(-0.5, -0.35, position.z);
    }

    float3 albedo(float3 position) { return tint; }
    float majorant() { return DENSEST; }
}

// The grid holds logits, so the density stays between zero and the majorant whatever it learns.
struct Voxels
{
    Texture3D<float> logits;
    SamplerState sampler;
    float3 tint = 0.95;

    float density(float3 position)
    {
        return DENSEST / (1 + exp(-logits.Sample(sampler, 0.5 * position + 0.5)));
    }

    float3 albedo(float3 position) { return tint; }
    float majorant() { return DENSEST; }
}

struct Daylight
{
    float3 sun = normalize(float3(-0.6, -0.4, 0.7));

    float3 radiance(float3 direction)
    {
        float3 sky = lerp(float3(0.12, 0.25, 0.5), float3(0.04, 0.12, 0.4), 0.5 + direction.z);
        float haze = 1.3 * smoothstep(0.6, 0.8, abs(direction.z));  // out of the cameras' sight
        return max(sky, 0) + haze + float3(400, 350, 270) * exp(600 * (dot(direction, sun) - 1));
    }
}
