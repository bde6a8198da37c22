// Two rows for each wave of 64: lanes 0-31 take one and lanes 32-63 the next, so that no lane is idle.
// With an odd m the last half-wave repeats the last row, and does not store it.
#include "hfq4.h"
#include "wave.h"

extern "C" __global__ void __launch_bounds__(64)
gemv_hfq4g256(const Hfq4Group* __restrict__ a, const float* __restrict__ x, float* __restrict__ y, int m, int k) {
    const int groups = k / 256;
    const int row = blockIdx.x * 2 + threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const float sum = wave_sum<32>(hfq4_dot(a + (size_t)min(row, m - 1) * groups, x, groups, lane));
    if (lane == 0 && row < m) y[row] = sum;
}
