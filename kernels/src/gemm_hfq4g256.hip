// Y = X A^T, with X in f16 and A in 4-bit groups, which become f16 in registers. fragments.h has the lane layouts.
//
// A block makes BATCH rows of Y for WAVES * ROWS rows of A, a group of k at a time. Both pass through LDS, so that
// memory is read in whole rows whatever the layout, and the next group is on its way while one is multiplied.
// With more than one block along z, each takes every so many groups into a Y of its own, and `add_slices` follows.
#include "fragments.h"
#include "hfq4.h"

constexpr int THREADS = WAVES * LANES, X_TILES = BATCH / 16, W_TILES = ROWS / Unit::W_ROWS;
constexpr int UNROLLED = Unit::DEPTHS;
using Eight = Pack<unsigned, 4>;  // halves
using Two = Pack<unsigned, 2>;    // words

struct Shared {
    Eight x[BATCH][33];  // padded, so that rows start in different banks
    Two a[WAVES * ROWS * 17];
};
extern __shared__ Shared shared[];

// One mask takes nibbles i and i + 4 of a word to the mantissas of two 1024s.
__device__ inline Halves dequantised(Two words, Two head) {
    const __half2 scale = __float2half2_rn(__uint_as_float(head[0])), zero = __float2half2_rn(__uint_as_float(head[1]));
    Halves w;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const __half2 biased = bits_as<__half2>((words[i / 4] >> i % 4 * 4 & 0x000f000f) | 0x64006400);
        w[i] = bits_as<unsigned>(__hfma2(__hsub2(biased, bits_as<__half2>(0x64006400)), scale, zero));
    }
    return w;
}

// So X is put in that order too.
__device__ inline Eight interleaved(Eight x) {
    Eight y;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const unsigned a = x[i / 2], b = x[i / 2 + 2];
        y[i] = i % 2 ? a >> 16 | (b & 0xffff0000) : (a & 0xffff) | b << 16;
    }
    return y;
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm_hfq4g256(const Two* __restrict__ a, const Eight* __restrict__ x, float* __restrict__ y, int m, int k, int batch) {
    constexpr int X_LOADS = 32 * BATCH / THREADS, A_COUNT = 17 * WAVES * ROWS, A_LOADS = (A_COUNT - 1) / THREADS + 1;
    static_assert(32 * BATCH % THREADS == 0);
    const int groups = k / 256, top = blockIdx.y * BATCH, left = blockIdx.x * WAVES * ROWS;
    const int first = threadIdx.x / LANES * ROWS;  // this wave's rows of A, in the block
    a += (size_t)left * groups * 17;
    x += (size_t)top * groups * 32;
    Eight next_x[X_LOADS];
    Two next_a[A_LOADS];
    const auto fetch = [&](int group) {  // rows past the end repeat the last, and are not stored
#pragma unroll
        for (int i = 0, at = threadIdx.x; i < A_LOADS; ++i, at += THREADS) {
            const unsigned item = min(at, A_COUNT - 1);
            next_a[i] = a[(min((int)(item / 17), m - 1 - left) * groups + group) * 17u + item % 17];
        }
#pragma unroll
        for (int i = 0, at = threadIdx.x; i < X_LOADS; ++i, at += THREADS)
            next_x[i] = x[(min(at / 32, batch - 1 - top) * groups + group) * 32u + at % 32];
    };

    Unit tiles[X_TILES][W_TILES];
    fetch(blockIdx.z);
    for (int group = blockIdx.z; group < groups; group += gridDim.z) {
#pragma unroll
        for (int i = 0, at = threadIdx.x; i < A_LOADS; ++i, at += THREADS)
            if (at < A_COUNT) shared->a[at] = next_a[i];
#pragma unroll
        for (int i = 0, at = threadIdx.x; i < X_LOADS; ++i, at += THREADS)
            shared->x[at / 32][at % 32] = interleaved(next_x[i]);
        __syncthreads();
        if (group + gridDim.z < groups) fetch(group + gridDim.z);
#pragma unroll UNROLLED
        for (int step = 0; step < 16 / Unit::DEPTHS; ++step) {
            const int at = step * Unit::DEPTHS + Unit::depth();
            Halves w[W_TILES];
#pragma unroll
            for (int t = 0; t < W_TILES; ++t) {
                const Two* row = shared->a + 17 * (first + t * Unit::W_ROWS + Unit::row());
                w[t] = dequantised(row[1 + at], row[0]);
            }
#pragma unroll
            for (int s = 0; s < X_TILES; ++s) {
                Halves own[Unit::X_ROWS];
#pragma unroll
                for (int i = 0; i < Unit::X_ROWS; ++i)
                    own[i] = reinterpret_cast<const Halves*>(shared->x[16 * s + Unit::x_row(i)])[at];
#pragma unroll
                for (int t = 0; t < W_TILES; ++t) tiles[s][t].add(own, w[t]);
            }
        }
        __syncthreads();
    }

    y += ((size_t)blockIdx.z * batch + top) * m + left;
#pragma unroll
    for (int i = 0; i < X_TILES * W_TILES * Unit::SUMS; ++i) {
        const int s = i / Unit::SUMS / W_TILES, t = i / Unit::SUMS % W_TILES, j = i % Unit::SUMS;
        const int row = 16 * s + Unit::sum_x(j), column = first + t * Unit::W_ROWS + Unit::sum_w(j);
        if (row < batch - top && column < m - left) y[(size_t)row * m + column] = tiles[s][t].sums[j];
    }
}
