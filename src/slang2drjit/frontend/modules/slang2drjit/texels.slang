// How the texels of a texture are found and filtered. textures.slang gives this Slang's own names.
//
// They have shape (depth or layers, height, width, channels). With mip levels the last axis is
// twice as long. Its second half has all the smaller levels in a row, and their number at the end.
module texels;

static const int NEAREST = 0, CLAMP = 1, MIRROR = 2;  // as in values/textures.py

public struct S2DSampler
{
    public int filter;
    public int wrap;
}

public interface IS2DTexel
{
    public static const int Channels;
    public static const bool Blends;  // integers travel as the bits of floats, and do not
    public associatedtype Four;
    public static This fromChannels<let C : int>(float[C] channels);
    public static Four fromCorners(float4 corners);
}

#define TEXEL(T, blends, convert) \
    public static const bool Blends = blends; \
    public typealias Four = vector<T, 4>; \
    public static vector<T, 4> fromCorners(float4 four) { return vector<T, 4>(convert(four)); }
#define TEXELS(T, blends, convert) \
    public extension T : IS2DTexel \
    { \
        TEXEL(T, blends, convert) \
        public static const int Channels = 1; \
        public static T fromChannels<let C : int>(float[C] given) { return T(convert(given[0])); } \
    } \
    public extension<let N : int> vector<T, N> : IS2DTexel \
    { \
        TEXEL(T, blends, convert) \
        public static const int Channels = N; \
        public static vector<T, N> fromChannels<let C : int>(float[C] given) \
        { \
            vector<T, N> texel = T(0); \
            [ForceUnroll] for (int c = 0; c < N; c++) texel[c] = T(convert(given[c])); \
            return texel; \
        } \
    }
#define BITS(x) asuint(detach(x))
TEXELS(float, true, )
TEXELS(half, true, )
TEXELS(int, false, BITS)
TEXELS(uint, false, BITS)

public extension<let N : int> Array<float, N> : IS2DTexel
{
    TEXEL(float, true, )
    public static const int Channels = N;
    public static float[N] fromChannels<let C : int>(float[C] given)
    {
        float[N] texel;
        [ForceUnroll] for (int c = 0; c < N; c++) texel[c] = given[c];
        return texel;
    }
}

bool within(uint3 at, int3 size)
{
    let inside = at < uint3(size);
    return inside.x && inside.y && inside.z;
}

int wrapped(int at, int size, int mode)
{
    if (mode == CLAMP) return clamp(at, 0, size - 1);
    let period = uint(mode == MIRROR ? 2 * size : size);
    let place = int(at < 0 ? period - 1 - uint(~at) % period : uint(at) % period);
    return place < size ? place : int(period) - 1 - place;
}

// The face of a cube that a direction points at: +x, -x, +y, -y, +z or -z. Then the direction as
// that face sees it: right, down and ahead.
float3 onFace(float3 d, out int face)
{
    let a = abs(d);
    let axis = a.z >= max(a.x, a.y) ? 2 : a.y >= a.x ? 1 : 0;
    let side = (axis == 2 ? d.z : axis == 1 ? d.y : d.x) < 0 ? -1.0 : 1.0;
    face = 2 * axis + int(side < 0);
    if (axis == 0) return float3(-side * d.z, -d.y, a.x);
    return axis == 1 ? float3(d.x, side * d.z, a.y) : float3(side * d.x, -d.y, a.z);
}

// The texel that lies just over an edge of a face. `at.z` counts faces.
int3 overEdge(int3 at, int size)
{
    let p = float3(2 * at.xy + 1 - size, size);
    let side = at.z % 2 == 0 ? 1.0 : -1.0;
    float3 direction = float3(side * p.x, -p.y, side * p.z);
    if (at.z % 6 < 4) direction = float3(p.x, side * p.z, side * p.y);
    if (at.z % 6 < 2) direction = float3(side * p.z, -p.y, -side * p.x);
    int face;
    let seen = int3(onFace(direction, face));
    return int3(size * (seen.xy + seen.z) / (2 * seen.z), at.z - at.z % 6 + face);
}

