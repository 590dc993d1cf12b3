// Compute shaders that only move memory.
uniform float gain;

StructuredBuffer<float> numbers;
RWStructuredBuffer<float> scaledNumbers;

[numthreads(256, 1, 1)]
void scaleBuffer(uint i : SV_DispatchThreadID) { scaledNumbers[i] = gain * numbers[i]; }

Texture2D<float4> image;
RWTexture2D<float4> scaledImage;

[numthreads(16, 16, 1)]
void scaleTexture(uint2 pixel : SV_DispatchThreadID) { scaledImage[pixel] = gain * image[pixel]; }
