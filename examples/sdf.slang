// Sphere tracing of signed distance fields that lie within the unit ball.

static const float BLEND = 0.04;
static const int MAX_BALLS = 64;

interface IShape
{
    float distance(float3 p);
}

// Balls that melt into each other. A row holds a centre and a radius.
struct Blobs : IShape
{
    DiffTensorView balls;

    float distance(float3 p)
    {
        float sum = 0;
        [MaxIters(MAX_BALLS)]  // optional: a hint for the backward pass
        for (uint i = 0; i < balls.size(0); i++)
        {
            float3 centre = float3(balls[i, 0], balls[i, 1], balls[i, 2]);
            sum += exp((balls[i, 3] - length(p - centre)) / BLEND);
        }
        return -BLEND * log(sum);
    }
}

struct Teapot : IShape
{
    float size;

    float distance(float3 p)
    {
        p /= size;
        float body = length(p * float3(0.8, 0.8, 1)) - 0.4;
        float knob = length(p - float3(0, 0, 0.46)) - 0.09;
        float handle = length(float2(length(p.xz - float2(-0.56, 0.03)) - 0.23, p.y)) - 0.06;
        float3 q = p - float3(0.4, 0, -0.12), axis = float3(0.42, 0, 0.4);
        float along = saturate(dot(q, axis) / dot(axis, axis));
        float spout = length(q - along * axis) - lerp(0.13, 0.06, along);
        return size * min(min(body, knob), min(handle, spout));
    }
}

struct Sight
{
    float gap;    // by how much the ray misses; near zero for a hit
    float depth;  // where it comes closest
}

// The march only finds a point. The derivatives come from the field at that point.
Sight look(IShape shape, float3 eye, float3 direction)
{
    float t = length(eye) - 1, end = t + 2;
    Sight best = { 9, t };
    for (int i = 0; i < 48 && t < end && best.gap > 2e-3; i++)
    {
        float gap = detach(shape.distance(eye + t * direction));
        if (gap < best.gap)
            best = { gap, t };
        t += gap;
    }
    float3 p = eye + best.depth * direction;
    float gap = shape.distance(p);
    float slope = detach(gap - shape.distance(p + 0.01 * direction)) / 0.01;
    return { gap, best.depth + (gap - detach(gap)) / max(slope, 0.3) };
}

float3 shade(IShape shape, float3 eye, float3 direction)
{
    Sight sight = look(shape, eye, direction);
    float3 p = eye + sight.depth * direction, normal;
    for (int axis = 0; axis < 3; axis++)
    {
        float3 step = 0;
        step[axis] = 2e-3;
        normal[axis] = shape.distance(p + step) - shape.distance(p - step);
    }
    normal = normalize(normal);
    float3 light = normalize(float3(-0.4, -0.6, 0.7));
    float3 colour = float3(0.25, 0.5, 0.7) * (0.5 + 0.2 * normal.z + saturate(dot(normal, light)));
    colour += 0.4 * pow(saturate(dot(normal, normalize(light - direction))), 40);
    return lerp(colour, float3(0.95), saturate((sight.gap - 2e-3) / 6e-3));
}
