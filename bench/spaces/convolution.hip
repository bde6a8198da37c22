// A 15 x 15 filter over an image with a border. A block of BX x BY threads makes a tile of it from LDS, each thread
// TX x TY pixels, with every loop unrolled.
extern "C" __global__ void __launch_bounds__(BX * BY) convolution(const float* a, const float* b, float* c, int n) {
    constexpr int F = 15, W = BX * TX + F - 1, H = BY * TY + F - 1;
    __shared__ float tile[H][W + PAD], filter[F * F];
    const int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * BX * TX, top = blockIdx.y * BY * TY;
    for (int i = y; i < H; i += BY)
        for (int j = x; j < W; j += BX) tile[i][j] = a[(top + i) * (n + F - 1) + left + j];
    for (int i = y * BX + x; i < F * F; i += BX * BY) filter[i] = b[i];
    __syncthreads();
    float sums[TY][TX] = {};
#pragma unroll
    for (int u = 0; u < F; ++u)
#pragma unroll
        for (int v = 0; v < F; ++v)
#pragma unroll
            for (int i = 0; i < TY; ++i)
#pragma unroll
                for (int j = 0; j < TX; ++j) sums[i][j] += tile[y * TY + i + u][x + j * BX + v] * filter[u * F + v];
#pragma unroll
    for (int i = 0; i < TY; ++i)
#pragma unroll
        for (int j = 0; j < TX; ++j) c[(top + y * TY + i) * n + left + x + j * BX] = sums[i][j];
}
