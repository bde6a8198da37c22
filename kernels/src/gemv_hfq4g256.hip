// y = A x, or with RESIDUAL y += A x. gemv.h leads to the layouts.
#include "gemv.h"

GEMV gemv_hfq4g256(const Hfq4Group* __restrict__ a, const float* __restrict__ x, float* __restrict__ y, int m, int k) {
    const unsigned batches = Batch<>::count(m);
    const auto find_batch = [&](unsigned index) { return Batch<>(a, index, m); };
    multiply_rows(batches, INPUT, k, find_batch, [&](unsigned index, int r, float sum) {
        const Batch<> batch = find_batch(index);
        if (index >= batches || !batch.owns(r)) return;
#if defined(RESIDUAL) && defined(__HIP_PLATFORM_NVIDIA__)
        atomicAdd(y + batch.row(r), sum);  // no other thread adds here, but this does not wait for a load
#elif defined(RESIDUAL)
        y[batch.row(r)] += sum;
#else
        y[batch.row(r)] = sum;
#endif
    });
}
