// Reductions. They go across 32 lanes and then through LDS, so they are the same for both wave sizes.
#pragma once
#include <hip/hip_runtime.h>

struct Sum {
    static constexpr float NONE = 0;
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
    static constexpr float NONE = -__FLT_MAX__;
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over the lanes whose numbers differ only in the bits from Low and below High, in all of them.
template <class Op, int Low = 1, int High = 32>
__device__ inline float across_lanes(float value) {
#pragma unroll
    for (int step = Low; step < High; step *= 2) value = Op()(value, __shfl_xor(value, step, 32));
    return value;
}

// Over a block of whole 32s, in all of its threads. A second call with the same Op needs a barrier before it.
template <class Op>
__device__ inline float across_block(float value) {
    __shared__ float partial[32];
    const int lane = threadIdx.x % 32;
    value = across_lanes<Op>(value);
    if (lane == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = Op::NONE;
    if (lane < blockDim.x / 32) value = partial[lane];
    return across_lanes<Op>(value);
}

// Count sums over each Count lanes: lane l gets that of values[l % Count]. Each exchange halves what a lane carries.
template <int Count>
__device__ inline float sums_across_lanes(float (&values)[Count]) {
#pragma unroll
    for (int half = Count / 2; half > 0; half /= 2) {
        const bool upper = threadIdx.x & half;
#pragma unroll
        for (int i = 0; i < Count / 2; ++i) {
            if (i >= half) continue;
            const float low = values[i], high = values[i + half];
            values[i] = (upper ? high : low) + __shfl_xor(upper ? low : high, half, 32);
        }
    }
    return values[0];
}
