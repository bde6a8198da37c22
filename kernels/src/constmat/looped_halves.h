// The loop of looped.h, for an A that is folded as constmat/mirror.py says. A thread makes ROWS pairs of rows.
// `index` has each group's first and then second rows of C, or -1; then where each group's list starts; then those
// lists, of pairs of rows of B. For each entry of a list, `values` has its sign, ROWS even factors and ROWS odd ones.
// `signs` has those of the groups' second rows.
#pragma once
#include "columns.h"

extern "C" __global__ void __launch_bounds__(LANES)
multiply(ARGUMENTS, const int* __restrict__ index, const Real* __restrict__ values, const Real* __restrict__ signs) {
    const int group = blockIdx.x % GROUPS, *rows = index + group * 2 * ROWS, *starts = index + GROUPS * 2 * ROWS;
    const int* const pairs = starts + GROUPS + 1;
    const unsigned column = (blockIdx.x / GROUPS * LANES + threadIdx.x) * WIDTH;
    if (column >= n) return;
    Columns even[ROWS] = {}, odd[ROWS] = {};
    values += starts[group] * (1 + 2 * ROWS);
#pragma unroll 2
    for (int entry = starts[group]; entry < starts[group + 1]; ++entry, values += 1 + 2 * ROWS) {
        const Columns own = load(b + (long long)pairs[2 * entry] * ldb + column);
        const Columns partner = load(b + (long long)pairs[2 * entry + 1] * ldb + column);
        const Columns sum = own + values[0] * partner, difference = own + -values[0] * partner;
#pragma unroll
        for (int i = 0; i < ROWS; ++i) {
            even[i] = even[i] + values[1 + i] * sum;
            odd[i] = odd[i] + values[1 + ROWS + i] * difference;
        }
    }
    const auto add_to_row = [&](int row, const Columns& product) {
        Real* const place = c + (long long)row * ldc + column;
        if (row >= 0) store(place, kept(place) + product);
    };
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        add_to_row(rows[i], even[i] + odd[i]);
        add_to_row(rows[ROWS + i], signs[group * ROWS + i] * (even[i] + Real(-1) * odd[i]));
    }
}
