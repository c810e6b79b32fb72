// Runs the threads of a block as fibers, which give way only at barriers and warp operations.
#pragma once

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "memory.h"

namespace {

constexpr unsigned kMostThreads = 1024, kWarpSize = 32;
constexpr size_t kStackSize = 640 * 1024, kGuardSize = 64 * 1024;

struct Fiber {
  jmp_buf context;
  Span stack;
  unsigned thread;
  Dim3 index;
};

Fiber main_fiber, fibers[kMostThreads], *running = &main_fiber;
unsigned fiber_count;
Fiber* idle[kMostThreads];
unsigned idle_count;

Fiber* ready[kMostThreads];  // A ring.
unsigned ready_first, ready_end;

void (*entry)(void* const*);
void* const* arguments;
unsigned thread_count, started, exited, last_exited;

struct Barrier {
  Fiber* waiting[kMostThreads];
  unsigned count;
  int line, votes, result;
  uintptr_t code;
} barrier;

enum class Operation { kShuffle, kBallot, kSync, kMma };

struct Lane {
  Fiber* fiber;
  Operation operation;
  unsigned mask;
  uintptr_t code;
  uint64_t value, result;
  int source;
  const float *a, *b;
  float* c;
  int m, n, k;
};

struct Warp {
  unsigned alive, waiting;
  Lane lanes[kWarpSize];
} warps[kMostThreads / kWarpSize];

void wake(Fiber* fiber) { ready[ready_end++ % kMostThreads] = fiber; }

void become(Fiber* fiber) {
  running = fiber;
  stack = fiber->stack;
  thread = fiber->thread;
  threadIdx = fiber->index;
}

void run_threads();

// ucontext only starts a fiber: swapcontext would make a system call at every switch.
[[noreturn]] void start_fiber() {
  Fiber* fiber = &fibers[fiber_count++];
  char* memory = static_cast<char*>(mmap(nullptr, kGuardSize + kStackSize, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (memory == MAP_FAILED) fail("the host has no memory left for the thread's stack");
  mprotect(memory, kGuardSize, PROT_NONE);
  // Tops at different offsets use different cache sets.
  fiber->stack = {uintptr_t(memory + kGuardSize), kStackSize - fiber_count % 64 * 832};
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = memory + kGuardSize;
  context.uc_stack.ss_size = fiber->stack.size;
  makecontext(&context, run_threads, 0);
  become(fiber);
  setcontext(&context);
  abort();
}

[[noreturn]] void fail_deadlock() {
  for (Warp& warp : warps) {
    if (!warp.waiting) continue;
    const Lane& lane = warp.lanes[__builtin_ctz(warp.waiting)];
    become(lane.fiber);
    reply.other = code_offset(lane.code);
    fail("warp barrier that only some threads reach: this thread waits{other} for the lanes "
         "%#010x, which wait elsewhere", lane.mask & warp.alive);
  }
  abort();
}

__attribute__((noinline)) void suspend() {
  if (_setjmp(running->context)) return;
  Fiber* next = &main_fiber;
  if (ready_first != ready_end) {
    next = ready[ready_first++ % kMostThreads];
  } else if (started < thread_count) {
    if (!idle_count) start_fiber();
    next = idle[--idle_count];
  } else if (exited < thread_count) {
    fail_deadlock();
  }
  become(next);
  _longjmp(next->context, 1);
}

void multiply(Lane* lanes) {
  const int m = lanes->m, n = lanes->n, k = lanes->k;
  const int a_run = m * k / kWarpSize, b_run = k * n / kWarpSize, c_run = m * n / kWarpSize;
  float a[32 * 16], b[16 * 32];
  for (unsigned i = 0; i < kWarpSize; ++i) {
    memcpy(a + i * a_run, lanes[i].a, a_run * sizeof(float));
    memcpy(b + i * b_run, lanes[i].b, b_run * sizeof(float));
  }
  for (unsigned i = 0; i < kWarpSize; ++i) {
    const int row = i * c_run / n, column = i * c_run % n;
    float sum[8];  // Every tile has 256 elements.
    memcpy(sum, lanes[i].c, sizeof sum);
    for (int step = 0; step < k; ++step) {
      for (int j = 0; j < 8; ++j) sum[j] += a[row * k + step] * b[step * n + column + j];
    }
    memcpy(lanes[i].c, sum, sizeof sum);
  }
}

// Completes the operation that `first` waits in, if every living lane of its mask is in it too.
void complete(Warp& warp, const Lane& first) {
  const unsigned group = first.mask & warp.alive;
  if (group & ~warp.waiting) return;
  unsigned votes = 0;
  for (unsigned rest = group; rest; rest &= rest - 1) {
    const Lane& lane = warp.lanes[__builtin_ctz(rest)];
    if (lane.operation != first.operation || (lane.mask & warp.alive) != group) return;
    if (lane.value) votes |= rest & -rest;
  }
  if (first.operation == Operation::kSync) now += 1024;
  if (first.operation == Operation::kMma) {
    if (~group) fail("wmma that only some threads of the warp reach: the lanes %#010x", group);
    multiply(warp.lanes);
  }
  for (unsigned rest = group; rest; rest &= rest - 1) {
    Lane& lane = warp.lanes[__builtin_ctz(rest)];
    lane.result = votes;
    if (lane.operation == Operation::kShuffle) {
      // The value of a lane that takes no part is undefined: NaN shows where it is used.
      lane.result = group >> lane.source & 1 ? warp.lanes[lane.source].value : ~0ull;
    }
    if (lane.operation == Operation::kSync) warp_synced[lane.fiber->thread] = now;
    wake(lane.fiber);
  }
  warp.waiting &= ~group;
}

Lane& this_lane() { return warps[thread / kWarpSize].lanes[thread % kWarpSize]; }

uint64_t meet(Operation operation, unsigned mask, uint64_t value, uintptr_t code) {
  Warp& warp = warps[thread / kWarpSize];
  const unsigned me = 1u << thread % kWarpSize;
  if (!(mask & me)) fail("the mask %#010x of a warp operation leaves out its own lane", mask);
  Lane& lane = this_lane();
  lane.fiber = running;
  lane.operation = operation;
  lane.mask = mask;
  lane.value = value;
  lane.code = code;
  warp.waiting |= me;
  complete(warp, lane);
  suspend();
  return lane.result;
}

void exit_thread() {
  if (barrier.count) {
    reply.other = code_offset(barrier.code);
    fail("barrier that only some threads reach: this thread returned while %s waits in "
         "__syncthreads{other}", ThreadName(barrier.waiting[0]->thread).text);
  }
  ++exited;
  last_exited = thread;
  Warp& warp = warps[thread / kWarpSize];
  warp.alive &= ~(1u << thread % kWarpSize);
  for (unsigned rest = warp.waiting; rest; rest &= (rest - 1) & warp.waiting) {
    complete(warp, warp.lanes[__builtin_ctz(rest)]);
  }
}

// A fiber takes thread after thread, so a kernel without barriers needs one fiber and no switch.
void run_threads() {
  for (;;) {
    while (started < thread_count) {
      running->thread = thread = started++;
      running->index = threadIdx = coordinates(thread);
      entry(arguments);
      exit_thread();
    }
    idle[idle_count++] = running;
    suspend();
  }
}

void run_block() {
  for (int i = 0; i < shared_count; ++i) {  // NaN in every floating type.
    memset(reinterpret_cast<void*>(shared[i].span.begin), 0xff, shared[i].span.size);
  }
  for (unsigned first = 0; first < thread_count; first += kWarpSize) {
    const unsigned rest = thread_count - first;
    warps[first / kWarpSize].alive = rest >= kWarpSize ? ~0u : (1u << rest) - 1;
  }
  block_synced = now += 1024;
  started = exited = 0;
  suspend();
}

}  // namespace

EXPORT int msops_sim_barrier(int line, int vote) {
  if (exited) {
    fail("barrier that only some threads reach: this thread waits in __syncthreads, but %s has "
         "returned", ThreadName(last_exited).text);
  }
  if (!barrier.count) {
    barrier.line = line;
    barrier.code = CALLER;
    barrier.votes = 0;
  } else if (line != barrier.line) {
    fail("barrier that only some threads reach: this thread waits in the __syncthreads of line "
         "%d, and %s in that of line %d", line, ThreadName(barrier.waiting[0]->thread).text,
         barrier.line);
  }
  barrier.votes += vote;
  barrier.waiting[barrier.count++] = running;
  if (barrier.count == thread_count) {
    for (unsigned i = 0; i < thread_count; ++i) wake(barrier.waiting[i]);
    barrier.count = 0;
    barrier.result = barrier.votes;
    block_synced = now += 1024;
  }
  suspend();
  return barrier.result;
}

EXPORT uint64_t msops_sim_shuffle(unsigned mask, uint64_t value, int source) {
  this_lane().source = source % kWarpSize;
  return meet(Operation::kShuffle, mask, value, CALLER);
}

EXPORT unsigned msops_sim_ballot(unsigned mask, int vote) {
  return meet(Operation::kBallot, mask, vote != 0, CALLER);
}

EXPORT void msops_sim_sync_warp(unsigned mask) { meet(Operation::kSync, mask, 0, CALLER); }

// A device may run each lane alone, and the simulator does.
EXPORT unsigned msops_sim_active_lanes() { return 1u << thread % kWarpSize; }

EXPORT void msops_sim_mma(const float* a, const float* b, float* c, int m, int n, int k) {
  Lane& lane = this_lane();
  lane.a = a, lane.b = b, lane.c = c;
  lane.m = m, lane.n = n, lane.k = k;
  meet(Operation::kMma, ~0u, 0, CALLER);
}

EXPORT void msops_sim_launch_bounds(int most) {
  if (thread_count > unsigned(most)) {
    fail("the block has %u threads, but __launch_bounds__ allows %d", thread_count, most);
  }
}
