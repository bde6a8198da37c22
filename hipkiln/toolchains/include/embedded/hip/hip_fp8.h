// Storage types alone: convert with the __builtin_amdgcn_cvt_*_fp8 built-ins, or build with hipcc.
#pragma once
#include <hip/hip_bf16.h>

typedef unsigned char __hip_fp8_storage_t;
typedef unsigned short __hip_fp8x2_storage_t;
typedef unsigned int __hip_fp8x4_storage_t;
