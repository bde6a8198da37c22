// One block of 32 lanes for each row, since a group has 32 words. On a wave of 64, half of the lanes are idle.
#include "hfq4.h"
#include "wave.h"

extern "C" __global__ void __launch_bounds__(32)
gemv_hfq4g256(const Hfq4Group* __restrict__ a, const float* __restrict__ x, float* __restrict__ y, int m, int k) {
    const int groups = k / 256;
    const float sum = wave_sum<32>(hfq4_dot(a + (size_t)blockIdx.x * groups, x, groups, threadIdx.x));
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
