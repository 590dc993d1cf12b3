// From a Gaussian in space to an ellipse on the screen.

public static const float NEAR = 0.05;

// Added to the variance on screen, so that no splat falls between pixels.
static const float BLUR = 0.3;

public struct Ellipse : IDifferentiable
{
    public float2 centre;
    public float3 covariance;  // xx, xy, yy
};

// Turn v by the inverse of a unit quaternion, whose real part is w.
[Differentiable]
float3 unrotate(float4 q, float3 v)
{
    float3 t = 2 * cross(v, q.xyz);
    return v + q.w * t + cross(t, q.xyz);
}

// `position` is in camera space. The rows of `view` are the camera's axes.
[Differentiable]
public Ellipse toScreen(float3 position, float3 scale, float4 rotation, no_diff float3x3 view,
                        no_diff float focal, no_diff float2 size)
{
    float2 slope = position.xy / position.z;
    float magnification = focal / position.z;

    // How far a step along each of the Gaussian's own axes moves a point across and down.
    float4 q = normalize(rotation);
    float3 across = magnification * scale * unrotate(q, view[0] - slope.x * view[2]);
    float3 down = magnification * scale * unrotate(q, view[1] - slope.y * view[2]);

    Ellipse ellipse;
    ellipse.centre = focal * slope + size / 2;
    ellipse.covariance = float3(dot(across, across), dot(across, down), dot(down, down))
                       + float3(BLUR, 0, BLUR);
    return ellipse;
}
