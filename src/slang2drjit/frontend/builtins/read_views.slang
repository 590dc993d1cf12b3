// Views for plain functions. The stock ones compile only for CUDA, so macros rename them to these.
// They have every stock member, so that the whole module still checks; those that a function
// cannot use become an instruction that is refused if it is reached.

#define S2D_MARK(T, operands) spirv_asm { result:$$T = OpExtInst glsl450 operands }

[__readNone] public T s2d_read<T, let N : int>(int view, int what, vector<uint, N> i)
{
    return S2D_MARK(T, 1004 $view $what $i);
}
public void s2d_addTo<T, let N : int>(int view, vector<uint, N> i, T d)
{
    S2D_MARK(int, 1005 $view $i $d);
}
[__readNone] T s2d_read5<T>(int view, uint4 i, uint last)
{
    return S2D_MARK(T, 1006 $view $i $last);
}
[__readNone] public uint s2d_shape(int view, int what, uint axis)
{
    return S2D_MARK(uint, 1007 $view $what $axis);
}
public int s2d_write() { return S2D_MARK(int, 1008); }
public T s2d_address<T>() { return S2D_MARK(T, 1009); }

#define S2D_SHAPE \
    public uint size(uint i) { return s2d_shape(handle, 0, i); } \
    public uint stride(uint i) { return s2d_shape(handle, 1, i); } \
    public uint dims() { return s2d_shape(handle, 2, 0); }
#define S2D_BY_INDEX(name, body, ...) \
    public void name(uint i, __VA_ARGS__) { s2d_write(); body; } \
    public void name<let N : int>(vector<uint, N> i, __VA_ARGS__) { s2d_write(); body; }
#define S2D_ATOMIC(name) S2D_BY_INDEX(name, old = value, T value, out T old)
#define S2D_PLAIN(read, ...) \
    public T load(__VA_ARGS__) { return read; } \
    public void store(__VA_ARGS__, T value) { s2d_write(); } \
    public __subscript(__VA_ARGS__) -> T \
    { \
        get { return read; } \
        [nonmutating] set { s2d_write(); } \
    }
#define S2D_AT(i) s2d_read<T>(handle, 0, i)

public struct S2DReadTensorView<T>
{
    public int handle;

    public __init() { handle = 0; }
    __implicit_conversion(10) __intrinsic_op(0) public __init(TorchTensor<T> tensor);

    S2D_SHAPE
    S2D_PLAIN(S2D_AT((vector<uint, 1>(x))), uint x)
    S2D_PLAIN(S2D_AT(uint2(x, y)), uint x, uint y)
    S2D_PLAIN(S2D_AT(uint3(x, y, z)), uint x, uint y, uint z)
    S2D_PLAIN(S2D_AT(uint4(x, y, z, w)), uint x, uint y, uint z, uint w)
    S2D_PLAIN(s2d_read5<T>(handle, uint4(x, y, z, w), v), uint x, uint y, uint z, uint w, uint v)
    public T load<let N : int>(vector<uint, N> i) { return S2D_AT(i); }
    public void store<let N : int>(vector<uint, N> i, T value) { s2d_write(); }
    public __subscript(uint2 i) -> T { get { return load(i); } [nonmutating] set { s2d_write(); } }
    public __subscript(uint3 i) -> T { get { return load(i); } [nonmutating] set { s2d_write(); } }
    public __subscript(uint4 i) -> T { get { return load(i); } [nonmutating] set { s2d_write(); } }

    public Ptr<T> data_ptr() { return s2d_address<Ptr<T>>(); }
    public Ptr<T> data_ptr_at(uint i) { return data_ptr(); }
    public Ptr<T> data_ptr_at<let N : int>(vector<uint, N> i) { return data_ptr(); }
    S2D_ATOMIC(InterlockedAdd)
    S2D_ATOMIC(InterlockedMin)
    S2D_ATOMIC(InterlockedMax)
    S2D_ATOMIC(InterlockedAnd)
    S2D_ATOMIC(InterlockedOr)
    S2D_ATOMIC(InterlockedXor)
    S2D_ATOMIC(InterlockedExchange)
    S2D_BY_INDEX(InterlockedCompareExchange, return, T compare, T value)
}

