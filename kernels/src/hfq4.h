// HFQ4-G256, hipfire's weight format: each 256 weights of a row are one group, and w = scale * nibble + zero.
#pragma once
#include "pack.h"

struct alignas(8) Hfq4Group {
    Pack<float, 2> head;   // scale and zero
    unsigned nibbles[32];  // eight weights in each word, the lowest nibble first
};
