// Cooperative groups within a block, with reduce, the scans and memcpy_async.
#pragma once

#include "async_copy.h"
#include "intrinsics.h"

extern "C" {
[[gnu::visibility("hidden")]] void msops_sim_lacks_a_barrier_across_the_grid();
[[gnu::visibility("hidden")]] void msops_sim_lacks_tiles_of_more_than_32_threads();
}

namespace msops_sim {

inline unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
inline unsigned block_rank() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// The lanes of this thread's tile.
inline unsigned tile_mask(unsigned size) {
  if (size == 0 || size > 32 || size & (size - 1)) {
    msops_sim_fail("a tile's size must be a power of two, and at most 32");
  }
  return ~0u >> (32 - size) << (lane() & -size);
}

}  // namespace msops_sim

namespace cooperative_groups {

class thread_group {
 public:
  explicit thread_group(unsigned lanes) : lanes_(lanes) {}

  unsigned num_threads() const { return lanes_ ? __popc(lanes_) : msops_sim::block_size(); }
  unsigned size() const { return num_threads(); }
  unsigned thread_rank() const {
    return lanes_ ? __popc(lanes_ & ((1u << msops_sim::lane()) - 1)) : msops_sim::block_rank();
  }

  [[gnu::always_inline]] void sync(int line = __builtin_LINE()) const {
    lanes_ ? __syncwarp(lanes_) : void(msops_sim_barrier(line, 0));
  }

  unsigned msops_sim_lanes() const { return lanes_; }

 protected:
  unsigned lanes_;  // 0 for the whole block.
};

class thread_block : public thread_group {
 public:
  thread_block() : thread_group(0) {}

  static unsigned num_threads() { return msops_sim::block_size(); }
  static unsigned size() { return num_threads(); }
  static unsigned thread_rank() { return msops_sim::block_rank(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
  [[gnu::always_inline]] static void sync(int line = __builtin_LINE()) {
    msops_sim_barrier(line, 0);
  }
};

class grid_group {
 public:
  using Count = unsigned long long;

  static bool is_valid() { return true; }
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + Count(gridDim.y) * blockIdx.z);
  }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_threads() {
    return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
  }
  static dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
  static void sync(int = 0) { msops_sim_lacks_a_barrier_across_the_grid(); }
};

// Any lanes of one warp. Ranks, and the bits of a ballot, count only those.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned meta_rank = 0, unsigned meta_size = 1)
      : thread_group(lanes), meta_rank_(meta_rank), meta_size_(meta_size) {}

  unsigned meta_group_rank() const { return meta_rank_; }
  unsigned meta_group_size() const { return meta_size_; }

  template <class T>
  T shfl(T value, unsigned rank) const {
    struct {
      msops_sim::Word words[(sizeof(T) + 7) / 8];
    } parts = {};
    __builtin_memcpy(&parts, &value, sizeof value);
    const int source = lane_of(rank % size());
    for (auto& word : parts.words) word = msops_sim::shuffle(lanes_, word, source);
    __builtin_memcpy(static_cast<void*>(&value), &parts, sizeof value);
    return value;
  }
  template <class T>
  T shfl_up(T value, unsigned delta) const {
    return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0));
  }
  template <class T>
  T shfl_down(T value, unsigned delta) const {
    return shfl(value, thread_rank() + (delta < size() - thread_rank() ? delta : 0));
  }

  int any(int vote) const { return __any_sync(lanes_, vote); }
  int all(int vote) const { return __all_sync(lanes_, vote); }
  unsigned ballot(int vote) const { return by_rank(__ballot_sync(lanes_, vote)); }
  template <class T>
  unsigned match_any(T value) const {
    return by_rank(__match_any_sync(lanes_, value));
  }
  template <class T>
  unsigned match_all(T value, int& same) const {
    return by_rank(__match_all_sync(lanes_, value, &same));
  }

 private:
  int lane_of(unsigned rank) const {
    unsigned rest = lanes_;
    for (; rank; --rank) rest &= rest - 1;
    return __ffs(rest) - 1;
  }

  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0, bit = 1;
    for (unsigned rest = lanes_; rest; rest &= rest - 1, bit <<= 1)
      ranks |= lanes & rest & -rest ? bit : 0;
    return ranks;
  }

  unsigned meta_rank_, meta_size_;
};

template <unsigned Size, class Parent = void>
class thread_block_tile : public coalesced_group {
 public:
  thread_block_tile(unsigned parent_rank, unsigned parent_size)
      : coalesced_group(msops_sim::tile_mask(Size), parent_rank / Size,
                        (parent_size + Size - 1) / Size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& tile) : coalesced_group(tile) {}

  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  static unsigned thread_rank() { return msops_sim::block_rank() % Size; }
  template <class T>
  T shfl_xor(T value, unsigned flip) const {
    return shfl(value, thread_rank() ^ (flip < Size ? flip : 0));
  }
};

template <unsigned MostThreads = 1024>
struct block_tile_memory {};

