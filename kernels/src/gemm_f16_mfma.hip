// MFMA 16x16x16: a wave of 64 is four groups, and group g holds values 4g to 4g + 3 of k.
// Accumulator j of group g is row 4g + j.
#include "tile.h"

extern "C" __global__ void __launch_bounds__(64)
gemm_f16(const _Float16* __restrict__ a, const _Float16* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    const Tile tile;
    a = tile.row(a, tile.top, m, k);
    b = tile.row(b, tile.left, n, k);
    Vector<float, 4> sums = {};
    for (int i = 4 * tile.group; i < k; i += 16)
        sums = __builtin_amdgcn_mfma_f32_16x16x16f16(fragment<4>(a + i), fragment<4>(b + i), sums, 0, 0, 0);
    tile.store<4>(c, m, n, sums, 4 * tile.group, 1);
}
