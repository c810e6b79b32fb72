// How a generated elementwise function is called: by broadcast.cpp on whole tensors, and by a
// convolution or a matrix product on each of its tiles.
#pragma once

#include <msops/kernel.h>

namespace chain {

constexpr int kMostOperands = 32;  // The generated code asserts that it has no more.

// Rows of contiguous elements, or of one element that stands for the whole row.
struct Operand {
  void* data;
  int64_t row_bytes;
  bool repeats;
};

// `operands` are the inputs, then the outputs. An output may be exactly an input's memory.
using Function = void (*)(const Operand* operands, int64_t rows, int64_t count);

}  // namespace chain
