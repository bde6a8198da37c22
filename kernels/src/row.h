// A block's row of floats, for kernels that go over it more than once. Thread t has packs t, t + blockDim.x, ... of
// Width floats. It keeps the first HELD in registers, so a row that fits is read once. The rest is read again.
#pragma once
#include "pack.h"
#include "wave.h"

// Whether rows can be taken four floats at a time.
template <class... Pointers>
__device__ inline bool is_wide(int cols, Pointers... arrays) {
    return cols % 4 == 0 && (reinterpret_cast<size_t>(arrays) | ...) % 16 == 0;
}

template <int Width>
struct Row {
    using Floats = Pack<float, Width>;
    const unsigned count;
    const Floats* x;
    Floats* y;
    Floats held[HELD];

    __device__ Row(const float* from, float* to, int cols)
        : count(cols / Width), x(reinterpret_cast<const Floats*>(from + (size_t)blockIdx.x * cols)),
          y(reinterpret_cast<Floats*>(to + (size_t)blockIdx.x * cols)) {
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            if (const unsigned at = i * blockDim.x + threadIdx.x; at < count) held[i] = x[at];
    }

    // Calls visit(pack, its index) for each of this thread's.
    template <class Visit>
    __device__ void each(Visit visit) const {
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            if (const unsigned at = i * blockDim.x + threadIdx.x; at < count) visit(held[i], at);
#pragma unroll 1
        for (unsigned at = HELD * blockDim.x + threadIdx.x; at < count; at += blockDim.x) visit(x[at], at);
    }
};
