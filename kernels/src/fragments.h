// How a wave adds A B^T to a tile of A_ROWS x 16 sums, in f16 with sums in f32, on each kind of unit.
//
// Operands come in chunks: eight values of k in a row, which are one 16-byte load. A step takes STEP chunks of each
// row. Of those, a lane feeds the A_PARTS chunks at a(part) and the B_PARTS chunks at b(part). The hardware numbers k
// otherwise, but A and B share any order of it. The lane's sum j is of row sum_a(j) of A and row sum_b(j) of B, and
// neighbours hold neighbouring rows of B, so that a row-major C is stored in whole sectors.
#pragma once
#include <hip/hip_fp16.h>

#include "pack.h"

using Chunk = Pack<unsigned, 4>;

struct Place {
    int row, chunk;
};

__device__ inline int wave_lane() { return threadIdx.x % LANES; }
__device__ inline int wave_index() { return broadcast(threadIdx.x / LANES); }

// On AMD, and on any chip's vector units, lane l has row l % 16. Its group, l / 16, says which chunk it feeds and
// which sums it holds.
template <int ARows>
struct Sixteen {
    static constexpr int A_ROWS = ARows, STEP = LANES / 16, A_PARTS = 1, B_PARTS = 1, SUMS = 16 * ARows / LANES;
    static constexpr int ROW_LANES = 2;
    __device__ static int group() { return wave_lane() / 16; }
    __device__ static Place a(int) { return {wave_lane() % 16, group()}; }
    __device__ static Place b(int part) { return a(part); }
    __device__ static int sum_a(int j) { return SUMS * group() + j; }
    __device__ static int sum_b(int) { return wave_lane() % 16; }
};

#ifndef __HIP_PLATFORM_NVIDIA__
// Returns the index-th Count halves of some chunks, as an instruction takes them.
template <int Count>
__device__ inline Vector<_Float16, Count> get_halves(const Chunk* chunks, int index = 0) {
    Vector<unsigned, Count / 2> words;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) words[i] = chunks[i / 4][index * Count / 2 + i % 4];
    return bits_as<Vector<_Float16, Count>>(words);
}
#endif

#if MMA
#include "mma.h"

// Four neighbours share a row. Our B is the instruction's first operand, which is the one with 16 rows.
struct Unit {
    static constexpr int A_ROWS = 8, STEP = 4, A_PARTS = 1, B_PARTS = 2, SUMS = 4;
    static constexpr int ROW_LANES = 4;  // of 32 lanes, those that feed the same row
    __device__ static Place a(int) { return {wave_lane() / 4, wave_lane() % 4}; }
    __device__ static Place b(int part) { return {wave_lane() / 4 + 8 * part, wave_lane() % 4}; }
    __device__ static int sum_a(int j) { return wave_lane() % 4 * 2 + j % 2; }
    __device__ static int sum_b(int j) { return b(j / 2).row; }
    float sums[SUMS] = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
#pragma unroll
        for (int i = 0; i < 4; i += 2) mma(sums, b[0][i], b[1][i], b[0][i + 1], b[1][i + 1], a[0][i], a[0][i + 1]);
    }
};
#elif WMMA_GFX12
struct Unit : Sixteen<16> {
    __device__ static int sum_a(int j) { return 8 * group() + j; }
    Vector<float, SUMS> sums = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
        sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(get_halves<8>(a), get_halves<8>(b), sums);
    }
};
#elif WMMA_GFX11
// Both half-waves feed both chunks, and their sums alternate.
struct Unit : Sixteen<16> {
    static constexpr int A_PARTS = 2, B_PARTS = 2;
    __device__ static Place a(int part) { return {wave_lane() % 16, part}; }
    __device__ static Place b(int part) { return a(part); }
    __device__ static int sum_a(int j) { return 2 * j + group(); }
    Vector<float, SUMS> sums = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
        sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(get_halves<16>(a), get_halves<16>(b), sums);
    }
};
#elif MFMA_K32
struct Unit : Sixteen<16> {
    Vector<float, SUMS> sums = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
        sums = __builtin_amdgcn_mfma_f32_16x16x32_f16(get_halves<8>(a), get_halves<8>(b), sums, 0, 0, 0);
    }
};
#elif MFMA
// A chunk is two instructions.
struct Unit : Sixteen<16> {
    Vector<float, SUMS> sums = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
            sums = __builtin_amdgcn_mfma_f32_16x16x16f16(get_halves<4>(a, i), get_halves<4>(b, i), sums, 0, 0, 0);
    }
};
#else
// The vector units: a lane reads the chunk of each row that its sums need.
struct Unit : Sixteen<8> {
    static constexpr int STEP = 1, A_PARTS = SUMS;
    __device__ static Place a(int part) { return {sum_a(part), 0}; }
    __device__ static Place b(int) { return {wave_lane() % 16, 0}; }
    float sums[SUMS] = {};
    __device__ void add(const Chunk* a, const Chunk* b) {
#pragma unroll
        for (int i = 0; i < 4 * SUMS; ++i) sums[i / 4] = dot2(a[i / 4][i % 4], b[0][i % 4], sums[i / 4]);
    }
    __device__ static float dot2(unsigned a, unsigned b, float sum) {
#if DOT2
        return __builtin_amdgcn_fdot2(bits_as<Vector<_Float16, 2>>(a), bits_as<Vector<_Float16, 2>>(b), sum, false);
#else
        const float2 x = __half22float2(bits_as<__half2>(a)), y = __half22float2(bits_as<__half2>(b));
        return fmaf(x.x, y.x, fmaf(x.y, y.y, sum));
#endif
    }
};
#endif

