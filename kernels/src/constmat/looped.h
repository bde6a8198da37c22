// For any matrix on any chip. A thread makes ROWS rows of its columns, in a loop over the rows of B that those need.
// `index` has each group's rows of C, or -1; then where each group's list of rows of B starts; then those lists.
// `values` has ROWS factors for each entry of a list. Neighbouring blocks take the groups of the same columns, so B is
// read again from a cache.
#pragma once
#include "columns.h"

extern "C" __global__ void __launch_bounds__(LANES)
multiply(ARGUMENTS, const int* __restrict__ index, const Real* __restrict__ values) {
    const int group = blockIdx.x % GROUPS, *rows = index + group * ROWS, *starts = index + GROUPS * ROWS;
    const unsigned column = (blockIdx.x / GROUPS * LANES + threadIdx.x) * WIDTH;
    if (column >= n) return;
    Columns sums[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; ++i) sums[i] = kept(c + (long long)rows[rows[i] < 0 ? 0 : i] * ldc + column);
    values += (starts[group] - starts[0]) * ROWS;
#pragma unroll 4
    for (int entry = starts[group]; entry < starts[group + 1]; ++entry, values += ROWS) {
        const Columns x = load(b + (long long)index[entry] * ldb + column);
#pragma unroll
        for (int i = 0; i < ROWS; ++i) sums[i] = sums[i] + values[i] * x;
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        if (rows[i] >= 0) store(c + (long long)rows[i] * ldc + column, sums[i]);
}