struct Level
{
    int3 size;
    int start;  // among the texels of the smaller levels; -1 for the largest
}

// The first D axes are filtered, and the next one counts layers.
public struct S2DTexels<T : IS2DTexel, let D : int, let IsCube : bool>
{
    DiffTensorView<float> view;

    public __init(DiffTensorView<float> view) { this.view = view; }

    // With other cases, so that a file still loads whose pixel shader also calls `fwidth`.
    uint extent(uint axis)
    { __target_switch { case cuda: return view.size(axis); default: return 0; } }
    float read(uint4 at) { __target_switch { case cuda: return view.load(at); default: return 0; } }

    public int3 size(int level)
    {
        int3 size = int3(extent(2), extent(1), extent(0));
        [ForceUnroll] for (int k = 0; k < D; k++) size[k] = max(size[k] >> level, 1);
        return size;
    }

    public int levels()
    {
        if (extent(3) == T.Channels) return 1;
        return int(read(uint4(extent(0), extent(1), extent(2), extent(3)) - 1));
    }

    Level largest() { return { int3(extent(2), extent(1), extent(0)), -1 }; }

    Level level(int number)
    {
        int start = number > 0 ? 0 : -1;
        for (int k = 1; k < number; k++) start += size(k).x * size(k).y * size(k).z;
        return { size(number), start };
    }

    float channel(Level level, int3 at, int c)
    {
        uint4 index = uint4(at.z, at.y, at.x, c);
        if (level.start >= 0)
        {
            let n = uint(level.start + (at.z * level.size.y + at.y) * level.size.x + at.x);
            let row = n / extent(2);
            index = uint4(row / extent(1), row % extent(1), n % extent(2), T.Channels + c);
        }
        return read(index);
    }

    float[T.Channels] fetch(Level level, int3 at)
    {
        float[T.Channels] texel = {};
        [ForceUnroll] for (int c = 0; c < T.Channels; c++) texel[c] = channel(level, at, c);
        return texel;
    }

    // As in HLSL, what lies outside reads as zero, and is no fault. This has no levels to choose
    // from, so a kernel's facts can show that each thread reads its own texel.
    public T load(uint3 at)
    {
        float[T.Channels] texel = {};
        if (within(at, largest().size))
            [ForceUnroll] for (int c = 0; c < T.Channels; c++)
                texel[c] = read(uint4(at.z, at.y, at.x, c));
        return T.fromChannels(texel);
    }

    public T load(int3 at, int number)
    {
        if (number == 0) return load(uint3(at));
        float[T.Channels] texel = {};
        if (uint(number) < uint(levels()) && within(uint3(at), size(number)))
            texel = fetch(level(number), at);
        return T.fromChannels(texel);
    }

    // A position from 0 to 1 in the first D components, and the layer.
    float3 position(float4 at, out int layer)
    {
        let layers = D == 1 ? int(extent(1)) : int(extent(0)) / (IsCube ? 6 : 1);
        layer = clamp(int(floor((IsCube ? at.w : at[D]) + 0.5)), 0, layers - 1);
        if (!IsCube) return at.xyz;
        int face;
        let seen = onFace(at.xyz, face);
        layer = 6 * layer + face;
        return float3(0.5 + 0.5 * seen.xy / (seen.z == 0 ? 1 : seen.z), 0);
    }

    int3 inside(Level level, S2DSampler sampler, int3 at, int layer)
    {
        int3 result = int3(0, D == 1 ? layer : 0, D == 2 ? layer : 0);
        [ForceUnroll] for (int k = 0; k < D; k++)
            result[k] = wrapped(at[k], level.size[k], IsCube ? CLAMP : sampler.wrap);
        return result;
    }

    // A cube is filtered across its edges. There is no fourth texel at one of its corners.
    int3 onCube(Level level, int2 at, int layer)
    {
        let nearest = clamp(at, 0, level.size.x - 1);
        if (at.x == nearest.x && at.y == nearest.y) return int3(at, layer);
        return overEdge(int3(at.y == nearest.y ? at.x : nearest.x, at.y, layer), level.size.x);
    }

