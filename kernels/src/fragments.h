// How a wave multiplies 16 rows of X by W_ROWS rows of W, in f16 with sums in f32, on each kind of unit.
//
// A lane feeds row(), of W, and the X_ROWS rows x_row(i), of X. At each step it has 16 values of k in a row, the
// depth()-th of the step's DEPTHS sixteens. The hardware numbers k otherwise, but X and W share any order of it.
// Its sum j is of row sum_x(j) of X and row sum_w(j) of W.
#pragma once
#include <hip/hip_fp16.h>

#include "pack.h"

using Halves = Pack<unsigned, 8>;

__device__ inline int wave_lane() { return threadIdx.x % LANES; }

#if defined(MMA)
#include "mma.h"

struct Unit {
    static constexpr int W_ROWS = 8, X_ROWS = 2, DEPTHS = 4, SUMS = 4;
    __device__ static int row() { return wave_lane() / 4; }
    __device__ static int depth() { return wave_lane() % 4; }
    __device__ static int x_row(int i) { return row() + 8 * i; }
    __device__ static int sum_x(int j) { return x_row(j / 2); }
    __device__ static int sum_w(int j) { return 2 * depth() + j % 2; }
    float sums[SUMS] = {};
    __device__ void add(const Halves* x, const Halves& w) {
#pragma unroll
        for (int i = 0; i < 8; i += 2) mma(sums, x[0][i], x[1][i], x[0][i + 1], x[1][i + 1], w[i], w[i + 1]);
    }
};
#else
// Lane l has row l % 16. Its group, l / 16, says which values of k and which sums.
template <int Depths, int Sums, int XRows = 1>
struct Sixteen {
    static constexpr int W_ROWS = 16, X_ROWS = XRows, DEPTHS = Depths, SUMS = Sums;
    __device__ static int row() { return wave_lane() % 16; }
    __device__ static int group() { return wave_lane() / 16; }
    __device__ static int depth() { return Depths > 1 ? group() : 0; }
    __device__ static int x_row(int) { return row(); }
    __device__ static int sum_x(int j) { return Sums * group() + j; }
    __device__ static int sum_w(int) { return row(); }
};

#if defined(WMMA_GFX11) || defined(WMMA_GFX12) || defined(MFMA) || defined(MFMA_K32)
// Calls step(x's, w's) for each Count halves.
template <int Count, class Step>
__device__ inline void in_pieces(const Halves& x, const Halves& w, Step step) {
    struct Pieces {
        Vector<_Float16, Count> at[16 / Count];
    };
#pragma unroll
    for (int i = 0; i < 16 / Count; ++i) step(bits_as<Pieces>(x).at[i], bits_as<Pieces>(w).at[i]);
}
#define MULTIPLIES(count, builtin, ...)                                              \
    Vector<float, SUMS> sums = {};                                                   \
    __device__ void add(const Halves* x, const Halves& w) {                          \
        in_pieces<count>(*x, w, [&](auto a, auto b) { sums = builtin(a, b, __VA_ARGS__); }); \
    }
#endif

#if defined(WMMA_GFX11)  // both half-waves feed the same values, and their sums alternate
struct Unit : Sixteen<1, 8> {
    __device__ static int sum_x(int j) { return 2 * j + group(); }
    MULTIPLIES(16, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32, sums)
};
#elif defined(WMMA_GFX12)
struct Unit : Sixteen<2, 8> {
    MULTIPLIES(8, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, sums)
};
#elif defined(MFMA)  // a block of 32 values of k is one word of weights in each lane, and two instructions
struct Unit : Sixteen<4, 4> {
    MULTIPLIES(4, __builtin_amdgcn_mfma_f32_16x16x16f16, sums, 0, 0, 0)
};
#elif defined(MFMA_K32)
struct Unit : Sixteen<4, 4> {
    MULTIPLIES(8, __builtin_amdgcn_mfma_f32_16x16x32_f16, sums, 0, 0, 0)
};
#else  // the vector units: each group has rows of X of its own
struct Unit : Sixteen<1, 256 / LANES, 256 / LANES> {
    __device__ static int x_row(int i) { return sum_x(i); }
    float sums[SUMS] = {};
    __device__ void add(const Halves* x, const Halves& w) {
#pragma unroll
        for (int i = 0; i < 8 * SUMS; ++i) sums[i / 8] = dot2(x[i / 8][i % 8], w[i % 8], sums[i / 8]);
    }
    __device__ static float dot2(unsigned a, unsigned b, float sum) {
#ifdef DOT2
        return __builtin_amdgcn_fdot2(bits_as<Vector<_Float16, 2>>(a), bits_as<Vector<_Float16, 2>>(b), sum, false);
#else
        const float2 x = __half22float2(bits_as<__half2>(a)), y = __half22float2(bits_as<__half2>(b));
        return fmaf(x.x, y.x, fmaf(x.y, y.y, sum));
#endif
    }
};
#endif
#endif
