// Encodings that turn a position or a direction into the inputs of a network. docs/neural.md
// describes them.
module encodings;

static const float PI = 3.14159265358979;
static const float MOST_CELLS = 1 << 24;  // along an axis; a float cannot tell finer ones apart

// The multipliers of Teschner et al.'s spatial hash, as in Instant NGP.
uint hashMultiplier(int axis)
{
    return axis == 0 ? 1u : axis == 1 ? 2654435761u : axis == 2 ? 805459861u : 3674653429u;
}

// Python alone can make one, which is where the length of the table is checked.
public struct HashGrid<
    let Dimensions : int, let Levels : int, let Features : int, let Log2Size : int>
{
    internal DiffTensorView<float> s2d_hash_grid;

    public static const int Outputs = Levels * Features;
    public static const int WeightCount = Levels * Features * (1 << Log2Size);

    public float[Levels * Features] eval(
        vector<float, Dimensions> position, no_diff float coarsest = 16, no_diff float growth = 1.5,
        bool smooth = false)
    {
        float[Levels * Features] features = {};
        // A running product rounds alike on every device, where pow would not. One cell more or
        // less would give the whole level's table another meaning.
        float cells = coarsest;
        for (int level = 0; level < Levels; level++)
        {
            let blend = interpolate(level, floor(clamp(cells, 1, MOST_CELLS)), position, smooth);
            [ForceUnroll] for (int f = 0; f < Features; f++)
                features[level * Features + f] = blend[f];
            cells *= growth;
        }
        return features;
    }

    // One level's part of `eval`. Past the last level it is zero.
    public float[Features] evalLevel(
        uint level, vector<float, Dimensions> position, no_diff float coarsest = 16,
        no_diff float growth = 1.5, bool smooth = false)
    {
        float[Features] zeros = {};
        if (level >= Levels) return zeros;
        float cells = coarsest;
        for (uint coarser = 0; coarser < level; coarser++) cells *= growth;
        return interpolate(int(level), floor(clamp(cells, 1, MOST_CELLS)), position, smooth);
    }

    // Its loads are not checked (see S2D_IN_RANGE), so `level` must be one of the grid's.
    float[Features] interpolate(
        int level, float cells, vector<float, Dimensions> position, bool smooth)
    {
        static_assert(Dimensions > 0 && Dimensions <= 4, "A HashGrid has 1 to 4 dimensions.");
        static_assert(Levels > 0 && Features > 0 && Log2Size >= 0, "Sizes start at 1.");
        static_assert(
            Log2Size < 31 && Levels * Features <= (0x7fffffff >> Log2Size),
            "A HashGrid holds fewer than 2^31 numbers.");
        float fraction[Dimensions];
        uint low[Dimensions], stride[Dimensions];
        float corners = 1;
        [ForceUnroll] for (int axis = 0; axis < Dimensions; axis++)
        {
            let scaled = saturate(position[axis]) * cells;
            low[axis] = min(uint(scaled), uint(cells) - 1);
            let t = scaled - low[axis];
            fraction[axis] = smooth ? t * t * (3 - 2 * t) : t;
            stride[axis] = uint(min(corners, float(1 << Log2Size)));
            corners *= cells + 1;
        }
        let isDense = corners <= float(1 << Log2Size);

        float[Features] blend = {};
        [ForceUnroll] for (int corner = 0; corner < 1 << Dimensions; corner++)
        {
            float weight = 1;
            uint dense = 0, hash = 0;
            [ForceUnroll] for (int axis = 0; axis < Dimensions; axis++)
            {
                let upper = corner >> axis & 1;
                weight *= upper == 1 ? fraction[axis] : 1 - fraction[axis];
                dense += (low[axis] + upper) * stride[axis];
                hash ^= (low[axis] + upper) * hashMultiplier(axis);
            }
            let row = (level << Log2Size) + ((isDense ? dense : hash) & (1 << Log2Size) - 1);
            [ForceUnroll] for (int f = 0; f < Features; f++)
            {
                // With an `or`, NVRTC sees that two features share one load.
                let pair = row * Features + (f & ~1);
                let at = Features % 2 == 0 ? pair | f & 1 : pair + (f & 1);
                blend[f] += weight * s2d_hash_grid.load(at);
            }
        }
        return blend;
    }
}

// For each octave k and each component: sin(2^k pi x), then cos(2^k pi x).
public float[2 * Octaves * N] frequencyEncoding<let Octaves : int, let N : int>(vector<float, N> x)
{
    static_assert(Octaves > 0 && Octaves <= 32, "A frequency encoding has 1 to 32 octaves.");
    float[2 * Octaves * N] features;
    [ForceUnroll] for (int k = 0; k < Octaves; k++)
        [ForceUnroll] for (int i = 0; i < N; i++)
        {
            // Whole turns are taken off exactly, since a sine of a large angle is not accurate.
            float turns = x[i] * (0.5 * float(1u << k)), angle = 2 * PI * (turns - round(turns));
            features[2 * (k * N + i)] = sin(angle);
            features[2 * (k * N + i) + 1] = cos(angle);
        }
    return features;
}

public float[2 * Octaves] frequencyEncoding<let Octaves : int>(float x)
{
    return frequencyEncoding<Octaves, 1>(vector<float, 1>(x));
}

// Real and orthonormal, with the Condon-Shortley phase. Band l and order m are at l (l + 1) + m.
public float[Bands * Bands] sphericalHarmonics<let Bands : int>(float3 direction)
{
    float[Bands * Bands] values;
    float2 turn = float2(1, 0);           // (x + iy)^m
    float diagonal = sqrt(1 / (4 * PI));  // the scaled Legendre polynomial for l = m
    [ForceUnroll] for (int m = 0; m < Bands; m++)
    {
        float before = 0, legendre = diagonal;
        [ForceUnroll] for (int l = 0; l < Bands; l++)  // Slang cannot unroll one from m
        {
            if (l < m) continue;
            values[l * (l + 1) - m] = sqrt(2.0) * legendre * turn.y;
            values[l * (l + 1) + m] = (m > 0 ? sqrt(2.0) : 1) * legendre * turn.x;
            let older = l > m ? sqrt(float(l * l - m * m) / (4 * l * l - 1)) : 0;
            let scale = sqrt(float(4 * (l + 1) * (l + 1) - 1) / ((l + 1) * (l + 1) - m * m));
            let next = scale * (direction.z * legendre - older * before);
            before = legendre;
            legendre = next;
        }
        diagonal *= -sqrt(float(2 * m + 3) / (2 * m + 2));
        turn = float2(dot(turn, direction.xy * float2(1, -1)), dot(turn, direction.yx));
    }
    return values;
}

public float[A + B] concatenate<let A : int, let B : int>(float[A] first, float[B] second)
{
    float[A + B] both;
    [ForceUnroll] for (int i = 0; i < A; i++) both[i] = first[i];
    [ForceUnroll] for (int i = 0; i < B; i++) both[A + i] = second[i];
    return both;
}

public float[A + B] concatenate<let A : int, let B : int>(float[A] first, vector<float, B> second)
{
    float[B] components;
    [ForceUnroll] for (int i = 0; i < B; i++) components[i] = second[i];
    return concatenate(first, components);
}
