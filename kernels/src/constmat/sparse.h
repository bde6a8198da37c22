// For code that spells out each product. A block is LANES threads along the columns, times the parts that share the
// matrix. Each part is whole waves, so that they do not diverge.
#pragma once
#include "columns.h"

struct Thread {
    const Real* b;
    Real* c;
    const int ldb, ldc, part = uniform(threadIdx.y) + blockIdx.x % SPREAD;
    bool inside;

    // A thread past the end repeats the last columns until the barriers are over.
    __device__ Thread(ARGUMENTS) : ldb(ldb), ldc(ldc) {
        const unsigned column = (blockIdx.x / SPREAD * LANES + threadIdx.x) * WIDTH;
        inside = column < n;
        this->b = b + (inside ? column : n - WIDTH);
        this->c = c + (inside ? column : n - WIDTH);
    }

    __device__ const Real* in(int row) const { return b + (long long)row * ldb; }
    __device__ Real* out(int row) const { return c + (long long)row * ldc; }
    __device__ Columns& shared(int slot) const { return lds[slot * LANES + threadIdx.x]; }
};
