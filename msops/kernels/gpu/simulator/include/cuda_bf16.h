#pragma once

#include "cuda_fp16.h"  // As NVIDIA's does.

#define Narrow __nv_bfloat16
#define Narrow2 __nv_bfloat162
#define NarrowRaw __nv_bfloat16_raw
#define Narrow2Raw __nv_bfloat162_raw
#define MSOPS_SIM_FORMAT msops_sim::kBfloat16
#define MSOPS_SIM_NAME(before, after) before##bfloat16##after
#include "narrow/all.h"

inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
