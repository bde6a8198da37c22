// A thread's 8 DEPTH values of x, and their products with words of nibbles. Over each four neighbours, what `times`
// gives adds up to their four products.
#pragma once
#include <hip/hip_fp16.h>

#include "pack.h"
#include "wave.h"

using Floats = Pack<float, 8 * DEPTH>;
using Words = Pack<unsigned, DEPTH, DEPTH == 1 ? 4 : 8>;

__device__ inline float sum_of(const Floats& x) {
    float total = x[0];
#pragma unroll
    for (int i = 1; i < 8 * DEPTH; ++i) total += x[i];
    return total;
}

#ifdef MMA
#include "mma.h"

// On NVIDIA's tensor cores. A masked nibble is a subnormal f16 as it stands. x is scaled into f16's range and split
// into a high and a low part. Each four lanes are a row of A and the same column of B, so only the diagonal is of use.
struct Share {
    float total, picks[2];
    unsigned parts[2][4 * DEPTH];

    __device__ explicit Share(const Floats& x) : total(sum_of(x)) {
        float most = 0x1p-100f;
#pragma unroll
        for (int i = 0; i < 8 * DEPTH; ++i) most = fmaxf(most, fabsf(x[i]));
        const unsigned exponent = __float_as_uint(across_lanes<Max, 1, 4>(most)) & 0x7f800000;
        const float scale = __uint_as_float((254u + 14 << 23) - exponent);
        for (int j = 0; j < 2; ++j)
            picks[j] = threadIdx.x % 4 * 2 + j == threadIdx.x % 32 / 4 ? __uint_as_float(exponent) * 0x1p10f : 0;
#pragma unroll
        for (int i = 0; i < 4 * DEPTH; ++i) {  // one mask takes nibbles j and j + 4, and leaves the odd ones times 16
            const float own = i % 2 ? scale / 16 : scale, a = x[i / 4 * 8 + i % 4] * own,
                        b = x[i / 4 * 8 + i % 4 + 4] * own;
            const float high_a = __uint_as_float(__float_as_uint(a) & 0xffffe000);
            const float high_b = __uint_as_float(__float_as_uint(b) & 0xffffe000);
            parts[0][i] = bits_as<unsigned>(__floats2half2_rn(high_a, high_b));
            parts[1][i] = bits_as<unsigned>(__floats2half2_rn(a - high_a, b - high_b));
        }
    }

    template <int Count>
    __device__ void times(const Words (&words)[Count], float (&sums)[Count]) const {
#pragma unroll
        for (int r = 0; r < Count; r += 2) {
            float d[4] = {};
#pragma unroll
            for (int i = 0; i < 4 * DEPTH; i += 2) {
                const unsigned a = words[r][i / 4] >> i % 4 * 4, b = words[r + 1][i / 4] >> i % 4 * 4;
                for (int part = 0; part < 2; ++part)
                    mma(d, a & 0x000f000f, b & 0x000f000f, a & 0x00f000f0, b & 0x00f000f0, parts[part][i],
                        parts[part][i + 1]);
            }
            sums[r] = d[0] * picks[0] + d[1] * picks[1];
            sums[r + 1] = d[2] * picks[0] + d[3] * picks[1];
        }
    }
};
#else
struct Share {
    const Floats x;
    const float total;

    __device__ explicit Share(const Floats& x) : x(x), total(sum_of(x)) {}

    // AMD converts a byte in one instruction. NVIDIA's conversion is slow, so there it goes in the mantissa of 128.
#ifdef __HIP_PLATFORM_NVIDIA__
    __device__ float start() const { return -128 * total; }
    __device__ static float nibble(unsigned bytes, int i) {
        return __uint_as_float(__byte_perm(bytes, 0x43000000, 0x7044 | i << 8));
    }
#else
    __device__ float start() const { return -0.0f; }
    __device__ static float nibble(unsigned bytes, int i) {
        asm("" : "+v"(bytes));  // or the compiler would go back to a shift and a mask for each
        return bytes >> 8 * i & 255;
    }
#endif

    template <int Count>
    __device__ void times(const Words (&words)[Count], float (&sums)[Count]) const {
#pragma unroll
        for (int r = 0; r < Count; ++r) {
            sums[r] = start();
#pragma unroll
            for (int i = 0; i < 8 * DEPTH; ++i)
                sums[r] += nibble(words[r][i / 8] >> i % 2 * 4 & 0x0f0f0f0f, i % 8 / 2) * x[i];
        }
    }
};
#endif
