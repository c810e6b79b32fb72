// Says whether an earlier access is sure to be over by now, on any GPU and in any schedule.
//
// One clock ticks at each block's start, barrier, warp operation and fence, and is not reset
// between launches. Blocks run one after another, so an access's time also tells its block.
//
// Fences and atomics are followed with one number for each thread and address, not a vector:
//
//   writer:  store ... fence (time F) ... atomic    leaves F at the atomic's address
//   reader:                               atomic    acquires F ... load
//
// An access is over once a fence has covered it, at or before the latest time acquired. That
// accepts every correct protocol, and a few that wait on the wrong flag.
#pragma once

#include "report.h"

namespace {

using Time = uint32_t;

enum Kind : uint32_t {
  kRead,
  kWrite,
  kVolatileRead,
  kAtomic,
  kBlockAtomic,  // Atomic only among the threads of its block.
  kAsyncCopy,    // A write that is still in flight.
};

class Access {
 public:
  Access() = default;
  Access(Time time, Kind kind, Site site)
      : bits_(uint64_t(time) << 32 | site << 13 | kind << 10 | ::thread) {}

  Time time() const { return bits_ >> 32; }
  Site site() const { return uint32_t(bits_) >> 13; }
  Kind kind() const { return Kind(bits_ >> 10 & 7); }
  unsigned thread() const { return bits_ % kMostThreads; }
  unsigned warp() const { return thread() / kWarpSize; }
  bool is_atomic() const { return kind() == kAtomic || kind() == kBlockAtomic; }

 private:
  uint64_t bits_;
};

constexpr Time kNever = ~Time(0);

Time now = 1, launch_started, block_started, block_synced;
List<Time> block_starts;
Permutation block_order;

struct WarpTimes {
  Time synced;  // When the thread last passed __syncwarp.
  Time met;     // When it last passed any warp operation.
} warp_times[kMostThreads];

struct Knowledge {
  Time fenced;    // The latest fence that is before this point.
  Time acquired;  // The latest fence that an atomic has brought word of.

  void learn(const Knowledge& other) {
    fenced = larger(fenced, other.fenced);
    acquired = larger(acquired, other.acquired);
  }
};

Knowledge known[kMostThreads];
Knowledge known_to_some, known_to_all;  // Of the block's threads. A barrier makes them equal.

struct Fence {
  Time time, block_started, block_synced, warp_synced;
  unsigned thread;
  bool in_block;

  bool covers(const Access& access) const {
    return access.thread() == thread || access.time() < block_synced ||
           (access.warp() == thread / kWarpSize && access.time() < warp_synced);
  }
};

List<Fence> fences;

// By a hash of the address. A collision can hide a race, but never invent one.
constexpr int kReleaseBits = 18;
Time released[1 << kReleaseBits];

void learn(unsigned number, const Knowledge& news) {
  known[number].learn(news);
  known_to_some.learn(news);
}

// Whether this thread and another have both passed a warp operation since `time`.
HOT bool have_met(unsigned other, Time time, Time WarpTimes::* last) {
  return other / kWarpSize == thread / kWarpSize && time < warp_times[thread].*last &&
         time < warp_times[other].*last;
}

__attribute__((noinline)) bool was_released(Access access) {
  const Time acquired = larger(known[thread].acquired, known_to_all.acquired);
  const Time horizon = larger(acquired, warp_times[thread].met);
  const Fence* fence = fences.first_where([&](const Fence& f) { return f.time > access.time(); });
  for (; fence < fences.end() && fence->time <= horizon; ++fence) {
    if (fence->block_started > access.time()) break;
    const bool is_known =
        fence->block_started == block_started
            ? fence->time <= acquired || have_met(fence->thread, fence->time, &WarpTimes::met)
            : fence->time <= acquired && !fence->in_block;
    if (is_known && fence->covers(access)) return true;
  }
  return false;
}

// What earlier blocks did to shared memory, they did to their own.
HOT bool is_over(const Access& access, bool in_shared) {
  const Time time = access.time();
  if (__builtin_expect(time < (in_shared ? block_synced : launch_started), true)) return true;
  if (time >= block_started) {
    if (time < block_synced) return true;
    if (access.thread() == thread) return time != kNever;
    // A shuffle or a vote orders no store, but the loads before it have been issued.
    const auto last = access.kind() == kRead ? &WarpTimes::met : &WarpTimes::synced;
    if (have_met(access.thread(), time, last)) return true;
  }
  return fences.size() && was_released(access);
}

Dim3 block_of(const Access& access) {
  const Time* next = block_starts.first_where([&](Time start) { return start > access.time(); });
  return coordinates(block_order[next - block_starts.begin() - 1], gridDim);
}

void order_launch() {
  launch_started = ++now;
  block_starts.resize(0);
  fences.resize(0);
}

void order_block() {
  if (now > kNever - (1 << 28)) FAIL("the launch has too many barriers for the simulator");
  block_synced = block_started = ++now;
  block_starts.add(now);
  if (known_to_some.fenced || known_to_some.acquired) memset(known, 0, sizeof known);
  known_to_some = known_to_all = {};
}

void order_barrier() {
  block_synced = ++now;
  known_to_all = known_to_some;
}

// The lanes of `group` have met in a warp operation, which was __syncwarp if `synced`.
void order_warp(unsigned first_thread, unsigned group, bool synced) {
  ++now;
  Knowledge pooled{};
  for (unsigned rest = group; rest; rest &= rest - 1) {
    const unsigned number = first_thread + __builtin_ctz(rest);
    warp_times[number] = {synced ? now : warp_times[number].synced, now};
    pooled.learn(known[number]);
  }
  if (!pooled.fenced && !pooled.acquired) return;
  for (unsigned rest = group; rest; rest &= rest - 1) {
    known[first_thread + __builtin_ctz(rest)] = pooled;
  }
}

void order_fence(bool in_block) {
  fences.add({++now, block_started, block_synced, warp_times[thread].synced, thread, in_block});
  learn(thread, {now, 0});
}

bool has_fenced() { return known[thread].fenced || known_to_all.fenced; }

// An atomic reads and writes; a volatile access does one of the two.
void order_flag(uintptr_t address, bool in_shared, bool reads, bool writes) {
  if (!fences.size()) return;
  const uint64_t key = address / 4 + (in_shared ? uint64_t(block_started) << 32 : 0);
  Time& latest = released[key * 0x9e3779b97f4a7c15 >> (64 - kReleaseBits)];
  if (reads && latest >= launch_started) learn(thread, {0, latest});
  if (writes) {
    Knowledge own = known[thread];
    own.learn(known_to_all);
    if (own.fenced) latest = larger(latest, larger(own.fenced, own.acquired));
  }
}

}  // namespace

EXPORT void msops_sim_fence(bool in_block) { order_fence(in_block); }
