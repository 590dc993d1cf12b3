// Buffers for plain functions, on top of read_views.slang. Macros rename the stock ones to these
// when a function takes a buffer. Writes are declared so that the module's kernels still check.

public typealias S2DReadHandle<T> = T;

public interface IS2DBuffer<T> { public int getHandle(); }

public struct S2DReadBuffer<T, L = DefaultDataLayout> : IS2DBuffer<T>
{
    public typealias Handle = This;
    public int handle;

    public int getHandle() { return handle; }
    public uint getCount() { return s2d_shape(handle, 0, 0); }
    public void GetDimensions(out uint count, out uint stride)
    {
        count = getCount();
        stride = s2d_shape(handle, 1, 0);
    }
}

#define S2D_WRITES [nonmutating] set { s2d_write(); } ref { return *s2d_address<Ptr<T>>(); }

// For elements of any type. Slang prefers the extension after this one, where that applies.
public extension<T, B : IS2DBuffer<T>> B
{
    public T Load(uint i) { return s2d_read<T>(getHandle(), 1, vector<uint, 1>(i)); }
    public __subscript(uint i) -> T { get { return Load(i); } S2D_WRITES }
}

public extension<T : IDifferentiable, L> S2DReadBuffer<T, L>
{
    [ForwardDerivative(loadForward)] [BackwardDerivative(loadBackward)] [NoDiffThis]
    public T Load(uint i) { return s2d_read<T>(handle, 1, vector<uint, 1>(i)); }
    DifferentialPair<T> loadForward(uint i)
    {
        return diffPair(Load(i), s2d_read<T.Differential>(handle, 2, vector<uint, 1>(i)));
    }
    void loadBackward(uint i, T.Differential d) { s2d_addTo(handle, vector<uint, 1>(i), d); }

    public __subscript(uint i) -> T { [Differentiable] get { return Load(i); } S2D_WRITES }
}

// What a function can load from a byte-address buffer: words, and vectors of them.
public interface IS2DWords { public static This s2d_load(int handle, uint word); }
public interface IS2DFloats : IDifferentiable
{
    [Differentiable] public static This s2d_load(int handle, uint word);
}
#define S2D_WORDS(T, Interface, attribute) \
    public extension T : Interface \
    { \
        attribute public static T s2d_load(int handle, uint word) \
        { \
            return S2DReadBuffer<T>(handle).Load(word); \
        } \
    } \
    public extension<let N : int> vector<T, N> : Interface \
    { \
        attribute public static vector<T, N> s2d_load(int handle, uint word) \
        { \
            vector<T, N> value = T(0); \
            [ForceUnroll] for (int k = 0; k < N; k++) value[k] = T.s2d_load(handle, word + k); \
            return value; \
        } \
    }
S2D_WORDS(float, IS2DFloats, [Differentiable])
S2D_WORDS(int, IS2DWords, )
S2D_WORDS(uint, IS2DWords, )

#define S2D_BYTE_ATOMIC(name) \
    public void name<T>(uint at, T value) { s2d_write(); } \
    public void name<T>(uint at, T value, out T old) { s2d_write(); old = value; }

public struct S2DReadBytes
{
    public typealias Handle = This;
    public int handle;

    public void GetDimensions(out uint bytes) { bytes = 4 * s2d_shape(handle, 0, 0); }
    public uint Load(uint at) { return uint.s2d_load(handle, at / 4); }
    public uint2 Load2(uint at) { return uint2.s2d_load(handle, at / 4); }
    public uint3 Load3(uint at) { return uint3.s2d_load(handle, at / 4); }
    public uint4 Load4(uint at) { return uint4.s2d_load(handle, at / 4); }
    public T Load<T : IS2DWords>(uint at) { return T.s2d_load(handle, at / 4); }
    [Differentiable] public T Load<T : IS2DFloats>(uint at) { return T.s2d_load(handle, at / 4); }

    public void Store<T>(uint at, T value) { s2d_write(); }
    public void Store2(uint at, uint2 value) { s2d_write(); }
    public void Store3(uint at, uint3 value) { s2d_write(); }
    public void Store4(uint at, uint4 value) { s2d_write(); }
    S2D_BYTE_ATOMIC(InterlockedAdd)
    S2D_BYTE_ATOMIC(InterlockedAddF32)
    S2D_BYTE_ATOMIC(InterlockedMin)
    S2D_BYTE_ATOMIC(InterlockedMax)
    S2D_BYTE_ATOMIC(InterlockedAnd)
    S2D_BYTE_ATOMIC(InterlockedOr)
    S2D_BYTE_ATOMIC(InterlockedXor)
    S2D_BYTE_ATOMIC(InterlockedExchange)
}
