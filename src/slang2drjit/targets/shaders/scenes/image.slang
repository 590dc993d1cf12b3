// The function's values over the unit square, shown as they are.

float3 picture(float2 pixel)
{
    let uv = 0.5 + centred(pixel) / 0.9 - controls.orbit / 0.9;
    if (any(uv < 0) || any(uv > 1)) return displayed(backdrop(pixel));
    return saturate(exported(uv));
}
