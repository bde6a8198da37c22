// One block for each row. Thread t takes columns t, t + BLOCK, ..., so that a wave's loads are contiguous.
// The row is read twice; the second read comes from the cache.
#include "wave.h"

extern "C" __global__ void __launch_bounds__(BLOCK)
rmsnorm(const float* __restrict__ x, const float* __restrict__ weight, float* __restrict__ y, int rows, int cols,
        float eps) {
    const size_t start = (size_t)blockIdx.x * cols;
    float squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += BLOCK) squares += x[start + c] * x[start + c];
    const float scale = rsqrtf(block_sum<BLOCK, LANES>(squares) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += BLOCK) y[start + c] = x[start + c] * scale * weight[c];
}
