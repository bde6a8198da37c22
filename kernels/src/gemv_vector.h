// Rows of 4-bit weights times x on the vector units, for any k.
//
// A team of blockDim.x threads lies along k, DEPTH words each, so that a wave reads whole groups. Each thread keeps
// its share of x in registers, and the rows stream past in batches of AT_ONCE, through a ring of ROWS rows of
// registers. The batches are dealt out to all teams in turn, so the device reads the matrix from start to end.
// AT_ONCE neighbours swap sums until each has one row's, and only that lane needs the row's head. Waves meet in LDS
// at the end, so the stream has no barrier. While its first rows are on their way, the block prepares x once for all
// of its teams. A k that is longer than a team takes several such passes.
#pragma once
#include "activations.h"
#include "batch.h"

constexpr int STAGES = ROWS / AT_ONCE;  // batches in the ring
constexpr int TURNS = 128 / AT_ONCE;    // the batches of a team whose sums LDS can hold
static_assert(ROWS % AT_ONCE == 0 && AT_ONCE <= SHARE);

// A thread's words of a batch, and the head of its own row.
struct Loaded {
    Words words[AT_ONCE];
    Head head;

    template <class Batch>
    __device__ void load(const Batch& batch, unsigned groups, unsigned group) {
        const unsigned pitch = groups * sizeof(Hfq4Group), start = group * sizeof(Hfq4Group);
        const unsigned own = start + sizeof head + threadIdx.x % SHARE * sizeof(Words);
#pragma unroll
        for (int r = 0; r < AT_ONCE; ++r) words[r] = batch.template at<Words>(r, pitch, own);
        head = batch.template at<Head>(threadIdx.x % AT_ONCE, pitch, start);
    }
};

// gfx12 can ask for a wave's part of a batch with scalar instructions, which take no vector register.
template <class Batch>
__device__ inline void prefetch(const Batch& batch, unsigned groups, unsigned group) {
#if PREFETCH
    if (group + DEPTH > groups) return;
    const unsigned pitch = groups * sizeof(Hfq4Group), start = group * sizeof(Hfq4Group);
    const char* const row = &batch.template at<char>(0, pitch, 0) + start;
    for (int r = 0; r < AT_ONCE; ++r) __builtin_amdgcn_s_prefetch_data(row + r * batch.is_whole * pitch, DEPTH);
#endif
}

// A team's batches: first, first + stride, ... before `end`. find_batch(index) returns one.
template <class FindBatch>
struct Stream {
    const FindBatch find_batch;
    const unsigned first, stride, end;

    // Adds the products with the groups from `pass` on to the wave's `sums`. Returns the sum of those groups' squares.
    __device__ float multiply_pass(const Input& input, unsigned groups, unsigned pass, float* sums) const {
        __shared__ Summary summaries[BLOCK / SHARE];
        // Threads past the end of k repeat the last group, and drop what it gives.
        const unsigned count = min(groups - pass, blockDim.x / SHARE), group = min(threadIdx.x / SHARE, count - 1);
        const unsigned lane = threadIdx.x % 32;
        const auto load = [&](Loaded& loaded, unsigned index) { loaded.load(find_batch(index), groups, pass + group); };
        Activations activations(input, 32 * pass, 32 * count);
        Loaded ring[STAGES];
        const bool has_x = activations.await();
#pragma unroll
        for (int s = 0; s < STAGES; ++s) {
            ring[s] = {};
            if (has_x && first + s * stride < end) load(ring[s], first + s * stride);
        }
        activations.stash(summaries);
        sync_lds();

        Operand share[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) share[i] = read_operand(32 * group + lane % SHARE * DEPTH + i);
        const float unit = summaries[group].unit, total = summaries[group].total * (1.0f * AT_ONCE / SHARE);
        float squares = 0;
#if NORM
#pragma unroll
        for (int i = 0; i < BLOCK / SHARE; i += 32) {
            const float own = summaries[min(i + lane, count - 1)].squares;
            squares += i + lane < count ? own : 0;
        }
        squares = across_lanes<Sum>(squares);
#endif
#pragma unroll 1
        for (unsigned index = first; index < end;) {
#pragma unroll
            for (int s = 0; s < STAGES && index < end; ++s, index += stride, sums += AT_ONCE) {
                float products[AT_ONCE];
                multiply(ring[s].words, share, products);
                const float scale = ring[s].head[0] * unit, offset = ring[s].head[1] * total;
                const unsigned later = index + STAGES * stride;
                if (later < end) load(ring[s], later);
                if (later + stride < end) prefetch(find_batch(later + stride), groups, uniform(pass + group));
                const float part = scale * sums_across_lanes(products) + offset;
                const float sum = across_lanes<Sum, AT_ONCE>(threadIdx.x / SHARE < count ? part : 0);
                if (lane < AT_ONCE) sums[lane] = pass ? sums[lane] + sum : sum;
            }
        }
        sync_lds();
        return squares;
    }
};

template <class FindBatch, class Store>
__device__ inline void multiply_rows(unsigned batches, const Input& input, int k, FindBatch find_batch, Store store) {
    __shared__ float partial[BLOCK / 32][TURNS * AT_ONCE];
    const unsigned groups = k / 256u, team = broadcast(threadIdx.y), teams = gridDim.x * blockDim.y;
    const unsigned team_waves = blockDim.x / 32;
    const auto team_sums = partial + team * team_waves;
#pragma unroll 1
    for (unsigned start = blockIdx.x; start < batches; start += TURNS * teams) {
        const unsigned end = min(batches, start + TURNS * teams);
        const Stream<FindBatch> stream = {find_batch, start + team * gridDim.x, teams, end};
        float squares = 0;
        unsigned pass = 0;
#pragma unroll 1
        do squares += stream.multiply_pass(input, groups, pass, team_sums[threadIdx.x / 32]);
        while ((pass += blockDim.x / SHARE) < groups);
#if NORM
        const float factor = rsqrtf(__fdividef(squares, k) + input.eps);
#else
        const float factor = 1;
#endif
        const unsigned first_slot = __shfl((int)threadIdx.x, 0, 32);
#pragma unroll 1
        for (unsigned wave_slot = first_slot; wave_slot < TURNS * AT_ONCE; wave_slot += blockDim.x) {
            if (stream.first + wave_slot / AT_ONCE * teams >= batches) break;
            const unsigned slot = wave_slot + threadIdx.x % 32;
            const unsigned index = stream.first + slot / AT_ONCE * teams;
            float sum = 0;
            if (index < batches) {
#pragma unroll 4
                for (unsigned i = 0; i < team_waves; ++i) sum += team_sums[i][slot];
            }
            store(index, slot % AT_ONCE, sum * factor);
        }
    }
}
