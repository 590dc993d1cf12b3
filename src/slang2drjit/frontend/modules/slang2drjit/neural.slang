// Lets Dr.Jit's AD reach the weights of slang.neural's layers. docs/neural.md describes it.
module neural;

__exported import slang.neural;

RWStructuredBuffer<T>.Handle handleOf<T>(TensorView<T> view)
{
    __target_switch
    {
    case cuda:
        __intrinsic_asm
            "RWStructuredBuffer<$[0]>(s2d_memory<sizeof($[0])>(s2d, ($0).number - 1))", T;
    }
}

#define FLOAT where T : __BuiltinFloatingPointType where T.Differential == T

// Python alone can make one, which is where its length is checked.
public struct Weights<T, let Count : int> FLOAT
{
    internal DiffTensorView<T> s2d_weights;

    [ForwardDerivative(pointerPair)] [NoDiffThis]
    public PointerAddress<T> pointer() { return PointerAddress<T>(s2d_weights.primal.data_ptr()); }
    DifferentialPtrPair<PointerAddress<T>> pointerPair()
    {
        let gradient = PointerAddress<T>(s2d_weights.diff.diff.data_ptr());
        return DifferentialPtrPair<PointerAddress<T>>(pointer(), gradient);
    }

    [ForwardDerivative(bindlessPair)] [NoDiffThis]
    public BindlessAddress<T> bindless()
    {
        return BindlessAddress<T>(handleOf(s2d_weights.primal));
    }
    DifferentialPtrPair<BindlessAddress<T>> bindlessPair()
    {
        let gradient = BindlessAddress<T>(handleOf(s2d_weights.diff.diff));
        return DifferentialPtrPair<BindlessAddress<T>>(bindless(), gradient);
    }
}

// The vectors' own constructors have no derivatives, nor has a WaveTangledVector's subscript.
#define CONVERSIONS \
    [BackwardDerivative(fromArrayBackward)] \
    public static This fromArray(T[N] array) { return This(array); } \
    static void fromArrayBackward(inout DifferentialPair<T[N]> array, This d) \
    { \
        T.Differential[N] gradient; \
        [ForceUnroll] for (int i = 0; i < N; i++) gradient[i] = d[i]; \
        array = diffPair(array.p, gradient); \
    } \
    [BackwardDerivative(toArrayBackward)] \
    public T[N] toArray() \
    { \
        T[N] array; \
        [ForceUnroll] for (int i = 0; i < N; i++) array[i] = this[i]; \
        return array; \
    } \
    static void toArrayBackward(inout DifferentialPair<This> self, T.Differential[N] d) \
    { \
        var gradient = This(); \
        [ForceUnroll] for (int i = 0; i < N; i++) gradient[i] = d[i]; \
        self = DifferentialPair<This>(self.p, gradient); \
    }

public extension<T, let N : int> InlineVector<T, N> FLOAT { CONVERSIONS }

#undef WaveTangledVector
public extension<T, S : ISharedMemorySize, let N : int, let Lanes : int, let Warps : int>
    WaveTangledVector<T, S, N, Lanes, Warps> FLOAT { CONVERSIONS }
