// y = A x, or with RESIDUAL y += A x. gemv.h has the layout.
#include "gemv.h"

GEMV gemv_hfq4g256(const Hfq4Group* __restrict__ a, const float* __restrict__ x, float* __restrict__ y, int m, int k) {
    const Rows<> rows({a}, blockIdx.x * ROWS, m, k);
    const float sum = rows_times(rows, x, k);
    y += blockIdx.x * ROWS + threadIdx.x;
#ifdef RESIDUAL
    if (threadIdx.x < rows.count) *y += sum;
#else
    if (threadIdx.x < rows.count) *y = sum;
#endif
}
