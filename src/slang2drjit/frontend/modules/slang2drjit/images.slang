// Textures that a shader writes to, and typed, append and consume buffers. Source that names one
// imports this unasked. Texels are a structured buffer with an index for each axis, slowest first.
module images;

#define CUDA(code) { __target_switch { default: __intrinsic_asm code; } }

// Slang takes only a number as an index. cuda/dialect.py gives this one the type of its argument.
uint texel<I>(I at) CUDA("s2d_texel<$T0>($0)")
[__readNone] uint extent<T>(RWStructuredBuffer<T> texels, uint axis) CUDA("($0).sizes[$1]")
// Slang takes whatever a `ref` accessor returns for an address.
__intrinsic_op(0) T addressOf<T>(__ref T place);

#define SIZE(name, axis) name = U(int(extent(s2d_image, axis)));
#define IMAGE(name, n, reversed, assign, ...) \
    public struct name<T = float4> \
    { \
        internal RWStructuredBuffer<T> s2d_image; \
        public __subscript(uint##n at) -> T \
        { \
            get { return s2d_image[texel(reversed)]; } \
            [nonmutating] set { s2d_image[texel(reversed)] = newValue; } \
            [nonmutating] [__unsafeForceInlineEarly] \
            ref { return addressOf(s2d_image[texel(reversed)]); } \
        } \
        public T Load(int##n at) { return this[uint##n(at)]; } \
        public void Store(uint##n at, T value) { this[at] = value; } \
        public void GetDimensions<U : __BuiltinArithmeticType>(__VA_ARGS__) { assign } \
    }
#define IMAGE_2(name) IMAGE(name, 2, at.yx, SIZE(w, 1) SIZE(h, 0), out U w, out U h)
#define IMAGE_3(name) \
    IMAGE(name, 3, at.zyx, SIZE(w, 2) SIZE(h, 1) SIZE(d, 0), out U w, out U h, out U d)

IMAGE(RWTexture1D, , at, SIZE(w, 0), out U w)
IMAGE_2(RWTexture2D)
IMAGE_3(RWTexture3D)
IMAGE_2(RWTexture1DArray)
IMAGE_3(RWTexture2DArray)

#define WRITE_ONLY(shape) public typealias WTexture##shape<T = float4> = RWTexture##shape<T>;
WRITE_ONLY(1D) WRITE_ONLY(2D) WRITE_ONLY(3D) WRITE_ONLY(1DArray) WRITE_ONLY(2DArray)

public typealias Buffer<T = float4> = StructuredBuffer<T>;
public typealias RWBuffer<T = float4> = RWStructuredBuffer<T>;

#define COUNTED(Kind) \
    public extension<T> Kind<T> \
    { \
        public void GetDimensions(out uint count) { uint stride; GetDimensions(count, stride); } \
    }
COUNTED(StructuredBuffer)
COUNTED(RWStructuredBuffer)

// The counter comes first, so that a launch returns the elements.
#define STACK(name, Elements, method) \
    public struct name<T> \
    { \
        internal RWStructuredBuffer<uint> counter; \
        internal Elements<T> elements; \
        uint count(int step) \
        { uint was; InterlockedAdd(counter[0], uint(step), was); return was; } \
        public void GetDimensions(out uint size, out uint stride) \
        { elements.GetDimensions(size, stride); } \
        public method \
    }
STACK(AppendStructuredBuffer, RWStructuredBuffer, void Append(T x) { elements[count(1)] = x; })
STACK(ConsumeStructuredBuffer, StructuredBuffer, T Consume() { return elements[count(-1) - 1]; })
