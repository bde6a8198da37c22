// One thread for each element of a 16 x 16 tile of C, for chips without matrix cores and for any k.
// Tiles of A and B pass through LDS. Its rows are padded, so that a column of B falls in 16 banks.
// The grid has one axis, since gfx12 takes only 65,535 blocks along the others.
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>

extern "C" __global__ void __launch_bounds__(256)
gemm_f16(const __half* __restrict__ a, const __half* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    __shared__ float a_tile[16][17], b_tile[16][17];
    const int x = threadIdx.x, y = threadIdx.y;
    const unsigned across = (n + 15u) / 16;
    const int top = blockIdx.x / across * 16, left = blockIdx.x % across * 16;
    const int row = top + y, column = left + x, b_row = left + y;
    float sum = 0.0f;
    for (int start = 0; start < k; start += 16) {
        const bool inside = start + x < k;
        a_tile[y][x] = inside && row < m ? __half2float(a[(size_t)row * k + start + x]) : 0.0f;
        b_tile[y][x] = inside && b_row < n ? __half2float(b[(size_t)b_row * k + start + x]) : 0.0f;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 16; ++i) sum += a_tile[y][i] * b_tile[x][i];
        __syncthreads();
    }
    if (row < m && column < n) c[(size_t)row * n + column] = sum;
}
