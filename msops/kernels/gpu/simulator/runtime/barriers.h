// Where threads wait for each other: barriers and warp operations. Neither waits for a thread that
// has returned.
#pragma once

#include "threads.h"

namespace {

struct Barrier {
  List<Fiber*> waiting;
  unsigned arrived;  // At a named barrier, this counts those that did not stay.
  int line, votes, result;
  Place first;

  void join() {
    if (!waiting.size()) first = here();
    waiting.add(running);
  }

  void release() {
    for (Fiber* fiber : waiting) ready.add_last(fiber);
    waiting.resize(0);
    arrived = 0;
    result = votes;
    votes = 0;
  }
};

constexpr int kBarriers = 16;
Barrier barriers[kBarriers];
Barrier& block_barrier = barriers[0];

void try_block_barrier() {
  if (block_barrier.waiting.size() && block_barrier.waiting.size() == thread_count - exited) {
    block_barrier.release();
    order_barrier();
  }
}

// Called once when the lanes of `group` have met, with what each has brought.
using Finish = void (*)(void* const* lanes, unsigned group);

void finish_shuffle(void* const* lanes, unsigned group);
void finish_ballot(void* const* lanes, unsigned group);
void finish_sync(void* const*, unsigned) {}
void finish_active(void* const* lanes, unsigned group);

struct Lane {
  Fiber* fiber;
  Finish finish;
  unsigned mask;
  const Frame* frame;  // Where it waits.
  uint64_t call;       // For __activemask, the hash of its calls.
};

struct Warp {
  unsigned alive, waiting;
  Lane lanes[kWarpSize];
  void* brought[kWarpSize];
  unsigned char arrivals[kWarpSize];  // The waiting lanes, in the order that they came.
} warps[kMostThreads / kWarpSize];

// The lanes go on at once, and in the schedule's order.
void release(Warp& warp, unsigned group) {
  const Finish finish = warp.lanes[__builtin_ctz(group)].finish;
  finish(warp.brought, group);
  order_warp((&warp - warps) * kWarpSize, group, finish == finish_sync);
  const int count = __builtin_popcount(warp.waiting);
  for (int i = count; i--;) {
    if (group >> warp.arrivals[i] & 1) ready.add_first(warp.lanes[warp.arrivals[i]].fiber);
  }
  warp.waiting &= ~group;
  for (int i = 0, kept = 0; warp.waiting && i < count; ++i) {
    if (warp.waiting >> warp.arrivals[i] & 1) warp.arrivals[kept++] = warp.arrivals[i];
  }
}

// The lanes that wait in the same kind of operation as `first`, with the same partners.
unsigned companions(const Warp& warp, const Lane& first) {
  unsigned group = 0;
  for (unsigned rest = warp.waiting & first.mask; rest; rest &= rest - 1) {
    const Lane& lane = warp.lanes[__builtin_ctz(rest)];
    if (lane.finish == first.finish && lane.call == first.call &&
        !((lane.mask ^ first.mask) & warp.alive)) {
      group |= rest & -rest;
    }
  }
  return group;
}

void try_warp(Warp& warp, const Lane& first) {
  const unsigned group = first.mask & warp.alive;
  if (!(group & ~warp.waiting) && companions(warp, first) == group) release(warp, group);
}

__attribute__((noinline)) void meet(unsigned mask, void* mine, Finish finish, uint64_t call = 0) {
  Warp& warp = warps[thread / kWarpSize];
  const unsigned me = thread % kWarpSize;
  if (!(mask >> me & 1)) FAIL("the mask %#010x of a warp operation leaves out its own lane", mask);
  doubtful_store.settle();
  warp.lanes[me] = {running, finish, mask, static_cast<Frame*>(__builtin_frame_address(0)), call};
  warp.brought[me] = mine;
  warp.arrivals[__builtin_popcount(warp.waiting)] = me;
  warp.waiting |= 1u << me;
  try_warp(warp, warp.lanes[me]);
  suspend();
  asm volatile("");  // No tail call: the frame must outlast the wait.
}

void leave_barriers() {
  Warp& warp = warps[thread / kWarpSize];
  warp.alive &= ~(1u << thread % kWarpSize);
  for (unsigned rest = warp.waiting; rest; rest &= (rest - 1) & warp.waiting) {
    try_warp(warp, warp.lanes[__builtin_ctz(rest)]);
  }
  try_block_barrier();
}

// When nothing else can run, the lanes at one __activemask are all that will reach it together.
bool release_stragglers() {
  for (Warp& warp : warps) {
    for (unsigned rest = warp.waiting; rest; rest &= rest - 1) {
      const Lane& lane = warp.lanes[__builtin_ctz(rest)];
      if (lane.finish == finish_active) {
        release(warp, companions(warp, lane));
        return true;
      }
    }
  }
  return false;
}

[[noreturn]] void fail_deadlock() {
  for (Warp& warp : warps) {
    if (!warp.waiting) continue;
    const Lane& lane = warp.lanes[__builtin_ctz(warp.waiting)];
    become(lane.fiber);
    interrupted_code = uintptr_t(fail_deadlock);
    interrupted_frame = lane.frame;
    FAIL(
        "warp barrier that only some threads reach: this thread waits for the lanes %#010x, which "
        "wait elsewhere",
        lane.mask & warp.alive & ~companions(warp, lane));
  }
  for (Barrier& barrier : barriers) {
    if (!barrier.waiting.size()) continue;
    fail_with(describe(kFault, barrier.first, {},
                       "barrier that only some threads reach: %zu wait at barrier %td, and the "
                       "others wait elsewhere or have returned",
                       barrier.waiting.size(), &barrier - barriers));
  }
  abort();
}

struct Exchange {
  uint64_t value, result;
  unsigned source, group;
};

template <class Each>
void for_lanes(void* const* lanes, unsigned group, Each each) {
  for (; group; group &= group - 1) each(*static_cast<Exchange*>(lanes[__builtin_ctz(group)]));
}

void finish_shuffle(void* const* lanes, unsigned group) {
  for_lanes(lanes, group, [&](Exchange& lane) {
    lane.group = group;
    if (group >> lane.source & 1) lane.result = static_cast<Exchange*>(lanes[lane.source])->value;
  });
}

void finish_ballot(void* const* lanes, unsigned group) {
  unsigned votes = 0;
  for_lanes(lanes, group, [&](Exchange& lane) { votes |= lane.value; });
  for_lanes(lanes, group, [&](Exchange& lane) { lane.result = votes; });
}

void finish_active(void* const* lanes, unsigned group) {
  for_lanes(lanes, group, [&](Exchange& lane) { lane.group = group; });
}

void run_block() {
  start_shared_memory();
  for (unsigned first = 0; first < thread_count; first += kWarpSize) {
    const unsigned rest = thread_count - first;
    warps[first / kWarpSize].alive = rest >= kWarpSize ? ~0u : (1u << rest) - 1;
  }
  for (Barrier& barrier : barriers) barrier.arrived = 0;
  order_block();
  trace_block();
  started = exited = 0;
  suspend();
}

}  // namespace

