// A signed distance field and a colour, from a hash grid and a network. It lies in the unit ball.
import slang2drjit.encodings;
import slang2drjit.mlp;
import sdf;  // for the teapot that is photographed

typealias Grid = HashGrid<3, 5, 2, 15>;
typealias Network = MLP<Grid.Outputs + 3, 16, 4, 1, Activation.Tanh>;
static const int TABLE = Grid.WeightCount, WEIGHTS = Network.WeightCount;

struct NeuralSurface : IShape
{
    Grid grid;
    Network network;

    float[4] decode(float3 p)
    {
        return network.eval(concatenate(grid.eval(0.5 * p + 0.5, 6, 1.6, true), p));
    }

    // The network learns only the difference from a ball.
    float distance(float3 p) { return length(p) - 0.45 + 0.25 * decode(p)[0]; }

    float3 albedo(float3 p)
    {
        let y = decode(p);
        return 0.5 + 0.5 * tanh(float3(y[1], y[2], y[3]));
    }
}

float3 glaze(float3 p)
{
    float band = smoothstep(0.1, 0.07, abs(p.z - 0.05 - 0.06 * sin(12 * p.x)));
    return lerp(float3(0.2, 0.45, 0.75), float3(0.95, 0.7, 0.25), band);
}

float3 lit(float3 albedo, float3 normal)
{
    return albedo * (0.7 + 0.4 * dot(normalize(normal), normalize(float3(-0.4, -0.5, 0.8))));
}
