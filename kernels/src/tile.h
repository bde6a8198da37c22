// One wave's 16 x 16 tile of C = A B^T on matrix cores. Lane l feeds row l % 16 of the tile's A and of its B, and
// holds a part of column l % 16 of C. Its group, l / 16, says which values of k and which rows of C.
#pragma once
#include "pack.h"

struct Tile {
    const int lane = threadIdx.x % 16, group = threadIdx.x / 16;
    const int top = blockIdx.y * 16, left = blockIdx.x * 16;

    // Rows past the end repeat the last one. What they give is never stored.
    __device__ const _Float16* row(const _Float16* matrix, int first, int rows, int k) const {
        return matrix + (size_t)min(first + lane, rows - 1) * k;
    }

    // Accumulator j of this lane is row first + j * step of the tile.
    template <int Count>
    __device__ void store(float* c, int m, int n, Vector<float, Count> sums, int first, int step) const {
#pragma unroll
        for (int j = 0; j < Count; ++j) {
            const int row = top + first + j * step;
            if (row < m && left + lane < n) c[(size_t)row * n + left + lane] = sums[j];
        }
    }
};

// From an address that is aligned to the fragment's size, or to 16 bytes if that is less.
template <int Count>
__device__ inline Vector<_Float16, Count> fragment(const _Float16* address) {
    Vector<_Float16, Count> values;
    __builtin_memcpy(&values, __builtin_assume_aligned(address, Count < 8 ? 2 * Count : 16), sizeof values);
    return values;
}
