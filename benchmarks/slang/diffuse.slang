// Mitsuba's diffuse BSDF, with its mapping from the square, so that both draw the same paths.
static const float PI = 3.14159265358979;

struct Diffuse
{
    float3 reflectance;

    float3 eval(float3 wi, float3 wo) { return reflectance * (wo.z / PI); }
    float pdf(float3 wi, float3 wo) { return wo.z / PI; }

    float3 sample(float3 wi, float2 u)
    {
        float2 p = 2 * u - 1;
        bool steep = abs(p.x) < abs(p.y);
        float radius = steep ? p.y : p.x;
        float angle = radius == 0 ? 0 : PI / 4 * (steep ? p.x : p.y) / radius;
        if (steep) angle = PI / 2 - angle;
        return float3(radius * float2(cos(angle), sin(angle)), sqrt(1 - radius * radius));
    }
}
