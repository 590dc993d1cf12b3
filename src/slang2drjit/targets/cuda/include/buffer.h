// Slang's buffers, with the checks that views have. This is included before view.h.
#pragma once

#define StructuredBuffer StockStructuredBuffer
#define RWStructuredBuffer StockRWStructuredBuffer
#define ByteAddressBuffer StockByteAddressBuffer
#define RWByteAddressBuffer StockRWByteAddressBuffer
#include "view.h"
#undef StructuredBuffer
#undef RWStructuredBuffer
#undef ByteAddressBuffer
#undef RWByteAddressBuffer

#define S2D_METHOD __device__ __forceinline__

template <class T> static __device__ const S2DSpare<T> s2d_zeros = {};

// One type serves all four, because Slang turns a byte-address buffer that it does atomics on into
// a structured one, and goes on addressing it by byte. slang.neural counts on `data` coming first.
template <class T, bool writable> struct S2DBuffer : StockRWStructuredBuffer<T> {
    S2DThread* thread;  // null in a handle from past the end of an array of them
    uint slot;

    S2D_METHOD bool allows(bool inside, size_t index) const {
        if (S2D_CHECKS && thread)
            s2d_note(*thread, !inside, S2D_OUT_OF_RANGE, slot, s2d_index(index));
        return !S2D_CHECKS || inside;
    }
    S2D_METHOD T& operator[](size_t i) const {
        if (allows(i < this->count, i)) return this->data[i];
        return writable ? *s2d_spare<T>() : *(T*)&s2d_zeros<T>;
    }
    S2D_METHOD T& Load(size_t i) const { return (*this)[i]; }

    // By byte. A report counts in words, as the buffer's shape does.
    S2D_METHOD size_t bytes() const { return this->count * sizeof(T); }
    template <class V> S2D_METHOD bool holds(uint offset) const {
        return allows(offset + sizeof(V) <= bytes(), (offset + sizeof(V) - 1) / 4);
    }
    template <class V> S2D_METHOD void* place(uint offset) const {
        constexpr uint alignment = alignof(V) < 4 ? alignof(V) : 4;
        return __builtin_assume_aligned((char*)this->data + (offset & -alignment), alignment);
    }
    template <class V> S2D_METHOD V Load(uint offset) const {
        V value = {};
        if (holds<V>(offset)) memcpy(&value, place<V>(offset), sizeof(V));
        return value;
    }
    template <class V> S2D_METHOD void Store(uint offset, const V& value) const {
        if (holds<V>(offset)) memcpy(place<V>(offset), &value, sizeof(V));
    }
    template <class V> S2D_METHOD V* _getPtrAt(uint offset) const {
        return holds<V>(offset) ? (V*)place<V>(offset) : s2d_spare<V>();
    }
    template <class V> S2D_METHOD S2DBuffer<V, writable> asStructuredBuffer() const {
        return {{{(V*)this->data, bytes() / sizeof(V)}}, thread, slot};
    }
    using StockRWStructuredBuffer<T>::GetDimensions;
    S2D_METHOD void GetDimensions(uint* size) const { *size = uint(bytes()); }
};

template <class T> using StructuredBuffer = S2DBuffer<T, false>;
template <class T> using RWStructuredBuffer = S2DBuffer<T, true>;
typedef S2DBuffer<uint, false> ByteAddressBuffer;
typedef S2DBuffer<uint, true> RWByteAddressBuffer;

// The target of an atomic on a V. See cuda/resources.py.
template <class V, class T> S2D_FUNCTION S2DBuffer<V, true> s2d_of(S2DBuffer<T, true>& buffer) {
    return buffer.template asStructuredBuffer<V>();
}
template <class V, class T> S2D_FUNCTION T& s2d_of(T& other) { return other; }

// Becomes the pointer or buffer that it is assigned to. `size` is that of an element as Python
// lays it out, or 0 for a buffer of words.
template <size_t size> struct S2DMemory {
    S2DThread& s2d;
    int handle;

    template <class T> S2D_METHOD operator T*() const {
        static_assert(sizeof(T) == size, "CUDA pads the type that this parameter points to");
        return (T*)s2d.args.buffers[handle];
    }
    template <class T, bool writable> S2D_METHOD operator S2DBuffer<T, writable>() const {
        static_assert(!size || sizeof(T) == size, "CUDA pads the elements of this buffer");
        const size_t count =
            size_t(s2d.args.shapes[handle / 2].count) * (size ? size : 4) / sizeof(T);
        return {{{(T*)s2d.args.buffers[handle], count}}, &s2d, uint(handle / 2)};
    }
};
template <size_t size> S2D_FUNCTION S2DMemory<size> s2d_memory(S2DThread& s2d, int handle) {
    return {s2d, handle};
}
