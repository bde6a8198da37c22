// y = silu(gate x) * (up x). A block takes the same ROWS / 2 rows of both matrices. gemv.h has the layout.
#include "gemv.h"

GEMV gate_up_hfq4g256(const Hfq4Group* __restrict__ gate, const Hfq4Group* __restrict__ up, const float* __restrict__ x,
                      float* __restrict__ y, int m, int k) {
    const int first = blockIdx.x * (ROWS / 2);
    const Rows<2> rows({gate, up}, first, m, k);
    const float sum = rows_times(rows, x, k), other = __shfl_xor(sum, 1, 32);
    if (threadIdx.x % 2 == 0 && threadIdx.x / 2 < rows.count)
        y[first + threadIdx.x / 2] = sum / (1 + expf(-sum)) * other;
}
