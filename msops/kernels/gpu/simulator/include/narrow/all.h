// One 16-bit floating type. cuda_fp16.h and cuda_bf16.h each include this folder, after they
// define:
//
//   Narrow, Narrow2                  the type and its pair
//   NarrowRaw, Narrow2Raw            their bits
//   MSOPS_SIM_FORMAT                 its name in library.h
//   MSOPS_SIM_NAME(before, after)    a function's name, with the type's word in the middle

#include "type.h"
#ifdef MSOPS_SIM_NARROW_ARITHMETIC
#include "arithmetic.h"
#endif
#ifdef MSOPS_SIM_NARROW_FUNCTIONS
#include "functions.h"
#endif
#ifdef MSOPS_SIM_NARROW_ROUNDING
#include "rounding.h"
#endif

#undef Narrow
#undef Narrow2
#undef NarrowRaw
#undef Narrow2Raw
#undef MSOPS_SIM_FORMAT
#undef MSOPS_SIM_NAME
