// One block for each row: see row.h. A thread keeps its sum relative to its own running maximum, so that what is not
// held is read twice and not three times. Elements may be -inf, as a mask makes them.
#include "row.h"

template <int Width>
__device__ __forceinline__ void normalise(const Row<Width>& row) {
    float most = Max::NONE, sum = 0;
    row.each([&](auto v, unsigned) {
        const float before = most;
        for (int i = 0; i < Width; ++i) most = fmaxf(most, v[i]);
        sum *= __expf(before - most);
        for (int i = 0; i < Width; ++i) sum += __expf(v[i] - most);
    });
    const float top = across_block<Max>(most), scale = 1 / across_block<Sum>(sum * __expf(most - top));
    row.each([&](auto v, unsigned at) {
        for (int i = 0; i < Width; ++i) v[i] = __expf(v[i] - top) * scale;
        row.y[at] = v;
    });
}

extern "C" __global__ void __launch_bounds__(1024)
softmax(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    if (is_wide(cols, x, y)) normalise(Row<4>(x, y, cols));
    else normalise(Row<1>(x, y, cols));
}
