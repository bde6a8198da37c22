#pragma once
#include <cuda_fp8.h>

typedef __nv_fp8_storage_t __hip_fp8_storage_t;
typedef __nv_fp8_e4m3 __hip_fp8_e4m3;
typedef __nv_fp8_e5m2 __hip_fp8_e5m2;
