// For an A that is too large for registers, and too large to wait for. A is cut into BANDS of rows, and a band takes
// only the rows of B that it uses. A job is one band times one strip of columns, and a wave keeps all of its sums. The
// blocks take the jobs in turn, so neighbours share a strip in the cache. Both A and B come through LDS in panels of
// K_BLOCK steps: while one is multiplied, the next STAGES - 1 are on their way, also from one job to the next.
//
// With two HALVES, A is folded as constmat/mirror.py says, and the waves make the sums and differences of B and of C.
//
// Band i has the panels from starts[i] to starts[i + 1], and `a` has the Factors of each. `sources` is
// [panel][half][row]: the row of B. `targets` is [band][slot][half][part][row of the tile]: the row of C, or -1.
// `signs` is the same without the halves. M and K are the most rows and columns that a half of a band has.
#pragma once
#include "tile.h"

constexpr int PANEL_ROWS = K_BLOCK * Tile::DEPTH, STRIP = WIDTH * BLOCK_PACKS;

struct Factors {
    Fragment a[K_BLOCK][HALVES][SLOTS][SPLIT][Tile::LANES];
#if HALVES == 2
    Real signs[PANEL_ROWS];
#endif
};

struct Panel {
    Columns b[HALVES * PANEL_ROWS * PITCH];
    Factors factors;

    // Returns a step of B, as a half takes it.
    __device__ Input<WIDE> read(const Wave& wave, int step, int half) const {
        const int row = step * Tile::DEPTH + Tile::depth();
        const Columns* const own = b + row * PITCH + wave.pack(0);
#if HALVES == 2
        return {own, own + PANEL_ROWS * PITCH, factors.signs + row, Real(half ? -1 : 1)};
#else
        return {own};
#endif
    }
};

// A panel's Factors on their way to LDS.
struct FactorTransfers {
    static constexpr int PACKS = sizeof(Factors) / sizeof(Columns), LOADS = (PACKS + THREADS - 1) / THREADS;
    Transfer transfers[LOADS];

    // Calls visit(transfer, its place in LDS, its index in the panel) for each of this thread's packs.
    template <class Visit>
    __device__ void each(Panel& panel, Visit visit) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (const int index = i * THREADS + thread_index(); (i + 1) * THREADS <= PACKS || index < PACKS)
                visit(transfers[i], reinterpret_cast<Columns*>(&panel.factors) + index, index);
    }

    __device__ void start(Panel& panel, const Real* a, int number) {
        a += number * PACKS * WIDTH;
        each(panel, [&](Transfer& transfer, Columns* to, int index) { transfer.start(to, a + index * WIDTH, true); });
    }

    __device__ void finish(Panel& panel) {
        each(panel, [](Transfer& transfer, Columns* to, int) { transfer.finish(to, true); });
    }
};

// One of a block's jobs, with its panels that are still to come.
struct Job {
    unsigned number;
    int panel, end;

    __device__ Job(unsigned number, const int* starts)
        : number(number), panel(starts[number % BANDS]), end(starts[number % BANDS + 1]) {}
    __device__ size_t left() const { return (size_t)(number / BANDS) * STRIP; }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
multiply(ARGUMENTS, const Real* __restrict__ a, const int* __restrict__ starts, const int* __restrict__ sources,
         const int* __restrict__ targets, const Real* __restrict__ signs) {
    Panel* const panels = reinterpret_cast<Panel*>(lds);
    const Wave wave;
    FactorTransfers factors;
    Rows<HALVES * PANEL_ROWS> inputs;
    Job asked(blockIdx.x, starts);
    const auto fetch_next = [&](Panel& panel) {
        if (asked.left() >= n) return end_batch();
        const int* const own = sources + asked.panel * HALVES * PANEL_ROWS;
        factors.start(panel, a, asked.panel);
        inputs.start(panel.b, b, asked.left(), n, ldb, [&](int row) { return own[row]; });
        if (++asked.panel == asked.end) asked = Job(asked.number + gridDim.x, starts);
    };
#pragma unroll
    for (int i = 0; i < STAGES - 1; ++i) fetch_next(panels[i]);

    unsigned place = 0;
    for (Job job(blockIdx.x, starts); job.left() < n; job = Job(job.number + gridDim.x, starts)) {
        Output<WIDE> outputs[SLOTS * HALVES];
#pragma unroll 1
        do {
            Panel& panel = panels[place];
            factors.finish(panel);
            inputs.finish(panel.b);
            await_batches<STAGES - 2>();
            fetch_next(panels[(place + STAGES - 1) % STAGES]);
#pragma unroll
            for (int turn = 0; turn < K_BLOCK * HALVES; ++turn) {
                const int step = turn / HALVES, half = turn % HALVES;
                const Input<WIDE> input = panel.read(wave, step, half);
#pragma unroll
                for (int i = 0; i < SLOTS; ++i)
                    outputs[i * HALVES + half].add(panel.factors.a[step][half][i][wave.part][threadIdx.x], input);
            }
            place = (place + 1) % STAGES;
        } while (++job.panel < job.end);

        const int first_slot = job.number % BANDS * SLOTS;
        const auto open = [&](int i) {
            outputs[i].open(wave, wave.read_places(targets, first_slot * HALVES + i), 0, job.left(), c, n, ldc);
        };
        open(0);
#pragma unroll
        for (int i = 0; i < SLOTS * HALVES; ++i) {
            if (i + 1 < SLOTS * HALVES) open(i + 1);
            if (HALVES == 2 && i % 2 == 0) outputs[i].unfold(outputs[i + 1]);
            if (i % HALVES == 0) outputs[i].close(c, n, ldc);
            else outputs[i].close<true>(c, n, ldc, signs + ((first_slot + i / 2) * SPLIT + wave.part) * Tile::ROWS);
        }
    }
}
