// What the runtime needs of a C++ library, which it cannot link: Zig would spend minutes building
// one.
#pragma once

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define HOT __attribute__((always_inline)) inline
#define COLD __attribute__((cold, noinline))

namespace {

constexpr unsigned kMostThreads = 1024, kWarpSize = 32;

template <class T>
T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T = void>
T* pointer_to(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

struct Span {
  uintptr_t begin, size;

  bool holds(uintptr_t address, size_t bytes = 1) const {
    return address - begin < size && bytes <= size - (address - begin);
  }

  uintptr_t distance_to(uintptr_t address) const {
    return address < begin ? begin - address : holds(address) ? 0 : address - begin - size;
  }
};

// A growing array of plain values. It keeps its memory for as long as the process lives.
template <class T>
class List {
 public:
  size_t size() const { return size_; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  T& operator[](size_t i) { return items_[i]; }
  T& last() { return items_[size_ - 1]; }

  void resize(size_t size) {
    if (size > capacity_) {
      capacity_ = 2 * size;
      items_ = static_cast<T*>(realloc(items_, capacity_ * sizeof(T)));
      if (!items_) abort();
    }
    size_ = size;
  }

  void add(const T& item) {
    resize(size_ + 1);
    last() = item;
  }

  bool contains(const T& wanted) {
    for (const T& item : *this) {
      if (item == wanted) return true;
    }
    return false;
  }

  // The first item for which `reached` holds, given that it holds for all after it.
  template <class Test>
  T* first_where(Test reached) {
    T *low = begin(), *high = end();
    while (low < high) {
      T* middle = low + (high - low) / 2;
      if (reached(*middle)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

 private:
  T* items_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

// The numbers below `count`: in order for schedule 0, reversed for 1, and scattered for others.
class Permutation {
 public:
  Permutation() = default;

  Permutation(uint64_t count, uint64_t schedule) : count_(count) {
    if (schedule == 1) first_ = step_ = count - 1;
    if (schedule <= 1) return;
    const uint64_t golden_fraction = schedule * 0x9e3779b97f4a7c15;
    step_ = static_cast<__uint128_t>(golden_fraction) * count >> 64;
    while (!coprime(step_, count)) ++step_;
    first_ = (count / 2 + schedule - 2) % count;
  }

  uint64_t operator[](uint64_t i) const {
    return first_ == 0 && step_ == 1 ? i : (first_ + static_cast<__uint128_t>(step_) * i) % count_;
  }

 private:
  static bool coprime(uint64_t a, uint64_t b) { return b ? coprime(b, a % b) : a == 1; }

  uint64_t count_ = 1, first_ = 0, step_ = 1;
};

}  // namespace
