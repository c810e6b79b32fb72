#pragma once

#include <narrow_float.h>

MSOPS_SIM_NARROW_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16, 8)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
