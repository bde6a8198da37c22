// Rows of 4-bit weights times x on the matrix cores, for chips whose memory outruns their dot products.
//
// A block lies along k, with 16 threads for each group, and keeps x in registers as digits.h has it. The batches of 8
// rows are dealt out to all blocks in turn. Each wave brings its own groups of a batch to LDS in aligned chunks of 16
// bytes, and reads them back as its lanes feed them. So waves meet only to add up the sums of TURNS batches.
#pragma once
#include "digits.h"

constexpr int TURNS = 8 * STAGES;
static_assert(AT_ONCE == 8);
using Chunk = Pack<unsigned, 4>;

// A wave's groups of a batch. As they lie, the lanes that read together are in banks of their own.
struct alignas(16) Stage {
    Hfq4Group groups[AT_ONCE][WAVE_GROUPS];
};
extern __shared__ Stage stages[];  // STAGES for each wave

// A wave's batches on their way to LDS. On AMD one waits in registers, and on NVIDIA up to STAGES pass none.
struct Transfers {
    static constexpr int ROW_CHUNKS = sizeof(Stage) / AT_ONCE / sizeof(Chunk), LOADS = 5;

    // Calls visit(i, chunk) for each of this lane's chunks of a stage.
    template <class Visit>
    __device__ static void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (const unsigned chunk = wave_lane() + i * LANES; i < LOADS - 1 || chunk < AT_ONCE * ROW_CHUNKS)
                visit(i, chunk);
    }

    template <class Batch>
    __device__ void start(Stage& stage, const Batch& batch, unsigned pitch, unsigned wave) {
        each([&](int i, unsigned chunk) {
            const unsigned offset = (wave * ROW_CHUNKS + chunk % ROW_CHUNKS) * sizeof(Chunk);
            const Chunk& source = batch.template at<Chunk>(chunk / ROW_CHUNKS, pitch, offset);
            load(i, reinterpret_cast<Chunk*>(&stage)[chunk], source);
        });
    }

#ifdef __HIP_PLATFORM_NVIDIA__
    // Neighbouring waves share a sector, so the copies go through the first cache.
    __device__ void load(int, Chunk& place, const Chunk& source) {
        const unsigned address = __cvta_generic_to_shared(&place);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" :: "r"(address), "l"(&source) : "memory");
    }
    __device__ void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
    __device__ void finish(Stage&) { asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory"); }
#else
    static_assert(STAGES == 1);
    Chunk held[LOADS] = {};
    __device__ void load(int i, Chunk&, const Chunk& source) { copy_words(held[i], source); }
    __device__ void end_batch() {}
    __device__ void finish(Stage& stage) {
        each([&](int i, unsigned chunk) { copy_words(reinterpret_cast<Chunk*>(&stage)[chunk], held[i]); });
    }
#endif
};

// What a lane needs of a stage.
struct Weights {
    Pair words[4][2];  // [step][slot]
    Head heads[Tile::HELD];

    __device__ Weights(const Stage& stage) {
        const auto find = [&](Place place) -> const Hfq4Group& { return stage.groups[place.row][place.group]; };
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const unsigned* const own = find(Tile::fed(wave_lane(), i % 2)).nibbles + find_word(i / 2);
            words[i / 2][i % 2] = {own[0], own[16]};
        }
        for (int j = 0; j < Tile::HELD; ++j) heads[j] = find(Tile::held(wave_lane(), j)).head;
    }

    // Writes the wave's part of each row's product to `sums`.
    __device__ void multiply(const Digits& x, float* sums) const {
        Tile tile;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int step = i / 2, nibble = i % 2;
            Pair levels[2];
            for (int j = 0; j < 4; ++j) levels[j / 2][j % 2] = words[step][j / 2][j % 2] >> 4 * nibble & 0x0f0f0f0f;
            tile.add(nibble, levels, x.steps[step][nibble]);
        }
#pragma unroll
        for (int j = 0; j < Tile::HELD; ++j) {
            float sum = tile.get_result(wave_lane(), j) * x.unit * heads[j][0] + x.total * heads[j][1];
            sum += __shfl_xor(sum, Tile::PARTNER);
            sum += __shfl_xor(sum, 2 * Tile::PARTNER);
            if (Tile::leads_row(wave_lane())) sums[Tile::held(wave_lane(), j).row] = sum;
        }
    }
};

// Multiplies x by RMSNorm's weights, and leaves the sum of its squares for each 32 threads.
__device__ inline void weigh(Values& x, Values weights, float* squares) {
    float own = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) own += x[i] * x[i], x[i] *= weights[i];
    own = across_lanes<Sum>(own);
    if (threadIdx.x % 32 == 0) squares[threadIdx.x / 32] = own;
}

template <class FindBatch, class Store>
__device__ inline void multiply_rows(unsigned batches, const Input& input, int k, FindBatch find_batch, Store store) {
    __shared__ float partial[TURNS][BLOCK / LANES][AT_ONCE];
    const unsigned wave = broadcast(threadIdx.x / LANES), waves = blockDim.x / LANES;
    Stage* const ring = stages + wave * STAGES;
    Transfers transfers;
    const auto fetch = [&](Stage& stage, unsigned index) {
        if (index < batches) transfers.start(stage, find_batch(index), k / 256u * sizeof(Hfq4Group), wave);
        transfers.end_batch();
    };

    // Loads return in order, so only one batch is asked for before x has come.
    Values values(input.x);
#if NORM
    __shared__ float squares[BLOCK / 32];
    const Values norm_weights(input.weight);
#endif
    fetch(ring[0], blockIdx.x);
#if NORM
    weigh(values, norm_weights, squares);
#endif
    const unsigned exponent = find_exponent(values);
    for (int i = 1; i < STAGES; ++i) fetch(ring[i], blockIdx.x + i * gridDim.x);
    const Digits x(values, exponent);

    unsigned place = 0;
#pragma unroll 1
    for (unsigned index = blockIdx.x; index < batches;) {
        const unsigned first = index;
#pragma unroll 1
        for (int turn = 0; turn < TURNS && index < batches; ++turn, index += gridDim.x, place = (place + 1) % STAGES) {
            transfers.finish(ring[place]);
            sync_wave();
            const Weights weights(ring[place]);
            sync_wave();
            fetch(ring[place], index + STAGES * gridDim.x);
            weights.multiply(x, partial[turn][wave]);
        }
        sync_lds();
        const unsigned lane = threadIdx.x % 32;
#if NORM
        const float all_squares = across_lanes<Sum>(lane < blockDim.x / 32 ? squares[lane] : 0);
        const float factor = rsqrtf(__fdividef(all_squares, k) + input.eps);
#else
        const float factor = 1;
#endif
        // Each 32 threads add up a batch, four waves at a time.
#pragma unroll 1
        for (unsigned turn = threadIdx.x / 32; first + turn * gridDim.x < index; turn += blockDim.x / 32) {
            float sum = 0;
#pragma unroll
            for (unsigned i = 0; i < BLOCK / LANES; i += 4)
                if (i + lane / 8 < waves) sum += partial[turn][i + lane / 8][lane % 8];
            store(lane < 8 ? first + turn * gridDim.x : batches, lane % 8, across_lanes<Sum, 8>(sum) * factor);
        }
        sync_lds();
    }
}
