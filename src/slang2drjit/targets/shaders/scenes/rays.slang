// The material's scene through a ray-tracing pipeline, which adds the key light's shadows.

[[vk::binding(4, 0)]] RaytracingAccelerationStructure balls;
[[vk::binding(5, 0)]] [format("rgba8")] RWTexture2D<float4> canvas;

static const int SHADOW_RAYS = 16;
static const float LIGHT_RADIUS = 0.06;  // as an angle

struct Unused { float nothing; };

[shader("intersection")]
void intersect()
{
    let distance = distanceTo(BALLS[PrimitiveIndex()], WorldRayOrigin(), WorldRayDirection());
    Unused attributes = { 0 };
    if (distance > 0) ReportHit(distance, 0, attributes);
}

[shader("closesthit")]
void found(inout Hit hit, Unused attributes) { hit = { RayTCurrent(), int(PrimitiveIndex()) }; }

[shader("miss")]
void missed(inout Hit hit) { hit.number = -1; }

struct WithShadows : IScene
{
    static Hit nearest(float3 origin, float3 direction)
    {
        RayDesc ray = { origin, 0, direction, 1e3 };
        Hit hit = { 0, -1 };
        TraceRay(balls, RAY_FLAG_NONE, 0xFF, 0, 0, 0, ray, hit);
        return hit;
    }

    static float visibility(float3 position, float3 direction)
    {
        let across = normalize(cross(direction, float3(0, 0, 1)));
        float open = 0;
        [loop] for (int k = 0; k < SHADOW_RAYS; k++)  // on a spiral over the light's disc
        {
            let radius = LIGHT_RADIUS * sqrt((k + 0.5) / SHADOW_RAYS);
            let aside = cos(2.4 * k) * across + sin(2.4 * k) * cross(across, direction);
            if (nearest(position, normalize(direction + radius * aside)).number < 0) open += 1;
        }
        return open / SHADOW_RAYS;
    }
}

[shader("raygeneration")]
void trace()
{
    let pixel = DispatchRaysIndex().xy;
    canvas[pixel] = float4(smoothed<WithShadows>(float2(pixel) + 0.5), 1);
}
