// Turns each head's pairs (i, i + dim / 2) in place. Token t is at position start + t. A thread has one i for every
// fourth head, so that one angle serves many. The angle is reduced in f64: in f32 it is off by 0.01 at position
// 100,000.
#include <hip/hip_runtime.h>

extern "C" __global__ void __launch_bounds__(256)
rope(float* x, int tokens, int heads, int dim, int start, float theta) {
    const int half = dim / 2, i = blockIdx.y * 64 + threadIdx.x;
    if (i >= half) return;
    const double turns = ((double)start + blockIdx.x) * exp2(-log2((double)theta) * i / half) / (2 * M_PI);
    float sine, cosine;
    sincospif(2 * (float)(turns - rint(turns)), &sine, &cosine);
    x += (size_t)blockIdx.x * heads * dim + i;
    for (int head = threadIdx.y; head < heads; head += 4) {
        float* const pair = x + (size_t)head * dim;
        const float a = pair[0], b = pair[half];
        pair[0] = a * cosine - b * sine;
        pair[half] = a * sine + b * cosine;
    }
}
