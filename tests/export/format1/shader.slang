// s2d_Stripes_eval, exported by slang2drjit. Its buffer of data takes data.bin.

[[vk::binding(0, 0)]] StructuredBuffer<uint> s2d_Stripes_eval_data : register(t0);

float s2d_Stripes_eval_float(uint word)
{
    return asfloat(word);
}

float3 s2d_Stripes_eval(float2 p_uv, float3 p_a, float3 p_b, float3 p_normal, float3 p_tangent, float3 p_position, bool p_adjoint)
{
    bool v1 = false;
    float v2 = 0.0f;
    float v3 = 0.0f;
    float v4 = 0.0f;
    float v5 = asfloat(s2d_Stripes_eval_data[0u]);
    float v6 = asfloat(s2d_Stripes_eval_data[1u]);
    float v7 = asfloat(s2d_Stripes_eval_data[2u]);
    float v8 = asfloat(s2d_Stripes_eval_data[3u]);
    bool v9 = s2d_Stripes_eval_data[5u] != 0u;
    float v10 = asfloat(s2d_Stripes_eval_data[7u]);
    float v11 = (6.2831855f * float(int(s2d_Stripes_eval_data[4u]))) * p_uv.x;
    float v12 = rint(fma(v11, 0.31830987f, 0.0f));
    float v13 = fma(v12, (-0.0009676536f), fma(v12, (-3.140625f), v11));
    float v14 = v12 * 0.5f;
    float v15 = (floor(v14) == v14) ? v13 : (-v13);
    float v16 = v15 * v15;
    float v17 = fma(fma(fma(fma(fma((-2.5052108e-08f), v16, 2.7557319e-06f), v16, (-0.0001984127f)), v16, 0.008333334f), v16, (-0.16666667f)), v16, 1.0f);
    float v18 = 3.0f * p_uv.y;
    float v19 = rint(fma(v18, 0.31830987f, 0.0f));
    float v20 = fma(v19, (-0.0009676536f), fma(v19, (-3.140625f), v18));
    float v21 = v19 * 0.5f;
    float v22 = (floor(v21) == v21) ? v20 : (-v20);
    float v23 = v22 * v22;
    float v24 = fma(fma(fma(fma(fma((-2.5052108e-08f), v23, 2.7557319e-06f), v23, (-0.0001984127f)), v23, 0.008333334f), v23, (-0.16666667f)), v23, 1.0f);
    float v25 = 0.6f + ((0.4f * (v15 * v17)) * (v22 * v24));
    float v26 = p_a.x + p_b.x;
    float v27 = p_a.y + p_b.y;
    float v28 = p_a.z + p_b.z;
    float v29 = v28 * rsqrt(fma(v28, v28, fma(v27, v27, (v26 * v26))));
    float v30 = (v8 == 0.0f) ? 1.0f : ((v29 == 0.0f) ? ((v8 < 0.0f) ? s2d_Stripes_eval_float(0x7f800000u) : 0.0f) : pow(abs(v29), v8));
    bool v31 = abs(fma(trunc((v8 * 0.5f)), (-2.0f), v8)) == 1.0f;
    float v32 = ((v29 < 0.0f) ? ((trunc(v8) == v8) ? (v31 ? (-v30) : v30) : s2d_Stripes_eval_float(0x7fc00000u)) : v30) * ((1.0f + (0.5f * p_b.x)) - (0.3f * p_a.y));
    if (v9) {
        v1 = !p_adjoint;
    }
    bool v33 = v9 && v1;
    if (v33) {
        float v34 = (v25 * v5) * (1.0f + (0.4f * (p_normal.x + (p_tangent.x * p_position.x))));
        float v35 = (v25 * v6) * (1.0f + (0.4f * (p_normal.y + (p_tangent.y * p_position.y))));
        float v36 = (v25 * v7) * (1.0f + (0.4f * (p_normal.z + (p_tangent.z * p_position.z))));
        float v37 = v10 * v32;
        v2 = ((v34 / 3.0f) + v37) * p_b.z;
        v3 = ((v35 / 3.0f) + v37) * p_b.z;
        v4 = ((v36 / 3.0f) + v37) * p_b.z;
    }
    float3 result;
    result.x = v33 ? v2 : 0.0f;
    result.y = v33 ? v3 : 0.0f;
    result.z = v33 ? v4 : 0.0f;
    return result;
}

// The compute entry point. The function above needs nothing below this line.

#ifndef S2D_NO_MAIN
[[vk::binding(1, 0)]] StructuredBuffer<uint> s2d_inputs : register(t1);
[[vk::binding(2, 0)]] RWStructuredBuffer<uint> s2d_outputs : register(u2);

[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    uint input_words = s2d_inputs.getCount(), output_words = s2d_outputs.getCount();
    if (id.x >= input_words / 18u || id.x >= output_words / 3u) { return; }
    float2 p_uv;
    float3 p_a;
    float3 p_b;
    float3 p_normal;
    float3 p_tangent;
    float3 p_position;
    bool p_adjoint;
    p_uv.x = asfloat(s2d_inputs[id.x * 18u + 0u]);
    p_uv.y = asfloat(s2d_inputs[id.x * 18u + 1u]);
    p_a.x = asfloat(s2d_inputs[id.x * 18u + 2u]);
    p_a.y = asfloat(s2d_inputs[id.x * 18u + 3u]);
    p_a.z = asfloat(s2d_inputs[id.x * 18u + 4u]);
    p_b.x = asfloat(s2d_inputs[id.x * 18u + 5u]);
    p_b.y = asfloat(s2d_inputs[id.x * 18u + 6u]);
    p_b.z = asfloat(s2d_inputs[id.x * 18u + 7u]);
    p_normal.x = asfloat(s2d_inputs[id.x * 18u + 8u]);
    p_normal.y = asfloat(s2d_inputs[id.x * 18u + 9u]);
    p_normal.z = asfloat(s2d_inputs[id.x * 18u + 10u]);
    p_tangent.x = asfloat(s2d_inputs[id.x * 18u + 11u]);
    p_tangent.y = asfloat(s2d_inputs[id.x * 18u + 12u]);
    p_tangent.z = asfloat(s2d_inputs[id.x * 18u + 13u]);
    p_position.x = asfloat(s2d_inputs[id.x * 18u + 14u]);
    p_position.y = asfloat(s2d_inputs[id.x * 18u + 15u]);
    p_position.z = asfloat(s2d_inputs[id.x * 18u + 16u]);
    p_adjoint = bool(s2d_inputs[id.x * 18u + 17u]);
    float3 result = s2d_Stripes_eval(p_uv, p_a, p_b, p_normal, p_tangent, p_position, p_adjoint);
    s2d_outputs[id.x * 3u + 0u] = asuint(result.x);
    s2d_outputs[id.x * 3u + 1u] = asuint(result.y);
    s2d_outputs[id.x * 3u + 2u] = asuint(result.z);
}
#endif
