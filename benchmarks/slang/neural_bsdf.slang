// A diffuse lobe whose albedo is a network. rows/neural_bsdf.py has the same with drjit.nn.
import slang2drjit.mlp;

static const float PI = 3.14159265;

struct Neural
{
    NETWORK<INPUTS, WIDTH, 3> network;

    float3 eval(float3 wi, float3 wo)
    {
        float x[INPUTS];
        for (int k = 0; k < INPUTS; k++)
            x[k] = (k % 6 < 3 ? wi[k % 3] : wo[k % 3]) * (1.0 / (1 + k / 6));
        let y = network.eval(x);
        return (0.5 + 0.4 * tanh(float3(y[0], y[1], y[2]))) * (wo.z / PI);
    }

    float pdf(float3 wi, float3 wo) { return wo.z / PI; }

    float3 sample(float3 wi, float2 u)
    {
        float radius = sqrt(u.x), angle = 2 * PI * u.y;
        return float3(radius * cos(angle), radius * sin(angle), sqrt(1 - u.x));
    }
}
