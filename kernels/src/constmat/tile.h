// A wave's tile of C on the f64 matrix cores: ROWS x 2 PAIRS, from four rows of B at each step. A lane feeds one pair
// of columns from row `depth` of those four, and gets one pair in HELD rows of C, so each access is 16 bytes.
//
// The waves of SPREAD neighbouring blocks are SPLIT parts of the rows times GROUPS of columns. A part has every
// SPLIT-th tile of rows: these are its slots. `a` is [slot][step][part][lane]. A slot and step that is zero in all
// parts is not USED.
#pragma once
#include "columns.h"

struct Tile {
#ifdef __HIP_PLATFORM_NVIDIA__
    // m16n8k4, transposed: the 16 are columns of B, even ones first, so that A is padded to 8 rows and not to 16.
    static constexpr int LANES = 32, ROWS = 8, PAIRS = 8, HELD = 2, PADDING = 2;
    __device__ static int depth() { return threadIdx.x % 4; }
    __device__ static int pair() { return threadIdx.x / 4; }
    __device__ static int out_pair() { return threadIdx.x % 8; }
    __device__ static int out_row(int j) { return threadIdx.x / 8 * 2 + j; }
    double sums[2][HELD] = {};
    // Memory takes eight lanes at a time, and as the sums lie those would be in four rows.
    __device__ double sum(int i, int j) const { return __shfl(sums[i][j], 4 * out_pair() + threadIdx.x / 8); }
    __device__ void add(double a, const Columns& b) {
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+d"(sums[0][0]), "+d"(sums[0][1]), "+d"(sums[1][0]), "+d"(sums[1][1]) : "d"(b[0]), "d"(b[1]), "d"(a));
    }
#else
    // MFMA 16x16x4, once for the even columns and once for the odd.
    static constexpr int LANES = 64, ROWS = 16, PAIRS = 16, HELD = 4, PADDING = 0;
    __device__ static int depth() { return threadIdx.x / 16; }
    __device__ static int pair() { return threadIdx.x % 16; }
    __device__ static int out_pair() { return pair(); }
    __device__ static int out_row(int j) { return 4 * j + depth(); }
    Vector<double, HELD> sums[2] = {};
    __device__ double sum(int i, int j) const { return sums[i][j]; }
    __device__ void add(double a, const Columns& b) {
        for (int i = 0; i < 2; ++i) sums[i] = __builtin_amdgcn_mfma_f64_16x16x4f64(a, b[i], sums[i], 0, 0, 0);
    }
#endif
};

constexpr int STEPS = (K + 3) / 4, SLOTS = (M + SPLIT * Tile::ROWS - 1) / (SPLIT * Tile::ROWS);
constexpr int OWN_PARTS = SPLIT / SPREAD, THREADS = Tile::LANES * OWN_PARTS * GROUPS;
constexpr int BLOCK_PAIRS = GROUPS * WIDE * Tile::PAIRS, PITCH = BLOCK_PAIRS + Tile::PADDING;

#ifdef USED
__device__ inline bool is_used(int slot, int step) {
    constexpr char used[SLOTS][STEPS + 1] = USED;
    return slot < SLOTS && used[slot][step] == '#';
}
#endif

using Places = Pack<int, Tile::HELD>;  // a lane's rows of C, or -1

struct Wave {
    const int part = blockIdx.x % SPREAD * OWN_PARTS + (OWN_PARTS > 1 ? uniform(threadIdx.y) : 0);
    const int group = GROUPS > 1 ? uniform(threadIdx.z) : 0;

    // This lane's pair in the wave's t-th tile of columns, counted in the block.
    __device__ int pair(int t) const { return (group * WIDE + t) * Tile::PAIRS + Tile::pair(); }
    __device__ double fragment(const double* a, int slot, int step) const {
        return a[((slot * STEPS + step) * SPLIT + part) * Tile::LANES + threadIdx.x];
    }
    __device__ Places places(int slot) const {
        Places rows;
        for (int j = 0; j < Tile::HELD; ++j) {
            const int row = (slot * SPLIT + part) * Tile::ROWS + Tile::out_row(j);
            __builtin_assume(row >= 0);
            rows[j] = slot == SLOTS - 1 && M % (SPLIT * Tile::ROWS) && row >= M ? -1 : row;
        }
        return rows;
    }
};

// Columns past the end repeat the last pair, and are not stored.
__device__ inline unsigned clamped(unsigned column, int n) { return min(column, (unsigned)n - 2); }

// Count tiles side by side, from the wave's t-th. What C held is asked for first and added last, so that the products
// hide the wait. The pieces of a row are stored one after another, which suits the memory.
template <int Count>
struct Output {
    Tile tiles[Count];
    Columns old[Count][Tile::HELD];
    Places rows;
    unsigned start;

    __device__ void open(const Wave& wave, const Places& places, int t, unsigned left, const double* c, int n,
                         int ldc) {
        rows = places;
        start = left + 2 * ((wave.group * WIDE + t) * Tile::PAIRS + Tile::out_pair());
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j)
#pragma unroll
            for (int i = 0; i < Count; ++i)
                old[i][j] = kept(c + (long long)max(rows[j], 0) * ldc + clamped(start + 2 * i * Tile::PAIRS, n));
    }

    // `b` is this lane's pair for the first tile, in LDS.
    __device__ void add(double a, const Columns* b) {
#pragma unroll
        for (int i = 0; i < Count; ++i) tiles[i].add(a, b[i * Tile::PAIRS]);
    }

    __device__ void close(double* c, int n, int ldc) const {
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j)
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                const Columns sums = {{tiles[i].sum(0, j), tiles[i].sum(1, j)}};
                if (const unsigned column = start + 2 * i * Tile::PAIRS; rows[j] >= 0 && column < n)
                    store(c + (long long)rows[j] * ldc + column, old[i][j] + sums);
            }
    }
};

// Rows `first` on of B, for the block's columns from `left`. Rows past the end are zeros.
template <int Rows>
__device__ inline void stage_rows(Columns* to, const double* b, int first, unsigned left, int n, int ldb) {
    constexpr int AT_ONCE = THREADS / BLOCK_PAIRS;
    const int thread = (threadIdx.z * OWN_PARTS + threadIdx.y) * Tile::LANES + threadIdx.x;
    const int pair = thread % BLOCK_PAIRS, top = thread / BLOCK_PAIRS;
    b += clamped(left + 2 * pair, n);
    if (THREADS % BLOCK_PAIRS == 0 || top < AT_ONCE) {
#pragma unroll
        for (int i = 0; i < Rows; i += AT_ONCE) {
            const bool real = first + i + AT_ONCE <= K || first + i + top < K;
            if (i + AT_ONCE <= Rows || i + top < Rows)
                stage(to + (i + top) * PITCH + pair, b + (long long)(real ? first + i + top : 0) * ldb, real);
        }
    }
    end_batch();
}
