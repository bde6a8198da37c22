// A few elements that are loaded and stored as one.
#pragma once
#include <hip/hip_runtime.h>

template <class Element, int Count, int Alignment = (sizeof(Element) * Count < 16 ? sizeof(Element) * Count : 16)>
struct alignas(Alignment) Pack {
    Element at[Count];
    __device__ Element& operator[](int i) { return at[i]; }
    __device__ const Element& operator[](int i) const { return at[i]; }
};

template <class To, class From>
__device__ inline To bits_as(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// For a value that all lanes of a wave share, so that AMD's compiler keeps it in a scalar register.
__device__ inline int uniform(int value) {
#ifdef __HIP_PLATFORM_NVIDIA__
    return value;
#else
    return __builtin_amdgcn_readfirstlane(value);
#endif
}

#ifndef __HIP_PLATFORM_NVIDIA__
template <class Element, int Count>
using Vector = Element __attribute__((ext_vector_type(Count)));
#endif
