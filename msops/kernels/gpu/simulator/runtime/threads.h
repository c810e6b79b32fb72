// Runs the threads of a block as fibers, which give way only at barriers and warp operations, and
// while they wait for a flag.
#pragma once

#include "memory.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace {

constexpr size_t kStackSize = 640 * 1024, kGuardSize = 64 * 1024;

struct Fiber {
  jmp_buf context;
  Span stack;
  Locals locals;
  unsigned thread;
  Dim3 index;
  uintptr_t awaited;  // The flag that it was reading when it last gave way.
};

class Queue {
 public:
  bool empty() const { return first_ == end_; }
  void add_first(Fiber* fiber) { ring_[--first_ % kMostThreads] = fiber; }
  void add_last(Fiber* fiber) { ring_[end_++ % kMostThreads] = fiber; }
  Fiber* take() { return ring_[first_++ % kMostThreads]; }

 private:
  Fiber* ring_[kMostThreads];
  unsigned first_, end_;
};

Fiber main_fiber, fibers[kMostThreads], *running = &main_fiber;
unsigned fiber_count;
Queue ready, polling, idle;

void (*entry)(void* const*);
void* const* arguments;
Permutation thread_order;
unsigned thread_count, started, exited;

// Of barriers.h.
void leave_barriers();
bool release_stragglers();
[[noreturn]] void fail_deadlock();

void become(Fiber* fiber) {
  running = fiber;
  stack = fiber->stack;
  locals = &fiber->locals;
  thread = fiber->thread;
  threadIdx = fiber->index;
}

void run_threads();

// ucontext only starts a fiber: swapcontext would make a system call at every switch.
[[noreturn]] void start_fiber() {
  Fiber* fiber = &fibers[fiber_count++];
  char* memory = static_cast<char*>(mmap(nullptr, kGuardSize + kStackSize + kLocalBytes,
                                         PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (memory == MAP_FAILED) FAIL("the host has no memory left for the thread's stack");
  mprotect(memory, kGuardSize, PROT_NONE);
  // Tops at different offsets use different cache sets.
  const size_t stagger = fiber_count % 64 * 832;
  fiber->stack = {uintptr_t(memory + kGuardSize), kStackSize - stagger};
  fiber->locals.area = {fiber->stack.begin + fiber->stack.size, kLocalBytes};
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

Fiber* next_fiber() {
  if (!ready.empty()) return ready.take();
  if (started < thread_count) {
    if (idle.empty()) start_fiber();
    return idle.take();
  }
  if (exited == thread_count) return &main_fiber;
  if (release_stragglers()) return ready.take();
  if (polling.empty()) fail_deadlock();
  return polling.take();
}

__attribute__((noinline)) void suspend() {
  if (_setjmp(running->context)) return;
  become(next_fiber());
  _longjmp(running->context, 1);
}

// A thread that keeps reading flags while nothing changes is waiting, so the others get a turn.
void poll(uintptr_t address) {
  constexpr unsigned kPollsInATurn = 120;
  reply.used_atomics = true;
  if (++idle_polls < kPollsInATurn) return;
  idle_polls = 0;
  if (running->awaited == address && ++idle_turns > 8 * thread_count + 4096) {
    FAIL(
        "endless loop: this thread waits for a value that no thread of its block will write. If "
        "another block is to write it, a GPU promises no order of blocks, nor to run them at once");
  }
  running->awaited = address;
  doubtful_store.settle();
  polling.add_last(running);
  suspend();
}

// A fiber takes thread after thread, so a kernel without barriers needs one fiber and no switch.
void run_threads() {
  for (;;) {
    while (started < thread_count && ready.empty()) {
      running->thread = thread = thread_order[started++];
      running->index = threadIdx = coordinates(thread, blockDim);
      entry(arguments);
      doubtful_store.settle();
      note_progress();
      ++exited;
      leave_barriers();
    }
    idle.add_first(running);
    suspend();
  }
}

}  // namespace

EXPORT void msops_sim_launch_bounds(int most) {
  if (thread_count > unsigned(most)) {
    FAIL("the block has %u threads, but __launch_bounds__ allows %d", thread_count, most);
  }
}
