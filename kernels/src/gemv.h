// A block multiplies ROWS rows of 4-bit weights by x. Its threads lie along k, DEPTH words each, so that a wave reads
// whole groups. Each keeps its 8 DEPTH values of x in registers for all of the rows, and takes those AT_ONCE at a
// time. AT_ONCE neighbours then swap sums until each has one row's, and only that lane needs the row's head.
#pragma once
#include "hfq4.h"
#include "share.h"
#include "wave.h"

#ifdef __HIP_PLATFORM_NVIDIA__  // it counts blocks for an SM, which has four such units
#define GEMV extern "C" __global__ void __launch_bounds__(BLOCK, 4 * 32 * WAVES_PER_EU / BLOCK)
#else
#define GEMV extern "C" __global__ void __launch_bounds__(BLOCK) __attribute__((amdgpu_waves_per_eu(WAVES_PER_EU)))
#endif

// A block's rows, from row `first` of each matrix in turn. Those past the end repeat the last, and are not to be
// stored.
template <int Matrices = 1>
struct Rows {
    const char* starts[Matrices];
    const unsigned pitch, count;  // of one matrix

    __device__ Rows(const Pack<const Hfq4Group*, Matrices>& matrices, int first, int m, int k)
        : pitch(k / 256u * sizeof(Hfq4Group)), count(min(m - first, ROWS / Matrices)) {
        for (int i = 0; i < Matrices; ++i)
            starts[i] = reinterpret_cast<const char*>(matrices[i]) + (size_t)first * pitch;
    }

    // What lies so many bytes into row first + r. Offsets of 32 bits keep the addresses cheap.
    template <class Type>
    __device__ const Type* at(unsigned first, unsigned r, unsigned offset) const {
        const unsigned place =
            min(first / Matrices * pitch + offset + r / Matrices * pitch, (count - 1) * pitch + offset);
        return reinterpret_cast<const Type*>((r % Matrices ? starts[Matrices - 1] : starts[0]) + place);
    }
};

constexpr int SHARE = 32 / DEPTH, STRIDE = BLOCK / SHARE;  // threads for a group, and groups for a tile of k
using Head = Pack<float, 2>;

// Threads past the end of k repeat the last group, and drop what it gives.
__device__ inline unsigned group_in(unsigned tile, unsigned groups) {
    return min(tile + threadIdx.x / SHARE, groups - 1);
}

#ifdef STAGES
#include "ring.h"
#else
// A thread's words of AT_ONCE rows, and the head of its own row. They are loaded one turn of the loop ahead, or
// NVIDIA's compiler would put each load just before its use.
template <class Rows>
struct Feed {
    const Rows& rows;
    const unsigned groups;
    Words words[AT_ONCE];
    Head head;

    __device__ Feed(const Rows& rows, unsigned groups) : rows(rows), groups(groups) { load(0, 0); }
    __device__ void begin(unsigned, int) {}
    __device__ void end(unsigned tile, int first) {
        const bool is_last = first + AT_ONCE == ROWS;
        if (!is_last || tile + STRIDE < groups) load(is_last ? tile + STRIDE : tile, is_last ? 0 : first + AT_ONCE);
    }
    __device__ void load(unsigned tile, int first) {
        const unsigned offset = group_in(tile, groups) * sizeof(Hfq4Group);
#pragma unroll
        for (int r = 0; r < AT_ONCE; ++r)
            words[r] = *rows.template at<Words>(first, r, offset + sizeof head + threadIdx.x % SHARE * sizeof(Words));
        head = *rows.template at<Head>(first, threadIdx.x % AT_ONCE, offset);
    }
};
#endif

// Thread r of the first ROWS gets the product of row r.
template <int Matrices>
__device__ inline float rows_times(const Rows<Matrices>& rows, const float* __restrict__ x, int k) {
    static_assert(ROWS <= 32 && ROWS % AT_ONCE == 0 && AT_ONCE <= SHARE && AT_ONCE % Matrices == 0);
    const unsigned groups = k / 256u, lane = threadIdx.x % 32;
    Feed<Rows<Matrices>> feed(rows, groups);
    float result = 0;
#pragma unroll 1
    for (unsigned tile = 0; tile < groups; tile += STRIDE) {
        // A copy, so that it comes in wide loads.
        const Floats mine = reinterpret_cast<const Floats*>(x)[group_in(tile, groups) * SHARE + lane % SHARE];
        const Share share(mine);
        const float total = across_lanes<Sum, 1, AT_ONCE>(share.total);
#ifdef PREFETCH  // gfx12 can ask for the next tile with a scalar instruction, which takes no vector register
        if (const unsigned ahead = uniform(group_in(tile, groups)) + STRIDE; ahead + DEPTH <= groups)
            for (int r = 0; r < ROWS; ++r)
                __builtin_amdgcn_s_prefetch_data(rows.template at<char>(0, r, ahead * sizeof(Hfq4Group)), DEPTH);
#endif
#pragma unroll 1
        for (int first = 0; first < ROWS; first += AT_ONCE) {
            float sums[AT_ONCE];
            feed.begin(tile, first);
            const Head head = feed.head;
            share.times(feed.words, sums);
            feed.end(tile, first);
            const float part = head[0] * sums_across_lanes(sums) + head[1] * total;
            const float sum = across_lanes<Sum, AT_ONCE, ROWS>(tile + threadIdx.x / SHARE < groups ? part : 0);
            if (lane % ROWS - first < AT_ONCE) result += sum;
        }
    }
    result = across_lanes<Sum, ROWS>(result);
    if constexpr (BLOCK > 32) {
        __shared__ float partial[BLOCK / 32][ROWS];
        if (lane < ROWS) partial[threadIdx.x / 32][lane] = result;
        __syncthreads();
        if (threadIdx.x < ROWS)
            for (int i = 1; i < BLOCK / 32; ++i) result += partial[i][threadIdx.x];
    }
    return result;
}
