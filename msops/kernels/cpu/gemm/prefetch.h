// Copies wait on memory and products do not touch it, so each product fetches into the cache what
// the next copies will need.
#pragma once

#include "basics.h"

namespace {

// Boxes of tensors, which are prefetched at an even pace as some work gets done.
class Upcoming {
 public:
  // `work` counts multiply-adds of vectors.
  explicit Upcoming(int64_t work) : work_(max(work, 1)) {}

  // Rows of `bytes`, in three loops with the innermost first.
  struct Box {
    uintptr_t address;
    int64_t bytes, counts[3], strides[3], done[3];
  };

  void add(const Box& box) {
    if (count_ == kMostBoxes) return;
    boxes_[count_++] = box;
    const int64_t lines = (box.bytes / 64 + 1) * box.counts[0] * box.counts[1] * box.counts[2];
    pace_ += (lines << kFraction) / work_ + 1;
  }

  MSOPS_INLINE void advance(int64_t work) {
    if ((owed_ += work * pace_) >= 4 << kFraction) prefetch();
  }

 private:
  static constexpr int kMostBoxes = 8, kFraction = 20;
  static constexpr int64_t kMostLines = 32;  // More at once would stall on the cache's miss queue.

  MSOPS_NOINLINE void prefetch() {
    int64_t lines = min(owed_ >> kFraction, kMostLines);
    owed_ &= (1 << kFraction) - 1;
    uintptr_t line = line_, end = end_;
    for (; lines > 0; --lines, line += 64) {
      if (line >= end) {
        if (current_ == count_) {
          pace_ = 0;
          break;
        }
        Box& box = boxes_[current_];
        line = box.address & ~uintptr_t{63}, end = box.address + box.bytes;
        int i = 0;
        for (; i < 3 && ++box.done[i] == box.counts[i]; ++i) {
          box.address -= (box.counts[i] - 1) * box.strides[i], box.done[i] = 0;
        }
        i < 3 ? box.address += box.strides[i] : ++current_;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    line_ = line, end_ = end;
  }

  Box boxes_[kMostBoxes];
  int count_ = 0, current_ = 0;
  uintptr_t line_ = 0, end_ = 0;
  int64_t work_, pace_ = 0, owed_ = 0;
};

}  // namespace
