// Textures and samplers that filter as Dr.Jit's do, on any device, with derivatives. Source that
// names one imports this unasked. The texels have shape (depth, height, width, channels).
module textures;

static const int NEAREST = 0, CLAMP = 1, MIRROR = 2;  // as in values/resources.py

public struct SamplerState
{
    internal int s2d_filter;
    internal int s2d_wrap;
}

public interface ITexel : IDifferentiable
{
    public static const int Channels;
    [Differentiable] public static This fromChannels<let C : int>(float[C] channels);
}

#define TEXEL(T) \
    public extension T : ITexel \
    { \
        public static const int Channels = 1; \
        [Differentiable] public static T fromChannels<let C : int>(float[C] channels) \
        { \
            return T(channels[0]); \
        } \
    } \
    public extension<let N : int> vector<T, N> : ITexel \
    { \
        public static const int Channels = N; \
        [Differentiable] public static vector<T, N> fromChannels<let C : int>(float[C] channels) \
        { \
            vector<T, N> texel = T(0); \
            [ForceUnroll] for (int c = 0; c < N; c++) texel[c] = T(channels[c]); \
            return texel; \
        } \
    }
TEXEL(float)
TEXEL(half)

public extension<let N : int> Array<float, N> : ITexel
{
    public static const int Channels = N;
    [Differentiable] public static float[N] fromChannels<let C : int>(float[C] channels)
    {
        float[N] texel;
        [ForceUnroll] for (int c = 0; c < N; c++) texel[c] = channels[c];
        return texel;
    }
}

int3 extent(DiffTensorView<float> texels)
{
    return int3(texels.size(2), texels.size(1), texels.size(0));
}

int wrapped(int at, int size, int mode)
{
    if (mode == CLAMP) return clamp(at, 0, size - 1);
    let period = uint(mode == MIRROR ? 2 * size : size);
    let place = int(at < 0 ? period - 1 - uint(~at) % period : uint(at) % period);
    return place < size ? place : int(period) - 1 - place;
}

int3 wrapped<let D : int>(int3 at, int3 size, int mode)
{
    int3 result = 0;
    [ForceUnroll] for (int k = 0; k < D; k++) result[k] = wrapped(at[k], size[k], mode);
    return result;
}

[Differentiable]
float[C] fetch<let C : int>(DiffTensorView<float> texels, int3 at)
{
    float[C] channels = {};
    [ForceUnroll] for (int c = 0; c < C; c++) channels[c] = texels.load(uint4(at.z, at.y, at.x, c));
    return channels;
}

// As in HLSL, what lies outside reads as zero, and is no fault.
[Differentiable]
float[C] loaded<let C : int>(DiffTensorView<float> texels, int3 at, int level)
{
    float[C] channels = {};
    if (level == 0 && all(uint3(at) < uint3(extent(texels)))) channels = fetch<C>(texels, at);
    return channels;
}

[Differentiable]
float[C] sampled<let D : int, let C : int>(
    DiffTensorView<float> texels, SamplerState sampler, float3 position, int3 offset)
{
    let size = extent(texels);
    let blends = sampler.s2d_filter != NEAREST;
    let scaled = position * float3(size) - (blends ? 0.5 : 0.0);
    let cell = no_diff floor(scaled);
    let low = wrapped<D>(int3(cell) + offset, size, sampler.s2d_wrap);
    let high = wrapped<D>(int3(cell) + offset + 1, size, sampler.s2d_wrap);
    let fraction = (scaled - cell) * (blends ? 1.0 : 0.0);
    float[C] sum = {};
    [MaxIters(8)] for (int corner = 0; corner < 1 << D; corner++)
    {
        let upper = bool3((corner & 1) != 0, (corner & 2) != 0, (corner & 4) != 0);
        float weight = 1;
        [ForceUnroll] for (int k = 0; k < D; k++)
            weight *= upper[k] ? fraction[k] : 1 - fraction[k];
        if (blends || corner == 0)
        {
            let texel = fetch<C>(texels, select(upper, high, low));
            [ForceUnroll] for (int c = 0; c < C; c++) sum[c] += weight * texel[c];
        }
    }
    return sum;
}

[Differentiable] float3 padded(float p) { return float3(p, 0, 0); }
[Differentiable] float3 padded(float2 p) { return float3(p, 0); }
[Differentiable] float3 padded(float3 p) { return p; }
int3 padded(int p) { return int3(p, 0, 0); }
int3 padded(int2 p) { return int3(p, 0); }
int3 padded(int3 p) { return p; }

// There is one level of detail, so whatever would choose among levels is ignored.
#define SAMPLE(name, D, n, ...) \
    [Differentiable] public T name(SamplerState s, float##n at __VA_ARGS__, int##n offset = 0) \
    { \
        return T.fromChannels(sampled<D, T.Channels>(s2d_texels, s, padded(at), padded(offset))); \
    }
#define MEMBERS(D, n, WithLevel, place) \
    internal DiffTensorView<float> s2d_texels; \
    SAMPLE(Sample, D, n, ) \
    SAMPLE(SampleLevel, D, n, , no_diff float level) \
    SAMPLE(SampleBias, D, n, , no_diff float bias) \
    SAMPLE(SampleGrad, D, n, , no_diff float##n dx, no_diff float##n dy) \
    [Differentiable] public T Load(WithLevel at, int##n offset = 0) \
    { \
        return T.fromChannels(loaded<T.Channels>(s2d_texels, padded(at.place + offset), at[D])); \
    } \
    public __subscript(uint##n at) -> T \
    { \
        [Differentiable] get { return Load(WithLevel(int##n(at), 0)); } \
    }
#define DIMENSIONS(U, assign, ...) \
    public void GetDimensions(__VA_ARGS__) \
    { \
        let size = vector<U, 3>(extent(s2d_texels)); \
        assign; \
    } \
    public void GetDimensions(uint level, __VA_ARGS__, out U levels) \
    { \
        let size = vector<U, 3>(extent(s2d_texels)); \
        assign; \
        levels = U(1); \
    }
#define DIMENSIONS_1(U) DIMENSIONS(U, w = size.x, out U w)
#define DIMENSIONS_2(U) DIMENSIONS(U, w = size.x; h = size.y, out U w, out U h)
#define DIMENSIONS_3(U) DIMENSIONS(U, w = size.x; h = size.y; d = size.z, out U w, out U h, out U d)

public struct Texture1D<T : ITexel = float4>
{
    MEMBERS(1, , int2, x)
    DIMENSIONS_1(uint) DIMENSIONS_1(int) DIMENSIONS_1(float)
}

public struct Texture2D<T : ITexel = float4>
{
    MEMBERS(2, 2, int3, xy)
    DIMENSIONS_2(uint) DIMENSIONS_2(int) DIMENSIONS_2(float)
}

public struct Texture3D<T : ITexel = float4>
{
    MEMBERS(3, 3, int4, xyz)
    DIMENSIONS_3(uint) DIMENSIONS_3(int) DIMENSIONS_3(float)
}
