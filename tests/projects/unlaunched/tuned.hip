// Kernels whose sizes are chosen for each arch at compile time.
#include <hip/hip_runtime.h>

#ifdef __gfx942__
constexpr int THREADS = 128;
#else
constexpr int THREADS = 512;
#endif

extern "C" __global__ void __launch_bounds__(THREADS) negate(const float* x, float* y, int n) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n) y[i] = -x[i];
}

// Here it is the tile that is chosen. As with a library's kernel, the source never spells out its name.
#define NAME(verb) verb##_tile
extern "C" __global__ void __launch_bounds__(64) NAME(sum)(const float* x, float* y) {
    float sum = 0;
    for (int i = 0; i < 1024 / THREADS; ++i) sum += x[64 * i + threadIdx.x];
    y[threadIdx.x] = sum;
}
