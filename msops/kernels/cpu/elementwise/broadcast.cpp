// Runs a generated chain over whole tensors, on the thread pool. One library serves every chain.
#include "../loops/axes.h"
#include "chain.h"

using namespace msops;

// The output's shape has at least two axes, and each operand's last stride is 0 or its item size.
struct Broadcast {
  uintptr_t function;
  int64_t inputs, operands;
  int64_t rank, size;
  const int64_t* sizes;
  const int64_t* byte_strides;  // `rank` of them for each operand.
  int64_t grain;
};

// A range of elements goes to the chain as the rest of a row, blocks of whole rows, and a start:
//
//   . . . . a a a
//   b b b b b b b
//   b b b b b b b
//   c c . . . . .
MSOPS_KERNEL(elementwise, const Broadcast& plan, const Buffers& buffers) {
  const auto function = reinterpret_cast<chain::Function>(plan.function);
  const axes::Shape shape{plan.rank, plan.size, plan.sizes};
  const int64_t row_axis = plan.rank - 2, width = shape.last();
  parallel_ranges(plan.size, plan.grain, [&](int64_t begin, int64_t end, int) {
    chain::Operand operands[chain::kMostOperands];
    while (begin < end) {
      const axes::Position position(shape, begin);
      for (int64_t index = 0; index < plan.operands; ++index) {
        const int64_t* const strides = plan.byte_strides + index * plan.rank;
        void* const array =
            index < plan.inputs ? buffers.inputs[index] : buffers.outputs[index - plan.inputs];
        operands[index] = {static_cast<char*>(array) + position.offset(strides), strides[row_axis],
                           strides[row_axis + 1] == 0 && index < plan.inputs};
      }
      const int64_t count = min(width - position.column(), end - begin);
      const int64_t rows_left = plan.sizes[row_axis] - position[row_axis];
      const int64_t rows = count < width ? 1 : min(rows_left, (end - begin) / width);
      function(operands, rows, count);
      begin += rows * count;
    }
  });
  return 0;
}
