// Brings a stretch of x to the threads of gemv_vector.h. The block prepares it once, with each 32 lanes on a group and
// coalesced loads, and each thread then reads its share from LDS.
#pragma once
#include "batch.h"
#include "share.h"
#include "wave.h"

constexpr int SHARE = 32 / DEPTH;  // threads for a group

struct alignas(16) Summary {  // of a group
    float unit, total, squares;
};

// The manifest gives this 32 DEPTH bytes for each thread of a team, and 256 more. The halves of each of a thread's
// Operands lie in planes of their own, so that neither the writes nor the reads conflict.
using Half = Pack<unsigned, 4>;
extern __shared__ Half operands[];

__device__ inline Half& find_half(unsigned word, int half) {
    return operands[(half * DEPTH + word % DEPTH) * (blockDim.x + 8 / DEPTH) + word / DEPTH];
}

__device__ inline Operand read_operand(unsigned word) {
    return bits_as<Operand>(Pack<Half, 2>{find_half(word, 0), find_half(word, 1)});
}

// The values that meet up to DEPTH words of a row, of the `words` in the stretch.
struct Activations {
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y, words;
    Floats held[DEPTH] = {};
    float squares[DEPTH] = {};

    // Loads the values from word `first` on.
    __device__ Activations(const Input& input, unsigned first, unsigned words) : words(words) {
        [[maybe_unused]] Floats weights[DEPTH] = {};
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const unsigned word = thread + i * threads;
            if (word >= words) continue;
            held[i] = at_offset<Floats>(input.x + 8 * first, word * sizeof(Floats));
#if NORM
            weights[i] = at_offset<Floats>(input.weight + 8 * first, word * sizeof(Floats));
#endif
        }
#if NORM
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            if (i * threads >= words) break;
            for (int j = 0; j < 8; ++j) {
                squares[i] += held[i][j] * held[i][j];
                held[i][j] *= weights[i][j];
            }
        }
#endif
    }

    // Returns true once the values have come. AMD can wait for them while later loads are in flight. NVIDIA waits for
    // all loads at once, so there the weights are asked for only after this.
    __device__ bool await() const {
#ifdef __HIP_PLATFORM_NVIDIA__
        unsigned bits = 0;
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) bits |= __float_as_uint(held[i][0]) | __float_as_uint(held[i][4]);
        return __shfl((int)(bits / 2), 0) >= 0;
#else
        return true;
#endif
    }

    __device__ void stash(Summary* summaries) const {
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const unsigned word = thread + i * threads;
            if (!__any(word < words)) break;
            float top = 0x1p-100f;
#pragma unroll
            for (int j = 0; j < 8; ++j) top = fmaxf(top, fabsf(held[i][j]));
            const unsigned exponent = __float_as_uint(across_lanes<Max>(top)) & 0x7f800000;
            Summary summary = {get_unit(exponent), across_lanes<Sum>(add_up(held[i], exponent))};
#if NORM
            summary.squares = across_lanes<Sum>(squares[i]);
#endif
            const auto halves = bits_as<Pack<Half, 2>>(prepare(held[i], exponent));
            if (word >= words) continue;  // the upper half of a wave of 64
            for (int half = 0; half < 2; ++half) find_half(word, half) = halves[half];
            if (word % 32 == 0) summaries[word / 32] = summary;
        }
    }
};
