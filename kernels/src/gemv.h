// Rows of 4-bit weights times x, by a grid that just fills the device. Each of the two headers has its own layout.
//
// Both define multiply_rows(batches, input, k, find_batch, store). find_batch(index) returns a Batch, and
// store(index, r, sum) gets the sum of its place r. Neighbours get neighbouring places, and whole 32s of threads make
// the call, so some get an index past the end.
#pragma once
#if CORES
#include "gemv_cores.h"
#else
#include "gemv_vector.h"
#endif

#ifdef __HIP_PLATFORM_NVIDIA__  // it counts blocks for an SM, which has four such units
#define GEMV extern "C" __global__ void __launch_bounds__(BLOCK, 4 * 32 * WAVES_PER_EU / BLOCK)
#else
#define GEMV extern "C" __global__ void __launch_bounds__(BLOCK) __attribute__((amdgpu_waves_per_eu(WAVES_PER_EU)))
#endif