    float[T.Channels] filtered(Level level, S2DSampler sampler, float4 at, int3 offset)
    {
        int layer;
        let blends = T.Blends && sampler.filter != NEAREST;
        let scaled = position(at, layer) * float3(level.size) - (blends ? 0.5 : 0.0);
        let cell = int3(floor(scaled));
        let low = inside(level, sampler, cell + offset, layer);
        if (!T.Blends) return fetch(level, low);
        let high = inside(level, sampler, cell + offset + 1, layer);
        let fraction = (scaled - floor(scaled)) * (blends ? 1.0 : 0.0);
        // At a corner of a cube, the three texels that meet share the weight of the fourth.
        let beyond = select(cell.xy + 1 < level.size.x, 0, fraction.xy);
        let outer = select(cell.xy < 0, 1 - fraction.xy, beyond);
        float[T.Channels] sum = {};
        [MaxIters(8)] for (int corner = 0; corner < 1 << D; corner++)
        {
            let upper = bool3((corner & 1) != 0, (corner & 2) != 0, (corner & 4) != 0);
            float weight = 1;
            [ForceUnroll] for (int k = 0; k < D; k++)
                weight *= upper[k] ? fraction[k] : 1 - fraction[k];
            int3 texel = select(upper, high, low);
            if (IsCube && blends)
            {
                let beside = cell.xy + int2(upper.xy);
                let isMissing = beside.x != texel.x && beside.y != texel.y;
                weight = isMissing ? 0 : weight + outer.x * outer.y / 3;
                texel = onCube(level, beside, layer);
            }
            if (blends || corner == 0)
            {
                let found = fetch(level, texel);
                [ForceUnroll] for (int c = 0; c < T.Channels; c++) sum[c] += weight * found[c];
            }
        }
        return sum;
    }

    public T sample(S2DSampler sampler, float4 at, int3 offset)
    {
        return T.fromChannels(filtered(largest(), sampler, at, offset));
    }

    public T sample(S2DSampler sampler, float4 at, int3 offset, float detail)
    {
        if (!(detail > 0) || levels() == 1) return sample(sampler, at, offset);
        let blends = T.Blends && sampler.filter != NEAREST;
        let wanted = min(detail, levels() - 1);
        let first = int(blends ? wanted : ceil(wanted - 0.5));
        if (!T.Blends) return T.fromChannels(filtered(level(first), sampler, at, offset));
        let fraction = blends ? wanted - first : 0;
        float[T.Channels] sum = {};
        [MaxIters(2)] for (int k = 0; k < 2; k++)
        {
            let found = filtered(level(min(first + k, levels() - 1)), sampler, at, offset);
            [ForceUnroll] for (int c = 0; c < T.Channels; c++)
                sum[c] += (k == 0 ? 1 - fraction : fraction) * found[c];
        }
        return T.fromChannels(sum);
    }

    // The level of detail at which the longer of two steps is one texel.
    public float detail(float4 at, float4 dx, float4 dy)
    {
        float3 x = texelsIn(at.xyz, dx.xyz), y = texelsIn(at.xyz, dy.xyz);
        return 0.5 * log2(max(max(dot(x, x), dot(y, y)), 1));
    }

    float3 texelsIn(float3 at, float3 step)
    {
        if (!IsCube) return step * float3(largest().size);
        int face;
        let ahead = onFace(at, face).z;
        return 0.5 * extent(2) * (step - at * step[face / 2] / at[face / 2]) / ahead;
    }

    // One corner of the four that a linear filter blends, in the order of Gather.
    public float gather(S2DSampler sampler, float4 at, int2 offset, int c, int corner)
    {
        if (c >= T.Channels) return c < 3 ? 0 : T.Blends ? 1 : asfloat(1);
        int layer;
        let level = largest();
        let cell = int2(floor(position(at, layer).xy * float2(level.size.xy) - 0.5));
        let texel = cell + offset + int2(corner == 1 || corner == 2, corner < 2);
        if (IsCube) return channel(level, onCube(level, texel, layer), c);
        return channel(level, inside(level, sampler, int3(texel, 0), layer), c);
    }
}
