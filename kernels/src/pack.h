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

// The same for a value that shuffles will depend on. NVIDIA's compiler guards those unless it sees the broadcast.
__device__ inline int broadcast(int value) {
#ifdef __HIP_PLATFORM_NVIDIA__
    return __shfl(value, 0);
#else
    return uniform(value);
#endif
}

// A barrier that orders only the accesses to LDS. On RDNA, __syncthreads also waits for all loads that are in flight.
__device__ inline void sync_lds() {
#if defined(__HIP_PLATFORM_NVIDIA__) || __clang_major__ < 19
    __syncthreads();
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#endif
}

// Orders the accesses to LDS among the lanes of one wave.
__device__ inline void sync_wave() {
#ifdef __HIP_PLATFORM_NVIDIA__
    __syncwarp();
#else
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
    __builtin_amdgcn_wave_barrier();
#endif
}

// Hides where a value came from, so that the compiler keeps it in a register and does not work it out again.
__device__ inline unsigned pin(unsigned value) {
#ifdef __HIP_PLATFORM_NVIDIA__
    asm volatile("" : "+r"(value));
#else
    asm("" : "+v"(value));
#endif
    return value;
}

// Returns what lies so many bytes after `start`. With a start that the wave shares, AMD's loads add the two for free.
template <class Type>
__device__ inline const Type& at_offset(const void* start, unsigned bytes) {
    return *reinterpret_cast<const Type*>(static_cast<const char*>(start) + bytes);
}

// Returns the word of bytes b0 to b3, the lowest first. `low` has bytes 0 to 3, and `high` has 4 to 7.
__device__ inline unsigned pick_bytes(unsigned low, unsigned high, int b0, int b1, int b2, int b3) {
#ifdef __HIP_PLATFORM_NVIDIA__
    return __byte_perm(low, high, b0 | b1 << 4 | b2 << 8 | b3 << 12);
#else
    return __builtin_amdgcn_perm(high, low, b0 | b1 << 8 | b2 << 16 | b3 << 24);
#endif
}

#ifndef __HIP_PLATFORM_NVIDIA__
template <class Element, int Count>
using Vector = Element __attribute__((ext_vector_type(Count)));
#endif

// to = from, for packs of words that go between memory, registers and LDS. AMD's compiler would take an assignment for
// a memcpy, and keep the registers' side in scratch memory.
template <int Count>
__device__ inline void copy_words(Pack<unsigned, Count>& to, const Pack<unsigned, Count>& from) {
#ifdef __HIP_PLATFORM_NVIDIA__
    to = from;
#else
    *reinterpret_cast<Vector<unsigned, Count>*>(&to) = *reinterpret_cast<const Vector<unsigned, Count>*>(&from);
#endif
}
