// Depthwise convolution of float16 or bfloat16 with nothing staged: cells convert as they load.
#define CELLS_ARE_HALVES
#include "depthwise.cpp"
