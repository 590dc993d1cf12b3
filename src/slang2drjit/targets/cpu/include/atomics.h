// CUDA's atomics and fences. As on the GPU, atomics are relaxed and return the old value.
#pragma once

namespace s2d {

template <int bytes> struct Word;
template <> struct Word<2> { typedef unsigned short type; };
template <> struct Word<4> { typedef unsigned type; };
template <> struct Word<8> { typedef u64 type; };
template <class T> using word = typename Word<sizeof(T)>::type;

// Compares bits, not values, so that a NaN cannot make it spin.
template <class T, class F> S2D_INLINE T atomic_update(T* address, F change) {
    word<T>* cell = (word<T>*)address;
    word<T> old = __atomic_load_n(cell, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(cell, &old, bits_as<word<T>>(T(change(bits_as<T>(old)))),
                                        true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return bits_as<T>(old);
}

}  // namespace s2d

template <class T> S2D_INLINE T atomicAdd(T* address, s2d::same<T> value) {
    if constexpr (s2d::is_integer<T>) return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
    else return s2d::atomic_update(address, [=](T old) { return old + value; });
}
template <class T> S2D_INLINE T atomicSub(T* address, s2d::same<T> value) {
    return atomicAdd(address, T(-value));
}
template <class T> S2D_INLINE T atomicAnd(T* address, s2d::same<T> value) {
    return __atomic_fetch_and(address, value, __ATOMIC_RELAXED);
}
template <class T> S2D_INLINE T atomicOr(T* address, s2d::same<T> value) {
    return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}
template <class T> S2D_INLINE T atomicXor(T* address, s2d::same<T> value) {
    return __atomic_fetch_xor(address, value, __ATOMIC_RELAXED);
}
template <class T> S2D_INLINE T atomicMin(T* address, s2d::same<T> value) {
    return s2d::atomic_update(address, [=](T old) { return value < old ? value : old; });
}
template <class T> S2D_INLINE T atomicMax(T* address, s2d::same<T> value) {
    return s2d::atomic_update(address, [=](T old) { return value > old ? value : old; });
}
S2D_INLINE unsigned atomicInc(unsigned* address, unsigned top) {
    return s2d::atomic_update(address, [=](unsigned old) { return old >= top ? 0 : old + 1; });
}
S2D_INLINE unsigned atomicDec(unsigned* address, unsigned top) {
    return s2d::atomic_update(address, [=](unsigned old) { return min(old - 1, top); });
}

// Locks are built from these two, so they also order the accesses around them.
template <class T> S2D_INLINE T atomicExch(T* address, s2d::same<T> value) {
    typedef s2d::word<T> W;
    return s2d::bits_as<T>(
        __atomic_exchange_n((W*)address, s2d::bits_as<W>(value), __ATOMIC_ACQ_REL));
}
template <class T> S2D_INLINE T atomicCAS(T* address, s2d::same<T> expected, s2d::same<T> value) {
    typedef s2d::word<T> W;
    W old = s2d::bits_as<W>(expected);
    __atomic_compare_exchange_n((W*)address, &old, s2d::bits_as<W>(value), false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
    return s2d::bits_as<T>(old);
}

#define S2D_SCOPES(name)                                                              \
    template <class... A> S2D_INLINE auto name##_block(A... a) { return name(a...); } \
    template <class... A> S2D_INLINE auto name##_system(A... a) { return name(a...); }
S2D_SCOPES(atomicAdd) S2D_SCOPES(atomicSub) S2D_SCOPES(atomicAnd) S2D_SCOPES(atomicOr)
S2D_SCOPES(atomicXor) S2D_SCOPES(atomicMin) S2D_SCOPES(atomicMax) S2D_SCOPES(atomicInc)
S2D_SCOPES(atomicDec) S2D_SCOPES(atomicExch) S2D_SCOPES(atomicCAS)
#undef S2D_SCOPES

// The prelude writes these in PTX; host_source.py renames its versions out of the way.
#define S2D_REDUCE(name, atomic)                                                      \
    template <class T> S2D_INLINE void __slang_atomic_reduce_##name(                  \
        T* address, s2d::same<T> value, int) { atomic(address, value); }
S2D_REDUCE(add, atomicAdd) S2D_REDUCE(min, atomicMin) S2D_REDUCE(max, atomicMax)
S2D_REDUCE(and, atomicAnd) S2D_REDUCE(or, atomicOr) S2D_REDUCE(xor, atomicXor)
#undef S2D_REDUCE
template <class T> S2D_INLINE void __slang_atomic_reduce_inc(T* at, int) { atomicAdd(at, 1); }
template <class T> S2D_INLINE void __slang_atomic_reduce_dec(T* at, int) { atomicSub(at, 1); }

// A block lives on one OS thread, so within it only the compiler can reorder.
S2D_INLINE void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
S2D_INLINE void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
S2D_INLINE void __threadfence_system() { __threadfence(); }
