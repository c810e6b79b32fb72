// Calls a fused elementwise chain on a box of results while that is in the cache. The chain is
// compiled apart, and takes only rows that are contiguous, so this cuts a box into such rows.
#pragma once

#include "../elementwise/chain.h"
#include "basics.h"

namespace {

// The chain that follows a product. Its input 0 is the product, and the others are the extras.
struct ChainCall {
  int64_t function;     // The address of a chain::Function, or 0 if no chain follows.
  int64_t first_extra;  // Its place among the launch's inputs.
  int64_t extras, rank;
  const int64_t* item_bytes;  // For each extra.
  const int64_t* strides;     // For each extra, `rank` of them in elements: 0 where it broadcasts.

  const int64_t* strides_of(int64_t extra) const { return strides + extra * rank; }
  const char* element(const Buffers& buffers, int64_t extra, int64_t offset) const {
    return buffers.input<char>(first_extra + extra) + offset * item_bytes[extra];
  }
};

// One box, as each of a chain's operands holds it. Axes are listed with the output's fastest last.
class ChainBox {
 public:
  static constexpr int kAxes = 5;
  using Axes = int64_t[kAxes];

  explicit ChainBox(const Axes& size) {
    for (int axis = 0; axis < kAxes; ++axis) size_[axis] = size[axis];
  }

  // Call it for each input in order, then for the output. Strides count elements.
  void add(const void* data, int64_t item_bytes, const Axes& stride) {
    Strided& operand = operands_[count_++];
    operand.data = static_cast<char*>(const_cast<void*>(data));
    operand.item_bytes = item_bytes;
    for (int axis = 0; axis < kAxes; ++axis) operand.step[axis] = stride[axis] * item_bytes;
  }

  MSOPS_NOINLINE void run(const ChainCall& call) {
    join_axes();
    if (size_[kAlong] < kShortestRow && size_[kDown] > size_[kAlong]) swap_axes(kDown, kAlong);
    const auto function = reinterpret_cast<chain::Function>(call.function);
    int64_t gathered_bytes = 0;
    for (int i = 0; i < count_; ++i) {
      if (is_gathered(operands_[i])) gathered_bytes += operands_[i].item_bytes;
    }
    chain::Operand plane[chain::kMostOperands];
    for (int64_t a = 0; a < size_[0]; ++a) {
      for (int64_t b = 0; b < size_[1]; ++b) {
        for (int64_t c = 0; c < size_[2]; ++c) {
          for (int i = 0; i < count_; ++i) {
            const int64_t* step = operands_[i].step;
            plane[i] = {operands_[i].data + a * step[0] + b * step[1] + c * step[2], step[kDown],
                        step[kAlong] == 0 && size_[kAlong] > 1};
          }
          if (gathered_bytes) {
            run_gathered(function, plane, kRoomBytes / gathered_bytes);
          } else {
            function(plane, size_[kDown], size_[kAlong]);
          }
        }
      }
    }
  }

 private:
  static constexpr int kDown = kAxes - 2,
                       kAlong = kAxes - 1;    // The rows of a call, and their cells.
  static constexpr int64_t kShortestRow = 4;  // Shorter ones cost more than gathering does.
  static constexpr int64_t kRoomBytes = 8192;

  struct Strided {
    char* data;
    int64_t item_bytes;
    Axes step;  // In bytes.
  };

  bool is_gathered(const Strided& operand) const {
    const int64_t step = operand.step[kAlong];
    return size_[kAlong] > 1 && step != 0 && step != operand.item_bytes;
  }

  void swap_axes(int first, int second) {
    const auto swap = [=](Axes& values) {
      const int64_t value = values[first];
      values[first] = values[second];
      values[second] = value;
    };
    swap(size_);
    for (int i = 0; i < count_; ++i) swap(operands_[i].step);
  }

  // Moves axes of size 1 to the front, and joins those that continue each other in all operands.
  void join_axes() {
    int inner = kAlong;
    for (int axis = kAlong - 1; axis >= 0; --axis) {
      if (size_[axis] == 1) continue;
      bool continues = size_[inner] > 1;
      for (int i = 0; i < count_; ++i) {
        continues &= operands_[i].step[axis] == size_[inner] * operands_[i].step[inner];
      }
      if (continues) {
        size_[inner] *= size_[axis];
        size_[axis] = 1;
        continue;
      }
      if (size_[inner] > 1) --inner;
      swap_axes(axis, inner);
    }
  }

  template <int Bytes>
  static void copy_items(char* to, int64_t to_step, const char* from, int64_t from_step,
                         int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      __builtin_memcpy(to + i * to_step, from + i * from_step, Bytes);
    }
  }

  static auto copier(int64_t bytes) {
    if (bytes <= 2) return bytes == 1 ? copy_items<1> : copy_items<2>;
    if (bytes <= 8) return bytes == 4 ? copy_items<4> : copy_items<8>;
    return copy_items<16>;
  }

  // Takes a plane in pieces of at most `most_cells`, with dense copies of the strided operands.
  MSOPS_NOINLINE void run_gathered(chain::Function function, const chain::Operand* plane,
                                   int64_t most_cells) const {
    alignas(64) char room[kRoomBytes + 64 * chain::kMostOperands];
    const int64_t width = min(size_[kAlong], most_cells), height = most_cells / width;
    for (int64_t down = 0; down * height < size_[kDown]; ++down) {
      for (int64_t along = 0; along * width < size_[kAlong]; ++along) {
        run_piece(function, plane, block_of(down, height, size_[kDown]),
                  block_of(along, width, size_[kAlong]), room);
      }
    }
  }

  void run_piece(chain::Function function, const chain::Operand* plane, Span rows, Span cells,
                 char* room) const {
    const int output = count_ - 1;
    const auto row_of = [&](int i, int64_t row) {
      return static_cast<char*>(plane[i].data) + (rows.first + row) * plane[i].row_bytes +
             cells.first * operands_[i].step[kAlong];
    };
    chain::Operand piece[chain::kMostOperands];
    for (int i = 0; i < count_; ++i) {
      piece[i] = {row_of(i, 0), plane[i].row_bytes, plane[i].repeats};
      if (!is_gathered(operands_[i])) continue;
      const int64_t item = operands_[i].item_bytes, row_bytes = cells.count * item;
      piece[i] = {room, row_bytes, false};
      for (int64_t row = 0; row < rows.count && i != output; ++row) {
        copier(item)(room + row * row_bytes, item, row_of(i, row), operands_[i].step[kAlong],
                     cells.count);
      }
      room += round_up(rows.count * row_bytes, 64);
    }
    function(piece, rows.count, cells.count);
    if (!is_gathered(operands_[output])) return;
    const char* results = static_cast<const char*>(piece[output].data);
    for (int64_t row = 0; row < rows.count; ++row) {
      copy_items<sizeof(T)>(row_of(output, row), operands_[output].step[kAlong],
                            results + row * piece[output].row_bytes, sizeof(T), cells.count);
    }
  }

  Axes size_;
  Strided operands_[chain::kMostOperands];
  int count_ = 0;
};

}  // namespace
