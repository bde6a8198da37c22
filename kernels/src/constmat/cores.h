// A wave's tile of C on the matrix cores: ROWS x WIDTH PACKS, from DEPTH rows of B at each step. A pack is the WIDTH
// columns that make 16 bytes. A lane feeds one pack from row `depth` of each four, and gets one pack in HELD rows of C.
// In one step, a Fragment is a lane's values of A, and an Operand is its values of B. F64 says which type Real is.
// `read_operand` calls read(0) for the lane's pack in the step's first four rows, and read(4) for that in the next.
#pragma once
#include "columns.h"

#ifdef __HIP_PLATFORM_NVIDIA__
// m16n8, transposed: the 16 are columns of B, even ones first, so that A is padded to 8 rows and not to 16.
struct Tile {
    static constexpr int LANES = 32, ROWS = 8, PACKS = 8, HELD = 2, PADDING = 2, DEPTH = F64 ? 4 : 8;
    __device__ static int depth() { return threadIdx.x % 4; }
    __device__ static int pack() { return threadIdx.x / 4; }
    __device__ static int out_pack() { return threadIdx.x % 8; }
    __device__ static int out_row(int j) { return threadIdx.x / 8 * 2 + j; }
    Real sums[WIDTH][HELD] = {};
    // Memory takes eight lanes at a time, and as the sums lie those would be in four rows.
    __device__ Real sum(int i, int j) const { return __shfl(sums[i][j], 4 * out_pack() + threadIdx.x / 8); }
};

#if F64
using Fragment = Pack<double, 1>;
using Operand = Columns;
template <class Read>
__device__ inline Operand read_operand(Read read) { return read(0); }

__device__ inline void add_step(Tile& tile, Fragment a, const Operand& b) {
    auto& [even, odd] = tile.sums;
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(even[0]), "+d"(even[1]), "+d"(odd[0]), "+d"(odd[1]) : "d"(b[0]), "d"(b[1]), "d"(a[0]));
}
#else
// These cores take 11 bits of an f32. So a value is split into its rounded self and the rest, and three products of
// those parts stand for one of f32. That of the two rests is too small to count.
struct Parts {
    unsigned high, low;
};

__device__ inline Parts split(float value) {
    const unsigned high = (__float_as_uint(value) + 0x1000) & 0xffffe000;
    return {high, __float_as_uint(value - __uint_as_float(high))};
}

using Fragment = Pack<float, 2>;
using Operand = Pack<Parts, 8>;

template <class Read>
__device__ inline Operand read_operand(Read read) {
    const Columns rows[2] = {read(0), read(4)};
    Operand parts;
#pragma unroll
    for (int i = 0; i < 8; ++i) parts[i] = split(rows[i / 2 % 2][i / 4 * 2 + i % 2]);
    return parts;
}

__device__ inline void add_step(Tile& tile, Fragment fragment, const Operand& operand) {
    const Parts a[2] = {split(fragment[0]), split(fragment[1])};
    // The cores round each sum towards zero. A long row would add those errors up, so its steps are added outside.
    constexpr bool IS_LONG = K > 512;
    float step[4][2] = {};
    auto& sums = IS_LONG ? step : tile.sums;
    const auto add = [&](unsigned Parts::*of_a, unsigned Parts::*of_b) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            float *even = sums[2 * i], *odd = sums[2 * i + 1];
            const Parts* b = &operand[4 * i];
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
                "{%0,%1,%2,%3};"
                : "+f"(even[0]), "+f"(even[1]), "+f"(odd[0]), "+f"(odd[1])
                : "r"(b[0].*of_b), "r"(b[1].*of_b), "r"(b[2].*of_b), "r"(b[3].*of_b),
                  "r"(a[0].*of_a), "r"(a[1].*of_a));
        }
    };
    add(&Parts::low, &Parts::high);
    add(&Parts::high, &Parts::low);
    add(&Parts::high, &Parts::high);
    if constexpr (IS_LONG)
#pragma unroll
        for (int i = 0; i < 8; ++i) tile.sums[i / 2][i % 2] += step[i / 2][i % 2];
}
#endif
#else
// MFMA 16x16x4, once for each column of a pack.
struct Tile {
    static constexpr int LANES = 64, ROWS = 16, PACKS = 16, HELD = 4, PADDING = 0, DEPTH = 4;
    __device__ static int depth() { return threadIdx.x / 16; }
    __device__ static int pack() { return threadIdx.x % 16; }
    __device__ static int out_pack() { return pack(); }
    __device__ static int out_row(int j) { return F64 ? 4 * j + depth() : 4 * depth() + j; }
    Vector<Real, HELD> sums[WIDTH] = {};
    __device__ Real sum(int i, int j) const { return sums[i][j]; }
};

using Fragment = Pack<Real, 1>;
using Operand = Columns;
template <class Read>
__device__ inline Operand read_operand(Read read) { return read(0); }

__device__ inline void add_step(Tile& tile, Fragment a, const Operand& b) {
#if F64
    for (int i = 0; i < 2; ++i) tile.sums[i] = __builtin_amdgcn_mfma_f64_16x16x4f64(a[0], b[i], tile.sums[i], 0, 0, 0);
#else
    for (int i = 0; i < 4; ++i) tile.sums[i] = __builtin_amdgcn_mfma_f32_16x16x4f32(a[0], b[i], tile.sums[i], 0, 0, 0);
#endif
}
#endif
