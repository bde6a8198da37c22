// The operands of a matrix-vector product: its x, and a batch of rows of its weights.
#pragma once
#include "hfq4.h"

using Head = Pack<float, 2>;

// With NORM, x is first multiplied by RMSNorm's weights, and its squares are summed, so that the norm needs no launch.
struct Input {
    const float *x, *weight;
    float eps;
};

#if NORM
#define NORM_PARAMETERS , const float* __restrict__ weight, float eps
#define INPUT Input{x, weight, eps}
#else
#define NORM_PARAMETERS
#define INPUT Input{x}
#endif

// AT_ONCE rows, taken from each of the matrices in turn. Each row that is left over at the end is a batch of its own,
// which has it in every place. So no load needs a check of its bounds.
template <int Matrices = 1>
struct Batch {
    static constexpr unsigned HEIGHT = AT_ONCE / Matrices;
    const char* const matrix;
    const long long gap;  // bytes from there to the second matrix
    const unsigned first;
    const bool is_whole;

    __device__ static unsigned count(unsigned m) { return m / HEIGHT + m % HEIGHT; }

    __device__ Batch(const Hfq4Group* matrix, unsigned index, unsigned m, const Hfq4Group* second = nullptr)
        : matrix(reinterpret_cast<const char*>(matrix)), gap((size_t)second - (size_t)matrix),
          first(index + min(index, m / HEIGHT) * (HEIGHT - 1)), is_whole(index < m / HEIGHT) {}

    // Returns the row that place r has, and whether it is the first place of its matrix to have it.
    __device__ unsigned row(unsigned r) const { return first + r / Matrices * is_whole; }
    __device__ bool owns(unsigned r) const { return is_whole || r < Matrices; }

    // Returns what lies so many bytes into the row of place r.
    template <class Type>
    __device__ const Type& at(unsigned r, unsigned pitch, unsigned offset) const {
        const char* const start = matrix + (size_t)first * pitch + gap * (r % Matrices);
        const unsigned step = is_whole ? pitch : 0;
#ifdef __HIP_PLATFORM_NVIDIA__
        return at_offset<Type>(start + (size_t)(r / Matrices) * step, offset);
#else  // one start for all rows, since a start for each would spill the scalar registers
        return at_offset<Type>(start, offset + r / Matrices * pin(step));
#endif
    }
};
