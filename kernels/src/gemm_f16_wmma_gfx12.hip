// gfx12 WMMA: a lane holds 8 values of k. The hardware interleaves the groups in fours, but A and B share any
// order of k, so each group loads 8 in a row. Accumulator j of group g is row 8g + j.
#include "tile.h"

extern "C" __global__ void __launch_bounds__(32)
gemm_f16(const _Float16* __restrict__ a, const _Float16* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    const Tile tile;
    a = tile.row(a, tile.top, m, k);
    b = tile.row(b, tile.left, n, k);
    Vector<float, 8> sums = {};
    for (int i = 8 * tile.group; i < k; i += 16)
        sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(fragment<8>(a + i), fragment<8>(b + i), sums);
    tile.store<8>(c, m, n, sums, 8 * tile.group, 1);
}
