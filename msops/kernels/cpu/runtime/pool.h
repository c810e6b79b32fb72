// The thread pool. Its workers start when first needed, and run wherever the caller may run.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include <msops/kernel.h>

namespace msops::pool {

constexpr int kMostThreads = MOST_THREADS;
// Long enough to bridge the Python between two launches, short enough to leave a core to others.
constexpr int64_t kSpinNanoseconds = 200'000;
// Then a worker yields to any other thread, but stays awake: between two runs of a model, waking it
// would cost a tenth of the smaller ones' time.
constexpr int64_t kAwakeNanoseconds = 2'000'000;

template <class T>
class Atomic {
 public:
  T load() const { return __atomic_load_n(&value_, __ATOMIC_SEQ_CST); }
  void store(T value) { __atomic_store_n(&value_, value, __ATOMIC_SEQ_CST); }
  T add(T step) { return __atomic_fetch_add(&value_, step, __ATOMIC_SEQ_CST); }
  bool replace(T expected, T value) {
    return __atomic_compare_exchange_n(&value_, &expected, value, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }

 private:
  T value_;
};

struct Worker {
  // Its share of the chunks. Shares are contiguous, so a worker meets the data that it left in its
  // cache at the last launch. Whoever runs out takes from the others.
  alignas(64) Atomic<int64_t> next;
  int64_t end;

