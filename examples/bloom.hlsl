// Bloom and tone mapping, written as for a game engine. Nothing here is about derivatives.

cbuffer PostSettings : register(b0)
{
    float threshold;   // the brightness above which light spills
    float scatter;     // how much of each wider blur is kept
    float exposure;    // in stops
    float3 tint;       // the strength of the glow in red, green and blue
    float saturation;
};

Texture2D<float3> source : register(t0);
Texture2D<float3> blurred : register(t1);
SamplerState linearClamp : register(s0);
RWTexture2D<float3> result : register(u0);

float luminance(float3 colour) { return dot(colour, float3(0.2126, 0.7152, 0.0722)); }

float2 centreOf(uint2 pixel)
{
    float2 size;
    result.GetDimensions(size.x, size.y);
    return (pixel + 0.5) / size;
}

// A 3 x 3 tent, with taps one texel apart.
float3 tent(Texture2D<float3> image, float2 uv)
{
    float2 size;
    image.GetDimensions(size.x, size.y);
    float3 sum = 0;
    for (int tap = 0; tap < 9; tap++)
    {
        float2 offset = float2(tap % 3, tap / 3) - 1;
        float2 weights = 2 - abs(offset);
        sum += weights.x * weights.y * image.SampleLevel(linearClamp, uv + offset / size, 0);
    }
    return sum / 16;
}

[numthreads(8, 8, 1)]
void prefilter(uint2 pixel : SV_DispatchThreadID)
{
    float3 colour = source.SampleLevel(linearClamp, centreOf(pixel), 0);
    float brightness = luminance(colour);
    float knee = 0.5 * threshold;
    float soft = clamp(brightness - threshold + knee, 0, 2 * knee);
    float excess = max(soft * soft / (4 * knee + 1e-4), brightness - threshold);
    result[pixel] = colour * excess / max(brightness, 1e-4);
}

[numthreads(8, 8, 1)]
void downsample(uint2 pixel : SV_DispatchThreadID)
{
    result[pixel] = tent(source, centreOf(pixel));
}

[numthreads(8, 8, 1)]
void upsample(uint2 pixel : SV_DispatchThreadID)
{
    result[pixel] = lerp(source[pixel], tent(blurred, centreOf(pixel)), scatter);
}

[numthreads(8, 8, 1)]
void toneMap(uint2 pixel : SV_DispatchThreadID)
{
    float3 glow = blurred.SampleLevel(linearClamp, centreOf(pixel), 0);
    float3 colour = exp2(exposure) * (source[pixel] + tint * glow);
    colour = max(lerp(luminance(colour), colour, saturation), 1e-5);
    result[pixel] = pow(1 - exp(-colour), 1 / 2.2);
}
