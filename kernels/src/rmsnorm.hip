// One block for each row: see row.h.
#include "row.h"

template <int Width>
__device__ __forceinline__ void normalise(const Row<Width>& row, const float* weight, int cols, float eps) {
    float squares = 0;
    row.each([&](auto v, unsigned) {
        for (int i = 0; i < Width; ++i) squares += v[i] * v[i];
    });
    const float scale = rsqrtf(across_block<Sum>(squares) / cols + eps);
    row.each([&](auto v, unsigned at) {
        const auto w = reinterpret_cast<const Pack<float, Width>*>(weight)[at];
        for (int i = 0; i < Width; ++i) v[i] *= scale * w[i];
        row.y[at] = v;
    });
}

extern "C" __global__ void __launch_bounds__(1024)
rmsnorm(const float* __restrict__ x, const float* __restrict__ weight, float* __restrict__ y, int rows, int cols,
        float eps) {
    if (is_wide(cols, x, weight, y)) normalise(Row<4>(x, y, cols), weight, cols, eps);
    else normalise(Row<1>(x, y, cols), weight, cols, eps);
}