  alignas(64) Atomic<uint32_t> calls;
  Atomic<bool> asleep;
  pthread_mutex_t mutex;
  pthread_cond_t called;
  pthread_t thread;
};

// All zeros is an idle pool without threads.
struct State {
  Atomic<bool> taken;  // By the one caller that the workers serve.
  int started;         // Workers 1 to `started` exist. Worker 0 is the caller.
  int placed;          // So many of them are confined to `place`.
#ifdef __linux__
  cpu_set_t place;
#endif
  ChunkBody body;
  void* context;
  int team;
  alignas(64) Atomic<int> gate;  // kOpen while workers may join, plus the number that have.
  Worker workers[kMostThreads];
};

constexpr int kOpen = 1 << 30;

static State state;
static int most_threads = 1;
static bool oversubscribed;  // More threads than cores were asked for.

static thread_local int current_worker = -1;
static thread_local int thread_limit = kMostThreads;  // Lowered for one launch.

inline int64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

template <class Condition>
bool spin_until(Condition done) {
  for (int64_t deadline = 0;;) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    if (oversubscribed) sched_yield();
    const int64_t now = nanoseconds();
    if (deadline == 0) deadline = now + kSpinNanoseconds;
    if (now > deadline) return false;
  }
}

template <class Condition>
bool yield_until(Condition done) {
  for (const int64_t deadline = nanoseconds() + kAwakeNanoseconds; !done(); sched_yield()) {
    if (oversubscribed || nanoseconds() > deadline) return false;
  }
  return true;
}

inline void call(Worker& worker) {
  worker.calls.add(1);
  if (!worker.asleep.load()) return;
  pthread_mutex_lock(&worker.mutex);  // Once this is had, the worker is inside its wait.
  pthread_mutex_unlock(&worker.mutex);
  pthread_cond_signal(&worker.called);
}

inline void work(int index) {
  const int team = state.team;
  // Each thread wakes two more, so that a large team is up after a few steps.
  for (int other = 2 * index + 1; other <= 2 * index + 2 && other < team; ++other) {
    call(state.workers[other]);
  }
  current_worker = index;
  for (int step = 0; step < team; ++step) {
    Worker& owner = state.workers[(index + step) % team];
    for (int64_t chunk; owner.next.load() < owner.end && (chunk = owner.next.add(1)) < owner.end;) {
      state.body(state.context, chunk, index);
    }
  }
  current_worker = -1;
}

// The caller waits only for those who joined: a worker that wakes late delays nobody.
inline bool join() {
  for (int gate; (gate = state.gate.load()) & kOpen;) {
    if (state.gate.replace(gate, gate + 1)) return true;
  }
  return false;
}

inline void* serve(void* argument) {
  Worker& me = *static_cast<Worker*>(argument);
  const int index = static_cast<int>(&me - state.workers);
  for (uint32_t answered = 0;;) {
    const auto is_called = [&] { return me.calls.load() != answered; };
    if (!spin_until(is_called) && !yield_until(is_called)) {
      pthread_mutex_lock(&me.mutex);
      me.asleep.store(true);
      while (!is_called()) pthread_cond_wait(&me.called, &me.mutex);
      me.asleep.store(false);
      pthread_mutex_unlock(&me.mutex);
    }
    answered = me.calls.load();
    if (!join()) continue;
    if (index < state.team) work(index);
    state.gate.add(-1);
  }
  return nullptr;
}

// Returns the size of the team, which is less than `wanted` if the system refuses threads.
inline int hire(int wanted) {
  if (state.started + 1 >= wanted) return wanted;
  sigset_t blocked, before;  // Signals such as Ctrl-C are left to Python's threads.
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20);
  while (state.started + 1 < wanted) {
    Worker& worker = state.workers[state.started + 1];
    pthread_mutex_init(&worker.mutex, nullptr);
    pthread_cond_init(&worker.called, nullptr);
    if (pthread_create(&worker.thread, &attributes, serve, &worker) != 0) break;
    ++state.started;
#ifdef __linux__
    pthread_setname_np(worker.thread, "msops-worker");
#endif
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return state.started + 1;
}

// Hires up to `wanted` threads and keeps them to the caller's cores, but off the one that it is on:
// left alone, the scheduler often wakes a worker right there, and the two take turns.
inline int assemble(int wanted) {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return hire(wanted);
  const int count = CPU_COUNT(&cores);
  const int team = hire(oversubscribed ? wanted : min(wanted, count));
  if (team == 1) return 1;
  if (const int own = sched_getcpu(); team <= count && own >= 0) CPU_CLR(own, &cores);
  if (!CPU_EQUAL(&cores, &state.place)) {
    state.place = cores;
    state.placed = 0;
  }
  while (state.placed + 1 < team) {
    pthread_setaffinity_np(state.workers[++state.placed].thread, sizeof cores, &cores);
  }
  return team;
#else
  return hire(wanted);
#endif
}

inline void parallel_for(int64_t chunks, ChunkBody body, void* context) {
  const int wanted = static_cast<int>(min(chunks, min(most_threads, thread_limit)));
  // A nested loop, or one that finds the pool serving another thread, stays on its own thread.
  if (wanted <= 1 || current_worker >= 0 || !state.taken.replace(false, true)) {
    const int outer = current_worker, worker = current_worker = max(outer, 0);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) body(context, chunk, worker);
    current_worker = outer;
    return;
  }
  const int team = assemble(wanted);
  state.body = body;
  state.context = context;
  state.team = team;
  for (int i = 0; i < team; ++i) {
    state.workers[i].next.store(chunks * i / team);
    state.workers[i].end = chunks * (i + 1) / team;
  }
  state.gate.store(kOpen);
  work(0);
  state.gate.add(-kOpen);
  const auto all_left = [] { return state.gate.load() == 0; };
  // Sleeping soon would add its latency to every launch with long chunks.
  for (int round = 0; !spin_until(all_left); ++round) {
    const timespec nap{0, 100'000};
    round < 10 ? sched_yield() : nanosleep(&nap, nullptr);
  }
  state.taken.store(false);
}

inline void configure(int threads, bool beyond_cores) {
  static Atomic<bool> configured;
  if (!configured.replace(false, true)) return;
  most_threads = min(threads, kMostThreads);
  oversubscribed = beyond_cores;
  // A forked child has none of the threads, and starts its own.
  pthread_atfork(nullptr, nullptr, [] { __builtin_memset(&state, 0, sizeof state); });
}

}  // namespace msops::pool
