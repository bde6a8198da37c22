// A block of BX x BY threads makes a tile of C, each thread TX x TY of it, from DEPTH values of k at a time.
extern "C" __global__ void __launch_bounds__(BX * BY) gemm(const float* a, const float* b, float* c, int n) {
    constexpr int W = BX * TX, H = BY * TY;
    __shared__ float as[H][DEPTH], bs[DEPTH][W];
    const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * W, top = blockIdx.y * H;
    float sums[TY][TX] = {};
    for (int k = 0; k < n; k += DEPTH) {
        for (int i = y * BX + x; i < H * DEPTH; i += BX * BY)
            as[i / DEPTH][i % DEPTH] = a[(top + i / DEPTH) * n + k + i % DEPTH];
        for (int i = y * BX + x; i < DEPTH * W; i += BX * BY) bs[i / W][i % W] = b[(k + i / W) * n + left + i % W];
        __syncthreads();
#pragma unroll
        for (int d = 0; d < DEPTH; ++d)
#pragma unroll
            for (int i = 0; i < TY; ++i)
#pragma unroll
                for (int j = 0; j < TX; ++j) sums[i][j] += as[y + i * BY][d] * bs[d][x + j * BX];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TY; ++i)
#pragma unroll
        for (int j = 0; j < TX; ++j) c[(top + y + i * BY) * n + left + x + j * BX] = sums[i][j];
}
