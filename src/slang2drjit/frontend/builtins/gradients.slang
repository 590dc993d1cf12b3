// How a DiffTensorView reaches its gradient. The stock way keeps every gradient as float32 and
// spends one atomic on each load. The s2d_ calls are completed by targets/cuda/rewrite.py.

#define S2D_CUDA(...) { __target_switch { case cuda: __intrinsic_asm __VA_ARGS__; } }

[__NoSideEffect]
T s2d_tangent<T, E, I>(TensorView<E> view, I i) S2D_CUDA("s2d_tangent<$[0]>($0, $1)", E)
void s2d_set<T, E, I>(TensorView<E> view, I i, T d) S2D_CUDA("s2d_set_tangent<$[0]>($0, $1, $2)", E)
void s2d_add<T, E, I>(TensorView<E> view, I i, T d) S2D_CUDA("s2d_accumulate<$[0]>($0, $1, $2)", E)
void s2d_addOnce<T, E, I>(TensorView<E> view, I i, T d)
    S2D_CUDA("s2d_accumulate_once<$[0]>($0, $1, $2)", E)
T s2d_take<T, E, I>(TensorView<E> view, I i) S2D_CUDA("s2d_take<$[0]>($0, $1)", E)
T s2d_takeOnce<T, E, I>(TensorView<E> view, I i) S2D_CUDA("s2d_take_once<$[0]>($0, $1)", E)

#define S2D_RULES(I, ...) \
    T load_forward<__VA_ARGS__>(I i) { return s2d_tangent<T, E, I>(diff, i); } \
    T loadOnce_forward<__VA_ARGS__>(I i) { return s2d_tangent<T, E, I>(diff, i); } \
    void store_forward<__VA_ARGS__>(I i, T d) { s2d_set(diff, i, d); } \
    void storeOnce_forward<__VA_ARGS__>(I i, T d) { s2d_set(diff, i, d); } \
    void load_backward<__VA_ARGS__>(I i, T d) { s2d_add(diff, i, d); } \
    void loadOnce_backward<__VA_ARGS__>(I i, T d) { s2d_addOnce(diff, i, d); } \
    T store_backward<__VA_ARGS__>(I i) { return s2d_take<T, E, I>(diff, i); } \
    T storeOnce_backward<__VA_ARGS__>(I i) { return s2d_takeOnce<T, E, I>(diff, i); }
#define S2D_VECTOR vector<uint, N>

public struct S2DGradient<E> : IDiffTensorWrapper
{
    public TensorView<E> diff;

    S2D_RULES(uint, T : __BuiltinFloatingPointType)
    S2D_RULES(S2D_VECTOR, T : __BuiltinFloatingPointType, let N : int)
}

// The stock spelling DiffTensorView<T, AtomicAdd> is accepted; any other wrapper is an error.
public interface IAtomicAddOnly {}
public extension AtomicAdd : IAtomicAddOnly {}
public typealias S2DDiffTensorView<
    T : __BuiltinFloatingPointType = float, A : IAtomicAddOnly = AtomicAdd>
    = DiffTensorView<T, S2DGradient<T>>;
// Where the wrapper is a generic parameter, prepare.py writes this.
public typealias S2DAnyDiffTensorView<T : __BuiltinFloatingPointType, W : IDiffTensorWrapper>
    = DiffTensorView<T, W>;

// Slang's own has no body for CUDA.
[OverloadRank(1)] [Differentiable]
public vector<T, 4> dst<T : __BuiltinFloatingPointType>(vector<T, 4> a, vector<T, 4> b)
{
    return vector<T, 4>(T(1), a.y * b.y, a.z, b.w);
}

// See subscripts.py. Slang does not move a call that writes.
public void s2d_copy<T>(T value, out T copy) { copy = value; }
[ForceInline] public T s2d_now<T>(T index) { T copy; s2d_copy(index, copy); return copy; }

// What generated wrappers take their arguments from.
public struct S2DBox<T> { public T value; }  // an intrinsic cannot return a bare array
public T s2d_argument<T>(int parameter) S2D_CUDA("s2d_argument<$TR>($0)")

// Slang's `detach` leaves no trace in its CUDA, so these outrank it. One of the user's outranks
// them in turn. See marks.slang for the other markers.
public T s2d_stop<T>(T value) { return value; }
[OverloadRank(1)] public T detach<T>(T value) { return s2d_stop(value); }
[OverloadRank(2)] public T detach<T : IDifferentiable>(T value) { return s2d_stop(value); }
// Starts a block that is left out, unless it holds the rule that is wanted.
public bool s2d_rule(int which) { __target_switch { default: __intrinsic_asm "s2d_rule($0)"; } }
public static const int S2D_IF_DIFFERENTIATED = 3;  // as a rule is, for a second derivative

// The lower rank gives way to a user's own extension.
public extension<T : __BuiltinFloatingPointType> DiffTensorView<T, S2DGradient<T>>
{
    [OverloadRank(-1)] [Differentiable] [NoDiffThis] public T loadUniform(uint i) { return load(i); }
    [OverloadRank(-1)] [Differentiable] [NoDiffThis]
    public T loadUniform<let N : int>(vector<uint, N> i) { return load(i); }
}
