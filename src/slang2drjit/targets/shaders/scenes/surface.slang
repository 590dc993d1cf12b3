// Where a signed distance is zero, within the cube from -1 to 1. It is drawn as glazed clay.

static const float FIELD = 2.2;
static const float HIT = 0.02;  // of a pixel's width

float gapAt(float3 position) { return exported(position).x; }

float3 normalAt(float3 position)
{
    float3 sum = 0;
    [loop] for (int k = 0; k < 6; k++)
    {
        let axis = float3(int3(0, 1, 2) == k / 2) * (k % 2 == 0 ? 1.0 : -1.0);
        sum += axis * gapAt(position + 2e-3 * axis);
    }
    return sum / max(length(sum), 1e-20);
}

// Less than 1 where other parts of the surface are near.
float openness(float3 position, float3 normal)
{
    float sum = 0;
    [loop] for (int k = 1; k <= 3; k++)
        sum += saturate(gapAt(position + 0.07 * k * normal) / (0.07 * k));
    return 0.25 + sum / 4;
}

float3 shaded(float3 position, float3 direction)
{
    let normal = normalAt(position);
    let open = openness(position, normal);
    let key = saturate(dot(normal, towardsLight()));
    let sky = lerp(float3(0.1, 0.09, 0.09), float3(0.4, 0.47, 0.6), 0.5 + 0.5 * normal.z);
    let gloss = pow(max(dot(normal, normalize(towardsLight() - direction)), 1e-6), 60);
    let grazing = 1 - saturate(-dot(normal, direction));
    let light = open * sky + (0.4 + 0.6 * open) * key * float3(1.5, 1.4, 1.25);
    return float3(0.78, 0.36, 0.2) * light + key * gloss + open * sky * grazing * grazing * grazing;
}

float3 picture(float2 pixel)
{
    let eye = CAMERA_DISTANCE * towardsCamera();
    let direction = rayThrough(pixel, FIELD);
    let inverse = 1 / select(abs(direction) < 1e-9, 1e-9, direction);
    let entries = -eye * inverse - abs(inverse);
    let exits = -eye * inverse + abs(inverse);
    let end = min(exits.x, min(exits.y, exits.z));
    let width = FIELD * pixelSize();
    float t = max(entries.x, max(entries.y, entries.z)), closest = width, depth = 0;
    [loop] for (int step = 0; step < 160 && t < end && closest > HIT * width; step++)
    {
        let gap = gapAt(eye + t * direction);
        if (gap < closest) { closest = gap; depth = t; }
        t += 0.9 * gap;  // a fitted field is seldom a true distance
    }
    let behind = displayed(backdrop(pixel));
    if (closest >= width) return behind;
    // A ray that misses by less than a pixel is partly covered, which smooths the outline.
    let surface = displayed(shaded(eye + depth * direction, direction));
    return lerp(surface, behind, smoothstep(HIT, 1, closest / width));
}
