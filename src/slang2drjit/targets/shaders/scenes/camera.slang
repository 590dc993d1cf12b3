// What the previews share. The page and the window both draw with this code. Up is +z.

struct Controls
{
    float2 size;   // of the picture, in pixels
    float2 orbit;  // how far the user has dragged, in lengths of the picture's shorter side
    float2 light;  // the same, for the light
    float zoom;
};
[[vk::binding(3, 0)]] ConstantBuffer<Controls> controls;

static const float PI = 3.14159265;
static const float CAMERA_DISTANCE = 7;

float pixelSize() { return 1 / (min(controls.size.x, controls.size.y) * controls.zoom); }

// From the middle of the picture, with y pointing down.
float2 centred(float2 pixel) { return (pixel - 0.5 * controls.size) * pixelSize(); }

float3 towards(float around, float above)
{
    return float3(cos(above) * sin(around), -cos(above) * cos(around), sin(above));
}

float3 towardsCamera() { return towards(-3 * controls.orbit.x, 0.35 + 3 * controls.orbit.y); }
float3 towardsLight() { return towards(-0.8 + 3 * controls.light.x, 0.75 - 3 * controls.light.y); }

// `field` is how much the shorter side of the picture shows at the origin.
float3 rayThrough(float2 pixel, float field)
{
    let back = towardsCamera();
    let right = normalize(cross(float3(0, 0, 1), back));
    let at = field * centred(pixel);
    return normalize(at.x * right - at.y * cross(back, right) - CAMERA_DISTANCE * back);
}

float3 backdrop(float2 pixel)
{
    let glow = saturate(1 - length(pixel / controls.size - float2(0.5, 0.4)));
    return lerp(float3(0.008, 0.009, 0.013), float3(0.05, 0.056, 0.072), glow * glow);
}

// Highlights roll off, where they would otherwise clip.
float3 displayed(float3 radiance) { return pow(1 - exp(-max(radiance, 1e-6)), 1 / 2.2); }

// One triangle that covers the picture.
[shader("vertex")]
float4 corner(uint number : SV_VertexID) : SV_Position
{
    return float4(number == 1 ? 3.0 : -1.0, number == 2 ? 3.0 : -1.0, 0, 1);
}

[shader("fragment")]
float4 colour(float4 position : SV_Position) : SV_Target
{
    return float4(picture(position.xy), 1);
}
