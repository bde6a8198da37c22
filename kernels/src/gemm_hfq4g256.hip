// Y = X A^T, with X in f16 and A in 4-bit groups. fragments.h has the lane layouts.
//
// A block makes BATCH rows of Y for ROWS rows of A. X goes through the pipeline of panel.h. A comes a whole group
// ahead, because it comes from further away. It stays packed in LDS, where it costs a quarter of the traffic, and a
// word becomes a chunk of f16 in the lane that feeds it. So that no word is converted twice, each wave takes the whole
// batch: WAVES_ACROSS waves share out the rows of A, and WAVES_DEEP layers of those share out the steps of k.
// With more than one block along z, each takes every so many groups into a Y of its own, and `add_slices` follows.
#include "panel.h"

constexpr int LAYER = WAVES_ACROSS * LANES, THREADS = WAVES_DEEP * LAYER, WAVE_ROWS = ROWS / WAVES_ACROSS;
constexpr int STRIDE = WAVES_DEEP * Unit::STEP;  // chunks from a wave's step to its next
constexpr int PANELS = 256 / DEPTH;              // of X, in a group
constexpr int UNROLLED = Unit::STEP > 1 ? CHUNKS : 1;
static_assert(WAVES_DEEP == 1 || (THREADS & (THREADS - 1)) == 0);
static_assert(EARLY_STEPS <= 1);  // the steps of a turn that start before the next panel is asked for
using Two = Pack<unsigned, 2>;

// A group of hfq4.h is 17 Twos: its head, and then its nibbles. In LDS its pitch puts each lane in a bank of its own.
constexpr int PITCH = 16 + Unit::ROW_LANES / 2;
using Groups = Two[ROWS][PITCH];

template <int Batch>
struct Shared {
    Stage<Batch> x[STAGES];
    Groups a[2];
};
extern __shared__ Chunk lds[];

// One group of each of the block's rows, on its way to LDS. Sixteen neighbours take a row's nibbles, and a thread
// takes a row's head. That becomes the scale and the weight of level 8, as pairs of f16: a group's zero is its largest
// weight, so rounding that would give all of them its error. Rows past the end repeat the last one.
struct Weights {
    static constexpr int LOADS = 16 * ROWS / THREADS;
    static_assert(ROWS <= THREADS && 16 * ROWS % THREADS == 0);
    const Two* const a;
    const unsigned pitch, last_row;
    Two nibbles[LOADS], head;

    __device__ static unsigned row(int load) { return threadIdx.x / 16 + load * (THREADS / 16); }

    __device__ void fetch(int group) {
        const unsigned last = last_row * pitch, own = sizeof(Two) * (1 + threadIdx.x % 16);
        const unsigned first = pin(row(0) * pitch + own);  // or each load's offset would hold a register for good
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const unsigned offset = min(first + i * (THREADS / 16) * pitch, last + own);
            copy_words(nibbles[i], at_offset<Two>(a + 17 * group, offset));
        }
        copy_words(head, at_offset<Two>(a + 17 * group, min((unsigned)threadIdx.x % ROWS * pitch, last)));
    }

    __device__ void stash(Groups& groups) const {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) copy_words(groups[row(i)][1 + threadIdx.x % 16], nibbles[i]);
        const float scale = __uint_as_float(head[0]), middle = fmaf(8, scale, __uint_as_float(head[1]));
        if (threadIdx.x < ROWS) groups[threadIdx.x][0] = {to_halves(scale), to_halves(middle)};
    }

    __device__ static unsigned to_halves(float value) { return bits_as<unsigned>(__float2half2_rn(value)); }
};

// Each byte goes to the mantissas of 1024 and 64, where a mask leaves its low and its high nibble as whole numbers.
__device__ inline Chunk dequantise(unsigned word, Two head) {
    Chunk weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const __half2 biased = bits_as<__half2>(pick_bytes(0x5464, word, 4 + i, 0, 4 + i, 1) & 0xfff0ff0f);
        const __half2 levels = __hsub2(biased, bits_as<__half2>(0x54806408));  // 1032 and 72
        weights[i] = bits_as<unsigned>(__hfma2(levels, bits_as<__half2>(head[0]), bits_as<__half2>(head[1])));
    }
    return weights;
}

