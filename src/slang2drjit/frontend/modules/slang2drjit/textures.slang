// Textures and samplers that filter as Dr.Jit's do, on any device, with derivatives. Source that
// names one imports this unasked.
module textures;

__exported import slang2drjit.texels;

public struct SamplerState
{
    internal int s2d_filter;
    internal int s2d_wrap;

    S2DSampler modes() { return { s2d_filter, s2d_wrap }; }
}

float4 padded(float p) { return float4(p, 0, 0, 0); }
float4 padded(float2 p) { return float4(p, 0, 0); }
float4 padded(float3 p) { return float4(p, 0); }
float4 padded(float4 p) { return p; }
int3 padded(int p) { return int3(p, 0, 0); }
int3 padded(int2 p) { return int3(p, 0); }
int3 padded(int3 p) { return p; }

// `given` declares the sampler where that is a parameter, and `n` and `m` are the lengths of a
// position and of an offset. A compute shader has no neighbouring pixels to choose a level by.
#define SAMPLES(given, n, m) \
    public T Sample(given() float##n at, int##m offset = 0) \
    { return texels().sample(sampler.modes(), padded(at), padded(offset)); } \
    public T Sample(given() float##n at, int##m offset, float least) \
    { return texels().sample(sampler.modes(), padded(at), padded(offset), least); } \
    public T SampleLevel(given() float##n at, float level, int##m offset = 0) \
    { return texels().sample(sampler.modes(), padded(at), padded(offset), level); } \
    public T SampleBias(given() float##n at, float bias, int##m offset = 0, float least = 0) \
    { return texels().sample(sampler.modes(), padded(at), padded(offset), max(bias, least)); } \
    public T SampleGrad( \
        given() float##n at, float##m dx, float##m dy, int##m offset = 0, float least = 0) \
    { \
        let level = max(texels().detail(padded(at), padded(dx), padded(dy)), least); \
        return texels().sample(sampler.modes(), padded(at), padded(offset), level); \
    }
#define CORNER(c, offset, corner) texels().gather(sampler.modes(), padded(at), offset, c, corner)
#define GATHER(given, n, name, c) \
    public T.Four name(given() float##n at, int2 o = 0) \
    { \
        return T.fromCorners( \
            { CORNER(c, o, 0), CORNER(c, o, 1), CORNER(c, o, 2), CORNER(c, o, 3) }); \
    }
#define GATHERS(given, n) \
    GATHER(given, n, Gather, 0) GATHER(given, n, GatherRed, 0) GATHER(given, n, GatherGreen, 1) \
    GATHER(given, n, GatherBlue, 2) GATHER(given, n, GatherAlpha, 3)

// So that a header with shadow maps loads. Code that reaches this is refused for its sampler.
float compared(SamplerComparisonState s)
{
    __target_switch { default: __intrinsic_asm "float($0)"; }
}
#define COMPARE(Result, name, n, m) \
    public Result name(SamplerComparisonState s, float##n at, float depth, int##m offset = 0) \
    { return compared(s); }
#define FOR_PIXELS(n, m) \
    COMPARE(float, SampleCmp, n, m) COMPARE(float, SampleCmpLevelZero, n, m) \
    COMPARE(float4, GatherCmp, n, m) \
    public float CalculateLevelOfDetail(SamplerState s, float##m at) { return 0; }
#define LOADS(n, m, WithLevel, place, level) \
    public T Load(WithLevel at, int##m offset = 0) \
    { return texels().load(padded(at.place) + padded(offset), at.level); } \
    public __subscript(uint##n at) -> T { get { return texels().load(uint3(padded(int##n(at)))); } }
#define DIMENSIONS(assign, ...) \
    public void GetDimensions<U : __BuiltinArithmeticType>(__VA_ARGS__) \
    { let size = texels().size(0); assign; } \
    public void GetDimensions<U : __BuiltinArithmeticType>(uint level, __VA_ARGS__, out U levels) \
    { let size = texels().size(int(level)); assign; levels = U(texels().levels()); }
#define DIMENSIONS_1 DIMENSIONS(w = U(size.x), out U w)
#define DIMENSIONS_2 DIMENSIONS(w = U(size.x); h = U(size.y), out U w, out U h)
#define DIMENSIONS_3(faces) \
    DIMENSIONS(w = U(size.x); h = U(size.y); d = U(size.z / faces), out U w, out U h, out U d)

#define PASSED() SamplerState sampler,
#define OWN()
#define NONE(...)
#define TEXTURE(shape, D, IsCube, n, m, gathers, others) \
    public struct Texture##shape<T : IS2DTexel = float4> \
    { \
        internal DiffTensorView<float> s2d_texels; \
        S2DTexels<T, D, IsCube> texels() { return S2DTexels<T, D, IsCube>(s2d_texels); } \
        SAMPLES(PASSED, n, m) gathers(PASSED, n) FOR_PIXELS(n, m) others \
    }; \
    public struct Sampler##shape<T : IS2DTexel = float4> \
    { \
        internal Texture##shape<T> texture; \
        internal SamplerState sampler; \
        S2DTexels<T, D, IsCube> texels() { return texture.texels(); } \
        SAMPLES(OWN, n, m) gathers(OWN, n) others \
    };

TEXTURE(1D, 1, false, , , NONE, LOADS(, , int2, x, y) DIMENSIONS_1)
TEXTURE(2D, 2, false, 2, 2, GATHERS, LOADS(2, 2, int3, xy, z) DIMENSIONS_2)
TEXTURE(3D, 3, false, 3, 3, NONE, LOADS(3, 3, int4, xyz, w) DIMENSIONS_3(1))
TEXTURE(1DArray, 1, false, 2, , NONE, LOADS(2, , int3, xy, z) DIMENSIONS_2)
TEXTURE(2DArray, 2, false, 3, 2, GATHERS, LOADS(3, 2, int4, xyz, w) DIMENSIONS_3(1))
TEXTURE(Cube, 2, true, 3, 3, GATHERS, DIMENSIONS_2)
TEXTURE(CubeArray, 2, true, 4, 3, GATHERS, DIMENSIONS_3(6))
