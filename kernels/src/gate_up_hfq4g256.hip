// y = silu(gate x) * (up x). A batch has the same AT_ONCE / 2 rows of both matrices. gemv.h leads to the layouts.
#include "gemv.h"

GEMV gate_up_hfq4g256(const Hfq4Group* __restrict__ gate, const Hfq4Group* __restrict__ up, const float* __restrict__ x,
                      float* __restrict__ y, int m, int k NORM_PARAMETERS) {
    const unsigned batches = Batch<2>::count(m);
    const auto find_batch = [&](unsigned index) { return Batch<2>(gate, index, m, up); };
    multiply_rows(batches, INPUT, k, find_batch, [&](unsigned index, int r, float sum) {
        const Batch<2> batch = find_batch(index);
        const float other = __shfl_xor(sum, 1, 32);
        const float gated = __fdividef(sum, 1 + __expf(-sum));
        if (index < batches && r % 2 == 0 && batch.owns(r)) y[batch.row(r)] = gated * other;
    });
}
