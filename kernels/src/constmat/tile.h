// How the waves of a kernel on the matrix cores share out the tiles of cores.h, and how those come and go.
//
// The waves of SPREAD neighbouring blocks are SPLIT parts of the rows times GROUPS of columns. A part has every
// SPLIT-th tile of rows: these are its slots. `a` is [slot][step][part][lane]. A slot and step that is zero in all
// parts is not USED.
#pragma once
#include "cores.h"

constexpr int STEPS = (K + Tile::DEPTH - 1) / Tile::DEPTH;
constexpr int SLOTS = (M + SPLIT * Tile::ROWS - 1) / (SPLIT * Tile::ROWS);
constexpr int OWN_PARTS = SPLIT / SPREAD, THREADS = Tile::LANES * OWN_PARTS * GROUPS;
constexpr int BLOCK_PACKS = GROUPS * WIDE * Tile::PACKS, PITCH = BLOCK_PACKS + Tile::PADDING;

#ifdef USED
__device__ inline bool is_used(int slot, int step) {
    constexpr char used[SLOTS][STEPS + 1] = USED;
    return slot < SLOTS && step < STEPS && used[slot][step] == '#';
}
#endif

using Places = Pack<int, Tile::HELD>;  // a lane's rows of C, or -1

struct Wave {
    const int part = blockIdx.x % SPREAD * OWN_PARTS + (OWN_PARTS > 1 ? uniform(threadIdx.y) : 0);
    const int group = GROUPS > 1 ? uniform(threadIdx.z) : 0;

    // This lane's pack in the wave's t-th tile of columns, counted in the block.
    __device__ int pack(int t) const { return (group * WIDE + t) * Tile::PACKS + Tile::pack(); }
    __device__ Fragment fragment(const Fragment* a, int slot, int step) const {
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
    // The same from a table, which is [slot][part][row of the tile].
    __device__ Places read_places(const int* table, int slot) const {
        Places rows;
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j) rows[j] = table[(slot * SPLIT + part) * Tile::ROWS + Tile::out_row(j)];
        return rows;
    }
};

// Columns past the end repeat the last pack, and are not stored.
__device__ inline unsigned clamped(unsigned column, int n) { return min(column, (unsigned)n - WIDTH); }

// One step of B for Count tiles side by side. `b` is this lane's pack for the first, in LDS.
template <int Count>
struct Input {
    Operand operands[Count];

    __device__ Input(const Columns* b) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            operands[i] = read_operand([&](int row) { return b[row * PITCH + i * Tile::PACKS]; });
    }

    // The same, plus or minus the rows that are `partners` of those, each times its sign.
    __device__ Input(const Columns* b, const Columns* partners, const Real* signs, Real factor) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            operands[i] = read_operand([&](int row) {
                const int at = row * PITCH + i * Tile::PACKS;
                return b[at] + factor * signs[row] * partners[at];
            });
    }
};

// Count tiles side by side, from the wave's t-th. What C held is asked for first and added last, so that the products
// hide the wait. The pieces of a row are stored one after another, which suits the memory.
template <int Count>
struct Output {
    Tile tiles[Count];
    Columns old[Count][Tile::HELD];
    Places rows;
    unsigned start;

    __device__ void open(const Wave& wave, const Places& places, int t, unsigned left, const Real* c, int n,
                         int ldc) {
        rows = places;
        start = left + WIDTH * ((wave.group * WIDE + t) * Tile::PACKS + Tile::out_pack());
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j)
#pragma unroll
            for (int i = 0; i < Count; ++i)
                old[i][j] = kept(c + (long long)max(rows[j], 0) * ldc + clamped(start + WIDTH * i * Tile::PACKS, n));
    }

    __device__ void add(Fragment a, const Input<Count>& b) {
#pragma unroll
        for (int i = 0; i < Count; ++i) add_step(tiles[i], a, b.operands[i]);
    }

    // Takes the sums of two halves, and leaves their sum here and their difference in `odd`.
    __device__ void unfold(Output& odd) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            for (int w = 0; w < WIDTH; ++w)
                for (int j = 0; j < Tile::HELD; ++j) {
                    const Real first = tiles[i].sums[w][j], second = odd.tiles[i].sums[w][j];
                    tiles[i].sums[w][j] = first + second;
                    odd.tiles[i].sums[w][j] = first - second;
                }
    }

    // With Signed, `signs` has a factor for each row of the tile.
    template <bool Signed = false>
    __device__ void close(Real* c, int n, int ldc, const Real* signs = nullptr) const {
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j)
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                Columns sums;
#pragma unroll
                for (int w = 0; w < WIDTH; ++w) sums[w] = tiles[i].sum(w, j);
                if constexpr (Signed) sums = signs[Tile::out_row(j)] * sums;
                if (const unsigned column = start + WIDTH * i * Tile::PACKS; rows[j] >= 0 && column < n)
                    store(c + (long long)rows[j] * ldc + column, old[i][j] + sums);
            }
    }
};

__device__ inline unsigned thread_index() {
    return (threadIdx.z * OWN_PARTS + threadIdx.y) * Tile::LANES + threadIdx.x;
}

// Some rows of B, for the block's columns, on their way to LDS. Those after the first Read are zeros.
template <int Count, int Read = Count>
struct Rows {
    static constexpr int AT_ONCE = THREADS / BLOCK_PACKS, LOADS = (Count + AT_ONCE - 1) / AT_ONCE;
    const int pack = thread_index() % BLOCK_PACKS, top = thread_index() / BLOCK_PACKS;
    Transfer transfers[LOADS];

    // Calls visit(transfer, row, whether it is read) for each of this thread's rows.
    template <class Visit>
    __device__ void each(Visit visit) {
        if (THREADS % BLOCK_PACKS && top >= AT_ONCE) return;
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (const int row = i * AT_ONCE + top; (i + 1) * AT_ONCE <= Count || row < Count)
                visit(transfers[i], row, Count <= Read || row < Read);
    }

    // Asks for the columns from `left` on. find_source(row) returns the row of B that goes there.
    template <class FindSource>
    __device__ void start(Columns* to, const Real* b, unsigned left, int n, int ldb, FindSource find_source) {
        __builtin_assume(top >= 0 && top <= AT_ONCE);
        b += clamped(left + WIDTH * pack, n);
        each([&](Transfer& transfer, int row, bool is_read) {
            transfer.start(to + row * PITCH + pack, b + (long long)(is_read ? find_source(row) : 0) * ldb, is_read);
        });
        end_batch();
    }

    __device__ void finish(Columns* to) {
        each([&](Transfer& transfer, int row, bool is_read) { transfer.finish(to + row * PITCH + pack, is_read); });
    }
};

// Brings all K rows of B to LDS, and zeros after them up to Count.
template <int Count>
__device__ inline void stage_rows(Columns* to, const Real* b, unsigned left, int n, int ldb) {
    Rows<Count, K> rows;
    rows.start(to, b, left, n, ldb, [](int row) { return row; });
    rows.finish(to);
}
