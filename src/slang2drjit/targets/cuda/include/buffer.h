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
    uint slot, stride;
    uint sizes[3];  // of an RW texture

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
    __device__ T& operator[](uint2) const;  // texels are always reached by s2d_item
    __device__ T& operator[](uint3) const;

    // Scalar `k` of an element, as derivatives name it. Where the buffer is known to be an
    // argument, cuda/rewrite.py replaces these.
    template <class S> S2D_METHOD S* data_ptr_at(size_t i, uint k) const {
        return (S*)&(*this)[i] + k;
    }
    template <class S> S2D_METHOD S load(size_t i, uint k) const { return *data_ptr_at<S>(i, k); }
    template <class S> S2D_METHOD void store(size_t i, uint k, S x) const {
        *data_ptr_at<S>(i, k) = x;
    }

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
        return {{{(V*)this->data, bytes() / sizeof(V)}}, thread, slot, sizeof(V)};
    }
    S2D_METHOD void GetDimensions(uint* count, uint* size) const {
        *count = uint(this->count), *size = stride;
    }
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

// From its address and length. It still checks its accesses, but has no name to report them by.
template <class Buffer> S2D_FUNCTION Buffer s2d_unpacked(uint4 words) {
    Buffer buffer = {};
    memcpy(&buffer, &words, sizeof(words));
    buffer.stride = sizeof(*buffer.data);
    return buffer;
}

template <class T, bool writable> __device__ T s2d_element_of(const S2DBuffer<T, writable>&);

template <class T, bool writable>
S2D_FUNCTION int s2d_handle(const S2DBuffer<T, writable>& buffer, int fallback) {
    return buffer.thread ? 2 * buffer.slot : fallback;
}

template <class T, bool writable>
S2D_FUNCTION TensorView s2d_gradient(const S2DBuffer<T, writable>& buffer) {
    TensorView view = {};
    view.number = buffer.thread ? 2 * buffer.slot + 2 : 0;
    return view;
}

template <class I> S2D_FUNCTION S2DIndex<2> s2d_first_scalar(I i) { return {{s2d_narrow(i), 0}}; }
S2D_FUNCTION S2DIndex<3> s2d_first_scalar(uint2 i) { return {{i.x, i.y, 0}}; }
S2D_FUNCTION S2DIndex<4> s2d_first_scalar(uint3 i) { return {{i.x, i.y, i.z, 0}}; }

template <class T> constexpr bool s2d_is_float = false;
template <> constexpr bool s2d_is_float<float> = true;

// A whole element of a structured buffer, which is a view with a last axis for its scalars.
template <class T, bool writes, class I> S2D_FUNCTION T& s2d_item(S2DThread& s2d, int handle, I i) {
    const auto index = s2d_first_scalar(i);
    if (writes && S2D_DROPPED(handle)) return *(T*)&s2d_spare_storage<T>;
    const bool inside = s2d_check(s2d, handle, index);
    const int cell = s2d_cell(handle, index);
    if constexpr (S2D_MERGED && !writes && s2d_is_float<T>) {
        if (cell >= 0) return s2d.sums[cell];
    }
    const size_t offset = size_t(s2d_offset(s2d, handle, index)) * S2D_ELEMENT_BYTES(handle / 2);
    T* at = (T*)((char*)s2d.args.buffers[handle] + offset);
    if (writes && cell >= 0) {
        // The code may not go on to store, and a fresh output has not been filled.
        if (inside && !s2d.touched[cell] && s2d_flag(s2d, handle, S2D_FRESH)) *at = T();
        s2d.touched[cell] = true;
    }
    if (inside) return *at;
    return writes ? *s2d_spare<T>() : *(T*)&s2d_zeros<T>;
}

// Becomes the pointer or buffer that it is assigned to. `size` is that of an element as Python
// lays it out, or 0 for a buffer of words. Its shape counts `width` scalars for each.
template <size_t size, uint width, bool padded> struct S2DMemory {
    S2DThread& s2d;
    int handle;

    template <class T> S2D_METHOD operator T*() const {
        static_assert(sizeof(T) == size, "CUDA pads the type that this parameter points to");
        return (T*)s2d.args.buffers[handle];
    }
    template <class T, bool writable> S2D_METHOD operator S2DBuffer<T, writable>() const {
        static_assert(!size || padded || sizeof(T) == size, "CUDA pads this buffer's elements");
        const S2DShape& shape = s2d.args.shapes[handle / 2];
        const size_t count = size ? shape.count / width : size_t(shape.count) * 4 / sizeof(T);
        const uint stride = size ? size : sizeof(T);
        return {{{(T*)s2d.args.buffers[handle], count}}, &s2d, uint(handle / 2), stride,
                {shape.sizes[0], shape.sizes[1], shape.sizes[2]}};
    }
};
template <size_t size, uint width = 1, bool padded = false>
S2D_FUNCTION S2DMemory<size, width, padded> s2d_memory(S2DThread& s2d, int handle) {
    return {s2d, handle};
}
