// How a wave multiplies 8 rows of its groups by x, on the matrix cores for bytes.
//
// A group of x becomes whole numbers of 30 bits, in four signed digits of a byte. A tile has a row for each group and
// digit, and a column for each row and group of the weights, so only the sums on its diagonal are of use. Even so a
// word takes two masks and a shift, where dot products take six instructions more, and the cores add up the lanes.
//
// A lane feeds one digit of one quarter of a group of x, and that quarter of two Places of the weights. A quarter is
// eight words, which take four steps.
#pragma once
#include "batch.h"
#include "wave.h"

struct Place {
    int row, group;
};

using Pair = Pack<unsigned, 2>;  // a step's words: one of each half of a group

#ifdef __HIP_PLATFORM_NVIDIA__
#include "mma.h"

// m16n8k32, with the weights as its 16 rows. A lane gets the sums of two digits.
struct Tile {
    static constexpr int QUARTER = 1, DIGIT = 4, GROUP = 16;  // the lanes from one of each to the next
    static constexpr int QUARTER_WORDS = 1, STEP_WORDS = 4;   // the same in a group's words
    static constexpr int HELD = 1;                            // results of a lane
    static constexpr int SHARES = 2;                          // lanes that share the digits of one result
    static constexpr int PARTNER = 1;                         // a row's results are in lanes l ^ (PARTNER * 0 to 3)
    __device__ static Place fed(int lane, int slot) { return {lane / 4, slot}; }
    __device__ static Place held(int lane, int) { return {lane / 4, lane % 4 / 2}; }
    __device__ static bool leads_row(int lane) { return lane % 4 == 0; }
    int sums[2][4] = {};  // the low and the high nibbles do not wait for each other

    __device__ void add(int nibble, const Pair (&weights)[2], Pair digits) {
        mma(sums[nibble], weights[0][0], weights[1][0], weights[0][1], weights[1][1], digits[0], digits[1]);
    }
    __device__ float get_result(int lane, int) const {
        const auto join = [&](int i) { return sums[0][i] + sums[1][i] + 256 * (sums[0][i + 1] + sums[1][i + 1]); };
        return (lane & 2 ? join(2) : join(0)) * (lane & 1 ? 65536.0f : 1.0f);
    }
};
#else
// MFMA 16x16x32, once for each four rows. A lane gets the sums of all four digits, if its quarter equals its group.
struct Tile {
    static constexpr int QUARTER = 16, DIGIT = 1, GROUP = 4;
    static constexpr int QUARTER_WORDS = 4, STEP_WORDS = 1;
    static constexpr int HELD = 2, SHARES = 1;
    static constexpr int PARTNER = QUARTER + GROUP;
    __device__ static Place fed(int lane, int slot) { return {4 * slot + lane % 4, lane / 4 % 4}; }
    __device__ static Place held(int lane, int j) { return fed(lane, j); }
    __device__ static bool leads_row(int lane) { return lane < 4; }
    Vector<int, 4> sums[2] = {};

    __device__ void add(int, const Pair (&weights)[2], Pair digits) {
        const long long a = bits_as<long long>(digits);
        for (int j = 0; j < 2; ++j)
            sums[j] = __builtin_amdgcn_mfma_i32_16x16x32_i8(a, bits_as<long long>(weights[j]), sums[j], 0, 0, 0);
    }
    __device__ float get_result(int, int j) const {
        return (sums[j][0] + 256 * sums[j][1]) + (sums[j][2] + 256 * sums[j][3]) * 65536.0f;
    }
};
#endif

constexpr int WAVE_GROUPS = LANES / 16;

__device__ inline int wave_lane() { return threadIdx.x % LANES; }

// Returns the first of the two words that a lane feeds in a step. The second is 16 further.
__device__ inline int find_word(int step) {
    return step * Tile::STEP_WORDS + wave_lane() / Tile::QUARTER % 4 * Tile::QUARTER_WORDS;
}

// The 16 values of x that a lane prepares: those that meet its words in the step that has the number of its digit.
struct Values {
    Pack<float, 8> halves[2];

    __device__ Values(const float* x) {
        const int group = threadIdx.x / LANES * WAVE_GROUPS + wave_lane() / Tile::GROUP % WAVE_GROUPS;
        const unsigned word = 32 * group + find_word(wave_lane() / Tile::DIGIT % 4);
        for (int i = 0; i < 2; ++i) halves[i] = at_offset<Pack<float, 8>>(x, 32 * (word + 16 * i));
    }

    __device__ float& operator[](int i) { return halves[i / 8][i % 8]; }
};

// Over the 16 lanes of a group, in all of them.
template <class Op>
__device__ inline float across_group(float value) {
#pragma unroll
    for (int i = 0; i < 4; ++i) value = Op()(value, __shfl_xor(value, (i < 2 ? Tile::DIGIT : Tile::QUARTER) << i % 2));
    return value;
}

// Returns the bits of the largest power of two in the lane's group.
__device__ inline unsigned find_exponent(Values& x) {
    float top = 0x1p-90f;
#pragma unroll
    for (int i = 0; i < 16; ++i) top = fmaxf(top, fabsf(x[i]));
    return __float_as_uint(across_group<Max>(top)) & 0x7f800000;
}

// What a lane feeds of x, and what it needs to scale its results.
struct Digits {
    Pair steps[4][2];   // [step][nibble]
    float unit, total;  // of the group whose results the lane holds: the value of a 1, and its share of the sum of x

    __device__ Digits(Values& x, unsigned exponent) {
        total = 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) total += x[i];
        split(x, __uint_as_float(((254 + 29u) << 23) - exponent));
        swap_digits_for_steps();
        const int owner = Tile::held(wave_lane(), 0).group * Tile::GROUP;
        unit = __shfl(__uint_as_float(exponent), owner) * 0x1p-29f;
        total = __shfl(across_group<Sum>(total), owner) / Tile::SHARES;
    }

    // Fills steps[d] with digit d of the lane's own values. The low nibbles meet the even ones.
    __device__ void split(Values& x, float factor) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int half = i % 2, nibble = i / 2;
            unsigned numbers[4];
#pragma unroll
            for (int j = 0; j < 4; ++j)  // a digit from 128 on becomes negative, and carries
                numbers[j] = (__float2int_rn(x[8 * half + 2 * j + nibble] * factor) + 0x808080) ^ 0x808080;
#pragma unroll
            for (int d = 0; d < 4; d += 2) {
                const unsigned front = pick_bytes(numbers[0], numbers[1], d, d + 4, d + 1, d + 5);
                const unsigned back = pick_bytes(numbers[2], numbers[3], d, d + 4, d + 1, d + 5);
                steps[d][nibble][half] = pick_bytes(front, back, 0, 1, 4, 5);
                steps[d + 1][nibble][half] = pick_bytes(front, back, 2, 3, 6, 7);
            }
        }
    }

    // Transposes among four lanes, so that each has one digit of all four steps.
    __device__ void swap_digits_for_steps() {
#pragma unroll
        for (int bit = 1; bit < 4; bit *= 2) {
            const bool is_upper = wave_lane() & bit * Tile::DIGIT;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (i / 4 & bit) continue;
                unsigned &low = steps[i / 4][i / 2 % 2][i % 2], &high = steps[i / 4 + bit][i / 2 % 2][i % 2];
                const unsigned theirs = __shfl_xor((int)(is_upper ? low : high), bit * Tile::DIGIT);
                low = is_upper ? theirs : low;
                high = is_upper ? high : theirs;
            }
        }
    }
};
