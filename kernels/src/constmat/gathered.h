// For a sparse A on the matrix cores. Rows that need the same rows of B share a tile, and a tile takes only the steps
// that those make. `rows` is [slot][part][row of the tile]: the row of C, or -1. `sources` is [step][part][depth]: the
// row of B. A slot's steps follow the last one's, and LENGTHS counts them. All of B passes through LDS.
#pragma once
#include "tile.h"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
multiply(ARGUMENTS, const Fragment* __restrict__ a, const int* __restrict__ rows, const int* __restrict__ sources) {
    constexpr int lengths[SLOTS] = LENGTHS;
    const Wave wave;
    const unsigned left = blockIdx.x * WIDTH * BLOCK_PACKS;
    stage_rows<K>(lds, b, left, n, ldb);
    await_batches();
    a += wave.part * Tile::LANES + threadIdx.x;
    sources += 4 * wave.part + Tile::depth();
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        Output<WIDE> output;
        output.open(wave, wave.read_places(rows, slot), 0, left, c, n, ldc);
#pragma unroll
        for (int step = 0; step < lengths[slot]; ++step, a += SPLIT * Tile::LANES, sources += 4 * SPLIT)
            output.add(*a, lds + *sources * PITCH + wave.pack(0));
        output.close(c, n, ldc);
    }
}