inline thread_block this_thread_block() { return {}; }
template <unsigned MostThreads>
inline thread_block this_thread_block(block_tile_memory<MostThreads>&) {
  return {};
}
inline grid_group this_grid() { return {}; }
inline thread_block_tile<1> this_thread() { return {0, 1}; }
[[gnu::always_inline]] inline coalesced_group coalesced_threads() {
  return coalesced_group(__activemask());
}

template <unsigned Size, class Parent>
inline thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  if (Size > 32) msops_sim_lacks_tiles_of_more_than_32_threads();
  return {parent.thread_rank(), parent.size()};
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  const unsigned tile = parent.thread_rank() / size, lanes = parent.msops_sim_lanes();
  return coalesced_group(lanes ? __match_any_sync(lanes, tile) : msops_sim::tile_mask(size), tile,
                         (parent.size() + size - 1) / size);
}

template <class Label>
inline coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  const unsigned lanes = __match_any_sync(parent.msops_sim_lanes(), label);
  const unsigned leaders =
      __ballot_sync(parent.msops_sim_lanes(), __ffs(lanes) - 1 == msops_sim::lane());
  return coalesced_group(lanes, __popc(leaders & ((lanes & -lanes) - 1)), __popc(leaders));
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  const unsigned lanes = __match_any_sync(parent.msops_sim_lanes(), side);
  return lanes == parent.msops_sim_lanes() ? coalesced_group(lanes)
                                           : coalesced_group(lanes, side, 2);
}

template <class Group>
[[gnu::always_inline]] inline void sync(const Group& group, int line = __builtin_LINE()) {
  group.sync(line);
}
template <class Group>
inline auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
inline auto group_size(const Group& group) {
  return group.size();
}

template <class Group, class Function, class... Arguments>
inline void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}

template <class Function, class... Arguments>
inline auto invoke_one_broadcast(const coalesced_group& group, Function&& function,
                                 Arguments&&... arguments) {
  decltype(function(static_cast<Arguments&&>(arguments)...)) result{};
  if (group.thread_rank() == 0) result = function(static_cast<Arguments&&>(arguments)...);
  return group.shfl(result, 0);
}

// Reductions and scans.

#define MSOPS_SIM_OPERATOR_CLASS(name, result)      \
  template <class T>                                \
  struct name {                                     \
    T operator()(T a, T b) const { return result; } \
  };
MSOPS_SIM_OPERATOR_CLASS(plus, a + b)
MSOPS_SIM_OPERATOR_CLASS(less, b < a ? b : a)
MSOPS_SIM_OPERATOR_CLASS(greater, a < b ? b : a)
MSOPS_SIM_OPERATOR_CLASS(bit_and, a& b)
MSOPS_SIM_OPERATOR_CLASS(bit_or, a | b)
MSOPS_SIM_OPERATOR_CLASS(bit_xor, a ^ b)

template <class T, class Operator = plus<T>>
inline T inclusive_scan(const coalesced_group& group, T value, Operator combine = {}) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    const T before = group.shfl_up(value, step);
    if (step <= group.thread_rank()) value = combine(value, before);
  }
  return value;
}

template <class T, class Operator = plus<T>>
inline T exclusive_scan(const coalesced_group& group, T value, Operator combine = {}) {
  const T before = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? before : T{};
}

template <class T, class Operator>
inline T reduce(const coalesced_group& group, T value, Operator combine) {
  const unsigned size = group.size();
  if (size & (size - 1)) return group.shfl(inclusive_scan(group, value, combine), size - 1);
  for (unsigned step = size / 2; step; step /= 2) {
    value = combine(value, group.shfl(value, group.thread_rank() ^ step));
  }
  return value;
}

// Each call is one group of copies. Only those from global to shared memory are asynchronous.
template <class Group>
[[gnu::always_inline]] inline void memcpy_async(const Group& group, void* to, const void* from,
                                                size_t bytes) {
  const size_t bits = size_t(to) | size_t(from) | bytes | 16, step = bits & -bits;
  for (size_t at = group.thread_rank() * step; at < bytes; at += group.size() * step) {
    char* target = static_cast<char*>(to) + at;
    const char* source = static_cast<const char*>(from) + at;
    if (__isShared(to) && !__isShared(from)) {
      msops_sim::copy_async(target, source, step, step);
    } else {
      memcpy(target, source, step);
    }
  }
  msops_sim_commit_copies();
}

template <class Group, class T>
inline void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  memcpy_async(group, to, from, min(room, count) * sizeof(T));
}

template <unsigned Left, class Group>
[[gnu::always_inline]] inline void wait_prior(const Group& group, int line = __builtin_LINE()) {
  msops_sim::wait_for_copies(Left);
  group.sync(line);
}

template <class Group>
[[gnu::always_inline]] inline void wait(const Group& group, int line = __builtin_LINE()) {
  wait_prior<0>(group, line);
}

}  // namespace cooperative_groups
