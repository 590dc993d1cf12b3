// The squared error of a 16-32-32-16 network at each sample. Samples are columns.
#if STOCK
import slang2drjit.neural;

typealias Layer<let I : int, let O : int, A : IActivation<float>> =
    FFLayer<float, InlineVector<float, I>, InlineVector<float, O>, LinearLayout, A>;
typealias Network = Weights<float, 2128>;

[Differentiable]
float[16] evaluate(Network net, float[16] x)
{
    let w = net.pointer();
    let a = Layer<16, 32, ReLU<float>>().eval(InlineVector<float, 16>.fromArray(x), w);
    let b = Layer<32, 32, ReLU<float>>().eval(a, w.getOffset(544));
    return Layer<32, 16, IdentityActivation<float>>().eval(b, w.getOffset(1600)).toArray();
}
#else
import slang2drjit.mlp;

typealias Network = NETWORK<16, 32, 16>;

[Differentiable]
float[16] evaluate(Network net, float[16] x) { return net.eval(x); }
#endif

[CUDAKernel] [Differentiable]
void errors(Network net, TensorView<half> x, TensorView<half> target, DiffTensorView output)
{
    uint i = (cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim()).x;
    if (i >= output.size(0)) return;
    float input[16];
    [ForceUnroll] for (int k = 0; k < 16; k++) input[k] = no_diff float(x.load(k, i));
    let y = evaluate(net, input);
    float sum = 0;
    [ForceUnroll] for (int k = 0; k < 16; k++)
    {
        let error = y[k] - no_diff float(target.load(k, i));
        sum += error * error;
    }
    output[i] = sum / 16;
}
