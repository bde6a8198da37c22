#pragma once
#include <hip/hip_runtime.h>

// The sum over each aligned group of Lanes lanes, in all of them.
template <int Lanes>
__device__ inline float wave_sum(float value) {
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor(value, step, Lanes);
    return value;
}

// The sum over a block of Threads threads, in all of them. A second call needs a barrier before it.
template <int Threads, int Lanes>
__device__ inline float block_sum(float value) {
    __shared__ float partial[Threads / Lanes];
    value = wave_sum<Lanes>(value);
    if (threadIdx.x % Lanes == 0) partial[threadIdx.x / Lanes] = value;
    __syncthreads();
    float sum = 0.0f;
#pragma unroll
    for (int wave = 0; wave < Threads / Lanes; ++wave) sum += partial[wave];
    return sum;
}
