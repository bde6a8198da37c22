// HFQ4-G256, hipfire's weight format: each 256 weights of a row are one group, and w = scale * nibble + zero.
#pragma once
#include <hip/hip_runtime.h>

struct Hfq4Group {
    float scale;
    float zero;
    unsigned nibbles[32];  // eight weights in each word, the lowest nibble first
};

// One lane's share of a row times x. Lane l of 32 takes word l of every group, so 32 lanes read 128 bytes in a row.
__device__ inline float hfq4_dot(const Hfq4Group* __restrict__ row, const float* __restrict__ x, int groups, int lane) {
    float sum = 0.0f;
    for (int g = 0; g < groups; ++g) {
        const unsigned word = row[g].nibbles[lane];
        const float* mine = x + g * 256 + lane * 8;
#pragma unroll
        for (int i = 0; i < 8; ++i) sum += (row[g].scale * (float)(word >> 4 * i & 15) + row[g].zero) * mine[i];
    }
    return sum;
}