// A wave's ARows x BRows sums, as tiles. Each chunk that it reads serves a whole row or column of those.
template <int ARows, int BRows>
struct Product {
    static constexpr int A_TILES = ARows / Unit::A_ROWS, B_TILES = BRows / 16, B_SLOTS = B_TILES * Unit::B_PARTS;
    static constexpr int ROW_SUMS = B_TILES * Unit::SUMS;  // a lane's, in a row of tiles
    Unit tiles[A_TILES][B_TILES];

    // Adds the step that starts at chunk `first`. read_a(tile, own) returns A's chunk at the sum of two places: one
    // that the compiler knows, and the lane's. read_b(tile, own, slot) does so for B, and slot counts those reads.
    template <class ReadA, class ReadB>
    __device__ void add(int first, ReadA read_a, ReadB read_b) {
        Chunk a[Unit::A_PARTS], b[B_SLOTS];
#pragma unroll
        for (int slot = 0; slot < B_SLOTS; ++slot)
            b[slot] = read_b(Place{slot / Unit::B_PARTS * 16, first}, Unit::b(slot % Unit::B_PARTS), slot);
#pragma unroll
        for (int s = 0; s < A_TILES; ++s) {
#pragma unroll
            for (int part = 0; part < Unit::A_PARTS; ++part)
                a[part] = read_a(Place{s * Unit::A_ROWS, first}, Unit::a(part));
#pragma unroll
            for (int t = 0; t < B_TILES; ++t) tiles[s][t].add(a, b + t * Unit::B_PARTS);
        }
    }

    // The same where both lie in LDS as f16. find_a(tile, own) and find_b(tile, own) return a chunk's address.
    template <class FindA, class FindB>
    __device__ void add_from_lds(int first, FindA find_a, FindB find_b) {
#if MMA  // an operand has two rows in alternate registers, so plain reads would cost four moves for each instruction
        Chunk a, b[B_TILES][2];
#pragma unroll
        for (int i = 0; i < 2 * B_TILES; ++i) {
            auto& [upper, lower] = b[i / 2];
            const int at = i % 2 * 2;
            const Chunk* const row = find_b(Place{i / 2 * 16, first + at}, Place{wave_lane() % 16, wave_lane() / 16});
            load_matrices(row, upper[at], lower[at], upper[at + 1], lower[at + 1]);
        }
#pragma unroll
        for (int s = 0; s < A_TILES; ++s) {
            load_matrices(find_a(Place{8 * s, first}, Place{wave_lane() % 8, wave_lane() / 8}), a[0], a[1], a[2], a[3]);
#pragma unroll
            for (int t = 0; t < B_TILES; ++t) tiles[s][t].add(&a, b[t]);
        }
#else
        const auto read_a = [&](Place tile, Place own) { return *find_a(tile, own); };
        add(first, read_a, [&](Place tile, Place own, int) { return *find_b(tile, own); });
#endif
    }

    // Calls visit(row of A, row of B, sum) for each of this lane's sums in the rows from Top to Bottom.
    template <int Top = 0, int Bottom = ARows, class Visit>
    __device__ void each(Visit visit) {
#pragma unroll
        for (int i = Top / Unit::A_ROWS * ROW_SUMS; i < Bottom / Unit::A_ROWS * ROW_SUMS; ++i) {
            const int s = i / ROW_SUMS, j = i / B_TILES % Unit::SUMS, t = i % B_TILES;
            float sum = tiles[s][t].sums[j];
            visit(s * Unit::A_ROWS + Unit::sum_a(j), 16 * t + Unit::sum_b(j), sum);
            tiles[s][t].sums[j] = sum;
        }
    }

    // Swaps the sums of the upper and the lower half of the first Rows rows, if asked to.
    template <int Rows>
    __device__ void swap_halves(bool is_asked) {
        constexpr int HALF = Rows / Unit::A_ROWS / 2;
#pragma unroll
        for (int i = 0; i < HALF * ROW_SUMS; ++i) {
            const int s = i / ROW_SUMS, j = i / B_TILES % Unit::SUMS, t = i % B_TILES;
            const float upper = tiles[s][t].sums[j], lower = tiles[s + HALF][t].sums[j];
            tiles[s][t].sums[j] = is_asked ? lower : upper;
            tiles[s + HALF][t].sums[j] = is_asked ? upper : lower;
        }
    }

    // Stores the sums that lie within the first `rows` x `columns` of a row-major matrix.
    template <int Bottom = ARows>
    __device__ void store(float* c, int pitch, int rows, int columns) {
        each<0, Bottom>([&](int row, int column, float sum) {
            if (row < rows && column < columns) c[(size_t)row * pitch + column] = sum;
        });
    }
};
