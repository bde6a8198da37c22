// gfx11 WMMA: a lane holds all 16 values of k, and the two half-waves hold the same ones.
// Accumulator j of group g is row 2j + g.
#include "tile.h"

extern "C" __global__ void __launch_bounds__(32)
gemm_f16(const _Float16* __restrict__ a, const _Float16* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
    const Tile tile;
    a = tile.row(a, tile.top, m, k);
    b = tile.row(b, tile.left, n, k);
    Vector<float, 8> sums = {};
    for (int i = 0; i < k; i += 16)
        sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(fragment<16>(a + i), fragment<16>(b + i), sums);
    tile.store<8>(c, m, n, sums, tile.group, 2);
}
