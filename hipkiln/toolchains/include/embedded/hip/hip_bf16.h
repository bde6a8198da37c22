// The bf16 types and their conversions. Arithmetic goes through float.
#pragma once

struct __hip_bfloat16 {
    __bf16 value;
    __hip_bfloat16() = default;
    __device__ __hip_bfloat16(float x) : value(x) {}
    __device__ operator float() const { return value; }
};
struct alignas(4) __hip_bfloat162 {
    __hip_bfloat16 x, y;
};

__device__ inline __hip_bfloat16 __float2bfloat16(float x) { return x; }
__device__ inline float __bfloat162float(__hip_bfloat16 x) { return x; }
__device__ inline __hip_bfloat162 __float22bfloat162_rn(float2 v) { return {v.x, v.y}; }
__device__ inline float2 __bfloat1622float2(__hip_bfloat162 v) { return {float(v.x), float(v.y)}; }
__device__ inline unsigned short __bfloat16_as_ushort(__hip_bfloat16 x) { return __builtin_bit_cast(unsigned short, x); }
__device__ inline __hip_bfloat16 __ushort_as_bfloat16(unsigned short x) { return __builtin_bit_cast(__hip_bfloat16, x); }
