#include <hip/hip_runtime.h>

extern "C" __global__ void axpy(const float* x, float* y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Nothing says that a block takes two rows, with 32 lanes for each. A group is 36 bytes: an f32 scale and 32 weights.
extern "C" __global__ void two_rows(const char* w, const float* x, float* y, int m, int k) {
    int row = 2 * blockIdx.x + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= m) return;
    float sum = 0;
    for (int g = 0; g < k / 32; g++) {
        const char* group = w + (row * (k / 32) + g) * 36;
        sum += *(const float*)group * (signed char)group[4 + lane] * x[32 * g + lane];
    }
    for (int step = 16; step; step /= 2) sum += __shfl_down(sum, step, 32);
    if (lane == 0) y[row] = sum;
}

// Block: [96, 1, 1]
extern "C" __global__ void gather(const float* table, const int* slots, float* y, int rows, int dim) {
    if (blockIdx.x >= rows) return;
    for (int i = threadIdx.x; i < dim; i += blockDim.x) y[blockIdx.x * dim + i] = table[slots[blockIdx.x] * dim + i];
}

extern "C" __global__ void root(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = __builtin_sqrtf(x[i]);
}

extern "C" __global__ void a_row_a_wave(const float* x, float* y, int rows) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize;
    if (row < rows && threadIdx.x % warpSize == 0) y[row] = x[row];
}

extern "C" __global__ void pick(const unsigned long long* addresses, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = ((const float*)addresses[2])[i];
}

struct Rows { const float* data; int n; };
namespace dsp { __constant__ float gains[4]; }
extern "C" __global__ void amplify(Rows rows, signed char* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows.n) y[i] = dsp::gains[i % 4] * rows.data[i] + 0.5f;
}

// Its host code passes the address of x[1].
extern "C" __global__ void looks_back(const float* x, float* y) { y[threadIdx.x] = x[(int)threadIdx.x - 1]; }

extern "C" __global__ void list_rows(const float* x, const float** rows, int count) {
    if (threadIdx.x < count) rows[threadIdx.x] = x + 8 * threadIdx.x;
}
