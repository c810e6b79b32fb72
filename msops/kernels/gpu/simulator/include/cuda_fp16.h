#pragma once

#include <narrow_float.h>

MSOPS_SIM_NARROW_FLOAT(__half, __half2, half, 5)
using half = __half;
using half2 = __half2;
