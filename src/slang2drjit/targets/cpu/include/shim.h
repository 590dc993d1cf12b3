// Makes CUDA C++ compile as host C++. It is included before everything else.
//
// No system header or library is used, so a bare compiler is enough. The few C library functions
// that we call are declared here and found in the Python process or the system's own DLLs.
#pragma once

#define S2D_HOST 1

// Posing as NVRTC makes Slang's prelude bring its own integer types, the same ones as on the GPU.
#define __CUDACC_RTC__ 1
#define __CUDACC__ 1
#define __CUDA_ARCH__ 800

// x86-64's usual convention packs pairs of floats into vector registers. Traces of that outlive
// inlining and stop the loop over threads from vectorising. Microsoft's convention leaves none.
#if defined(__clang__) && defined(__x86_64__) && !S2D_COOPERATIVE
#define S2D_CONVENTION __attribute__((ms_abi))
#else
#define S2D_CONVENTION
#endif

// Internal linkage lets the compiler drop what no entry reaches. g++ uses -fwhole-program.
#if !defined(__clang__)
#define __device__
#elif S2D_CONVERGES  // __activemask() tells calls apart, so they must not be merged or copied
#define __device__ __attribute__((internal_linkage, convergent, nomerge))
#else
#define __device__ __attribute__((internal_linkage)) S2D_CONVENTION
#endif
#define __global__ __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __launch_bounds__(...)
// Not always_inline: that copies a function before simplifying it, and builds of large kernels
// then take many times as long. host.py raises the inliner's limit instead.
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// An OS thread runs one block at a time, so its own storage is that block's shared memory.
#define __shared__ thread_local

#ifdef _WIN32
#define S2D_EXPORT extern "C" __attribute__((dllexport, used))
#else
#define S2D_EXPORT extern "C" __attribute__((visibility("default"), used, externally_visible))
#endif
#define S2D_INLINE static inline __attribute__((always_inline)) S2D_CONVENTION
// A call to such a function is an error only if an entry reaches it. host_source.py looks for the tag.
#define S2D_MISSING(what) __attribute__((error("s2d-missing: " what)))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#define NULL nullptr
#define assert(condition) ((condition) ? (void)0 : __builtin_trap())

extern "C" {
int printf(const char*, ...);
int fflush(void*);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
}

// host_source.py turns every `asm` statement into this.
S2D_MISSING("inline PTX") void s2d_inline_ptx();
#define S2D_PTX(...) s2d_inline_ptx()

#define S2D_VECTORS(name, T)                                                          \
    struct name##1 { T x; };                                                          \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                              \
    struct name##3 { T x, y, z; };                                                    \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };
S2D_VECTORS(char, char)
S2D_VECTORS(uchar, unsigned char)
S2D_VECTORS(short, short)
S2D_VECTORS(ushort, unsigned short)
S2D_VECTORS(int, int)
S2D_VECTORS(uint, unsigned)
S2D_VECTORS(long, long)
S2D_VECTORS(ulong, unsigned long)
S2D_VECTORS(longlong, long long)
S2D_VECTORS(ulonglong, unsigned long long)
S2D_VECTORS(float, float)
S2D_VECTORS(double, double)
#undef S2D_VECTORS

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

constexpr int warpSize = 32;  // threadIdx and its kin come from loop.h or fibers.h

// The prelude names these even when no texture is used.
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
template <class T> struct __nv_isurf_trait {};
S2D_MISSING("a texture") void s2d_texture();
#define S2D_SURFACE(shape)                                                            \
    template <class T, class... A> __device__ T surf##shape##read(A...) {             \
        return s2d_texture(), T();                                                    \
    }                                                                                 \
    template <class T, class... A> __device__ void surf##shape##write(T, A...) { s2d_texture(); }
S2D_SURFACE(1D)
S2D_SURFACE(2D)
S2D_SURFACE(3D)
S2D_SURFACE(1DLayered)
S2D_SURFACE(2DLayered)
S2D_SURFACE(Cubemap)
S2D_SURFACE(CubemapLayered)
#undef S2D_SURFACE

#include "intrinsics.h"
#include "elementary.h"
#include "functions.h"
#include "atomics.h"
#include "process.h"
#include "launch.h"
#if S2D_COOPERATIVE
#include "fibers.h"
#else
#include "loop.h"
#endif
#include "warp.h"
