// Three balls of the material on a floor, under a key light and three weaker ones.
// preview.py declares BALLS, with the centre and radius of each. The floor is at z = -1.

static const float FIELD = 3.7;

// How far along the ray it meets the ball. Negative if it does not.
float distanceTo(float4 sphere, float3 origin, float3 direction)
{
    let along = dot(sphere.xyz - origin, direction);
    let aside = origin + along * direction - sphere.xyz;
    let inside = sphere.w * sphere.w - dot(aside, aside);
    return inside < 0 ? -1 : along - sqrt(max(inside, 0));
}

struct Hit
{
    float distance;
    int number;  // of the ball, or -1
};

// What differs between the render pipeline and the ray-tracing pipeline.
interface IScene
{
    static Hit nearest(float3 origin, float3 direction);
    static float visibility(float3 position, float3 direction);
}

struct WithoutShadows : IScene
{
    static Hit nearest(float3 origin, float3 direction)
    {
        Hit hit = { 1e9, -1 };
        for (int k = 0; k < BALLS.getCount(); k++)
        {
            let distance = distanceTo(BALLS[k], origin, direction);
            if (distance > 0 && distance < hit.distance) hit = { distance, k };
        }
        return hit;
    }

    static float visibility(float3 position, float3 direction) { return 1; }
}

// The material is drawn as Mitsuba would draw it on a sphere: with its frame, and its uv.
float3 onBall(float3 normal, float3 toEye, float keyVisibility)
{
    let around = atan2(normal.y, normal.x);
    let uv = float2(frac(around / (2 * PI)), atan2(length(normal.xy), normal.z) / PI);
    let tangent = float3(-sin(around), cos(around), 0);
    let frame = float3x3(tangent, cross(normal, tangent), normal);
    float3 directions[4] = {
        towardsLight(), towards(1.2, 0.25), towards(2.7, 0.6), towards(-0.3, -0.9) };
    float3 powers[4] = {
        keyVisibility * float3(3.6, 3.4, 3.1), float3(0.55, 0.65, 0.85), float3(1.3), float3(0.3) };
    float3 sum = 0;
    [loop] for (int k = 0; k < 4; k++)
    {
        let wi = mul(frame, toEye);
        let wo = mul(frame, directions[k]);
        if (wi.z > 0 && wo.z > 0)
            sum += powers[k] * exported(wi, wo, normal, normal, tangent, uv, false);
    }
    return sum;
}

float3 onFloor(float3 position, float keyVisibility)
{
    float sky = 1;  // the share of it that the balls leave open
    for (int k = 0; k < BALLS.getCount(); k++)
    {
        let sine = BALLS[k].w / distance(BALLS[k].xyz, position);
        sky *= 1 - sine * sine * sine;
    }
    return sky * (float3(0.07, 0.075, 0.09) + 0.22 * keyVisibility * saturate(towardsLight().z));
}

float3 radiance<Scene : IScene>(float2 pixel)
{
    let eye = CAMERA_DISTANCE * towardsCamera();
    let direction = rayThrough(pixel, FIELD);
    let hit = Scene.nearest(eye, direction);
    let isBall = hit.number >= 0;
    if (!isBall && (eye.z <= -1 || direction.z > -1e-3)) return backdrop(pixel);
    let position = eye + (isBall ? hit.distance : -(eye.z + 1) / direction.z) * direction;
    let normal = isBall ? normalize(position - BALLS[hit.number].xyz) : float3(0, 0, 1);
    let visibility = Scene.visibility(position + 1e-3 * normal, towardsLight());
    if (isBall) return onBall(normal, -direction, visibility);
    let lit = onFloor(position, visibility);
    return lerp(backdrop(pixel), lit, exp(-0.13 * dot(position.xy, position.xy)));
}

// Only a pixel on the outline of a ball takes more than one sample, since the material may be slow.
float3 smoothed<Scene : IScene>(float2 pixel)
{
    let eye = CAMERA_DISTANCE * towardsCamera();
    let direction = rayThrough(pixel, FIELD);
    int side = 1;
    for (int k = 0; k < BALLS.getCount(); k++)
        if (abs(length(cross(BALLS[k].xyz - eye, direction)) - BALLS[k].w) < FIELD * pixelSize())
            side = 3;
    float3 sum = 0;
    [loop] for (int k = 0; k < side * side; k++)
        sum += displayed(radiance<Scene>(pixel + (float2(k % side, k / side) + 0.5) / side - 0.5));
    return sum / (side * side);
}

float3 picture(float2 pixel) { return smoothed<WithoutShadows>(pixel); }