// Adds up the layers, through the LDS that the pipelines are done with. In each round, two layers give each other half
// of the sums that they still have. Returns the row of the batch from which the top of the product has the whole sums.
template <int Distance = 1, int Batch>
__device__ inline int join_layers(Product<Batch, WAVE_ROWS>& product, int layer) {
    if constexpr (Distance < WAVES_DEEP) {
        constexpr int HALF = Batch / Distance / 2;
        static_assert(sizeof(float) * WAVES_DEEP * HALF * ROWS <= sizeof(Shared<Batch>) && HALF % Unit::A_ROWS == 0);
        const bool is_lower = layer & Distance;
        float* own = reinterpret_cast<float*>(lds) + threadIdx.x;
        const float* other = reinterpret_cast<float*>(lds) + (threadIdx.x ^ Distance * LAYER);
        product.template swap_halves<2 * HALF>(is_lower);
        sync_lds();
        product.template each<HALF, 2 * HALF>([&](int, int, float sum) { *own = sum, own += THREADS; });
        sync_lds();
        product.template each<0, HALF>([&](int, int, float& sum) { sum += *other, other += THREADS; });
        return is_lower * HALF + join_layers<2 * Distance>(product, layer);
    } else {
        return 0;
    }
}

template <int Batch>
__device__ __forceinline__ void multiply(const Two* a, const Chunk* x, float* y, int m, int k, int batch) {
    Shared<Batch>& shared = *reinterpret_cast<Shared<Batch>*>(lds);
    const int groups = k / 256u, slices = gridDim.z, top = blockIdx.y * BATCH, left = blockIdx.x * ROWS;
    const int layer = WAVES_DEEP > 1 ? wave_index() / WAVES_ACROSS : 0;
    const int wave_left = wave_index() % WAVES_ACROSS * WAVE_ROWS;
    Weights weights{a + (size_t)left * groups * 17, groups * 136u, min(m - 1u - left, (unsigned)ROWS)};
    weights.fetch(blockIdx.z);
    Panel<Batch, THREADS> panel(x, top, batch, k);
    panel.begin(shared.x[0], 32 * blockIdx.z);
    close_turn();
    // Asks for a panel. Its number counts from a group's first, and on into the block's later groups.
    const auto advance = [&](Stage<Batch>& spare, int group, int number) {
        const int own_group = group + number / PANELS * slices, first = 32 * own_group + number % PANELS * CHUNKS;
        // Loads to registers are made in vain, because AMD's compiler would put off the products beyond a branch.
        const bool exists = number < PANELS || own_group < groups;
        panel.advance(spare, exists || !LAG ? first : 0, exists || LAG);
        close_turn();
    };
#pragma unroll
    for (int i = 1; i < AHEAD; ++i) advance(shared.x[i - LAG], blockIdx.z, i);

    Product<Batch, WAVE_ROWS> product;
    unsigned first_stage = 0;  // of this group's panels
#pragma unroll 1
    for (int group = blockIdx.z, half = 0; group < groups; group += slices, half ^= 1) {
        weights.stash(shared.a[half]);
        if (group + slices < groups) weights.fetch(group + slices);
        Two heads[product.B_SLOTS];
#pragma unroll
        for (int p = 0; p < PANELS; ++p) {
            const auto read_x = [&](Place tile, Place own) {
                return *shared.x[(first_stage + p) % STAGES].find(tile, {own.row, own.chunk + layer * Unit::STEP});
            };
            const auto read_a = [&](Place tile, Place own, int slot) {
                const Two* const row = shared.a[half][tile.row] + (wave_left + own.row) * PITCH;
                const auto* const words = reinterpret_cast<const unsigned*>(row + 1) + own.chunk + layer * Unit::STEP;
                if (p == 0 && tile.chunk == 0) copy_words(heads[slot], row[0]);
                return dequantise(words[p * CHUNKS + tile.chunk], heads[slot]);
            };
            await_turn();
            if (EARLY_STEPS) product.add(0, read_x, read_a);
            advance(shared.x[(first_stage + p + STAGES - 1) % STAGES], group, p + AHEAD);
#pragma unroll UNROLLED
            for (int chunk = EARLY_STEPS * STRIDE; chunk < CHUNKS; chunk += STRIDE) product.add(chunk, read_x, read_a);
        }
        if constexpr (PANELS % STAGES) first_stage = (first_stage + PANELS) % STAGES;
    }
    const int wave_top = top + join_layers(product, layer);
    y += ((size_t)blockIdx.z * batch + wave_top) * m + left + wave_left;
    product.template store<Batch / WAVES_DEEP>(y, m, batch - wave_top, m - left - wave_left);
}

extern "C" __global__ void __launch_bounds__(THREADS)
gemm_hfq4g256(const Two* __restrict__ a, const Chunk* __restrict__ x, float* __restrict__ y, int m, int k, int batch) {
#ifdef SMALL_BATCH  // for a variant that takes every batch
    if (batch - blockIdx.y * BATCH <= SMALL_BATCH) return multiply<SMALL_BATCH>(a, x, y, m, k, batch);
#endif
    multiply<BATCH>(a, x, y, m, k, batch);
}