EXPORT int msops_sim_barrier(int line, int vote) {
  Barrier& barrier = block_barrier;
  if (barrier.waiting.size() && line != barrier.line) {
    FAIL(
        "barrier that only some threads reach: this thread waits in the __syncthreads of line "
        "%d, and %s in that of line %d",
        line, Name("thread", barrier.first.thread).text, barrier.line);
  }
  doubtful_store.settle();
  note_progress();
  barrier.line = line;
  barrier.votes += vote;
  barrier.join();
  try_block_barrier();
  suspend();
  return barrier.result;
}

// bar.sync, or bar.arrive if it does not wait. It orders memory as a fence and a flag do.
EXPORT void msops_sim_named_barrier(int id, int threads, bool wait) {
  if (id < 1 || id >= kBarriers || threads <= 0 || threads % kWarpSize) {
    FAIL(
        "a named barrier needs a number from 1 to 15 and a multiple of 32 threads, but got "
        "barrier %d for %d threads",
        id, threads);
  }
  Barrier& barrier = barriers[id];
  doubtful_store.settle();
  order_fence(true);
  if (wait) barrier.join();
  if (++barrier.arrived == unsigned(threads)) {
    for (Fiber* fiber : barrier.waiting) learn(fiber->thread, {0, now});
    barrier.release();
  }
  if (wait) suspend();
}

EXPORT void msops_sim_meet(unsigned mask, void* mine, Finish finish) { meet(mask, mine, finish); }

EXPORT uint64_t msops_sim_shuffle(unsigned mask, uint64_t value, int source) {
  Exchange mine{value, 0, source % kWarpSize, 0};
  meet(mask, &mine, finish_shuffle);
  if (mine.group >> mine.source & 1) return mine.result;
  return read_absent_lane(mine.source, mask >> mine.source & 1);
}

EXPORT unsigned msops_sim_ballot(unsigned mask, int vote) {
  Exchange mine{vote ? 1u << thread % kWarpSize : 0, 0, 0, 0};
  meet(mask, &mine, finish_ballot);
  return mine.result;
}

EXPORT void msops_sim_sync_warp(unsigned mask) { meet(mask, nullptr, finish_sync); }

EXPORT unsigned msops_sim_active_lanes() {
  Exchange mine{};
  meet(~0u, &mine, finish_active, current_calls().hash());
  return mine.group;
}