#define S2D_EITHER_INDEX(result, name, body, ...) \
    public result name<U : __BuiltinFloatingPointType>(uint i __VA_ARGS__) { body; } \
    public result name<U : __BuiltinFloatingPointType, let N : int>( \
        vector<uint, N> i __VA_ARGS__) { body; }
#define S2D_NO_RULES(load, store) \
    S2D_EITHER_INDEX(U, load##_forward, return U(s2d_write()), ) \
    S2D_EITHER_INDEX(U, store##_backward, return U(s2d_write()), ) \
    S2D_EITHER_INDEX(void, load##_backward, s2d_write(), , U d) \
    S2D_EITHER_INDEX(void, store##_forward, s2d_write(), , U d)

public struct S2DReadGradient<T>
{
    public S2DReadTensorView<T> diff;
    S2D_NO_RULES(load, store)
    S2D_NO_RULES(loadOnce, storeOnce)
}

#define S2D_DIFFERENTIABLE(index, ...) \
    public __subscript(__VA_ARGS__) -> T \
    { \
        [Differentiable] get { return load(index); } \
        [TreatAsDifferentiable] [nonmutating] set { s2d_write(); } \
    }

public struct S2DReadDiffTensorView<
    T : __BuiltinFloatingPointType = float, A : IAtomicAddOnly = AtomicAdd>
{
    public int handle;

    public __init() { handle = 0; }
    public __init(S2DReadTensorView<T> primal) { handle = s2d_write(); }
    public __init(S2DReadTensorView<T> primal, S2DReadGradient<T> diff) { handle = s2d_write(); }

    public property S2DReadTensorView<T> primal
    {
        get { S2DReadTensorView<T> view; view.handle = handle; return view; }
        set { handle = newValue.handle; }
    }
    public property S2DReadGradient<T> diff
    {
        get { S2DReadGradient<T> gradient; gradient.diff.handle = s2d_write(); return gradient; }
        set { s2d_write(); }
    }

    S2D_SHAPE

    [ForwardDerivative(loadForward)] [BackwardDerivative(loadBackward)] [NoDiffThis]
    public T load<let N : int>(vector<uint, N> i) { return s2d_read<T>(handle, 1, i); }
    DifferentialPair<T> loadForward<let N : int>(vector<uint, N> i)
    {
        return diffPair(s2d_read<T>(handle, 1, i), s2d_read<T.Differential>(handle, 2, i));
    }
    void loadBackward<let N : int>(vector<uint, N> i, T.Differential d) { s2d_addTo(handle, i, d); }

    [Differentiable] public T load(uint i) { return load(vector<uint, 1>(i)); }
    [Differentiable] public T loadOnce(uint i) { return load(i); }
    [Differentiable] public T loadOnce<let N : int>(vector<uint, N> i) { return load(i); }
    [TreatAsDifferentiable] public void store(uint i, T value) { s2d_write(); }
    [TreatAsDifferentiable] public void storeOnce(uint i, T value) { s2d_write(); }
    [TreatAsDifferentiable] public void store<let N : int>(vector<uint, N> i, T v) { s2d_write(); }
    [TreatAsDifferentiable]
    public void storeOnce<let N : int>(vector<uint, N> i, T value) { s2d_write(); }

    S2D_DIFFERENTIABLE(i, uint i)
    S2D_DIFFERENTIABLE(i, uint2 i)
    S2D_DIFFERENTIABLE(i, uint3 i)
    S2D_DIFFERENTIABLE(i, uint4 i)
    S2D_DIFFERENTIABLE(uint2(x, y), uint x, uint y)
    S2D_DIFFERENTIABLE(uint3(x, y, z), uint x, uint y, uint z)
    S2D_DIFFERENTIABLE(uint4(x, y, z, w), uint x, uint y, uint z, uint w)
}
