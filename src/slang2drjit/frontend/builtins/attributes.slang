// Stand-ins for built-in attributes, which reflection cannot see. Macros rename those to these.

[__AttributeUsage(_AttributeTargets.Function)] public struct S2DKernelAttribute {}
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DTorchEntryAttribute {}
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DUnusedAttribute {}
[__AttributeUsage(_AttributeTargets.Struct)] public struct S2DPyExportAttribute { string name; }
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DMarkedAttribute {}
[__AttributeUsage(_AttributeTargets.Function)] public struct S2DStageAttribute { string name; }
[__AttributeUsage(_AttributeTargets.Function)]
public struct S2DThreadsAttribute { int x = 1; int y = 1; int z = 1; }

// A constant buffer or a parameter block is passed as the value that it holds.
public typealias S2DConstantBuffer<T, Layout = DefaultDataLayout> = T;
public typealias S2DParameterBlock<T> = T;
public typealias S2DTextureBuffer<T> = T;

// HLSL's types of at least 16 bits, which Slang lacks.
#define S2D_WIDE(T) public typealias min16##T = T;
#define S2D_WIDE_VECTORS(T) S2D_WIDE(T) S2D_WIDE(T##2) S2D_WIDE(T##3) S2D_WIDE(T##4)
S2D_WIDE_VECTORS(float) S2D_WIDE_VECTORS(int) S2D_WIDE_VECTORS(uint)
