// Multi-layer perceptrons whose weights are a DiffTensorView. docs/neural.md describes them, and
// include/mlp.h has what kernels run. In a plain function, targets/drjit/networks.py stands in
// for `evaluate`.
module mlp;

public enum Activation { ReLU, LeakyReLU, Tanh, Sigmoid }

[Differentiable]
float activated(float x, int activation)
{
    if (activation == int(Activation.Tanh)) return tanh(x);
    if (activation == int(Activation.Sigmoid)) return 0.5 + 0.5 * tanh(0.5 * x);
    return x > 0 ? x : activation == int(Activation.LeakyReLU) ? 0.01 * x : 0;
}

[Differentiable]
float[O] layer<let I : int, let O : int>(
    DiffTensorView<float> w, uint first, float[I] x, int activation)
{
    float[O] y = {};
    [MaxIters(O)] for (int o = 0; o < O; o++)
    {
        float sum = w.load(first + O * I + o);
        [ForceUnroll] for (int i = 0; i < I; i++) sum += w.load(first + o * I + i) * x[i];
        y[o] = activation < 0 ? sum : activated(sum, activation);
    }
    return y;
}

#define SHAPE let In : int, let Width : int, let Out : int, let Depth : int, let A : int
#define NETWORK In, Width, Out, Depth, A

[Differentiable]
float[Out] layers<SHAPE>(DiffTensorView<float> w, float[In] x)
{
    var h = layer<In, Width>(w, 0, x, A);
    [ForceUnroll] for (int k = 1; k < Depth; k++)
        h = layer<Width, Width>(w, (In + 1) * Width + (k - 1) * (Width + 1) * Width, h, A);
    return layer<Width, Out>(w, (In + 1) * Width + (Depth - 1) * (Width + 1) * Width, h, -1);
}

// A view's `sizes` is how generated code gets at its handle; see cuda/rewrite.py. Results are
// `out` parameters, since Slang loses an array that an intrinsic returns.
#define CALL(text) { __target_switch { case cuda: __intrinsic_asm text, NETWORK, Half; } }
void forward<SHAPE, let Half : int>(TensorView<float> w, float[In] x, out float[Out] y)
    CALL("s2d_mlp_forward<$[0], $[1], $[2], $[3], $[4], $[5]>(($0).sizes, $1, $2)")
void backward<SHAPE, let Half : int>(
    TensorView<float> w, float[In] x, float[Out] dy, out float[In] dx)
    CALL("s2d_mlp_backward<$[0], $[1], $[2], $[3], $[4], $[5]>(($0).sizes, $1, $2, $3)")

[ForwardDerivative(evaluateForward)] [BackwardDerivative(evaluateBackward)]
float[Out] evaluate<SHAPE, let Half : int>(DiffTensorView<float> w, float[In] x)
{
    float[Out] y;
    forward<NETWORK, Half>(w.primal, x, y);
    return y;
}

DifferentialPair<float[Out]> evaluateForward<SHAPE, let Half : int>(
    DiffTensorView<float> w, DifferentialPair<float[In]> x)
{
    return fwd_diff(layers<NETWORK>)(w, x);
}

void evaluateBackward<SHAPE, let Half : int>(
    DiffTensorView<float> w, inout DifferentialPair<float[In]> x, float[Out] dy)
{
    if (s2d_rule(S2D_IF_DIFFERENTIATED)) return bwd_diff(layers<NETWORK>)(w, x, dy);
    float[In] dx;
    backward<NETWORK, Half>(w.primal, x.p, dy, dx);
    x = diffPair(x.p, dx);
}

// Python alone can make one, which is where the number of weights is checked.
#define DECLARE(Name, field, Half) \
    public struct Name< \
        let In : int, let Width : int, let Out : int, let Depth : int = 2, \
        let A : Activation = Activation.ReLU> \
    { \
        internal DiffTensorView<float> field; \
        public static const int WeightCount = \
            (In + 1) * Width + (Depth - 1) * (Width + 1) * Width + (Width + 1) * Out; \
        [Differentiable] public float[Out] eval(float[In] x) \
        { \
            static_assert(In > 0 && Width > 0 && Out > 0 && Depth > 0, "Sizes start at 1."); \
            return evaluate<In, Width, Out, Depth, int(A), Half>(field, x); \
        } \
    }

DECLARE(MLP, s2d_mlp, 0)
DECLARE(HalfMLP, s2d_half_mlp, 1)
