// slang.neural cannot tell when a launch has another number of warps than a WaveTangledVector
// declares. A macro renames that type to the alias here, which passes the number on in the length
// of the vector's shared memory. cuda/wave_vectors.py reads it there, and restores the length.
module wave_vectors;

import slang.neural;

#undef WaveTangledVector

public struct S2DPool<Size : ISharedMemorySize, let Warps : int> : ISharedMemorySize
{
    public static const uint Bytes = Size.Bytes + (uint(Warps) << 24);
}

public typealias S2DWaveTangledVector<
    T, Size : ISharedMemorySize, let N : int, let Lanes : int, let Warps : int>
    where T : __BuiltinFloatingPointType
    where T.Differential == T
    = WaveTangledVector<T, S2DPool<Size, Warps>, N, Lanes, Warps>;
