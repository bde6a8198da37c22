// A block makes one strip of columns, PASS slots at a time. A is read through the cache, and B through LDS, K_BLOCK
// steps at a time.
#pragma once
#include "tile.h"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) multiply(ARGUMENTS, const double* __restrict__ a) {
    const Wave wave;
    const unsigned left = blockIdx.x * 2 * BLOCK_PAIRS;
#pragma unroll
    for (int first = 0; first < SLOTS; first += PASS) {
        Output<WIDE> outputs[PASS];
#pragma unroll
        for (int i = 0; i < PASS; ++i)
            if (first + i < SLOTS) outputs[i].open(wave, wave.places(first + i), 0, left, c, n, ldc);
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            if (step % K_BLOCK == 0 && (first == 0 || K_BLOCK < STEPS)) {
                if (first || step) __syncthreads();
                stage_rows<4 * K_BLOCK>(lds, b, 4 * step, left, n, ldb);
                await_batches();
            }
#pragma unroll
            for (int i = 0; i < PASS; ++i)
                if (is_used(first + i, step))
                    outputs[i].add(wave.fragment(a, first + i, step),
                                   lds + (step % K_BLOCK * 4 + Tile::depth()) * PITCH + wave.pair(0));
        }
#pragma unroll
        for (int i = 0; i < PASS; ++i)
            if (first + i < SLOTS) outputs[i].close(c, n, ldc);
    }
}
